package server

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/sock"
)

// open finds out which broker a new connection is meant for, and runs TLS.
func (c *conn) open() error {
	opts := &c.server.opts
	c.authenticateBy = time.Now().Add(opts.Config.Limits.HandshakeTimeout)
	c.session = opts.SASL.NewSession()
	c.session.Admit = c.admit
	c.producer.Cluster, c.producer.Follow, c.producer.Stopping = c.cluster, c.follow, c.server.stopping
	if c.broker == upstream.AnyBroker {
		if meant, redirected := sock.OriginalDestination(c.tcp.TCPConn); redirected && !c.server.isOwn(meant) {
			ctx, cancel := context.WithDeadline(c.server.ctx, c.authenticateBy)
			defer cancel()
			broker, found := c.server.origins.broker(ctx, meant)
			if !found {
				return fault{"redirect", fmt.Errorf("%s is not an address of the configured cluster: "+
					"add it to upstream.brokers if it is one, or else leave its port out of the redirection", meant)}
			}
			c.broker, c.redirected = broker, true
			c.server.metrics.redirected.Inc()
		}
	}
	if opts.TLS != nil {
		if err := c.secure(opts.TLS); err != nil {
			return err
		}
	}
	c.reader.socket = c.socket
	c.in = bufio.NewReaderSize(&c.reader, readBuffer)
	c.responses.init(c.socket, c.server.budget)
	c.producer.Remote = c.tcp.RemoteAddr().String()
	return c.admitCertificate()
}

func (c *conn) secure(config *tls.Config) error {
	secured := tls.Server(c.tcp, config)
	_ = c.tcp.SetDeadline(c.authenticateBy)
	err := secured.HandshakeContext(c.server.ctx)
	_ = c.tcp.SetDeadline(time.Time{})
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed), errors.Is(err, os.ErrDeadlineExceeded): // such as a probe
		return c.asFault(err, true)
	case errors.As(err, new(tls.RecordHeaderError)):
		return fault{"tls", errors.New("the sidecar speaks TLS and the client does not")}
	case err != nil && c.redirected:
		return fault{"tls", fmt.Errorf("a redirected client speaks TLS itself, so the sidecar's certificate must be one that it trusts for the broker's name: %w", err)}
	case err != nil:
		return fault{"tls", err}
	}
	c.socket, c.producer.Principal = secured, auth.CertificateName(secured.ConnectionState())
	return nil
}

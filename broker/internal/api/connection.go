package api

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/peer"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/wire"
)

const (
	// readAhead lets one system call read a small request whole. Larger ones bypass the buffer.
	readAhead = 8 << 10
	// maxControlRequest bounds every request but Produce, since a decoded one is many times its size.
	maxControlRequest = 16 << 20

	noPeer = -1
)

// errHangUp closes a connection without a log line.
var errHangUp = errors.New("the handler closed the connection")

// protocolError is a fault of the client's that ends its connection, as it would with Kafka.
type protocolError struct{ error }

// connection is one client's socket. Its goroutine reads and handles requests in order. Only the answers to
// Produce may be left to a second goroutine, and every other request waits for those, so one writes at a time.
type connection struct {
	server *Server
	socket net.Conn
	closer io.Closer // the socket as it was accepted
	host   string
	peer   int32 // the broker at the other end, if it came in on the peer port; otherwise noPeer

	principal string

	deadlineSet time.Time
	pipeline    pipeline
	session     *replica.Session // from the first Fetch on
	fetchTimer  *time.Timer
}

func newConnection(s *Server, socket net.Conn) *connection {
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	c := &connection{server: s, socket: socket, closer: socket, host: host, peer: noPeer, principal: anonymous}
	if broker, ok := socket.(*peer.Conn); ok {
		c.socket, c.peer = broker.Conn, broker.Remote.Broker // sendfile needs the bare socket
	}
	return c
}

func (c *connection) serve() {
	err := c.readRequests()
	s := c.server
	var tooLarge *wire.FrameSizeError
	switch {
	case errors.As(err, &tooLarge) || errors.As(err, new(protocolError)):
		s.log.Warn("closed a connection that sent an invalid request", "client", c.socket.RemoteAddr(), "error", err)
		s.metrics.dropped.WithLabelValues("invalid").Inc()
	case errors.Is(err, os.ErrDeadlineExceeded) && s.ctx.Err() == nil:
		s.log.Debug("closed an idle connection", "client", c.socket.RemoteAddr())
		s.metrics.dropped.WithLabelValues("idle").Inc()
	}
	if c.session != nil {
		c.session.Close()
	}
	c.drain()
	c.pipeline.close()
	_ = c.closer.Close()
}

func (c *connection) readRequests() error {
	in := bufio.NewReaderSize(c.socket, readAhead)
	for {
		c.keepAlive(time.Now())
		// Checked after keepAlive, which could otherwise undo the deadline that Close sets.
		if err := c.server.ctx.Err(); err != nil {
			return err
		}
		frame, err := wire.ReadFrame(in, c.server.limits.RequestBytes)
		if err != nil {
			return err
		}
		if err := c.dispatch(frame); err != nil {
			return err
		}
	}
}

// keepAlive moves the idle deadline, though not for every request of a busy connection.
func (c *connection) keepAlive(now time.Time) {
	idle := c.server.limits.Idle
	if slack := idle / 16; now.Sub(c.deadlineSet) > slack {
		c.deadlineSet = now
		_ = c.socket.SetDeadline(now.Add(idle + slack))
	}
}

func (c *connection) dispatch(frame *wire.Buffer) error {
	s := c.server
	s.metrics.received.Add(float64(4 + len(frame.B)))
	header, body, err := wire.ParseRequestHeader(frame.B)
	route := s.routes.find(header)
	switch {
	case route == nil && header.Key == int16(kmsg.ApiVersions):
		return c.refuseAPIVersions(header)
	case err != nil:
		return protocolError{err}
	case route == nil:
		return protocolError{fmt.Errorf("API %d (%s) version %d is not served", header.Key, kmsg.NameForKey(header.Key), header.Version)}
	case len(body) > maxControlRequest && header.Key != int16(kmsg.Produce):
		return &wire.FrameSizeError{Size: len(body), Limit: maxControlRequest}
	}
	req, err := wire.DecodeRequest(header, body)
	if err != nil {
		return protocolError{err}
	}
	if route.direct {
		defer frame.Release()
	}
	now := time.Now()
	c.keepAlive(now)
	return route.serve(s, &call{
		ctx: s.ctx, conn: c, clientID: header.ClientID, host: c.host,
		correlationID: header.CorrelationID, arrived: now, latency: route.latency,
	}, req)
}

// answer writes a response. Nothing may be owed before it.
func (c *connection) answer(to *call, resp kmsg.Response) error {
	out := wire.NewBuffer(0)
	defer out.Release()
	out.B = wire.AppendResponse(out.B, to.correlationID, resp)
	to.answered()
	return c.write(out.B)
}

func (c *connection) write(b []byte) error {
	n, err := c.socket.Write(b)
	c.server.metrics.sent.Add(float64(n))
	return err
}

func (c *call) answered() { c.latency.Observe(time.Since(c.arrived).Seconds()) }

package api

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/peer"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

const (
	// readAhead lets one system call read a small request whole. Larger ones bypass the buffer.
	readAhead = 8 << 10
	// maxControlRequest bounds every request but Produce, since a decoded one is many times its size.
	maxControlRequest = 16 << 20

	// A large frame must arrive soon once it has begun, since it holds on to the budget.
	largeFrame        = 1 << 20
	largeFrameTimeout = time.Minute

	noPeer = -1
)

// errHangUp closes a connection without a log line.
var errHangUp = errors.New("the handler closed the connection")

// protocolError is a fault of the client's that ends its connection, as it would with Kafka.
type protocolError struct{ error }

// connection is one client's socket. Its goroutine reads and handles requests in order. Only the responses to
// Produce may be left to a second goroutine, and every other request waits for those, so one writes at a time.
type connection struct {
	server *Server
	socket net.Conn
	closer io.Closer // the socket as it was accepted
	host   string
	peer   int32 // the broker at the other end, if it came in on the peer port; otherwise noPeer

	principal      string
	sasl           *auth.Session
	authenticating bool
	protected      bool // from eviction

	deadlineSet time.Time
	pipeline    pipeline
	throttling  throttling
	session     *replica.Session // from the first Fetch on
	fetchTimer  *time.Timer
	shares      share.Connection
}

func newConnection(s *Server, socket net.Conn) *connection {
	host, _, _ := net.SplitHostPort(socket.RemoteAddr().String())
	c := &connection{server: s, socket: wrapTCP(socket), closer: socket, host: host, peer: noPeer, principal: anonymous}
	if broker, ok := socket.(*peer.Conn); ok {
		c.socket, c.peer = wrapTCP(broker.Conn), broker.Remote.Broker // sendfile needs the bare socket
		c.sasl = (*auth.Server)(nil).NewSession()
		return c
	}
	c.sasl = s.sasl.NewSession()
	if s.tls != nil {
		c.socket = tls.Server(c.socket, s.tls)
	}
	return c
}

// wrapTCP gives a TCP connection the cheaper reads and writes of package sock.
func wrapTCP(socket net.Conn) net.Conn {
	if tcp, ok := socket.(*net.TCPConn); ok {
		return sock.NewConn(tcp)
	}
	return socket
}

func (c *connection) serve() {
	err := c.readRequests()
	s := c.server
	var tooLarge *wire.FrameSizeError
	switch {
	case errors.As(err, &tooLarge) || errors.As(err, new(protocolError)):
		s.log.Warn("closed a connection that sent an invalid request", "client", c.socket.RemoteAddr(), "error", err)
		s.metrics.dropped.WithLabelValues("invalid").Inc()
	case errors.As(err, new(authenticationError)) && s.ctx.Err() == nil && !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed),
		errors.Is(err, os.ErrDeadlineExceeded) && s.ctx.Err() == nil && c.authenticating:
		s.log.Warn("closed a connection that failed to authenticate", "client", c.socket.RemoteAddr(), "error", err)
		s.metrics.dropped.WithLabelValues("unauthenticated").Inc()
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
	s.shares.Disconnect(&c.shares)
}

func (c *connection) readRequests() error {
	s := c.server
	c.awaitAuthentication()
	if err := c.handshake(); err != nil {
		return err
	}
	in := bufio.NewReaderSize(c.socket, readAhead)
	for {
		if c.throttling.pause > 0 {
			c.pause()
		}
		limit := s.limits.RequestBytes
		// A client whose session has run out may stay idle, but must authenticate before its next request.
		if c.sasl.Ready() || c.sasl.Principal() != "" {
			c.keepAlive(time.Now())
		} else {
			limit = maxUnauthenticatedFrame
			c.awaitAuthentication()
		}
		// Checked after the deadline has moved, which could otherwise undo the one that Close sets.
		if err := s.ctx.Err(); err != nil {
			return err
		}
		size, err := wire.ReadFrameSize(in, limit)
		if err == nil {
			err = c.readRequest(in, size)
		}
		if err != nil {
			return err
		}
	}
}

// readRequest charges a client's frame to the budget until it is handled. Replication never waits for clients.
func (c *connection) readRequest(in io.Reader, size int) error {
	if c.peer != noPeer {
		frame, err := wire.ReadFrameBody(in, size)
		if err != nil {
			return err
		}
		return c.dispatch(frame)
	}
	hurry := func() {
		c.deadlineSet = time.Time{}
		_ = c.socket.SetReadDeadline(time.Now().Add(min(largeFrameTimeout, c.server.limits.Idle)))
	}
	if size > largeFrame {
		hurry()
	}
	frame, err := c.server.budget.Read(in, size, hurry)
	if err != nil {
		return err
	}
	defer c.server.budget.Release(size)
	return c.dispatch(frame)
}

// awaitAuthentication gives the client one period, however many requests it sends, to authenticate or to do so again.
func (c *connection) awaitAuthentication() {
	if !c.authenticating {
		c.authenticating, c.deadlineSet = true, time.Time{}
		_ = c.socket.SetDeadline(time.Now().Add(c.server.limits.Handshake))
	}
}

// keepAlive moves the idle deadline, though not for every request of a busy connection.
func (c *connection) keepAlive(now time.Time) {
	idle := c.server.limits.Idle
	if slack := idle / 16; now.Sub(c.deadlineSet) > slack {
		c.deadlineSet, c.authenticating = now, false
		_ = c.socket.SetDeadline(now.Add(idle + slack))
	}
}

func (c *connection) dispatch(frame *wire.Buffer) error {
	s := c.server
	s.metrics.received.Add(float64(4 + len(frame.B)))
	if c.sasl.Raw() {
		defer frame.Release()
		return c.rawToken(frame.B)
	}
	authenticated := c.sasl.Ready()
	header, body, err := wire.ParseRequestHeader(frame.B)
	route := s.routes.find(header)
	switch {
	case route == nil && header.Key == int16(kmsg.ApiVersions):
		return c.refuseAPIVersions(header)
	case err != nil:
		return protocolError{err}
	case !authenticated && !allowedUnauthenticated(header.Key):
		return authenticationError{fmt.Errorf("%s came before SASL, or after its session had ended", kmsg.NameForKey(header.Key))}
	case route == nil:
		return protocolError{fmt.Errorf("API %d (%s) version %d is not served", header.Key, kmsg.NameForKey(header.Key), header.Version)}
	case header.Key != int16(kmsg.Produce) && len(body) > maxControlRequest:
		return &wire.FrameSizeError{Size: len(body), Limit: maxControlRequest}
	}
	meter := c.newMeter(header.Key, header.ClientID, 4+len(frame.B))
	req, err := wire.DecodeRequest(header, body)
	if err != nil {
		return protocolError{err}
	}
	if route.direct {
		defer frame.Release()
	}
	now := time.Now()
	if authenticated {
		c.keepAlive(now)
		if !c.protected {
			c.protected = true
			s.protect(c)
		}
	}
	to := &call{
		ctx: s.ctx, conn: c, clientID: header.ClientID, host: c.host,
		correlationID: header.CorrelationID, arrived: now, latency: route.latency,
	}
	if meter != nil {
		to.ctx, to.meter = meter, meter
	}
	return route.serve(s, to, req)
}

// respond writes a response. Nothing may be owed before it.
func (c *connection) respond(to *call, resp kmsg.Response) error {
	out := wire.NewBuffer(0)
	defer out.Release()
	if to.meter == nil {
		out.B = wire.AppendResponse(out.B, to.correlationID, resp)
	} else {
		out.B = to.appendMetered(out.B, resp)
	}
	to.observeLatency()
	return c.write(out.B)
}

func (c *connection) write(b []byte) error {
	n, err := c.socket.Write(b)
	c.server.metrics.sent.Add(float64(n))
	return err
}

func (c *call) observeLatency() { c.latency.Observe(time.Since(c.arrived).Seconds()) }

package server

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy/internal/position"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/produce"
)

const (
	readBuffer = 4 << 10
	// maxTokenFrame has room for an OAuth token that lists hundreds of groups.
	maxTokenFrame = 64 << 10
	// frameTimeout is how long a large frame may take to arrive once it has begun.
	frameTimeout = time.Minute
	// requestOverhead is about what a waiting Produce request holds beside its frame, which may be a tenth of that.
	requestOverhead = 1536
)

var (
	errStopping   = errors.New("the sidecar is shutting down")
	errClientGone = errors.New("the client has gone")
)

// fault is a reason to close a connection that deserves a log line. kind is a metric's label.
type fault struct {
	kind string
	err  error
}

func (f fault) Error() string { return f.err.Error() }

// conn is one client's connection. One goroutine reads its requests and passes them through the steps. It serves all
// but Produce to their end. Those responses come from the engine, and are written by the responseQueue.
type conn struct {
	server  *Server
	cluster *upstream.Cluster // the active one as its principal sees it, once the client is admitted
	following
	tcp    *sock.Conn
	socket net.Conn // tcp, or TLS on top of it
	reader deadlineReader
	in     *bufio.Reader // of reader
	broker int32         // the one that this connection stands for

	session        *auth.Session
	admitted       *principal.Session    // nil until the client has a principal
	dismissal      atomic.Pointer[error] // why its session has been ended
	saslClientID   string                // of its last SaslHandshake
	redirected     bool
	authenticateBy time.Time
	producer       produce.Conn
	responses      responseQueue
	fetches        *position.Session // nil without a standby, and before the first fetch
	rejoin         rejoin
	recalled       int // Metadata responses that endsRefresh has counted
	brokerLink

	// A shutdown waits for the connections that have produced, until they have finished.
	produced, finished atomic.Bool
}

func (c *conn) run() {
	err := c.open()
	if err == nil {
		err = c.serve()
		c.producer.Abandoned.Store(true)
		if c.responses.awaitEmpty() && c.endsForShutdown(err) {
			c.readToTheEnd()
		}
	}
	if why := c.dismissal.Load(); why != nil {
		err = fault{"session", fmt.Errorf("principal %.100q: %w", c.producer.Principal, *why)}
	}
	c.admitted.Leave()
	c.finished.Store(true)
	c.reportFault(err)
	c.dropLink()
	c.stopFollowing()
	c.fetches.Close()
	_ = c.socket.Close()
}

// reportFault logs and counts the reason for closing the connection, if it is a fault.
func (c *conn) reportFault(err error) {
	if f, ok := errors.AsType[fault](err); ok {
		c.server.metrics.closed.WithLabelValues(f.kind).Inc()
		c.server.noisy.Warn(closingMessages[f.kind], "client", c.tcp.RemoteAddr().String(), "error", f.err)
	}
}

// closingMessages has a line for each kind of fault, so that a flood of one hides no other.
var closingMessages = map[string]string{
	"malformed":   "closing a connection that sent a malformed request",
	"too_large":   "closing a connection because of a frame past the limit",
	"unsupported": "closing a connection that asked for an API or version that is not offered",
	"tls":         "closing a connection because of TLS",
	"auth":        "closing a connection that failed to authenticate",
	"unchecked":   "closing a connection whose secret cannot be checked just now",
	"session":     "closing a connection whose session has ended",
	"timeout":     "closing a connection that was too slow",
	"redirect":    "closing a redirected connection",
	"loop":        "closing a connection that the sidecar made to itself",
	"no_cluster":  "closing a connection that cannot be served yet",
	"no_broker":   "closing a connection whose broker cannot be reached",
	"limit":       "closing a connection because there are too many; see limits.connections",
}

func (c *conn) serve() error {
	for protected := false; c.responses.awaitRoom(); {
		frame, err := c.nextFrame()
		if err != nil {
			return err
		}
		if !protected && c.session.Ready() {
			protected = true
			c.server.protect(c)
		}
		// The pause comes after the read, since the response that asks for it usually comes during the read.
		c.throttle(c.responses.takePause())
		err = c.handle(frame)
		frame.Release()
		if err != nil {
			return err
		}
	}
	return nil
}

// throttle pauses the reading of requests, unless the sidecar is stopping.
func (c *conn) throttle(d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-c.server.stopping:
	}
}

// nextFrame waits for a frame and reads it. It returns errStopping only between frames.
func (c *conn) nextFrame() (*wire.Buffer, error) {
	c.reader.inFrame = false
	if c.session.Established() {
		c.reader.within(c.server.opts.Config.Limits.IdleTimeout)
	} else {
		c.reader.within(time.Until(c.authenticateBy))
	}
	if c.reader.stopped.Load() {
		return nil, errStopping
	}
	_, err := c.in.Peek(1)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded) && c.reader.stopped.Load():
		return nil, errStopping
	case err != nil:
		return nil, c.asFault(err, !c.session.Established())
	}
	c.reader.inFrame = true
	return c.readFrame()
}

// readFrame returns a frame that is charged to the budget.
func (c *conn) readFrame() (*wire.Buffer, error) {
	limit, authenticated := wire.MaxFrame, c.session.Ready()
	if c.session.AwaitsToken() {
		limit = maxTokenFrame
	} else if !authenticated {
		limit = wire.SmallFrame
	}
	size, err := wire.ReadFrameSize(c.in, limit)
	if err != nil {
		return nil, c.asFault(err, !authenticated)
	}
	if size > wire.SmallFrame {
		c.reader.within(frameTimeout)
		// Even the first buffer has to be earned. The read below meets the end of the stream again.
		if _, err := c.in.Peek(readBuffer - 4); err != nil && !errors.Is(err, io.EOF) {
			return nil, c.asFault(err, true)
		}
	}
	frame, err := c.server.budget.Read(c.in, size, func() { c.reader.within(frameTimeout) })
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, fault{"malformed", fmt.Errorf("the connection ended inside a frame of %d bytes", size)}
	}
	return frame, c.asFault(err, true)
}

// asFault turns the errors of reading that are the client's fault into faults.
func (c *conn) asFault(err error, hurried bool) error {
	if err == nil {
		return nil
	}
	var size *wire.FrameSizeError
	switch {
	case errors.As(err, &size) && size.LooksLikeTLS() && c.redirected:
		return fault{"tls", errors.New("a redirected client speaks TLS itself, which the sidecar cannot read: " +
			"let the client speak plaintext and set upstream.tls, or leave this port out of the redirection")}
	case errors.As(err, &size) && size.LooksLikeTLS():
		return fault{"tls", errors.New("the client speaks TLS and the sidecar does not: set tls in the sidecar's configuration, or let the client speak plaintext")}
	case errors.As(err, &size):
		return fault{"too_large", err}
	case errors.Is(err, os.ErrDeadlineExceeded) && hurried && !c.reader.stopped.Load():
		return fault{"timeout", errors.New("a handshake or a frame was not finished in time")}
	}
	return err
}

// handle passes one frame through the steps, and sees to it that its size is released from the budget.
func (c *conn) handle(frame *wire.Buffer) error {
	h, body, err := wire.ParseRequestHeader(frame.B)
	r := request{RequestHeader: h, conn: c, frame: frame.B, body: body, buffer: frame}
	if err == nil && r.api() == kmsg.Produce && known(h.Key, h.Version) && c.session.Ready() {
		c.pipeline(r)
		return nil
	}
	defer c.server.budget.Release(len(frame.B))
	// As at a broker, a request takes effect only after the writes before it.
	if !c.responses.awaitEmpty() {
		return errClientGone
	}
	switch {
	case c.session.Raw():
		return c.rawToken(frame.B)
	case err != nil:
		return fault{"malformed", err}
	case known(h.Key, h.Version):
		return c.await(r)
	case r.api() == kmsg.ApiVersions: // the connection stays open for another try
		c.server.metrics.request(h.Key)
		return c.respond(h.CorrelationID, unsupportedAPIVersions())
	}
	return fault{"unsupported", fmt.Errorf("API %d (%s) version %d", h.Key, r.api().Name(), h.Version)}
}

// enter hands a request to the first of its steps.
func (c *conn) enter(r request) (kmsg.Response, error) {
	c.server.metrics.request(r.Key)
	c.follow()
	r.rest = c.server.paths[r.Key]
	resp, err := r.next()
	if resp != nil {
		resp.SetVersion(r.Version)
	}
	return resp, err
}

// pipeline starts a Produce request, whose response takes its turn in the queue while the next requests are read.
func (c *conn) pipeline(r request) {
	c.produced.Store(true)
	c.server.budget.Hold(requestOverhead)
	r.done = c.responses.expect(r.CorrelationID, len(r.frame)+requestOverhead)
	resp, err := c.enter(r)
	if resp != nil || err != nil { // it never reached the engine
		c.reportFault(err)
		response, _ := resp.(*kmsg.ProduceResponse)
		r.done(produce.Result{Response: response, Hangup: err != nil})
	}
}

// await serves any other request to its end. Like a broker, a connection takes one of those at a time.
func (c *conn) await(r request) error {
	defer c.releaseHeld()
	resp, err := c.enter(r)
	if resp == nil {
		return err
	}
	sendErr := c.respond(r.CorrelationID, resp)
	return cmp.Or(err, sendErr)
}

func (c *conn) respond(correlationID int32, resp kmsg.Response) error {
	frame := wire.AppendResponse(nil, correlationID, resp)
	c.releaseHeld() // a client that reads slowly must not keep room from producers
	return c.responses.send(frame)
}

// host is how this client is to reach the sidecar.
func (c *conn) host() string {
	if c.server.host != "" {
		return c.server.host
	}
	return c.tcp.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().String()
}

func (c *conn) clientGone() bool {
	_, gone := sock.Peek(c.tcp)
	return gone || c.reader.stopped.Load()
}

func (c *conn) pause(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-c.server.ctx.Done():
		return errStopping
	}
}

package upstream

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxSharedInFlight requests are on a shared connection at once. Others wait for their turn.
const maxSharedInFlight = 256

// sharedConn pipelines the requests of many goroutines on one connection, so that a few connections serve thousands
// of partitions without a round trip for each. Requests are written in turn, and each response is read once the
// one before it has been. A caller that gives up leaves its response to be read, and so disturbs no other.
// Any other error closes the connection.
type sharedConn struct {
	pool  *connPool
	ctx   context.Context
	close context.CancelFunc

	dialled chan struct{} // closed once conn or dialErr is set
	dialErr error

	// The pool's lock guards these. conn is set once.
	conn     *Conn
	line     line
	users    int // callers that hold it, and responses that are still to be read
	lastUsed time.Time

	inFlight chan struct{} // a token for each request
	// turn holds one channel, which is closed when the last request's response has been read. Whoever takes it may write.
	turn chan chan struct{}
}

// newSharedConn returns a connection with one user. It keeps the values of ctx, and outlives it.
func newSharedConn(ctx context.Context, p *connPool, l line) *sharedConn {
	s := &sharedConn{
		pool: p, line: l, users: 1, dialled: make(chan struct{}),
		inFlight: make(chan struct{}, maxSharedInFlight), turn: make(chan chan struct{}, 1),
	}
	s.ctx, s.close = context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(p.ctx, s.close)
	context.AfterFunc(s.ctx, func() { forget() })
	s.turn <- s.dialled
	return s
}

func (s *sharedConn) connect(to target) {
	defer close(s.dialled)
	conn, err := s.pool.dial(s.ctx, to)
	if err != nil {
		s.dialErr = err
		s.close()
		return
	}
	context.AfterFunc(s.ctx, conn.Close)
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.conn = conn
}

func (s *sharedConn) hold() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.users++
}

func (s *sharedConn) release() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
}

type sharedResult struct {
	resp kmsg.Response
	err  error
}

// request sends req at the newest version that both sides know. The broker gets limit for it.
func (s *sharedConn) request(ctx context.Context, req kmsg.Request, limit time.Duration) (kmsg.Response, error) {
	if err := s.conn.chooseVersion(req); err != nil {
		return nil, err
	}
	select {
	case s.inFlight <- struct{}{}:
	case <-ctx.Done():
		return nil, noResponse(req.Key(), ctx.Err())
	}
	frame, resp := encodeRequest(ctx, req), req.ResponseKind()
	done := make(chan sharedResult, 1)
	s.hold()
	go func() {
		err := s.exchange(frame, resp, limit)
		if err == nil && throttled(resp) {
			s.pool.setApart(s, clientIDOf(ctx))
		}
		<-s.inFlight
		s.release()
		done <- sharedResult{resp, err}
	}()
	select {
	case result := <-done:
		if result.err != nil {
			return nil, result.err
		}
		return result.resp, nil
	case <-ctx.Done():
		return nil, noResponse(req.Key(), ctx.Err())
	}
}

func throttled(resp kmsg.Response) bool {
	response, ok := resp.(kmsg.ThrottleResponse)
	if !ok {
		return false
	}
	millis, _ := response.Throttle()
	return millis > 0
}

func (s *sharedConn) exchange(frame []byte, resp kmsg.Response, limit time.Duration) error {
	before, read := <-s.turn, make(chan struct{})
	defer close(read)
	overdue := time.AfterFunc(limit, s.close)
	correlation, err := s.write(frame, before)
	s.turn <- read
	var body []byte
	if err == nil {
		<-before
		body, err = s.conn.receive(correlation, resp.Key(), resp.GetVersion())
	}
	late := !overdue.Stop()
	if err == nil {
		return decodeResponse(body, resp)
	}
	s.close()
	s.conn.Close() // now, so that the next reader finds nothing of this response
	if late {
		return noResponse(resp.Key(), context.DeadlineExceeded)
	}
	return err
}

// write needs the turn. A session is renewed with no request outstanding.
func (s *sharedConn) write(frame []byte, before <-chan struct{}) (correlation int32, err error) {
	if s.conn.renewalDue() {
		<-before
		if err := s.conn.renew(s.ctx); err != nil {
			s.conn.Close()
			return 0, err
		}
	}
	return s.conn.send(frame)
}

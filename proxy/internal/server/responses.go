package server

import (
	"net"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy/internal/produce"
)

const (
	// What one connection may have in flight. Past it, the sidecar stops reading.
	maxRequestsInFlight = 1024
	maxBytesInFlight    = 8 << 20
	// A client under acks=0 never gives up on a request, and sends all that a round trip holds. It may have this
	// many, and more bytes, for as long as that leaves half of the memory for frames to others.
	maxUnheardRequests = 16384

	// writeTimeout is how long a client may take to read one response.
	writeTimeout = 2 * time.Minute
	maxKeptSlots = 16
	maxKeptBytes = 8 << 10
)

// responseQueue writes a connection's Produce responses in the order of the requests.
// Whoever completes the oldest one writes it, so that no goroutine has to be woken.
type responseQueue struct {
	socket net.Conn
	budget *wire.Budget

	mu          sync.Mutex
	changed     sync.Cond
	first, last *slot // awaiting a response, or their turn
	free        []*slot
	requests    int
	bytes       int
	pauseUntil  time.Time
	writing     bool // somebody owns encoded and vector, and the socket's sending side
	unheard     bool // the last request to end was under acks=0
	closed      bool

	encoded []byte
	vector  [1][]byte
}

// slot is the place of one request in the order of responses.
type slot struct {
	next        *slot
	correlation int32
	size        int
	ready       bool
	result      produce.Result
	done        func(produce.Result)
}

func (q *responseQueue) init(socket net.Conn, b *wire.Budget) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.socket, q.budget, q.changed.L = socket, b, &q.mu
}

// expect takes the next place. The function that it returns fills it, and releases size from the budget.
func (q *responseQueue) expect(correlation int32, size int) func(produce.Result) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var s *slot
	if n := len(q.free); n > 0 {
		s, q.free = q.free[n-1], q.free[:n-1]
	} else {
		s = &slot{}
		s.done = func(result produce.Result) { q.complete(s, result) }
	}
	s.correlation, s.size = correlation, size
	if q.last == nil {
		q.first = s
	} else {
		q.last.next = s
	}
	q.last = s
	q.requests++
	q.bytes += size
	return s.done
}

func (q *responseQueue) complete(s *slot, result produce.Result) {
	q.budget.Release(s.size)
	q.mu.Lock()
	defer q.mu.Unlock()
	s.ready, s.result = true, result
	q.bytes -= s.size
	q.unheard = result.Response == nil
	if result.Throttle > 0 {
		if until := time.Now().Add(result.Throttle); until.After(q.pauseUntil) {
			q.pauseUntil = until
		}
	}
	q.flush()
}

// flush is called with the lock held, and releases it while writing. It never waits.
func (q *responseQueue) flush() {
	for !q.writing && q.first != nil && q.first.ready {
		hangUp := q.takeReady()
		if len(q.encoded) == 0 || q.closed {
			q.wrote(hangUp)
			continue
		}
		q.writing = true
		q.mu.Unlock()
		q.vector[0] = q.encoded
		rest, err := sock.TryWrite(q.socket, q.vector[:])
		q.mu.Lock()
		if err == nil && len(rest) > 0 {
			go q.finishWrite(rest, hangUp)
			break
		}
		q.wrote(hangUp || err != nil)
	}
	q.changed.Broadcast()
}

// takeReady encodes the responses whose turn has come, up to one that ends the connection.
func (q *responseQueue) takeReady() (hangUp bool) {
	q.encoded = q.encoded[:0]
	for s := q.first; s != nil && s.ready && !hangUp; s = q.first {
		if s.result.Response != nil {
			q.encoded = wire.AppendResponse(q.encoded, s.correlation, s.result.Response)
		}
		hangUp = s.result.Hangup
		q.first = s.next
		if q.first == nil {
			q.last = nil
		}
		q.requests--
		*s = slot{done: s.done}
		if len(q.free) < maxKeptSlots {
			q.free = append(q.free, s)
		}
	}
	return hangUp
}

func (q *responseQueue) finishWrite(rest [][]byte, hangUp bool) {
	err := q.writeWaiting(rest)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wrote(hangUp || err != nil)
	q.flush()
}

func (q *responseQueue) writeWaiting(bufs [][]byte) error {
	q.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer q.socket.SetWriteDeadline(time.Time{})
	return sock.Write(q.socket, bufs)
}

func (q *responseQueue) wrote(hangUp bool) {
	q.writing = false
	if cap(q.encoded) > maxKeptBytes {
		q.encoded, q.vector[0] = nil, nil
	}
	if hangUp && !q.closed {
		q.closed = true
		go q.socket.Close() // closing TLS may wait
	}
}

// awaitRoom waits until another request may be read.
func (q *responseQueue) awaitRoom() (open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed && q.full() {
		q.changed.Wait()
	}
	return !q.closed
}

func (q *responseQueue) full() bool {
	switch {
	case q.bytes > 0 && q.budget.Exhausted():
		return true
	case q.unheard && q.budget.HalfFree():
		return q.requests >= maxUnheardRequests
	}
	return q.requests >= maxRequestsInFlight || q.bytes >= maxBytesInFlight
}

// takePause returns how long the next request must wait, for a throttle in an earlier response.
func (q *responseQueue) takePause() (pause time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.pauseUntil.IsZero() {
		pause, q.pauseUntil = time.Until(q.pauseUntil), time.Time{}
	}
	return pause
}

// awaitEmpty waits until every response is written. The reader of requests then has
// the socket to itself, until it next calls expect.
func (q *responseQueue) awaitEmpty() (open bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed && (q.first != nil || q.writing) {
		q.changed.Wait()
	}
	return !q.closed
}

// send writes a frame after awaitEmpty.
func (q *responseQueue) send(frame []byte) error {
	rest, err := sock.TryWrite(q.socket, [][]byte{frame})
	if err != nil || len(rest) == 0 {
		return err
	}
	return q.writeWaiting(rest)
}

// close makes the waits end, and later responses go nowhere.
func (q *responseQueue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.changed.Broadcast()
}

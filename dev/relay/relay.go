// Package relay passes a client's Kafka connection to a broker, and injects faults on the way. It is exported for package dev
// and the test harness alone. The layout keeps the sidecar and the brokers from importing it. It does not speak TLS.
package relay

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// maxInFlight bounds the requests of a connection that are owed a response. Past it the relay stops reading.
const maxInFlight = 1024

// Relay serves any number of connections. Its functions are called on any goroutine.
type Relay struct {
	// Decide chooses the fate of each request.
	Decide func(Request) Fault
	// Problem is told of a response that cannot be decoded, and is passed on as it came.
	Problem func(error)

	hangups atomic.Int64
}

// Hangups returns how many connections a broker has closed while its client still held them.
func (r *Relay) Hangups() int { return int(r.hangups.Load()) }

// exchange is a request that is owed a response.
type exchange struct {
	Request
	fault     Fault
	arrived   time.Time
	responded chan struct{} // nil unless the connection is muted afterwards
}

// response is a broker's frame. The zero value means that the broker has hung up.
type response struct {
	frame   []byte
	arrived time.Time
}

// Serve relays one connection until either side, a fault or ctx ends it.
func (r *Relay) Serve(ctx context.Context, client net.Conn, target string) {
	var running sync.WaitGroup
	defer running.Wait()
	defer client.Close()
	ctx, cut := context.WithCancel(ctx)
	defer cut()
	broker, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	running.Go(func() {
		<-ctx.Done()
		client.Close()
		broker.Close()
	})

	owed, responses := make(chan *exchange, maxInFlight), make(chan response, maxInFlight)
	var clientLeft atomic.Bool
	running.Go(func() {
		defer close(responses)
		for in := bufio.NewReader(broker); ; {
			frame, err := ReadFrame(in)
			if err != nil && ctx.Err() == nil && !clientLeft.Load() {
				r.hangups.Add(1)
			}
			if err != nil || !offer(ctx, responses, response{frame, time.Now()}) {
				return
			}
		}
	})
	running.Go(func() {
		defer cut()
		r.relayResponses(ctx, client, owed, responses)
	})
	if r.relayRequests(ctx, client, broker, target, owed) {
		clientLeft.Store(true)
		// The broker still carries out what it was sent, and then hangs up.
		_ = broker.(*net.TCPConn).CloseWrite() // on failure its reader ends too
		<-ctx.Done()
	}
}

// relayRequests reports whether the broker is to finish what it was sent.
func (r *Relay) relayRequests(ctx context.Context, client, broker net.Conn, target string, owed chan<- *exchange) bool {
	// Requests that came together go on together, so that the relay is quicker than a broker.
	out := bufio.NewWriter(broker)
	defer out.Flush()
	in := bufio.NewReader(flushingReader{client, out})
	for {
		frame, err := ReadFrame(in)
		if err != nil {
			return out.Flush() == nil
		}
		next := &exchange{Request: decodeRequest(frame, target), arrived: time.Now()}
		next.fault = r.Decide(next.Request)
		mayWait := next.fault.Hold != nil || len(owed) == cap(owed)
		if mayWait && out.Flush() != nil {
			return false
		}
		if next.fault.LoseRequest || !released(ctx, next.fault.Hold) {
			return false
		}
		if next.fault.Mute > 0 && !next.Silent() {
			next.responded = make(chan struct{})
		}
		frame = next.withoutRefused()
		if !next.Silent() && !offer(ctx, owed, next) {
			return false
		}
		if _, err := out.Write(frame); err != nil {
			return false
		}
		if next.Silent() && len(next.fault.Refuse) > 0 { // a closed connection is all that such a client can hear
			return out.Flush() == nil
		}
		if next.fault.Mute > 0 && (out.Flush() != nil || !released(ctx, next.responded) || !sleep(ctx, next.fault.Mute)) {
			return false
		}
	}
}

// flushingReader sends what has been written before it waits for more to read.
type flushingReader struct {
	from net.Conn
	to   *bufio.Writer
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.to.Flush(); err != nil {
		return 0, err
	}
	return f.from.Read(p)
}

// relayResponses responds in request order, whether the broker or the relay made the response.
func (r *Relay) relayResponses(ctx context.Context, client net.Conn, owed <-chan *exchange, responses <-chan response) {
	var early response // one that was taken before its exchange, which is queued by then
	for {
		var next *exchange
		if early.frame != nil {
			select {
			case next = <-owed:
			default:
				return
			}
		} else {
			select {
			case next = <-owed:
			case early = <-responses:
				if early.frame == nil {
					return
				}
				continue
			}
		}

		got := response{arrived: next.arrived}
		if !next.refusedWhole() {
			got, early = early, response{}
			if got.frame == nil {
				got = <-responses
			}
			if got.frame == nil {
				return
			}
		}
		frame := r.edit(next, got.frame)
		if next.fault.LoseResponse || !sleep(ctx, time.Until(got.arrived.Add(next.fault.Delay))) {
			return
		}
		// A client that has gone ends the connection from the side of its requests.
		_, _ = client.Write(frame)
		if next.responded != nil {
			close(next.responded)
		}
	}
}

// edit applies the fault to the broker's frame, which is nil if the broker was not asked.
func (r *Relay) edit(e *exchange, frame []byte) []byte {
	if len(e.fault.Refuse) == 0 && e.fault.Throttle == 0 && e.fault.Edit == nil {
		return frame
	}
	response := e.Key.Response()
	response.SetVersion(e.Version)
	if frame != nil {
		if _, err := DecodeResponse(frame, response); err != nil {
			r.Problem(fmt.Errorf("decoding the response to %s v%d: %w", e.Key.Name(), e.Version, err))
			return frame
		}
	}
	changed := e.addRefusals(response)
	if throttled, ok := response.(kmsg.SetThrottleResponse); ok && e.fault.Throttle > 0 {
		throttled.SetThrottle(int32(e.fault.Throttle.Milliseconds()))
		changed = true
	}
	if e.fault.Edit != nil && e.fault.Edit(response) {
		changed = true
	}
	if !changed {
		return frame
	}
	return encodeResponse(e.correlationID, response)
}

func offer[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}

// released waits until a hold, if there is one, is over, and reports whether the connection still lives.
func released(ctx context.Context, hold <-chan struct{}) bool {
	if hold != nil {
		select {
		case <-hold:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// sleep reports whether the connection still lives.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

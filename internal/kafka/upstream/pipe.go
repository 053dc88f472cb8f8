package upstream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/sock"
)

const (
	// Once maxPipelined requests are on the wire, calls queue so that they can share the next one. They go in an extra
	// request, up to maxInFlight in all, if they could not share it or none has left for a share of the round trip.
	roundTripShare = 8
	maxPipelined   = 5
	maxInFlight    = 256
	overdueMargin  = time.Second
	// suspectAfter is how long a call waits before the metadata is checked for a new leader, and the broker for silence.
	suspectAfter = time.Second
	// maxThrottle bounds the pause that one response can ask for.
	maxThrottle = 10 * time.Minute
)

// ErrOverdue ends the calls of a connection whose broker has been silent for longer than they allow. It may only be slow.
var ErrOverdue = errors.New("the broker's response is overdue")

var errIdle = errors.New("the connection was idle")

// pipe is a pipelined connection for Produce. Whoever queues a call writes it, if
// the socket takes it at once; the pipe's own goroutine dials and reads. All
// fields are guarded by the router's lock.
//
//	dialling   conn is nil. Calls queue.
//	serving    A call goes from queue into a request, which is in inFlight from before its first byte until its response.
//	renewing   The SASL session is due. Calls queue until nothing is in flight and the reader has authenticated again.
//	ended      err is set, for good. The reader fails every call, and those in inFlight count as sent.
//
// An acks=0 request is never in inFlight: its calls end with the write.
type pipe struct {
	r         *router
	broker    int32
	clusterID string
	ctx       context.Context // ends at abort
	cancel    context.CancelFunc

	conn *Conn // nil while dialling
	err  error // why the pipe ended

	renewing   bool // the reader has the connection to itself, to authenticate again
	delivering bool // the reader is ending several calls, and will send together those that follow from them

	queue    []*ProduceCall
	inFlight []*request // awaiting a response, oldest first
	writing  *request   // its bytes are being read, so its calls must not end yet
	spare    []*request
	extra    int // of inFlight, those that do not count towards maxPipelined

	requests, lastResponded uint64    // numbers of the last request sent, and responded to
	waitingSince            time.Time // the last progress, the first call after a rest, or the end of a throttle
	responded               time.Time
	roundTrip               time.Duration // of the last request that was responded to
	client                  string        // of the last call

	// A broker reads nothing from a connection that it has throttled, so nothing is sent before throttledUntil.
	throttledUntil time.Time

	watchdog *time.Timer
	alarm    time.Time // when the watchdog fires; zero if it is not set
}

func newPipe(r *router, broker int32) *pipe {
	p := &pipe{r: r, broker: broker, clusterID: r.cluster.ID()}
	p.ctx, p.cancel = context.WithCancel(r.cluster.ctx)
	p.watchdog = time.AfterFunc(time.Hour, p.watch)
	return p
}

func (p *pipe) idle() bool { return len(p.queue) == 0 && len(p.inFlight) == 0 && p.writing == nil }

// stalled reports whether the pipe has been waiting for its broker for a while. Calls that only wait for a Flush have
// not, and nor has a pipe that is dialling, since another dial would be no faster.
func (p *pipe) stalled(now time.Time) bool {
	waitsForBroker := p.writing != nil || len(p.inFlight) > 0
	return waitsForBroker && now.Sub(p.waitingSince) >= stallAfter
}

// crowded reports whether another connection would serve a call sooner, at a broker that takes one request at a time from each.
func (p *pipe) crowded() bool { return len(p.inFlight) > maxPipelined+roundTripShare }

func (p *pipe) enqueue(call *ProduceCall, now time.Time) {
	if p.idle() {
		p.progress(now)
	}
	p.queue, p.client = append(p.queue, call), call.ClientID
	p.watchBy(now, now.Add(suspectAfter))
}

func (p *pipe) progress(at time.Time) {
	if at.After(p.waitingSince) {
		p.waitingSince = at
	}
}

func (p *pipe) watchBy(now, at time.Time) {
	if p.alarm.IsZero() || at.Before(p.alarm) {
		p.alarm = at
		p.watchdog.Reset(at.Sub(now))
	}
}

// watch ends a connection on which the broker has been silent for too long, and goes on after a throttle.
func (p *pipe) watch() {
	p.r.mu.Lock()
	defer p.r.mu.Unlock()
	p.alarm = time.Time{}
	if p.err != nil || p.idle() {
		return
	}
	now := time.Now()
	if patience, owed := p.patience(); owed {
		overdueAt := p.waitingSince.Add(patience + overdueMargin)
		if !now.Before(overdueAt) {
			p.r.cluster.metrics.overdue.Inc()
			p.abort(ErrOverdue)
			return
		}
		p.watchBy(now, overdueAt)
	}
	if now.Sub(p.waitingSince) >= suspectAfter {
		p.r.cluster.Refresh()
		p.r.cluster.suspect(p.broker, p.waitingSince)
	}
	p.watchBy(now, now.Add(suspectAfter))
	p.resume()
}

// patience is the longest time-out among the calls that are with the broker. The time in the queue counts for none of them.
func (p *pipe) patience() (longest time.Duration, owed bool) {
	consider := func(req *request) {
		for _, call := range req.calls {
			longest = max(longest, call.patience())
		}
		owed = true
	}
	for _, req := range p.inFlight {
		consider(req)
	}
	if p.writing != nil {
		consider(p.writing)
	}
	return longest, owed
}

// throttled reports whether the broker has asked for a pause that is not over, and then sees to it that the pipe goes on after it.
func (p *pipe) throttled() bool {
	if p.throttledUntil.IsZero() {
		return false
	}
	now := time.Now()
	if now.Before(p.throttledUntil) {
		p.watchBy(now, p.throttledUntil)
		return true
	}
	return false
}

// resume goes on with the queue, unless calls that belong together are being queued: their Flush will.
func (p *pipe) resume() {
	if !slices.Contains(p.r.unsent, p) {
		p.flush(false)
	}
}

// hasRoom reports whether the oldest queued call may go. Requests that go on as they came cannot be merged,
// so they are pipelined as deeply as their clients do it.
func (p *pipe) hasRoom() bool {
	return p.queue[0].Pin != nil || !p.full() || len(p.inFlight) < maxInFlight && (!p.fitsOneRequest() || p.waitedEnough())
}

// waitedEnough reports whether an extra request is due, and otherwise sees to it that the pipe goes on when it is.
func (p *pipe) waitedEnough() bool {
	if p.roundTrip == 0 || p.crowded() {
		return false
	}
	now := time.Now()
	due := p.inFlight[len(p.inFlight)-1].sent.Add(p.roundTrip / roundTripShare)
	if now.Before(due) {
		p.watchBy(now, due)
		return false
	}
	return true
}

func (p *pipe) full() bool { return len(p.inFlight)-p.extra >= maxPipelined }

// flush writes queued calls. It is called with the lock held, and releases it
// meanwhile. Unless mayWait, a write that cannot finish at once goes on in the background.
func (p *pipe) flush(mayWait bool) {
	for p.conn != nil && p.err == nil && p.writing == nil && !p.delivering && len(p.queue) > 0 && p.hasRoom() && !p.throttled() {
		if p.renewing || p.conn.renewalDue() {
			if !p.renewing && len(p.inFlight) == 0 {
				p.renewing = true
				p.conn.Socket.SetReadDeadline(time.Unix(1, 0)) // wakes the reader, which renews
			}
			return
		}
		req := p.nextRequest()
		p.writing = req
		if req.acks != 0 {
			req.sent, req.extra = time.Now(), req.calls[0].Pin != nil || p.full()
			if req.extra {
				p.extra++
			}
			p.inFlight = append(p.inFlight, req)
		}
		p.r.mu.Unlock()
		p.r.cluster.metrics.requests.Inc()
		rest := req.encode()
		var err error
		switch {
		case mayWait:
			err = sock.Write(p.conn.Socket, rest)
			rest = nil
		case req.acks != 0: // acks=0 ends with the write, which Produce's goroutine must not report
			rest, err = sock.TryWrite(p.conn.Socket, rest)
		}
		p.r.mu.Lock()
		if err == nil && len(rest) > 0 {
			go p.finishWrite(req, rest)
			return
		}
		p.wrote(req, err)
	}
}

func (p *pipe) finishWrite(req *request, rest [][]byte) {
	err := sock.Write(p.conn.Socket, rest)
	p.r.mu.Lock()
	defer p.r.mu.Unlock()
	p.wrote(req, err)
	p.flush(true)
}

func (p *pipe) wrote(req *request, err error) {
	if err != nil {
		p.abort(err)
	}
	if req.acks == 0 {
		calls := req.calls
		req.calls = nil
		for _, call := range calls {
			call.route.remove(call)
			call.route.unconfirmed = req.number
		}
		p.progress(time.Now())
		p.r.mu.Unlock()
		for _, call := range calls {
			call.Done(ProduceResult{Err: err, Sent: true})
		}
		p.r.mu.Lock()
	}
	p.writing = nil
	p.r.written.Broadcast()
}

// abort ends the pipe. Its goroutine then fails the calls.
func (p *pipe) abort(err error) {
	if p.err != nil {
		return
	}
	p.err = fmt.Errorf("broker %d: %w", p.broker, err)
	p.r.pipes[p.broker] = slices.DeleteFunc(p.r.pipes[p.broker], func(q *pipe) bool { return q == p })
	p.watchdog.Stop()
	p.cancel()
	if !errors.Is(err, errIdle) {
		p.r.cluster.Refresh()
	}
}

func (p *pipe) run() {
	conn, err := p.r.cluster.Dial(p.r.forWriters(p.ctx), p.broker)
	if err == nil {
		context.AfterFunc(p.ctx, conn.Close)
		err = p.serve(conn)
	}

	p.r.mu.Lock()
	p.abort(err)
	for p.writing != nil {
		p.r.written.Wait()
	}
	var calls []*ProduceCall
	for _, req := range p.inFlight {
		calls = append(calls, req.calls...)
	}
	sent := len(calls)
	calls = append(calls, p.queue...)
	p.inFlight, p.queue, p.spare = nil, nil, nil
	for _, call := range calls {
		call.route.remove(call)
	}
	err = p.err
	p.r.mu.Unlock()
	for i, call := range calls {
		call.Done(ProduceResult{Err: err, Sent: i < sent})
	}
}

// serve hands out responses until the connection fails.
func (p *pipe) serve(conn *Conn) error {
	p.r.mu.Lock()
	if p.clusterID != p.r.cluster.ID() {
		p.r.mu.Unlock()
		return errTopicGone
	}
	p.conn = conn
	p.progress(time.Now())
	p.flush(false)
	p.r.mu.Unlock()

	in := bufio.NewReader(conn.Socket)
	var resp kmsg.ProduceResponse
	for {
		if _, err := in.Peek(1); errors.Is(err, os.ErrDeadlineExceeded) {
			if err := p.renew(); err != nil {
				return err
			}
			continue
		} else if err != nil {
			return fmt.Errorf("connection lost: %w", err)
		}
		p.r.mu.Lock()
		var req *request
		if len(p.inFlight) > 0 {
			req = p.inFlight[0]
		}
		p.r.mu.Unlock()
		if req == nil {
			return errors.New("a response that nobody asked for")
		}
		resp = kmsg.ProduceResponse{Version: req.version}
		frame, body, err := readResponse(in, int32(req.number), resp.Key(), req.version)
		if err == nil {
			err = resp.ReadFrom(body)
		}
		if err != nil {
			return fmt.Errorf("reading a Produce response: %w", err)
		}
		p.deliver(req, &resp)
		frame.Release()
	}
}

func (p *pipe) renew() error {
	// The lock orders this after the flush that woke the reader.
	p.r.mu.Lock()
	conn := p.conn
	p.r.mu.Unlock()
	if err := conn.renew(p.ctx); err != nil {
		return err
	}
	p.r.mu.Lock()
	defer p.r.mu.Unlock()
	p.renewing = false
	p.flush(false)
	return nil
}

func (p *pipe) deliver(req *request, resp *kmsg.ProduceResponse) {
	p.r.mu.Lock()
	for p.writing == req {
		p.r.written.Wait()
	}
	p.inFlight = slices.Delete(p.inFlight, 0, 1)
	if req.extra {
		p.extra--
	}
	p.delivering = len(req.calls) > 1
	p.lastResponded, p.responded = req.number, time.Now()
	p.roundTrip = p.responded.Sub(req.sent)
	p.progress(p.responded)
	p.conn.address.hear(p.responded)
	throttle := min(time.Duration(resp.ThrottleMillis)*time.Millisecond, maxThrottle)
	if throttle > 0 && req.version >= firstProduceThrottledLater {
		p.r.obey(p, req.calls[0].ClientID, p.responded.Add(throttle))
	}
	for _, call := range req.calls {
		call.route.remove(call)
	}
	p.r.mu.Unlock()

	for i, call := range req.calls {
		result := ProduceResult{Sent: true, Throttle: throttle}
		if response := findPartition(resp, call); response != nil {
			result.Response = *response
			// Unknown tags point into the frame, and might hold addresses.
			result.Response.UnknownTags, result.Response.CurrentLeader.UnknownTags = kmsg.Tags{}, kmsg.Tags{}
			for j := range response.ErrorRecords {
				response.ErrorRecords[j].UnknownTags = kmsg.Tags{}
			}
			p.r.cluster.heed(call, response, resp.Brokers)
			result.Redirected = response.ErrorCode == kerr.NotLeaderForPartition.Code && p.lostLead(call)
		} else {
			result.Err = fmt.Errorf("broker %d left the partition out of its response", p.broker)
		}
		req.calls[i] = nil
		call.Done(result)
	}

	p.r.mu.Lock()
	p.delivering = false
	clear(req.vectors)
	if len(p.spare) < maxPipelined {
		p.spare = append(p.spare, req)
	}
	p.resume()
	p.r.mu.Unlock()
}

// lostLead reports whether another broker is known to lead the call's partition.
func (p *pipe) lostLead(call *ProduceCall) bool {
	leader, err := p.r.cluster.memory.leader(call.Topic, call.Partition)
	return err == nil && leader != p.broker
}

func findPartition(resp *kmsg.ProduceResponse, call *ProduceCall) *kmsg.ProduceResponseTopicPartition {
	for i := range resp.Topics {
		t := &resp.Topics[i]
		if (resp.Version >= firstProduceByID && t.TopicID != call.Topic.ID) || (resp.Version < firstProduceByID && t.Topic != call.Topic.Name) {
			continue
		}
		for j := range t.Partitions {
			if t.Partitions[j].Partition == call.Partition {
				return &t.Partitions[j]
			}
		}
	}
	return nil
}

// heed acts on what a response shows of the metadata, and of the right to write.
func (c *Cluster) heed(call *ProduceCall, response *kmsg.ProduceResponseTopicPartition, brokers []kmsg.ProduceResponseBroker) {
	switch response.ErrorCode {
	case 0, kerr.MessageTooLarge.Code, kerr.InvalidRecord.Code, kerr.InvalidTimestamp.Code: // a broker checks the right first
		c.LearnWritable(call.Topic, true)
	case kerr.TopicAuthorizationFailed.Code:
		c.LearnWritable(call.Topic, false)
	case kerr.NotLeaderForPartition.Code, kerr.FencedLeaderEpoch.Code, kerr.LeaderNotAvailable.Code,
		kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code, kerr.InconsistentTopicID.Code,
		kerr.KafkaStorageError.Code, kerr.RequestTimedOut.Code, kerr.NotEnoughReplicas.Code:
		c.changed(c.memory.learnLeader(call.Topic, call.Partition, response.CurrentLeader, brokers))
		c.Refresh()
	}
}

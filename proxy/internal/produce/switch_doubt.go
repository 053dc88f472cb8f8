package produce

// A batch without a rule goes to the primary past any lane. If a switch leaves it in doubt, its client sends it again.
// An idempotent client's then enters a lane, which is told of the doubt and treats it like any other. Any other
// client's resend cannot be recognised, so those records are only counted.
//
// A client may also miss the sidecar's response of success. Its resend counts as in doubt too, and is found on the primary.

import (
	"slices"
	"sync"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// maxPassedDoubts is far above what is in flight at once. The rest are batches that their clients have given up.
const maxPassedDoubts = 1 << 18

// maxPassedStreams is how many of those that were written to last are sure to be remembered.
const maxPassedStreams = 1 << 16

type passedStream struct {
	store.Partition
	producer store.Producer
}

type passedBatch struct {
	passedStream
	sequence int32
}

func (p part) passedBatch(topic string, b wire.Batch) passedBatch {
	producer := store.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}
	return passedBatch{passedStream{store.Partition{Topic: topic, Index: p.out.Partition}, producer}, b.BaseSequence()}
}

// passedDoubts counts each batch's attempts that may have been written, until its client has heard of a success.
// It is the engine's, since the resend may come on another connection, and before the attempt has ended.
type passedDoubts struct {
	mu       sync.Mutex
	attempts map[passedBatch]int
	// written has the sequences of each stream's last successes, as many as a broker knows again. Once full it becomes older.
	written, older map[passedStream][]int32
}

func (d *passedDoubts) begin(b passedBatch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.attempts == nil || len(d.attempts) == maxPassedDoubts {
		d.attempts = map[passedBatch]int{}
	}
	d.attempts[b]++
}

// end follows an attempt that has written nothing, or whose client has heard of its success.
func (d *passedDoubts) end(b passedBatch, acknowledged bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.attempts[b]--
	if acknowledged || d.attempts[b] <= 0 {
		delete(d.attempts, b)
	}
	if acknowledged {
		d.remember(b)
	}
}

// delivered follows a success of a batch that went to the primary through its lane, which is dropped once it is idle.
func (d *passedDoubts) delivered(b passedBatch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.remember(b)
}

func (d *passedDoubts) remember(b passedBatch) {
	last := d.lastWritten(b.passedStream)
	if slices.Contains(last, b.sequence) {
		return
	}
	if len(last) == delivery.MaxOut {
		last = slices.Delete(last, 0, 1)
	}
	if d.written == nil || len(d.written) == maxPassedStreams {
		d.written, d.older = map[passedStream][]int32{}, d.written
	}
	d.written[b.passedStream] = append(last, b.sequence)
}

func (d *passedDoubts) lastWritten(s passedStream) []int32 {
	if last, ok := d.written[s]; ok {
		return last
	}
	return d.older[s]
}

func (d *passedDoubts) has(b passedBatch) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.attempts[b] > 0 || slices.Contains(d.lastWritten(b.passedStream), b.sequence)
}

// watchDoubt notes that a batch is passed on, and returns the function for its outcome.
func (p part) watchDoubt(topic *upstream.Topic, b wire.Batch) func(delivery.Kind) {
	e, key, number := p.engine, p.passedBatch(topic.Name, b), p.conn.State.Number
	if !b.Idempotent() {
		event := delivery.Event{What: delivery.RecordsOnBoth, Client: p.client.ID, Records: int(b.Count())}
		return func(outcome delivery.Kind) {
			if outcome == delivery.Unsure && p.Acks != 0 && e.standby.State().Number != number {
				e.emit(key.Partition, event)
			}
		}
	}
	if last := p.conn.passed.producerID; last == nil || *last != key.producer.ID {
		p.conn.passed.producerID = new(key.producer.ID)
		e.appeared(key.producer.ID)
	}
	e.passedDoubts.begin(key)
	return func(outcome delivery.Kind) {
		unheard := outcome == delivery.Delivered && p.conn.Abandoned.Load()
		if outcome != delivery.Unsure && !unheard {
			e.passedDoubts.end(key, outcome == delivery.Delivered)
		}
	}
}

// recallDoubt tells the lane of a batch without a rule what has gone past it, and keeps what it delivers to the primary.
func (p part) recallDoubt(h *host, s *delivery.Submission) {
	doubts, key, respond := &p.engine.passedDoubts, p.passedBatch(h.partition.Topic, s.Batch), s.Callback
	s.PassedInDoubt = doubts.has(key)
	if !s.Batch.Idempotent() || upstream.IssuedLocally(key.producer.ID) || h.state.Load().Active() != standby.Primary {
		return
	}
	s.Callback = func(o delivery.Outcome) {
		if o.Kind == delivery.Delivered && o.Offset >= 0 {
			doubts.delivered(key)
		}
		respond(o)
	}
}

// mayBeState reports whether a batch without a rule must be in the log before it is acknowledged. It may wait for the cluster.
func (p part) mayBeState(topic *upstream.Topic) bool {
	compacted, err := p.conn.Cluster.Compacted(topic.Name)
	return err != nil || policy.StateOf(p.client.ID, topic.Name, compacted) != policy.NoState
}

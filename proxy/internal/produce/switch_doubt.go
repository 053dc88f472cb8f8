package produce

// A batch without a rule goes to the primary past any lane. If a switch leaves it in doubt, its client sends it again.
// An idempotent client's then enters a lane, which is told of the doubt and treats it like any other. Any other
// client's resend cannot be recognised, so those records are only counted.

import (
	"sync"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// maxPassedDoubts is far above what is in flight at once. The rest are batches that their clients have given up.
const maxPassedDoubts = 1 << 18

type passedBatch struct {
	store.Partition
	producer store.Producer
	sequence int32
}

func (p part) passedBatch(topic string, b wire.Batch) passedBatch {
	return passedBatch{store.Partition{Topic: topic, Index: p.out.Partition}, store.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}, b.BaseSequence()}
}

// passedDoubts counts each batch's attempts that may have been written, until its client has heard of a success.
// It is the engine's, since the resend may come on another connection, and before the attempt has ended.
type passedDoubts struct {
	mu       sync.Mutex
	attempts map[passedBatch]int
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
}

func (d *passedDoubts) has(b passedBatch) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.attempts[b] > 0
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

// mayBeState reports whether a batch without a rule must be in the log before it is acknowledged. It may wait for the cluster.
func (p part) mayBeState(topic *upstream.Topic) bool {
	compacted, err := p.conn.Cluster.Compacted(topic.Name)
	return err != nil || policy.StateOf(p.client.ID, topic.Name, compacted) != policy.NoState
}

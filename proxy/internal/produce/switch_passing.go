package produce

// What a switch means to the batches that enter no lane: those under no rule or only observed, and transactions.
// They are not spooled, so during a hold they wait on their connection.

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/standby"
	"github.com/weirmq/weir/proxy/internal/transactional"
)

const (
	// transactionGrace is how long into a hold a transaction that is open may go on. Left open, it would stop a mirror
	// that reads only what is committed.
	transactionGrace = 5 * time.Second
	// transactionLife is how long after its last batch a transaction is taken to be open.
	transactionLife = time.Minute
	maxTransactions = 1 << 14
)

var heldTooLong = delivery.TryAgain("the sidecar is about to move to another cluster")

func (c *Conn) switched() bool { return c.State != nil && c.State.Number > 0 }

// laneScope is the scope in the keys of a topic's lanes.
func (p part) laneScope(topic *upstream.Topic) store.Scope {
	if !p.conn.switched() {
		return scopeOf(topic)
	}
	return p.engine.shownScope(p.conn.State, p.conn.Cluster, topic.Name)
}

// owedTopic returns the other cluster's topic, if the active one lacks partitions of the request that clients know from there.
func (r *request) owedTopic(name string, partitions int) (*upstream.Topic, bool) {
	if !r.conn.switched() {
		return nil, false
	}
	t, known := r.conn.Left.Topic(name)
	_, _, shown := r.engine.standby.Shown(r.conn.State, name)
	return t, known && shown && partitions <= len(t.Partitions)
}

// awaitSwitch waits for the end of a hold, and returns the topic as the cluster that is active then has it.
// It returns nil shortly before the client would give up.
func (p part) awaitSwitch(topic *upstream.Topic) *upstream.Topic {
	c := p.conn
	if c.State == nil {
		return topic
	}
	if c.State.Hold != nil && !p.outwaitHold() {
		return nil
	}
	if now, known := c.Cluster.Topic(topic.Name); known && int(p.out.Partition) < len(now.Partitions) {
		return now
	}
	return topic
}

// outwaitHold gives no more time to requests that were sent behind one that has waited. A shutdown ends the wait too.
func (p part) outwaitHold() bool {
	c := p.conn
	c.Cluster.Flush()
	timeout := usualTimeout
	if p.TimeoutMillis > 0 {
		timeout = time.Duration(p.TimeoutMillis) * time.Millisecond
	}
	if p.arrived.Sub(c.waitedUntil) > 10*time.Millisecond {
		c.waitedUntil = p.arrived.Add(timeout - min(timeout/5, time.Second))
	}
	var giveUp <-chan time.Time
	if p.Acks != 0 { // which would lose the batch
		giveUp = time.After(time.Until(c.waitedUntil))
	}
	for number := c.State.Number; c.State.Hold != nil; {
		select {
		case <-c.State.Changed():
			c.Follow()
		case <-giveUp:
			return false
		case <-c.Stopping:
			return true
		}
		if c.State.Number != number {
			p.pin = nil
		}
	}
	c.waitedUntil = time.Time{}
	return true
}

// passesOn reports whether a batch without a rule goes straight to the cluster. A client's own producer ID is the
// primary's, so on the standby every idempotent batch needs a lane.
func (p part) passesOn(where store.OutboxKey, topic *upstream.Topic, b wire.Batch) bool {
	if p.conn.switched() && b.Idempotent() && p.conn.State.Active() == standby.Standby {
		p.conn.awaitPassed()
		return false
	}
	return !p.engine.diverts(where, p.laneScope(topic), b, p.arrived)
}

// passed follows a connection's batches that went straight on. When the next ones need a lane, that must not take one
// for the start of its stream while an earlier one has yet to be sent again.
type passed struct {
	out    sync.WaitGroup
	mu     sync.Mutex
	failed map[stream]*delivery.Hold
	// producerID is that of the last batch, which has appeared. Only the connection's goroutine uses it.
	producerID *int64
}

// watchPassing counts a batch as on its way, until the function that it returns is called.
func (p part) watchPassing(topic *upstream.Topic, records []byte) func(*upstream.ProduceResult) {
	e, passed := p.engine, &p.conn.passed
	e.passing.Add(1)
	passed.out.Add(1)
	b, _, err := wire.ParseBatch(records)
	plain := err == nil && !b.Transactional()
	ended := func(delivery.Kind) {}
	if plain {
		ended = p.watchDoubt(topic, b)
	}
	return func(result *upstream.ProduceResult) {
		defer passed.out.Done()
		defer e.passing.Add(-1)
		ended(outcomeOf(result).Kind)
		if !plain || !b.Idempotent() {
			return
		}
		passed.mu.Lock()
		defer passed.mu.Unlock()
		key := p.stream(b)
		switch {
		case result.Err == nil && result.Response.ErrorCode == 0:
			delete(passed.failed, key)
			return
		case passed.failed == nil || len(passed.failed) == maxTurnedAway:
			passed.failed = map[stream]*delivery.Hold{key: {}}
		case passed.failed[key] == nil:
			passed.failed[key] = &delivery.Hold{}
		}
		passed.failed[key].Start(b, time.Now())
	}
}

// awaitPassed takes no longer than leaveGrace after a switch.
func (c *Conn) awaitPassed() {
	if c.passedUnder == c.State.Number {
		return
	}
	c.passedUnder = c.State.Number
	c.Left.Flush()
	c.Cluster.Flush()
	c.passed.out.Wait()
	if c.turnedAway == nil {
		c.turnedAway = map[stream]*delivery.Hold{}
	}
	maps.Copy(c.turnedAway, c.passed.failed)
	c.passed.failed = nil
}

// openTransactions has the last activity of each transaction that has not ended, by the producer ID that its client sees.
type openTransactions struct {
	mu   sync.Mutex
	last map[int64]activity
}

type activity struct {
	at       time.Time
	decision int64
}

func (t *openTransactions) wrote(state *standby.State, producerID int64, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.last == nil || len(t.last) == maxTransactions {
		t.last = map[int64]activity{}
	}
	t.last[producerID] = activity{now, state.Number}
}

// mayGoOn reports whether a hold lets a transaction finish.
func (t *openTransactions) mayGoOn(state *standby.State, producerID int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(state.Held) < transactionGrace && time.Since(t.last[producerID].at) < transactionLife
}

// awaited reports whether any may.
func (t *openTransactions) awaited(state *standby.State) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.last, func(_ int64, last activity) bool {
		return last.decision != state.Number || time.Since(last.at) >= transactionLife
	})
	return time.Since(state.Held) < transactionGrace && len(t.last) > 0
}

// Producers has what is known of transactional producers, with a standby.
func (e *Engine) Producers() *transactional.Producers { return &e.producers }

// TransactionBegan says that a coordinator has added to a transaction, whose first batch may be yet to come.
func (e *Engine) TransactionBegan(state *standby.State, producerID int64) {
	e.transactions.wrote(state, producerID, time.Now())
}

// Committing reports whether a commit may go to the active cluster, and keeps a hold from settling until passed is called.
// The wait for the mirror leaves out open transactions, so none may commit once its grace is over.
func (e *Engine) Committing(state *standby.State, producerID int64) (passed func(), may bool) {
	if state.Hold != nil && !e.transactions.mayGoOn(state, producerID) {
		return nil, false
	}
	e.passing.Add(1)
	return func() { e.passing.Add(-1) }, true
}

// TransactionEnded says that a coordinator has taken a commit or an abort.
func (e *Engine) TransactionEnded(producerID int64) {
	e.transactions.mu.Lock()
	defer e.transactions.mu.Unlock()
	delete(e.transactions.last, producerID)
}

// passOnTransactional passes on a transaction's batch, if it was begun under the decision in force.
func (p part) passOnTransactional(topic *upstream.Topic, batch wire.Batch, acks int16) {
	transactions, shown := &p.engine.transactions, batch.ProducerID()
	if p.conn.State.Hold != nil && !transactions.mayGoOn(p.conn.State, shown) {
		topic = p.awaitSwitch(topic)
	}
	if topic == nil {
		p.turnAway(batch, heldTooLong)
		return
	}
	as, sequence, current := p.onActiveCluster(topic, batch)
	switch {
	case !current:
		refusal := delivery.Failure(kerr.UnknownProducerID.Code, "the sidecar has moved to another cluster; abort the transaction")
		refusal.LogStart = 0 // without one, Java retries
		p.respond(refusal)
		return
	case as.ID != shown || as.Epoch != batch.ProducerEpoch() || sequence != batch.BaseSequence():
		batch = slices.Clone(batch)
		batch.Stamp(as.ID, as.Epoch, sequence)
	}
	transactions.wrote(p.conn.State, shown, p.arrived)
	p.passOn(topic, batch, acks, int(batch.Count()))
}

// onActiveCluster translates a transactional batch's producer. current is false if its transaction is of another decision.
func (p part) onActiveCluster(topic *upstream.Topic, batch wire.Batch) (as transactional.Identity, sequence int32, current bool) {
	as = transactional.Identity{ID: batch.ProducerID(), Epoch: batch.ProducerEpoch()}
	if p.TransactionID != nil {
		key := transactional.Key{Principal: p.conn.Principal, TransactionalID: *p.TransactionID}
		if producer, _ := p.engine.producers.Find(key, as, false); producer != nil {
			return producer.Write(p.conn.State, store.Partition{Topic: topic.Name, Index: p.out.Partition}, batch.BaseSequence())
		}
	}
	as.ID, current = p.conn.State.RealProducerID(as.ID)
	return as, batch.BaseSequence(), current
}

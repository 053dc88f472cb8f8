package partition

import (
	"errors"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// host is the owner as its lanes and outbox see it. It stands between them and the
// real one, so that the owner learns each result first and can act on its effects after.
type host struct {
	delivery.Host
	owner     *Owner
	partition store.Partition
}

func (h *host) Condition(budget time.Duration) idempotency.Condition {
	return h.owner.condition(budget)
}

func (h *host) Blocked() { h.owner.blocked = true }

// Awaited lets the outbox know of a lane that has called Blocked.
func (h *host) Awaited() bool { return h.owner.blocked }

func (h *host) Exhausted(budget time.Duration) { h.owner.health.trip(budget) }

func (h *host) Stalled() { h.owner.health.stalled = true }

// Deadline asks about the queue only once the budget has passed, which keeps that off the healthy path.
func (h *host) Deadline(arrived time.Time, budget time.Duration) time.Time {
	start := h.budgetStart(arrived)
	if deadline := start.Add(budget); h.Now().Before(deadline) {
		return deadline
	}
	return h.owner.health.deadline(start, budget, h.Queue())
}

func (h *host) Track(r *delivery.DeferredResponse) { h.owner.deferred = append(h.owner.deferred, r) }

func (h *host) Dealt(source store.EntryID, records int32, o delivery.Outcome) {
	for _, r := range h.owner.deferred {
		if r.Source == source {
			if r.Whole && r.Left == records {
				r.Outcome = o
			}
			r.Left, r.Whole = r.Left-records, false
			return
		}
	}
}

func (h *host) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	began := h.prepare(&a)
	h.Host.Send(a, func(o delivery.Outcome) {
		done(h.learn(began, o))
		h.owner.afterEvent()
	})
}

func (h *host) SendIsolated(a delivery.Attempt, done func(delivery.Outcome, bool)) {
	began := h.prepare(&a)
	h.Host.SendIsolated(a, func(o delivery.Outcome, singledOut bool) {
		done(h.learn(began, o), singledOut)
		h.owner.afterEvent()
	})
}

// sent is what the owner keeps of an attempt that is out.
type sent struct {
	at      time.Time
	timeout time.Duration
	bytes   int
	scope   store.Scope
}

// prepare gives an attempt as much time as the partition has shown that it needs.
func (h *host) prepare(a *delivery.Attempt) sent {
	a.Timeout = max(a.Timeout, h.owner.health.patience)
	return sent{h.Now(), a.Timeout, len(a.Batch), a.Identity.Scope}
}

// learn takes in an attempt's outcome, and returns it as its sender is to see it.
func (h *host) learn(attempt sent, o delivery.Outcome) delivery.Outcome {
	if h.Switchover().Elsewhere(attempt.scope) {
		return o
	}
	health, now := &h.owner.health, h.Now()
	o = health.interpret(o, now)
	health.time(o, attempt.timeout, now.Sub(attempt.at))
	if o.Kind.Retriable() {
		health.excuse(h.Queue())
	}
	health.observe(o, o.Slow && attempt.timeout < maxSilence && !h.absentFor(maxSilence), now)
	if o.Kind == delivery.Delivered {
		h.owner.pace.drained(attempt.bytes, h.owner.outbox.Backlog())
	}
	return o
}

func (h *host) Locate(done func(delivery.Presence)) {
	h.Host.Locate(func(presence delivery.Presence) {
		done(presence)
		h.owner.afterEvent()
	})
}

// Probe counts a failure as trouble. A success does not show that the partition takes writes.
func (h *host) Probe(done func(reached bool)) {
	h.Host.Probe(func(reached bool) {
		if !reached {
			h.owner.health.observe(delivery.LeaderUnreached, false, h.Now())
		}
		done(reached)
		h.owner.afterEvent()
	})
}

func (h *host) NewProducer(client string, done func(store.Producer, delivery.Outcome)) {
	h.Host.NewProducer(client, func(p store.Producer, o delivery.Outcome) {
		if o.Kind != delivery.Delivered { // success says nothing of the partition
			h.owner.health.observe(o, false, h.Now())
		}
		done(p, o)
		h.owner.afterEvent()
	})
}

func (h *host) Search(s delivery.Query, done func(delivery.SearchResult)) {
	h.Host.Search(s, h.searched(done))
}

func (h *host) ReadBack(client string, offset int64, done func(delivery.SearchResult)) {
	h.Host.ReadBack(client, offset, h.searched(done))
}

func (h *host) searched(done func(delivery.SearchResult)) func(delivery.SearchResult) {
	return func(seen delivery.SearchResult) {
		if seen.Result == delivery.Unreachable {
			h.owner.health.observe(delivery.NotSent(seen.Why), false, h.Now())
		}
		done(seen)
		h.owner.afterEvent()
	}
}

// Check leaves the partition's health alone. A registry that is away must not spend the budget of any batch.
func (h *host) Check(entries []store.Entry, since time.Time, done func([][]delivery.Fault, error)) {
	h.Host.Check(entries, since, func(faults [][]delivery.Fault, err error) {
		done(faults, err)
		h.owner.afterEvent()
	})
}

func (h *host) ReadLane(key store.LaneKey, done func(*store.Lane, error)) {
	h.Host.ReadLane(key, func(record *store.Lane, err error) {
		done(record, err)
		h.owner.afterEvent()
	})
}

func (h *host) ReadOutbox(after uint64, held int, done func(store.OutboxPage, error)) {
	h.Host.ReadOutbox(after, held, func(page store.OutboxPage, err error) {
		done(page, err)
		h.owner.afterEvent()
	})
}

// Commit closes the gate before the lane that filled the outbox can send again.
func (h *host) Commit(tx *store.Tx, done func(error)) {
	if !h.owner.health.troubled() {
		h.owner.pace.spooled(tx)
	}
	namingEnded := func(error) {}
	if len(tx.Claims) > 0 && !h.owner.severalLanesWork() { // another lane's entries could reach the store first
		namingEnded = h.owner.outbox.NameArrivals(tx)
	}
	h.Host.Commit(tx, func(err error) {
		_, someSeen := errors.AsType[*store.SeenError](err)
		switch {
		case err == nil:
			for i := range tx.Add {
				if m := &tx.Add[i].Meta; m.Live() {
					h.owner.outbox.Added(m)
				}
			}
		case !someSeen && !errors.Is(err, store.ErrConflict):
			h.Emit(delivery.Event{What: delivery.StoreFailed, Error: err.Error()})
		}
		namingEnded(err)
		done(err)
		h.owner.afterEvent()
	})
}

// severalLanesWork leaves the list of active lanes as it is, since a step may be going through it.
func (o *Owner) severalLanesWork() bool {
	working := func(l *lane) bool { return !l.Idle() }
	first := slices.IndexFunc(o.active, working)
	return slices.ContainsFunc(o.active[first+1:], working)
}

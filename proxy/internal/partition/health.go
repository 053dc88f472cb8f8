package partition

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency"
	"github.com/weirmq/weir/idempotency/delivery"
)

// Breaker is a partition's circuit breaker.
type Breaker interface {
	State() BreakerState
	// Report counts a success, or a failure that opens the breaker.
	Report(success bool)
}

// BreakerState says whether attempts are worth making.
type BreakerState uint8

const (
	Closed BreakerState = iota
	Trial               // a probe has reached the leader, and the next attempt decides
	Open
)

const (
	// maxSilence is the most time that an attempt is given. If it runs out too,
	// that is an outage. It is the time after which Kafka's clients give up on a request.
	maxSilence = 30 * time.Second
	// maxViolations is how long nothing but POLICY_VIOLATION counts as a throttle. After that it is a refusal.
	maxViolations = 5 * time.Minute
	// troubleLife is how long trouble is believed in on a partition that nobody writes to.
	troubleLife = 2 * time.Second
)

// health follows the outcomes of a partition's attempts, and tells a slow partition from a failing one.
//
//	working   the last attempt got its verdict. Batches wait their turn, however long it takes.
//	stalled   a batch has reached its deadline in silence. It is not known to have failed, so it
//	          and those after it go to the outbox, and none is dropped or dead-lettered.
//	failing   the last attempt failed. Batches spend their budgets.
//	tripped   a budget is spent, or an attempt has met maxSilence. The breaker is open.
//
// Any verdict of the broker leads back to working.
type health struct {
	breaker          Breaker
	stalled, tripped bool
	// budget is the longest that was used up since the last success. A batch with a longer
	// one still waits, so that a hasty team cannot send a patient one's batches to the store.
	budget time.Duration

	trouble        delivery.Outcome // the last outcome, if no success followed
	troubleSince   time.Time
	violationSince time.Time // zero unless the last outcome was POLICY_VIOLATION
	lastNews       time.Time // of trouble, or of a probe that reached the leader
	working        time.Time // until when the partition is known to have worked, or been throttled

	slowest  time.Duration // that a verdict has lately taken
	patience time.Duration // the least time that an attempt is given
}

// troubled reports whether the partition is not working.
func (h *health) troubled() bool { return h.stalled || h.tripped || h.trouble.Kind.Retriable() }

// interpret turns POLICY_VIOLATION into a refusal, once it has lasted longer than any throttle.
func (h *health) interpret(o delivery.Outcome, now time.Time) delivery.Outcome {
	switch {
	case !o.Violation():
		h.violationSince = time.Time{}
	case h.violationSince.IsZero():
		h.violationSince = now
	case now.Sub(h.violationSince) >= maxViolations:
		return delivery.Refusal(o.Code, o.Message)
	}
	return o
}

// time fits the attempts' time-outs to the partition, so that a slow one is not cut off for ever.
func (h *health) time(o delivery.Outcome, timeout, took time.Duration) {
	switch {
	case !o.Kind.Retriable():
		h.slowest = min(max(took, h.slowest/2), maxSilence)
		h.patience = min(3*h.slowest, maxSilence)
	case o.Slow && !o.Violation():
		h.patience = min(max(h.patience, 2*timeout), maxSilence)
	}
}

// excuse takes in the state of the queue when an attempt has ended in trouble. The next attempt may go to another
// queue, which knows nothing of the time spent in this one, and that time must not count against any budget.
func (h *health) excuse(queue delivery.Queue) {
	h.working = latest(h.working, queue.Throttled)
	if !h.trouble.Kind.Retriable() {
		h.working = latest(h.working, queue.Moved)
	}
	h.troubleSince = latest(h.troubleSince, queue.Throttled)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// observe takes in an outcome. cutShort says that it is a time-out which a longer wait might have prevented.
func (h *health) observe(o delivery.Outcome, cutShort bool, now time.Time) {
	switch {
	case o.Violation() && o.Kind.Retriable(): // the cluster is there
		h.recover()
		h.trouble, h.troubleSince, h.lastNews = o, now, now
	case o.Kind.Retriable():
		if !h.trouble.Kind.Retriable() {
			h.troubleSince = now
		}
		h.trouble, h.lastNews = o, now
		if lasted := now.Sub(h.troubleSince); lasted >= maxSilence && !cutShort {
			h.trip(lasted)
		} else if h.tripped {
			h.breaker.Report(false)
		}
	case o.Kind == delivery.Denied:
		h.recover()
		h.trouble = o
	case o.Kind == delivery.Delivered || o.Kind.Refused():
		h.recover()
		h.working = latest(h.working, now)
	}
}

func (h *health) recover() {
	if h.tripped {
		h.breaker.Report(true)
	}
	h.stalled, h.tripped, h.budget, h.trouble = false, false, 0, delivery.Outcome{}
}

// trip opens the breaker for batches with up to this budget.
func (h *health) trip(budget time.Duration) {
	h.tripped, h.budget = true, max(h.budget, budget)
	h.breaker.Report(false)
}

// deadline is when a batch will have stood still for its budget, and for longer than a response usually takes.
func (h *health) deadline(arrived time.Time, budget time.Duration, queue delivery.Queue) time.Time {
	if !queue.Waiting || h.trouble.Kind.Retriable() { // the responses that moved the queue may have been the trouble
		queue.Moved = time.Time{}
	}
	return latest(arrived, h.working, queue.Moved, queue.Throttled).Add(max(budget, 2*h.slowest))
}

// open reports whether a batch with this budget should give up at once. Behind the
// outbox it cannot be the trial: the outbox's own attempts are.
func (h *health) open(budget time.Duration, gated bool) bool {
	return h.tripped && budget <= h.budget && (gated || h.breaker.State() == Open)
}

func (o *Owner) condition(budget time.Duration) idempotency.Condition {
	h, backlog := &o.health, o.outbox.Backlog()
	gated, troubled := backlog.Live > 0, h.troubled() || o.outbox.AwaitsCheck() != ""
	c := idempotency.Condition{
		Gated:     gated,
		Spooling:  gated && (troubled || o.pace.hasCredit(backlog)),
		Contended: gated && o.blocked && !troubled && !o.host.Switchover().Holds(),
		Open:      h.open(budget, gated),
		Trouble:   h.trouble,
	}
	if h.trouble.Kind.Retriable() {
		c.TroubleFor = o.host.Now().Sub(h.troubleSince)
	}
	return c
}

package partition

import (
	"time"

	"github.com/weirmq/weir/idempotency"
	"github.com/weirmq/weir/internal/delivery"
	"github.com/weirmq/weir/internal/store"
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

// nearlyDrained is the backlog below which a spooling rule waits for a healthy outbox
// rather than adding to it. Otherwise a steady producer would keep it from ever ending.
const nearlyDrained = 4 << 20

// health follows the outcomes of a partition's attempts.
type health struct {
	breaker Breaker
	tripped bool
	// budget is the longest that was used up since the last success. A batch with a longer
	// one still waits, so that a hasty team cannot send a patient one's batches to the store.
	budget    time.Duration
	trouble   delivery.Outcome // the last failure, if no success followed
	delivered time.Time
}

func (h *health) observe(o delivery.Outcome, now time.Time) {
	switch {
	case o.Kind.Retriable():
		if h.trouble = o; h.tripped {
			h.breaker.Report(false)
		}
	case o.Kind == delivery.Denied:
		h.recovered()
		h.trouble = o
	case o.Kind == delivery.Delivered || o.Kind.Refused():
		h.recovered()
		h.trouble, h.delivered = delivery.Outcome{}, now
	}
}

func (h *health) recovered() {
	if h.tripped {
		h.tripped, h.budget = false, 0
		h.breaker.Report(true)
	}
}

// exhausted opens the breaker, unless the batch only waited its turn on a partition that was making progress.
func (h *health) exhausted(arrived time.Time, budget time.Duration, failed bool) {
	if failed || !h.delivered.After(arrived) {
		h.tripped, h.budget = true, max(h.budget, budget)
		h.breaker.Report(false)
	}
}

// open reports whether a batch with this budget should give up at once. Behind the
// outbox it cannot be the trial: the outbox's own attempts are.
func (h *health) open(budget time.Duration, gated bool) bool {
	return h.tripped && budget <= h.budget && (gated || h.breaker.State() == Open)
}

func (o *Owner) condition(budget time.Duration) idempotency.Condition {
	backlog := o.outbox.Backlog()
	gated, failing := backlog.Live > 0, o.health.tripped || o.health.trouble.Kind.Retriable()
	return idempotency.Condition{
		Gated:     gated,
		Spooling:  gated && (failing || backlog.Bytes+backlog.Entries*store.EntryOverhead > nearlyDrained),
		Contended: gated && o.blocked && !failing,
		Open:      o.health.open(budget, gated),
		Trouble:   o.health.trouble,
	}
}

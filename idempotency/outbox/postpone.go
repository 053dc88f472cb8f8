package outbox

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// confirmWithin is how long a confirmation may wait for the commit that names the next batch.
const confirmWithin = 50 * time.Millisecond

// postponesConfirmation reports whether a commit that would only confirm the oldest batches should wait.
//
// Under dedupe every batch passes through the outbox, and a client sends its next as soon as it hears of the last.
// That one's commit would queue behind the confirmation's sync. The wait is as safe as a slow store.
func (o *Outbox) postponesConfirmation(confirmed int, now time.Time) bool {
	if last := o.batches[confirmed-1].entries[0]; last.Reason != store.ReasonDedupe || last.Replay {
		return false
	}
	holdsUpOthers := len(o.loaded) > 0 || o.held >= o.host.WindowBytes()/2 ||
		slices.ContainsFunc(o.batches[:confirmed], (*outgoing).partial) ||
		slices.ContainsFunc(o.batches[confirmed:], func(p *outgoing) bool { return !p.flight.Out && p.flight.Ended() != delivery.Delivered })
	if holdsUpOthers || o.host.Awaited() {
		return false
	}
	if o.confirmBy.IsZero() {
		o.confirmBy = now.Add(confirmWithin)
	}
	if !now.Before(o.confirmBy) {
		return false
	}
	o.host.WakeAt(o.confirmBy)
	return true
}

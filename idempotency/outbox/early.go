package outbox

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

const (
	// maxEarly bounds the attempts that are out before their turn.
	maxEarly = 1024
	// After maxEarlyTries failures a batch waits for its turn, where one that causes them is found out.
	maxEarlyTries = 3
)

// early sends batches in doubt before their turn. Each must go out under its own producer's identity, so in turn
// they would take a round trip for each producer.
//
// A lane makes an attempt only while the outbox has no live entry. So a batch that its lane had attempted arrived before
// any entry that is now ahead of it was acknowledged, and owes order only to those of its own producer. It goes early if:
//
//   - its lane had attempted it, and it still has the lane's identity;
//   - no entry ahead of it may be from its producer, delivered or not. So one batch of a producer is out at a time.
//
// Only a success is acted on here. Any other outcome stays in the batch's flight, to be dealt with in its turn.
//
// For example, the outbox holds A1, A2, B1, B2 and C1. The lanes of A and B had attempted A1 and B1 when the cluster
// went, and C1 came later. A1 is the oldest, and B1 goes early. Then A2, B2 and C1 follow in order, as one batch.
type early struct {
	tries map[store.Identity]int // of the batches that went early, until they are confirmed
	out   int

	allowed   bool // the outbox has delivered a batch in turn since its last pause
	due       bool // the window may hold batches that can go
	delivered bool // loaded entries may await their confirmation
}

// attemptedByLane reports whether e is as its lane stored it, after an attempt.
func attemptedByLane(e *store.Entry) bool {
	return e.Revision == 1 && e.Identity != nil && e.Attempts > 0 && !e.Replay
}

// sendEarly starts the attempts that need not wait for their turn.
func (o *Outbox) sendEarly(now time.Time) {
	if !o.early.due || !o.early.allowed || o.stale || o.searching || o.host.Switchover().Holds() {
		return
	}
	o.early.due = false
	packed := slices.ContainsFunc(o.batches, func(p *outgoing) bool { return attemptedByLane(p.entries[0]) })
	if !packed && !slices.ContainsFunc(o.loaded, attemptedByLane) {
		return
	}
	ahead := map[int64]bool{} // producer IDs as the clients sent them; all non-idempotent clients count as one
	for e := range o.entries {
		if e.Ordinals != nil || e.KeepsNewer { // a part does not show its producer, and such a replay goes alone
			return
		}
		producer := max(e.Batch.ProducerID(), -1)
		if len(ahead) > 0 && !ahead[producer] && attemptedByLane(e) && o.early.out < maxEarly {
			o.startEarly(e, now)
		}
		ahead[producer] = true
	}
}

func (o *Outbox) startEarly(e *store.Entry, now time.Time) {
	id := *e.Identity
	flight := o.flightOf(id)
	if flight.Ended() == delivery.Delivered { // in a window that has been dropped since
		o.early.delivered = true
	}
	if flight.Out || flight.Ended() != delivery.None || o.early.tries[id] >= maxEarlyTries || delivery.Forgettable(e.Batch, now) {
		return
	}
	if o.host.Switchover().Elsewhere(id.Scope) {
		return
	}
	delete(o.supposed, id)
	o.early.tries[id]++
	o.early.out++
	flight.Start()
	attempt := delivery.Attempt{Batch: e.Batch, Identity: id, Acks: -1, Timeout: attemptTimeout, Client: e.Client}
	o.host.Send(attempt, func(outcome delivery.Outcome) {
		o.early.out--
		flight.Finish(outcome, false)
		switch {
		case outcome.Kind == delivery.Delivered:
			o.early.delivered = true
			o.host.Dealt(e.Source(), e.Records, outcome)
		case outcome.Kind.Retriable():
			o.early.allowed = false
		default:
			o.early.tries[id] = maxEarlyTries
		}
		o.Step()
	})
}

// deliveredEarly returns the loaded entries that the broker has.
func (o *Outbox) deliveredEarly() (delivered []*outgoing) {
	if !o.early.delivered {
		return nil
	}
	seen := map[store.Identity]bool{} // a client that uses a sequence twice can give two entries one identity
	for e := range o.entries {
		if !attemptedByLane(e) || seen[*e.Identity] {
			continue
		}
		seen[*e.Identity] = true
		flight := o.flights[*e.Identity]
		if flight.Ended() == delivery.Delivered && len(o.loaded) > 0 && e.Position >= o.loaded[0].Position {
			delivered = append(delivered, &outgoing{entries: []*store.Entry{e}, flight: flight})
		}
	}
	o.early.delivered = len(delivered) > 0
	return delivered
}

// forgetEarly drops what deliveredEarly returned, once its confirmation is durable.
func (o *Outbox) forgetEarly(delivered []*outgoing) {
	if len(delivered) == 0 {
		return
	}
	gone := make(map[*store.Entry]bool, len(delivered))
	for _, p := range delivered {
		gone[p.entries[0]] = true
		o.release(p)
	}
	o.loaded = slices.DeleteFunc(o.loaded, func(e *store.Entry) bool { return gone[e] })
}

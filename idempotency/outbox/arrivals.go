package outbox

import (
	"errors"
	"math"
	"slices"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// arrivals are entries that get their identities in the commit with which their lane adds them. Under dedupe
// every batch passes through the outbox, and this leaves one sync before it is sent, in place of two.
//
// Their identities are pending while that commit is under way, and then unpacked until the window has them as batches.
//
// Invariants:
//
//   - One commit at a time gives out identities, be it a lane's or the outbox's own. Only its success uses them up.
//   - Nothing is sent under a pending identity, although a read may show its entry already.
//   - Sequences ascend along the outbox. The store decides the order, so another entry can get ahead of an arrival.
//     If that needs an identity it takes another producer ID, and the arrival follows under the one that it has.
//
// For example, A is out as producer 512's sequences 0-9 when a lane commits C as 512:10-19. An operator's replay B reaches the
// store just before C. Once A is confirmed, B goes out as 513:0-4, and then C as it was named.
type arrivals struct {
	pending, unpacked []store.Identity
	moved             bool // the outbox has changed hands since the pending commit began

	// others counts the times that the store may have got other entries. The window has caught up with othersRead of them.
	others, othersRead int
}

// NameArrivals gives identities to the entries that a lane's tx adds, if that is likely to save a sync.
// ended takes the result of the commit, after any Added.
func (o *Outbox) NameArrivals(tx *store.Tx) (ended func(error)) {
	var entries []*store.Entry
	for i := range tx.Add {
		if e := &tx.Add[i]; e.Live() {
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 || slices.ContainsFunc(entries, waitsForNaming) || !o.mayNameArrivals() {
		return func(error) {}
	}
	for _, e := range entries {
		e.Position = math.MaxUint64 // for nextBatch; the store sets the real one
	}
	id := o.identity
	id.From = o.host.KnownEnd()
	for places := o.freePlaces(); places > 0 && len(entries) > 0; places-- {
		n, records := o.nextBatch(entries)
		id.Records = records
		for _, e := range entries[:n] {
			e.Identity = new(id)
		}
		o.arrivals.pending = append(o.arrivals.pending, id)
		id.Sequence, entries = wire.AddSequence(id.Sequence, records), entries[n:]
	}
	o.arrivals.moved = false
	return func(err error) { o.arrived(id.Sequence, err) }
}

// waitsForNaming also keeps an arrival from being taken for a batch that its lane had attempted.
func waitsForNaming(e *store.Entry) bool {
	return e.Reason != store.ReasonDedupe || e.Identity != nil || e.Attempts > 0
}

// mayNameArrivals reports whether the outbox is healthy, and all that it holds is named under its current producer.
func (o *Outbox) mayNameArrivals() bool {
	a, n := &o.arrivals, len(o.batches)
	switch {
	case len(a.pending) > 0 || o.committing && !o.onlyConfirming:
		return false
	case !o.bound || o.identity.Scope != o.host.Scope() || o.failures > 0 || o.stale || o.host.Switchover().Holds():
		return false
	case a.others != a.othersRead || o.backlog.Behind || n > 0 && o.batches[n-1].partial():
		return false
	}
	for e := range o.entries {
		if e.Identity == nil || !o.isCurrent(*e.Identity) {
			return false
		}
	}
	return o.freePlaces() > 0 && !slices.ContainsFunc(a.unpacked, func(id store.Identity) bool { return !o.isCurrent(id) })
}

func (o *Outbox) isCurrent(id store.Identity) bool {
	return id.Scope == o.identity.Scope && id.Producer == o.identity.Producer
}

// freePlaces is how many more batches could be sent without waiting for the broker. Entries past those are better merged later.
func (o *Outbox) freePlaces() int {
	undelivered := 0
	for _, p := range o.batches {
		if p.flight.Ended() != delivery.Delivered {
			undelivered++
		}
	}
	return min(delivery.MaxOut-undelivered, namedAhead-len(o.batches)) - len(o.arrivals.unpacked)
}

// arrived ends the pending commit. next is the sequence after its identities.
func (o *Outbox) arrived(next int32, err error) {
	a := &o.arrivals
	_, someSeen := errors.AsType[*store.SeenError](err)
	switch {
	case err == nil:
		for _, id := range a.pending {
			o.flights[id] = &delivery.Flight{Identity: id, Inherited: a.moved}
		}
		a.unpacked = append(a.unpacked, a.pending...)
		o.identity.Sequence = next
	case !someSeen: // a store that fails is not relied on to have left the sequences unused
		o.bound = false
	}
	a.pending = nil
}

// overtaken says that the next entry of the window lacks an identity, or has another producer's, which it may yet lose.
// If an arrival is behind it, that ends the current producer ID. A higher epoch would not do, since it would fence the arrival.
func (o *Outbox) overtaken() {
	a := &o.arrivals
	if o.bound && (len(a.pending) > 0 || slices.ContainsFunc(a.unpacked, o.isCurrent)) {
		o.bound = false
		o.producers.Discard()
	}
}

// packed says that the window has a batch with this identity.
func (o *Outbox) packed(id store.Identity) {
	o.arrivals.unpacked = slices.DeleteFunc(o.arrivals.unpacked, func(other store.Identity) bool { return other == id })
	if !o.isCurrent(id) {
		o.overtaken()
	}
}

func (a *arrivals) isPending(id *store.Identity) bool {
	return id != nil && slices.Contains(a.pending, *id)
}

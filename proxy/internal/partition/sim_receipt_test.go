package partition

import (
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// checkReceipts demands of a transaction that is about to be applied a receipt for each entry that it
// confirms, and that the log has each named record where and as its receipt says.
func (w *world) checkReceipts(tx *store.Tx) {
	refs, confirmed := slices.Clone(tx.Delete), slices.Clone(tx.Delete)
	for _, m := range tx.Update {
		refs = append(refs, m.Ref())
		if m.State == store.Replayed {
			confirmed = append(confirmed, m.Ref())
		}
	}
	for _, e := range tx.Rewrite {
		refs = append(refs, e.Ref())
	}
	numbers, named := map[store.Run]int{}, map[store.Run]bool{}
	for _, ref := range refs {
		e := w.store.entries[ref.ID]
		if e == nil || e.Revision != ref.Revision {
			return // a conflict
		}
		for i, n := range numbersOf(e.Batch) {
			numbers[store.Run{Source: e.Source(), First: e.Ordinal(i)}] = n
		}
	}
	for _, note := range tx.Notes {
		deliveries, err := store.DecodeReceiptNote(note)
		if err != nil {
			w.fail("%v", err)
		}
		for _, d := range deliveries {
			var got []int
			for _, part := range d.Parts {
				for _, run := range part.Runs {
					for i := range run.Count {
						name := store.Run{Source: run.Source, First: run.First + i}
						got, named[name] = append(got, numbers[name]), true
					}
				}
			}
			w.checkDelivery(&d, got)
			// A switch back can come when only a part of a merged batch has become letters in doubt.
			parted := func(e *store.Entry) bool {
				return e.State == store.Dead && e.Identity != nil && *e.Identity == d.Identity
			}
			if !d.Placed() && !w.purges && len(w.store.sortedOf(parted)) == 0 {
				w.fail("the receipt of records %v does not place them, though nothing was purged", got)
			}
			for i, n := range got {
				w.records[n].receipted = d.OffsetOf(i)
			}
		}
	}
	for _, ref := range confirmed {
		if e := w.store.entries[ref.ID]; !named[store.Run{Source: e.Source(), First: e.Ordinal(0)}] && !e.DropInvalid && e.Reason != store.ReasonUnchecked { // a check may set all its records aside
			w.fail("records %v leave the outbox without a receipt", numbersOf(e.Batch))
		}
	}
}

func (w *world) checkDelivery(d *store.Delivery, numbers []int) {
	if d.Identity.Scope != w.broker.scope || len(w.broker.erased) > 0 { // that log is gone, or has lost batches
		return
	}
	if !slices.ContainsFunc(w.broker.log, func(b wire.Batch) bool {
		return b.ProducerID() == d.Identity.Producer.ID && b.ProducerEpoch() == d.Identity.Producer.Epoch && holds(b, d, numbers)
	}) {
		w.fail("the log does not have records %v as their receipt says: %+v at %d", numbers, d.Identity, d.Offset)
	}
}

// holds reports whether the records have the sequences and offsets in b that d gives them. One that cannot place them must give no offset.
func holds(b wire.Batch, d *store.Delivery, numbers []int) bool {
	written := numbersOf(b)
	if !d.Placed() {
		return d.Offset < 0 && b.BaseSequence() == d.Identity.Sequence && b.Count() == d.Identity.Records &&
			!slices.ContainsFunc(numbers, func(n int) bool { return !slices.Contains(written, n) })
	}
	first := slices.Index(written, numbers[0])
	return first >= 0 && len(numbers) == int(d.Identity.Records) && slices.Equal(written[first:min(first+len(numbers), len(written))], numbers) &&
		wire.AddSequence(b.BaseSequence(), int32(first)) == d.Identity.Sequence && (d.Offset < 0 || d.Offset == b.BaseOffset()+int64(first))
}

func TestReceiptsOfWhatAPurgeLeavesOfAWrittenBatch(t *testing.T) {
	for name, want := range map[string][]int64{"same run": {2, 4}, "after a restart": {-1, -1}} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.w.purges = true
			var ids []store.EntryID
			for _, flaws := range [][]flaw{{sound, sound}, {sound}, {sound}, {sound}} {
				ids = append(ids, s.spool(s.batch(0, flaws...), false))
			}
			s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
				s.send = nil
				s.simSidecar.Send(a, func(o delivery.Outcome) {
					delete(s.w.store.entries, ids[0])
					delete(s.w.store.entries, ids[2])
					if name == "same run" {
						done(o)
					} else {
						s.dead = true
					}
				})
			}
			s.owner.OutboxChanged(false)
			if s.w.pass(time.Second); s.dead {
				s.w.sidecar = s.w.newSidecar()
				s.w.sidecar.owner.OutboxChanged(false)
			}
			s.w.pass(time.Minute)
			s.checkLog(0, 1, 2, 3, 4)
			if got := []int64{s.w.records[2].receipted, s.w.records[4].receipted}; !slices.Equal(got, want) {
				t.Errorf("the receipts give offsets %v, want %v", got, want)
			}
		})
	}
}

package partition

import (
	"slices"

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
		return (d.Offset < 0 || b.BaseOffset() == d.Offset) && slices.Equal(numbersOf(b), numbers) &&
			b.ProducerID() == d.Identity.Producer.ID && b.ProducerEpoch() == d.Identity.Producer.Epoch && b.BaseSequence() == d.Identity.Sequence
	}) {
		w.fail("the log does not have records %v as their receipt says: %+v at %d", numbers, d.Identity, d.Offset)
	}
}

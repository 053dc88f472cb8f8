package proxy

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// receiptsFor returns the receipts of letters in doubt whose batch has been found in a log. A dead letter does not know its
// place in a merged batch, so its first record is looked for. One that compaction has taken that from gets no receipt.
func receiptsFor(letters []store.Entry, found wire.Batch, now time.Time) map[store.EntryID]*store.Delivery {
	contents := func(r *wire.Record) string { return string(wire.NewBatch(wire.CodecNone, []wire.Record{*r})) }
	places := map[string][]int32{}
	_ = found.ScanRecords(wire.MaxDecompressed, func(r *wire.Record) { // what does not decode has no places
		text := contents(r)
		places[text] = append(places[text], r.OffsetDelta)
	})
	receipts, taken := map[store.EntryID]*store.Delivery{}, map[int32]bool{}
	for i := range letters {
		e := &letters[i]
		if e.Identity == nil {
			continue
		}
		candidates := []int32{0}
		if e.Records != e.Identity.Records {
			records, err := e.Batch.Records(wire.MaxDecompressed)
			if err != nil || len(records) == 0 {
				continue
			}
			first := contents(&records[0])
			for len(places[first]) > 0 && taken[places[first][0]] {
				places[first] = places[first][1:]
			}
			candidates = places[first]
		}
		if len(candidates) == 0 {
			continue
		}
		place := candidates[0]
		for n := range e.Records {
			taken[place+n] = true
		}
		d := &store.Delivery{Identity: *e.Identity}
		d.Receipt = store.Receipt{Cluster: e.Cluster, Partition: e.Partition, Offset: found.BaseOffset() + int64(place), Time: now}
		d.Identity.Sequence, d.Identity.Records = wire.AddSequence(d.Identity.Sequence, place), e.Records
		d.Add(&e.Meta, e.Records)
		receipts[e.ID] = d
	}
	return receipts
}

// addReceipts gives the entries that tx updates their receipts.
func addReceipts(tx *store.Tx, receipts map[store.EntryID]*store.Delivery, now time.Time) {
	if len(receipts) == 0 {
		return
	}
	note := store.NewReceiptNote(now, tx.Update[0].Ref())
	for i := range tx.Update {
		if d := receipts[tx.Update[i].ID]; d != nil {
			tx.Update[i].Receipt = &d.Receipt
			note.AddDelivery(d)
		}
	}
	tx.Notes = append(tx.Notes, note)
}

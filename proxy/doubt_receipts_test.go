package proxy

import (
	"testing"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

func TestLettersOfAMergedBatchGetTheirOwnOffsets(t *testing.T) {
	batch := func(values string) wire.Batch {
		var records []wire.Record
		for _, value := range []byte(values) {
			records = append(records, wire.Record{Value: []byte{value}})
		}
		return wire.NewBatch(wire.CodecNone, records)
	}
	var letters []store.Entry
	var tx store.Tx
	for _, values := range []string{"c", "aa", "ab"} {
		m := store.Meta{ID: store.NewEntryID(time.Now()), Records: int32(len(values)), Identity: &store.Identity{Sequence: 10, Records: 5}}
		letters, tx.Update = append(letters, store.Entry{Meta: m, Batch: batch(values)}), append(tx.Update, m)
	}
	found := batch("aaabc")
	found.SetBaseOffset(40)
	addReceipts(&tx, receiptsFor(letters, found, time.Now()), time.Now())
	noted, err := store.DecodeReceiptNote(tx.Notes[0])
	if err != nil {
		t.Fatal(err)
	}
	for i, place := range []int32{4, 0, 2} {
		if offset := 40 + int64(place); tx.Update[i].Receipt.Offset != offset || noted[i].Offset != offset || noted[i].Identity.Sequence != 10+place {
			t.Errorf("letter %d has %+v and %+v", i, tx.Update[i].Receipt, noted[i])
		}
	}
}

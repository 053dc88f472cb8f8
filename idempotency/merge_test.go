package idempotency

import (
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

func drawRecords(t *rapid.T, now time.Time) []wire.Record {
	field := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 40))
	header := rapid.Custom(func(t *rapid.T) wire.Header {
		return wire.Header{Key: []byte(rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "name")), Value: field.Draw(t, "value")}
	})
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) wire.Record {
		return wire.Record{
			Timestamp: now.UnixMilli() + rapid.Int64Range(-3_600_000, 3_600_000).Draw(t, "age"),
			Key:       field.Draw(t, "key"), Value: field.Draw(t, "value"), Headers: rapid.SliceOfN(header, 0, 3).Draw(t, "headers"),
		}
	}), 1, 4).Draw(t, "records")
}

// decoded returns a batch's records without their place in it.
func decoded(t *rapid.T, b wire.Batch) []wire.Record {
	records, err := b.Records(wire.MaxDecompressed)
	if err != nil || b.CheckCRC() != nil {
		t.Fatalf("the batch is damaged: %v", err)
	}
	for i := range records {
		if records[i].OffsetDelta != int32(i) || records[i].Timestamp > b.MaxTimestamp() {
			t.Fatalf("record %d does not fit its batch's header: %+v", i, records[i])
		}
		records[i].OffsetDelta = 0
	}
	return records
}

// Each client finds its records, unchanged, at the offset that it heard, in a batch of its own client ID and rule.
func TestMergingKeepsRecordsAndOffsets(t *testing.T) {
	type logged struct {
		wire.Record
		client string
		codec  wire.Codec
		batch  int
	}
	merges := map[wire.Codec]int{}
	rapid.Check(t, func(t *rapid.T) {
		h := newHeldHost()
		lane, rules := NewStamped(h, store.OutboxKey{}), []*policy.Rule{policy.DefaultRule("a"), policy.DefaultRule("a")}
		codecs := rapid.SliceOfN(rapid.SampledFrom([]wire.Codec{wire.CodecNone, wire.CodecGzip, wire.CodecSnappy, wire.CodecLZ4, wire.CodecZstd}), 1, 2).Draw(t, "codecs")
		limit := rapid.SampledFrom([]int{0, 400, 800}).Draw(t, "limit")
		sent := make([]delivery.Submission, rapid.IntRange(6, 16).Draw(t, "batches"))
		offsets, otherFrom := make([]int64, len(sent)), rapid.IntRange(0, 2*len(sent)).Draw(t, "other rule from")
		for i := range sent {
			b := wire.NewBatch(rapid.SampledFrom(codecs).Draw(t, "codec"), drawRecords(t, h.now))
			s := h.submission(b, rules[min(i/(otherFrom+1), 1)], func(o delivery.Outcome) { offsets[i] = o.Offset })
			s.Client, s.BatchLimit = rapid.SampledFrom([]string{"a", "a", "a", "a", "a", "b"}).Draw(t, "client"), limit
			sent[i], offsets[i] = *s, -1
			lane.Submit(s)
		}

		var log []logged
		var sizes []int // of the batches that went out
		take(&h.producers, 0)(store.Producer{ID: 1}, delivery.Success(0))
		for n := 0; len(h.attempts) > 0; n++ {
			a, base := take(&h.attempts, 0), len(log)
			if a.Identity.Sequence != int32(base) {
				t.Fatalf("a batch went as sequence %d, want %d", a.Identity.Sequence, base)
			}
			sizes = append(sizes, len(a.Batch))
			for _, r := range decoded(t, a.Batch) {
				log = append(log, logged{r, a.Client, a.Batch.Codec(), n})
			}
			a.done(delivery.Success(int64(base)))
		}

		next := 0
		for i, s := range sent {
			if offsets[i] != int64(next) {
				t.Fatalf("batch %d heard offset %d, want %d", i, offsets[i], next)
			}
			if i > 0 && log[next-1].batch == log[next].batch {
				merges[log[next].codec]++
				if size := sizes[log[next].batch]; limit > 0 && size > limit {
					t.Fatalf("batch %d was merged into %d bytes", i, size)
				}
				if s.Rule != sent[i-1].Rule {
					t.Fatalf("batch %d was merged with one of another rule", i)
				}
			}
			for _, want := range decoded(t, s.Batch) {
				got := log[next]
				if !reflect.DeepEqual(got.Record, want) || got.client != s.Client || s.Batch.Codec() != wire.CodecNone && got.codec != s.Batch.Codec() {
					t.Fatalf("offset %d holds %+v, want %+v of client %s", next, got, want, s.Client)
				}
				next++
			}
		}
		if next != len(log) {
			t.Fatalf("the log has %d records, want %d", len(log), next)
		}
	})
	if len(merges) != 5 {
		t.Errorf("not every codec was merged: %v", merges)
	}
}

package manager

import (
	"cmp"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// maxImportedBatch keeps the batches that an import makes well below a broker's usual limit.
const maxImportedBatch = 256 << 10

// entryBuilder makes dead letters of imported lines. Neighbours with the same details share a batch.
type entryBuilder struct {
	entries []store.Entry
	bytes   int64
	ids     []dlq.RecordID

	details     dlq.Details // of the last line, whose batch is still open
	codec       wire.Codec
	meta        store.Meta
	records     []wire.Record
	earlier     []store.Version
	recordBytes int
}

func (b *entryBuilder) add(line *importLine, now time.Time) {
	record := line.wireRecord()
	if !b.continues(line) || b.recordBytes+record.Size() > maxImportedBatch {
		b.finish()
		b.codec, b.meta = line.codec, newImportedMeta(line, now)
	}
	if line.ID != (dlq.RecordID{}) {
		b.meta.Ordinals = append(b.meta.Ordinals, line.ID.Ordinal)
	}
	b.details, b.ids = line.Details, append(b.ids, line.ID)
	for i := range line.Earlier {
		b.earlier = append(b.earlier, encodeVersion(&line.Earlier[i], line.ID.Ordinal))
	}
	if line.Batch != nil {
		b.meta.Ordinals = nil // an undecodable batch was never split
		b.keep(line.Batch)
		return
	}
	b.records = append(b.records, record)
	b.recordBytes += record.Size() + 16
}

func (b *entryBuilder) continues(line *importLine) bool {
	details := line.Details
	ascending := details.ID == (dlq.RecordID{}) || details.ID.Ordinal > b.details.ID.Ordinal
	details.ID.Ordinal = b.details.ID.Ordinal
	return len(b.records) > 0 && ascending && details == b.details && line.codec == b.codec && line.Batch == nil
}

func newImportedMeta(line *importLine, now time.Time) store.Meta {
	m := store.Meta{
		ID: store.NewEntryID(now), Origin: sourceOf(line.ID), State: store.Dead, InDoubt: line.InDoubt,
		Partition: store.Partition{Topic: line.Topic, Index: line.Partition},
		Team:      line.Team, Client: line.Client, Reason: store.Reason(line.Reason), Error: line.Error,
		Attempts: line.Attempts, Replays: line.Replays, Time: line.Time, Changed: now,
		Copy: line.Reason == string(store.ReasonCopy), Superseded: line.Superseded, Rekeyed: line.Rekeyed,
	}
	m.SetPrincipal(line.Principal, false) // a replay decides whose credential it takes
	// Filters by time seek by ID, so the two must agree.
	if m.Time.Sub(m.Source().Time()).Abs() >= idSlack {
		m.Time = m.Source().Time()
	}
	if line.Offset != nil || line.Group != "" {
		m.Consumed = &store.Consumed{Group: line.Group, Offset: *cmp.Or(line.Offset, new(int64(-1)))}
	}
	return m
}

func (b *entryBuilder) keep(batch wire.Batch) {
	b.meta.Records, b.meta.Bytes = batch.Count(), int32(len(batch))
	entry := store.Entry{Meta: b.meta, Batch: batch}
	entry.SetEarlier(b.earlier)
	b.entries, b.earlier = append(b.entries, entry), nil
	b.bytes += entry.Cost()
}

// finish closes the open batch, and returns all entries so far.
func (b *entryBuilder) finish() []store.Entry {
	if len(b.records) > 0 {
		b.keep(wire.NewBatch(b.codec, b.records))
		b.records, b.recordBytes = nil, 0
	}
	return b.entries
}

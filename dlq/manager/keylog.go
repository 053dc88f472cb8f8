package manager

import (
	"context"
	"math"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// noPosition stands for the end of a partition at a time when nobody recorded it.
const noPosition = -1

// keyedRecord is what is compared of a dead letter and a compacted topic.
type keyedRecord struct {
	id        dlq.RecordID
	key       uint64 // hashed
	digest    uint64
	tombstone bool
	inDoubt   bool
	stored    time.Time
	// consumedAt is its own offset, if a consumer failed on it in the partition that it goes to.
	consumedAt int64
	// end is the partition's when it was stored, or noPosition. Values below that are older.
	end int64
}

func newKeyedRecord(m *store.Meta, index int, r *wire.Record, to store.Partition) keyedRecord {
	record := keyedRecord{
		id: recordID(m, index), key: xxhash.Sum64(r.Key), digest: recordDigest(r),
		tombstone: r.Value == nil, inDoubt: m.InDoubt, stored: m.Time, consumedAt: noPosition, end: noPosition,
	}
	if m.Consumed != nil && m.Own() == to && !m.Rekeyed {
		record.consumedAt = m.Consumed.Offset
	}
	return record
}

// finding is why a dead letter must not be written to a compacted topic. The zero value lets it go.
type finding struct {
	why        string
	superseded bool
}

const overwriteHint = "; purge them, or use --overwrite-newer"

// The findings.
var (
	newerValue = finding{superseded: true,
		why: delivery.Superseded + "the compacted topic has a newer value for their key" + overwriteHint}
	valueOfUnknownAge = finding{superseded: true,
		why: delivery.Superseded + "the compacted topic has a value for their key, and nothing shows that it is the older one" + overwriteHint}
	valueInTransaction = finding{
		why: "the compacted topic has a value for their key behind a transaction that is still open; replay again once that has ended"}
	valueMayBeGone = finding{
		why: "their key may have been written or deleted since, in records that the compacted topic no longer has" + overwriteHint}
	originalMissing = finding{
		why: "the compacted topic does not have their key at the offset that a consumer failed on, so it may have a newer value" + overwriteHint}
)

// keyValues is what a log has for one key.
type keyValues struct {
	present bool
	// last is the offset of its last record that is no stored record's copy, or -1.
	last int64
	// appended is when the broker appended that record, if the log says.
	appended time.Time
	// newestCopy is the newest stored record of which the log has a copy.
	newestCopy dlq.RecordID
	copiedAt   int64 // that copy's offset
	// restored says that the record at last has been put in the outbox again.
	restored bool
}

// keyAt is a hashed key at an offset.
type keyAt struct {
	key    uint64
	offset int64
}

// keyLog follows some keys through one partition of a compacted topic.
//
// A dead letter that was stored when the partition ended at offset 7 is superseded by any committed record of its key
// from 7 on. The exception is a copy of a stored record: that counts by its ID, so that one key's dead letters can be
// replayed oldest first, at once or one by one, and never an older one after a newer.
type keyLog struct {
	topic TopicFacts
	keys  map[uint64]*keyValues
	// copies has the stored records that may be in the log, by digest.
	copies map[uint64]dlq.RecordID
	// originals says of each record that a consumer failed on whether the log has it. An offset names no cluster, and
	// means nothing in a mirror's log or in a topic that was made again.
	originals map[keyAt]bool

	from    int64 // the lowest offset that a record needs
	started bool  // the reader began at from, and with all of the keys
	reader  logReader
	start   int64           // of the log, when the reader began
	open    map[uint64]bool // keys that have records past the last stable offset
}

func newKeyLog(cluster Cluster, p store.Partition, topic TopicFacts) *keyLog {
	return &keyLog{
		topic: topic, keys: map[uint64]*keyValues{}, copies: map[uint64]dlq.RecordID{}, originals: map[keyAt]bool{}, from: math.MaxInt64,
		reader: logReader{cluster: cluster, partition: p, readCommitted: true},
	}
}

// follow adds a record's key. If that needs records that were passed over, the log is read again.
func (l *keyLog) follow(record *keyedRecord, now time.Time) {
	from := max(record.end, 0)
	if original := (keyAt{record.key, record.consumedAt}); original.offset >= 0 {
		from = original.offset
		if _, known := l.originals[original]; !known {
			l.originals[original], l.started = false, false
		}
	}
	if l.outlastsTombstones(record, now) {
		from = 0 // an older value proves that no tombstone has come and gone
	}
	if l.keys[record.key] == nil || from < l.from {
		l.keys[record.key] = &keyValues{last: -1}
		l.from, l.started = min(l.from, from), false
	}
	if record.inDoubt {
		l.expectCopy(record.digest, record.id)
	}
}

func (l *keyLog) outlastsTombstones(record *keyedRecord, now time.Time) bool {
	return now.Sub(record.stored).Milliseconds() >= l.topic.DeleteRetention
}

// expectCopy lets the newest of several equal records stand for them all.
func (l *keyLog) expectCopy(digest uint64, id dlq.RecordID) {
	if l.copies[digest].Compare(id) < 0 {
		l.copies[digest] = id
	}
}

func (l *keyLog) restart(ctx context.Context) error {
	start, err := l.reader.cluster.ListOffset(ctx, l.reader.partition, earliestOffset)
	if err != nil {
		return err
	}
	for _, values := range l.keys {
		*values = keyValues{last: -1}
	}
	l.start = start
	l.reader.next = max(start, l.from)
	l.reader.removedBelow = 0
	l.started = true
	return nil
}

// catchUp reads to the high watermark.
func (l *keyLog) catchUp(ctx context.Context) error {
	end, err := l.reader.cluster.ListOffset(ctx, l.reader.partition, latestOffset)
	if err != nil {
		return err
	}
	if err := l.reader.readTo(ctx, end, l.see); err != nil {
		return err
	}
	l.open = map[uint64]bool{}
	unstable := l.reader
	unstable.readCommitted = false
	return unstable.readTo(ctx, end, func(b wire.Batch, offset int64, r *wire.Record) {
		key := xxhash.Sum64(r.Key)
		switch {
		case r.Key == nil || l.keys[key] == nil:
		case b.Transactional():
			l.open[key] = true
		default:
			l.see(b, offset, r) // no abort can take it back
		}
	})
}

func (l *keyLog) see(b wire.Batch, offset int64, r *wire.Record) {
	at := keyAt{xxhash.Sum64(r.Key), offset}
	values := l.keys[at.key]
	if values == nil || r.Key == nil {
		return
	}
	values.present = true
	if _, wanted := l.originals[at]; wanted {
		l.originals[at] = true
	}
	id, copied := l.copies[recordDigest(r)]
	switch {
	case copied && id.Compare(values.newestCopy) > 0:
		values.newestCopy, values.copiedAt = id, offset
	case !copied && offset > values.last:
		values.last, values.appended, values.restored = offset, time.Time{}, false
		if b.LogAppendTime() {
			values.appended = time.UnixMilli(b.MaxTimestamp())
		}
	}
}

// compare says whether a record, whose key has been followed, may be written after what has been read.
func (l *keyLog) compare(record *keyedRecord, now time.Time) finding {
	values := l.keys[record.key]
	appendedBefore := !values.appended.IsZero() && values.appended.Before(record.stored.Add(-idSlack))
	pastEnd := values.last >= max(record.end, 0) && !appendedBefore
	switch {
	case values.newestCopy.Compare(record.id) > 0 || pastEnd && record.end != noPosition:
		return newerValue
	case pastEnd:
		return valueOfUnknownAge
	case l.open[record.key]:
		return valueInTransaction
	case record.consumedAt >= 0 && !l.originals[keyAt{record.key, record.consumedAt}]:
		return originalMissing
	case values.present || record.tombstone:
		return finding{}
	case record.end != noPosition && l.start > record.end:
		return valueMayBeGone
	case l.outlastsTombstones(record, now) && max(l.start, l.reader.removedBelow) > max(record.end, 0):
		return valueMayBeGone
	}
	return finding{}
}

// overwrittenBy returns the values of a record's key if the record's copy is the last of them, and follows a newer one.
func (l *keyLog) overwrittenBy(record *keyedRecord, now time.Time) *keyValues {
	values := l.keys[record.key]
	if values.newestCopy == record.id && values.copiedAt > values.last && !values.restored && l.compare(record, now).superseded {
		return values
	}
	return nil
}

package manager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// fetchedRecord is a record that owns its bytes, with the timestamp that consumers see.
type fetchedRecord struct {
	wire.Record
	offset int64
	codec  wire.Codec
}

func (r *fetchedRecord) hasKeyOrValue() bool { return r.Key != nil || r.Value != nil }

// fetchRecords returns the records of the reader's next response. It passes over what retention has deleted.
func fetchRecords(ctx context.Context, reader *logReader) (records []fetchedRecord, err error) {
	from := reader.next
	keep := func(b wire.Batch, offset int64, r *wire.Record) {
		kept := fetchedRecord{Record: wire.Record{Timestamp: r.Timestamp, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}, offset: offset, codec: b.Codec()}
		if b.LogAppendTime() {
			kept.Timestamp = b.MaxTimestamp()
		}
		for _, h := range r.Headers {
			kept.Headers = append(kept.Headers, wire.Header{Key: bytes.Clone(h.Key), Value: bytes.Clone(h.Value)})
		}
		records = append(records, kept)
	}
	err = retry(ctx, topicImportPatience, func() error {
		records, reader.next = nil, from
		err := reader.readTo(ctx, from+1, keep)
		if !errors.Is(err, kerr.OffsetOutOfRange) {
			return err
		}
		start, err := reader.cluster.ListOffset(ctx, reader.partition, earliestOffset)
		reader.next = max(from, start)
		return err
	})
	return records, err
}

// originalReader finds the records that dead letters point to. Those mostly lie close together, so it keeps its last response.
type originalReader struct {
	cluster   Cluster
	topics    map[string]int32 // their partition counts; 0 for one that is gone
	partition store.Partition
	records   []fetchedRecord
}

// read returns nil if the record is not in its topic.
func (o *originalReader) read(ctx context.Context, p store.Partition, offset int64) (*fetchedRecord, error) {
	if _, known := o.topics[p.Topic]; !known {
		facts, _, err := describeIfExists(ctx, o.cluster, p.Topic)
		if err != nil {
			return nil, err
		}
		if o.topics == nil {
			o.topics = map[string]int32{}
		}
		o.topics[p.Topic] = facts.Partitions
	}
	if p.Index < 0 || p.Index >= o.topics[p.Topic] || offset < 0 {
		return nil, nil
	}
	if found := o.kept(p, offset); found != nil {
		return found, nil
	}
	records, err := fetchRecords(ctx, &logReader{cluster: o.cluster, partition: p, readCommitted: true, next: offset})
	if err != nil {
		return nil, err
	}
	o.partition, o.records = p, records
	return o.kept(p, offset), nil
}

func (o *originalReader) kept(p store.Partition, offset int64) *fetchedRecord {
	i, found := slices.BinarySearchFunc(o.records, offset, func(r fetchedRecord, offset int64) int { return cmp.Compare(r.offset, offset) })
	if !found || p != o.partition {
		return nil
	}
	return &o.records[i]
}

// deadLetter returns the dead letter for a record of the dead-letter topic, or nil if there is to be none, and counts it.
func (im *topicImporter) deadLetter(ctx context.Context, at store.Partition, r *fetchedRecord, counted *dlq.TopicImportResult) (*store.Entry, error) {
	copyOf, err := dlq.ParseRecordID(string(lastHeader(r.Headers, dlq.CopyIDHeader)))
	isCopy := err == nil
	if isCopy {
		family, err := im.manager.store.Families(ctx, []store.EntryID{sourceOf(copyOf)})
		if err != nil || len(family) > 0 {
			counted.Known++
			return nil, err
		}
	}
	record, mayBeAnother := r.Record, false
	failure, hasOrigin := readErrorHeaders(r.Headers)
	if !hasOrigin {
		counted.WithoutOrigin++
		failure.topic, failure.partition, failure.offset, failure.timestamp = at.Topic, int64(at.Index), r.offset, -1
		failure.summary = cmp.Or(failure.summary, "its headers name no origin")
	} else if failure.pointer {
		original, err := im.pointedTo(ctx, r, &failure)
		if err != nil || original == nil {
			counted.Gone++
			return nil, err
		}
		record, mayBeAnother = original.Record, !r.hasKeyOrValue() && !failure.timesAgree(r, original)
	}
	record.Headers = slices.DeleteFunc(slices.Clone(record.Headers), isErrorHeader)
	if failure.timestamp >= 0 {
		record.Timestamp = failure.timestamp
	}

	if mayBeAnother {
		failure.trace = "by its timestamp, the record at the original's offset may not be the one that failed\n" + failure.trace
	}
	why := fmt.Sprintf("%s\nread from %s, partition %d, offset %d\n%s", cmp.Or(failure.summary, "no error was recorded"), at.Topic, at.Index, r.offset, failure.trace)
	now, batch := time.Now(), wire.NewBatch(r.codec, []wire.Record{record})
	letter := &store.Entry{Batch: batch, Meta: store.Meta{
		ID: store.NewEntryID(now), State: store.Dead, Records: 1, Bytes: int32(len(batch)),
		Partition: store.Partition{Topic: failure.topic, Index: int32(max(failure.partition, 0))}, Rekeyed: failure.partition < 0,
		Consumed: &store.Consumed{Group: failure.group, Offset: failure.offset},
		// Another store, or this one from another cluster, may have had the record and replayed it.
		InDoubt: mayBeAnother || isCopy || !im.readElsewhere.IsZero() && r.Timestamp <= im.readElsewhere.UnixMilli(),
		Reason:  store.ReasonPoison, Error: strings.TrimSpace(why), Attempts: int32(max(failure.attempts, 1)), Time: now, Changed: now,
	}}
	letter.SetPrincipal(im.options.Principal, false) // a replay decides whose credential it takes
	counted.Added++
	if letter.InDoubt {
		counted.InDoubt++
	}
	return letter, nil
}

// pointedTo returns the record that a share group or Streams failed on: the original, since only that has its headers, or else the
// copy of its key and value. With neither it returns nil, for a replay would write a tombstone.
func (im *topicImporter) pointedTo(ctx context.Context, r *fetchedRecord, failure *describedFailure) (*fetchedRecord, error) {
	hasCopy := r.hasKeyOrValue()
	original, err := im.originals.read(ctx, store.Partition{Topic: failure.topic, Index: int32(failure.partition)}, failure.offset)
	switch {
	case err != nil && (!hasCopy || !IsFinal(err)):
		return nil, fmt.Errorf("cannot read the original of offset %d from topic %s: %w", r.offset, failure.topic, err)
	case hasCopy && (original == nil || !bytes.Equal(original.Key, r.Key) || !bytes.Equal(original.Value, r.Value)):
		return r, nil
	}
	return original, nil
}

// producerClockLead is how far a producer's clock may be ahead of the broker that writes a pointer.
const producerClockLead = 5 * time.Second

// timesAgree is the only check on a pointer with no copy. Its offset names another record in a mirror's log, or in a topic that was
// made again. A disagreement proves nothing: Streams may take its timestamps from the records' contents.
func (f *describedFailure) timesAgree(pointer, original *fetchedRecord) bool {
	if f.sameTime {
		return original.Timestamp == pointer.Timestamp
	}
	return original.Timestamp <= pointer.Timestamp+producerClockLead.Milliseconds()
}

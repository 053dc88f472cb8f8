package failover

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// The end of a log is read in a window of so many offsets, which grows while it holds no committed record.
const (
	firstWindow = 16
	maxWindow   = 1 << 20
)

// fingerprint is what every mirror keeps of a record. Some add headers.
type fingerprint struct {
	contents  [sha256.Size]byte
	timestamp int64
}

func fingerprintOf(batch wire.Batch, record *wire.Record) fingerprint {
	hash := sha256.New()
	hash.Write(binary.AppendVarint(nil, int64(len(record.Key))))
	hash.Write(record.Key)
	hash.Write(record.Value)
	f := fingerprint{timestamp: record.Timestamp}
	hash.Sum(f.contents[:0])
	if batch.LogAppendTime() {
		f.timestamp = batch.MaxTimestamp()
	}
	return f
}

// lastRecord is the last record of a partition that is not in an open or an aborted transaction.
type lastRecord struct {
	fingerprint
	offset int64
	// twins counts the records just before it that look the same, and itself. It is 0 if there is no such record.
	twins int
}

// tail finds the last record among the batches up to the end of a log, which hold the marker of each transaction that has ended.
type tail struct {
	last lastRecord
	open map[int64]lastRecord // by producer
	// ofEach has each producer's last record, and recent the last one that is stamped after since.
	ofEach map[int64]lastRecord
	recent lastRecord
	since  int64
}

// commit takes a producer's last record so far.
func (t *tail) commit(producer int64, record lastRecord) {
	t.ofEach[producer] = record
	if record.offset >= t.last.offset {
		t.last = record
	}
	if record.timestamp > t.since && record.offset >= t.recent.offset {
		t.recent = record
	}
}

func (t *tail) add(batch wire.Batch) error {
	producer := batch.ProducerID()
	if batch.Control() {
		return batch.ScanRecords(wire.MaxDecompressed, func(marker *wire.Record) {
			const commit = 1 // the marker's type, after its version
			committed := len(marker.Key) >= 4 && binary.BigEndian.Uint16(marker.Key[2:]) == commit
			if written := t.open[producer]; committed && written.twins > 0 {
				t.commit(producer, written)
			}
			delete(t.open, producer)
		})
	}
	last := t.last
	if batch.Transactional() {
		last = t.open[producer]
	}
	err := batch.ScanRecords(wire.MaxDecompressed, func(record *wire.Record) {
		if f := fingerprintOf(batch, record); f != last.fingerprint {
			last = lastRecord{fingerprint: f}
		}
		last.offset = batch.BaseOffset() + int64(record.OffsetDelta)
		last.twins++
	})
	if batch.Transactional() {
		t.open[producer] = last
	} else if last.twins > 0 {
		t.commit(producer, last)
	}
	return err
}

// switchPoint is where a partition ended when its cluster became active, and when that was. It is zero if there was no switch.
type switchPoint struct{ offset, timestamp int64 }

// readLastRecords returns the records whose copies show that a mirror has caught up. That is the last one, as a rule.
//
// A last record that has come since the switch, and is older than it, may itself be a late copy of one that the target has
// always had. Then each producer's last record counts, back to one that is newer than the switch.
func readLastRecords(ctx context.Context, cluster *upstream.Cluster, p partition, start, end int64, switched switchPoint) ([]lastRecord, error) {
	for window := int64(firstWindow); window <= maxWindow; window *= 16 {
		from, found := max(start, end-window), tail{open: map[int64]lastRecord{}, ofEach: map[int64]lastRecord{}, since: switched.timestamp}
		_, err := readBatches(ctx, cluster, p, from, end, func(batch wire.Batch) (bool, error) { return true, found.add(batch) })
		last := found.last
		switch {
		case err != nil:
			return nil, err
		case last.twins == 0 && from > start:
		case switched.timestamp == 0 || last.twins == 0 || last == found.recent || last.offset < switched.offset:
			return []lastRecord{last}, nil
		case found.recent.twins > 0 || from <= max(start, switched.offset) || window == maxWindow:
			records := append(slices.Collect(maps.Values(found.ofEach)), found.recent)
			return slices.DeleteFunc(records, func(r lastRecord) bool { return r.twins == 0 || r.offset < max(switched.offset, found.recent.offset) }), nil
		}
	}
	return nil, fmt.Errorf("none of its last %d offsets is a committed record", maxWindow)
}

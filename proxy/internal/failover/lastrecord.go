package failover

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"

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
}

func (t *tail) add(batch wire.Batch) error {
	producer := batch.ProducerID()
	if batch.Control() {
		return batch.ScanRecords(wire.MaxDecompressed, func(marker *wire.Record) {
			const commit = 1 // the marker's type, after its version
			committed := len(marker.Key) >= 4 && binary.BigEndian.Uint16(marker.Key[2:]) == commit
			if written := t.open[producer]; committed && written.twins > 0 && written.offset >= t.last.offset {
				t.last = written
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
	} else {
		t.last = last
	}
	return err
}

func readLastRecord(ctx context.Context, cluster *upstream.Cluster, p partition, start, end int64) (lastRecord, error) {
	for window := int64(firstWindow); window <= maxWindow; window *= 16 {
		from, found := max(start, end-window), tail{open: map[int64]lastRecord{}}
		_, err := readBatches(ctx, cluster, p, from, end, func(batch wire.Batch) (bool, error) { return true, found.add(batch) })
		if err != nil || found.last.twins > 0 || from == start {
			return found.last, err
		}
	}
	return lastRecord{}, fmt.Errorf("none of its last %d offsets is a committed record", maxWindow)
}

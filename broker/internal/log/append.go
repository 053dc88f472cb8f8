package log

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Appended says where records went.
type Appended struct {
	FirstOffset, LastOffset int64
	LogAppendTime           int64 // -1 unless the broker set the timestamp
	Duplicate               bool  // nothing was written, and the offsets are the first copy's
	MustSync                bool  // the flush settings ask for Sync before the records are acknowledged
}

// Append gives a batch its offsets and leader epoch, in place, and writes it,
// unless its producer's state refuses it or shows it to be a duplicate. After
// an error nothing has been appended.
func (l *Log) Append(p Prepared, leaderEpoch int32, now time.Time) (Appended, error) {
	c := l.config.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil {
		return Appended{}, l.failed
	}
	first, err := l.producers.checkAppend(p)
	if err != nil {
		return Appended{}, err
	}
	if first != nil {
		// Kafka acknowledges a duplicate with its timestamp whatever the topic's timestamp type.
		return Appended{
			FirstOffset: first.lastOffset - int64(first.offsetDelta), LastOffset: first.lastOffset,
			LogAppendTime: first.timestamp, Duplicate: true, MustSync: l.mustSync(c, now),
		}, nil
	}
	b := p.batch
	b.SetBaseOffset(l.end)
	b.SetLeaderEpoch(leaderEpoch)
	if _, err := l.write(b, c, now); err != nil {
		return Appended{}, err
	}
	if p.serial != 0 {
		l.producers.byID[b.ProducerID()].markerSerial = p.serial
	}
	done := Appended{FirstOffset: b.BaseOffset(), LastOffset: b.LastOffset(), LogAppendTime: noTimestamp, MustSync: l.mustSync(c, now)}
	if b.LogAppendTime() {
		done.LogAppendTime = b.MaxTimestamp()
	}
	return done, nil
}

// Replicate appends a leader's batches as they are. It leaves out a last batch
// that is cut short, and everything from the first batch of an epoch later than
// askedUnder: the leader may have truncated and rewritten those bytes while it
// sent them. After a write error some of the batches may have been appended.
func (l *Log) Replicate(records []byte, askedUnder int32, now time.Time) (Appended, error) {
	records, err := replicable(records, askedUnder)
	if err != nil {
		return Appended{}, err
	}
	if err := l.makeRoomFor(records); err != nil {
		return Appended{}, err
	}
	c := l.config.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil {
		return Appended{}, l.failed
	}
	first := l.end
	if len(records) > 0 {
		first = wire.Batch(records).BaseOffset()
		if first < l.end {
			return Appended{}, refuse(kerr.OffsetOutOfRange, "the leader sent offset %d, and this log already ends at %d", first, l.end)
		}
	}
	for len(records) > 0 && err == nil {
		records, err = l.write(records, c, now)
	}
	return Appended{FirstOffset: first, LastOffset: l.end - 1, LogAppendTime: noTimestamp, MustSync: l.mustSync(c, now)}, err
}

// replicable returns the leading batches of records that a follower may take.
func replicable(records []byte, askedUnder int32) ([]byte, error) {
	next := int64(0)
	for rest := records; ; {
		b, after, err := wire.ParseBatch(rest)
		if errors.Is(err, wire.ErrShortBatch) || err == nil && b.LeaderEpoch() > askedUnder {
			return records[:len(records)-len(rest)], nil
		}
		if err == nil {
			err = b.CheckCRC()
		}
		if err == nil && (b.BaseOffset() < next || b.LastOffset() < b.BaseOffset() || b.LastOffset() == math.MaxInt64) {
			err = errOffsetOrder
		}
		if err != nil {
			return nil, refuse(kerr.CorruptMessage, "byte %d of the leader's response: %v", len(records)-len(rest), err)
		}
		rest, next = after, b.LastOffset()+1
	}
}

// makeRoomFor restarts an empty log at the first batch of records if that lies
// out of its reach, as when the leader's log starts in the middle of a batch.
func (l *Log) makeRoomFor(records wire.Batch) error {
	if len(records) == 0 {
		return nil
	}
	l.mu.Lock()
	empty := len(l.segments) == 1 && l.active().size == 0
	restart := empty && records.LastOffset() >= l.end && (records.BaseOffset() < l.end || !l.active().canHold(records.LastOffset()))
	l.mu.Unlock()
	if restart {
		return l.Reset(records.BaseOffset())
	}
	return nil
}

func (l *Log) mustSync(c *Config, now time.Time) bool {
	unsynced := l.end - l.synced
	return overdue(&l.timers.unsynced, unsynced > 0, c.FlushInterval, now) || unsynced >= c.FlushMessages
}

// write appends as many of the batches as belong in one segment, at least one,
// and returns the others.
func (l *Log) write(batches []byte, c *Config, now time.Time) (rest []byte, err error) {
	s, limit := l.active(), min(c.SegmentBytes, math.MaxInt32)
	fits := func(b wire.Batch, position int64) bool {
		return s.canHold(b.LastOffset()) && (position == 0 || position+int64(b.Size()) <= limit)
	}
	if first := wire.Batch(batches); !fits(first, s.size) || s.size > 0 && (c.tooOld(s, c.SegmentAge, now) || c.indexFull(s)) {
		base := l.end
		if first.LastOffset()-base > math.MaxInt32 {
			base = first.BaseOffset()
		}
		if err := l.roll(base); err != nil {
			return nil, err
		}
		s = l.active()
	}
	n := 0
	for n < len(batches) && fits(batches[n:], s.size+int64(n)) {
		n += wire.Batch(batches[n:]).Size()
	}
	if err := l.writeBytes(s, batches[:n]); err != nil {
		return nil, err
	}
	if l.writer == nil && s.unwatched == nil {
		s.unwatched = &boundary{l.end, s.size}
	}
	if s.size == 0 {
		s.firstWrite = now
	}
	s.lastWrite = now
	if len(l.recent) == 0 {
		l.remember(boundary{l.end, s.size})
	}
	for at := 0; at < n; {
		b := wire.Batch(batches[at:])
		b = b[:b.Size()]
		l.applyBatch(s, b, s.size, c)
		s.size += int64(len(b))
		l.remember(boundary{l.end, s.size})
		at += len(b)
	}
	return batches[n:], nil
}

// writeBytes puts data at the end of s, or else leaves its file as it was.
func (l *Log) writeBytes(s *segment, data []byte) error {
	file, err := l.acquireWriter()
	if err != nil {
		return storageError(err)
	}
	defer file.release()
	if err := s.spillIndexes(); err != nil {
		return storageError(err)
	}
	if _, err := file.WriteAt(data, s.size); err != nil {
		if undo := file.Truncate(s.size); undo != nil {
			return l.fail(fmt.Errorf("%w, and the write could not be taken back: %w", err, undo))
		}
		return storageError(err)
	}
	return nil
}

// applyBatch derives everything that follows from the log's new last batch.
// Appends and recovery both come here, so they cannot disagree.
func (l *Log) applyBatch(s *segment, b wire.Batch, position int64, c *Config) {
	s.indexBatch(b, position, c.IndexIntervalBytes)
	l.epochs = l.epochs.assign(b.LeaderEpoch(), b.BaseOffset())
	if txn, aborted := l.producers.apply(b); aborted {
		s.txnIndex.tail = appendTxnEntry(s.txnIndex.tail, txn)
	}
	l.end = b.LastOffset() + 1
}

// roll starts a new segment. The old one is synced later, off the path of appends.
// base is the log's end unless compaction left a gap that no index can span.
// Recovery takes a gap between unsynced segments for a lost tail, so until the
// next checkpoint a crash costs such a follower the new segment, which it copies again.
func (l *Log) roll(base int64) error {
	old := l.active()
	old.indexTime()
	if _, err := old.flushIndexes(); err != nil {
		return storageError(err)
	}
	s := newSegment(l.fs, l.dir, base, "")
	if err := s.create(); err != nil {
		return storageError(err)
	}
	l.leaveActive()
	l.segments, l.end, l.namesUnsynced = append(l.segments, s), base, true
	l.snapshotAtRoll()
	return nil
}

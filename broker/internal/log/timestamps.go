package log

import (
	"errors"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Stamp is a record found by its time.
type Stamp struct {
	Offset, Timestamp int64
	LeaderEpoch       int32
}

// OffsetForTime returns the first record whose timestamp is at least timestamp.
// It may lie past the high watermark.
func (l *Log) OffsetForTime(timestamp int64) (Stamp, bool, error) {
	var v view
	for from, rebuilt := int64(0), false; ; {
		if err := l.lookByTime(&v, timestamp, from); err != nil || v.source == nil {
			return Stamp{}, false, err
		}
		stamp, found, err := v.findTime(timestamp)
		switch {
		case !l.keepMeasures(&v):
			rebuilt = false
			continue
		case errors.Is(err, errBadIndex) && !rebuilt:
			rebuilt, err = l.mendIndexes(&v)
			if err == nil {
				continue
			}
		}
		if found || err != nil || v.end == v.offsets.End {
			return stamp, found, storageError(err)
		}
		from, rebuilt = v.end, false
	}
}

// MaxTimestamp returns the first record that has the log's largest timestamp.
func (l *Log) MaxTimestamp() (Stamp, bool, error) {
	largest, err := l.largestTimestamp()
	if err != nil || largest == noTimestamp {
		return Stamp{}, false, storageError(err)
	}
	return l.OffsetForTime(largest)
}

func (l *Log) largestTimestamp() (int64, error) {
	// A search that passes every segment measures them without the lock.
	if _, _, err := l.OffsetForTime(anywhere); err != nil {
		return noTimestamp, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	largest := int64(noTimestamp)
	for _, s := range l.segments[l.segmentAt(l.start):] {
		largest = max(largest, s.maxTime)
	}
	return largest, nil
}

// lookByTime takes a view of the first segment from an offset on that may have a timestamp so large.
func (l *Log) lookByTime(v *view, timestamp, from int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	*v = view{offsets: l.offsets(), rewrites: l.rewrites.Load()}
	for i := l.segmentAt(max(from, l.start)); i < len(l.segments); i++ {
		if s := l.segments[i]; !s.measured || s.maxTime >= timestamp {
			v.source, v.end = s, l.segmentEnd(i)
			v.segment = segment{
				path: s.path, base: s.base, size: s.size, offsetIndex: s.offsetIndex, timeIndex: s.timeIndex,
				measured: s.measured, maxTime: s.maxTime,
			}
			break
		}
	}
	return l.failed
}

func (v *view) findTime(timestamp int64) (stamp Stamp, found bool, err error) {
	s := &v.segment
	h, err := v.source.acquire()
	if err != nil {
		return stamp, false, err
	}
	defer h.release()
	if !s.measured {
		err = s.measure(h)
	}
	if err != nil || s.maxTime < timestamp {
		return stamp, false, err
	}
	from, err := s.seekTime(h, timestamp)
	if err != nil {
		return stamp, false, err
	}
	return stretch{segment: s, file: h, from: from, to: boundary{position: s.size}}.firstAtOrAfter(timestamp, v.offsets.Start)
}

// keepMeasures reports whether a view still holds, and if so keeps what it has measured. Only a closed segment lacks that.
func (l *Log) keepMeasures(v *view) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rewrites.Load() != v.rewrites {
		return false
	}
	if s, seen := v.source, &v.segment; seen.measured && !s.measured {
		s.measured, s.maxTime, s.maxTimeOffset, s.indexedAt = true, seen.maxTime, seen.maxTimeOffset, seen.indexedAt
	}
	return true
}

func (st stretch) firstAtOrAfter(timestamp, start int64) (stamp Stamp, found bool, err error) {
	sc := st.segment.scan(st.file, st.from, st.to.position)
	defer sc.release()
	for !found && err == nil && sc.next() {
		if h := sc.header; h.MaxTimestamp() < timestamp || h.LastOffset() < start || h.Count() == 0 {
			continue
		}
		b, ok := sc.batch()
		if !ok {
			break
		}
		err = b.EachRecord(maxBatchBytes, func(r *wire.Record) error {
			offset, at := b.BaseOffset()+int64(r.OffsetDelta), r.Timestamp
			if b.LogAppendTime() {
				at = b.MaxTimestamp()
			}
			if !found && at >= timestamp && offset >= start {
				stamp, found = Stamp{offset, at, b.LeaderEpoch()}, true
			}
			return nil
		})
	}
	if err != nil {
		return stamp, false, sc.damage(err)
	}
	return stamp, found, sc.err
}

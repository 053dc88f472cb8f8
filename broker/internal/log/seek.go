package log

import (
	"errors"
	"fmt"
	"math"
	"sort"
)

// anywhere is an offset or a position that sets no bound.
const anywhere = math.MaxInt64

// recentBoundaries is how many of the last batches can be found without I/O.
// Followers and consumers that keep up read only there.
const recentBoundaries = 64

func (l *Log) remember(b boundary) {
	if len(l.recent) == 2*recentBoundaries {
		l.recent = append(make([]boundary, 0, 2*recentBoundaries), l.recent[recentBoundaries:]...) // views share the old one
	}
	l.recent = append(l.recent, b)
}

func seekRecent(recent []boundary, offset, position int64) (boundary, bool) {
	n := sort.Search(len(recent), func(i int) bool { return recent[i].offset > offset || recent[i].position > position })
	if n == 0 {
		return boundary{}, false
	}
	return recent[n-1], true
}

// seek returns the last boundary in s that is past neither offset nor position.
// With position anywhere, the batch after it is the first to reach offset.
func (l *Log) seek(s *segment, offset, position int64) (found boundary, err error) {
	if s == l.active() {
		if found, ok := seekRecent(l.recent, offset, position); ok {
			return found, nil
		}
	}
	err = l.withIndexes(s, func(h *handle) (err error) {
		found, err = s.seek(h, offset, position)
		return err
	})
	return found, err
}

// withIndexes runs use, and again after a rebuild if it found an index wrong.
func (l *Log) withIndexes(s *segment, use func(*handle) error) error {
	h, err := s.acquire()
	if err != nil {
		return err
	}
	defer h.release()
	if err := use(h); !errors.Is(err, errBadIndex) {
		return err
	}
	if err := l.rebuildIndexes(s, h); err != nil {
		return err
	}
	return use(h)
}

func (l *Log) rebuildIndexes(s *segment, h *handle) error {
	if err := s.rebuildIndexes(h, l.config.Load().IndexIntervalBytes); err != nil {
		return err
	}
	l.rewrites.Add(1) // a read that met the files half written begins again
	l.logger.Warn("rebuilt a segment's indexes, which did not match it", "file", s.path)
	return nil
}

func (s *segment) seek(h *handle, offset, position int64) (boundary, error) {
	_, entry, err := s.offsetIndex.search(func(e []byte) bool {
		return s.base+offsetEntry(e).relativeOffset() <= offset && offsetEntry(e).position() <= position
	})
	if err != nil {
		return boundary{}, err
	}
	found := boundary{s.base, 0}
	if entry != nil {
		found.position = offsetEntry(entry).position()
	}
	sc := s.scan(h, found, s.size)
	defer sc.release()
	more := sc.next()
	if entry != nil {
		if _, damaged := errors.AsType[*DamageError](sc.err); sc.err != nil && !damaged {
			return boundary{}, sc.err
		}
		if !more || sc.header.LastOffset() != s.base+offsetEntry(entry).relativeOffset() {
			return boundary{}, fmt.Errorf("%w: %s", errBadIndex, s.offsetIndex.path)
		}
		found.offset = sc.header.BaseOffset()
	}
	for more && sc.after.offset <= offset && sc.after.position <= position {
		found = sc.after
		more = found.offset < offset && found.position < position && sc.next()
	}
	return found, sc.err
}

// seekTime returns a boundary before which no record's timestamp reaches timestamp.
func (s *segment) seekTime(h *handle, timestamp int64) (boundary, error) {
	_, entry, err := s.timeIndex.search(func(e []byte) bool { return timeEntry(e).timestamp() <= timestamp })
	if err != nil || entry == nil {
		return boundary{s.base, 0}, err
	}
	return s.followTimeEntry(h, entry)
}

// followTimeEntry returns the boundary before the batch that entry names, if it tells the truth.
func (s *segment) followTimeEntry(h *handle, entry timeEntry) (boundary, error) {
	offset := s.base + entry.relativeOffset()
	found, err := s.seek(h, offset, anywhere)
	if err != nil {
		return found, err
	}
	sc := s.scan(h, found, s.size)
	defer sc.release()
	if sc.next() && sc.header.LastOffset() == offset && sc.header.MaxTimestamp() == entry.timestamp() || sc.err != nil {
		return found, sc.err
	}
	return found, fmt.Errorf("%w: %s", errBadIndex, s.timeIndex.path)
}

// measure learns a segment's largest timestamp, from the end of its time index
// and the few batches that follow the last entry of its offset index.
func (l *Log) measure(s *segment) error {
	if s.measured {
		return nil
	}
	return l.withIndexes(s, s.measure)
}

func (s *segment) measure(h *handle) error {
	s.maxTime, s.indexedAt = noTimestamp, 0
	entry, err := s.timeIndex.loadLast()
	if err != nil {
		return err
	}
	if entry != nil {
		if _, err := s.followTimeEntry(h, entry); err != nil {
			return err
		}
		s.maxTime, s.maxTimeOffset = timeEntry(entry).timestamp(), s.base+timeEntry(entry).relativeOffset()
	}
	entry, err = s.offsetIndex.loadLast()
	if err != nil {
		return err
	}
	if entry != nil {
		s.indexedAt = offsetEntry(entry).position()
	}
	from, err := s.seek(h, anywhere, s.indexedAt)
	if err != nil {
		return err
	}
	sc := s.scan(h, from, s.size)
	defer sc.release()
	for sc.next() {
		s.trackMaxTimestamp(sc.header)
	}
	s.measured = sc.err == nil
	return sc.err
}

// rebuildIndexes derives the offset and time indexes from the batches' headers.
// If those are damaged it changes nothing, so what follows the damage stays in reach.
func (s *segment) rebuildIndexes(h *handle, interval int) error {
	fresh := newSegment(s.fs, "", s.base, "")
	sc := s.scan(h, boundary{s.base, 0}, s.size)
	defer sc.release()
	for sc.next() {
		fresh.indexBatch(sc.header, sc.at, interval)
	}
	if sc.err != nil {
		return sc.err
	}
	fresh.indexTime()
	s.offsetIndex.adopt(0, false)
	s.timeIndex.adopt(0, false)
	s.offsetIndex.tail, s.timeIndex.tail = fresh.offsetIndex.tail, fresh.timeIndex.tail
	s.measured, s.maxTime, s.maxTimeOffset, s.indexedAt = true, fresh.maxTime, fresh.maxTimeOffset, fresh.indexedAt
	// Entries that cannot be written now stay in memory, and serve from there.
	_, _ = s.flushIndexes()
	return nil
}

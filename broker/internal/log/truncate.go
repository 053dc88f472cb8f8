package log

import (
	"slices"
	"time"
)

func (l *Log) lockAll() (unlock func()) {
	l.filesMu.Lock()
	l.syncMu.Lock()
	l.mu.Lock()
	return func() {
		l.mu.Unlock()
		l.syncMu.Unlock()
		l.filesMu.Unlock()
	}
}

// Truncate durably removes every batch that has a record at or past offset, with
// all that was derived from it. The log may therefore end below offset.
func (l *Log) Truncate(offset int64, now time.Time) error {
	if done, err := l.truncateNothing(offset); done {
		return err
	}
	defer l.lockAll()()
	if l.failed != nil || offset >= l.end {
		return l.failed
	}
	if offset < l.segments[0].base {
		return l.reset(max(0, offset))
	}
	i := l.segmentAt(offset)
	s := l.segments[i]
	to, err := l.seek(s, offset, anywhere)
	if err != nil {
		return storageError(err)
	}
	// A boundary from an index may lie at the far side of a gap, and the log must
	// end where recovery would find its end.
	if to.position > 0 {
		to, err = l.endOfBatchBefore(s, to.position)
		if err != nil {
			return storageError(err)
		}
	}

	// The checkpoint goes first: it must never vouch for bytes that are gone.
	c := l.saved
	if (place{s.base, to.position}).before(c.Synced) {
		c.distrustFrom(s.base)
	}
	c.Start, c.HighWatermark = min(c.Start, to.offset), min(c.HighWatermark, to.offset)
	if err := l.save(c); err != nil {
		return storageError(err)
	}
	if err := l.truncate(i, to, now); err != nil {
		return l.fail(err)
	}
	return nil
}

// truncateNothing handles the common case without waiting for a checkpoint to end.
func (l *Log) truncateNothing(offset int64) (done bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset >= l.end {
		l.epochs = l.epochs.below(l.end)
	}
	return offset >= l.end, l.failed
}

func (l *Log) endOfBatchBefore(s *segment, position int64) (boundary, error) {
	from, err := l.seek(s, anywhere, position-1)
	if err != nil {
		return from, err
	}
	h, err := s.acquire()
	if err != nil {
		return from, err
	}
	defer h.release()
	return s.endOfBatch(h, from)
}

func (s *segment) endOfBatch(h *handle, from boundary) (boundary, error) {
	sc := s.scan(h, from, s.size)
	defer sc.release()
	sc.next()
	return sc.after, sc.err
}

func (l *Log) truncate(i int, to boundary, now time.Time) error {
	l.rewrites.Add(1)
	l.truncations.Add(1)
	l.leaveActive()
	if err := l.cutFiles(i, to.position); err != nil {
		return err
	}
	l.end = to.offset
	l.start, l.synced, l.highWatermark = min(l.start, l.end), min(l.synced, l.end), min(l.highWatermark, l.end)
	l.epochs = l.epochs.below(l.end)

	s := l.active()
	l.cleaning.CleanedTo = min(l.cleaning.CleanedTo, s.base)
	if err := l.withIndexes(s, func(*handle) error { return s.cutIndexes(l.end) }); err != nil {
		return err
	}
	if err := l.measure(s); err != nil {
		return err
	}
	if err := l.restoreProducers(l.end); err != nil {
		return err
	}
	return l.dateActive(now)
}

// cutIndexes drops the entries for offsets from end on.
func (s *segment) cutIndexes(end int64) error {
	below := [...]func([]byte) bool{
		func(e []byte) bool { return s.base+offsetEntry(e).relativeOffset() < end },
		func(e []byte) bool { return s.base+timeEntry(e).relativeOffset() < end },
		func(e []byte) bool { return txnEntry(e).marker() < end },
	}
	s.measured = false
	for i, x := range s.indexes() {
		count, _, err := x.search(below[i])
		if err != nil {
			return err
		}
		x.keep(count)
	}
	return nil
}

// Reset durably empties the log and makes it start at offset.
func (l *Log) Reset(offset int64) error {
	defer l.lockAll()()
	if l.failed != nil {
		return l.failed
	}
	return l.reset(offset)
}

// reset shortens the log to nothing and only then moves it, so a crash on the
// way leaves a prefix of the old log.
func (l *Log) reset(offset int64) error {
	c := l.saved
	c.distrustFrom(l.segments[0].base)
	if err := l.save(c); err != nil {
		return storageError(err)
	}
	l.rewrites.Add(1)
	l.truncations.Add(1)
	l.leaveActive()
	if err := l.removeSnapshots(func(int64) bool { return true }); err != nil {
		return l.fail(err)
	}
	for _, s := range slices.Backward(l.segments) {
		if err := s.remove(); err != nil {
			return l.fail(err)
		}
	}
	l.segments = []*segment{newSegment(l.fs, l.dir, offset, "")}
	l.start, l.highWatermark, l.end, l.synced = offset, offset, offset, offset
	l.producers, l.epochs, l.cleaning, l.namesUnsynced = newProducers(), nil, cleaning{}, true
	if err := l.save(emptyCheckpoint(offset)); err != nil {
		return l.fail(err)
	}
	if err := l.createFirst(); err != nil {
		return l.fail(err)
	}
	return nil
}

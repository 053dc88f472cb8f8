package log

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// A segment's files are named by its base offset, in 20 digits, and one of these.
const (
	logSuffix       = ".log"
	indexSuffix     = ".index"
	timeIndexSuffix = ".timeindex"
	txnIndexSuffix  = ".txnindex"
	snapshotSuffix  = ".snapshot"

	offsetDigits = 20
	noTimestamp  = -1
)

var indexSuffixes = [...]string{indexSuffix, timeIndexSuffix, txnIndexSuffix}

func offsetPath(dir string, offset int64, suffix string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", offset, suffix))
}

func parseOffsetName(name string) (offset int64, suffix string, ok bool) {
	if len(name) <= offsetDigits {
		return 0, "", false
	}
	n, err := strconv.ParseUint(name[:offsetDigits], 10, 63)
	return int64(n), name[offsetDigits:], err == nil
}

// segment is a file of batches, back to back, with its three indexes. Its files
// are open only while in use, so that a log's length costs no descriptors.
type segment struct {
	fs   vfs.FS
	path string
	base int64
	size int64
	open atomic.Pointer[handle]

	offsetIndex, timeIndex, txnIndex index

	// These four are known once measured is set.
	measured      bool
	maxTime       int64
	maxTimeOffset int64 // the last offset of the first batch that has maxTime
	indexedAt     int64 // the position in the last entry of the offset index

	// Times by the broker's clock. For a segment found on disk they are estimates.
	firstWrite, lastWrite time.Time

	// Bytes from freshFrom on, and those within checked, are known to be sound:
	// this process wrote them or verified them.
	freshFrom int64
	checked   struct{ from, to int64 }

	// unwatched, unless nil, is where the unsynced batches begin that were written while the file was not kept open.
	unwatched *boundary

	reported bool // damage in it has been logged
}

// boundary is a place between two batches: those before position lie below
// offset, and the others do not.
type boundary struct{ offset, position int64 }

// newSegment describes an empty segment whose file names end in extra.
func newSegment(fs vfs.FS, dir string, base int64, extra string) *segment {
	indexFile := func(suffix string, width int) index {
		return index{fs: fs, path: offsetPath(dir, base, suffix+extra), width: width}
	}
	return &segment{
		fs: fs, path: offsetPath(dir, base, logSuffix+extra), base: base,
		offsetIndex: indexFile(indexSuffix, offsetEntryBytes),
		timeIndex:   indexFile(timeIndexSuffix, timeEntryBytes),
		txnIndex:    indexFile(txnIndexSuffix, txnEntryBytes),
		measured:    true, maxTime: noTimestamp,
	}
}

// indexes is in the order of indexSuffixes.
func (s *segment) indexes() [len(indexSuffixes)]*index {
	return [...]*index{&s.offsetIndex, &s.timeIndex, &s.txnIndex}
}

// handle is a segment's open file. It outlives the file's name, which is what
// keeps a Region valid through retention and compaction.
type handle struct {
	vfs.File
	users atomic.Int32
}

// release does nothing on a nil handle.
func (h *handle) release() {
	if h != nil && h.users.Add(-1) == 0 {
		_ = h.Close() // a lost write shows in Sync, not here
	}
}

// share adds a user, unless the file has been closed.
func (h *handle) share() bool {
	for h != nil {
		users := h.users.Load()
		if users == 0 {
			break
		}
		if h.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
	return false
}

// acquire opens the segment's file, or shares the handle that is open. It needs no lock, but without
// one the name may have passed to another file: see view.
func (s *segment) acquire() (*handle, error) {
	for {
		last := s.open.Load()
		if last.share() {
			return last, nil
		}
		f, err := s.fs.Open(s.path)
		if err != nil {
			return nil, err
		}
		h := &handle{File: f}
		h.users.Store(1)
		if s.open.CompareAndSwap(last, h) {
			return h, nil
		}
		h.release()
	}
}

func (s *segment) create() error {
	f, err := s.fs.Create(s.path)
	if err != nil {
		return err
	}
	return f.Close()
}

// remove deletes the batches first, and durably, so that no crash leaves them
// without their indexes, or brings them back beside a gap.
func (s *segment) remove() error {
	if err := s.fs.Remove(s.path); err != nil {
		return err
	}
	if err := s.fs.SyncDir(filepath.Dir(s.path)); err != nil {
		return err
	}
	var err error
	for _, x := range s.indexes() {
		err = errors.Join(err, s.fs.Remove(x.path))
	}
	return err
}

// cut durably shortens the segment's file.
func (s *segment) cut(size int64) error {
	h, err := s.acquire()
	if err != nil {
		return err
	}
	defer h.release()
	if err := h.Truncate(size); err != nil {
		return err
	}
	s.size, s.freshFrom, s.checked.to = size, min(s.freshFrom, size), min(s.checked.to, size)
	if s.unwatched != nil && s.unwatched.position >= size {
		s.unwatched = nil
	}
	return h.Sync()
}

// canHold reports whether the indexes can express an offset.
func (s *segment) canHold(offset int64) bool { return offset-s.base <= math.MaxInt32 }

// indexBatch indexes the batch at position, which follows the last one indexed.
func (s *segment) indexBatch(b wire.Batch, position int64, interval int) {
	s.trackMaxTimestamp(b)
	if position-s.indexedAt > int64(interval) {
		s.offsetIndex.tail = appendOffsetEntry(s.offsetIndex.tail, b.LastOffset()-s.base, position)
		s.indexedAt = position
		s.indexTime()
	}
}

func (s *segment) trackMaxTimestamp(b wire.Batch) {
	if b.MaxTimestamp() > s.maxTime {
		s.maxTime, s.maxTimeOffset = b.MaxTimestamp(), b.LastOffset()
	}
}

// indexTime adds the largest timestamp so far to the time index, if it is not there.
func (s *segment) indexTime() {
	last := s.timeIndex.last()
	if s.maxTime > noTimestamp && (last == nil || s.maxTime > timeEntry(last).timestamp()) {
		s.timeIndex.tail = appendTimeEntry(s.timeIndex.tail, s.maxTime, s.maxTimeOffset-s.base)
	}
}

// spillIndexes writes out the indexes that have gathered many entries in memory.
func (s *segment) spillIndexes() error {
	for _, x := range s.indexes() {
		if x.count()-x.stored >= spillEntries {
			if err := x.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// flushIndexes writes out every entry, and returns the files that need a sync.
func (s *segment) flushIndexes() (unsynced []*index, err error) {
	for _, x := range s.indexes() {
		if err := x.flush(); err != nil {
			return nil, err
		}
		if x.unsynced {
			unsynced = append(unsynced, x)
		}
	}
	return unsynced, nil
}

// newest returns the time that retention and compaction take for the segment's
// age. It must have been measured.
func (s *segment) newest() time.Time {
	if s.maxTime > noTimestamp {
		return time.UnixMilli(s.maxTime)
	}
	return s.lastWrite
}

func (s *segment) isSound(from, to int64) bool {
	return from >= s.freshFrom || from >= s.checked.from && min(to, s.freshFrom) <= s.checked.to
}

func (s *segment) markSound(from, to int64) {
	if from <= s.checked.to && to >= s.checked.from {
		from, to = min(from, s.checked.from), max(to, s.checked.to)
	}
	s.checked.from, s.checked.to = from, to
}

func (s *segment) distrustBelow(position int64) {
	s.freshFrom, s.checked.from, s.checked.to = max(s.freshFrom, position), 0, 0
}

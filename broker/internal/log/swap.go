package log

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// Compaction replaces a run of segments by one, in three steps:
//
//  1. It writes and syncs the new segment's four files, named *.cleaned.
//     A crash up to here leaves the old segments, and Open removes these files.
//  2. It renames BASE.log.cleaned to BASE-END.swap. That decides it.
//  3. It removes the segments from BASE up to END and renames the new files.
//     Open repeats this step if it finds a *.swap.
const (
	cleanedSuffix = ".cleaned"
	swapSuffix    = ".swap"
)

func (l *Log) swapPath(base, end int64) string {
	return offsetPath(l.dir, base, fmt.Sprintf("-%020d%s", end, swapSuffix))
}

func parseSwapName(name string) (base, end int64, ok bool) {
	base, rest, ok := parseOffsetName(name)
	rest, dashed := strings.CutPrefix(rest, "-")
	end, suffix, hasEnd := parseOffsetName(rest)
	return base, end, ok && dashed && hasEnd && suffix == swapSuffix
}

// rewrite replaces a group of segments by what the filter keeps of them.
func (p *pass) rewrite(group []source) error {
	l := p.log
	out := newSegment(l.fs, l.dir, group[0].segment.base, cleanedSuffix)
	err := p.writeCleaned(out, group)
	decided := false
	if err == nil {
		decided, err = p.swap(out, group)
	}
	if err != nil && !decided {
		_ = out.remove() // whatever stays is removed by Open
	}
	return err
}

func (p *pass) writeCleaned(out *segment, group []source) (err error) {
	f, err := out.fs.Create(out.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	var size int64
	for _, src := range group {
		size += src.size
	}
	w := bufio.NewWriterSize(io.NewOffsetWriter(f, 0), int(min(size, bulkWindow)))
	for _, src := range group {
		err := p.eachBatch(src, func(b wire.Batch, aborted *abortedTxn) error {
			needsEntry := b.Control() && aborted != nil && (p.filter.undecided[b.ProducerID()] || b.BaseOffset() >= p.end)
			kept, err := p.filter.apply(b, aborted != nil)
			if kept == nil {
				return err
			}
			if needsEntry {
				out.txnIndex.tail = appendTxnEntry(out.txnIndex.tail, *aborted)
			}
			out.indexBatch(kept, out.size, p.config.IndexIntervalBytes)
			out.size += int64(len(kept))
			if _, err := w.Write(kept); err != nil {
				return err
			}
			return out.spillIndexes()
		})
		if err != nil {
			return err
		}
	}
	out.indexTime()
	if err := w.Flush(); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	indexes, err := out.flushIndexes()
	for _, x := range indexes {
		err = errors.Join(err, vfs.SyncFile(out.fs, x.path))
	}
	return errors.Join(err, out.fs.SyncDir(p.log.dir))
}

// swap puts out in the place of group. Once it is decided, a failure fails the
// log, and the next Open finishes the work.
func (p *pass) swap(out *segment, group []source) (decided bool, err error) {
	l := p.log
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	old, err := p.holdOpen(group)
	defer func() {
		// Freeing a large file's blocks is slow. It happens here, not under mu.
		for _, h := range old {
			h.release()
		}
	}()
	if err != nil {
		return false, err
	}
	base, end := out.base, group[len(group)-1].end
	if err := l.fs.Rename(out.path, l.swapPath(base, end)); err != nil {
		return false, err
	}
	if err := l.fs.SyncDir(l.dir); err != nil {
		return true, l.lockAndFail(err)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.rewrites.Add(1)
	for _, src := range group {
		if err := l.setAside(src.segment, p.config, time.UnixMilli(p.now)); err != nil {
			return true, l.fail(err)
		}
	}
	if err := l.finishSwap(base, end); err != nil {
		return true, l.fail(err)
	}
	s := newSegment(l.fs, l.dir, base, "")
	s.size, s.maxTime, s.maxTimeOffset, s.indexedAt = out.size, out.maxTime, out.maxTimeOffset, out.indexedAt
	s.lastWrite = group[len(group)-1].segment.lastWrite
	for i, x := range s.indexes() {
		x.adopt(out.indexes()[i].count(), true)
	}
	at := l.segmentAt(base)
	l.segments = slices.Replace(l.segments, at, at+len(group), s)
	l.snapshots = slices.DeleteFunc(l.snapshots, func(offset int64) bool { return offset < end })
	return true, nil
}

func (p *pass) holdOpen(group []source) (handles []*handle, err error) {
	p.log.mu.Lock()
	defer p.log.mu.Unlock()
	for _, src := range group {
		if !p.stillHolds(src) {
			return handles, errInterrupted
		}
		if src.size < bulkWindow {
			continue
		}
		h, err := src.segment.acquire()
		if err != nil {
			return handles, err
		}
		handles = append(handles, h)
	}
	return handles, nil
}

// finishSwap is step 3. It can be repeated from any point. Snapshots below end
// go too: one may hold a transaction as open whose marker is now gone.
func (l *Log) finishSwap(base, end int64) error {
	files, err := l.fs.List(l.dir)
	if err != nil {
		return err
	}
	for _, e := range files {
		offset, suffix, ok := parseOffsetName(e.Name)
		replaced := offset > base && (suffix == logSuffix || slices.Contains(indexSuffixes[:], suffix))
		if ok && offset < end && (replaced || suffix == snapshotSuffix) {
			if err := l.fs.Remove(filepath.Join(l.dir, e.Name)); err != nil {
				return err
			}
		}
	}
	for _, suffix := range indexSuffixes {
		final := offsetPath(l.dir, base, suffix)
		if err := l.fs.Rename(final+cleanedSuffix, final); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := l.fs.SyncDir(l.dir); err != nil {
		return err
	}
	if err := l.fs.Rename(l.swapPath(base, end), offsetPath(l.dir, base, logSuffix)); err != nil {
		return err
	}
	return l.fs.SyncDir(l.dir)
}

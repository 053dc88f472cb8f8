package log

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs"
)

// Options say which log to open.
type Options struct {
	FS      vfs.FS
	Dir     string
	TopicID [16]byte
	Config  Config
	Logger  *slog.Logger
	Writers *Writers
}

// Open opens a partition's log, or creates it. It reads what was written after
// the last checkpoint and cuts a torn tail. Other damage in what it reads is a
// *DamageError, and is left as it is.
func Open(o Options, now time.Time) (*Log, error) {
	l := &Log{fs: o.FS, dir: o.Dir, logger: o.Logger, writers: o.Writers, producers: newProducers(), namesUnsynced: true}
	if l.logger == nil {
		l.logger = slog.New(slog.DiscardHandler)
	}
	l.SetConfig(o.Config)
	if err := l.open(o.TopicID, now); err != nil {
		return nil, storageError(err)
	}
	return l, nil
}

func (l *Log) open(topicID [16]byte, now time.Time) error {
	files, err := l.fs.List(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	hasRecords := slices.ContainsFunc(files, func(e vfs.Entry) bool { return strings.HasSuffix(e.Name, logSuffix) && e.Size > 0 })

	// Both versions are checked before anything is changed.
	data, checkpointErr := vfs.ReadFile(l.fs, l.checkpointPath())
	if checkpointErr == nil {
		l.saved, l.epochs, checkpointErr = decodeCheckpoint(data)
		if errors.Is(checkpointErr, ErrFutureFormat) {
			return fmt.Errorf("%s: %w", l.checkpointPath(), checkpointErr)
		}
	} else if !errors.Is(checkpointErr, fs.ErrNotExist) {
		return checkpointErr
	}
	found, err := readTopicID(l.fs, l.dir)
	switch {
	case errors.Is(err, fs.ErrNotExist) && hasRecords:
		return &DamageError{File: filepath.Join(l.dir, metadataName), Cause: errors.New("it is missing, so the records' topic is not known")}
	case errors.Is(err, fs.ErrNotExist):
		return l.create(topicID, files)
	case err != nil:
		return err
	case found != topicID:
		return fmt.Errorf("%s: %w", l.dir, ErrOtherTopic)
	}

	files, err = l.tidy(files)
	if err != nil {
		return err
	}
	unindexed, err := l.loadSegments(files, now)
	if err != nil {
		return err
	}
	if checkpointErr != nil {
		if hasRecords {
			l.logger.Error("the log's checkpoint is unusable, so all of it is read; deleted records at its start may return",
				"file", l.checkpointPath(), "error", checkpointErr)
		}
		l.saved, l.epochs = emptyCheckpoint(l.segments[0].base), nil
		l.saved.Synced.Segment = l.active().base
	}
	return l.recover(unindexed, now)
}

// create makes an empty log. The topic ID goes last and before any record, so a
// folder with records always says whose they are.
func (l *Log) create(topicID [16]byte, leftovers []vfs.Entry) error {
	for _, e := range leftovers {
		if _, _, ours := parseOffsetName(e.Name); ours {
			if err := l.fs.Remove(filepath.Join(l.dir, e.Name)); err != nil {
				return err
			}
		}
	}
	if err := l.fs.MkdirAll(l.dir); err != nil {
		return err
	}
	if err := l.fs.SyncDir(filepath.Dir(l.dir)); err != nil {
		return err
	}
	l.saved, l.epochs = emptyCheckpoint(0), nil
	if err := vfs.WriteFile(l.fs, l.checkpointPath(), encodeCheckpoint(l.saved, nil), true); err != nil {
		return err
	}
	l.segments = []*segment{newSegment(l.fs, l.dir, 0, "")}
	if err := l.active().create(); err != nil {
		return err
	}
	l.namesUnsynced = false
	return vfs.WriteAtomic(l.fs, filepath.Join(l.dir, metadataName), encodeTopicID(topicID))
}

// createFirst makes the file of an empty log, durably. If a later segment outlived
// it, the log would seem to start there, as it does after retention.
func (l *Log) createFirst() error {
	if err := l.active().create(); err != nil {
		return err
	}
	return l.fs.SyncDir(l.dir)
}

// tidy finishes a compaction that had been decided, removes what was unfinished,
// and returns the files that remain.
func (l *Log) tidy(files []vfs.Entry) ([]vfs.Entry, error) {
	changed := false
	for _, e := range files {
		if base, end, ok := parseSwapName(e.Name); ok {
			if err := l.finishSwap(base, end); err != nil {
				return nil, err
			}
			changed = true
		}
	}
	for _, e := range files {
		if strings.HasSuffix(e.Name, cleanedSuffix) || strings.HasSuffix(e.Name, deletedSuffix) || strings.HasSuffix(e.Name, vfs.TempSuffix) {
			if err := l.fs.Remove(filepath.Join(l.dir, e.Name)); err != nil {
				return nil, err
			}
			changed = true
		}
	}
	if changed {
		return l.fs.List(l.dir)
	}
	return files, nil
}

// loadSegments learns the segments from the folder's listing alone. It returns
// the base of the first one that lacks some of its indexes, or anywhere.
func (l *Log) loadSegments(files []vfs.Entry, now time.Time) (unindexed int64, err error) {
	sizes := make(map[string]int64, len(files))
	for _, e := range files {
		sizes[e.Name] = e.Size
	}
	unindexed = anywhere
	for _, e := range files {
		base, suffix, ok := parseOffsetName(e.Name)
		switch {
		case !ok:
		case suffix == snapshotSuffix:
			l.snapshots = append(l.snapshots, base)
		case suffix == logSuffix:
			s := newSegment(l.fs, l.dir, base, "")
			s.size, s.freshFrom, s.measured, s.firstWrite, s.lastWrite = e.Size, e.Size, false, now, now
			if !l.adoptIndexes(s, sizes) {
				unindexed = min(unindexed, base)
			}
			l.segments = append(l.segments, s)
		case slices.Contains(indexSuffixes[:], suffix):
			if _, owned := sizes[e.Name[:offsetDigits]+logSuffix]; !owned {
				if err := l.fs.Remove(filepath.Join(l.dir, e.Name)); err != nil {
					return 0, err
				}
			}
		}
	}
	if len(l.segments) == 0 {
		l.segments = []*segment{newSegment(l.fs, l.dir, l.saved.Synced.Segment, "")}
		unindexed = anywhere
	}
	if len(l.segments) == 1 && l.active().size == 0 {
		return unindexed, l.createFirst()
	}
	return unindexed, nil
}

// adoptIndexes takes as much of a segment's index files as the checkpoint
// vouches for, and reports whether that much is there.
func (l *Log) adoptIndexes(s *segment, sizes map[string]int64) (whole bool) {
	whole = true
	for i, x := range s.indexes() {
		size, exists := sizes[filepath.Base(x.path)]
		count := int(size) / x.width
		switch trusted := l.saved.Indexed; {
		case s.base < trusted.Segment:
			whole = whole && exists && int(size)%x.width == 0
		case s.base == trusted.Segment && trusted.Position > 0:
			whole = whole && exists && count >= int(l.saved.IndexEntries[i])
			count = int(l.saved.IndexEntries[i])
		default:
			count = 0
		}
		x.adopt(count, exists && size == int64(count*x.width))
		// A killed run may have shortened the file without a sync, and a power loss would bring the old entries back.
		x.unsynced = s.base >= l.saved.Indexed.Segment
	}
	return whole
}

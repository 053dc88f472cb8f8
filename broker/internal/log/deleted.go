package log

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// deletedSuffix ends the name of a segment's batches while they wait out file.delete.delay.ms. They are no part
// of the log, and Open removes them.
const deletedSuffix = ".deleted"

type deletedFile struct {
	path  string
	since time.Time
}

// delete removes the files of a segment that has left the log, but for its batches if the settings ask
// for a delay. The caller holds filesMu.
func (l *Log) delete(s *segment, c *Config, now time.Time) error {
	if err := l.setAside(s, c, now); err != nil {
		return err
	}
	return s.remove()
}

// setAside renames a segment's batches if the settings ask for a delay. The name has a number, because compaction
// may replace the segment at one offset again and again. The caller holds filesMu.
func (l *Log) setAside(s *segment, c *Config, now time.Time) error {
	if c.FileDeleteDelay == 0 {
		return nil
	}
	path := fmt.Sprintf("%s.%d%s", s.path, l.rewrites.Load(), deletedSuffix)
	if err := l.fs.Rename(s.path, path); err != nil {
		return err
	}
	l.deleted = append(l.deleted, deletedFile{path, now})
	return nil
}

// FileDeleteDelay returns how long the log's folder is to stay on disk once it has been removed.
func (l *Log) FileDeleteDelay() time.Duration { return l.config.Load().FileDeleteDelay }

// removeDeleted removes the files whose delay has passed. The caller holds filesMu.
func (l *Log) removeDeleted(c *Config, now time.Time) (failures error) {
	l.deleted = slices.DeleteFunc(l.deleted, func(f deletedFile) bool {
		if now.Sub(f.since) < c.FileDeleteDelay {
			return false
		}
		err := l.fs.Remove(f.path)
		failures = errors.Join(failures, err)
		return err == nil
	})
	return storageError(failures)
}

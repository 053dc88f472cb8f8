package log

import (
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// AdvanceStart durably makes offset the first that can be read, as DeleteRecords
// asks, and removes the segments that lie wholly below it.
func (l *Log) AdvanceStart(offset int64, now time.Time) error {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	l.mu.Lock()
	committed := l.highWatermark
	if offset <= committed {
		l.advanceStart(offset)
	}
	l.mu.Unlock()
	if offset < 0 || offset > committed {
		return refuse(kerr.OffsetOutOfRange, "records can be deleted up to an offset from 0 to the high watermark %d, not %d", committed, offset)
	}
	if err := l.checkpoint(); err != nil {
		// Removing segments may free the room that the checkpoint lacks.
		if l.retain(l.config.Load().withoutRetention(), now) != nil {
			return err
		}
		return l.checkpoint()
	}
	return l.retain(l.config.Load().withoutRetention(), now)
}

// FollowStart moves a follower's start towards its leader's, as far as its own
// high watermark. Maintain makes that durable and removes the segments.
func (l *Log) FollowStart(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.advanceStart(min(offset, l.highWatermark))
}

func (l *Log) advanceStart(offset int64) {
	if offset > l.start {
		l.start, l.epochs = offset, l.epochs.from(offset)
	}
}

// retain removes the oldest segments as the settings ask. The caller holds filesMu.
func (l *Log) retain(c *Config, now time.Time) error {
	n, unsaved, err := l.beginRetention(c, now)
	if n == 0 {
		return storageError(err)
	}
	if unsaved {
		// The checkpoint may fail for lack of room; what follows it must be durable.
		err = l.checkpoint()
		if err != nil {
			if err := l.Sync(); err != nil {
				return err
			}
			if err := l.fs.SyncDir(l.dir); err != nil {
				return l.lockAndFail(err)
			}
		}
	}
	l.mu.Lock()
	l.rewrites.Add(1)
	doomed := slices.Clone(l.segments[:n])
	l.segments = slices.Delete(l.segments, 0, n)
	first := l.segments[0].base
	l.advanceStart(first)
	l.setHighWatermark(l.highWatermark)
	l.mu.Unlock()

	for _, s := range doomed {
		if err := l.delete(s, c, now); err != nil {
			return l.lockAndFail(err)
		}
	}
	l.logger.Info("removed old segments", "dir", l.dir, "segments", n, "bytes", totalSize(doomed), "first_offset", first)
	l.mu.Lock()
	defer l.mu.Unlock()
	return storageError(errors.Join(err, l.removeSnapshots(func(offset int64) bool { return offset < first })))
}

// beginRetention returns how many segments are to go, and whether the checkpoint
// still refers to one of them. Records at or past the high watermark never go.
func (l *Log) beginRetention(c *Config, now time.Time) (n int, unsaved bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil {
		return 0, false, l.failed
	}
	excess := int64(-1)
	if c.Delete && c.RetentionBytes >= 0 {
		excess = totalSize(l.segments) - c.RetentionBytes
	}
	for ; n < len(l.segments) && l.segmentEnd(n) <= l.highWatermark; n++ {
		s := l.segments[n]
		if s == l.active() && s.size == 0 {
			break
		}
		expired := l.segmentEnd(n) <= l.start || s.size <= excess
		if !expired && c.Delete && c.RetentionAge >= 0 {
			err = l.measure(s)
			if err != nil {
				break
			}
			expired = s.size == 0 || now.Sub(s.newest()) > c.RetentionAge
		}
		if !expired {
			break
		}
		excess -= s.size
	}
	if n == len(l.segments) {
		err = l.roll(l.end)
		if err != nil {
			n--
		}
	}
	return n, l.saved.Indexed.Segment < l.segments[n].base, err
}

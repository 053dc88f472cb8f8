// Package log stores one partition: Kafka's record batches in Kafka's segment
// files, with the indexes, producer state and leader epochs that follow from
// them. docs/look-up/log-format.md describes the files and what a crash leaves.
//
// A Log starts no goroutine and reads no clock. Its owner passes the time in,
// and calls Maintain and Compact now and then. Every method is safe for
// concurrent use, and every error unwraps to the *kerr.Error that a client
// should get.
package log

import (
	"errors"
	"log/slog"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/weirmq/weir/broker/internal/vfs"
)

// Log is one partition's records on one broker.
type Log struct {
	fs      vfs.FS
	dir     string
	logger  *slog.Logger
	writers *Writers
	config  atomic.Pointer[Config]

	// truncations counts the times that bytes once readable were taken back.
	truncations atomic.Uint64
	// rewrites counts the times that a file was changed other than at its end, or taken away. See view.
	rewrites atomic.Uint64
	closing  atomic.Bool
	lostTail bool

	// The locks, in the order in which they are taken. Only mu is on the path
	// of appends and reads, and a read does not hold it while it waits for the disk.
	compactMu sync.Mutex // one compaction at a time
	filesMu   sync.Mutex // checkpoints, and whatever takes segments away
	syncMu    sync.Mutex // one sync at a time; those waiting share the next
	mu        sync.Mutex // everything below, and the segments' fields

	segments []*segment // by base offset; never empty; the last one takes appends
	writer   *handle    // the last segment's file, held open while appends come, if writers has room
	recent   []boundary // the last boundaries in the last segment, up to its end

	start, highWatermark, end int64
	synced                    int64 // records below this offset are durable
	namesUnsynced             bool  // the folder may have names that are not durable

	producers *producers
	lastGuard Guard
	epochs    epochs
	snapshots []int64 // offsets of the producer snapshots on disk, ascending
	cleaning  cleaning

	saved   checkpoint // the last one written; changed under both filesMu and mu
	timers  timers
	deleted []deletedFile // under filesMu alone
	failed  error
}

// Offsets are a log's marks at one instant: Start ≤ LastStable ≤ HighWatermark ≤ End.
type Offsets struct {
	Start         int64 // the first offset that can be read
	LastStable    int64 // every transaction below it is decided; its marker is replicated, unless it came from a snapshot
	HighWatermark int64
	End           int64 // the offset that the next record gets
	Synced        int64 // records below it outlive a power loss
}

// Offsets returns the log's marks.
func (l *Log) Offsets() Offsets {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.offsets()
}

func (l *Log) offsets() Offsets {
	stable := max(l.start, min(l.highWatermark, l.producers.firstUnstable()))
	return Offsets{Start: l.start, LastStable: stable, HighWatermark: l.highWatermark, End: l.end, Synced: l.synced}
}

// SetHighWatermark moves the high watermark, kept within the log's start and end.
func (l *Log) SetHighWatermark(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setHighWatermark(offset)
}

func (l *Log) setHighWatermark(offset int64) {
	l.highWatermark = max(l.start, min(offset, l.end))
	l.producers.forgetCompleted(l.highWatermark)
}

// SetConfig applies new settings from the next call on.
func (l *Log) SetConfig(c Config) { l.config.Store(&c) }

// Size returns the bytes in the log's segments.
func (l *Log) Size() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return totalSize(l.segments)
}

// LostTail reports that Open found the log shorter than what had been synced.
// Such a replica must not be trusted over others, even after a clean stop.
func (l *Log) LostTail() bool { return l.lostTail }

// Err returns why the log no longer serves, or nil. A full disk is no such
// reason: a write that fails is taken back and may be tried again.
func (l *Log) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed
}

// fail ends the log's service, because what is on disk is no longer known.
func (l *Log) fail(err error) error {
	if l.failed == nil {
		l.failed = storageError(err)
		l.logger.Error("log failed and is offline until the broker restarts; check the disk", "dir", l.dir, "error", err)
	}
	return l.failed
}

func (l *Log) lockAndFail(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.fail(err)
}

// Close makes everything durable, so that the next Open has nothing to scan.
// Regions already handed out stay valid until they are released.
func (l *Log) Close() error { return l.close(l.checkpoint) }

// Discard closes a log that is about to be removed, and so writes none of it to the disk.
func (l *Log) Discard() { _ = l.close(func() error { return nil }) }

func (l *Log) close(save func() error) error {
	l.closing.Store(true)
	l.compactMu.Lock()
	defer l.compactMu.Unlock()
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	if errors.Is(l.Err(), ErrClosed) {
		return nil
	}
	err := save()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.failed = storageError(ErrClosed)
	l.rewrites.Add(1)
	l.leaveActive()
	return err
}

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// segmentAt returns the index of the last segment that begins at or before offset, or 0.
func (l *Log) segmentAt(offset int64) int {
	return max(0, sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset })-1)
}

// segmentEnd returns the offset that the records of segment i lie below.
func (l *Log) segmentEnd(i int) int64 {
	if i == len(l.segments)-1 {
		return l.end
	}
	return l.segments[i+1].base
}

func totalSize(segments []*segment) (bytes int64) {
	for _, s := range segments {
		bytes += s.size
	}
	return bytes
}

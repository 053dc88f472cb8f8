package log

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/weirmq/weir/broker/internal/vfs"
)

const (
	checkpointName    = "weir.checkpoint"
	checkpointVersion = 1
)

// checkpoint is what Open may take on trust. Its version stands for the whole folder.
//
//	uint8 version (1) | checkpoint | epochStart... | uint32 CRC-32C of all before it
type checkpoint struct {
	Start, HighWatermark int64
	Cleaning             cleaning
	// Synced is where the durable bytes end. A fault before it is never a torn tail.
	Synced place
	// Indexed is where the durable indexes, epochs and producer state end, and so
	// where Open begins to read. It lies before Synced only while they are rebuilt.
	Indexed       place
	IndexedOffset int64
	IndexEntries  [len(indexSuffixes)]uint32 // of Indexed's segment
}

// place is a position in the segment with that base offset.
type place struct{ Segment, Position int64 }

func (p place) before(other place) bool {
	return p.Segment < other.Segment || p.Segment == other.Segment && p.Position < other.Position
}

// emptyCheckpoint describes a log that holds nothing and starts at offset.
func emptyCheckpoint(offset int64) checkpoint {
	at := place{Segment: offset}
	return checkpoint{Start: offset, HighWatermark: offset, Synced: at, Indexed: at, IndexedOffset: offset}
}

// rescanFrom makes Open read from the start of a segment at the latest.
func (c *checkpoint) rescanFrom(base int64) {
	if at := (place{Segment: base}); at.before(c.Indexed) {
		c.Indexed, c.IndexedOffset, c.IndexEntries = at, base, [len(indexSuffixes)]uint32{}
	}
}

// distrustFrom withdraws every claim about the segments from base on.
func (c *checkpoint) distrustFrom(base int64) {
	c.rescanFrom(base)
	if at := (place{Segment: base}); at.before(c.Synced) {
		c.Synced = at
	}
	c.Cleaning.CleanedTo = min(c.Cleaning.CleanedTo, base)
}

func encodeCheckpoint(c checkpoint, e epochs) []byte {
	data := appendFixed(appendFixed([]byte{checkpointVersion}, c), []epochStart(e))
	return be.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

func decodeCheckpoint(data []byte) (c checkpoint, e epochs, err error) {
	if len(data) > 0 && data[0] > checkpointVersion {
		return c, nil, ErrFutureFormat
	}
	end := len(data) - crc32.Size
	if end < 1 || be.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli) {
		return c, nil, errBadChecksum
	}
	n, err := binary.Decode(data[1:end], be, &c)
	if err != nil {
		return c, nil, err
	}
	rest := data[1+n : end]
	e = make(epochs, len(rest)/binary.Size(epochStart{}))
	_, err = binary.Decode(rest, be, []epochStart(e))
	return c, e, err
}

func (l *Log) checkpointPath() string { return filepath.Join(l.dir, checkpointName) }

// save writes a checkpoint for a caller that holds every lock.
func (l *Log) save(c checkpoint) error {
	err := vfs.WriteAtomic(l.fs, l.checkpointPath(), encodeCheckpoint(c, l.epochs))
	if err == nil {
		l.saved = c
	}
	return err
}

// currentCheckpoint returns the checkpoint that would describe the log as it is.
func (l *Log) currentCheckpoint() checkpoint {
	s := l.active()
	at := place{s.base, s.size}
	c := checkpoint{Start: l.start, HighWatermark: l.highWatermark, Cleaning: l.cleaning, Synced: at, Indexed: at, IndexedOffset: l.end}
	for i, x := range s.indexes() {
		c.IndexEntries[i] = uint32(x.count())
	}
	return c
}

// pendingCheckpoint is the log's state at one instant, on its way to the disk.
type pendingCheckpoint struct {
	checkpoint
	epochs    epochs
	grew      bool // it covers batches that the last one did not
	producers []snapshotEntry
	indexes   []*index
	rolls     []int64 // where segments have begun since the last one
}

// checkpoint makes the log durable and records that, so that recovery can start
// here. Appends go on meanwhile. The caller holds filesMu.
func (l *Log) checkpoint() error {
	p, err := l.beginCheckpoint()
	if err != nil || p == nil {
		return storageError(err)
	}
	err = l.writeCheckpoint(p)
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		for _, x := range p.indexes {
			x.unsynced = true
		}
		return storageError(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	previous := l.saved.IndexedOffset
	l.saved = p.checkpoint
	if !p.grew {
		return nil
	}
	// A truncation seldom reaches far back, so the previous snapshot is worth keeping.
	l.addSnapshot(p.IndexedOffset)
	return storageError(l.removeSnapshots(func(offset int64) bool {
		return offset < previous && l.segments[l.segmentAt(offset)].base != offset
	}))
}

func (l *Log) beginCheckpoint() (*pendingCheckpoint, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.currentCheckpoint()
	if l.failed != nil || now == l.saved {
		return nil, l.failed
	}
	p := &pendingCheckpoint{checkpoint: now, epochs: slices.Clone(l.epochs), grew: now.Indexed != l.saved.Indexed}
	for _, s := range l.segments[l.segmentAt(l.saved.Indexed.Segment):] {
		unsynced, err := s.flushIndexes()
		if err != nil {
			return nil, err
		}
		if s == l.active() {
			// The checkpoint says how many of its entries count, so an empty one needs no sync until the segment is closed.
			unsynced = slices.DeleteFunc(unsynced, func(x *index) bool { return x.count() == 0 })
		}
		p.indexes = append(p.indexes, unsynced...)
		if _, found := slices.BinarySearch(l.snapshots, s.base); found && s.base >= l.saved.IndexedOffset {
			p.rolls = append(p.rolls, s.base)
		}
	}
	for _, x := range p.indexes {
		x.unsynced = false
	}
	if p.grew {
		p.producers = l.producers.snapshot()
	}
	return p, nil
}

func (l *Log) writeCheckpoint(p *pendingCheckpoint) error {
	if err := l.Sync(); err != nil {
		return err
	}
	for _, x := range p.indexes {
		f, err := l.fs.Open(x.path)
		if err != nil {
			return err
		}
		err = f.Sync()
		_ = f.Close() // nothing was written through it
		if err != nil {
			return l.lockAndFail(err)
		}
	}
	// A truncation falls back on these snapshots, when the batches before them may be gone.
	for _, offset := range p.rolls {
		if err := vfs.SyncFile(l.fs, l.snapshotPath(offset)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if p.grew {
		// Its own rename, because a roll may be writing a snapshot of the same name.
		if err := vfs.WriteAtomic(l.fs, l.snapshotPath(p.IndexedOffset), encodeSnapshot(p.producers)); err != nil {
			return err
		}
	} else if len(p.indexes) > 0 {
		if err := l.fs.SyncDir(l.dir); err != nil {
			return err
		}
	}
	return vfs.WriteAtomic(l.fs, l.checkpointPath(), encodeCheckpoint(p.checkpoint, p.epochs))
}

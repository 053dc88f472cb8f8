package log

import "errors"

// Isolation says how far a reader may see.
type Isolation int8

const (
	// ToEnd is for followers.
	ToEnd Isolation = iota
	// ToHighWatermark is read_uncommitted.
	ToHighWatermark
	// ToLastStable is read_committed.
	ToLastStable
)

// ReadRequest asks for the batches from the one that holds Offset.
type ReadRequest struct {
	Offset     int64
	MaxBytes   int
	AtLeastOne bool // return the first batch even if it exceeds MaxBytes
	Isolation  Isolation
	// SkipEmpty leaves out the batches that compaction has emptied.
	SkipEmpty bool
}

// ReadResult holds batches of one segment. The caller releases Region.
type ReadResult struct {
	Region  Region
	Offsets Offsets
	Aborted []Aborted // under ToLastStable, the aborted transactions that overlap Region
	Next    int64     // the offset to read from next
	More    bool      // there are visible batches from Next on
}

// Aborted names a transaction whose records a read_committed consumer skips.
type Aborted struct{ ProducerID, FirstOffset int64 }

// stretch is a run of batches in a segment, which its holder keeps open.
type stretch struct {
	segment  *segment
	file     *handle
	from, to boundary
}

// Read finds batches without reading them, except that bytes which this process
// neither wrote nor has seen are verified once. Damage is never served: the
// result ends before it, and a read that begins at it fails. Offsets is set even
// with an error.
func (l *Log) Read(r ReadRequest) (ReadResult, error) {
	if r.SkipEmpty && l.mayHoldEmpty() {
		return l.readSkippingEmpty(r)
	}
	return l.read(r)
}

func (l *Log) read(r ReadRequest) (ReadResult, error) {
	result, unverified, err := l.locate(r)
	if err != nil || unverified.segment == nil {
		return result, storageError(err)
	}
	s, from := unverified.segment, unverified.from
	sound, err := s.verify(unverified.file, from, unverified.to.position)

	l.mu.Lock()
	defer l.mu.Unlock()
	if stale := result.Region.stale(); stale != nil {
		sound, err = from, stale
	}
	l.report(s, err)
	if sound.position == from.position {
		result.Region.Release()
		return ReadResult{Offsets: result.Offsets, Next: r.Offset}, storageError(err)
	}
	s.markSound(from.position, sound.position)
	if err != nil {
		result.Region.length, result.Next, result.More = int(sound.position-from.position), sound.offset, true
	}
	return result, nil
}

// report logs the first damage found in a segment; readers would repeat it without end.
func (l *Log) report(s *segment, err error) {
	if damage, ok := errors.AsType[*DamageError](err); ok && !s.reported {
		s.reported = true
		l.logger.Error("the log is damaged", "file", damage.File, "position", damage.Position, "error", damage)
	}
}

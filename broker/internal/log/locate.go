package log

import (
	"cmp"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// view is what a read needs of the log at one instant, so that it goes to the disk without a lock and no append waits for it.
//
// Appends only add to what a view describes. All else that changes a file or takes it away, which is truncation,
// retention and compaction, first raises Log.rewrites under the lock. So what a view has found is true if that count
// still stands afterwards, and otherwise the read begins again.
type view struct {
	offsets               Offsets
	visible               int64 // the reader sees offsets below this
	rewrites, truncations uint64

	source  *segment // nil if there is nothing to read
	segment segment  // a copy of what source knows of its batches
	end     int64    // source's records lie below this
	recent  []boundary
	aborts  []abortIndex // under ToLastStable, the transaction indexes from the read's offset on
}

// abortIndex is a copy of a segment's transaction index.
type abortIndex struct {
	index
	source *segment
}

// look takes a view of the segment that holds from.
func (l *Log) look(v *view, r ReadRequest, from int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	*v = view{offsets: l.offsets(), rewrites: l.rewrites.Load(), truncations: l.truncations.Load()}
	if l.failed != nil {
		return l.failed
	}
	if r.Offset < l.start || r.Offset > l.end {
		return refuse(kerr.OffsetOutOfRange, "offset %d is outside the log, which runs from %d to %d", r.Offset, l.start, l.end)
	}
	v.visible = [...]int64{ToEnd: l.end, ToHighWatermark: l.highWatermark, ToLastStable: v.offsets.LastStable}[r.Isolation]
	if from >= v.visible {
		return nil
	}
	i := l.segmentAt(from)
	s := l.segments[i]
	v.source, v.end = s, l.segmentEnd(i)
	v.segment = segment{path: s.path, base: s.base, size: s.size, offsetIndex: s.offsetIndex, freshFrom: s.freshFrom, checked: s.checked}
	if s == l.active() {
		v.recent = l.recent
	}
	if r.Isolation == ToLastStable {
		v.aborts = l.abortIndexes(r.Offset)
	}
	return nil
}

func (l *Log) abortIndexes(from int64) (indexes []abortIndex) {
	for _, s := range l.segments[l.segmentAt(from):] {
		if s.txnIndex.count() > 0 {
			indexes = append(indexes, abortIndex{s.txnIndex, s})
		}
	}
	return indexes
}

// locate finds the batches that r asks for, and returns them as a stretch too unless they are known to be sound.
func (l *Log) locate(r ReadRequest) (result ReadResult, unverified stretch, err error) {
	var v view
	var rebuildErr error
	for from, rebuilt := r.Offset, false; ; {
		err = l.look(&v, r, from)
		result = ReadResult{Offsets: v.offsets, Next: r.Offset}
		if err != nil || v.source == nil {
			return result, stretch{}, err
		}
		if r.MaxBytes <= 0 && !r.AtLeastOne { // a response that is full asks only whether there is more
			result.More = true
			return result, stretch{}, nil
		}
		found := v.find(r, rebuilt)
		if l.rewrites.Load() != v.rewrites {
			found.file.release()
			from, rebuilt = r.Offset, false
			continue
		}
		if found.err != nil {
			l.lockAndReport(found.faulty, found.err)
		}
		if found.to.position > found.from.position {
			result.Region = Region{
				log: l, segment: v.source, file: found.file, truncations: v.truncations,
				position: found.from.position, length: int(found.to.position - found.from.position),
			}
			result.Aborted, result.Next, result.More = found.aborted, found.to.offset, found.to.offset < v.visible
			if !v.segment.isSound(found.from.position, found.to.position) {
				unverified = found.stretch
			}
			return result, unverified, nil // if it stopped at damage, the next read says so
		}
		found.file.release()
		switch {
		case found.badIndex && !rebuilt:
			rebuilt, rebuildErr = l.mendIndexes(&v)
		case found.badIndex:
			return result, stretch{}, cmp.Or(rebuildErr, found.err)
		case found.exhausted:
			l.reportGap(&v, found.from.offset)
			from, rebuilt = v.end, false
		default:
			result.More = found.tooLarge
			return result, stretch{}, found.err
		}
	}
}

// finding is what a view holds for a read. The stretch is empty if it holds nothing, and the rest then says why.
type finding struct {
	stretch
	aborted []Aborted

	exhausted bool // the segment ends before the offset
	tooLarge  bool // the first batch exceeds the read's limit
	badIndex  bool // the offset index does not match the segment
	err       error
	faulty    *segment // where err arose
}

// find makes do with a wrong index, as far as it can, if a rebuild has been tried.
func (v *view) find(r ReadRequest, rebuilt bool) (f finding) {
	f.segment, f.faulty = v.source, v.source
	f.file, f.err = v.source.acquire()
	if f.err != nil {
		return f
	}
	v.findBatches(r, rebuilt, &f)
	f.badIndex = errors.Is(f.err, errBadIndex)
	if f.to.position == f.from.position {
		return f
	}
	faulty, err := eachAborted(v.aborts, r.Offset, f.to.offset, func(txn abortedTxn) {
		f.aborted = append(f.aborted, Aborted{txn.producerID, txn.first})
	})
	if err != nil {
		f.to, f.faulty, f.err = f.from, faulty, err
	}
	return f
}

func (v *view) findBatches(r ReadRequest, rebuilt bool, f *finding) {
	f.from, f.err = v.seek(f.file, r.Offset, anywhere)
	f.to = f.from
	f.exhausted = f.err == nil && f.from.position == v.segment.size
	if f.err != nil || f.exhausted {
		return
	}
	to, err := v.seek(f.file, min(v.visible, v.end), f.from.position+int64(max(0, r.MaxBytes)))
	if errors.Is(err, errBadIndex) && !rebuilt {
		f.err = err
		return
	}
	if to.position > f.from.position {
		f.to, f.err = to, err
		return
	}
	to, f.err = v.segment.endOfBatch(f.file, f.from)
	switch {
	case f.err != nil:
	case to.offset > v.end: // no CRC covers its base offset
		f.err = &DamageError{File: v.segment.path, Position: f.from.position, Cause: errOffsetOrder}
	case to.offset > v.visible:
	case !r.AtLeastOne && to.position-f.from.position > int64(r.MaxBytes):
		f.tooLarge = true
	default:
		f.to = to
	}
}

func (v *view) seek(h *handle, offset, position int64) (boundary, error) {
	if found, ok := seekRecent(v.recent, offset, position); ok {
		return found, nil
	}
	return v.segment.seek(h, offset, position)
}

// mendIndexes rebuilds the indexes of a view's segment, unless that has gone or another read has been quicker.
func (l *Log) mendIndexes(v *view) (tried bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil || l.rewrites.Load() != v.rewrites {
		return false, nil
	}
	h, err := v.source.acquire()
	if err != nil {
		return true, err
	}
	defer h.release()
	err = l.rebuildIndexes(v.source, h)
	l.report(v.source, err)
	return true, err
}

func (l *Log) lockAndReport(s *segment, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.report(s, err)
}

// reportGap logs offsets missing after a view's segment, unless compaction explains them.
func (l *Log) reportGap(v *view, end int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := v.source; end < v.end && v.end > l.cleaning.CleanedTo && !l.config.Load().Compact && !s.reported {
		s.reported = true
		l.logger.Error("records are missing after the end of a segment, and readers skip them",
			"file", s.path, "position", s.size, "from_offset", end, "to_offset", v.end)
	}
}

// eachAborted visits the aborted transactions that overlap the offsets from up to to. An error comes with its segment.
func eachAborted(indexes []abortIndex, from, to int64, visit func(abortedTxn)) (*segment, error) {
	const entriesPerRead = 128
	for _, x := range indexes {
		n, _, err := x.search(func(e []byte) bool { return txnEntry(e).marker() < from })
		for err == nil && n < x.count() {
			var entries []byte
			entries, err = x.read(n, min(n+entriesPerRead, x.count()))
			for ; err == nil && len(entries) > 0; n, entries = n+1, entries[x.width:] {
				txn, ok := txnEntry(entries).decode()
				if !ok {
					err = &DamageError{File: x.path, Position: int64(n * x.width), Cause: errors.New("it holds no aborted transaction")}
					break
				}
				if txn.first < to {
					visit(txn)
				}
				if txn.stableAfter >= to {
					return nil, nil // every transaction that began below to had ended by then
				}
			}
		}
		if err != nil {
			return x.source, err
		}
	}
	return nil, nil
}

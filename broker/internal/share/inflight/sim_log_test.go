package inflight

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// record names a record whatever its offset holds in other logs.
type record struct {
	epoch  int32
	offset int64
}

type simBatch struct {
	header wire.Batch
	epoch  int32
	// abortedFrom is the first offset of the batch's transaction if that was aborted, and otherwise -1.
	abortedFrom int64
}

func (b simBatch) deliverable() bool { return b.abortedFrom < 0 && !b.header.Control() }

// simLog is one replica's log, all of it below the high watermark.
type simLog struct {
	start, end int64
	batches    []simBatch
	epochs     []Epoch
}

func (l *simLog) append(count int32, attributes int16, producer, abortedFrom int64) {
	header := wire.BatchHeader{LastOffsetDelta: count - 1, Attributes: attributes, ProducerID: producer}
	batch := wire.BuildBatch(header, []wire.Record{{}})
	batch.SetBaseOffset(l.end)
	l.batches = append(l.batches, simBatch{batch, l.epochs[len(l.epochs)-1].Number, abortedFrom})
	l.end += int64(count)
}

// write appends a plain batch, or a whole transaction with another producer's batch in its middle.
func (l *simLog) write(random *rand.Rand) {
	count := 1 + random.Int32N(12)
	if random.IntN(4) > 0 {
		l.append(count, 0, -1, -1)
		return
	}
	producer, abortedFrom := random.Int64N(2), int64(-1)
	if random.IntN(2) == 0 {
		abortedFrom = l.end
	}
	l.append(count, wire.AttrTransactional, producer, abortedFrom)
	l.append(2, 0, -1, -1)
	l.append(1, wire.AttrTransactional, producer, abortedFrom)
	l.append(1, wire.AttrTransactional|wire.AttrControl, producer, abortedFrom)
}

// compact removes a batch that is neither a marker nor the last.
func (l *simLog) compact(random *rand.Rand) {
	if i := random.IntN(len(l.batches) + 1); i < len(l.batches)-1 && !l.batches[i].header.Control() {
		l.batches = slices.Delete(l.batches, i, i+1)
	}
}

func (l *simLog) advanceStart(offset int64) {
	l.start = max(l.start, min(offset, l.end))
	l.batches = slices.DeleteFunc(l.batches, func(b simBatch) bool { return b.header.LastOffset() < l.start })
	for len(l.epochs) > 1 && l.epochs[1].First <= l.start {
		l.epochs = l.epochs[1:]
	}
	l.epochs[0].First = max(l.epochs[0].First, l.start)
}

// elect returns the log of a new leader that has copied the first n batches, or a few more to end a transaction.
func (l *simLog) elect(epoch int32, n int) *simLog {
	for n < len(l.batches) && slices.ContainsFunc(l.batches[n:min(n+3, len(l.batches))], func(b simBatch) bool { return b.header.Control() }) {
		n++
	}
	next := &simLog{start: l.start, end: l.end, batches: slices.Clone(l.batches[:n])}
	if n < len(l.batches) {
		next.end = max(l.start, l.batches[n].header.BaseOffset())
	}
	for _, e := range l.epochs {
		if e.First < next.end {
			next.epochs = append(next.epochs, Epoch{e.Number, e.First, min(e.End, next.end)})
		}
	}
	next.epochs = append(next.epochs, Epoch{epoch, next.end, math.MaxInt64})
	return next
}

// read returns at most n batches from an offset on.
func (l *simLog) read(from int64, n int) (read Read, batches []simBatch) {
	first := slices.IndexFunc(l.batches, func(b simBatch) bool { return b.header.LastOffset() >= from })
	if first < 0 {
		return read, nil
	}
	batches = slices.Clone(l.batches[first:min(first+n, len(l.batches))])
	for _, b := range l.batches[first:] {
		if b.header.Control() && b.abortedFrom >= 0 && b.abortedFrom <= batches[len(batches)-1].header.LastOffset() {
			read.Aborted = append(read.Aborted, Aborted{b.header.ProducerID(), b.abortedFrom})
		}
	}
	read.From = from
	read.Headers = func(visit func(wire.Batch) bool) {
		for _, b := range batches {
			if !visit(b.header) {
				return
			}
		}
	}
	return read, batches
}

// records lists those that a group has to get.
func (l *simLog) records() (all []record) {
	for _, b := range l.batches {
		for offset := max(l.start, b.header.BaseOffset()); offset <= b.header.LastOffset() && b.deliverable(); offset++ {
			all = append(all, record{b.epoch, offset})
		}
	}
	return all
}

func (l *simLog) epochAt(offset int64) int32 {
	for _, e := range l.epochs {
		if offset < e.End {
			return e.Number
		}
	}
	return -1
}

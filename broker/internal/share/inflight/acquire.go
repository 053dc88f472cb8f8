package inflight

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// maxOvershoot bounds how far the window may pass MaxLocks so as to end with a whole batch.
const maxOvershoot = 10_000

// Request is a member's wish for records.
type Request struct {
	// MaxRecords may be passed to end with a whole batch, unless Exact is set.
	MaxRecords int64
	Exact      bool
	// BatchSize is the length from which an acquired range takes in no further batch.
	BatchSize int64
}

// Read is what the log holds from the offset that Next gave.
type Read struct {
	From    int64
	Headers iter.Seq[wire.Batch]
	// Aborted lists the aborted transactions among those batches, for a group that reads only committed records.
	Aborted []Aborted
}

// Aborted names a transaction by its producer and its first offset.
type Aborted struct{ ProducerID, FirstOffset int64 }

// Acquired is a range of offsets that a member gets.
type Acquired struct {
	First, Last int64
	Deliveries  int16
}

// Acquisition is what a member gets from one Read.
type Acquisition struct {
	Ranges  []Acquired
	Records int64
	// From and To bound the bytes of the Read that hold those records.
	From, To int
}

// Reserve sets available records aside for a fetch, until Deliver or TakeBack. On its way it marks as done whatever
// no member is to see: gaps that compaction left, transactions' markers, and aborted records.
func (w *Window) Reserve(config Config, request Request, read Read) (got Acquisition) {
	defer w.tidy()
	transactions := newAbortFilter(read.Aborted)
	next, position := read.From, 0
	for header := range read.Headers {
		first, last := max(next, header.BaseOffset()), header.LastOffset()
		w.archive(next, first-1)
		next, position = last+1, position+header.Size()
		if transactions.aborted(header) || header.Control() || header.Count() == 0 {
			w.archive(first, last)
			continue
		}
		w.takeIn(last, config, request.Exact)
		before := got.Records
		more := w.reserveBatch(&got, first, last, config, request)
		switch {
		case got.Records > before && before == 0:
			got.From, got.To = position-header.Size(), position
		case got.Records > before:
			got.To = position
		case before > 0:
			return got // going on would send this batch for nothing
		}
		if !more || w.end <= last || got.Records >= request.MaxRecords {
			return got
		}
	}
	return got
}

// takeIn extends the window towards last, as far as there is room.
func (w *Window) takeIn(last int64, config Config, exact bool) {
	w.advance()
	limit := w.start + config.MaxLocks
	if w.end >= limit {
		return
	}
	if !exact {
		limit += maxOvershoot
	}
	w.extend(min(last, limit-1), condition{})
}

// reserveBatch reserves the available offsets of one batch, and reports whether the acquisition may go on.
func (w *Window) reserveBatch(got *Acquisition, first, last int64, config Config, request Request) bool {
	for offset := max(first, w.start); offset <= last && offset < w.end; {
		r := w.runs[w.find(offset)]
		from, n := offset, min(r.last, last)-offset+1
		offset += n
		if r.state != available {
			continue
		}
		portion, suspect := portionOf(last-first+1, r.deliveries, config.DeliveryLimit)
		if suspect && got.Records > 0 {
			return false
		}
		n = min(n, portion)
		if request.Exact {
			n = min(n, request.MaxRecords-got.Records)
		}
		w.isolate(from, from+n-1)[0].state = reserved
		got.add(Acquired{from, from + n - 1, r.deliveries + 1}, request.BatchSize)
		if suspect || request.Exact && got.Records == request.MaxRecords {
			return false
		}
	}
	return true
}

// portionOf says how many of the records that are left of a batch may go out together. Those that have used half of their deliveries are
// suspect: they go in ever smaller portions, and the last time alone, so that one that kills its consumer does not use
// up the deliveries of its neighbours.
func portionOf(batch int64, deliveries, limit int16) (portion int64, suspect bool) {
	threshold := max(2, (limit+1)/2)
	switch {
	case deliveries < threshold:
		return batch, false
	case deliveries >= limit-1:
		return 1, true
	}
	return max(1, batch>>(deliveries-threshold+1)), true
}

func (a *Acquisition) add(next Acquired, batchSize int64) {
	a.Records += next.Last - next.First + 1
	if n := len(a.Ranges); n > 0 {
		last := &a.Ranges[n-1]
		if last.Last+1 == next.First && last.Deliveries == next.Deliveries && next.First-last.First < batchSize {
			last.Last = next.Last
			return
		}
	}
	a.Ranges = append(a.Ranges, next)
}

// Deliver locks reserved records for the member that is about to hear of them.
func (w *Window) Deliver(now time.Time, config Config, member string, ranges []Acquired) {
	for _, r := range ranges {
		w.set(r.First, r.Last, condition{state: acquired, deliveries: r.Deliveries, member: member, deadline: now.Add(config.LockDuration)})
	}
	w.tidy()
}

// TakeBack makes reserved records available again.
func (w *Window) TakeBack(ranges []Acquired) {
	for _, r := range ranges {
		w.set(r.First, r.Last, condition{deliveries: r.Deliveries - 1})
	}
	w.tidy()
}

// Recall is TakeBack for delivered records whose response did not reach the member.
func (w *Window) Recall(member string, ranges []Acquired) {
	for _, r := range ranges {
		runs := w.isolate(r.First, r.Last)
		for i := range runs {
			if runs[i].heldBy(member) && runs[i].deliveries == r.Deliveries {
				runs[i].condition = condition{deliveries: r.Deliveries - 1}
			}
		}
	}
	w.tidy()
}

func (w *Window) set(first, last int64, c condition) {
	runs := w.isolate(first, last)
	for i := range runs {
		runs[i].condition = c
	}
}

// abortFilter follows aborted transactions through a log's batches.
type abortFilter struct {
	ahead []Aborted      // by first offset
	open  map[int64]bool // by producer ID
}

func newAbortFilter(aborted []Aborted) abortFilter {
	if len(aborted) == 0 {
		return abortFilter{}
	}
	slices.SortFunc(aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return abortFilter{ahead: aborted, open: map[int64]bool{}}
}

// aborted must see every batch, in order.
func (f *abortFilter) aborted(header wire.Batch) bool {
	for len(f.ahead) > 0 && f.ahead[0].FirstOffset <= header.LastOffset() {
		f.open[f.ahead[0].ProducerID] = true
		f.ahead = f.ahead[1:]
	}
	if header.Control() {
		delete(f.open, header.ProducerID())
	}
	return header.Transactional() && f.open[header.ProducerID()]
}

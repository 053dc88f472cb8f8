package inflight

import (
	"slices"
	"sort"
	"time"
)

// Config holds the settings of a share group that a Window obeys.
type Config struct {
	LockDuration  time.Duration
	DeliveryLimit int16
	MaxLocks      int64
}

// Window holds the records in flight: those from the start offset up to the first that no fetch has reached.
//
//	state      the record                            next
//	available  goes to the next member that asks     reserved; done if the log has it no longer
//	reserved   waits for its fetch to be saved       acquired if the response goes out, otherwise available
//	acquired   is locked by one member, for a time   done if accepted or rejected; available if released or timed out,
//	                                                 but done if that was its last delivery
//	done       is never delivered again              none
//
// Invariants:
//   - The runs cover the window without gaps, in order. Between calls the first is not done, so the start offset
//     passes only records that are done.
//   - An offset becomes done without a delivery only if the log shows that it holds nothing to deliver.
//   - Only the fetch that reserved a record changes it, so a slow coordinator uses up no deliveries.
//   - The window takes in no further batch once it is MaxLocks long.
//
// Example, with a delivery limit of 2:
//
//	                         start  runs
//	A acquires 0-9           0      0-9 A
//	B acquires 10-19         0      0-9 A, 10-19 B
//	B accepts all            0      0-9 A, 10-19 done
//	A accepts 0-7, and dies  8      8-9 available, 10-19 done
//	B acquires 8-9           8      8-9 B, 10-19 done
//	B's lock times out       20
type Window struct {
	start, end int64
	runs       []run
	log        []Epoch
	tally      Tally
}

type recordState int8

const (
	available recordState = iota
	reserved
	acquired
	done
)

// run is a stretch of offsets that are all in the same condition.
type run struct {
	first, last int64
	condition
}

type condition struct {
	state      recordState
	deliveries int16
	// These are set while the state is acquired. Only then has the delivery been counted.
	member   string
	deadline time.Time
}

func (r *run) length() int64 { return r.last - r.first + 1 }

func (r *run) heldBy(member string) bool { return r.state == acquired && r.member == member }

// Tally counts what has happened to records.
type Tally struct {
	Accepted, Released, Rejected, Renewed, TimedOut int64
	// Exhausted records used up their deliveries. Removed offsets fell below the log's start before they were done.
	Exhausted, Removed int64
}

// Restore returns the window for a leader whose log has the given epochs, oldest first. It also returns the offset
// from which that log differs from the one that s was made from, or Unset.
func Restore(s State, log []Epoch) (w *Window, diverged int64) {
	w, diverged = &Window{start: s.Start, log: log}, Unset
	if n := len(s.Epochs); n > 0 {
		agreed := max(agreement(s.Epochs, log), log[0].First) // before that there is nothing to differ
		if agreed < s.Epochs[n-1].End {
			w.start, diverged = min(s.Start, agreed), agreed
		}
	}
	w.end = w.start
	for _, r := range s.Ranges {
		if diverged != Unset {
			r.Last = min(r.Last, diverged-1)
		}
		if r.Last < r.First {
			break
		}
		w.extend(r.First-1, condition{})
		if r.Done {
			w.extend(r.Last, condition{state: done})
		} else {
			w.extend(r.Last, condition{deliveries: r.Deliveries})
		}
	}
	w.tidy()
	return w, diverged
}

// State returns what must outlive the leader. A delivery counts there only once it has ended, so that the loss of
// leaders cannot use up the deliveries of a record that no member has seen.
func (w *Window) State() State {
	s, end := State{Start: w.start}, w.start
	for _, r := range w.runs {
		next := Range{First: r.first, Last: r.last, Done: r.state == done, Deliveries: r.deliveries}
		if r.state == acquired {
			next.Deliveries--
		}
		if next.Done || next.Deliveries > 0 {
			s.Ranges, end = append(s.Ranges, next), r.last+1
		}
	}
	s.Epochs = epochsUpTo(w.log, end)
	return s
}

// TakeTally returns what has happened since the last call.
func (w *Window) TakeTally() Tally {
	tally := w.tally
	w.tally = Tally{}
	return tally
}

// Next returns the offset to read from for the next acquisition. It reports false if the window is full.
func (w *Window) Next(config Config) (offset int64, ok bool) {
	for i := range w.runs {
		if w.runs[i].state == available {
			return w.runs[i].first, true
		}
	}
	return w.end, w.end-w.start < config.MaxLocks
}

// Deadline returns when the first lock times out, or zero if there is none.
func (w *Window) Deadline() (first time.Time) {
	for i := range w.runs {
		if r := &w.runs[i]; r.state == acquired && (first.IsZero() || r.deadline.Before(first)) {
			first = r.deadline
		}
	}
	return first
}

// Locked reports whether any record is reserved or acquired.
func (w *Window) Locked() bool {
	return slices.ContainsFunc(w.runs, func(r run) bool { return r.state == reserved || r.state == acquired })
}

// Expire ends the locks whose time has come, and reports whether there were any.
func (w *Window) Expire(now time.Time, config Config) bool {
	n := w.releaseIf(config, func(r *run) bool { return r.state == acquired && !r.deadline.After(now) })
	w.tally.TimedOut += n
	return n > 0
}

// ReleaseAll ends a member's locks, and reports whether there were any.
func (w *Window) ReleaseAll(member string, config Config) bool {
	n := w.releaseIf(config, func(r *run) bool { return r.heldBy(member) })
	w.tally.Released += n
	return n > 0
}

func (w *Window) releaseIf(config Config, picks func(*run) bool) (n int64) {
	for i := range w.runs {
		if r := &w.runs[i]; picks(r) {
			n += r.length()
			w.release(r, config)
		}
	}
	if n > 0 {
		w.tidy()
	}
	return n
}

func (w *Window) release(r *run, config Config) {
	if r.deliveries < config.DeliveryLimit {
		r.condition = condition{deliveries: r.deliveries}
		return
	}
	r.condition = condition{state: done}
	w.tally.Exhausted += r.length()
}

// FollowLogStart gives up the offsets below the log's start. Those that are locked may still be acknowledged.
func (w *Window) FollowLogStart(logStart int64) {
	w.tally.Removed += w.archive(w.start, logStart-1)
	w.tidy()
}

// archive marks offsets that have nothing to deliver as done, unless they are locked, and returns how many it marked.
// first is not past the window's end.
func (w *Window) archive(first, last int64) (n int64) {
	runs := w.isolate(first, last)
	for i := range runs {
		if runs[i].state == available {
			n += runs[i].length()
			runs[i].condition = condition{state: done}
		}
	}
	n += max(0, last+1-w.end)
	w.extend(last, condition{state: done})
	return n
}

// extend makes the window reach last, if it does not.
func (w *Window) extend(last int64, c condition) {
	if last >= w.end {
		w.runs = append(w.runs, run{w.end, last, c})
		w.end = last + 1
	}
}

// isolate returns the runs from first to last, which it splits off their neighbours. They are valid until the next split.
func (w *Window) isolate(first, last int64) []run {
	if last < first {
		return nil
	}
	from := w.split(first)
	to := w.split(last + 1)
	return w.runs[from:to]
}

// split sees to it that no run holds both offset and the one before, and returns the index of the first run from offset on.
func (w *Window) split(offset int64) int {
	i := w.find(offset)
	if i == len(w.runs) || w.runs[i].first >= offset {
		return i
	}
	w.runs = slices.Insert(w.runs, i, w.runs[i])
	w.runs[i].last, w.runs[i+1].first = offset-1, offset
	return i + 1
}

// find returns the index of the first run that reaches offset.
func (w *Window) find(offset int64) int {
	return sort.Search(len(w.runs), func(i int) bool { return w.runs[i].last >= offset })
}

// advance moves the start offset past the runs that are done.
func (w *Window) advance() {
	n := 0
	for n < len(w.runs) && w.runs[n].state == done {
		w.start = w.runs[n].last + 1
		n++
	}
	w.runs = slices.Delete(w.runs, 0, n)
}

// tidy advances, and joins neighbours that are alike.
func (w *Window) tidy() {
	w.advance()
	joined := w.runs[:0]
	for _, r := range w.runs {
		if n := len(joined); n > 0 && joined[n-1].condition == r.condition {
			joined[n-1].last = r.last
		} else {
			joined = append(joined, r)
		}
	}
	clear(w.runs[len(joined):])
	w.runs = joined
}

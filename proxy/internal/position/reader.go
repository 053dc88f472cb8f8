package position

import (
	"math"
	"slices"
	"time"
)

const (
	noOffset = -1
	noEnd    = math.MaxInt64
	// maxEach bounds a reader's starts, ranges and holds. Consumers that share a client ID and a partition need one each.
	maxEach = 64
)

// reader is what a Ledger knows of one client on one partition.
type reader struct {
	starts []start
	// latest has the starts that were the partition's end. They are kept apart, since clients also ask for those to show their lag.
	latest []int64
	ranges []*readRange
	holds  []*hold
	epochs []int32 // the leader epochs that came with its starts and records

	// shared says that several consumers have been seen to read the partition under this client ID.
	shared bool
	asker  *Session // that fetched last

	// reset says what becomes of a request for the latest offset, since resetGroup was given no usable one at resetAt.
	reset      Reset
	resetGroup string
	resetAt    time.Time
	guessed    int64 // the latest offset, as it was told under ResetHeld; 0 if it was not

	// leftAt is the lowest offset that it was fetching from the other cluster at the switch, or noOffset.
	leftAt int64
	// kept says that a member has rejoined without asking for its offset. Java does so if it loses its membership in the
	// middle of a rebalance, and kafka-python 2 always. It is taken off the partition for one generation.
	kept bool
	seen time.Time
}

// start is an offset that the active cluster gave a client. group is set if it was that group's committed offset.
type start struct {
	offset int64
	group  string
}

// readRange is the positions that one connection may have reached, both ends included.
type readRange struct {
	from, to int64
	asked    int64    // in its last fetch
	session  *Session // nil if that was in an earlier run, or under an earlier decision
	restored bool     // it began in an earlier run
}

func (r *readRange) has(offset int64) bool { return r.from <= offset && offset <= r.to }

// stoppedAt reports whether an offset lies within the last response.
func (r *readRange) stoppedAt(offset int64) bool {
	return r.to != noEnd && r.asked <= offset && offset <= r.to
}

func (r *readRange) open() bool { return r.session != nil && !r.session.closed }

// inherit takes over from the reader of the decision before.
func (r *reader) inherit(old *reader, moved bool) {
	r.shared = old.shared
	if !moved {
		r.leftAt = old.leftAt
		for _, each := range old.ranges {
			r.ranges = append(r.ranges, &readRange{from: each.from, to: each.to, asked: each.asked, restored: true})
		}
		for _, h := range old.holds {
			r.holds = append(r.holds, h.save().restore())
		}
		return
	}
	for _, each := range old.ranges {
		if r.leftAt == noOffset || each.asked < r.leftAt {
			r.leftAt = each.asked
		}
	}
	// A consumer that was held for all of its time on the other cluster is back where its position came from.
	if old.leftAt != noOffset && len(old.ranges) == 0 && len(old.starts) == 0 {
		for _, h := range old.holds {
			if h.offset >= old.leftAt && h.group == "" {
				r.addStart(start{offset: h.offset})
			}
		}
	}
}

func (r *reader) addStart(s start) { r.starts = appendBounded(r.starts, s) }

// addEpochs takes a reader that may be nil, since a full table keeps none.
func (r *reader) addEpochs(epochs ...int32) {
	if r == nil {
		return
	}
	for _, epoch := range epochs {
		r.epochs = appendBounded(r.epochs, epoch)
	}
}

func (r *reader) startsAt(offset int64) bool {
	return offset == 0 || slices.ContainsFunc(r.starts, func(s start) bool { return s.offset == offset })
}

func (r *reader) hasStartOf(group string) bool {
	return r.resetGroup == group || slices.ContainsFunc(r.starts, func(s start) bool { return s.group == group })
}

// addRange makes room at the cost of a connection that has closed, if there is one.
func (r *reader) addRange(added *readRange) {
	if len(r.ranges) >= maxEach {
		oldest := max(slices.IndexFunc(r.ranges, func(each *readRange) bool { return !each.open() }), 0)
		r.ranges = slices.Delete(r.ranges, oldest, oldest+1)
	}
	r.ranges = append(r.ranges, added)
}

func (r *reader) holdAt(offset int64) *hold {
	if i := slices.IndexFunc(r.holds, func(h *hold) bool { return h.offset == offset }); i >= 0 {
		return r.holds[i]
	}
	return nil
}

// appendBounded makes item the newest of at most maxEach distinct ones.
func appendBounded[T comparable](items []T, item T) []T {
	items = slices.DeleteFunc(items, func(each T) bool { return each == item })
	if len(items) >= maxEach {
		items = slices.Delete(items, 0, 1)
	}
	return append(items, item)
}

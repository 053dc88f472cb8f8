package history

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// switches are the moves between two clusters, in their order. They do not overlap.
type switches []move

type move struct {
	began, ended time.Duration
	forced       bool
}

func (s *switches) add(e *Event) {
	switch e.Kind {
	case Switching:
		*s = append(*s, move{began: e.At, ended: math.MaxInt64})
	case Forced:
		(*s)[len(*s)-1].forced = true
	case Switched:
		(*s)[len(*s)-1].ended = e.At
	}
}

// during returns those that were under way at some time from one event to another, or to the end if that is nil.
func (s switches) during(from, to *Event) switches {
	first, _ := slices.BinarySearchFunc(s, from.At, func(m move, at time.Duration) int { return cmp.Compare(m.ended, at) })
	last := first
	for last < len(s) && (to == nil || s[last].began <= to.At) {
		last++
	}
	return s[first:last]
}

func (s switches) between(from, to *Event) bool { return len(s.during(from, to)) > 0 }

func (s switches) forcedBetween(from, to *Event) bool {
	return slices.ContainsFunc(s.during(from, to), func(m move) bool { return m.forced })
}

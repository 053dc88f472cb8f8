package position

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxShareRanges bounds the ranges of one member in one partition. The oldest go first.
	maxShareRanges = 4096
	// forgetShareHolderAfter is how long a member's ranges outlast its last delivery.
	forgetShareHolderAfter = 24 * time.Hour
)

// ShareLocks keeps a share group's acknowledgements from landing on the wrong cluster. A member keeps its ID across a switch,
// and may acknowledge an offset from before it while it holds that offset here, where it is another record. So this notes
// under which decision each unacknowledged offset was served. The zero value is ready, and safe for concurrent use.
type ShareLocks struct {
	mu      sync.Mutex
	holders map[ShareHolder]*shareRanges
	swept   time.Time
}

// ShareHolder is a member of a share group in one partition. Topic is the ID that clients are shown.
type ShareHolder struct {
	Principal, Group, MemberID string
	Topic                      [16]byte
	Partition                  int32
}

// ShareRange is a range of offsets under a decision.
type ShareRange struct{ Decision, First, Last int64 }

func (r ShareRange) overlaps(other ShareRange) bool {
	return r.First <= other.Last && other.First <= r.Last
}

type shareRanges struct {
	ranges []ShareRange
	seen   time.Time
}

func (h *shareRanges) remove(gone ShareRange, ofAnyDecision bool) {
	var rest []ShareRange
	h.ranges = slices.DeleteFunc(h.ranges, func(r ShareRange) bool {
		if !r.overlaps(gone) || r.Decision != gone.Decision && !ofAnyDecision {
			return false
		}
		if r.First < gone.First {
			rest = append(rest, ShareRange{r.Decision, r.First, gone.First - 1})
		}
		if r.Last > gone.Last {
			rest = append(rest, ShareRange{r.Decision, gone.Last + 1, r.Last})
		}
		return true
	})
	h.ranges = append(h.ranges, rest...)
	h.ranges = h.ranges[max(len(h.ranges)-maxShareRanges, 0):]
}

// Served notes a range that a member has acquired.
func (s *ShareLocks) Served(now time.Time, holder ShareHolder, served ShareRange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Sub(s.swept) > time.Minute {
		s.swept = now
		maps.DeleteFunc(s.holders, func(_ ShareHolder, h *shareRanges) bool {
			return len(h.ranges) == 0 || now.Sub(h.seen) > forgetShareHolderAfter
		})
	}
	if s.holders == nil {
		s.holders = map[ShareHolder]*shareRanges{}
	}
	h := s.holders[holder]
	if h == nil {
		if len(s.holders) >= maxEntries {
			return
		}
		h = &shareRanges{}
		s.holders[holder] = h
	}
	h.remove(served, false)
	h.ranges, h.seen = append(h.ranges, served), now
}

// Foreign reports whether an acknowledgement may be about a record that was served under another decision.
func (s *ShareLocks) Foreign(holder ShareHolder, acknowledged ShareRange) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.holders[holder]
	return h != nil && slices.ContainsFunc(h.ranges, func(r ShareRange) bool { return r.Decision != acknowledged.Decision && r.overlaps(acknowledged) })
}

// Acknowledged forgets a range that its member is done with.
func (s *ShareLocks) Acknowledged(holder ShareHolder, acknowledged ShareRange) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.holders[holder]; h != nil {
		h.remove(acknowledged, true)
	}
}

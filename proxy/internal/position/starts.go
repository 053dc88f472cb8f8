package position

import (
	"slices"
	"time"
)

const (
	// resetWithin is how long after learning that it has no usable offset a client is expected to ask for one.
	resetWithin = 10 * time.Minute
	// lowerFor is how long after a switch a group's offset may be one that the mirror has written since the decision.
	lowerFor = 5 * time.Minute
)

// Reset is what becomes of auto.offset.reset=latest where a group has no usable offset.
type Reset int

// The kinds of Reset.
const (
	ResetAsAsked    Reset = iota
	ResetToEarliest       // the client is told the earliest offset instead
	ResetHeld             // the client is told the latest offset, and held there
)

// Committed notes that the active cluster has a group at an offset, and returns the offset to tell the client.
func (l *Ledger) Committed(now time.Time, client Client, group string, at Partition, offset int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A mirror that keeps offsets may have copied a commit without its records. What stands there now is Weir's.
	if end, ok := l.end(at); ok && now.Sub(l.switched) < lowerFor && !l.group(now, group).committed {
		offset = min(offset, end)
	}
	r := l.reader(now, client, at)
	r.addStart(start{offset, group})
	if r.resetGroup == group {
		r.reset, r.resetGroup, r.guessed = ResetAsAsked, "", 0
	}
	r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return h.group == group })
	l.unsaved = true
	return offset
}

// Uncommitted notes that a client has been told that its group has no offset in a partition.
func (l *Ledger) Uncommitted(now time.Time, client Client, group string, at Partition, reset Reset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.reader(now, client, at)
	// Of two groups with one client ID, the stricter counts.
	if reset >= r.resetNow(now) || r.resetGroup == group {
		r.reset, r.resetGroup, r.resetAt = reset, group, now
	}
	if reset != ResetAsAsked {
		r.latest = nil
	}
}

func (r *reader) resetNow(now time.Time) Reset {
	if now.Sub(r.resetAt) > resetWithin {
		return ResetAsAsked
	}
	return r.reset
}

// WantsEarliest reports whether a client that asks for a partition's latest offset is to be told its earliest.
func (l *Ledger) WantsEarliest(now time.Time, client Client, at Partition) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.readers[at][client]
	return r != nil && r.resetNow(now) == ResetToEarliest
}

// Listed notes an offset that ListOffsets gave a client.
func (l *Ledger) Listed(now time.Time, client Client, at Partition, offset int64, latest bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.reader(now, client, at)
	switch {
	case !latest:
		r.addStart(start{offset: offset})
	case r.resetNow(now) == ResetHeld:
		r.guessed = offset
	default:
		r.latest = appendBounded(r.latest, offset)
	}
}

// EndOfEpoch returns the offset to tell a client that checks its position for truncation, given the broker's.
// An epoch from the other cluster's log would move it to an arbitrary place, or have it reset to the latest offset.
// Such a client is told that nothing is amiss, or under same_offsets where the copy ended, and its fetch is judged.
func (l *Ledger) EndOfEpoch(now time.Time, client Client, at Partition, brokers int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.reader(now, client, at)
	if !l.checking(now) && len(r.holds) == 0 {
		return brokers
	}
	served := slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.to > each.from })
	if served && brokers >= 0 {
		return brokers
	}
	if end, ok := l.end(at); ok && !served && len(r.starts) == 0 && !l.trusts(now, client) {
		return end
	}
	return noEnd
}

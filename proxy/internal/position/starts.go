package position

import (
	"slices"
	"time"
)

// resetWithin is how long after learning that it has no usable offset a client is expected to ask for one.
const resetWithin = 10 * time.Minute

// Reset is what becomes of auto.offset.reset=latest where a group has no usable offset.
type Reset int

// The kinds of Reset.
const (
	ResetAsAsked    Reset = iota
	ResetToEarliest       // the client is told the earliest offset instead
	ResetHeld             // the client is told the latest offset, and held there
)

// Committed notes what the active cluster has of a group, and returns what to tell the client.
//
// A mirror may write a group's offset after the decision. Beyond where the partition ended then, that may lie past
// records which sidecars have written since. So only an offset that a sidecar has marked is believed there.
func (l *Ledger) Committed(now time.Time, client Client, group string, at Partition, stored GroupOffset) GroupOffset {
	l.mu.Lock()
	defer l.mu.Unlock()
	told, marked := stored.unmarked(l.decision.Number)
	released := l.trusts(client) || l.released[Release{Group: group}]
	if end, ok := l.endAtDecision(at); ok && told.Offset > end && !marked && !released {
		told = GroupOffset{Offset: end, Epoch: -1}
	}
	r := l.reader(now, client, at)
	r.addStart(start{told.Offset, group})
	r.addEpochs(told.Epoch) // Sarama commits it with every later offset
	if r.resetGroup == group {
		r.reset, r.resetGroup, r.guessed = ResetAsAsked, "", 0
	}
	r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return h.group == group })
	l.unsaved = true
	return told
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
	if !l.checking() {
		return brokers
	}
	served := slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.to > each.from })
	if served && brokers >= 0 {
		return brokers
	}
	if end, ok := l.end(at); ok && !served && len(r.starts) == 0 && !l.trusts(client) {
		return end
	}
	return noEnd
}

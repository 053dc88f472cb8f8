package position

import (
	"slices"
	"time"
)

// Commit is one partition of an OffsetCommit or a TxnOffsetCommit.
type Commit struct {
	Client   Client // a transaction's is the producer
	Group    string
	MemberID string // of a member that the Ledger Knows; empty for a consumer that assigns itself, and for a tool
	Partition
	Offset int64
	// Epoch is the leader epoch of the last record that was read. Clients that do not track it send -1 or 0.
	Epoch int32
}

// Outcome is what becomes of a Commit.
type Outcome int

// The kinds of Outcome.
const (
	Lands    Outcome = iota
	Waits            // its position is held, which a release may end
	Outdated         // nothing explains its position
)

// Commit decides whether a commit may go to the active cluster.
func (l *Ledger) Commit(now time.Time, c Commit) Outcome {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(now, c.Group)
	if m := l.members[memberKey{c.Group, c.MemberID}]; m != nil {
		c.Client = m.Client
	}
	return l.judge(g, c)
}

func (l *Ledger) judge(g *group, c Commit) Outcome {
	readers := l.readersBehind(c)
	trusted := l.trusts(c.Client)
	for _, r := range readers {
		h := r.holdAt(c.Offset)
		switch {
		case h != nil && h.group == c.Group:
			return Waits
		case r.startsAt(c.Offset):
			return Lands
		case c.Offset == r.guessed && c.Group == r.resetGroup && !trusted && !slices.Contains(g.inspectedBy, c.Client):
			return Waits
		case h != nil && h.confirmed() && !r.isFetching(c.Offset): // otherwise it may be another consumer's with this client ID
			return Waits
		}
	}
	if end, ok := l.end(c.Partition); trusted || c.Offset <= 0 || ok && c.Offset <= end {
		return Lands
	}
	for _, r := range readers {
		if r.hasReached(c) || slices.Contains(r.latest, c.Offset) && r.holdAt(c.Offset) == nil {
			return Lands
		}
	}
	if c.MemberID == "" && slices.Contains(g.inspectedBy, c.Client) {
		return Lands
	}
	return Outdated
}

// hasReached reports whether a range has a commit's offset, and the client has been told of its epoch. A range from an
// earlier run does not count for a member that has started afresh.
func (r *reader) hasReached(c Commit) bool {
	afresh := c.MemberID != "" && r.hasStartOf(c.Group)
	return slices.ContainsFunc(r.ranges, func(each *readRange) bool {
		if each.restored {
			return each.has(c.Offset) && !afresh
		}
		return each.has(c.Offset) && (c.Epoch <= 0 || slices.Contains(r.epochs, c.Epoch))
	})
}

func (r *reader) isFetching(offset int64) bool {
	return slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.asked == offset })
}

// readersBehind returns those whose position a commit may be. A producer may commit for a consumer that it does not name.
func (l *Ledger) readersBehind(c Commit) []*reader {
	if r := l.readers[c.Partition][c.Client]; r != nil {
		return []*reader{r}
	}
	if c.MemberID != "" {
		return nil
	}
	var ofGroup, ofNone []*reader
	for _, r := range l.readers[c.Partition] {
		switch {
		case r.hasStartOf(c.Group):
			ofGroup = append(ofGroup, r)
		case r.resetGroup == "" && !slices.ContainsFunc(r.starts, func(s start) bool { return s.group != "" }):
			ofNone = append(ofNone, r)
		}
	}
	if len(ofGroup) > 0 {
		return ofGroup
	}
	return ofNone
}

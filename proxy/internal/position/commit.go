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
	outcome := l.judge(now, g, c)
	g.committed = g.committed || outcome == Lands
	return outcome
}

func (l *Ledger) judge(now time.Time, g *group, c Commit) Outcome {
	readers := l.readersBehind(c)
	trusted := l.trusts(now, c.Client)
	for _, r := range readers {
		if r.startsAt(c.Offset) {
			return Lands
		}
	}
	for _, r := range readers {
		// A hold that is not confirmed may be that of another consumer with this client ID, on its way to rejoining.
		if h := r.holdAt(c.Offset); h != nil && (h.confirmed() || h.group != "") && !r.hasReached(c.Offset, true) {
			return Waits
		}
	}
	if end, ok := l.end(c.Partition); trusted || c.Offset <= 0 || ok && c.Offset <= end && !slices.ContainsFunc(readers, (*reader).isResetHeld) {
		return Lands
	}
	for _, r := range readers {
		if r.hasReached(c.Offset, false) || slices.Contains(r.latest, c.Offset) && r.holdAt(c.Offset) == nil {
			return Lands
		}
	}
	if c.MemberID == "" && slices.Contains(g.inspectedBy, c.Client) {
		return Lands
	}
	if slices.ContainsFunc(readers, (*reader).isResetHeld) {
		return Waits
	}
	return Outdated
}

func (r *reader) isResetHeld() bool { return r.reset == ResetHeld }

// hasReached reports whether a range has an offset. With exactly, a connection must be fetching from just there.
func (r *reader) hasReached(offset int64, exactly bool) bool {
	return slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.has(offset) && (!exactly || each.asked == offset) })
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

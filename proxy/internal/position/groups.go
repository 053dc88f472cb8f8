package position

import "time"

// group is what a Ledger knows of a group.
type group struct {
	// readElsewhere is set if it had members here under an earlier decision, or one came that had not joined in this run.
	readElsewhere bool
	isNew         bool // the other cluster is known to have had nothing of it
	inspectedBy   []Client
	former        []formerMember

	hold       *hold // of its join
	heldFor    Reason
	heldClient Client
	seen       time.Time
}

func (l *Ledger) group(now time.Time, name string) *group {
	g := l.groups[name]
	if g == nil {
		g = &group{}
		if len(l.groups) < maxEntries {
			l.groups[name], l.unsaved = g, true
		}
	}
	g.seen = now
	return g
}

// Presence is whether a cluster has any offset of a group.
type Presence int

// The kinds of Presence.
const (
	Unknown Presence = iota // the cluster did not say
	Absent
	Present
)

// Offsets is where a group has offsets. Other matters only if Active is Absent, or a partition lacks one.
type Offsets struct{ Active, Other Presence }

// Doubts reports whether it matters where a client's group has offsets. If not, nobody needs to ask.
func (l *Ledger) Doubts(now time.Time, client Client, group string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(now, group)
	return g.hold != nil || !l.trusts(client) && !g.isNew && !l.released[Release{Group: group}]
}

// Join reports whether a group that the Ledger Doubts may have members.
func (l *Ledger) Join(now time.Time, client Client, group string, offsets Offsets) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(now, group)
	switch {
	case offsets.Active == Unknown:
		return false
	case offsets.Active == Absent && (offsets.Other == Present || offsets.Other == Unknown && g.readElsewhere):
		l.holdGroup(now, g, client, NoOffsets)
		return false
	}
	g.hold = nil
	return true
}

// HoldShareGroup notes that a share group, which the Ledger Doubts, has been kept from joining.
func (l *Ledger) HoldShareGroup(now time.Time, client Client, group string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holdGroup(now, l.group(now, group), client, ShareGroup)
}

func (l *Ledger) holdGroup(now time.Time, g *group, client Client, reason Reason) {
	if g.hold == nil {
		g.hold, l.unsaved = &hold{offset: noOffset, since: now}, true
	}
	g.hold.asked, g.heldFor, g.heldClient = now, reason, client
}

// ResetFor decides where a group that the Ledger Doubts begins in a partition that it has no offset in.
func (l *Ledger) ResetFor(now time.Time, group string, offsets Offsets) Reset {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(now, group)
	switch {
	case offsets.Other == Absent && !g.readElsewhere:
		g.isNew, l.unsaved = true, true
		return ResetAsAsked
	case offsets.Active == Present: // the mirror covers the group, and many clients commit nothing for a quiet partition
		return ResetToEarliest
	}
	return ResetHeld
}

// Inspected notes that a client has looked at a whole group, as the tools that reset offsets do and consumers do not.
func (l *Ledger) Inspected(now time.Time, client Client, group string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.group(now, group)
	g.inspectedBy = appendBounded(g.inspectedBy, client)
}

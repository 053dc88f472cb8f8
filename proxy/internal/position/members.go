package position

import (
	"slices"
	"time"
)

// Protocol is the way in which a member speaks to its coordinator.
type Protocol string

// The group protocols.
const (
	Classic  Protocol = "classic"
	Consumer Protocol = "consumer" // KIP-848
	Streams  Protocol = "streams"
)

// Member is a member of a group.
type Member struct {
	Client
	Group    string   `json:"group"`
	MemberID string   `json:"member_id"`
	Protocol Protocol `json:"protocol"`
}

type memberKey struct{ group, id string }

func (m Member) key() memberKey { return memberKey{m.Group, m.MemberID} }

// member is a Member that has joined under the Ledger's decision.
type member struct {
	Member
	assigned   []Partition // under the classic protocol
	assignedAt time.Time
	emptied    bool // it was told that it has no partitions, and must rejoin to get them
	seen       time.Time
}

// formerMember may still have its place on the cluster of a decision, where a rebalance would wait for it.
type formerMember struct {
	Member
	Number int64 `json:"decision"`
}

func (g *group) addFormer(m Member, number int64) {
	const maxFormer = 4096
	g.former = append(g.former[max(len(g.former)-maxFormer+1, 0):], formerMember{m, number})
}

// Standing is what a member is told.
type Standing int

// The kinds of Standing.
const (
	Known     Standing = iota // whatever its coordinator says
	Fenced                    // that it is no member
	Rebalance                 // to rejoin
)

// Joined notes that the active cluster has taken a member, or given it its ID.
func (l *Ledger) Joined(now time.Time, m Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.addMember(now, m)
}

func (l *Ledger) addMember(now time.Time, m Member) {
	g := l.group(now, m.Group)
	g.former = slices.DeleteFunc(g.former, func(f formerMember) bool { return f.MemberID == m.MemberID && l.isActive(f.Number) })
	if len(l.members) < maxEntries {
		l.members[m.key()], l.unsaved = &member{Member: m, seen: now}, true
	}
}

// ProtocolOf returns the protocol of a known member, and otherwise Classic.
func (l *Ledger) ProtocolOf(group, memberID string) Protocol {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.members[memberKey{group, memberID}]; known != nil {
		return known.Protocol
	}
	return Classic
}

// Left forgets a member that has left its group.
func (l *Ledger) Left(group, memberID string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.members, memberKey{group, memberID})
	l.unsaved = true
}

// Knows reports whether a member's request may go to the active cluster. A commit does not tell the member's Protocol.
func (l *Ledger) Knows(now time.Time, m Member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.knows(now, m)
}

func (l *Ledger) knows(now time.Time, m Member) bool {
	g := l.group(now, m.Group)
	if known := l.members[m.key()]; known != nil {
		known.seen = now
		return true
	}
	if !l.fences(now) {
		if m.Protocol != "" {
			l.addMember(now, m)
		}
		return true
	}
	if m.Protocol != "" && !slices.ContainsFunc(g.former, func(f formerMember) bool { return f.MemberID == m.MemberID }) {
		// It may have joined either cluster, through an earlier run of the sidecar.
		g.addFormer(m, l.decision.Number)
		g.addFormer(m, l.decision.Number+1)
	}
	g.readElsewhere, l.unsaved = true, true
	return false
}

// Heartbeat decides on a member's heartbeat.
func (l *Ledger) Heartbeat(now time.Time, m Member) Standing {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.knows(now, m) {
		return Fenced
	}
	known, standing := l.members[m.key()], Known
	if known == nil {
		return Known
	}
	if known.emptied {
		return Rebalance
	}
	for _, at := range known.assigned {
		if r := l.readers[at][known.Client]; r != nil && r.mustRejoin(known) {
			standing = Fenced
		}
	}
	if standing == Fenced {
		delete(l.members, m.key())
		l.group(now, m.Group).addFormer(known.Member, l.decision.Number)
	}
	return standing
}

// mustRejoin reports whether a member is held on a partition of its own, where a new start may help. Each hold is worth
// one such try, since the member may seek to that position by itself.
func (r *reader) mustRejoin(m *member) bool {
	for _, h := range r.holds {
		started := r.hasStartOf(m.Group)
		if h.group != "" || !h.asked.After(m.assignedAt) || slices.Contains(h.rejoined, m.Group) || started && !h.confirmed() {
			continue
		}
		h.rejoined, r.kept = appendBounded(h.rejoined, m.Group), !started
		return true
	}
	return false
}

// Assigned notes a classic member's partitions, and reports whether it is to be told that it has none.
func (l *Ledger) Assigned(now time.Time, m Member, partitions []Partition, mayEmpty bool) (empty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.members[m.key()]
	if known == nil {
		return false
	}
	for _, at := range partitions {
		if r := l.readers[at][known.Client]; r != nil && r.kept && mayEmpty {
			r.kept, empty = false, true
		}
	}
	known.assigned, known.assignedAt, known.emptied = partitions, now, empty
	return empty
}

// FormerHere lists a group's former members that may still have a place on the active cluster. While nobody is
// fenced there are none: a member of an earlier run goes on, or as a static one returns to its place.
func (l *Ledger) FormerHere(now time.Time, group string) (members []Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fences(now) {
		return nil
	}
	if g := l.groups[group]; g != nil {
		for _, f := range g.former {
			if l.isActive(f.Number) {
				members = append(members, f.Member)
			}
		}
	}
	return members
}

// FormerThere lists all former members that may still have a place on the other cluster.
func (l *Ledger) FormerThere() (members []Member) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, g := range l.groups {
		for _, f := range g.former {
			if !l.isActive(f.Number) {
				members = append(members, f.Member)
			}
		}
	}
	return members
}

// Removed notes that the active cluster, or the other, has a former member no more.
func (l *Ledger) Removed(m Member, active bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.groups[m.Group]; g != nil {
		g.former = slices.DeleteFunc(g.former, func(f formerMember) bool { return f.MemberID == m.MemberID && l.isActive(f.Number) == active })
		l.unsaved = true
	}
}

func (l *Ledger) isActive(number int64) bool { return number%2 == l.decision.Number%2 }

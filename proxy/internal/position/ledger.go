package position

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// fenceFor is how long after a switch unknown members are fenced, if an operator has ended the checking.
	fenceFor = 24 * time.Hour
	// forgetCheckedAfter is how long a reader or a group that has left is remembered. A weekly job finds its place again.
	forgetCheckedAfter = 8 * 24 * time.Hour
	// forgetHoldAfter is how long a hold outlasts its consumer's last request.
	forgetHoldAfter = 30 * 24 * time.Hour
	// forgetIdleAfter is how long a silent member is remembered, and a reader that has left while nothing is checked.
	forgetIdleAfter = time.Hour
	// maxEntries bounds each of a Ledger's tables. What finds no room is unknown, and so is held.
	maxEntries = 200_000
)

// Decision is what a Ledger needs of a decision. Even numbers make one cluster active, and odd ones the other.
type Decision struct {
	Number int64
	Time   time.Time
	// Ends has the active cluster's end offsets at the decision, by topic and partition. One that is not known is negative.
	Ends        map[string][]int64
	SameOffsets bool
}

// Client is all that tells one consumer's fetches from another's.
type Client struct {
	ID        string `json:"client_id"`
	Principal string `json:"principal,omitempty"`
}

// Partition is a partition on either cluster.
type Partition struct {
	Topic string `json:"topic"`
	Index int32  `json:"partition"`
}

// Ledger knows which positions and members belong to the cluster that one decision made active.
// It is safe for concurrent use.
type Ledger struct {
	decision Decision
	// switched is when the decision was made or, if the sidecar served the other cluster after that, when it stopped.
	// It is zero if there has been no switch.
	switched time.Time

	mu          sync.Mutex
	readers     map[Partition]map[Client]*reader
	readerCount int
	groups      map[string]*group
	members     map[memberKey]*member
	released    map[Release]bool
	unsaved     bool
}

// NewLedger returns the Ledger of a sidecar that remembers nothing.
func NewLedger(decision Decision) *Ledger {
	l := &Ledger{
		decision: decision, readers: map[Partition]map[Client]*reader{}, groups: map[string]*group{},
		members: map[memberKey]*member{}, released: map[Release]bool{}, unsaved: true,
	}
	if decision.Number > 0 {
		l.switched = decision.Time
	}
	return l
}

// Next returns the Ledger for a later decision, which the sidecar follows from now on.
func (l *Ledger) Next(now time.Time, decision Decision) *Ledger {
	l.mu.Lock()
	defer l.mu.Unlock()
	next := NewLedger(decision)
	if decision.Number == 0 { // the clusters have been paired anew
		return next
	}
	next.switched = now
	moved := decision.Number%2 != l.decision.Number%2 // the sidecar may have missed a switch there and back
	for at, clients := range l.readers {
		for client, r := range clients {
			next.reader(now, client, at).inherit(r, moved)
		}
	}
	for name, g := range l.groups {
		next.groups[name] = &group{seen: g.seen, readElsewhere: true, former: slices.Clone(g.former)}
	}
	for _, m := range l.members {
		next.group(now, m.Group).addFormer(m.Member, l.decision.Number)
	}
	return next
}

// SetEnds replaces the decision's Ends. Of two operators who decide alike at once, the earlier has the right ones.
func (l *Ledger) SetEnds(ends map[string][]int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.decision.Ends = ends
}

// Checking reports whether unexplained positions are taken for the other cluster's. Only a release of all ends that.
func (l *Ledger) Checking() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checking()
}

func (l *Ledger) checking() bool { return !l.switched.IsZero() && !l.released[Release{All: true}] }

// fences reports whether a member must have joined under this decision. A release of all does not end that at once:
// the other cluster's member could fence a static one here for good.
func (l *Ledger) fences(now time.Time) bool {
	return l.checking() || !l.switched.IsZero() && now.Sub(l.switched) < fenceFor
}

// trusts reports whether a client's positions pass without an explanation.
func (l *Ledger) trusts(client Client) bool {
	return !l.checking() || client.ID != "" && l.released[Release{ClientID: client.ID}]
}

// end returns how far a position of the other cluster carries over.
func (l *Ledger) end(at Partition) (offset int64, ok bool) {
	offset, ok = l.endAtDecision(at)
	return offset, ok && l.decision.SameOffsets
}

func (l *Ledger) endAtDecision(at Partition) (offset int64, ok bool) {
	ends := l.decision.Ends[at.Topic]
	if at.Index < 0 || int(at.Index) >= len(ends) || ends[at.Index] < 0 {
		return 0, false
	}
	return ends[at.Index], true
}

// reader returns what is known of a client on a partition, which it makes if need be.
func (l *Ledger) reader(now time.Time, client Client, at Partition) *reader {
	r := l.readers[at][client]
	if r == nil {
		r = &reader{leftAt: noOffset}
		if l.readerCount < maxEntries {
			if l.readers[at] == nil {
				l.readers[at] = map[Client]*reader{}
			}
			l.readers[at][client] = r
			l.readerCount++
		}
	}
	r.seen = now
	return r
}

// Sweep forgets what has fallen out of use.
func (l *Ledger) Sweep(now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	idle := forgetIdleAfter
	if l.checking() && l.readerCount < maxEntries {
		idle = forgetCheckedAfter
	}
	l.readerCount = 0
	for at, clients := range l.readers {
		maps.DeleteFunc(clients, func(_ Client, r *reader) bool {
			r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return h.lapsed(now) })
			return now.Sub(r.seen) > idle && len(r.holds) == 0 && !slices.ContainsFunc(r.ranges, (*readRange).open)
		})
		l.readerCount += len(clients)
		if len(clients) == 0 {
			delete(l.readers, at)
		}
	}
	maps.DeleteFunc(l.members, func(_ memberKey, m *member) bool { return now.Sub(m.seen) > forgetIdleAfter })
	maps.DeleteFunc(l.groups, func(_ string, g *group) bool {
		if g.hold != nil {
			return g.hold.lapsed(now)
		}
		return now.Sub(g.seen) > max(idle, fenceFor)
	})
}

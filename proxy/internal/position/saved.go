package position

import "time"

// savedFormat is the version of the file.
const savedFormat = 1

// saved is what a Ledger keeps across a restart. Members are saved as former ones, since the file may lag behind
// what they were told: they rejoin.
type saved struct {
	Format   int           `json:"format"`
	Number   int64         `json:"decision"`
	Switched time.Time     `json:"switched,omitzero"`
	Readers  []savedReader `json:"readers,omitempty"`
	Groups   []savedGroup  `json:"groups,omitempty"`
}

type savedReader struct {
	Client
	Partition
	Starts []int64     `json:"starts,omitempty"`
	Ranges []int64     `json:"ranges,omitempty"` // where each begins; the consumer reads on after the file is written
	Holds  []savedHold `json:"holds,omitempty"`
	Shared bool        `json:"shared,omitempty"`
}

type savedHold struct {
	Offset int64     `json:"offset"`
	Group  string    `json:"group,omitempty"`
	Since  time.Time `json:"since"`
	Asked  time.Time `json:"asked"`
}

type savedGroup struct {
	Name          string         `json:"name"`
	ReadElsewhere bool           `json:"read_elsewhere,omitempty"`
	New           bool           `json:"new,omitempty"`
	Former        []formerMember `json:"former,omitempty"`
	Hold          *savedHold     `json:"hold,omitempty"`
	Seen          time.Time      `json:"seen"`
}

// save returns nil if nothing worth saving has changed since the last call.
func (l *Ledger) save() *saved {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.unsaved {
		return nil
	}
	l.unsaved = false
	s := &saved{Format: savedFormat, Number: l.decision.Number, Switched: l.switched}
	for at, clients := range l.readers {
		for client, r := range clients {
			s.Readers = append(s.Readers, r.save(client, at))
		}
	}
	members := map[string][]formerMember{}
	for _, m := range l.members {
		members[m.Group] = append(members[m.Group], formerMember{m.Member, l.decision.Number})
	}
	for name, g := range l.groups {
		each := savedGroup{Name: name, ReadElsewhere: g.readElsewhere, New: g.isNew, Former: append(members[name], g.former...), Seen: g.seen}
		if g.hold != nil {
			each.Hold = new(g.hold.save())
		}
		s.Groups = append(s.Groups, each)
	}
	return s
}

func (r *reader) save(client Client, at Partition) savedReader {
	s := savedReader{Client: client, Partition: at, Shared: r.shared}
	for _, each := range r.starts {
		s.Starts = append(s.Starts, each.offset)
	}
	for _, each := range r.ranges {
		s.Ranges = append(s.Ranges, each.from)
	}
	for _, h := range r.holds {
		s.Holds = append(s.Holds, h.save())
	}
	return s
}

func (h *hold) save() savedHold { return savedHold{h.offset, h.group, h.since, h.asked} }

func (s savedHold) restore() *hold {
	return &hold{offset: s.Offset, group: s.Group, since: s.Since, asked: s.Asked}
}

// restore returns the Ledger for the decision that is in force at a start.
func (s *saved) restore(now time.Time, decision Decision) *Ledger {
	l := NewLedger(decision)
	l.decision.Number, l.switched = s.Number, s.Switched
	for _, each := range s.Readers {
		r := l.reader(now, each.Client, each.Partition)
		r.shared = each.Shared
		for _, offset := range each.Starts {
			r.addStart(start{offset: offset})
		}
		for _, from := range each.Ranges {
			r.addRange(&readRange{from: from, to: noEnd, asked: from, restored: true})
		}
		for _, h := range each.Holds {
			r.holds = append(r.holds, h.restore())
		}
	}
	for _, each := range s.Groups {
		g := l.group(each.Seen, each.Name)
		g.readElsewhere, g.isNew, g.former = each.ReadElsewhere, each.New, each.Former
		if each.Hold != nil {
			g.hold, g.heldFor = each.Hold.restore(), NoOffsets
			g.hold.asked = now.Add(-askAgainWithin) // it is listed once it asks again, with its reason
		}
	}
	if s.Number == decision.Number {
		return l
	}
	next := l.Next(now, decision)
	for _, clients := range next.readers { // the sidecar may have served this decision, or one in between, and died before it saved that
		for _, r := range clients {
			*r = reader{leftAt: noOffset, shared: r.shared, seen: now}
		}
	}
	return next
}

package poison

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/seeds"
)

const (
	simRecords, simLimit = 12, 3
	simLock              = 10 * time.Second
)

// simRecord is a record as its broker and the store have it, with what its consumers did.
type simRecord struct {
	count  int16
	holder *simMember
	until  time.Time

	givenUp, accepted bool // by the broker
	// handled is set once an acceptance was lost on its way or with its leader, and inDoubt once the sidecar could not act on the response to a rejection.
	handled, inDoubt bool
	// cutShort is set if a change of leader ended a last delivery.
	cutShort bool

	copies          map[copyKey]time.Time // when each is due
	letter, claimed bool
	letterOfLast    bool
}

type simMember struct {
	name    string
	sidecar int
	got     []int64
	// moved has the offsets that it got from a former leader.
	moved [simRecords]bool
}

// shareSim has two sidecars on one store. In a run with outages of the store they do not crash, since a copy is then only in memory.
type shareSim struct {
	*rand.Rand
	now       time.Time
	records   [simRecords]simRecord
	sidecars  [2]*deliveries
	members   []*simMember
	storeAway bool
}

func TestSimShareDeadLetters(t *testing.T) {
	letters, acceptedLast := 0, 0
	for seed := range seeds.Chosen(t, 300).All() {
		s := &shareSim{Rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), sidecars: [2]*deliveries{newDeliveries(), newDeliveries()}}
		for i := range 4 {
			s.members = append(s.members, &simMember{name: fmt.Sprint(i), sidecar: i % 2})
		}
		for i := range s.records {
			s.records[i].copies = map[copyKey]time.Time{}
		}
		for range 300 {
			s.step(t, seed)
		}
		s.storeAway = false
		s.pass(0)
		s.pass(time.Minute)
		for offset, r := range s.records {
			switch {
			case len(r.copies) > 0, r.givenUp && !r.handled && !r.letter, r.accepted && r.letter && !r.inDoubt:
				t.Fatalf("seed %d: offset %d ends as %+v", seed, offset, r)
			case r.letter:
				letters++
			case r.accepted && r.count == simLimit:
				acceptedLast++
			}
		}
		for _, d := range s.sidecars {
			if s.pass(time.Hour); len(d.locks)+len(d.copies)+len(d.unsaved) > 0 {
				t.Fatalf("seed %d: a sidecar still remembers %+v", seed, d)
			}
		}
	}
	if letters == 0 || acceptedLast == 0 {
		t.Errorf("the runs had %d dead letters, and %d records accepted on their last delivery", letters, acceptedLast)
	}
}

func (s *shareSim) step(t *testing.T, seed uint64) {
	m, outages := s.members[s.IntN(len(s.members))], seed%2 == 1
	switch n := s.IntN(100); {
	case n < 35:
		s.fetch(m)
	case n < 75 && len(m.got) > 0:
		s.acknowledge(m, []int8{ackAccept, ackRelease, ackRelease, ackRelease, ackRelease, ackReject, ackRenew, ackRenew}[s.IntN(8)], !outages)
	case n < 92:
		s.pass(time.Duration(s.IntN(4000)) * time.Millisecond)
	case n < 94: // a change of leader
		for i := range s.records {
			if r := &s.records[i]; r.holder != nil {
				r.cutShort = r.cutShort || r.count == simLimit
				r.inDoubt = r.inDoubt || r.count == simLimit && s.storeAway // its copy may be written after the next one's end
				r.holder.moved[i] = true
				r.holder, r.count = nil, r.count-1
			}
		}
	case outages:
		s.storeAway = !s.storeAway
	case n < 97:
		s.crash(m.sidecar)
	}
	for offset, r := range s.records {
		if r.letter && !r.givenUp && !r.cutShort && !r.inDoubt && !outages {
			t.Fatalf("seed %d: offset %d is a dead letter before its broker gave it up: %+v", seed, offset, r)
		}
	}
}

func (r *simRecord) release() {
	r.holder, r.givenUp = nil, r.count >= simLimit
}

func (s *shareSim) crash(sidecar int) {
	s.sidecars[sidecar] = newDeliveries()
	for i := range s.records {
		if r := &s.records[i]; r.holder != nil && r.holder.sidecar == sidecar {
			r.release()
		}
	}
}

func (s *shareSim) fetch(m *simMember) {
	first := int64(s.IntN(simRecords))
	l := lock{first: first, last: first - 1, count: s.records[first].count + 1, duration: simLock}
	for offset := first; offset < min(first+3, simRecords); offset++ {
		r := &s.records[offset]
		if r.holder != nil || r.givenUp || r.accepted || r.count+1 != l.count {
			break
		}
		r.holder, r.count, r.until = m, l.count, s.now.Add(simLock)
		l.last, m.got, m.moved[offset] = offset, append(m.got, offset), false
	}
	if l.final = l.count >= simLimit; l.last >= first {
		s.sidecars[m.sidecar].acquired(s.now, holder{member: m.name}, l)
		s.save(m.sidecar)
	}
}

func (s *shareSim) acknowledge(m *simMember, kind int8, mayCrash bool) {
	i := len(m.got) - 1 - s.IntN(min(len(m.got), 4))
	offset, d := m.got[i], s.sidecars[m.sidecar]
	if kind != ackRenew {
		m.got = append(m.got[:i], m.got[i+1:]...)
	}
	r := &s.records[offset]
	sent := d.acknowledging(s.now, holder{member: m.name}, acknowledgement{offset, offset, kind})
	s.save(m.sidecar)
	crashes := mayCrash && s.IntN(10) == 0
	confirmed := r.holder == m && (!crashes || s.IntN(2) == 0)
	switch {
	case !confirmed:
	case kind == ackAccept:
		r.holder, r.accepted = nil, true
	case kind == ackReject:
		r.holder, r.givenUp = nil, true
	case kind == ackRelease:
		r.release()
	default:
		r.until = s.now.Add(simLock)
	}
	if crashes {
		r.handled = r.handled || kind == ackAccept
		r.inDoubt = r.inDoubt || kind == ackReject || r.cutShort
		s.crash(m.sidecar)
		return
	}
	r.inDoubt = r.inDoubt || kind == ackReject && !confirmed && (s.storeAway || m.moved[offset])
	var code int16
	switch {
	case m.moved[offset]:
		code, r.handled = kerr.NotLeaderForPartition.Code, r.handled || kind == ackAccept
	case !confirmed:
		code = kerr.InvalidRecordState.Code
	case kind == ackReject && s.IntN(4) == 0: // it has taken effect, but the broker cannot say so
		code = []int16{kerr.CoordinatorNotAvailable.Code, kerr.RequestTimedOut.Code, kerr.NotLeaderForPartition.Code}[s.IntN(3)]
	}
	for _, each := range sent {
		d.acknowledged(s.now, each, code)
	}
	s.save(m.sidecar)
}

func (s *shareSim) save(sidecar int) {
	d := s.sidecars[sidecar]
	for c := range d.unsaved {
		if s.storeAway {
			return
		}
		r, has := &s.records[c.offset], holdsNothing
		if _, ok := r.copies[c.copyKey]; ok {
			has = holdsCopy
		} else if r.letter && r.letterOfLast && c.final() {
			has = holdsLetter
		}
		switch write := c.write(has); {
		case write == writeAdd, write == writeUpdate:
			r.copies[c.copyKey] = c.due
		case write == writeDelete && has == holdsCopy:
			delete(r.copies, c.copyKey)
		case write == writeDelete:
			r.letter = false
		}
		d.saved(c, c)
	}
}

// pass lets time go by. The store's timers come before the sidecars' writes, which is the worse order after an outage.
func (s *shareSim) pass(d time.Duration) {
	s.now = s.now.Add(d)
	for i := range s.records {
		r := &s.records[i]
		if r.holder != nil && !s.now.Before(r.until) {
			r.release()
		}
		for key, due := range r.copies {
			if s.storeAway || due.After(s.now) {
				continue
			}
			delete(r.copies, key)
			if !r.claimed {
				r.letter, r.claimed, r.letterOfLast = true, true, key.count == 0
			}
		}
	}
	for i, sidecar := range s.sidecars {
		s.save(i)
		sidecar.expire(s.now)
	}
}

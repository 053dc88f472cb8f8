package position

import (
	"slices"
	"time"
)

// silentAfter is when a connection that fetches no more counts as abandoned. It is above clients' longest default wait.
const silentAfter = 10 * time.Second

// Session is one connection's fetches under one Ledger, whose lock guards it.
type Session struct {
	ledger *Ledger
	broker int32

	ranges map[readerKey]*readRange
	// heldAt keeps a held position from being explained by the partition's end, which passes every offset in turn.
	heldAt map[readerKey]int64
	asked  time.Time
	closed bool
}

type readerKey struct {
	Client
	Partition
}

// Ask is one partition of a fetch.
type Ask struct {
	Partition
	Offset int64
	Held   bool // set by Fetch
}

// Open begins the Session of a connection to a broker.
func (l *Ledger) Open(broker int32) *Session {
	return &Session{ledger: l, broker: broker, ranges: map[readerKey]*readRange{}, heldAt: map[readerKey]int64{}}
}

// Under reports whether the Session, which may be nil, belongs to a Ledger.
func (s *Session) Under(l *Ledger) bool { return s != nil && s.ledger == l }

// Close says that the connection has ended. The Session may be nil.
func (s *Session) Close() {
	if s == nil {
		return
	}
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.closed, s.ranges, s.heldAt = true, nil, nil
}

// Fetch marks the asks that are held. If it returns true, the response must be shown to Served before the client has it.
func (s *Session) Fetch(now time.Time, client Client, asks []Ask) (read bool) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.asked = now
	for i, ask := range asks {
		key, r := readerKey{client, ask.Partition}, s.ledger.reader(now, client, ask.Partition)
		s.noteSharing(key, r)
		admitted := s.admit(now, key, r, ask.Offset)
		if admitted == nil {
			asks[i].Held = true
			s.hold(now, key, r, ask.Offset)
			continue
		}
		admitted.asked = ask.Offset
		if !slices.Contains(r.ranges, admitted) {
			r.addRange(admitted)
			s.ledger.unsaved = true
		}
		if len(s.ranges) < maxEntries {
			s.ranges[key] = admitted
		}
		delete(s.heldAt, key)
		r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return h.session == s || h.offset == ask.Offset && h.abandoned(now) })
	}
	return !s.ledger.trusts(client)
}

// noteSharing finds two consumers under one client ID: their connections to one broker take turns at a partition.
// A consumer that reconnects never goes back to its old connection.
func (s *Session) noteSharing(key readerKey, r *reader) {
	last := r.asker
	r.asker = s
	if r.shared || last == nil || last == s || last.broker != s.broker {
		return
	}
	if _, held := s.heldAt[key]; held || s.ranges[key] != nil {
		r.shared, s.ledger.unsaved = true, true
	}
}

// admit returns the connection's range after a fetch from offset, or nil if nothing explains that position.
func (s *Session) admit(now time.Time, key readerKey, r *reader, offset int64) *readRange {
	l, own := s.ledger, s.ranges[key]
	// A range from an earlier run has no end, so a start is better.
	if own != nil && own.has(offset) && (!own.restored || !r.startsAt(offset)) {
		return own
	}
	if l.trusts(key.Client) {
		if own == nil {
			return &readRange{from: offset, to: noEnd, session: s}
		}
		own.from, own.to = min(own.from, offset), noEnd
		return own
	}
	end, carries := l.end(key.Partition)
	was, wasHeld := s.heldAt[key]
	atLatest := slices.Contains(r.latest, offset) && (!wasHeld || was != offset)
	if !r.startsAt(offset) && !atLatest && (!carries || offset > end || offset == r.guessed) {
		if h := r.holdAt(offset); h != nil && (h.confirmed() || h.unserved && h.current(now)) || offset == r.guessed {
			return nil
		}
		return s.continued(now, r, offset)
	}
	if r.reset == ResetToEarliest && r.startsAt(offset) {
		r.reset = ResetAsAsked
	}
	// A consumer that has come back with a start has done what its hold asked for.
	r.holds = slices.DeleteFunc(r.holds, func(h *hold) bool { return h.abandoned(now) })
	return &readRange{from: offset, to: offset, session: s}
}

// continued returns a range that goes on from one that its consumer has left, if any has the offset.
// Where consumers share a client ID, only one goes on from a range, and only from where that stopped.
func (s *Session) continued(now time.Time, r *reader, offset int64) *readRange {
	for i, each := range slices.Backward(r.ranges) {
		left := !each.open() || each.session == s || each.session.broker != s.broker || now.Sub(each.session.asked) > silentAfter
		if !left || !each.has(offset) || r.shared && !each.stoppedAt(offset) {
			continue
		}
		next := &readRange{from: each.from, to: each.to, session: s, restored: each.restored}
		switch {
		case each.to == noEnd: // its consumer has now shown how far it came
			next.to = offset
			r.ranges = slices.DeleteFunc(r.ranges, func(other *readRange) bool { return other.to == noEnd && other.has(offset) })
		case r.shared || !each.open() && len(r.ranges) > maxEach/2:
			r.ranges = slices.Delete(r.ranges, i, i+1)
		}
		return next
	}
	return nil
}

func (s *Session) hold(now time.Time, key readerKey, r *reader, offset int64) {
	h := r.holdAt(offset)
	if h == nil || h.lapsed(now) {
		r.holds = slices.DeleteFunc(r.holds, func(each *hold) bool { return each.lapsed(now) })
		served := slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.has(offset) })
		h = &hold{offset: offset, since: now, asked: now, unserved: !served}
		if r.resetNow(now) == ResetHeld || offset == r.guessed {
			h.group = r.resetGroup
		}
		r.holds = appendBounded(r.holds, h)
	}
	was := h.confirmed()
	h.asked, h.session = now, s
	s.ledger.unsaved = s.ledger.unsaved || h.confirmed() != was
	if len(s.heldAt) < maxEntries {
		s.heldAt[key] = offset
	}
}

// Served notes that a response has a partition's records up to, and without, the offset next, in batches of these leader epochs.
func (s *Session) Served(client Client, at Partition, next int64, epochs ...int32) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	if own := s.ranges[readerKey{client, at}]; own != nil {
		own.to = max(own.to, next)
	}
	s.ledger.readers[at][client].addEpochs(epochs...)
}

// OutOfRange notes that the cluster lacks the offset that was asked for. If the mirror gave it, the records that the
// consumer has yet to read may be anywhere in the partition.
func (s *Session) OutOfRange(now time.Time, client Client, at Partition) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	if own := s.ranges[readerKey{client, at}]; own != nil && own.from == own.to {
		r := s.ledger.reader(now, client, at)
		r.reset, r.resetAt, r.latest = max(r.resetNow(now), ResetToEarliest), now, nil
	}
}

// WasServed reports whether a record that a service names by its offset can be taken for the active cluster's.
func (l *Ledger) WasServed(at Partition, offset int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if end, ok := l.end(at); !l.checking() || ok && offset < end {
		return true
	}
	for _, r := range l.readers[at] {
		if slices.ContainsFunc(r.ranges, func(each *readRange) bool { return each.from <= offset && offset < each.to }) {
			return true
		}
	}
	return false
}

package position

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/test/seeds"
)

var simPartition = Partition{Topic: "payments"}

// simLog is one cluster's copy of the partition. Records are numbers, and its first has the offset start.
type simLog struct {
	start     int64
	records   []int
	committed map[string]GroupOffset
	epoch     int32 // of all its records; 0 where clients cannot tell the logs apart by it
}

func (l *simLog) end() int64 { return l.start + int64(len(l.records)) }

// simConsumer is a group's only member or, without a group, a consumer that keeps its own offsets.
// It resets to the latest offset.
type simConsumer struct {
	client   Client
	group    string
	mirrored bool // its group's offsets are
	keeps    bool // its position across a rebalance, unless it is taken off the partition
	slow     bool // it commits positions late, also after a rebalance

	memberID string
	position int64
	finished []GroupOffset // positions that it has yet to commit
	stopped  bool
	session  *Session
	read     map[int]bool
}

type sim struct {
	*testing.T
	seed        uint64
	rand        *rand.Rand
	now         time.Time
	sameOffsets bool

	logs      [2]*simLog
	written   int
	decision  Decision
	ledger    *Ledger
	file      []byte
	lostFile  bool
	consumers []*simConsumer
}

// TestSimNoConsumerSkips runs consumers through switches, a mirror that lags or comes late, lost connections, crashes, days of
// silence, and restarts of the sidecar with a file that is old or gone. None may be served, and no group may be committed, past a record that it
// has not read. In the end each must have read everything, with no other help than the remedies for what Held lists.
func TestSimNoConsumerSkips(t *testing.T) {
	for seed := range seeds.Chosen(t, 100).All() {
		s := newSim(t, seed)
		for range 400 {
			s.step()
		}
		s.heal()
	}
}

func newSim(t *testing.T, seed uint64) *sim {
	s := &sim{T: t, seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1e9, 0), sameOffsets: seed%4 == 0, ledger: NewLedger(Decision{})}
	for i := range s.logs {
		s.logs[i] = &simLog{start: 1, committed: map[string]GroupOffset{}, epoch: int32(seed%2) * int32(i+1)}
		if !s.sameOffsets {
			s.logs[i].start += s.rand.Int64N(30)
		}
	}
	s.consumers = []*simConsumer{
		{client: Client{ID: "shared"}, group: "one", mirrored: true},
		{client: Client{ID: "shared"}, group: "two", mirrored: true},
		{client: Client{ID: "keeps"}, group: "keeps", mirrored: true, keeps: true},
		{client: Client{ID: "slow"}, group: "slow", mirrored: true, slow: true},
		{client: Client{ID: "unmirrored"}, group: "unmirrored"},
		{client: Client{ID: "own"}},
		{client: Client{ID: "default"}, group: "three", mirrored: true},
		{client: Client{ID: "default"}},
	}
	for _, c := range s.consumers {
		c.read, c.position = map[int]bool{}, s.active().start
		if c.group != "" {
			s.active().committed[c.group], c.position = GroupOffset{Offset: c.position}, noOffset
		}
	}
	s.mirror(0)
	for range 2 {
		for _, c := range s.consumers {
			s.heartbeat(c)
			s.fetch(c)
		}
	}
	s.save()
	return s
}

func (s *sim) fail(format string, args ...any) {
	s.Helper()
	s.Fatalf("seed %d, decision %d: %s", s.seed, s.decision.Number, fmt.Sprintf(format, args...))
}

func (s *sim) active() *simLog { return s.logs[s.decision.Number%2] }

func (s *sim) other() *simLog { return s.logs[1-s.decision.Number%2] }

func (s *sim) step() {
	s.now = s.now.Add(time.Duration(s.rand.IntN(300)) * time.Millisecond)
	c := s.consumers[s.rand.IntN(len(s.consumers))]
	switch n := s.rand.IntN(210); {
	case n < 30:
		s.written++
		s.active().records = append(s.active().records, s.written)
	case n < 40:
		s.mirror(s.rand.IntN(8))
	case n < 115:
		s.fetch(c)
	case n < 150:
		s.heartbeat(c)
	case n < 178:
		s.commit(c)
	case n < 186:
		c.session.Close()
		c.session = nil
	case n < 188 && c.group != "":
		s.crash(c)
	case n < 195:
		s.save()
	case n < 197:
		s.restart(s.rand.IntN(3) == 0)
	case n < 200:
		s.decide()
	case n < 204:
		s.mirrorLate()
	case n < 209 && c.group == "":
		c.session.Close()
		c.session, c.stopped = nil, !c.stopped
	case n == 209:
		s.now = s.now.Add(time.Duration(s.rand.IntN(48*60)) * time.Minute)
	}
}

// unread returns the offset of the first record in a log that a consumer has not read.
func (c *simConsumer) unread(log *simLog) int64 {
	if i := slices.IndexFunc(log.records, func(record int) bool { return !c.read[record] }); i >= 0 {
		return log.start + int64(i)
	}
	return log.end()
}

// mirror copies at most n records, and groups' offsets. One that keeps offsets may copy those ahead of the records.
func (s *sim) mirror(n int) {
	from, to := s.active(), s.other()
	if s.sameOffsets && s.decision.Number > 0 {
		return
	}
	for _, record := range from.records {
		if n > 0 && !slices.Contains(to.records, record) {
			to.records, n = append(to.records, record), n-1
		}
	}
	for _, c := range s.consumers {
		if c.mirrored && s.sameOffsets {
			to.committed[c.group] = from.committed[c.group]
		} else if c.mirrored {
			to.committed[c.group] = GroupOffset{max(1, c.unread(to)-s.rand.Int64N(3)), -1, from.committed[c.group].Metadata} // which retention may have deleted
		}
	}
}

// mirrorLate copies what the cluster that was left still has, and moves each empty group past the copies that it has read.
func (s *sim) mirrorLate() {
	from, to := s.other(), s.active()
	if s.sameOffsets || s.decision.Number == 0 {
		return
	}
	for _, record := range from.records {
		if slices.Contains(to.records, record) {
			continue
		}
		to.records = append(to.records, record)
		for _, c := range s.consumers {
			ended := s.decision.Ends[simPartition.Topic][0]
			if c.mirrored && !c.slow && c.memberID == "" && c.read[record] && c.unread(to) >= ended {
				to.committed[c.group] = GroupOffset{to.end(), -1, from.committed[c.group].Metadata}
			}
		}
	}
}

func (s *sim) decide() {
	if s.sameOffsets && s.decision.Number > 0 {
		return
	}
	s.mirror(0) // which replaces what it had written for an earlier decision
	s.decision = Decision{Number: s.decision.Number + 1, Time: s.now, SameOffsets: s.sameOffsets}
	s.decision.Ends = map[string][]int64{simPartition.Topic: {s.active().end()}}
	s.ledger = s.ledger.Next(s.now, s.decision)
}

func (s *sim) save() {
	if state := s.ledger.save(); state != nil {
		s.file, _ = json.Marshal(state)
	}
}

func (s *sim) restart(losesFile bool) {
	var state saved
	s.ledger = NewLedger(s.decision)
	if losesFile {
		s.file, s.lostFile = nil, true
	} else if json.Unmarshal(s.file, &state) == nil {
		s.ledger = state.restore(s.now, s.decision)
	}
}

func (s *sim) crash(c *simConsumer) {
	c.session.Close()
	c.session, c.memberID, c.position, c.finished = nil, "", noOffset, nil
}

func (c *simConsumer) member() Member { return Member{c.client, c.group, c.memberID, Classic} }

func (s *sim) offsetsOf(group string) Offsets {
	presence := func(log *simLog) Presence {
		if _, ok := log.committed[group]; ok {
			return Present
		}
		return Absent
	}
	offsets := Offsets{presence(s.active()), presence(s.other())}
	if s.seed%3 == 0 {
		offsets.Other = Unknown
	}
	return offsets
}

func (s *sim) heartbeat(c *simConsumer) {
	if c.group == "" {
		return
	}
	if c.memberID != "" {
		switch s.ledger.Heartbeat(s.now, c.member()) {
		case Known:
			return
		case Fenced:
			c.memberID = ""
		}
	}
	if !c.keeps {
		c.position = noOffset
	}
	if c.memberID == "" {
		if s.ledger.Doubts(s.now, c.client, c.group) && !s.ledger.Join(s.now, c.client, c.group, s.offsetsOf(c.group)) {
			return
		}
		c.memberID = fmt.Sprint(s.rand.Uint64())
		s.ledger.Joined(s.now, c.member())
	}
	if s.ledger.Assigned(s.now, c.member(), []Partition{simPartition}, true) {
		c.position = noOffset
	} else if c.position == noOffset {
		s.start(c)
	}
}

func (s *sim) start(c *simConsumer) {
	if offset, ok := s.active().committed[c.group]; ok {
		c.position = s.ledger.Committed(s.now, c.client, c.group, simPartition, offset).Offset
		return
	}
	s.ledger.Uncommitted(s.now, c.client, c.group, simPartition, s.ledger.ResetFor(s.now, c.group, s.offsetsOf(c.group)))
	s.reset(c)
}

func (s *sim) reset(c *simConsumer) {
	latest := !s.ledger.WantsEarliest(s.now, c.client, simPartition)
	c.position = s.active().start
	if latest {
		c.position = s.active().end()
	}
	s.ledger.Listed(s.now, c.client, simPartition, c.position, latest)
}

// looksLikeAnother applies the stated limit: a consumer with its own offsets sends the very request that another with its
// client ID might. That is at the other's start, where the other stopped, or before the two have been seen together.
func (s *sim) looksLikeAnother(c *simConsumer) bool {
	r := s.ledger.readers[simPartition][c.client]
	if c.group != "" || c.client.ID != "default" || r == nil {
		return false
	}
	if h := r.holdAt(c.position); r.startsAt(c.position) || slices.Contains(r.latest, c.position) {
		return true
	} else if h != nil && h.unserved && h.current(s.now) {
		return false
	}
	return s.lostFile && !r.shared || slices.ContainsFunc(r.ranges, func(each *readRange) bool {
		return each.to != noEnd && each.asked <= c.position && c.position <= each.to
	})
}

func (s *sim) fetch(c *simConsumer) {
	if c.position == noOffset || c.stopped {
		return
	}
	if !c.session.Under(s.ledger) {
		c.session = s.ledger.Open(1)
	}
	log, asks := s.active(), []Ask{{Partition: simPartition, Offset: c.position}}
	alike := s.looksLikeAnother(c)
	read := c.session.Fetch(s.now, c.client, asks)
	if asks[0].Held {
		return
	}
	for offset := c.unread(log); alike && offset < min(c.position, log.end()); offset++ {
		c.read[log.records[offset-log.start]] = true
	}
	// A member that has yet to rejoin may be served, as under a shared client ID. It cannot commit, and starts again.
	if c.position > c.unread(log) && !alike && (c.group == "" || s.ledger.members[c.member().key()] != nil) {
		s.fail("%s/%s is served from %d, and has not read %d", c.client.ID, c.group, c.position, c.unread(log))
	}
	if c.position < log.start || c.position > log.end() {
		c.session.OutOfRange(s.now, c.client, simPartition)
		s.reset(c)
		return
	}
	for next := min(c.position+1+s.rand.Int64N(4), log.end()); c.position < next; c.position++ {
		c.read[log.records[c.position-log.start]] = true
	}
	if read {
		c.session.Served(c.client, simPartition, c.position, log.epoch)
	}
	if c.slow {
		c.finished = append(c.finished, GroupOffset{Offset: c.position, Epoch: log.epoch})
	}
}

func (s *sim) commit(c *simConsumer) {
	next := GroupOffset{Offset: c.position, Epoch: -1}
	if len(c.finished) > 0 && s.rand.IntN(2) == 0 { // its workers finish in any order, and some take long
		next = c.finished[s.rand.IntN(len(c.finished))]
	}
	offset := next.Offset
	if c.memberID == "" || offset == noOffset || !s.ledger.Knows(s.now, c.member()) {
		return
	}
	if s.ledger.Commit(s.now, Commit{c.client, c.group, c.memberID, simPartition, offset, next.Epoch}) != Lands {
		return
	}
	if r := s.ledger.readers[simPartition][c.client]; next.Epoch > 0 && next.Epoch != s.active().epoch && !r.startsAt(offset) && !slices.Contains(r.latest, offset) {
		s.fail("%s commits %d, whose epoch shows that it is the other cluster's", c.group, offset)
	}
	if offset > c.unread(s.active()) {
		s.fail("%s commits %d, and has not read %d", c.group, offset, c.unread(s.active()))
	}
	s.active().committed[c.group] = GroupOffset{offset, -1, s.ledger.Mark(offset, "")}
}

// heal lets the consumers run without faults, and an operator do what each hold's remedy says.
func (s *sim) heal() {
	for round := range 90 {
		s.now = s.now.Add(time.Second)
		for _, c := range s.consumers {
			c.stopped = false
			s.heartbeat(c)
			s.fetch(c)
		}
		if round >= 15 {
			for _, held := range s.ledger.Held(s.now) {
				s.mend(held, round == 40)
			}
		}
	}
	for _, c := range s.consumers {
		if c.unread(s.active()) != s.active().end() {
			s.fail("%s/%s is stuck at %d, before %d", c.client.ID, c.group, c.position, s.active().end())
		}
	}
}

func (s *sim) mend(held Held, settled bool) {
	for _, c := range s.consumers {
		_, hasOffsets := s.active().committed[c.group]
		switch {
		case c.client.ID != held.ClientID && c.group != held.Group || c.group == "" && held.Group != "":
		case c.group == "" && c.position == held.Offset:
			c.position = c.unread(s.active())
			s.ledger.Listed(s.now, c.client, simPartition, c.position, false)
		case c.group != "" && !hasOffsets:
			s.crash(c)
			s.active().committed[c.group] = GroupOffset{Offset: s.active().start}
		case settled:
			s.fail("%+v is still listed", held)
		}
	}
}

package inflight

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/seeds"
)

// TestSimShareGroup runs windows on leaders that are replaced, cleanly or not, and go on running; the coordinator's
// rules behind a network that delays, repeats and loses; and members that accept, release, reject, renew, stall and die.
// A confirmed acknowledgement is never undone, no lock is broken, and once the faults end no record has been skipped.
func TestSimShareGroup(t *testing.T) {
	t.Parallel()
	chosen := seeds.Chosen(t, 150)
	seen := map[string]bool{}
	for seed := range chosen.All() {
		s := newSim(t, seed, seen)
		for range 600 {
			s.step()
		}
		s.heal()
	}
	for _, hard := range []string{"diverged", "fenced", "overtaken", "deposed claim", "exhausted", "timed out", "removed", "full"} {
		if !seen[hard] && chosen.Count >= 100 {
			t.Errorf("no seed reached the case %q", hard)
		}
	}
}

type sim struct {
	t      *testing.T
	seed   uint64
	random *rand.Rand
	seen   map[string]bool
	now    time.Time
	config Config

	stored  []byte // the coordinator's record
	claims  int
	leaders []*simLeader // the last is the real one
	network []func()
	waiting []*simRequest
	held    []*holding

	// confirmed records must not be delivered again. Finished ones were accepted or rejected, with or without a
	// confirmation, or an operator has passed over them.
	confirmed, finished map[record]bool
	deliveries          map[record]int16
}

type simLeader struct {
	epoch    int32
	log      *simLog
	window   *Window
	owner    string
	sequence int64
	locks    map[int64]simLock
}

type simLock struct {
	member string
	until  time.Time
}

// simRequest waits for its write.
type simRequest struct{ finish func(saved bool) }

// holding is what a member was given.
type holding struct {
	member string
	leader *simLeader
	owner  string
	Acquired
	records []record
}

func newSim(t *testing.T, seed uint64, seen map[string]bool) *sim {
	random := rand.New(rand.NewPCG(seed, 932))
	return &sim{
		t: t, seed: seed, random: random, seen: seen, now: time.Unix(1, 0),
		config:    Config{LockDuration: 30 * time.Second, DeliveryLimit: int16(2 + random.IntN(4)), MaxLocks: 10 + random.Int64N(60)},
		stored:    (&Stored{}).AppendTo(nil),
		leaders:   []*simLeader{{log: &simLog{epochs: []Epoch{{End: math.MaxInt64}}}}},
		confirmed: map[record]bool{}, finished: map[record]bool{}, deliveries: map[record]int16{},
	}
}

func (s *sim) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("WEIR_SIM_SEED=%d: %s", s.seed, fmt.Sprintf(format, args...))
}

func (s *sim) real() *simLeader { return s.leaders[len(s.leaders)-1] }

func take[T any](random *rand.Rand, from *[]T) T {
	i := random.IntN(len(*from))
	taken := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return taken
}

func (s *sim) step() {
	l, member := s.real(), strconv.Itoa(s.random.IntN(3))
	if s.random.IntN(5) == 0 {
		l = s.leaders[max(0, len(s.leaders)-2-s.random.IntN(2))]
	}
	switch n := s.random.IntN(200); {
	case n < 20:
		l.log.write(s.random)
	case n < 55:
		s.fetch(l, member)
	case n < 85 && len(s.held) > 0:
		s.acknowledge(take(s.random, &s.held), []int8{Accept, Accept, Accept, Release, Release, Reject, Renew})
	case n < 170 && len(s.network) > 0:
		s.carry()
	case n < 170:
	case n < 180:
		s.pass(time.Duration(s.random.IntN(20)) * time.Second)
	case n < 184 && len(s.waiting) > 0:
		take(s.random, &s.waiting).finish(false)
	case n < 188 && l.window != nil:
		l.window.ReleaseAll(member, s.config)
		maps.DeleteFunc(l.locks, func(_ int64, lock simLock) bool { return lock.member == member })
	case n < 191:
		l.window = nil // the leader forgets the partition, as when its last session closes
	case n < 194:
		s.real().log.compact(s.random)
	case n < 195:
		s.advanceStart()
	case n < 199 && len(s.leaders) < maxEpochs:
		s.elect()
	case s.random.IntN(4) == 0:
		s.reset()
	}
}

// carry lets one message arrive, or loses it, or lets it arrive and keeps a copy for later.
func (s *sim) carry() {
	message := take(s.random, &s.network)
	switch s.random.IntN(12) {
	case 0:
		return
	case 1, 2:
		s.network = append(s.network, message)
	}
	message()
}

func (s *sim) pass(d time.Duration) {
	s.now = s.now.Add(d)
	for _, l := range s.leaders {
		if l.window != nil {
			l.window.Expire(s.now, s.config)
			s.noteTally(l)
		}
	}
}

func (s *sim) noteTally(l *simLeader) {
	tally := l.window.TakeTally()
	for name, n := range map[string]int64{"exhausted": tally.Exhausted, "timed out": tally.TimedOut, "removed": tally.Removed} {
		s.seen[name] = s.seen[name] || n > 0
	}
}

func (s *sim) advanceStart() {
	offset := s.random.Int64N(s.real().log.end/2 + 1)
	for _, l := range s.leaders {
		l.log.advanceStart(offset)
	}
}

// elect picks a replica that has all of the log, one that trails, or a former leader with records of its own.
func (s *sim) elect() {
	from := s.real().log
	batches := len(from.batches)
	switch s.random.IntN(4) {
	case 0:
		batches = s.random.IntN(batches + 1)
	case 1:
		from = s.leaders[max(0, len(s.leaders)-2)].log
		batches = len(from.batches)
	}
	epoch := s.real().epoch + 1
	next := &simLeader{epoch: epoch, log: from.elect(epoch, batches)}
	// A record that was lost may be delivered again if a later election brings it back.
	maps.DeleteFunc(s.confirmed, func(r record, _ bool) bool { return !next.log.holds(r) })
	// One that only this replica has not compacted away need not be.
	for _, r := range next.log.records() {
		s.finished[r] = s.finished[r] || slices.ContainsFunc(s.leaders, func(l *simLeader) bool { return l.log.removed(r) })
	}
	s.leaders = append(s.leaders, next)
}

func (l *simLog) holds(r record) bool { return r.offset < l.end && l.epochAt(r.offset) == r.epoch }

func (l *simLog) removed(r record) bool {
	_, batches := l.read(r.offset, 1)
	return r.offset < l.start || l.holds(r) && (batches == nil || batches[0].header.BaseOffset() > r.offset)
}

// reset is an operator's, who moves the group back to the beginning.
func (s *sim) reset() {
	s.onCoordinator(func(stored *Stored) { stored.Reset(0) })
	clear(s.confirmed)
}

func (s *sim) onCoordinator(change func(*Stored)) {
	stored, err := Decode(s.stored)
	if err != nil {
		s.failf("%v", err)
	}
	change(stored)
	s.stored = stored.AppendTo(nil)
}

func (s *sim) load(l *simLeader) {
	awaited := true
	s.network = append(s.network, func() {
		s.onCoordinator(func(stored *Stored) {
			s.claims++
			if stored.Claim(l.epoch, strconv.Itoa(s.claims)) != nil {
				s.seen["deposed claim"] = true
				return
			}
			if !awaited || l.window != nil {
				return
			}
			var diverged int64
			awaited, l.owner, l.sequence, l.locks = false, stored.Owner, 0, map[int64]simLock{}
			l.window, diverged = Restore(stored.State, slices.Clone(l.log.epochs))
			s.seen["diverged"] = s.seen["diverged"] || diverged != Unset
		})
	})
}

// save calls finish once: when the write arrives, or when the request gives up on it.
func (s *sim) save(l *simLeader, finish func(saved bool)) {
	l.sequence++
	write := &Stored{LeaderEpoch: l.epoch, Owner: l.owner, Sequence: l.sequence, State: l.window.State()}
	request := &simRequest{finish}
	s.waiting = append(s.waiting, request)
	s.network = append(s.network, func() {
		var (
			changed bool
			err     *kerr.Error
		)
		s.onCoordinator(func(stored *Stored) { changed, err = stored.Update(write) })
		s.seen["fenced"] = s.seen["fenced"] || err != nil
		s.seen["overtaken"] = s.seen["overtaken"] || err == nil && !changed
		if err != nil && l.owner == write.Owner {
			l.window = nil
		}
		if i := slices.Index(s.waiting, request); i >= 0 {
			s.waiting = slices.Delete(s.waiting, i, i+1)
			finish(err == nil)
		}
	})
}

// fetch reports whether it has found anything to do.
func (s *sim) fetch(l *simLeader, member string) bool {
	if l.window == nil {
		s.load(l)
		return true
	}
	w, owner := l.window, l.owner
	w.FollowLogStart(l.log.start)
	s.noteTally(l)
	from, ok := w.Next(s.config)
	read, batches := l.log.read(from, 1+s.random.IntN(6))
	s.seen["full"] = s.seen["full"] || !ok
	if !ok || batches == nil {
		return false
	}
	request := Request{MaxRecords: 1 + s.random.Int64N(30), Exact: s.random.IntN(2) == 0, BatchSize: 10}
	got := w.Reserve(s.config, request, read)
	if request.Exact && got.Records > request.MaxRecords {
		s.failf("got %d records under a limit of %d", got.Records, request.MaxRecords)
	}
	if n := len(got.Ranges); n > 0 && got.Ranges[n-1].Deliveries == 1 && got.Ranges[n-1].Last >= w.start+s.config.MaxLocks+12 && s.claims == 1 {
		s.failf("offset %d is more than a batch past the window from %d", got.Ranges[n-1].Last, w.start)
	}
	holdings := make([]*holding, len(got.Ranges))
	for i, r := range got.Ranges {
		holdings[i] = &holding{member, l, owner, r, s.recordsIn(batches, got, r)}
	}
	s.save(l, func(saved bool) {
		switch {
		case l.window != w:
		case !saved:
			w.TakeBack(got.Ranges)
		case s.random.IntN(10) == 0: // the response cannot be sent
			w.Deliver(s.now, s.config, member, got.Ranges)
			w.Recall(member, got.Ranges)
		default:
			w.Deliver(s.now, s.config, member, got.Ranges)
			for _, h := range holdings {
				s.received(h)
			}
		}
	})
	return true
}

// recordsIn finds an acquired range in the bytes that are sent with it.
func (s *sim) recordsIn(batches []simBatch, got Acquisition, r Acquired) (records []record) {
	position := 0
	for _, b := range batches {
		sent := position >= got.From && position < got.To
		position += b.header.Size()
		for offset := max(r.First, b.header.BaseOffset()); sent && b.deliverable() && offset <= min(r.Last, b.header.LastOffset()); offset++ {
			records = append(records, record{b.epoch, offset})
		}
	}
	if int64(len(records)) != r.Last-r.First+1 {
		s.failf("%v has only %d records that are sent and committed", r, len(records))
	}
	return records
}

func (s *sim) received(h *holding) {
	if h.Deliveries > s.config.DeliveryLimit {
		s.failf("%v is past the delivery limit", h.Acquired)
	}
	for _, r := range h.records {
		if s.confirmed[r] {
			s.failf("%v is delivered after its acknowledgement was confirmed", r)
		}
		if lock := h.leader.locks[r.offset]; lock.until.After(s.now) {
			s.failf("%v is delivered while member %s holds it", r, lock.member)
		}
		h.leader.locks[r.offset] = simLock{h.member, s.now.Add(s.config.LockDuration)}
		s.deliveries[r]++
	}
	s.held = append(s.held, h)
}

func (s *sim) acknowledge(h *holding, choices []int8) {
	l := h.leader
	if l.window == nil || l.owner != h.owner {
		return
	}
	ack, holds := Acknowledgement{First: h.First, Last: h.Last}, true
	for _, r := range h.records {
		ack.Types = append(ack.Types, choices[s.random.IntN(len(choices))])
		lock := l.locks[r.offset]
		holds = holds && lock.member == h.member && lock.until.After(s.now)
	}
	err := l.window.Acknowledge(s.now, s.config, h.member, []Acknowledgement{ack})
	if err != nil && holds {
		s.failf("member %s holds %v, and got %v", h.member, h.Acquired, err)
	}
	if err != nil {
		return
	}
	var done []record
	for i, r := range h.records {
		if lock := l.locks[r.offset]; lock.member != h.member || !lock.until.After(s.now) {
			if r.offset >= l.window.start {
				s.failf("member %s has acknowledged %v, which it does not hold", h.member, r)
			}
			continue
		}
		delete(l.locks, r.offset)
		switch ack.Types[i] {
		case Renew:
			l.locks[r.offset] = simLock{h.member, s.now.Add(s.config.LockDuration)}
		case Accept, Reject:
			s.finished[r], done = true, append(done, r)
		}
	}
	s.save(l, func(saved bool) {
		for _, r := range done {
			s.confirmed[r] = s.confirmed[r] || saved && s.survives(l, r)
		}
	})
}

// survives reports whether every later leader has a record.
func (s *sim) survives(since *simLeader, r record) bool {
	return !slices.ContainsFunc(s.leaders[since.epoch:], func(l *simLeader) bool { return !l.log.holds(r) })
}

// heal lets one member accept whatever the real leader has, and then demands that nothing was skipped.
func (s *sim) heal() {
	l := s.real()
	l.log.append(1, 0, -1, -1)
	deliver := func() {
		for len(s.network) > 0 {
			take(s.random, &s.network)()
		}
	}
	deliver()
	for len(s.waiting) > 0 {
		take(s.random, &s.waiting).finish(false)
	}
	s.held = nil
	s.pass(s.config.LockDuration)
	for rounds := 0; s.fetch(l, "last"); rounds++ {
		deliver()
		for len(s.held) > 0 {
			s.acknowledge(take(s.random, &s.held), []int8{Accept})
		}
		deliver()
		if rounds > 10_000 {
			s.failf("the group makes no progress")
		}
	}
	if l.window.start != l.log.end || len(l.window.runs) > 0 {
		s.failf("the window ends as %+v, and the log at %d", l.window, l.log.end)
	}
	for _, r := range l.log.records() {
		if !s.finished[r] && s.deliveries[r] < s.config.DeliveryLimit {
			s.failf("%v was skipped, after %d deliveries", r, s.deliveries[r])
		}
	}
}

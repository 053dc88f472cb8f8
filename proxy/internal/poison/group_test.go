package poison

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/seeds"
)

const logLength = 12

// world is a group's consumer, its committed offsets and the sidecar's decisions, without any I/O.
type world struct {
	*group
	now       time.Time
	rule      *policy.Rule
	committed []int64
	letters   []string
	members   int // that have joined so far
}

func newWorld(partitions, maxDeliveries int) *world {
	rule := policy.DefaultRule("team")
	rule.Consumer = &policy.Consumer{MaxDeliveries: maxDeliveries, OnPoison: policy.DeadLetter}
	return &world{group: newGroup("g"), now: time.Unix(1e9, 0), rule: rule, committed: make([]int64, partitions)}
}

func name(index int, offset int64) string { return fmt.Sprintf("%d/%d", index, offset) }

func (w *world) at(index int) *partition {
	p := w.partition(store.Partition{Topic: "t", Index: int32(index)}, store.Scope{})
	p.rule = w.rule
	return p
}

// restartSidecar keeps only what is stored.
func (w *world) restartSidecar() {
	old := w.group
	w.group = newGroup("g")
	w.round = old.round
	for at, p := range old.partitions {
		w.restore(w.partition(at, p.scope), p.tally)
	}
}

// join gives every partition to a new member.
func (w *world) join() (member string) {
	w.members++
	member = fmt.Sprint("member-", w.members)
	var all []*partition
	for index := range w.committed {
		all = append(all, w.at(index))
	}
	w.assign(member, all)
	return member
}

// disturb serves healthy members, none of which gets as far as a commit. They are rebalanced, or replaced in a rolling deploy.
func (w *world) disturb(random *rand.Rand, times int) {
	serve := func() {
		w.startConsumer()
		for _, index := range random.Perm(len(w.committed)) {
			w.fetch(index, w.committed[index])
		}
	}
	for range times {
		member := w.join()
		serve()
		w.overlap()
		way := random.IntN(4)
		if way < 3 {
			w.survive(member)
		}
		switch way {
		case 3: // it is stopped before it has rejoined
			w.leave(member)
		case 0: // the newcomer takes its partitions
			w.assign(member, nil)
		case 1: // it keeps them without a new start, and is then stopped
			w.leave(member)
		case 2: // it gets them back, and is then stopped
			serve()
			w.leave(member)
		}
		if random.IntN(4) == 0 {
			w.restartSidecar()
		}
	}
}

func (w *world) startConsumer() {
	for index, offset := range w.committed {
		w.start(w.now, w.at(index), policy.Client{}, offset)
	}
}

// fetch returns the offsets that are served.
func (w *world) fetch(index int, from int64) (offsets []int64) {
	p := w.at(index)
	p.asked = w.now
	for {
		offsets = nil
		for offset := from; offset < logLength; offset++ {
			if !slices.Contains(p.SetAside, offset) {
				offsets = append(offsets, offset)
			}
		}
		if len(offsets) == 0 || !w.concerned(p) {
			return offsets
		}
		switch w.decide(w.now, p, offer{from: from, first: offsets[0], end: logLength}) {
		case serveAll:
			return offsets
		case serveFirst:
			return offsets[:1]
		case withhold:
			return nil
		case deadLetterFirst:
			if w.Spent {
				w.declareSick(p)
			} else {
				w.letters = append(w.letters, name(index, offsets[0]))
				w.setAside(p)
			}
		}
	}
}

// consume runs the consumer until it crashes or has nothing to do. It fetches ahead, handles what it has in any
// order of partitions, and commits only when it has handled all that it has.
func (w *world) consume(random *rand.Rand, handle func(record string) bool) (crashed bool) {
	member := w.join()
	w.startConsumer()
	next := slices.Clone(w.committed)
	for range 4 * logLength * len(next) {
		var records []string
		for _, index := range random.Perm(len(next)) {
			for range 1 + random.IntN(2) {
				for _, offset := range w.fetch(index, next[index]) {
					records, next[index] = append(records, name(index, offset)), offset+1
				}
			}
		}
		for _, record := range records {
			if !handle(record) {
				if random.IntN(2) == 0 {
					w.leave(member) // it throws, and closes its consumer
				}
				return true
			}
		}
		for index, offset := range next {
			w.committed[index] = offset
			w.commit(w.at(index), offset, true)
		}
	}
	return false
}

// TestSimOnlyPoisonIsSetAside has a consumer crash on a few records, or on all, while its sidecar restarts
// and its group rebalances at random.
func TestSimOnlyPoisonIsSetAside(t *testing.T) {
	for seed := range seeds.Chosen(t, 300).All() {
		random := rand.New(rand.NewPCG(seed, 0))
		partitions, sick := 1+random.IntN(4), seed%5 == 0
		w := newWorld(partitions, 1+random.IntN(3))
		var poison []string
		for range 1 + random.IntN(3) {
			poison = append(poison, name(random.IntN(partitions), random.Int64N(logLength)))
		}
		handled, crashed := map[string]bool{}, true
		for starts := 0; crashed && starts < 100; starts++ {
			if seed%2 == 0 {
				w.disturb(random, random.IntN(12))
			}
			crashed = w.consume(random, func(record string) bool {
				handled[record] = !sick && !slices.Contains(poison, record)
				return handled[record]
			})
			if w.now = w.now.Add(time.Duration(random.IntN(60)) * time.Second); crashed && random.IntN(3) == 0 {
				w.restartSidecar()
			}
		}

		for _, letter := range w.letters {
			if sick && len(w.letters) > 1 || !sick && !slices.Contains(poison, letter) {
				t.Fatalf("seed %d: set aside %v; the poison was %v, sick: %v", seed, w.letters, poison, sick)
			}
		}
		// Only two records without a success between them may leave the group stuck.
		calledSick := false
		for _, p := range w.partitions {
			calledSick = calledSick || p.Alert == alertSick
		}
		if crashed && (!calledSick || !sick && len(poison) == 1) {
			t.Fatalf("seed %d: still crashing at %v; the poison was %v", seed, w.committed, poison)
		}
		for index, offset := range w.committed {
			for earlier := range offset {
				if record := name(index, earlier); !handled[record] && !slices.Contains(w.letters, record) {
					t.Fatalf("seed %d: %s was neither handled nor set aside", seed, record)
				}
			}
		}
	}
}

// stuckWorld has had enough starts for the next one to raise the alert.
func stuckWorld() *world {
	w := newWorld(1, 2)
	for range 2 {
		w.startConsumer()
		w.fetch(0, 0)
	}
	w.startConsumer()
	return w
}

func TestAConsumerThatCommitsNoSingleRecordIsNotStarved(t *testing.T) {
	w := stuckWorld()
	if first, again, next := w.fetch(0, 0), w.fetch(0, 0), w.fetch(0, 1); len(first) != 1 || len(again) != 1 || len(next) != 0 {
		t.Fatalf("it was served %v, %v and %v", first, again, next)
	}
	w.now = w.now.Add(commitPatience + time.Second)
	if rest := w.fetch(0, 1); len(rest) != logLength-1 || w.at(0).Alert != alertSilent {
		t.Fatalf("it was served %v, with the alert %q", rest, w.at(0).Alert)
	}
}

func TestObservingOnlyAlerts(t *testing.T) {
	w := stuckWorld()
	w.rule.Mode = policy.Observe
	if got := w.fetch(0, 0); len(got) != logLength || len(w.alerts) != 1 {
		t.Fatalf("it was served %v, with the alerts %v", got, w.alerts)
	}
}

func TestACommitThatOnlyPassesADeadLetterIsNoSuccess(t *testing.T) {
	w := newWorld(1, 1)
	w.committed[0] = logLength - 1
	for range 4 {
		w.startConsumer()
		w.fetch(0, logLength-1)
	}
	if w.commit(w.at(0), logLength, true); len(w.letters) != 1 || !w.Spent || !w.at(0).empty() {
		t.Fatalf("the dead letters are %v, the record is %+v, and the tally %+v", w.letters, w.round, w.at(0).tally)
	}
}

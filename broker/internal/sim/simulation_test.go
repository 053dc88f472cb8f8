package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/controller/decide"
)

const (
	defaultSeeds = 16
	faultySteps  = 20_000
	healingSteps = 60_000
	traceLines   = 1000
)

// TestSimReplication runs seeds 0 to WEIR_SIM_SEEDS-1, or WEIR_SIM_SEED alone.
func TestSimReplication(t *testing.T) {
	first, count := uint64(0), uint64(defaultSeeds)
	if n, err := strconv.ParseUint(os.Getenv("WEIR_SIM_SEEDS"), 10, 64); err == nil {
		count = n
	}
	if seed, err := strconv.ParseUint(os.Getenv("WEIR_SIM_SEED"), 10, 64); err == nil {
		first, count = seed, 1
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed)
		})
	}
}

func TestSeedReproducesItsRun(t *testing.T) {
	t.Parallel()
	if first, second := simulate(t, 7), simulate(t, 7); !slices.Equal(first, second) {
		t.Fatal("two runs of one seed differ")
	}
}

// simulation drives a cluster by chance. Any step may come next, so every message may be late by any amount.
type simulation struct {
	*cluster
	seed      uint64
	rng       *rand.Rand
	trace     []string
	histories []*history
	checked   map[int32]int32 // by partition, the last leader epoch whose log was checked

	// Messages on their way, besides those of open connections.
	proposals []decide.Command
	inquiries [][]decide.Inquiry
	orphans   []*connection

	faults
}

// step is something that may happen next, and how likely it is.
type step struct {
	weight int
	take   func()
}

func simulate(t *testing.T, seed uint64) (trace []string) {
	rng := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{seed: seed, rng: rng, checked: map[int32]int32{}}
	s.cluster = newCluster(t, 3+rng.IntN(2), fmt.Sprint("replica.fetch.max.bytes=", pick(rng, []int{1, 300, 1 << 20})))
	s.faults = newFaults(rng.IntN(2) == 0)
	configs := []string{"segment.bytes=1024", "index.interval.bytes=200", "min.insync.replicas=2"}
	if s.synced {
		configs = append(configs, "flush.messages=1")
	}
	var assignment [][]int32
	for partition := range 1 + rng.Int32N(3) {
		assignment = append(assignment, s.someReplicas(3))
		s.histories = append(s.histories, &history{
			partition: partition, values: map[int64]string{}, offsets: map[string]int64{},
			producers: []*producer{{id: 1}, {id: 2}},
		})
	}
	s.createTopic(assignment, configs...)

	// Each seed leaves some kinds of fault out and favours others, which reaches states that a fixed mix does not.
	steps, calm := s.ordinarySteps(), pick(rng, []int{1, 3, 10})
	for i := range steps {
		steps[i].weight *= calm
	}
	for _, fault := range s.faultSteps() {
		fault.weight *= pick(rng, []int{0, 1, 1, 4})
		steps = append(steps, fault)
	}
	for range faultySteps {
		s.take(steps)
	}
	s.heal()
	return s.trace
}

func pick[T any](rng *rand.Rand, items []T) T { return items[rng.IntN(len(items))] }

func (s *simulation) someReplicas(count int) (ids []int32) {
	for _, i := range s.rng.Perm(len(s.nodes))[:count] {
		ids = append(ids, int32(i+1))
	}
	return ids
}

func (s *simulation) note(format string, args ...any) {
	s.trace = append(s.trace, s.now.Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

func (s *simulation) fail(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s\n%s\nWEIR_SIM_SEED=%d repeats this run",
		strings.Join(s.trace[max(0, len(s.trace)-traceLines):], "\n"), fmt.Sprintf(format, args...), s.seed)
}

func (s *simulation) take(steps []step) {
	total := 0
	for _, step := range steps {
		total += step.weight
	}
	chosen, version := s.rng.IntN(total), s.image.Version
	for _, step := range steps {
		if chosen -= step.weight; chosen < 0 {
			step.take()
			break
		}
	}
	s.crashBroken()
	for _, h := range s.histories {
		placed := s.placed(h.partition)
		if s.image.Version != version {
			s.note("  version %d, partition %d: %+v", s.image.Version, h.partition, *placed)
		}
		for _, p := range h.producers {
			s.collectAcks(h, p)
		}
		if s.image.Version != version || h.end != h.checkedEnd {
			h.checkedEnd = h.end
			s.checkCandidates(h)
		}
		if placed.Leader > 0 && s.checked[h.partition] != placed.LeaderEpoch && s.leadsNow(s.node(placed.Leader), h.partition) {
			s.checked[h.partition] = placed.LeaderEpoch
			s.checkHolds(h, s.node(placed.Leader))
		}
	}
}

// on makes a step for a broker of the seed's choice, if that one is running and fits.
func (s *simulation) on(fits func(*node) bool, act func(*node)) func() {
	return func() {
		if n := pick(s.rng, s.nodes); n.manager != nil && !s.paused[n.id] && fits(n) {
			act(n)
		}
	}
}

// onLeader makes a step for a broker that takes itself for a partition's leader, rightly or not.
func (s *simulation) onLeader(act func(*history, *node)) func() {
	return s.on((*node).serving, func(n *node) {
		h := pick(s.rng, s.histories)
		if known := n.heard.Topics[topic].Partition(h.partition); known != nil && known.Leader == n.id {
			act(h, n)
		}
	})
}

func (s *simulation) ordinarySteps() []step {
	return []step{
		{200, func() { s.now = s.now.Add(time.Duration(s.rng.IntN(40)) * time.Millisecond) }},
		{2000, s.on((*node).serving, s.replicate)},
		{250, s.onLeader(func(h *history, n *node) {
			switch {
			case s.quiet:
			case s.rng.IntN(4) == 0:
				s.produceWeakly(h, n)
			default:
				s.produce(h, pick(s.rng, h.producers), n)
			}
		})},
		{100, s.onLeader(s.consume)},
		{150, s.on((*node).serving, (*node).runJobs)},
		{20, s.on((*node).serving, func(n *node) { n.manager.Upkeep() })},
		{150, s.on((*node).serving, s.tick)},
		{80, s.deliverProposal},
		{150, s.on(s.reachesController, s.talkToController)},
		{20, s.recoverLeaders},
		{40, s.restartOne},
		{10, s.deliverOrphan},
	}
}

// replicate moves one of a follower's connections on by one stage.
func (s *simulation) replicate(n *node) {
	leader := pick(s.rng, s.nodes)
	if known := n.heard.Topics[topic].Partition(pick(s.rng, s.histories).partition); known != nil && known.Leader > 0 && s.rng.IntN(8) > 0 {
		leader = s.node(known.Leader)
	}
	l := n.link(leader.id)
	switch {
	case l == nil:
	case l.outdated():
		s.abandon(l)
	case l.wire == nil || l.wire.idle():
		l.ask()
	case l.wire.response != nil:
		if !s.cut[[2]int32{leader.id, n.id}] {
			for _, t := range l.wire.response.Topics {
				p := t.Partitions[0]
				s.note("%d gets partition %d from %d: error %d, %d bytes, watermark %d, cut at %d",
					n.id, p.Partition, leader.id, p.ErrorCode, len(p.RecordBatches), p.HighWatermark, p.DivergingEpoch.EndOffset)
			}
			l.receive()
		}
	case s.paused[leader.id]:
	case l.wire.request == nil:
		l.wire.poll()
	case !s.cut[[2]int32{n.id, leader.id}]:
		l.wire.arrive()
	}
}

func (s *simulation) abandon(l *link) {
	if c := l.hangUp(); c != nil && c.request != nil && c.request.SessionEpoch == 0 {
		s.orphans = append(s.orphans, c)
	}
}

// deliverOrphan lets a request arrive whose sender has hung up, and may have sent later ones since.
func (s *simulation) deliverOrphan() {
	if c, ok := takeAny(s.rng, &s.orphans); ok && c.open() && !s.paused[c.leader.id] {
		s.note("a late fetch from %d reaches %d", c.request.ReplicaState.ID, c.leader.id)
		c.arrive()
		c.session.Close()
	}
}

func takeAny[T any](rng *rand.Rand, bag *[]T) (item T, ok bool) {
	if len(*bag) == 0 {
		return item, false
	}
	i := rng.IntN(len(*bag))
	item = (*bag)[i]
	*bag = slices.Delete(*bag, i, i+1)
	return item, true
}

func (s *simulation) tick(n *node) {
	if changes := n.manager.Tick(); len(changes) > 0 && s.reachesController(n) {
		s.proposals = append(s.proposals, decide.Command{AlterISR: &decide.AlterISR{Leader: n.member(), Changes: changes}})
	}
}

func (s *simulation) deliverProposal() {
	if proposal, ok := takeAny(s.rng, &s.proposals); ok {
		s.note("the controller gets %+v", *proposal.AlterISR)
		s.command(proposal)
	}
}

// talkToController registers, sends a heartbeat, or hears some of what has been decided.
func (s *simulation) talkToController(n *node) {
	switch {
	case !n.registered():
		s.note("%d registers with clean epoch %d", n.id, n.cleanEpoch)
		s.fence(n.id)
		n.register()
	case !s.image.Live(n.id) && s.rng.IntN(3) == 0:
		n.unfence()
	case n.heard.Version < s.image.Version || !n.serving():
		n.hear(s.image.Version - s.rng.Int64N(2)*s.rng.Int64N(s.image.Version-n.heard.Version+1))
		s.note("%d hears version %d", n.id, n.heard.Version)
	}
}

// recoverLeaders asks for log ends, or decides on answers that it got some time ago.
func (s *simulation) recoverLeaders() {
	if inquiries, ok := takeAny(s.rng, &s.inquiries); ok {
		s.note("the controller compares %+v", inquiries)
		s.decide(func(d *decide.Draft) { d.Recover(inquiries) })
	} else if inquiries := s.inquire(s.reachesController); len(inquiries) > 0 {
		s.inquiries = append(s.inquiries, inquiries)
	}
}

// heal ends every fault. The replicas must then get in sync without the help of a write, and then take writes.
func (s *simulation) heal() {
	s.note("healing")
	s.endFaults()
	steps := s.ordinarySteps()
	until := func(goal string, reached func(*history) bool) {
		for i := 0; slices.ContainsFunc(s.histories, func(h *history) bool { return !reached(h) }); i++ {
			if s.take(steps); i == healingSteps {
				s.fail("the healed cluster does not %s", goal)
			}
		}
	}
	settled := func(h *history) bool {
		placed := s.placed(h.partition)
		if outOfSync(placed) || placed.Target != nil ||
			slices.ContainsFunc(s.nodes, func(n *node) bool { return !n.serving() || n.heard.Version < s.image.Version }) {
			return false
		}
		_, end, err := s.node(placed.Leader).manager.EndOfEpoch(name(h.partition), placed.LeaderEpoch, placed.LeaderEpoch)
		return err == nil && h.consumed == end
	}
	s.quiet = true
	until("get in sync", settled)
	s.quiet = false
	for _, h := range s.histories {
		for _, p := range h.producers {
			p.acked = 0
		}
	}
	until("take writes", func(h *history) bool { return h.producers[0].acked > 1 && h.producers[1].acked > 1 })
	s.quiet = true
	until("commit its last writes", settled)
	for _, h := range s.histories {
		s.checkFinal(h)
	}
}

package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/test/history"
	"github.com/weirmq/weir/test/seeds"
)

const (
	defaultSeeds = 16
	faultySteps  = 20_000
	traceLines   = 1000
)

func TestSimReplication(t *testing.T) {
	for seed := range seeds.Chosen(t, defaultSeeds).All() {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, seed, false)
		})
	}
}

// The seeds cover uncompacted and compacted topics, with and without transactions.
func TestSeedReproducesItsRun(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		first, second := simulate(t, seed, true), simulate(t, seed, true)
		if !slices.Equal(first.trace, second.trace) || !slices.Equal(first.events, second.events) || first.rng.Uint64() != second.rng.Uint64() {
			t.Errorf("two runs of seed %d differ", seed)
		}
	}
}

// simulation drives a cluster by chance. Any step may come next, so every message may be late by any amount.
type simulation struct {
	*cluster
	seed      uint64
	rng       *rand.Rand
	compacted bool
	tracing   bool
	trace     []string
	events    []history.Event

	ledgers     []*ledger
	transactors []*transactor
	sent        map[string]*sent // by name
	checked     map[int32]int32  // by partition, the last leader epoch whose log was checked

	// Messages on their way, besides those of open connections.
	requests  []request
	proposals []decide.Command
	queries   [][]decide.LogEndQuery
	orphans   []*connection

	faults
}

// request is a client's or a coordinator's, and is served by whichever run of the broker it finds.
type request struct {
	to    *node
	serve func()
}

// step is something that may happen next, and how likely it is.
type step struct {
	weight int
	take   func()
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	rng := rand.New(rand.NewPCG(seed, 0))
	s := &simulation{seed: seed, rng: rng, compacted: seed%2 == 1, sent: map[string]*sent{}, checked: map[int32]int32{}}
	s.cluster = newCluster(t, 3+rng.IntN(2), fmt.Sprint("replica.fetch.max.bytes=", pick(rng, []int{1, 300, 1 << 20})),
		fmt.Sprint("producer.id.expiration.ms=", math.MaxInt64))
	s.faults = newFaults(rng.IntN(2) == 0)
	configs := []string{"segment.bytes=1024", "index.interval.bytes=200", "min.insync.replicas=2", "retention.ms=-1"}
	if s.synced {
		configs = append(configs, "flush.messages=1")
	}
	if s.compacted {
		configs = append(configs, "cleanup.policy=compact,delete", "min.cleanable.dirty.ratio=0",
			fmt.Sprint("segment.ms=", segmentAge.Milliseconds()), fmt.Sprint("delete.retention.ms=", deleteRetention.Milliseconds()))
	}
	var assignment [][]int32
	for partition := range 1 + rng.Int32N(3) {
		assignment = append(assignment, s.someReplicas(3))
		s.ledgers = append(s.ledgers, &ledger{partition: partition, producers: []*producer{{id: 1}, {id: 2}}})
	}
	if seed%8 >= 2 {
		s.addTransactor(3, false)
		s.addTransactor(4, true)
	}
	s.createTopic(assignment, configs...)
	return s
}

func simulate(t *testing.T, seed uint64, tracing bool) *simulation {
	s := newSimulation(t, seed)
	s.tracing = tracing

	// Each seed leaves some kinds of fault out and favours others, which reaches states that a fixed mix does not.
	steps, calm := s.ordinarySteps(), pick(s.rng, []int{1, 3, 10})
	for i := range steps {
		steps[i].weight *= calm
	}
	for _, fault := range s.faultSteps() {
		fault.weight *= pick(s.rng, []int{0, 1, 1, 4})
		steps = append(steps, fault)
	}
	for range faultySteps {
		s.take(steps)
	}
	s.heal()
	var logs [][]record
	for _, h := range s.ledgers {
		logs = append(logs, s.inspect(h))
	}
	s.checkHistory(logs)
	if reports := s.lossReports(); len(reports) > 0 {
		s.fail("nothing was lost, but a broker logged %s", reports[0])
	}
	return s
}

func pick[T any](rng *rand.Rand, items []T) T { return items[rng.IntN(len(items))] }

func (s *simulation) someReplicas(count int) (ids []int32) {
	for _, i := range s.rng.Perm(len(s.nodes))[:count] {
		ids = append(ids, int32(i+1))
	}
	return ids
}

func (s *simulation) logf(format string, args ...any) {
	if s.tracing {
		s.trace = append(s.trace, s.now.Format("04:05.000 ")+fmt.Sprintf(format, args...))
	}
}

// fail gets its trace from a second run, so that those which pass need not pay for one.
func (s *simulation) fail(format string, args ...any) {
	s.t.Helper()
	if !s.tracing {
		simulate(s.t, s.seed, true)
	}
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
		chosen -= step.weight
		if chosen < 0 {
			step.take()
			break
		}
	}
	s.crashBroken()
	for _, c := range s.transactors {
		s.collectMarkers(c)
	}
	for _, h := range s.ledgers {
		placed := s.placed(h.partition)
		if s.image.Version != version {
			s.logf("  version %d, partition %d: %+v", s.image.Version, h.partition, *placed)
		}
		for _, p := range h.producers {
			s.collectAcks(h, p)
		}
		if s.image.Version != version || h.end() != h.checkedEnd {
			h.checkedEnd = h.end()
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
func (s *simulation) onLeader(act func(*ledger, *node)) func() {
	return s.on((*node).serving, func(n *node) {
		h := pick(s.rng, s.ledgers)
		if known := n.heard.Topics[topic].Partition(h.partition); known != nil && known.Leader == n.id {
			act(h, n)
		}
	})
}

func (s *simulation) onTransactor(act func(*transactor)) func() {
	return func() {
		if len(s.transactors) > 0 {
			act(pick(s.rng, s.transactors))
		}
	}
}

func (s *simulation) ordinarySteps() []step {
	return []step{
		{200, func() { s.now = s.now.Add(time.Duration(s.rng.IntN(40)) * time.Millisecond) }},
		{2000, s.on((*node).serving, s.replicate)},
		{300, s.onLeader(func(h *ledger, n *node) {
			switch {
			case s.quiet:
			case s.rng.IntN(4) == 0:
				s.produceWeakly(h, n)
			default:
				s.produce(h, pick(s.rng, h.producers), n)
			}
		})},
		{100, s.onLeader(s.consume)},
		{60, s.onLeader(s.read)},
		{40, s.on((*node).serving, func(n *node) { s.read(pick(s.rng, s.ledgers), n) })},
		{60, s.onTransactor(s.coordinate)},
		{15, s.deliverRequest},
		{5, s.on((*node).serving, s.compact)},
		{150, s.on((*node).serving, (*node).runJobs)},
		{20, s.on((*node).serving, func(n *node) { n.manager.Maintain() })},
		{150, s.on((*node).serving, s.tick)},
		{80, s.deliverProposal},
		{150, s.on(s.reachesController, s.talkToController)},
		{20, s.recoverLeaders},
		{40, s.restartOne},
		{10, s.deliverOrphan},
	}
}

// send has most requests served at once. Others are late, and of some a copy is.
func (s *simulation) send(to *node, serve func()) {
	fate := s.rng.IntN(20)
	if fate < 2 {
		s.requests = append(s.requests, request{to, serve})
	}
	if fate > 0 && to.serving() && !s.paused[to.id] {
		serve()
	}
}

func (s *simulation) deliverRequest() {
	if r, ok := takeAny(s.rng, &s.requests); ok && r.to.serving() && !s.paused[r.to.id] {
		r.serve()
	}
}

// replicate moves one of a follower's connections on by one stage.
func (s *simulation) replicate(n *node) {
	leader := pick(s.rng, s.nodes)
	if known := n.heard.Topics[topic].Partition(pick(s.rng, s.ledgers).partition); known != nil && known.Leader > 0 && s.rng.IntN(8) > 0 {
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
				s.logf("%d gets partition %d from %d: error %d, %d bytes, watermark %d, cut at %d",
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
		s.logf("a late fetch from %d reaches %d", c.request.ReplicaState.ID, c.leader.id)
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
		s.logf("the controller gets %+v", *proposal.AlterISR)
		s.command(proposal)
	}
}

// talkToController registers, sends a heartbeat, or hears some of what has been decided.
func (s *simulation) talkToController(n *node) {
	switch {
	case !n.registered():
		s.logf("%d registers with clean epoch %d", n.id, n.cleanEpoch)
		s.fence(n.id)
		n.register()
	case !s.image.Live(n.id) && s.rng.IntN(3) == 0:
		n.unfence()
	case n.heard.Version < s.image.Version || !n.serving():
		n.hear(s.image.Version - s.rng.Int64N(2)*s.rng.Int64N(s.image.Version-n.heard.Version+1))
		s.logf("%d hears version %d", n.id, n.heard.Version)
	}
}

// recoverLeaders asks for log ends, or decides on reports that it got some time ago.
func (s *simulation) recoverLeaders() {
	if queries, ok := takeAny(s.rng, &s.queries); ok {
		s.logf("the controller compares %+v", queries)
		s.decide(func(d *decide.Draft) { d.Recover(queries) })
	} else if queries := s.queryLogEnds(s.reachesController); len(queries) > 0 {
		s.queries = append(s.queries, queries)
	}
}

package partition

// A seeded simulation of the production lanes, outbox and owner, against a model of a
// broker, a lossy network, a store and the clients. Each seed picks its own mix of
// faults, heals, demands progress, and has test/history judge what the clients were told.
//
//	WEIR_SIM_SEEDS=100000 go test -run TestSim ./proxy/internal/partition
//	WEIR_SIM_SEED=42      go test -run TestSim ./proxy/internal/partition    (one seed, with its trace)
//
// With both, the seeds begin at WEIR_SIM_SEED.

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/lanecache"
	"github.com/weirmq/weir/test/history"
	"github.com/weirmq/weir/test/seeds"
)

const fixedSeeds = 300

var simStart = time.Unix(1_800_000_000, 0)

// mustReach names the faults and the hard cases that the fixed seeds have to come across.
var mustReach = []string{
	"kill", "kill during a commit", "pause", "late request", "repeated request", "one-way partition", "full store", "replay",
	"merged in a lane", "merged batch refused", "settled", "rebound", "merged", "cut", "found in the log", "absent from the log",
	"sequence reused", "sequence reused across a kill", "sequence skipped", "sequence wrap",
	"forgotten producer's batch in doubt", "limit lowered after a write", "more than five in flight across a kill",
	"ID issued in an outage", "flood of holes", "unclean truncation", "known message ID", "resent under another rule",
	"sent by an adopter", "commit fenced", "lease known to be lost", "singled out", "sent before its turn",
	"check without a verdict", "found invalid in the outbox",
	"lane record read", "slow read of a lane record", "failed read of a lane record", "kill during a read of a lane record",
	"lane record from a listing", "lane records changed by another sidecar", "named by its lane's commit",
}

func TestSimCustody(t *testing.T) {
	chosen := seeds.Chosen(t, fixedSeeds)
	tracing := chosen.Count == 1
	reached, failures := map[string]int{}, 0
	for seed := range chosen.All() {
		if failures == 10 {
			return
		}
		w := newWorld(seed, tracing, reached)
		if breach := w.run(); breach != "" {
			failures++
			t.Errorf("seed %d (%d events): %s", seed, w.events, breach)
		}
		if tracing {
			t.Logf("%+v\n%s", w.mix, strings.Join(w.trace, "\n"))
		}
	}
	t.Logf("%d seeds reached %v", chosen.Count, reached)
	for _, path := range mustReach {
		if reached[path] == 0 && chosen.Count >= fixedSeeds {
			t.Errorf("no seed reached %q", path)
		}
	}
}

func TestSimIsRepeatable(t *testing.T) {
	for seed := range uint64(10) {
		a, b := newWorld(seed, true, map[string]int{}), newWorld(seed, true, map[string]int{})
		a.run()
		b.run()
		if strings.Join(a.trace, "\n") != strings.Join(b.trace, "\n") {
			t.Fatalf("seed %d ran differently the second time", seed)
		}
	}
}

// mix is what a seed's world is like. Each seed lacks some faults altogether, so that rare paths are not drowned.
type mix struct {
	sender        string // the clients' principal
	ownCredential bool

	strict, namesBad, unreadable, oldRecords                 bool // the broker; the clients' timestamps
	loss, badRecords                                         int  // percent
	kills, hangUps, outages, storeFaults, replays            bool
	giveUps, reuse, reloads, denials, sleeps                 bool
	takeovers, limitChanges, remakes, dedupe, idle           bool
	reuseStored, pauses, truncations, expiries, manyInFlight bool
	// The broker closes the connection on a batch that is too large, and may tell its limit.
	closesOnSize, tellsLimit bool
	registry                 bool // of schemas, which is away now and then
	badReads                 bool // of lane records: slow ones, and ones that fail
}

type world struct {
	purges bool // entries may leave the outbox by another hand

	mix
	rand    *rand.Rand
	now     time.Time
	agenda  agenda
	events  int
	healed  bool
	breach  string
	tracing bool
	trace   []string
	reached map[string]int

	rule    *policy.Rule
	broker  *simBroker
	fleet   *simFleet // nil without a standby
	store   *simStore
	sidecar *simSidecar
	// idleCaches are those of the sidecars that the clients have left, oldest first.
	idleCaches []*lanecache.Cache
	clients    []*simClient
	records    []*simRecord
	lastID     uint64
	// forgettings counts the times that lanes have lost their memory.
	forgettings int
	history     []history.Event
}

func newWorld(seed uint64, tracing bool, reached map[string]int) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 1)), now: simStart, tracing: tracing, reached: reached}
	w.mix = mix{
		strict: w.oneIn(3), namesBad: w.oneIn(2), unreadable: w.oneIn(5), oldRecords: w.oneIn(8),
		loss: 15 * w.rand.IntN(4), badRecords: pick(w, 0, 0, 6, 6, 12, 12, 50),
		kills: w.oneIn(2), hangUps: w.oneIn(2), outages: w.oneIn(2), storeFaults: w.oneIn(3), replays: w.oneIn(2),
		giveUps: w.oneIn(3), reloads: w.oneIn(4), denials: w.oneIn(6), sleeps: w.oneIn(6),
		takeovers: w.oneIn(6), limitChanges: w.oneIn(8), remakes: w.oneIn(10), dedupe: w.oneIn(6), idle: w.oneIn(6),
		pauses: w.oneIn(4), truncations: w.oneIn(8), manyInFlight: w.oneIn(6),
	}
	// A sidecar that has forgotten a lane knows no more than the broker does of a sequence that is used again.
	w.reuse = !w.kills && !w.idle && !w.sleeps && !w.unreadable && !w.remakes && !w.truncations && w.oneIn(2)
	w.reuseStored = w.kills && !w.sleeps && !w.unreadable && !w.remakes && !w.truncations && !w.manyInFlight && w.oneIn(2)
	w.closesOnSize, w.tellsLimit = seed%8 == 7 && !w.limitChanges, seed%16 == 7
	w.registry = seed%7 < 2
	w.badReads = seed%3 == 0
	w.sender, w.ownCredential = [...]string{"", "ann", "ann", "", "ann"}[seed%5], seed%5 == 2 || seed%5 == 4
	w.expiries = w.oldRecords && w.oneIn(2)
	w.broker, w.store, w.rule = newSimBroker(w), newSimStore(), w.newRule()
	if seed%8 == 3 {
		w.broker.retention = 2 * time.Second
	}
	w.start()
	for i := range 1 + w.rand.IntN(3) {
		w.clients = append(w.clients, newSimClient(w, i))
	}
	return w
}

func (w *world) newRule() *policy.Rule {
	rule := policy.DefaultRule("team")
	rule.Retry = policy.Retry{Attempts: 1 + w.rand.IntN(6), Backoff: 20 * time.Millisecond, MaxBackoff: 200 * time.Millisecond, Deadline: time.Second}
	rule.OnExhausted = pick(w, policy.DeadLetter, policy.DeadLetter, policy.Spool, policy.Spool, policy.Drop, policy.Reject, policy.RetryLater)
	rule.ForState = rule.OnExhausted == policy.RetryLater && pick(w, true, false)
	rule.OnInvalid = pick(w, policy.Reject, policy.DeadLetter, policy.DeadLetter, policy.Drop)
	rule.OnDenied = pick(w, policy.Reject, policy.DeadLetter)
	if w.dedupe {
		rule.Dedupe = &policy.Dedupe{Key: true, Window: 1000 * time.Hour}
	}
	return rule
}

func pick[T any](w *world, among ...T) T { return among[w.rand.IntN(len(among))] }
func (w *world) oneIn(n int) bool        { return w.rand.IntN(n) == 0 }
func (w *world) percent(p int) bool      { return !w.healed && w.rand.IntN(100) < p }

func (w *world) upTo(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func (w *world) log(format string, args ...any) {
	if w.tracing {
		w.trace = append(w.trace, w.now.UTC().Format("02 15:04:05.000 ")+fmt.Sprintf(format, args...))
	}
}

func (w *world) fail(format string, args ...any) {
	if w.log("BREACH: "+format, args...); w.breach == "" {
		w.breach = fmt.Sprintf(format, args...)
	}
}

type event struct {
	at    time.Time
	order int
	do    func()
}

type agenda []event

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(e any)   { *a = append(*a, e.(event)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at.Before(a[j].at) || a[i].at.Equal(a[j].at) && a[i].order < a[j].order
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

func (w *world) after(d time.Duration, do func()) {
	w.events++
	heap.Push(&w.agenda, event{w.now.Add(max(d, 0)), w.events, do})
}

func (w *world) pass(d time.Duration) {
	until := w.now.Add(d)
	for len(w.agenda) > 0 && !w.agenda[0].at.After(until) && w.breach == "" {
		e := heap.Pop(&w.agenda).(event)
		w.now = e.at
		if e.do(); w.events > 500_000 {
			w.fail("the sidecar spins")
		}
	}
	w.now = until
}

func (w *world) run() string {
	for range 20 + w.rand.IntN(200) {
		if w.oneIn(6) {
			w.fault()
		} else {
			c := pick(w, w.clients...)
			for range pick(w, 1, 1, 1, 1, 1, c.window/2) {
				c.produce()
			}
		}
		w.pass(w.upTo(pick(w, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond, 300*time.Millisecond)))
	}
	if w.heal(); w.breach == "" {
		w.check()
	}
	return w.breach
}

func (w *world) start() {
	w.sidecar = w.newSidecar()
	w.sidecar.owner.Step()
}

func (w *world) heal() {
	w.log("-- heal --")
	w.healed, w.store.full, w.store.slow = true, false, false
	w.broker.outage, w.broker.denied, w.broker.maxRecords = up, false, 1000
	if w.closesOnSize { // records that are set aside one after the other take longer each
		w.pass(5 * time.Minute)
		w.broker.lenient = true
	}
	w.drain()
	for _, c := range w.clients {
		// A stated limit: a client that never raises its epoch may stay out of sequence, as it would at a broker.
		if c.habit == skipsSequence || c.habit == reusesSequence && (w.truncations || w.expiries) {
			c.restart()
		}
	}
	w.broker.lenient = true // the operator raises the limits, and replays
	w.replay(true)
	w.drain()
	for range delivery.MaxOut + 1 {
		// A lane's first five are in doubt, which only the log can resolve, and only if it is whole.
		// A rule that takes no custody leaves that to the client, if an earlier rule has left a hole.
		w.round(w.unreadable || w.truncations || w.reloads && w.rule.OnExhausted.Fails())
	}
	before := w.store.commits
	if w.round(false); w.store.commits != before && !w.dedupe {
		w.fail("the healthy path wrote to the store")
	}
}

// round has each client write once, which must now succeed.
func (w *world) round(mayDoubt bool) {
	first := len(w.records)
	for _, c := range w.clients {
		c.produce()
	}
	w.drain()
	for _, r := range w.records[first:] {
		if !mayDoubt && (!r.acked || !w.broker.has(r.number)) {
			w.fail("record %d was not delivered on a healthy cluster", r.number)
		}
	}
}

func (w *world) drain() {
	w.pass(time.Minute)
	for _, c := range w.clients {
		if len(c.queue) > 0 {
			w.fail("client %d is stuck", c.number)
		}
	}
	if !w.sidecar.owner.Idle() || w.store.backlog().Entries > 0 {
		w.fail("the sidecar is stuck")
	}
	if w.sidecar.unanswered > 0 {
		w.fail("%d batches were never answered", w.sidecar.unanswered)
	}
}

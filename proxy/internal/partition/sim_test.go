package partition

// A seeded simulation of the production lanes, outbox and owner, against a model of a
// broker, a lossy network, a store and the clients. Each seed picks its own mix of
// faults, checks the promises under them, then heals and demands progress.
//
//	WEIR_SIM_SEEDS=100000 go test -run TestSim ./proxy/internal/partition
//	WEIR_SIM_SEED=42      go test -run TestSim ./proxy/internal/partition    (one seed, with its trace)

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

func TestSimCustody(t *testing.T) {
	first, count := uint64(0), uint64(400)
	if n, err := strconv.ParseUint(os.Getenv("WEIR_SIM_SEEDS"), 10, 64); err == nil {
		count = n
	}
	seed, err := strconv.ParseUint(os.Getenv("WEIR_SIM_SEED"), 10, 64)
	tracing := err == nil
	if tracing {
		first, count = seed, 1
	}
	reached, failures := map[string]int{}, 0
	for seed := first; seed < first+count && failures < 10; seed++ {
		w := newWorld(seed, tracing, reached)
		if breach := w.run(); breach != "" {
			failures++
			t.Errorf("seed %d (%d events): %s", seed, w.events, breach)
		}
		if tracing {
			t.Logf("%+v\n%s", w.mix, strings.Join(w.trace, "\n"))
		}
	}
	t.Logf("%d seeds reached %v", count, reached)
	for _, path := range []string{"kill", "zombie", "settled", "rebound", "merged", "cut", "found", "absent", "seen", "reused", "replay", "wrap"} {
		if reached[path] == 0 && count >= 400 {
			t.Errorf("no seed reached %q", path)
		}
	}
}

// These seeds once had a batch acknowledged ahead of one that could not be compared with the log.
func TestSimSeedsThatOnceFailed(t *testing.T) {
	for _, seed := range []uint64{1290, 6028, 6333} {
		if breach := newWorld(seed, false, map[string]int{}).run(); breach != "" {
			t.Errorf("seed %d: %s", seed, breach)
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
	strict, namesBad, unreadable, oldRecords       bool // the broker; the clients' timestamps
	loss, badRecords                               int  // percent
	kills, hangUps, outages, storeFaults, replays  bool
	giveUps, reuse, reloads, denials, sleeps       bool
	takeovers, limitChanges, remakes, dedupe, idle bool
}

type world struct {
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
	store   *simStore
	sidecar *simSidecar
	clients []*simClient
	records []*simRecord
	lastID  uint64
}

func newWorld(seed uint64, tracing bool, reached map[string]int) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 1)), now: time.Unix(1_800_000_000, 0), tracing: tracing, reached: reached}
	w.mix = mix{
		strict: w.oneIn(3), namesBad: w.oneIn(2), unreadable: w.oneIn(5), oldRecords: w.oneIn(8),
		loss: 15 * w.rand.IntN(4), badRecords: 6 * w.rand.IntN(3),
		kills: w.oneIn(2), hangUps: w.oneIn(2), outages: w.oneIn(2), storeFaults: w.oneIn(3), replays: w.oneIn(2),
		giveUps: w.oneIn(3), reloads: w.oneIn(4), denials: w.oneIn(6), sleeps: w.oneIn(6),
		takeovers: w.oneIn(6), limitChanges: w.oneIn(8), remakes: w.oneIn(10), dedupe: w.oneIn(6), idle: w.oneIn(6),
	}
	// A sidecar that has forgotten a lane knows no more than the broker does of a sequence that is used again.
	w.reuse = !w.kills && !w.idle && !w.sleeps && !w.unreadable && !w.remakes && w.oneIn(2)
	w.broker, w.store, w.rule = newSimBroker(w), newSimStore(), w.newRule()
	w.start()
	for i := range 1 + w.rand.IntN(3) {
		w.clients = append(w.clients, newSimClient(w, i))
	}
	return w
}

func (w *world) newRule() *policy.Rule {
	rule := policy.DefaultRule("team")
	rule.Retry = policy.Retry{Attempts: 1 + w.rand.IntN(6), Backoff: 20 * time.Millisecond, MaxBackoff: 200 * time.Millisecond, Deadline: time.Second}
	rule.OnExhausted = pick(w, policy.DeadLetter, policy.DeadLetter, policy.Spool, policy.Spool, policy.Drop, policy.Reject)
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
			pick(w, w.clients...).produce()
		}
		w.pass(w.upTo(pick(w, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond, 300*time.Millisecond)))
	}
	w.heal()
	w.check()
	return w.breach
}

func (w *world) fault() {
	client := pick(w, w.clients...)
	switch n := w.rand.IntN(16); {
	case n < 2 && w.kills:
		w.kill(0)
	case n < 4 && n >= 2 && w.hangUps:
		client.hangUp()
	case n < 6 && n >= 4 && w.outages:
		w.broker.outage = pick(w, up, up, refusing, gone, silent)
		w.log("outage: %d", w.broker.outage)
	case n == 6 && w.storeFaults:
		w.store.full, w.store.slow = w.oneIn(2), w.oneIn(4)
		w.log("store: full %v, slow %v", w.store.full, w.store.slow)
	case n == 7 && w.replays:
		w.replay(false)
	case n == 8 && (w.giveUps || w.reuse):
		client.giveUp()
	case n == 9 && w.reloads:
		w.rule = w.newRule()
		w.log("reload: %+v", w.rule)
	case n == 10 && w.denials:
		w.broker.denied = !w.broker.denied
		w.log("denied: %v", w.broker.denied)
	case n == 11 && w.sleeps:
		w.sleep()
	case n == 12 && w.takeovers:
		w.takeover()
	case n == 13 && w.limitChanges:
		w.broker.maxRecords = pick[int32](w, 1, 2, 1000)
		w.log("size limit: %d records", w.broker.maxRecords)
	case n == 14 && w.remakes:
		w.broker.remake()
	case n == 15 && w.idle:
		w.log("idle lanes are forgotten")
		w.sidecar.owner.forgetIdle(w.now)
	}
}

// sleep stops the sidecar for so long that the broker forgets every producer, and the services start anew.
func (w *world) sleep() {
	for _, c := range w.clients {
		c.restart()
	}
	w.kill(30 * time.Hour)
	w.broker.producers = map[int64]*producerState{}
}

func (w *world) kill(downFor time.Duration) {
	w.log("KILL -9")
	w.reached["kill"]++
	w.sidecar.dead = true
	w.store.crash()
	for _, c := range w.clients {
		c.hangUp()
	}
	w.pass(downFor)
	w.start()
}

// takeover has another sidecar drain the outbox while this one has lost its lease, and then hand back the rest.
func (w *world) takeover() {
	w.log("another sidecar adopts the outbox")
	own := w.sidecar
	for _, c := range w.clients {
		c.paused = true
	}
	own.fenced = true
	w.pass(5 * time.Second) // longer than any commit and deadline
	other := w.newSidecar()
	other.owner.Step()
	w.pass(w.upTo(50 * time.Millisecond))
	other.dead = true
	w.store.crash()
	w.log("the outbox comes back")
	own.fenced = false
	own.owner.OutboxChanged(true)
	for _, c := range w.clients {
		c.paused = false
		c.send()
	}
}

func (w *world) start() {
	w.sidecar = w.newSidecar()
	w.sidecar.owner.Step()
}

func (w *world) replay(all bool) {
	for _, e := range w.store.sorted() {
		if e.State == store.Dead && !e.InDoubt && (all || w.oneIn(2)) {
			w.reached["replay"]++
			w.log("replay %v", numbersOf(e.Batch))
			m := e.Meta
			m.State, m.Replay = store.Outbox, true
			_ = w.store.apply(&store.Tx{Update: []store.Meta{m}})
		}
	}
	w.sidecar.owner.OutboxChanged(false)
}

func (w *world) heal() {
	w.log("-- heal --")
	w.healed, w.store.full, w.store.slow = true, false, false
	w.broker.outage, w.broker.denied, w.broker.maxRecords = up, false, 1000
	w.drain()
	w.broker.lenient = true // the operator raises the limits, and replays
	w.replay(true)
	w.drain()
	for range delivery.MaxOut + 1 {
		w.round(w.unreadable) // a lane's first five may be in doubt, and only the log could tell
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

func (w *world) check() {
	copies, inDoubt := map[int]int{}, map[int]bool{}
	for _, e := range w.store.sorted() {
		for _, n := range numbersOf(e.Batch) {
			if inDoubt[n] = inDoubt[n] || e.InDoubt; e.InDoubt && !w.unreadable {
				w.fail("record %d is in doubt, though the log could have told", n)
			}
		}
	}
	last := map[int]int{}
	for _, b := range w.broker.log {
		for _, n := range numbersOf(b) {
			r := w.records[n]
			if copies[r.message]++; copies[r.message] > 1 && !r.mayRepeat {
				w.fail("record %d is in the log twice", n)
			}
			if r.failed && !r.mayBeWritten {
				w.fail("record %d failed for good, and is in the log", n)
			}
			if r.acked && !r.dead && !r.mayRepeat && !w.remakes {
				if n < last[r.client] {
					w.fail("record %d follows %d", n, last[r.client])
				}
				last[r.client] = n
			}
		}
	}
	for _, r := range w.records {
		first := w.records[r.message]
		if r.acked && copies[r.message] == 0 && !inDoubt[r.number] && !r.droppable && !first.excused(w, inDoubt) {
			w.fail("record %d was acknowledged, and is lost", r.number)
		}
	}
}

// excused reports whether a copy of this message may rightly be missing from the log.
func (r *simRecord) excused(w *world, inDoubt map[int]bool) bool {
	for _, other := range w.records {
		if other.message == r.message && (inDoubt[other.number] || other.droppable || other.wiped) {
			return true
		}
	}
	return false
}

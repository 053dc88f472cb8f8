package partition

// The custody simulation with two clusters. Both give out the same producer IDs. They share one run of offsets, so
// that their logs can be judged as one, in the order of writing.
//
//	WEIR_SIM_SEEDS=2000 go test -run TestSimSwitch ./proxy/internal/partition

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/seeds"
)

const fixedSwitchSeeds = 40

var switchMustReach = []string{
	"switch", "switch back", "planned switch", "hold that lapses", "decision skipped", "written by a sidecar that has not followed",
	"kill before following", "kill in a hold", "adopter on the other cluster", "doubt found there", "doubt absent there", "supposed doubt",
	"counted as on both", "passed on in doubt",
}

// A switch back finds the commit that takes an entry's identity away still under way.
func TestASwitchBackSendsNothingUnderAnIdentityThatIsBeingGivenUp(t *testing.T) {
	s := newScenario(t)
	w := s.w
	w.sidecar = s.simSidecar
	f := newSimFleet(w, 0)
	w.broker.outage = refusing
	s.spool(s.batch(0, sound), false)
	s.owner.OutboxChanged(false)
	w.pass(time.Second)
	w.broker.outage = up
	for range 2 {
		f.number++
		f.take(f.view(w.sidecar))
		s.owner.Switched()
	}
	w.pass(time.Minute)
	s.checkLog(0)
}

// Long runs found these, which the fixed seeds do not reach.
func TestRareSeedsOfSwitches(t *testing.T) {
	for seed, what := range map[uint64]string{
		9052:  "an outbox that has settled, since it is stuck, gets its schemas back before the decision reaches it",
		42097: "a lane's commit from before the hold ends after the lane has settled",
		9469:  "a full store fails the commit that takes an unwritten entry's identity away, twice",
		55657: "a full store fails it until the window has been dropped while empty",
	} {
		if breach := newSimFleet(newWorld(seed, false, map[string]int{}), seed).run(); breach != "" {
			t.Errorf("%s: %s", what, breach)
		}
	}
}

func TestSimSwitch(t *testing.T) {
	chosen := seeds.Chosen(t, fixedSwitchSeeds)
	tracing := chosen.Count == 1
	reached, failures := map[string]int{}, 0
	for seed := range chosen.All() {
		if failures == 10 {
			return
		}
		w := newWorld(seed, tracing, reached)
		if breach := newSimFleet(w, seed).run(); breach != "" {
			failures++
			t.Errorf("seed %d: %s", seed, breach)
		}
		if tracing {
			t.Logf("%+v\n%+v\n%s", w.mix, *w.rule, strings.Join(w.trace, "\n"))
		}
	}
	for _, path := range switchMustReach {
		if reached[path] == 0 && chosen.Count >= fixedSwitchSeeds {
			t.Errorf("no seed reached %q", path)
		}
	}
}

// simFleet is the two clusters and the decisions. The world's broker is the one that its own sidecar uses.
type simFleet struct {
	w       *world
	brokers [2]*simBroker
	// plannedOnly is a world in which every switch is planned and no sidecar dies, so nothing may be left in doubt.
	plannedOnly bool
	// unruled is one in which no rule covers the topic. onBoth is what the sidecar has counted.
	unruled bool
	onBoth  int

	number int // of the decision in force
	held   bool
	sends  int
	saved  simView // what the own sidecar has on its disk
	views  map[*simSidecar]*simView
}

// simView is what one run of a sidecar goes by.
type simView struct {
	number     int
	switchover delivery.Switchover
	started    time.Time
	firstID    int64 // clients with a higher one have begun during this run
}

func newSimFleet(w *world, seed uint64) *simFleet {
	f := &simFleet{w: w, brokers: [2]*simBroker{w.broker, newSimBroker(w)}, plannedOnly: seed%3 == 1, views: map[*simSidecar]*simView{}}
	f.brokers[1].scope = store.Scope{ClusterID: "standby", TopicID: [16]byte{9}}
	f.saved.switchover.ClusterID = w.broker.scope.ClusterID
	// Each of these has stated limits of its own, which the other simulation sees to.
	w.remakes, w.truncations, w.expiries, w.oldRecords, w.limitChanges, w.closesOnSize = false, false, false, false, false, false
	w.sleeps, w.idle, w.reuse, w.reuseStored, w.reloads, w.unreadable = false, false, false, false, false, false
	if f.plannedOnly {
		w.kills, w.takeovers, w.rule.OnExhausted, w.rule.ForState = false, false, policy.Spool, false
	}
	if f.unruled = seed%6 == 2; f.unruled {
		w.kills, w.takeovers, w.dedupe, w.giveUps, w.badRecords = false, false, false, false, 0
		w.rule.OnExhausted, w.rule.OnDenied, w.rule.ForState = policy.RetryLater, policy.Reject, false
	}
	for _, c := range w.clients {
		if f.unruled && c.habit != plain {
			c.window = delivery.MaxOut
		}
		if c.habit == skipsSequence { // it would start anew, with an ID of whichever cluster
			c.habit = bumps
		}
	}
	w.fleet = f
	f.view(w.sidecar).firstID = 0
	return f
}

// view starts a run with the decision in force, or with the saved one if it reaches only a cluster that lacks that.
func (f *simFleet) view(s *simSidecar) *simView {
	w := f.w
	if v := f.views[s]; v != nil {
		return v
	}
	v := &simView{number: f.saved.number, switchover: f.saved.switchover, started: w.now, firstID: f.brokers[0].nextID}
	f.views[s] = v
	if s != w.sidecar {
		if w.oneIn(2) {
			w.reached["adopter on the other cluster"]++
			v.number++
			v.switchover = delivery.Switchover{ClusterID: f.brokers[v.number%2].scope.ClusterID, Left: w.now}
		}
		return v
	}
	if f.held && len(f.views) > 1 {
		w.reached["kill in a hold"]++
	}
	if v.number != f.number {
		w.reached["kill before following"]++
	}
	if f.excuseState(); len(f.views) == 1 || w.oneIn(2) {
		f.take(v)
	} else {
		f.tell()
	}
	return v
}

// take brings the own sidecar's view up to date, and reports whether that is a switch.
func (f *simFleet) take(v *simView) (switched bool) {
	w := f.w
	if switched = v.number != f.number; switched {
		w.log("the sidecar follows decision %d", f.number)
		w.reached[[...]string{"switch back", "switch"}[f.number%2]]++
		if f.number > v.number+1 {
			w.reached["decision skipped"]++
		}
		w.broker = f.brokers[f.number%2]
		v.number, v.switchover = f.number, delivery.Switchover{ClusterID: w.broker.scope.ClusterID, Left: w.now}
		f.saved = *v
		f.excuseState()
	}
	if !f.held {
		v.switchover.Held = time.Time{}
	} else if !v.switchover.Holds() {
		v.switchover.Held = w.now
	}
	return switched
}

// excuseState applies the stated limit that state in doubt goes to the active cluster too.
func (f *simFleet) excuseState() {
	for _, c := range f.w.clients {
		for _, b := range slices.Concat(c.submitted, c.queue) {
			if f.w.rule.ForState && f.number > 0 {
				f.w.recordResent(b)
			}
		}
	}
}

// tell lets the news reach the sidecar. One that reaches only the old cluster hears late.
func (f *simFleet) tell() {
	w, s := f.w, f.w.sidecar
	delay := pick(w, time.Millisecond, 20*time.Millisecond, 3*time.Second)
	if f.plannedOnly {
		delay = 20 * time.Millisecond
	}
	s.later(w.upTo(delay), func() {
		if f.take(f.view(s)) {
			s.owner.Switched()
		} else {
			s.owner.Step()
		}
	})
}

func (f *simFleet) decide() {
	f.number, f.held = f.number+1, false
	f.w.log("decision %d", f.number)
	f.tell()
}

// plan holds writes, and decides once the sidecar has been settled for as long as a mirror takes. Or else its operator dies.
func (f *simFleet) plan() {
	w, number := f.w, f.number
	w.log("a hold begins")
	f.held = true
	f.tell()
	lapse, mirror := w.now.Add(w.upTo(pick(w, time.Second, 20*time.Second))), 30*time.Millisecond+w.upTo(500*time.Millisecond)
	var settledAt time.Time
	var sends int
	var poll func()
	poll = func() {
		s := w.sidecar
		settled := !s.dead && !s.frozen() && f.view(s).number == number && f.view(s).switchover.Holds() && s.owner.Settled()
		switch {
		case f.number != number || !f.held:
			return
		case w.now.After(lapse):
			w.log("the hold lapses")
			w.reached["hold that lapses"]++
			f.held = false
			f.tell()
			return
		case !settled:
			settledAt = time.Time{}
		case settledAt.IsZero():
			settledAt, sends = w.now, f.sends
		case f.sends != sends && f.plannedOnly:
			w.fail("a sidecar that had settled has sent a batch")
		case w.now.Sub(settledAt) > mirror:
			w.reached["planned switch"]++
			f.decide()
			return
		}
		w.after(time.Millisecond+w.upTo(10*time.Millisecond), poll)
	}
	poll()
}

func (f *simFleet) operate() {
	switch w := f.w; {
	case !f.held && (f.plannedOnly || w.oneIn(3)):
		f.plan()
	case f.plannedOnly:
	case w.oneIn(4): // two operators disagree
		f.decide()
		w.after(w.upTo(50*time.Millisecond), f.decide)
	default:
		f.decide()
	}
}

func (f *simFleet) run() string {
	w := f.w
	for range 20 + w.rand.IntN(200) {
		switch {
		case w.oneIn(20):
			f.operate()
		case w.oneIn(6):
			w.fault()
		default:
			c := pick(w, w.clients...)
			for range pick(w, 1, 1, 1, 1, 1, c.window/2) {
				c.produce()
			}
		}
		w.pass(w.upTo(pick(w, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond, 300*time.Millisecond)))
	}
	w.healed, w.store.full, w.store.slow = true, false, false
	for _, b := range f.brokers {
		b.outage, b.denied = up, false
	}
	w.pass(2 * time.Minute)
	f.settleDoubts()
	f.brokers[0].lenient, f.brokers[1].lenient = true, true
	w.reloads = w.kills // a letter in doubt leaves a hole as an earlier rule does, with the same stated limit after a kill
	if w.heal(); w.breach == "" {
		f.checkOnBoth()
		w.broker.log = w.logs()
		w.check()
	}
	return w.breach
}

// checkOnBoth demands that the state which both clusters have was counted. A sidecar that is killed loses its count.
func (f *simFleet) checkOnBoth() {
	if !f.w.rule.ForState || len(f.views) > 1 {
		return
	}
	var logged [2][]int
	for i, broker := range f.brokers {
		for _, b := range broker.log {
			logged[i] = append(logged[i], numbersOf(b)...)
		}
	}
	both := slices.DeleteFunc(logged[0], func(n int) bool { return !slices.Contains(logged[1], n) })
	if len(both) > f.onBoth {
		f.w.fail("records %v are on both clusters, and %d were counted", both, f.onBoth)
	}
}

// passOn sends an idempotent batch without a rule to the primary, as the engine does. It returns false if that needs its lane.
func (f *simFleet) passOn(c *simClient, b *clientBatch, s *delivery.Submission) bool {
	if f == nil || !f.unruled || c.habit == plain {
		return false
	}
	sidecar := f.w.sidecar
	s.Unruled, s.PassedInDoubt = true, b.passedInDoubt > 0 || b.succeeded
	respond, onPrimary := s.Callback, f.view(sidecar).number%2 == 0
	s.Callback = func(o delivery.Outcome) {
		if o.Kind == delivery.Delivered && o.Offset >= 0 && onPrimary {
			b.succeeded = true
		}
		respond(o)
	}
	diverted, _ := sidecar.owner.Diverts(s.Batch)
	toLane := diverted || f.view(sidecar).number%2 == 1
	ahead := slices.Index(c.queue, b)
	overtakes := toLane && slices.ContainsFunc(c.queue[:ahead], func(earlier *clientBatch) bool { return earlier.passing > 0 }) ||
		slices.ContainsFunc(c.answers[:ahead], func(o *delivery.Outcome) bool { return o.Kind != delivery.None && o.Kind != delivery.Delivered })
	unknown := !toLane && ahead > 0 && f.brokers[0].producers[c.id] == nil // a broker would take any first sequence
	switch {
	case overtakes || unknown || f.view(sidecar).switchover.Holds():
		s.End(delivery.EarlierFirst)
		return true
	case toLane:
		if s.PassedInDoubt {
			f.w.reached["passed on in doubt"]++
		}
		return false
	}
	b.passing, b.passedInDoubt = b.passing+1, b.passedInDoubt+1
	id := store.Identity{Scope: f.brokers[0].scope, Producer: store.Producer{ID: c.id, Epoch: c.epoch}, Sequence: b.sequence, Records: s.Batch.Count()}
	sidecar.Send(delivery.Attempt{Batch: s.Batch, Identity: id, Acks: -1, Timeout: 250 * time.Millisecond}, func(o delivery.Outcome) {
		b.passing--
		if o.Kind != delivery.Unsure && o.Kind != delivery.Delivered {
			b.passedInDoubt--
		}
		if o.Kind == delivery.Delivered && f.w.oneIn(4) && !f.w.healed {
			o = delivery.TryAgain("the response is lost")
		}
		if o.Kind != delivery.Delivered { // as clients do behind a batch that has failed
			o = delivery.TryAgain(o.Message)
		}
		s.End(o)
	})
	return true
}

// settleDoubts looks for each letter in doubt on the cluster that it names.
func (f *simFleet) settleDoubts() {
	w := f.w
	for _, e := range w.store.sorted() {
		if e.State != store.Dead || e.Cluster == "" {
			continue
		}
		if f.plannedOnly {
			w.fail("a planned switch has left records %v in doubt", numbersOf(e.Batch))
		}
		var whole wire.Batch
		if e.Records == e.Identity.Records {
			whole = e.Batch
		}
		query := delivery.NewQuery(*e.Identity, whole, time.Time{})
		there := f.brokers[slices.IndexFunc(f.brokers[:], func(b *simBroker) bool { return b.scope.ClusterID == e.Cluster })]
		if slices.ContainsFunc(there.log, func(b wire.Batch) bool { return query.Compare(b) == delivery.Found }) {
			w.reached["doubt found there"]++
			e.State = store.Replayed
		} else {
			w.reached["doubt absent there"]++
		}
		e.InDoubt, e.Cluster, e.Identity = false, "", nil
	}
}

// logs returns the batches of both clusters, in the order of writing.
func (w *world) logs() []wire.Batch {
	if w.fleet == nil {
		return w.broker.log
	}
	both := slices.Concat(w.fleet.brokers[0].log, w.fleet.brokers[1].log)
	slices.SortFunc(both, func(a, b wire.Batch) int { return cmp.Compare(a.BaseOffset(), b.BaseOffset()) })
	return both
}

// appended keeps the clusters' offsets in one run.
func (f *simFleet) appended(b *simBroker) {
	if f == nil {
		return
	}
	f.brokers[0].end, f.brokers[1].end = b.end, b.end
	if b != f.brokers[f.number%2] {
		f.w.reached["written by a sidecar that has not followed"]++
	}
}

// sent demands that an identity goes to no cluster but its own.
func (f *simFleet) sent(s *simSidecar, id store.Identity) {
	if f == nil {
		return
	}
	f.sends++
	if id.Scope != s.broker().scope {
		f.w.fail("a batch was sent to cluster %q under an identity of %q", s.broker().scope.ClusterID, id.Scope.ClusterID)
	}
}

// broker is the cluster that the sidecar uses.
func (s *simSidecar) broker() *simBroker {
	if f := s.w.fleet; f != nil {
		return f.brokers[f.view(s).number%2]
	}
	return s.w.broker
}

func (s *simSidecar) Switchover() *delivery.Switchover {
	if f := s.w.fleet; f != nil {
		return new(f.view(s).switchover)
	}
	return nil
}

func (s *simSidecar) LaneScope() store.Scope {
	if f := s.w.fleet; f != nil {
		return f.brokers[0].scope
	}
	return s.Scope()
}

func (s *simSidecar) Appeared(producerID int64) time.Time {
	v := s.w.fleet.view(s)
	if producerID%foreignID > v.firstID {
		s.w.reached["supposed doubt"]++
		return time.Time{}
	}
	return v.started
}

package manager

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// replayer is one replay. It never writes to the cluster: it moves entries in the store, and watches the store.
//
//	dead ──checks pass──▶ outbox ──delivered──▶ replayed
//	  ▲                     │
//	  └── refused, or taken back unsent from a stuck partition
//
// Each move is conditional on the entry's revision, so rival replays move a record once. The window is what has been
// moved and has not left the outbox yet. Of 10 dead letters, 2 may fail the checks, 7 be delivered and 1 be refused
// again: Done is then 7, and Left is 3, with two causes.
type replayer struct {
	reporter
	manager *Manager
	options dlq.ReplayOptions
	checks  *replayChecks
	trail   *auditTrail
	began   time.Time
	// earlierPurges are the notes of the purged ledger that were there at the start. Their records may have been imported again.
	earlierPurges map[string]bool

	compacted map[store.Partition]bool // of compacted topics, that records were moved to

	limiter *rate.Limiter
	burst   int // the most records moved at once

	window                     []*awaited
	windowBytes, windowRecords int64 // of the runs that this replay moved
	// stuck holds why a partition took nothing for a whole timeout. Nothing more is sent there, which keeps its order.
	stuck map[store.Partition]string
	// hopeless is set once two windows in a row were stuck, with nothing delivered between them.
	hopeless    string
	doneAtStall int64
}

func newReplayer(mgr *Manager, options dlq.ReplayOptions, watch func(dlq.Progress)) *replayer {
	r := &replayer{
		reporter: reporter{watch: watch}, manager: mgr, options: options, began: time.Now(), compacted: map[store.Partition]bool{},
		burst: math.MaxInt32, limiter: rate.NewLimiter(rate.Inf, 0), stuck: map[store.Partition]string{}, doneAtStall: -1,
	}
	r.options.Timeout = cmp.Or(options.Timeout, dlq.DefaultReplayTimeout)
	if options.Rate > 0 {
		r.burst = max(int(options.Rate/10), 1)
		r.limiter = rate.NewLimiter(rate.Limit(options.Rate), r.burst)
	}
	return r
}

// A pass is the part of a replay that goes under one credential, and reads the cluster with no other.
type pass struct {
	filter dlq.Filter
	groups []store.Group
	checks *replayChecks
}

// passes has one for each principal of the chosen groups, or one for all under a shared credential.
func (r *replayer) passes(f dlq.Filter, groups []store.Group) (passes []pass) {
	guard := r.manager.guard
	if guard.clusterOf == nil {
		return []pass{{f, groups, newReplayChecks(r.manager, guard, &r.options)}}
	}
	byPrincipal := map[string][]store.Group{}
	for _, g := range groups {
		byPrincipal[g.Principal] = append(byPrincipal[g.Principal], g)
	}
	for _, name := range slices.Sorted(maps.Keys(byPrincipal)) {
		f.Principals = []string{name}
		passes = append(passes, pass{f, byPrincipal[name], newReplayChecks(r.manager, guard.For(name), &r.options)})
	}
	return passes
}

// begin starts a pass. What has held up another principal says nothing of this one.
func (r *replayer) begin(p pass) {
	r.checks, r.hopeless, r.doneAtStall = p.checks, "", -1
	clear(r.stuck)
	clear(r.compacted)
}

// run waits for the outbox first, since what it refuses joins the dead letters.
// It waits for it again at the end, for records that another replay moved meanwhile.
func (r *replayer) run(ctx context.Context, f dlq.Filter) (err error) {
	r.earlierPurges, err = purgedLedger.keys(ctx, r.manager.store, r.began)
	if err != nil {
		return err
	}
	outbox, withOutbox := onlyState(f, store.Outbox)
	dead, withDead := onlyState(f, store.Dead)
	if withOutbox {
		kind := foundInOutbox
		if withDead {
			kind = foundBeforeReplay
		}
		if err := r.await(ctx, outbox, kind); err != nil {
			return err
		}
	}
	if !withDead {
		return nil
	}
	if err := r.checks.prepare(ctx, dead); err != nil {
		return err
	}
	move := func(step []*selection) error { return r.move(ctx, step) }
	if err := r.manager.walk(ctx, walk{filter: dead, stepRecords: r.burst, withBatches: true}, move); err != nil {
		return err
	}
	if err := r.shrinkWindow(ctx, 0); err != nil {
		return err
	}
	if err := r.awaitRestored(ctx); err != nil || !withOutbox {
		return err
	}
	return r.await(ctx, outbox, foundInOutbox)
}

// planOutbox counts the chosen records of the outbox, which a replay only waits for.
func (r *replayer) planOutbox(ctx context.Context, groups []store.Group) error {
	var topics []string
	for _, g := range groups {
		topics = append(topics, g.Topic)
	}
	if err := r.checks.learn(ctx, topics); err != nil {
		return err
	}
	for _, g := range groups {
		switch err := r.checks.topics[g.Topic].err; {
		case !isOutbox(g):
		case err != nil:
			leave(&r.Progress, g.Topic, describeFailure(err)+stayInOutbox, g.Records)
		default:
			r.Done += g.Records
		}
	}
	return nil
}

// plan counts what run would do with the chosen dead letters.
func (r *replayer) plan(ctx context.Context, f dlq.Filter) error {
	dead, withDead := onlyState(f, store.Dead)
	if !withDead {
		return nil
	}
	if err := r.checks.prepare(ctx, dead); err != nil {
		return err
	}
	r.Compacted = slices.Compact(slices.Sorted(slices.Values(append(r.Compacted, r.checks.compacted...))))
	return r.manager.walk(ctx, walk{filter: dead, withBatches: true}, func(step []*selection) error {
		verdicts, err := r.checks.decide(ctx, step)
		if err == nil {
			r.Add(countVerdicts(step, verdicts))
		}
		return err
	})
}

// countVerdicts counts as done the records that may be sent.
func countVerdicts(step []*selection, verdicts map[*selection][]verdict) (counted dlq.Progress) {
	for _, s := range step {
		for _, v := range verdicts[s] {
			records := s.count() / int64(len(verdicts[s])) // more than one for a batch that does not decode
			if v.why == "" {
				counted.Done += records
			} else {
				leave(&counted, s.Own().Topic, v.why, records)
			}
		}
	}
	return counted
}

// await watches the chosen records of the outbox until they have left it.
func (r *replayer) await(ctx context.Context, f dlq.Filter, kind awaitedKind) error {
	counted := r.stuckSoFar()
	woken := map[store.OutboxKey]bool{}
	err := r.manager.walk(ctx, walk{filter: f}, func(step []*selection) error {
		for _, s := range step {
			if counted(s.Partition) {
				continue
			} else if why := r.whyStuck(s.Partition); why != "" {
				leave(&r.Progress, s.Own().Topic, why+stayInOutbox, s.count())
				continue
			}
			if !woken[s.OutboxKey()] {
				woken[s.OutboxKey()] = true
				r.manager.delivery.Wake(s.OutboxKey())
			}
			r.window = append(r.window, newAwaited(s, kind))
		}
		return r.shrinkWindow(ctx, windowEntries)
	})
	return cmp.Or(err, r.shrinkWindow(ctx, 0))
}

func (r *replayer) whyStuck(p store.Partition) string { return cmp.Or(r.stuck[p], r.hopeless) }

// stuckSoFar tells the partitions that are stuck now. Their records in the outbox have been counted.
func (r *replayer) stuckSoFar() func(store.Partition) bool {
	all, stuck := r.hopeless != "", make(map[store.Partition]bool, len(r.stuck))
	for p := range r.stuck {
		stuck[p] = true
	}
	return func(p store.Partition) bool { return all || stuck[p] }
}

func (r *replayer) move(ctx context.Context, step []*selection) error {
	verdicts, err := r.checks.decide(ctx, step)
	if err != nil {
		return err
	}
	for _, decided := range verdicts {
		for i, v := range decided {
			if v.why == "" {
				decided[i].why = r.whyStuck(v.to)
			}
		}
	}
	staying := countVerdicts(step, verdicts) // added only if the step is not read again
	staying.Done = 0
	entries, err := r.manager.separate(ctx, step, verdicts, r.burst)
	if err != nil {
		return err
	}
	if err := r.markSuperseded(ctx, entries); err != nil {
		return err
	}
	entries = slices.DeleteFunc(entries, func(e routedEntry) bool { return e.superseded })
	for len(entries) > 0 {
		n, records := 1, int(entries[0].Records)
		for ; n < len(entries) && records+int(entries[n].Records) <= r.burst; n++ {
			records += int(entries[n].Records)
		}
		if err := r.enqueue(ctx, entries[:n], records); err != nil {
			return err
		}
		entries = entries[n:]
	}
	r.Add(staying)
	r.report()
	return nil
}

func (r *replayer) markSuperseded(ctx context.Context, entries []routedEntry) error {
	var tx store.Tx
	for _, e := range entries {
		if e.superseded {
			e.Superseded = true
			tx.Update = append(tx.Update, e.Meta)
		}
	}
	if len(tx.Update) == 0 {
		return nil
	}
	return r.manager.store.Commit(ctx, &tx)
}

func (r *replayer) enqueue(ctx context.Context, entries []routedEntry, records int) error {
	if err := r.shrinkWindow(ctx, windowEntries); err != nil {
		return err
	}
	// A partition may have been given up on since these were chosen.
	entries = slices.DeleteFunc(entries, func(e routedEntry) bool {
		why := r.whyStuck(e.to)
		if why != "" {
			leave(&r.Progress, e.Own().Topic, why, int64(e.Records))
		}
		return why != ""
	})
	if len(entries) == 0 {
		return nil
	}
	if err := r.limiter.WaitN(ctx, min(records, r.burst)); err != nil {
		return err
	}
	now, outboxes, restamped := time.Now(), map[store.OutboxKey]bool{}, false
	for i := range entries {
		e := &entries[i]
		e.enterOutbox(now)
		e.SetPrincipal(e.Principal, r.checks.guard.principal != "")
		outboxes[e.OutboxKey()] = true
		if e.compacted {
			r.compacted[e.to] = true
		}
		if r.options.NewTimestamp && e.restamp(&r.checks.target(&e.Meta).TopicFacts, now) {
			restamped = true
		}
	}
	tx := store.Tx{Update: make([]store.Meta, 0, len(entries))}
	moved := make([]store.Run, 0, len(entries))
	for i := range entries {
		e := &entries[i]
		moved = e.AppendRuns(moved, e.Records)
		r.trail.nameTopic(e.Own().Topic)
		if restamped { // all alike, since updates enter an outbox before rewrites
			tx.Rewrite = append(tx.Rewrite, e.Entry)
		} else {
			tx.Update = append(tx.Update, e.Meta)
		}
	}
	r.trail.name(&tx, moved)
	if err := r.manager.changeOutboxes(ctx, &tx, outboxes); err != nil {
		return err
	}
	for _, e := range entries {
		r.window = append(r.window, newAwaited(&selection{Entry: store.Entry{Meta: e.Meta}}, movedByReplay))
		r.windowBytes += int64(e.Bytes)
		r.windowRecords += int64(e.Records)
	}
	if r.options.Rate > 0 && time.Since(r.told) > 200*time.Millisecond {
		_, err := r.poll(ctx) // for the progress bar
		return err
	}
	return nil
}

func (e *routedEntry) enterOutbox(now time.Time) {
	own := e.Own()
	e.State = store.Outbox
	e.Replay = true
	e.Cluster, e.Identity = "", nil // of a doubt that a switch left
	e.Replays++
	e.Changed = now
	e.DropInvalid, e.Superseded, e.KeepsNewer = false, false, e.compacted
	e.Partition, e.Home = e.to, nil
	if e.to != own {
		e.Home = &own
	}
}

package dlq

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/weirmq/weir/internal/store"
)

// replayer is one replay. It never talks to the cluster: it moves entries in the store, and watches the store.
type replayer struct {
	reporter
	desk       *Desk
	options    ReplayOptions
	partitions int32 // of options.ToTopic

	limiter *rate.Limiter
	burst   int // the most records moved at once

	window                     []*flight
	windowBytes, windowRecords int64 // of the flights that this replay moved
	// stuck holds why a partition took nothing for a whole timeout. Nothing more is sent there, which keeps its order.
	stuck map[store.Partition]string
	// hopeless is set once two windows in a row were stuck, with nothing delivered between them.
	hopeless    string
	doneAtStall int64
}

func newReplayer(d *Desk, options ReplayOptions, watch func(Progress)) *replayer {
	r := &replayer{
		reporter: reporter{watch: watch}, desk: d, options: options,
		burst: math.MaxInt32, limiter: rate.NewLimiter(rate.Inf, 0), stuck: map[store.Partition]string{}, doneAtStall: -1,
	}
	r.options.Timeout = cmp.Or(options.Timeout, DefaultReplayTimeout)
	if options.Rate > 0 {
		r.burst = max(int(options.Rate/10), 1)
		r.limiter = rate.NewLimiter(rate.Limit(options.Rate), r.burst)
	}
	return r
}

// run waits for the outbox first, since what it refuses joins the dead letters.
// It waits for it again at the end, for records that another replay moved meanwhile.
func (r *replayer) run(ctx context.Context, f Filter) error {
	outbox, withOutbox := f.only(store.Outbox)
	dead, withDead := f.only(store.Dead)
	if withOutbox {
		if err := r.await(ctx, outbox, withDead); err != nil {
			return err
		}
	}
	if !withDead {
		return nil
	}
	move := func(step []*selection) error { return r.move(ctx, step) }
	if err := r.desk.walk(ctx, walk{filter: dead, stepRecords: r.burst}, move); err != nil {
		return err
	}
	if err := r.shrinkWindow(ctx, 0); err != nil || !withOutbox {
		return err
	}
	return r.await(ctx, outbox, false)
}

// await watches the chosen records of the outbox until they have left it.
func (r *replayer) await(ctx context.Context, f Filter, retried bool) error {
	counted := r.stuckSoFar()
	woken := map[store.Partition]bool{}
	err := r.desk.walk(ctx, walk{filter: f}, func(step []*selection) error {
		for _, s := range step {
			if counted(s.Partition) {
				continue
			} else if why := r.whyStuck(s.Partition); why != "" {
				r.leave(s.Own().Topic, why+stayInOutbox, s.count())
				continue
			}
			if !woken[s.Partition] {
				woken[s.Partition] = true
				r.desk.delivery.Wake(s.Partition)
			}
			r.window = append(r.window, newFlight(s, false, retried))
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

func (r *replayer) target(m *store.Meta) store.Partition {
	if r.options.ToTopic == "" {
		return m.Own()
	}
	return store.Partition{Topic: r.options.ToTopic, Index: m.Own().Index % r.partitions}
}

func (r *replayer) move(ctx context.Context, step []*selection) error {
	var passed Progress // counted only if the step is not read again
	step = slices.DeleteFunc(step, func(s *selection) bool {
		why := cmp.Or(r.options.holdsBack(s.InDoubt, s.Consumed != nil || s.Reason == store.ReasonPoison), r.whyStuck(r.target(&s.Meta)))
		if why != "" {
			passed.leave(s.Own().Topic, why, s.count())
		}
		return why != ""
	})
	entries, err := r.desk.separate(ctx, step, r.burst)
	for err == nil && len(entries) > 0 {
		n, records := 1, int(entries[0].Records)
		for ; n < len(entries) && records+int(entries[n].Records) <= r.burst; n++ {
			records += int(entries[n].Records)
		}
		err = r.enqueue(ctx, entries[:n], records)
		entries = entries[n:]
	}
	if err == nil {
		r.Add(passed)
	}
	return err
}

func (r *replayer) enqueue(ctx context.Context, entries []store.Meta, records int) error {
	if err := r.shrinkWindow(ctx, windowEntries); err != nil {
		return err
	}
	// A partition may have been given up on since these were chosen.
	entries = slices.DeleteFunc(entries, func(m store.Meta) bool {
		why := r.whyStuck(r.target(&m))
		if why != "" {
			r.leave(m.Own().Topic, why, int64(m.Records))
		}
		return why != ""
	})
	if len(entries) == 0 {
		return nil
	} else if err := r.limiter.WaitN(ctx, min(records, r.burst)); err != nil {
		return err
	}
	now, outboxes := time.Now(), map[store.Partition]bool{}
	for i := range entries {
		m := &entries[i]
		own, target := m.Own(), r.target(m)
		m.State, m.Replay, m.DropInvalid, m.Replays, m.Changed = store.Outbox, true, false, m.Replays+1, now
		if m.Partition, m.Home = target, nil; target != own {
			m.Home = &own
		}
		outboxes[target] = true
	}
	if err := r.desk.changeOutboxes(ctx, &store.Tx{Update: entries}, outboxes); err != nil {
		return err
	}
	for _, m := range entries {
		r.window = append(r.window, newFlight(&selection{Entry: store.Entry{Meta: m}}, true, false))
		r.windowBytes, r.windowRecords = r.windowBytes+int64(m.Bytes), r.windowRecords+int64(m.Records)
	}
	if r.options.Rate > 0 && time.Since(r.told) > 200*time.Millisecond {
		_, err := r.poll(ctx) // for the progress bar
		return err
	}
	return nil
}

// separate splits dead letters in the store until the chosen records make up whole entries of at
// most maxRecords that do not interleave. It returns those entries in the order of their records.
func (d *Desk) separate(ctx context.Context, step []*selection, maxRecords int) (entries []store.Meta, err error) {
	var tx store.Tx
	entries = make([]store.Meta, 0, len(step))
	for family := range byFamily(step) {
		if s := family[0]; len(family) == 1 && s.picks == nil && int(s.Records) <= maxRecords {
			entries = append(entries, s.Meta)
			continue
		}
		parts, err := d.separateFamily(ctx, family, maxRecords, &tx)
		if err != nil {
			return nil, err
		}
		entries = append(entries, parts...)
	}
	if len(tx.Add) > 0 {
		err = d.store.Commit(ctx, &tx)
	}
	return entries, err
}

func (d *Desk) separateFamily(ctx context.Context, family []*selection, maxRecords int, tx *store.Tx) (entries []store.Meta, err error) {
	split := map[*selection]bool{}
	for chosen := inOrder(family); len(chosen) > 0; {
		s, run := chosen[0].selection, []int(nil)
		for ; len(chosen) > 0 && chosen[0].selection == s && len(run) < maxRecords; chosen = chosen[1:] {
			run = append(run, chosen[0].index)
		}
		if len(run) == int(s.Records) {
			entries = append(entries, s.Meta)
			continue
		}
		revision := s.Revision
		if loaded, err := d.load(ctx, []*selection{s}); err != nil {
			return nil, err
		} else if len(loaded) == 0 || s.Revision != revision {
			return nil, store.ErrConflict
		}
		if s.decode() {
			part := s.Part(store.NewEntryID(time.Now()), s.records, run)
			tx.Add, part.Revision = append(tx.Add, part), 1
			entries = append(entries, part.Meta)
		} else if !split[s] {
			entries = append(entries, s.Meta) // it can only go whole
		}
		split[s] = true
	}
	for s := range split {
		if s.fault == nil && s.picks == nil {
			tx.Delete = append(tx.Delete, s.Ref())
		} else if s.fault == nil {
			tx.Rewrite = append(tx.Rewrite, s.remainder())
		}
		s.records = nil
	}
	return entries, nil
}

package dlq

import (
	"context"
	"slices"
	"sync"

	"github.com/weirmq/weir/dlq/internal/input"
)

// Operation is a replay or a purge whose records have been counted, so that somebody can be asked before it runs.
// It leaves alone what is stored after the count. It runs once, and is not safe for concurrent use.
type Operation struct {
	// Stats sums up the records that it is about.
	Stats Stats

	fleet  *fleet
	dryRun bool
	// onStore does one store's part.
	onStore func(ctx context.Context, m *member, dryRun bool, watch func(Progress)) (Progress, error)
	// everyStore is set for a purge, which erases files even where no record matches.
	everyStore bool
	shared     sharedKeys
}

// Replay sends the chosen dead letters to their topics, and returns when they and the chosen records of the outboxes
// are delivered, refused or stuck. Records that stay are no error: see Progress.Left. watch may be nil.
func (c *Client) Replay(ctx context.Context, f Filter, options ReplayOptions, watch func(Progress)) (Progress, error) {
	op, err := c.PrepareReplay(ctx, f, options)
	if op == nil {
		return Progress{}, err
	}
	return op.Run(ctx, watch)
}

// Purge deletes the chosen records, and erases them from the stores' files. watch may be nil.
func (c *Client) Purge(ctx context.Context, f Filter, options PurgeOptions, watch func(Progress)) (Progress, error) {
	op, err := c.PreparePurge(ctx, f, options)
	if op == nil {
		return Progress{}, err
	}
	return op.Run(ctx, watch)
}

// PrepareReplay counts the records of a replay, and changes nothing.
func (c *Client) PrepareReplay(ctx context.Context, f Filter, options ReplayOptions) (*Operation, error) {
	if err := options.Check(f); err != nil {
		return nil, err
	}
	if slices.Contains(f.States, StateDelayed) {
		return nil, input.BadRequest("delayed records are sent by themselves when they are due, and cannot be replayed")
	}
	reached := f
	if len(f.States) == 0 {
		reached.States = []string{StateDead, StateOutbox}
	}
	op, err := c.prepare(ctx, f, reached, options.DryRun)
	if err != nil {
		return nil, err
	}
	op.onStore = func(ctx context.Context, m *member, dryRun bool, watch func(Progress)) (Progress, error) {
		own := options
		own.DryRun = dryRun
		own.Rate *= float64(m.stats.Total.Records) / float64(op.Stats.Total.Records) // the rate is the fleet's
		return m.Replay(ctx, m.counted(f), own, watch)
	}
	op.shared = op.fleet.findSharedKeys(ctx, f, options)
	return op, op.fleet.err()
}

// PreparePurge counts the records of a purge, and changes nothing.
func (c *Client) PreparePurge(ctx context.Context, f Filter, options PurgeOptions) (*Operation, error) {
	op, err := c.prepare(ctx, f, options.Reach(f), options.DryRun)
	if err != nil {
		return nil, err
	}
	op.everyStore = len(f.IDs) == 0 || len(op.fleet.stores) == 1 // named records are no other store's business
	op.onStore = func(ctx context.Context, m *member, dryRun bool, watch func(Progress)) (Progress, error) {
		own := options
		own.DryRun = dryRun
		return m.Purge(ctx, m.counted(f), own, watch)
	}
	return op, op.fleet.err()
}

func (c *Client) prepare(ctx context.Context, given, reached Filter, dryRun bool) (*Operation, error) {
	if !given.All && !given.Narrows() {
		return nil, input.BadRequest("the filter chooses every pending record; narrow it, or set All")
	}
	fl, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &Operation{Stats: fl.stats(ctx, reached), fleet: fl, dryRun: dryRun}, nil
}

// Plan says what Run would do now, and changes nothing.
func (o *Operation) Plan(ctx context.Context) (Progress, error) {
	var sum progressSum
	each(o.fleet.stores, func(m *member) error {
		if m.stats.Total.Records == 0 && !o.everyStore {
			return nil
		}
		plan, err := o.onStore(ctx, m, true, nil)
		sum.newPart()(plan)
		return err
	})
	plan := sum.total()
	plan.Add(o.shared.correction(ctx))
	return plan, o.fleet.err()
}

// Run does the work, on all stores at once, unless the options ask for a dry run.
// watch may be nil. It is given the fleet's progress now and then, by one goroutine at a time.
func (o *Operation) Run(ctx context.Context, watch func(Progress)) (Progress, error) {
	if o.dryRun {
		return o.Plan(ctx)
	}
	sum := progressSum{watch: watch}
	if len(o.shared.newest) > 0 {
		sum.newPart()(o.shared.send(ctx))
	}
	each(o.fleet.stores, func(m *member) error {
		if m.stats.Total.Records == 0 && !o.everyStore {
			return nil
		}
		update := sum.newPart()
		result, err := o.onStore(ctx, m, false, update)
		update(result)
		return err
	})
	return sum.total(), o.fleet.err()
}

// progressSum adds up the latest progress of parts that run at once.
type progressSum struct {
	watch func(Progress) // may be nil

	mu    sync.Mutex
	parts []*Progress
}

// newPart returns the function that sets one more part's progress.
func (s *progressSum) newPart() (update func(Progress)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	part := &Progress{}
	s.parts = append(s.parts, part)
	return func(p Progress) {
		s.mu.Lock()
		defer s.mu.Unlock()
		*part = p
		if s.watch != nil {
			s.watch(s.total())
		}
	}
}

// total needs the lock while parts run.
func (s *progressSum) total() (sum Progress) {
	for _, part := range s.parts {
		sum.Add(*part)
	}
	return sum
}

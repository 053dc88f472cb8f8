package manager

import (
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// hasGroupTerms reports whether a filter can choose a dead letter by its key and still miss the copy, which has
// that key too, but its own ID, topic, reason, state and time.
func hasGroupTerms(f dlq.Filter) bool {
	return len(f.IDs)+len(f.Topics)+len(f.Reasons) > 0 || len(f.States) < len(stateNames) || !f.Until.IsZero()
}

// purgeCopies deletes the undelivered copies of the dead letters and the history that f chooses.
// They do not count as done, since f did not choose them. Those that have to stay count as left.
func (p *purger) purgeCopies(ctx context.Context, f dlq.Filter) error {
	originals, copies, err := p.manager.copyFilters(ctx, f)
	if err != nil || copies == nil {
		return err
	}
	own := newPurger(p.manager, dlq.PurgeOptions{IncludeOutbox: true, DryRun: p.options.DryRun}, nil)
	own.trail = p.trail
	err = p.manager.walk(ctx, walk{filter: *copies}, func(step []*selection) error {
		step = slices.DeleteFunc(step, func(s *selection) bool {
			// The purge itself takes the copies that it chooses and may delete.
			return !s.Copy || matchesGroup(&f, s.Group()) && len(f.IDs) == 0 && (p.options.IncludeOutbox || f.ByContent() || s.State != store.Outbox)
		})
		step, err := p.manager.copiesOf(ctx, originals, step)
		if err != nil {
			return err
		}
		return own.purgeStep(ctx, step, copies)
	})
	if err == nil {
		err = own.purgeMerged(ctx, copies)
	}
	own.Done = 0
	p.Add(own.Progress)
	return err
}

// copyFilters narrows f to the states that can have copies, and returns a filter that covers those copies, or nil
// if there are none. A copy is made after its records were first stored, and no later than they last changed.
func (mgr *Manager) copyFilters(ctx context.Context, f dlq.Filter) (originals dlq.Filter, copies *dlq.Filter, err error) {
	copies = &dlq.Filter{Teams: f.Teams, Reasons: []string{string(store.ReasonCopy), string(store.ReasonDenied), string(store.ReasonInDoubt)}, States: dlq.States()}
	waiting, err := mgr.chosenGroups(ctx, *copies, nil)
	if err != nil || len(waiting) == 0 {
		return f, nil, err
	}
	if len(f.States) == 0 {
		f.States = []string{dlq.StateDead, dlq.StateOutbox}
	}
	var first, last time.Time
	err = mgr.walk(ctx, walk{filter: f}, func(step []*selection) error {
		for _, s := range step {
			if first.IsZero() {
				first = s.Source().Time()
			}
			if s.Changed.After(last) {
				last = s.Changed
			}
		}
		return nil
	})
	if err != nil || first.IsZero() {
		return f, nil, err
	}
	copies.Since, copies.Until = first.Add(-idSlack), last.Add(idSlack)
	return f, copies, nil
}

// copiesOf narrows a step of copies to those of the records that originals chooses.
func (mgr *Manager) copiesOf(ctx context.Context, originals dlq.Filter, step []*selection) ([]*selection, error) {
	step, err := mgr.load(ctx, step)
	if err != nil {
		return nil, err
	}
	copied := map[*selection][]dlq.RecordID{}
	var ids []dlq.RecordID
	for _, s := range step {
		if s.decode() {
			for _, r := range s.records {
				copied[s] = append(copied[s], copiedID(r))
			}
			ids = append(ids, copied[s]...)
			s.records = nil
		}
	}
	if len(originals.IDs) > 0 {
		named := slices.SortedFunc(slices.Values(originals.IDs), dlq.RecordID.Compare)
		ids = slices.DeleteFunc(ids, func(id dlq.RecordID) bool {
			_, found := slices.BinarySearchFunc(named, id, dlq.RecordID.Compare)
			return !found
		})
	}
	if len(ids) == 0 {
		return nil, nil
	}
	originals.IDs = ids
	chosen, err := mgr.chosenIDs(ctx, originals)
	return slices.DeleteFunc(step, func(s *selection) bool {
		if copied[s] == nil {
			return true
		}
		s.narrow(func(i int) bool { return chosen[copied[s][i]] })
		return s.picks != nil && len(s.picks) == 0
	}), err
}

// copiedID is the ID of the dead letter that r is a copy of, or zero.
func copiedID(r wire.Record) dlq.RecordID {
	id, _ := dlq.ParseRecordID(string(firstHeader(r.Headers, dlq.CopyIDHeader))) // an import may have changed it
	return id
}

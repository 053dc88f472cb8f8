package manager

import (
	"context"
	"maps"
	"slices"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// Stats reads no entries unless the filter has IDs, contents or a time.
func (mgr *Manager) Stats(ctx context.Context, f dlq.Filter) (dlq.Stats, error) {
	warnings := map[string]bool{}
	groups, err := mgr.chosenGroups(ctx, f, func(warning string) { warnings[warning] = true })
	var rows []dlq.StatsRow
	var through store.EntryID
	for _, g := range groups {
		row := dlq.StatsRow{
			Topic: g.Topic, Team: g.Team, Reason: string(g.Reason), Records: g.Records, Bytes: g.Bytes,
			Oldest: g.First.Source().Time().UTC(), Newest: g.Last.Source().Time().UTC(),
		}
		switch {
		case g.State == store.Outbox:
			row.InOutbox = g.Records
		case g.State == store.Delayed:
			row.Delayed = g.Records
		case g.State == store.Dead && g.InDoubt:
			row.InDoubt = g.Records
		}
		rows = append(rows, row)
		through = laterID(through, g.Last.Source())
	}
	stats := dlq.SumRows(rows)
	stats.Through = dlq.SourceID(through)
	stats.Warnings = slices.Sorted(maps.Keys(warnings))
	return stats, err
}

// chosenGroups returns the store's groups, cut down to the records that f chooses. warn is as in walk.
func (mgr *Manager) chosenGroups(ctx context.Context, f dlq.Filter, warn func(string)) ([]store.Group, error) {
	if err := checkStates(&f); err != nil {
		return nil, err
	}
	groups, err := mgr.store.Groups(ctx)
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return !matchesGroup(&f, g.GroupKey) })
	pastThrough := func(g store.Group) bool {
		return storedAfter(g.Last.Source(), f.Through)
	}
	if err != nil || !insideGroups(f) && !slices.ContainsFunc(groups, pastThrough) {
		return groups, err
	}
	groups = nil
	indexes := map[store.GroupKey]int{}
	err = mgr.walk(ctx, walk{filter: f, warn: warn}, func(step []*selection) error {
		for _, s := range step {
			i, known := indexes[s.Group()]
			if !known {
				i = len(groups)
				groups = append(groups, store.Group{GroupKey: s.Group(), First: s.Place()})
				indexes[s.Group()] = i
			}
			g := &groups[i]
			g.Records += s.count()
			g.Bytes += int64(s.Bytes) * s.count() / int64(max(s.Records, 1))
			g.Last = s.Place()
		}
		return nil
	})
	return groups, err
}

package dlq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// Stats sums up the records that a filter chooses.
type Stats struct {
	Rows  []StatsRow `json:"rows"` // by topic, team and reason
	Total StatsRow   `json:"total"`
	// Through is the newest entry counted, for Filter.Through.
	Through string `json:"through,omitempty"`
}

// StatsRow sums up some records.
type StatsRow struct {
	Topic    string    `json:"topic,omitempty"`
	Team     string    `json:"team,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Records  int64     `json:"records"`
	InOutbox int64     `json:"in_outbox"` // of those, the ones that will be delivered by themselves
	InDoubt  int64     `json:"in_doubt"`  // and the dead letters that may be in their topic already
	Bytes    int64     `json:"bytes"`     // as stored
	Oldest   time.Time `json:"oldest,omitzero"`
	Newest   time.Time `json:"newest,omitzero"`
}

func (r *StatsRow) add(other StatsRow) {
	r.Records, r.Bytes = r.Records+other.Records, r.Bytes+other.Bytes
	r.InOutbox, r.InDoubt = r.InOutbox+other.InOutbox, r.InDoubt+other.InDoubt
	if r.Oldest.IsZero() || other.Oldest.Before(r.Oldest) {
		r.Oldest = other.Oldest
	}
	if other.Newest.After(r.Newest) {
		r.Newest = other.Newest
	}
}

// SumRows merges rows that have the same topic, team and reason.
func SumRows(rows []StatsRow) Stats {
	order := func(a, b StatsRow) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Reason, b.Reason))
	}
	stats := Stats{Rows: []StatsRow{}}
	for _, row := range slices.SortedFunc(slices.Values(rows), order) {
		if n := len(stats.Rows); n > 0 && order(stats.Rows[n-1], row) == 0 {
			stats.Rows[n-1].add(row)
		} else {
			stats.Rows = append(stats.Rows, row)
		}
		stats.Total.add(row)
	}
	return stats
}

// Stats reads no entries unless the filter has IDs, a key or a time.
func (d *Desk) Stats(ctx context.Context, f Filter) (Stats, error) {
	groups, err := d.chosenGroups(ctx, f)
	var rows []StatsRow
	var through store.EntryID
	for _, g := range groups {
		row := StatsRow{
			Topic: g.Topic, Team: g.Team, Reason: string(g.Reason), Records: g.Records, Bytes: g.Bytes,
			Oldest: g.First.Source().Time().UTC(), Newest: g.Last.Source().Time().UTC(),
		}
		if g.State == store.Outbox {
			row.InOutbox = g.Records
		} else if g.State == store.Dead && g.InDoubt {
			row.InDoubt = g.Records
		}
		rows, through = append(rows, row), laterID(through, g.Last.Source())
	}
	stats := SumRows(rows)
	if len(rows) > 0 {
		stats.Through = through.String()
	}
	return stats, err
}

// chosenGroups returns the store's groups, cut down to the records that f chooses.
func (d *Desk) chosenGroups(ctx context.Context, f Filter) ([]store.Group, error) {
	groups, err := d.store.Groups(ctx)
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return !f.matchesGroup(g.GroupKey) })
	pastThrough := func(g store.Group) bool {
		return f.Through != (store.EntryID{}) && g.Last.Source().Compare(f.Through) > 0
	}
	if err != nil || !f.insideGroups() && !slices.ContainsFunc(groups, pastThrough) {
		return groups, err
	}
	groups = nil
	indexes := map[store.GroupKey]int{}
	err = d.walk(ctx, walk{filter: f}, func(step []*selection) error {
		for _, s := range step {
			i, known := indexes[s.Group()]
			if !known {
				i, groups = len(groups), append(groups, store.Group{GroupKey: s.Group(), First: s.Place()})
				indexes[s.Group()] = i
			}
			g := &groups[i]
			g.Records, g.Bytes, g.Last = g.Records+s.count(), g.Bytes+int64(s.Bytes)*s.count()/int64(max(s.Records, 1)), s.Place()
		}
		return nil
	})
	return groups, err
}

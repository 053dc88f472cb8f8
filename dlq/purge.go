package dlq

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/weirmq/weir/internal/store"
)

const beingSent = "in a batch that is being sent; wait until it has settled, or purge all of its records"

// Purge deletes the chosen records for good. A batch that the outbox has begun to send goes
// whole or not at all: with other records under its identity, a resend could not settle it.
func (d *Desk) Purge(ctx context.Context, f Filter, watch func(Progress)) (Progress, error) {
	p := purger{reporter: reporter{watch: watch}, desk: d, merged: map[store.EntryID]store.EntryID{}}
	err := d.audited(ctx, "purge", f.Query(), func() (string, error) {
		stats, err := d.Stats(ctx, f)
		if p.Total = stats.Total.Records; err == nil {
			p.report()
			err = d.walk(ctx, walk{filter: f}, func(step []*selection) error { return p.purgeStep(ctx, step) })
		}
		if err == nil {
			err = p.purgeMerged(ctx, &f)
		}
		return p.outcome("purged"), err
	})
	return p.Progress, err
}

// purger is one purge.
type purger struct {
	reporter
	desk *Desk
	// merged has the sources of chosen entries that go out in one batch with others. Those may
	// be chosen in a later step, so they wait for the end. An outbox has only a few such batches.
	merged map[store.EntryID]store.EntryID
}

func isMerged(m *store.Meta) bool { return m.Identity != nil && m.Identity.Records > m.Records }

func (p *purger) purgeStep(ctx context.Context, step []*selection) error {
	var counted Progress
	return p.remove(ctx, slices.DeleteFunc(step, func(s *selection) bool {
		switch {
		case s.Identity != nil && s.picks != nil:
			counted.leave(s.Own().Topic, beingSent, s.count())
		case isMerged(&s.Meta) && s.fault == nil: // with a damaged entry, the batch cannot be resent anyway
			p.merged[s.ID] = s.Source()
		default:
			return false
		}
		return true
	}), &counted)
}

// purgeMerged deletes the merged batches of which every entry was chosen.
func (p *purger) purgeMerged(ctx context.Context, f *Filter) error {
	type batch struct {
		store.Partition
		store.Identity
	}
	sources := slices.Compact(slices.SortedFunc(maps.Values(p.merged), store.EntryID.Compare))
	for {
		found, err := p.desk.store.Families(ctx, sources)
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(found, func(m store.Meta) bool { return p.merged[m.ID] != m.Source() || !f.matchesGroup(m.Group()) })
		chosen := map[batch]int32{}
		for _, m := range found {
			if isMerged(&m) {
				chosen[batch{m.Partition, *m.Identity}] += m.Records
			}
		}
		var step []*selection
		var counted Progress
		for _, m := range found {
			if isMerged(&m) && chosen[batch{m.Partition, *m.Identity}] < m.Identity.Records {
				counted.leave(m.Own().Topic, beingSent, int64(m.Records))
			} else {
				step = append(step, &selection{Entry: store.Entry{Meta: m}})
			}
		}
		if err := p.remove(ctx, step, &counted); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// remove deletes the chosen records in one transaction, and only then counts them, along with counted.
func (p *purger) remove(ctx context.Context, step []*selection, counted *Progress) error {
	var tx store.Tx
	outboxes := map[store.Partition]bool{}
	for _, s := range step {
		switch {
		case s.picks == nil:
			if tx.Delete = append(tx.Delete, s.Ref()); s.Identity != nil {
				counted.Warnings = []string{"some of the purged records were being sent, and may reach their topic all the same"}
			}
		case s.decode():
			tx.Rewrite, s.records = append(tx.Rewrite, s.remainder()), nil
		}
		if counted.Done += s.count(); s.State == store.Outbox {
			outboxes[s.Partition] = true
		}
	}
	if len(step) > 0 {
		if err := p.desk.changeOutboxes(ctx, &tx, outboxes); err != nil {
			return err
		}
	}
	p.Add(*counted)
	p.report()
	return nil
}

// remainder is the decoded entry without its chosen records, for Tx.Rewrite. Some must be left.
func (s *selection) remainder() store.Entry {
	rest := s.Part(s.ID, s.records, s.unpicked())
	rest.Revision = s.Revision
	return rest
}

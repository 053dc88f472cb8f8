package dlq

import (
	"context"

	"github.com/weirmq/weir/internal/store"
)

// Purge deletes the chosen records for good. A batch that the outbox has begun to send goes
// whole or not at all: with other records under its identity, a resend could not settle it.
func (d *Desk) Purge(ctx context.Context, f Filter, watch func(Progress)) (Progress, error) {
	r := reporter{watch: watch}
	err := d.audited(ctx, "purge", f.Query(), func() (string, error) {
		stats, err := d.Stats(ctx, f)
		if r.Total = stats.Total.Records; err == nil {
			r.report()
			err = d.walk(ctx, walk{filter: f}, func(step []*selection) error { return d.purgeStep(ctx, step, &r) })
		}
		return r.outcome("purged"), err
	})
	return r.Progress, err
}

func (d *Desk) purgeStep(ctx context.Context, step []*selection, r *reporter) error {
	var tx store.Tx
	var counted Progress
	outboxes := map[store.Partition]bool{}
	for _, s := range step {
		switch {
		case s.Identity != nil && s.picks != nil:
			counted.leave(s.Own().Topic, "in a batch that is being sent; wait until it has settled, or purge all of its records", s.count())
			continue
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
	if err := d.store.Commit(ctx, &tx); err != nil {
		return err
	}
	d.wake(outboxes)
	r.Add(counted)
	r.report()
	return nil
}

// remainder is the decoded entry without its chosen records, for Tx.Rewrite. Some must be left.
func (s *selection) remainder() store.Entry {
	rest := s.Part(s.ID, s.records, s.unpicked())
	rest.Revision = s.Revision
	return rest
}

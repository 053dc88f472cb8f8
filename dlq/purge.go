package dlq

import (
	"context"

	"github.com/weirmq/weir/internal/store"
)

// Purge deletes the chosen records for good. It leaves those that the outbox has begun to send:
// they may be in their topic already, and settle by themselves.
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
		case s.Identity != nil:
			counted.leave(s.Own().Topic, "being sent, and may be in the topic already; they settle by themselves when the cluster answers", s.count())
			continue
		case s.picks == nil:
			tx.Delete = append(tx.Delete, s.Ref())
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

package manager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

// holdsBack says why dead letters of this kind are not replayed, or "" if they are.
func holdsBack(o *dlq.ReplayOptions, m *store.Meta) string {
	consumed := m.Consumed != nil || m.Reason == store.ReasonPoison
	switch {
	case m.InDoubt && !o.IncludeInDoubt:
		return "in doubt: they may be in the topic already; look there, then purge them or use --include-in-doubt"
	case consumed && !o.ToSource && o.ToTopic == "":
		return "a consumer failed on them, and in their own topic every group would see them again; use --to-source or --to-topic"
	}
	return ""
}

// Replay moves the chosen dead letters to the outbox, a bounded number at a time, and returns when
// they and the chosen records that were in the outbox already are delivered, refused or stuck.
// If ctx ends first, what has been moved is still delivered, and the rest can be replayed later.
func (mgr *Manager) Replay(ctx context.Context, f dlq.Filter, options dlq.ReplayOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	if err := options.Check(f); err != nil {
		return dlq.Progress{}, err
	}
	if mgr.guard == nil || mgr.delivery == nil && !options.DryRun {
		return dlq.Progress{}, input.BadRequest("nothing delivers from this store, so it cannot replay")
	}
	groups, err := mgr.chosenGroups(ctx, f, nil)
	groups = slices.DeleteFunc(groups, func(g store.Group) bool { return g.State == store.Delayed })
	if err != nil || len(groups) == 0 && options.DryRun {
		return dlq.Progress{}, err
	}
	r := newReplayer(mgr, options, watch)
	var through store.EntryID
	for _, g := range groups {
		r.Total += g.Records
		through = laterID(through, g.Last.Source())
	}
	if slices.ContainsFunc(groups, isOutbox) && options.ToTopic != "" {
		r.Warnings = []string{"records that are in the outbox already still go where they were going, not to " + options.ToTopic}
	}
	request := f.Query()
	maps.Copy(request, options.Query())
	f.Through = dlq.SourceID(through)
	passes := r.passes(f, groups)
	for _, p := range passes {
		if err := p.checks.learnTarget(ctx); err != nil {
			return dlq.Progress{}, err
		}
	}
	if options.DryRun {
		for _, p := range passes {
			r.begin(p)
			if err := cmp.Or(r.planOutbox(ctx, p.groups), r.plan(ctx, p.filter)); err != nil {
				return r.Progress, err
			}
		}
		return r.Progress, nil
	}
	r.report()
	err = mgr.audited(ctx, "replay", request, func(trail *auditTrail) (_ string, err error) {
		r.trail = trail
		for _, p := range passes {
			if err == nil && len(p.groups) > 0 {
				r.begin(p)
				err = r.run(ctx, p.filter)
			}
		}
		if err == nil {
			return describeOutcome(&r.Progress, "replayed"), nil
		}
		return r.endEarly(ctx, f), err
	})
	return r.Progress, err
}

// learnTarget fails if the replay is to go to another topic, and that cannot be described.
func (c *replayChecks) learnTarget(ctx context.Context) error {
	name := c.options.ToTopic
	if name == "" {
		return nil
	}
	err := c.learn(ctx, []string{name})
	if err := cmp.Or(err, c.topics[name].err); err != nil {
		return fmt.Errorf("cannot replay to topic %s: %w", name, err)
	}
	return nil
}

func isOutbox(g store.Group) bool { return g.State == store.Outbox }

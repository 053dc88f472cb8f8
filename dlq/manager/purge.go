package manager

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// Why a purge leaves records.
const (
	inOutbox  = "in the outbox, which delivers them by itself; purge again once it has, or add --include-outbox"
	beingSent = "in a batch that is being sent; wait until it has been delivered, or purge all of its records"
	tooNew    = "stored after the purge began; run it again"
)

// maxPurgePasses bounds how often a purge looks again for records that it had counted and did not meet.
const maxPurgePasses = 3

// Purge deletes the chosen records and their undelivered copies, and then has the store erase their bytes. It erases
// even if nothing matches, since records that were delivered or mended leave bytes behind too.
//
// A batch that the outbox has begun to send goes whole or not at all: with other records under its identity,
// a resend could not tell whether it was written.
func (mgr *Manager) Purge(ctx context.Context, f dlq.Filter, options dlq.PurgeOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	p := newPurger(mgr, options, watch)
	if options.DryRun {
		err := p.run(ctx, f)
		return p.Progress, err
	}
	request := f.Query()
	if options.IncludeOutbox {
		request.Set("include_outbox", "true")
	}
	err := mgr.audited(ctx, "purge", request, func(trail *auditTrail) (string, error) {
		p.trail = trail
		err := p.run(ctx, f)
		if err != nil {
			leaveUnreached(&p.Progress, p.Total-p.Done)
		}
		if err == nil && f.Key != nil {
			err = mgr.hashAuditedKeys(ctx)
		}
		err = errors.Join(err, p.erase(ctx))
		return describeOutcome(&p.Progress, "purged"), err
	})
	return p.Progress, err
}

// purger is one purge.
type purger struct {
	reporter
	manager *Manager
	options dlq.PurgeOptions
	trail   *auditTrail
	// merged has the sources of chosen entries that go out in one batch with others. Those may
	// be chosen in a later step, so they wait for the end. An outbox has only a few such batches.
	merged map[store.EntryID]store.EntryID
	// pendingThrough is the filter's Through where history goes unasked: the caller may not have counted that.
	pendingThrough dlq.SourceID
}

func newPurger(mgr *Manager, options dlq.PurgeOptions, watch func(dlq.Progress)) *purger {
	return &purger{reporter: reporter{watch: watch}, manager: mgr, options: options, merged: map[store.EntryID]store.EntryID{}}
}

func (p *purger) run(ctx context.Context, given dlq.Filter) error {
	f := p.options.Reach(given)
	if err := p.mentionOutbox(ctx, given, f); err != nil {
		return err
	}
	if given.ByContent() && len(given.States) == 0 {
		p.pendingThrough, f.Through = f.Through, dlq.SourceID{}
	}
	stats, err := p.manager.Stats(ctx, f)
	if err != nil {
		return err
	}
	p.Add(dlq.Progress{Total: stats.Total.Records, Warnings: stats.Warnings})
	p.report()
	// A walk may miss an entry that changes its state meanwhile.
	for range maxPurgePasses {
		p.Left, p.Causes, p.Remaining = 0, nil, nil
		if err := p.pass(ctx, f); err != nil || p.options.DryRun || p.Done+p.Left >= p.Total {
			return err
		}
	}
	return nil
}

// mentionOutbox tells of the records that match what was asked, and are out of the purge's reach.
func (p *purger) mentionOutbox(ctx context.Context, given, reached dlq.Filter) error {
	_, reachesOutbox := onlyState(reached, store.Outbox)
	outbox, matchesOutbox := onlyState(given, store.Outbox)
	if reachesOutbox || !matchesOutbox {
		return nil
	}
	outbox.Through = dlq.SourceID{}
	stats, err := p.manager.Stats(ctx, outbox)
	for _, row := range stats.Rows {
		if row.Reason != string(store.ReasonCopy) {
			p.warn("records in the outbox are left alone, since they are delivered by themselves; --include-outbox purges those too")
		}
	}
	return err
}

func (p *purger) warn(warning string) { p.Add(dlq.Progress{Warnings: []string{warning}}) }

func (p *purger) pass(ctx context.Context, f dlq.Filter) error {
	// Copies go first: they are found by their dead letters, so an interrupted purge can be run again.
	if !f.ByContent() || hasGroupTerms(f) {
		if err := p.purgeCopies(ctx, f); err != nil {
			return err
		}
	}
	err := p.manager.walk(ctx, walk{filter: f}, func(step []*selection) error { return p.purgeStep(ctx, step, &f) })
	if err != nil {
		return err
	}
	return p.purgeMerged(ctx, &f)
}

func isMerged(m *store.Meta) bool { return m.Identity != nil && m.Identity.Records > m.Records }

func (p *purger) purgeStep(ctx context.Context, step []*selection, f *dlq.Filter) error {
	var counted dlq.Progress
	return p.remove(ctx, slices.DeleteFunc(step, func(s *selection) bool {
		switch {
		case s.State != store.Replayed && storedAfter(s.Source(), p.pendingThrough):
			leaveRecords(&counted, s, tooNew)
		case s.State == store.Outbox && !p.options.IncludeOutbox && (!s.Copy || !f.ByContent()): // contents take their copies
			leaveRecords(&counted, s, inOutbox)
		case s.Identity != nil && s.picks != nil:
			leaveRecords(&counted, s, beingSent)
		case isMerged(&s.Meta) && s.fault == nil: // with a damaged entry, the batch cannot be resent anyway
			p.merged[s.ID] = s.Source()
		default:
			return false
		}
		return true
	}), &counted)
}

// leaveRecords counts the chosen records of s as left, and names the first few.
func leaveRecords(p *dlq.Progress, s *selection, why string) {
	leave(p, s.Own().Topic, why, s.count())
	for _, i := range s.indexes() {
		if len(p.Remaining) == dlq.MaxRemaining {
			break
		}
		p.Remaining = append(p.Remaining, recordID(&s.Meta, i))
	}
}

// purgeMerged deletes the merged batches of which every entry was chosen.
func (p *purger) purgeMerged(ctx context.Context, f *dlq.Filter) error {
	type batch struct {
		store.Partition
		store.Identity
	}
	defer clear(p.merged)
	sources := slices.Compact(slices.SortedFunc(maps.Values(p.merged), store.EntryID.Compare))
	for {
		found, err := p.manager.store.Families(ctx, sources)
		if err != nil {
			return err
		}
		found = slices.DeleteFunc(found, func(m store.Meta) bool { return p.merged[m.ID] != m.Source() || !matchesGroup(f, m.Group()) })
		chosen := map[batch]int32{}
		for _, m := range found {
			if isMerged(&m) {
				chosen[batch{m.Partition, *m.Identity}] += m.Records
			}
		}
		var step []*selection
		var counted dlq.Progress
		for _, m := range found {
			s := &selection{Entry: store.Entry{Meta: m}}
			if isMerged(&m) && chosen[batch{m.Partition, *m.Identity}] < m.Identity.Records {
				leaveRecords(&counted, s, beingSent)
			} else {
				step = append(step, s)
			}
		}
		if err := p.remove(ctx, step, &counted); !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// remove deletes the chosen records in one transaction, and only then counts them, along with counted.
func (p *purger) remove(ctx context.Context, step []*selection, counted *dlq.Progress) error {
	var tx store.Tx
	var removed dlq.Progress
	outboxes := map[store.OutboxKey]bool{}
	for _, s := range step {
		switch {
		case s.picks == nil:
			tx.Delete = append(tx.Delete, s.Ref())
		case !p.options.DryRun && s.decode():
			rest := s.remainder()
			rest.Error = s.errorWithoutQuotes()
			tx.Rewrite = append(tx.Rewrite, rest)
			s.records = nil
		}
		if s.Identity != nil {
			removed.Warnings = []string{"some of the purged records were being sent, and may reach their topic all the same"}
		}
		if s.State == store.Outbox {
			outboxes[s.OutboxKey()] = true
		}
		removed.Done += s.count()
	}
	if len(step) > 0 && !p.options.DryRun {
		tx.Notes = []store.Note{newErasureNote()}
		recordPurge(&tx, step)
		p.trail.nameChosen(&tx, step)
		err := p.manager.changeOutboxes(ctx, &tx, outboxes)
		if errors.Is(err, store.ErrFull) && len(tx.Rewrite) > 0 && len(step) > 1 {
			return p.removeOnFullDisk(ctx, step, counted)
		}
		if err != nil {
			return err
		}
	}
	p.Add(removed)
	p.Add(*counted)
	p.report()
	return nil
}

// removeOnFullDisk is for a step whose remainders found no room. It goes by halves, and erasing makes room for each.
func (p *purger) removeOnFullDisk(ctx context.Context, step []*selection, counted *dlq.Progress) error {
	for half := range slices.Chunk(step, (len(step)+1)/2) {
		if _, err := p.manager.store.Erase(ctx); err != nil {
			return err
		}
		if err := p.remove(ctx, half, &dlq.Progress{}); err != nil {
			return err
		}
	}
	p.Add(*counted)
	return nil
}

// remainder is the decoded entry without its chosen records, for Tx.Rewrite. Some must be left.
func (s *selection) remainder() store.Entry {
	rest := s.Part(s.ID, s.records, s.unpicked())
	rest.Revision = s.Revision
	return rest
}

package manager

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// Run deletes history until ctx ends: replayed entries past their retention or in the way of
// pending ones, old receipts, and old lines of the audit log. It also erases after purges that were cut short.
func (mgr *Manager) Run(ctx context.Context) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { mgr.followGrowth(ctx) })
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	var replayedDue, receiptsDue, auditDue time.Time
	for failing := false; ; {
		var now time.Time
		select {
		case <-ctx.Done():
			return
		case now = <-ticker.C:
		}
		err := errors.Join(mgr.makeRoom(ctx), mgr.finishErasing(ctx))
		if err == nil && now.After(receiptsDue) {
			receiptsDue, err = now.Add(receiptsEvery), mgr.expireReceipts(ctx, now)
		}
		if err == nil && now.After(replayedDue) {
			replayedDue, err = mgr.expireReplayed(ctx, now)
		}
		if err == nil && now.After(auditDue) {
			auditDue, err = now.Add(time.Hour), errors.Join(mgr.expireAudit(ctx, now), mgr.expireAuditedRecords(ctx, now), mgr.expireReplayState(ctx, now))
		}
		if err != nil && !failing && ctx.Err() == nil {
			mgr.log.Warn("cannot delete old history from the store, and will try again", "error", err)
		}
		failing = err != nil
	}
}

// deleteReplayed deletes the replayed entries that expired chooses, oldest first, until it says stop.
func (mgr *Manager) deleteReplayed(ctx context.Context, expired func(*store.Meta) (yes, stop bool)) error {
	return mgr.walk(ctx, walk{filter: dlq.Filter{States: []string{dlq.StateReplayed}}}, func(step []*selection) error {
		var tx store.Tx
		var end error
		for _, s := range step {
			yes, stop := expired(&s.Meta)
			if stop {
				end = errStop
				break
			}
			if yes {
				tx.Delete = append(tx.Delete, s.Ref())
			}
		}
		if len(tx.Delete) > 0 {
			if err := mgr.store.Commit(ctx, &tx); err != nil {
				return err
			}
		}
		return end
	})
}

// makeRoom keeps history out of the second half of the store.
func (mgr *Manager) makeRoom(ctx context.Context) error {
	usage, err := mgr.store.Usage(ctx)
	excess := usage.Used - usage.Limit/2
	if err != nil || excess <= 0 {
		return err
	}
	return mgr.deleteReplayed(ctx, func(m *store.Meta) (yes, stop bool) {
		stop = excess <= 0
		excess -= m.Cost()
		return true, stop
	})
}

// expireReplayed reads all of the history, so it returns when that is worth doing again.
func (mgr *Manager) expireReplayed(ctx context.Context, now time.Time) (due time.Time, err error) {
	oldestKept := now
	err = mgr.deleteReplayed(ctx, func(m *store.Meta) (yes, stop bool) {
		yes = now.Sub(m.Changed) >= mgr.retention
		if !yes && m.Changed.Before(oldestKept) {
			oldestKept = m.Changed
		}
		return yes, false
	})
	if err != nil {
		return now, err
	}
	return oldestKept.Add(mgr.retention + mgr.retention/20), nil
}

func (mgr *Manager) expireAudit(ctx context.Context, now time.Time) error {
	for {
		notes, err := mgr.store.Notes(ctx, auditPrefix, auditKey(store.FirstEntryID(now.Add(-auditRetention))), dlq.MaxPageSize)
		if len(notes) == 0 {
			return err
		}
		for i := range notes {
			notes[i].Body = nil
		}
		if err := errors.Join(err, mgr.store.Commit(ctx, &store.Tx{Notes: notes})); err != nil {
			return err
		}
	}
}

package proxy

// A switch leaves a dead letter for each batch that the cluster which was left may have. This ends their doubt.
//
//	in doubt ── found there ──▶ history
//	    │  └─── that log cannot tell ──▶ in doubt, for an operator
//	    └── absent twice ──▶ no longer in doubt ── a replay, with its checks ──▶ the active cluster
//
// Meta.Cluster marks such a letter until it is replayed, and Meta.Identity says that it is still to be looked for.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/manager"
	search "github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/produce"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	doubtPoll = time.Second
	// absentFor lies between the two looks that must both miss a batch. A broker that comes back may first
	// write what was waiting in its sockets.
	absentFor = 3 * time.Second
	// lookAgainAfter follows a look that a cluster did not let finish.
	lookAgainAfter = 2 * time.Second
	lettersAtOnce  = 256
	// outboxesAtOnce are searched for side by side, since a look takes several round trips and a switch may leave one for each producer and partition.
	outboxesAtOnce = 16
)

// doubtStoreID names the store that inDoubt is about, or is "" before the first count.
func (s *Sidecar) doubtStoreID() string {
	if id := s.storeID.Load(); id != nil {
		return *id
	}
	return ""
}

// sentBatch names a batch as it went out. Several letters may have been merged into it.
type sentBatch struct {
	partition store.Partition
	identity  store.Identity
}

type doubtSettler struct {
	*Sidecar
	records *manager.Manager
	missed  sync.Map // the time.Time at which a first look did not find a sentBatch
	// replayed has the letters that this run has tried to send. What stays is an operator's.
	replayed map[store.EntryID]bool
}

// settleDoubts runs until ctx ends.
func (s *Sidecar) settleDoubts(ctx context.Context, records *manager.Manager) {
	d := doubtSettler{Sidecar: s, records: records, replayed: map[store.EntryID]bool{}}
	log := logx.Limited(s.log)
	for {
		pause := doubtPoll
		if s.standby.State().Number > 0 {
			if err := d.round(ctx); err != nil && ctx.Err() == nil {
				log.Warn("cannot settle the records that a switch has left in doubt; trying again", "error", err)
				pause = lookAgainAfter
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (d *doubtSettler) round(ctx context.Context) error {
	if d.storeID.Load() == nil {
		info, err := d.records.Info(ctx)
		if err != nil {
			return err
		}
		d.storeID.Store(&info.ID)
	}
	letters, err := d.letters(ctx)
	if err != nil {
		return err
	}
	var inDoubt int64
	outboxes := map[store.OutboxKey][]sentBatch{}
	var cleared []store.Meta
	batches := map[sentBatch][]store.Meta{}
	for _, m := range letters {
		switch {
		case m.InDoubt:
			inDoubt += int64(m.Records)
		case !d.replayed[m.ID]:
			cleared = append(cleared, m)
		}
		if m.InDoubt && m.Identity != nil {
			batch := sentBatch{m.Partition, *m.Identity}
			if batches[batch] == nil {
				outboxes[m.OutboxKey()] = append(outboxes[m.OutboxKey()], batch)
			}
			batches[batch] = append(batches[batch], m)
		}
	}
	d.inDoubt.Store(inDoubt)
	if len(batches) == 0 {
		d.missed.Clear()
	}
	failure := d.replay(ctx, cleared) // first, so that the count holds for as long as this takes
	return errors.Join(failure, settleEach(outboxes, func(batch sentBatch) error { return d.settle(ctx, batch, batches[batch]) }))
}

// settleEach takes the batches of an outbox in their order, up to its first failure.
func settleEach(outboxes map[store.OutboxKey][]sentBatch, settle func(sentBatch) error) error {
	var searches errgroup.Group
	searches.SetLimit(outboxesAtOnce)
	for _, batches := range outboxes {
		searches.Go(func() error {
			for _, batch := range batches {
				if err := settle(batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return searches.Wait()
}

// letters lists the marked dead letters, oldest first within a topic.
func (d *doubtSettler) letters(ctx context.Context) (letters []store.Meta, err error) {
	groups, err := d.store.Groups(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range groups {
		if g.State != store.Dead || !g.InDoubt && g.Reason != store.ReasonInDoubt {
			continue
		}
		for after := (store.Place{}); ; {
			page, err := d.store.Scan(ctx, g.GroupKey, after, lettersAtOnce)
			if err != nil {
				return nil, err
			}
			if len(page) == 0 {
				break
			}
			after = page[len(page)-1].Place()
			letters = append(letters, slices.DeleteFunc(page, func(m store.Meta) bool { return m.Cluster == "" })...)
		}
	}
	return letters, nil
}

// settle looks for one batch if its cluster responds, and records what it finds in all of its letters.
func (d *doubtSettler) settle(ctx context.Context, batch sentBatch, letters []store.Meta) error {
	side := slices.IndexFunc(standby.Sides[:], func(side standby.Side) bool { return d.standby.Cluster(side).ID() == letters[0].Cluster })
	if side < 0 || d.standby.Trouble(standby.Side(side)) != nil {
		d.missed.Delete(batch)
		return nil
	}
	missed, missedBefore := d.missed.Load(batch)
	if missedBefore && time.Since(missed.(time.Time)) < absentFor {
		return nil
	}
	entries, err := d.store.Entries(ctx, []store.EntryID{letters[0].ID})
	if err != nil || len(entries) == 0 || entries[0].Identity == nil {
		return err
	}
	clusters, release := d.principals.HoldBoth(letters[0].OutboxKey().Principal)
	defer release()
	seen := produce.LookFor(ctx, clusters[side], &entries[0])
	d.missed.Delete(batch)
	switch {
	case seen.Result == search.Unreachable:
		return fmt.Errorf("looking in partition %d of %s on the %s cluster: %s", batch.partition.Index, batch.partition.Topic, standby.Side(side), seen.Why)
	case seen.Result == search.Absent && !missedBefore:
		d.missed.Store(batch, time.Now())
		return nil
	}
	var tx store.Tx
	ids, now := make([]store.EntryID, len(letters)), time.Now()
	for i, m := range letters {
		ids[i], tx.Update = m.ID, append(tx.Update, afterLook(m, seen, now))
	}
	if seen.Result == search.Found {
		entries, err := d.store.Entries(ctx, ids)
		if err != nil {
			return err
		}
		addReceipts(&tx, receiptsFor(entries, seen.Batch, now), now)
	}
	if err := d.store.Commit(ctx, &tx); err != nil && !errors.Is(err, store.ErrConflict) { // another sidecar was quicker
		return err
	}
	return nil
}

// afterLook returns a letter as a look in its cluster's log leaves it.
func afterLook(m store.Meta, seen search.SearchResult, now time.Time) store.Meta {
	switch seen.Result {
	case search.Found:
		m.State, m.InDoubt, m.Changed, m.Error = store.Replayed, false, now, fmt.Sprintf("it was found on cluster %q", m.Cluster)
	case search.Absent:
		m.InDoubt, m.Error = false, fmt.Sprintf("cluster %q does not have it", m.Cluster)
		switch {
		case m.Replay: // its operator chose how it was to go, and has to again
			m.Cluster = ""
		case m.Consumed != nil && m.Home != nil: // a consumer's retry, which no replay sends, is due once more
			m.Cluster, m.State, m.Due, m.Reason = "", store.Delayed, now, store.ReasonPoison
		}
	default:
		m.Error = fmt.Sprintf("cluster %q may have it, and cannot tell: %s", m.Cluster, seen.Why)
	}
	m.Identity = nil
	return m
}

// replay sends letters that are no longer in doubt. They have passed their rule before, and keep their timestamps.
func (d *doubtSettler) replay(ctx context.Context, letters []store.Meta) error {
	if len(letters) == 0 || d.standby.Trouble(d.standby.State().Active()) != nil {
		return nil
	}
	var ids []dlq.RecordID
	for _, m := range letters {
		for i := range int(m.Records) {
			ids = append(ids, dlq.RecordID{Source: dlq.SourceID(m.Source()), Ordinal: m.Ordinal(i)})
		}
	}
	slices.SortFunc(ids, dlq.RecordID.Compare)
	ctx = manager.WithActor(ctx, manager.Actor{Description: "the sidecar, after a switch"})
	for some := range slices.Chunk(ids, dlq.MaxFilterIDs) {
		progress, err := d.records.Replay(ctx, dlq.Filter{IDs: some}, dlq.ReplayOptions{SkipChecks: true, KeepTimestamp: true}, nil)
		if err != nil {
			return err
		}
		d.log.Info("records that a switch had left in doubt were not written, and have gone to the active cluster",
			"delivered", progress.Done, "left_as_dead_letters", progress.Total-progress.Done)
	}
	for _, m := range letters {
		d.replayed[m.ID] = true
	}
	return nil
}

package produce

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	storeTimeout = 10 * time.Second // for reads; a commit is never given up
	sweepEvery   = time.Minute
)

// startOnSharedStore waits for the first load and for a short listing of the lane records, but no longer than storeTimeout.
func (e *Engine) startOnSharedStore() {
	e.store.SetProbe(e.writable)
	select {
	case <-e.store.Moves(): // the first load covers it
	default:
	}
	tried, listing := make(chan struct{}), make(chan struct{})
	e.running.Go(func() {
		err := e.load()
		close(tried)
		e.keepHouse(err)
	})
	e.running.Go(func() { e.keepListed(sync.OnceFunc(func() { close(listing) })) })
	ctx, cancel := context.WithTimeout(e.ctx, storeTimeout)
	defer cancel()
	for _, done := range []chan struct{}{tried, listing} {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

// writable reports whether a partition's leader responds, and none of its replicas is missing.
func (e *Engine) writable(ctx context.Context, outbox store.OutboxKey) bool {
	h := e.find(outbox)
	if h == nil || !h.leaderResponds(ctx) {
		return false
	}
	topic, known := h.topicFor(nil)
	if !known {
		return false
	}
	live := map[int32]bool{}
	for _, broker := range h.cluster().Brokers() {
		live[broker.ID] = broker.Live
	}
	return !slices.ContainsFunc(topic.Partitions[outbox.Partition.Index].Replicas, func(id int32) bool { return !live[id] })
}

// load tells the owners of the store's outboxes.
func (e *Engine) load() error {
	if err := e.countOutboxes(); err != nil {
		return err
	}
	e.each(func(h *host) {
		if h.draining || !h.owner.Idle() {
			h.owner.OutboxChanged(true)
		}
	})
	e.loaded.Store(true)
	return nil
}

// countOutboxes gives each outbox an owner. All are counted before any is read, so that the first do not take all the memory.
func (e *Engine) countOutboxes() error {
	ctx, cancel := context.WithTimeout(e.ctx, storeTimeout)
	defer cancel()
	backlogs, err := e.store.Outboxes(ctx)
	if err != nil {
		return fmt.Errorf("cannot read the store's outboxes: %w", err)
	}
	for _, backlog := range backlogs {
		e.with(backlog, func(h *host) {
			h.setDraining(true)
			if err := h.cluster().MissingCredential(); err != nil {
				e.log.Warn("an outbox waits for a credential", "topic", h.partition.Topic, "partition", h.partition.Index, "error", err)
			}
		})
	}
	return nil
}

// keepHouse loads again whenever outboxes change hands or the last try failed, and forgets idle partitions.
func (e *Engine) keepHouse(err error) {
	sweep := time.NewTicker(sweepEvery)
	defer sweep.Stop()
	for {
		var retry <-chan time.Time
		if err != nil && e.ctx.Err() == nil {
			e.log.Warn("cannot read the store; trying again", "error", err)
			retry = time.After(time.Second)
		}
		select {
		case <-e.ctx.Done():
			return
		case <-sweep.C:
			e.each(func(h *host) {
				if !h.owner.Backlog().Behind { // its outbox is idle, and yet must go on holding back writes
					h.sweep()
				}
			})
		case <-e.store.Moves():
			e.lanes.listAgain()
			err = e.load()
		case h := <-e.unsure:
			e.log.Error("the store cannot tell whether a commit took effect; reading it again", "topic", h.partition.Topic, "partition", h.partition.Index)
			e.loaded.Store(false)
			e.lanes.listAgain()
			h.run(func() {
				h.owner.Abort("the sidecar's store could not confirm a commit")
				h.end()
			})
			err = e.load()
		case <-retry:
			err = e.load()
		}
	}
}

package produce

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/partition"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// All outboxes together hold about outboxMemory bytes of entries, and each at least one entry.
const (
	outboxMemory   = 24 << 20
	maxWindowBytes = 8 << 20
	minWindowBytes = 4 << 10
	maxPageEntries = 4096
)

// host is the delivery.Host of one partition's owner, for one credential. It has no goroutine of its
// own: whoever brings an event takes the lock and runs the owner.
type host struct {
	engine    *Engine
	partition store.Partition
	principal string               // as in store.OutboxKey
	clusters  [2]*upstream.Cluster // by side, as that principal sees them
	release   func()               // lets go of clusters
	replays   *manager.ReplayGuard // or nil

	// state is the decision that the owner goes by, or nil. It changes under mu.
	state atomic.Pointer[standby.State]

	mu         sync.Mutex // guards the owner and everything below
	owner      *partition.Owner
	switchover *delivery.Switchover // as state has it
	breaker    breaker
	ended      bool
	draining   bool
	queueing   bool // whoever runs the owner will flush what it sends
	alarm      alarm
	wakeAt     time.Time // zero if the alarm is not set
	scope      store.Scope
	knownEnd   int64 // within scope
	throttle   throttle
	live       teamCounter // of the last team whose records were delivered

	watched      bool      // it is on the engine's watchlist
	awaitsLeader bool      // the owner has been told that its leader is absent, and not yet that it is back
	resumed      time.Time // when its outbox got its turn to recover; zero once that is over
	singledOut   bool      // by the last isolated attempt
}

func newHost(e *Engine, backlog store.Backlog) *host {
	h := &host{engine: e, partition: backlog.Partition, principal: backlog.Principal}
	h.clusters, h.release = e.principals.HoldBoth(h.principal)
	if e.standby != nil {
		h.goBy(e.standby.State())
		h.scope.ClusterID = h.switchover.ClusterID
	}
	if e.replays != nil {
		h.replays = e.replays.For(h.principal)
	}
	h.breaker.host, h.alarm.host = h, h
	h.owner = partition.New(partition.Options{
		Host: guardedHost{h}, Breaker: &h.breaker, Backlog: backlog, Foreign: upstream.IssuedLocally, Fresh: e.lanes.Fresh,
	})
	return h
}

func (h *host) key() store.OutboxKey {
	return store.OutboxKey{Partition: h.partition, Principal: h.principal}
}

// run runs f as the partition's owner, unless the host has ended.
func (h *host) run(f func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended {
		return false
	}
	if h.engine.standby != nil {
		h.follow()
	}
	f()
	return true
}

// background does I/O away from the lock, and then runs what that returns as the owner.
func (h *host) background(work func(context.Context) func()) {
	h.engine.running.Go(func() { h.run(work(h.engine.ctx)) })
}

func (h *host) sweep() {
	if h.owner.Sweep() {
		h.end()
	}
}

func (h *host) end() {
	h.ended = true
	h.setDraining(false)
	h.setWatched(false)
	h.engine.clock.cancel(&h.alarm)
	h.release()
	h.engine.mu.Lock()
	defer h.engine.mu.Unlock()
	delete(h.engine.hosts, h.key())
}

func (h *host) Now() time.Time            { return time.Now() }
func (h *host) Random() float64           { return rand.Float64() }
func (h *host) NewEntryID() store.EntryID { return store.NewEntryID(time.Now()) }
func (h *host) StoreRefusal() error       { return h.engine.store.Refusal() }
func (h *host) Leased() bool              { return h.engine.store.Leased() }

func (h *host) Commit(tx *store.Tx, done func(error)) {
	end := h.logEnd()
	h.queue(&h.engine.commits, func(ctx context.Context) func() {
		err := h.mayCommit(tx)
		if err == nil {
			err = h.commit(ctx, tx, end)
		}
		if err == nil {
			h.engine.lanes.Written(tx.Lanes)
		}
		if !errors.Is(err, store.ErrUnknown) {
			return func() { done(err) }
		}
		// The owner must not take that for a failure. It starts over from the store, as after a crash.
		h.engine.lanes.Forget(tx.Lanes)
		select {
		case h.engine.unsure <- h:
		case <-ctx.Done():
		}
		return func() {}
	})
}

func (h *host) ReadOutbox(after uint64, held int, done func(store.OutboxPage, error)) {
	h.setDraining(true)
	room := max(h.WindowBytes()-held, minWindowBytes)
	h.queue(&h.engine.reads, func(ctx context.Context) func() {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		var page store.OutboxPage
		err := h.cluster().ConfirmID(ctx)
		if err == nil {
			page, err = h.engine.store.ReadOutbox(ctx, h.key(), after, maxPageEntries, room)
		}
		return func() {
			h.setDraining(err != nil || page.Backlog.Entries > 0)
			done(page, err)
		}
	})
}

func (h *host) WindowBytes() int {
	return min(max(outboxMemory/int(max(1, h.engine.draining.Load())), minWindowBytes), maxWindowBytes)
}

func (h *host) setDraining(on bool) {
	switch {
	case on && !h.draining:
		h.engine.draining.Add(1)
	case !on && h.draining:
		h.engine.draining.Add(-1)
	}
	h.draining = on
}

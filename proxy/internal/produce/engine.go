// Package produce ends clients' Produce requests. It hands each batch to its
// partition's owner, and does the owners' I/O: the cluster, the store and the clock.
package produce

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/admission"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/standby"
	"github.com/weirmq/weir/proxy/internal/transactional"
)

// Options are an Engine's parts. Standby, Principals, Announcer, Replays, Logger and Metrics may be nil.
type Options struct {
	Cluster    *upstream.Cluster
	Standby    *standby.Switch
	Principals *principal.Registry
	Store      store.Custody
	Gate       *admission.Gate
	Announcer  *announce.Announcer
	Replays    *manager.ReplayGuard
	Logger     *slog.Logger
	Metrics    prometheus.Registerer
}

// Engine serves Produce requests and drains the outboxes. It is safe for concurrent use.
type Engine struct {
	// own is the cluster under the sidecar's own credential. Whatever is done for a client goes by its host's or its Conn's.
	own        *upstream.Cluster
	standby    *standby.Switch // or nil
	principals *principal.Registry
	store      store.Custody
	gate       *admission.Gate
	announcer  *announce.Announcer
	replays    *manager.ReplayGuard
	log        *slog.Logger // limited, since clients cause most lines
	metrics    *metrics

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// draining counts the outboxes that hold entries in memory, and share a budget for them.
	draining atomic.Int64
	lanes    *laneRecords
	// loaded says that every outbox has an owner. Until then only producers whose IDs were issued in this run may
	// write, since any other may have records in an outbox.
	loaded atomic.Bool
	unsure chan *host // those whose commit has an unknown outcome

	commits, reads, producerIDs workers

	// These serve a standby. passing counts the batches on their way that have entered no lane.
	passing      atomic.Int64
	transactions openTransactions
	producers    transactional.Producers
	appearances  appearances
	passedDoubts passedDoubts
	onBoth       atomic.Int64

	clock                      clock
	watchlist                  *watchlist
	searches, isolatedAttempts *turns

	mu     sync.RWMutex // taken after a host's lock, never before
	hosts  map[store.OutboxKey]*host
	closed bool
}

// New lists the store's outboxes, and starts to drain them. A shared store
// that cannot be reached is read as soon as it can.
func New(opts Options) (*Engine, error) {
	if opts.Principals == nil {
		opts.Principals = principal.New(principal.Options{Cluster: opts.Cluster})
	}
	e := &Engine{
		own: opts.Cluster, standby: opts.Standby, principals: opts.Principals, store: opts.Store, gate: opts.Gate, announcer: opts.Announcer, replays: opts.Replays,
		log:   logx.Limited(cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))),
		hosts: map[store.OutboxKey]*host{}, unsure: make(chan *host), lanes: newLaneRecords(opts.Store),
		watchlist: newWatchlist(), searches: newTurns(maxSearches), isolatedAttempts: newTurns(1),
	}
	e.commits.limit, e.reads.limit, e.producerIDs.limit = maxCommits, maxRequests, maxRequests
	e.metrics = newMetrics(e, opts.Metrics)
	e.ctx, e.cancel = context.WithCancel(context.Background())
	if e.standby != nil {
		state := e.standby.State()
		e.running.Go(func() { e.followSwitches(state) })
	}
	if shared := e.store.Moves() != nil; shared {
		e.startOnSharedStore()
		return e, nil
	}
	if err := e.load(); err != nil {
		e.Close()
		return nil, err
	}
	e.running.Go(func() { e.keepHouse(nil) })
	return e, nil
}

// with runs f as the owner of backlog's outbox, starting one with that backlog if
// there is none. Once the engine is closed it does nothing.
func (e *Engine) with(backlog store.Backlog, f func(*host)) {
	for {
		h := e.find(backlog.Key())
		if h == nil {
			h = e.add(newHost(e, backlog))
		}
		if h == nil || h.run(func() { f(h) }) {
			return
		}
	}
}

// add returns the host that an outbox has from now on, which is nil once the engine is closed.
func (e *Engine) add(h *host) *host {
	e.mu.Lock()
	defer e.mu.Unlock()
	if rival := e.hosts[h.key()]; rival != nil || e.closed {
		h.release()
		return rival
	}
	e.hosts[h.key()] = h
	return h
}

func (e *Engine) find(outbox store.OutboxKey) *host {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.hosts[outbox]
}

// each runs f as the owner of each partition in turn.
func (e *Engine) each(f func(*host)) {
	e.mu.RLock()
	hosts := slices.Collect(maps.Values(e.hosts))
	e.mu.RUnlock()
	for _, h := range hosts {
		h.run(func() { f(h) })
	}
}

// Wake says that somebody else has changed a partition's outbox. It tries at once, even in an outage.
func (e *Engine) Wake(outbox store.OutboxKey) {
	e.with(store.Backlog{Partition: outbox.Partition, Principal: outbox.Principal}, func(h *host) { h.owner.OutboxChanged(false) })
}

// PartitionStatus describes a partition that is not simply healthy.
type PartitionStatus struct {
	Partition store.Partition
	Principal string // as in store.OutboxKey
	Breaker   string // closed, half_open or open
	Trouble   string // the last failure, if nothing has succeeded since
	Waiting   int    // producers that have batches waiting
	Backlog   store.Backlog
}

// Status lists the partitions that have a failure, a breaker that is not closed, waiting batches or an outbox.
func (e *Engine) Status() []PartitionStatus {
	var list []PartitionStatus
	e.each(func(h *host) {
		s := PartitionStatus{h.partition, h.principal, h.breaker.name(), h.owner.Trouble(), h.owner.Waiting(), h.owner.Backlog()}
		if s.Breaker != breakerClosed || s.Trouble != "" || s.Backlog.Behind || !h.owner.Idle() {
			list = append(list, s)
		}
	})
	slices.SortFunc(list, func(a, b PartitionStatus) int {
		return cmp.Or(cmp.Compare(a.Partition.Topic, b.Partition.Topic), cmp.Compare(a.Partition.Index, b.Partition.Index),
			cmp.Compare(a.Principal, b.Principal))
	})
	return list
}

// Drain is for shutdown. It returns nil when no more requests are coming, every batch has had its response, and every
// outbox is empty or cannot be delivered just now. Batches that wait leave their lanes without their full budget.
func (e *Engine) Drain(ctx context.Context, coming func() bool) error {
	const (
		patience     = 1500 * time.Millisecond // for a partition in trouble; longer than an outbox's pause
		slowPatience = 3 * time.Second         // for one that only is slow, which leaves time for storing
	)
	tick := time.NewTicker(10 * time.Millisecond)
	defer tick.Stop()
	for start := time.Now(); ; {
		more, waited, busy := coming(), time.Since(start), 0
		late := waited > patience
		e.each(func(h *host) {
			if late && h.owner.Trouble() != "" || waited > slowPatience {
				h.owner.Hurry()
			}
			stuck := late && (h.owner.Trouble() != "" || !h.Leased())
			if h.owner.Waiting() > 0 || !h.owner.Idle() && !stuck {
				busy++
			}
		})
		if busy == 0 && !more {
			return nil
		}
		select {
		case <-ctx.Done():
			if busy == 0 {
				return fmt.Errorf("a client was still sending: %w", context.Cause(ctx))
			}
			return fmt.Errorf("%d partitions were still being written: %w", busy, context.Cause(ctx))
		case <-tick.C:
		}
	}
}

// Close responds to the batches that still wait with a retriable error, and stops all work.
// For custody that is no different from a crash.
func (e *Engine) Close() {
	e.mu.Lock()
	e.closed = true
	e.mu.Unlock()
	e.each(func(h *host) {
		h.owner.Abort(shuttingDown)
		h.end()
	})
	e.cancel()
	e.running.Wait()
}

const shuttingDown = "the sidecar is shutting down"

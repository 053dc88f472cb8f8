package produce

// With a standby, an owner and its lanes outlive a switch. Only the cluster behind their host changes.

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// leaveGrace lets a cluster that has been left respond to the writes in flight, which are then in no doubt.
	leaveGrace     = 500 * time.Millisecond
	maxAppearances = 1 << 16
)

// followSwitches brings each change to the owners that no event would.
func (e *Engine) followSwitches(state *standby.State) {
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-state.Changed():
		}
		was := state
		state = e.standby.State()
		if state.Number != was.Number {
			time.AfterFunc(leaveGrace, e.standby.Cluster(state.Active().Other()).AbortWrites)
		}
		e.each(func(*host) {})
	}
}

// Settled reports whether a hold has taken effect: no write is on its way to the active cluster, or in doubt there.
func (e *Engine) Settled() bool {
	settled := e.loaded.Load() && e.passing.Load() == 0 && !e.transactions.awaited(e.standby.State())
	e.each(func(h *host) { settled = settled && h.owner.Settled() })
	return settled
}

// OnBoth counts the records that this run has left to the active cluster, although the other may have them.
func (e *Engine) OnBoth() int64 { return e.onBoth.Load() }

// cluster returns the active cluster as the host's principal sees it.
func (h *host) cluster() *upstream.Cluster {
	if state := h.state.Load(); state != nil {
		return h.clusters[state.Active()]
	}
	return h.clusters[standby.Primary]
}

// clusterOf returns the cluster that a topic was learnt from, which may have been left since.
func (h *host) clusterOf(t *upstream.Topic) *upstream.Cluster {
	if state := h.state.Load(); state != nil && h.clusters[state.Active()].ID() != t.ClusterID {
		return h.clusters[state.Active().Other()]
	}
	return h.cluster()
}

// follow takes up the state in force, before each event.
func (h *host) follow() {
	was, now := h.state.Load(), h.engine.standby.State()
	if was == now {
		return
	}
	h.goBy(now)
	if was.Number == now.Number {
		h.owner.Step()
		return
	}
	h.scope, h.knownEnd, h.singledOut, h.throttle = store.Scope{ClusterID: now.ClusterID}, 0, false, throttle{}
	h.owner.Switched()
}

func (h *host) goBy(state *standby.State) {
	h.state.Store(state)
	h.switchover = &delivery.Switchover{ClusterID: cmp.Or(state.ClusterID, h.cluster().ID()), Left: state.Followed}
	if state.Hold != nil {
		h.switchover.Held = state.Held
	}
}

func (h *host) Switchover() *delivery.Switchover { return h.switchover }

// untilSwitch has work end with the decision that is in force now, so that nothing waits for a cluster that has been left.
func (h *host) untilSwitch(work func(context.Context) func()) func(context.Context) func() {
	state := h.state.Load()
	if state == nil {
		return work
	}
	return func(ctx context.Context) func() {
		ctx, cancel := state.Within(ctx)
		defer cancel()
		return work(ctx)
	}
}

func (h *host) LaneScope() store.Scope {
	state := h.state.Load()
	if state == nil || state.Number == 0 {
		return h.Scope()
	}
	return h.engine.shownScope(state, h.cluster(), h.partition.Topic)
}

// shownScope names a topic as clients see it, after a switch.
func (e *Engine) shownScope(state *standby.State, active *upstream.Cluster, topic string) store.Scope {
	scope := store.Scope{ClusterID: e.standby.ShownClusterID(state)}
	if t, ok := active.Topic(topic); ok {
		scope.TopicID = e.standby.ShowTopic(state, t)
	} else {
		scope.TopicID, _, _ = e.standby.Shown(state, topic)
	}
	return scope
}

// owedByOtherCluster reports whether clients know the partition from the cluster that has been left. Its records then stay spooled.
func (h *host) owedByOtherCluster() bool {
	state := h.state.Load()
	if state == nil {
		return false
	}
	_, partitions, shown := h.engine.standby.Shown(state, h.partition.Topic)
	return shown && int(h.partition.Index) < partitions
}

// mayHold is Cluster.MayHold. Until the active cluster has said, as of a topic that it lacks, the other one's word counts.
func mayHold(active, other *upstream.Cluster, topic string) error {
	why := active.MayHold(topic)
	if other != nil && errors.Is(why, upstream.ErrWriteUnknown) && other.MayHold(topic) == nil {
		return nil
	}
	return why
}

// left returns the cluster that has been left, or nil.
func (h *host) left() *upstream.Cluster {
	if state := h.state.Load(); state != nil && state.Number > 0 {
		return h.clusters[state.Active().Other()]
	}
	return nil
}

// appearances remembers when each producer first wrote in this run. Forgetting errs towards doubt.
type appearances struct {
	mu     sync.Mutex
	times  map[int64]time.Time
	latest time.Time
}

// ResendsUntil is how long a producer may resend what an earlier run has written. It is zero if none has outlived one.
func (e *Engine) ResendsUntil() time.Time {
	a := &e.appearances
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.latest.IsZero() {
		return time.Time{}
	}
	return a.latest.Add(delivery.ResendWithin).UTC()
}

func (h *host) Appeared(producerID int64) time.Time { return h.engine.appeared(producerID) }

func (e *Engine) appeared(producerID int64) time.Time {
	if e.lanes.WasIssued(producerID) {
		return time.Time{}
	}
	a := &e.appearances
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.times == nil || len(a.times) == maxAppearances {
		a.times = map[int64]time.Time{}
	}
	if _, seen := a.times[producerID]; !seen {
		a.latest = time.Now()
		a.times[producerID] = a.latest
	}
	return a.times[producerID]
}

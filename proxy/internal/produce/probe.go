package produce

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
)

const (
	probeEvery = 200 * time.Millisecond
	// maxProbes are under way at once. Other partitions wait for a later round.
	maxProbes = 256
	// When a leader returns, maxRecovering outboxes start at a time, so that the memory for their windows and commits
	// is used in turn. One that is long or stuck gives up its place after recoveryTurn, and goes on beside the others.
	maxRecovering = 256
	recoveryRound = 50 * time.Millisecond
	recoveryTurn  = 2 * time.Second
)

// watchlist holds the partitions whose leader is absent or whose breaker is open. One goroutine looks after them
// all, so an outage costs no goroutine and no request for each. Its lock is taken after a host's.
type watchlist struct {
	mu         sync.Mutex
	hosts      map[*host]struct{}
	kept       bool          // keepWatch runs
	probes     chan struct{} // a token for each that is under way
	recovering atomic.Int32
}

func newWatchlist() *watchlist {
	return &watchlist{hosts: map[*host]struct{}{}, probes: make(chan struct{}, maxProbes)}
}

// nextRound returns nil if none is left, and the caller must then end.
func (w *watchlist) nextRound() []*host {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kept = len(w.hosts) > 0
	return slices.Collect(maps.Keys(w.hosts))
}

func (h *host) setWatched(on bool) {
	if h.watched == on {
		return
	}
	h.watched = on
	w := h.engine.watchlist
	w.mu.Lock()
	defer w.mu.Unlock()
	if !on {
		h.endRecoveryTurn()
		delete(w.hosts, h)
		return
	}
	w.hosts[h] = struct{}{}
	if !w.kept {
		w.kept = true
		h.engine.running.Go(h.engine.keepWatch)
	}
}

// Absence sees to it that an owner which has heard of one also hears of its end.
func (h *host) Absence() delivery.Absence {
	away := h.cluster().LeaderAbsence(h.partition.Topic, h.partition.Index)
	if !away.Since.IsZero() {
		h.awaitsLeader = true
		h.setWatched(true)
	}
	return delivery.Absence{Since: away.Since, Silent: away.Silent}
}

func (e *Engine) keepWatch() {
	for {
		pause := probeEvery
		if e.watchlist.recovering.Load() >= maxRecovering {
			pause = recoveryRound
		}
		select {
		case <-e.ctx.Done():
			return
		case <-time.After(pause):
		case <-e.own.Returned():
		}
		hosts := e.watchlist.nextRound()
		if len(hosts) == 0 {
			return
		}
		if e.watchlist.recovering.Load() > 0 {
			for _, h := range hosts {
				h.run(h.checkOnRecovery)
			}
		}
		for _, h := range hosts {
			h.run(h.checkOnLeader)
		}
	}
}

func (h *host) checkOnLeader() {
	switch {
	case h.owner.Idle() && h.breaker.circuit == nil:
		h.awaitsLeader = false
		h.setWatched(false)
	case !h.Absence().Since.IsZero():
		h.cluster().Refresh() // another broker may lead by now
	case h.awaitsLeader:
		h.resumeInTurn()
	case !h.resumed.IsZero(): // the outbox's own attempts show more than a probe
	case h.breaker.circuit == nil:
		h.setWatched(false)
	case h.breaker.wantsProbe():
		h.probeForBreaker()
	}
}

func (h *host) resumeInTurn() {
	if recovering := &h.engine.watchlist.recovering; h.owner.Backlog().Entries > 0 && h.resumed.IsZero() {
		if recovering.Load() >= maxRecovering {
			return
		}
		recovering.Add(1)
		h.resumed = time.Now()
	}
	h.awaitsLeader = false
	h.owner.LeaderReturned()
}

func (h *host) checkOnRecovery() {
	if h.owner.Backlog().Entries == 0 || time.Since(h.resumed) > recoveryTurn {
		h.endRecoveryTurn()
	}
}

func (h *host) endRecoveryTurn() {
	if !h.resumed.IsZero() {
		h.resumed = time.Time{}
		h.engine.watchlist.recovering.Add(-1)
	}
}

func (h *host) probeForBreaker() {
	probes, b := h.engine.watchlist.probes, &h.breaker
	select {
	case probes <- struct{}{}:
	default:
		return
	}
	b.probing = true
	h.background(func(ctx context.Context) func() {
		reached := h.leaderResponds(ctx)
		<-probes
		return func() {
			b.probing, b.reached = false, reached && b.mayTry()
			if b.reached {
				h.owner.Reachable()
			}
		}
	})
}

func (h *host) Probe(done func(reached bool)) {
	h.background(func(ctx context.Context) func() {
		reached := h.leaderResponds(ctx)
		return func() { done(reached) }
	})
}

// leaderResponds asks the leader for its last offset.
func (h *host) leaderResponds(ctx context.Context) bool {
	cluster := h.cluster()
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	t, ok := h.topicFor(nil)
	if ok && cluster.Health() == nil { // one refresh serves all partitions while the whole cluster is away
		_, err := logReader{cluster, t, h.partition.Index}.offsetAt(ctx, latestOffset)
		if err == nil || errors.As(err, new(unknowable)) {
			return true
		}
	}
	cluster.Refresh()
	return false
}

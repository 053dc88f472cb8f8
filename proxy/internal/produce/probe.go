package produce

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
)

const (
	probeEvery = 200 * time.Millisecond
	// maxProbes are under way at once. Other partitions wait for a later round.
	maxProbes = 512
)

// watchlist holds the partitions whose leader is absent or whose breaker is open. One goroutine looks after them
// all, so an outage costs no goroutine and no request for each. Its lock is taken after a host's.
type watchlist struct {
	mu     sync.Mutex
	hosts  map[*host]struct{}
	kept   bool          // keepWatch runs
	probes chan struct{} // a token for each that is under way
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
	away := delivery.Absence(h.cluster.LeaderAbsence(h.partition.Topic, h.partition.Index))
	if !away.Since.IsZero() {
		h.awaitsLeader = true
		h.setWatched(true)
	}
	return away
}

func (e *Engine) keepWatch() {
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-tick.C:
		case <-e.own.Returned():
		}
		hosts := e.watchlist.nextRound()
		if len(hosts) == 0 {
			return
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
		h.cluster.Refresh() // another broker may lead by now
	case h.awaitsLeader:
		h.awaitsLeader = false
		h.owner.LeaderReturned()
	case h.breaker.circuit == nil:
		h.setWatched(false)
	case h.breaker.wantsProbe():
		h.probeForBreaker()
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
	cluster := h.cluster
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

package manager

import (
	"context"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	growthEvery = 5 * time.Second
	// growthSamples make half a minute: long enough to even out bursts, and short enough to show an outage that has just begun.
	growthSamples = 7
)

// growth follows what a store holds besides its history, which gives way when room is short.
type growth struct {
	mu      sync.Mutex
	samples []growthSample // oldest first
}

type growthSample struct {
	time       time.Time
	held, room int64 // in bytes
}

func (g *growth) add(sample growthSample) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.samples = append(g.samples[max(0, len(g.samples)+1-growthSamples):], sample)
}

// fullIn returns the seconds until the store is full at its recent pace, or nil if it is not filling.
func (g *growth) fullIn() *int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.samples) < 2 {
		return nil
	}
	// A pace from before a pause or a drain is not this growth's.
	first := len(g.samples) - 1
	for i := first - 1; i >= 0 && g.samples[i].held <= g.samples[i+1].held; i-- {
		if g.samples[i].held < g.samples[i+1].held {
			first = i
		}
	}
	from, to := g.samples[first], g.samples[len(g.samples)-1]
	if to.held == from.held {
		return nil
	}
	seconds := float64(max(to.room, 0)) / float64(to.held-from.held) * to.time.Sub(from.time).Seconds()
	return new(int64(min(seconds, 1e12)))
}

// followGrowth runs until ctx ends.
func (mgr *Manager) followGrowth(ctx context.Context) {
	for {
		usage, errUsage := mgr.store.Usage(ctx)
		groups, errGroups := mgr.store.Groups(ctx)
		if errUsage == nil && errGroups == nil { // Info reports a store that fails
			held := usage.Used
			for _, g := range groups {
				if g.State == store.Replayed {
					held -= g.Bytes + g.Entries*store.EntryOverhead
				}
			}
			mgr.growth.add(growthSample{time: time.Now(), held: held, room: usage.Limit - held})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(growthEvery):
		}
	}
}

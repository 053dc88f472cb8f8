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

// filling follows the two ways in which a store comes to refuse records.
type filling struct {
	all growth // what it holds besides its history, which gives way when room is short
	bad growth // what may take only half of it
}

// add measures the room up to where a topic that holds much is refused, which is before the limit.
func (f *filling) add(now time.Time, usage store.Usage, history int64) {
	held := usage.Used - history
	f.all.add(growthSample{time: now, held: held, room: usage.Uncrowded() - held})
	f.bad.add(growthSample{time: now, held: usage.Bad, room: usage.Limit/2 - usage.Bad})
}

func (f *filling) fullIn() *int64 {
	all, bad := f.all.fullIn(), f.bad.fullIn()
	if all == nil || bad != nil && *bad < *all {
		return bad
	}
	return all
}

// growth has the recent samples of one amount.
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
	if n := len(g.samples); n > 0 && g.samples[n-1].room <= 0 {
		return new(int64(0)) // it has stopped growing because it is full
	}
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
	seconds := float64(to.room) / float64(to.held-from.held) * to.time.Sub(from.time).Seconds()
	return new(int64(min(seconds, 1e12)))
}

// followGrowth runs until ctx ends.
func (mgr *Manager) followGrowth(ctx context.Context) {
	for {
		usage, errUsage := mgr.store.Usage(ctx)
		groups, errGroups := mgr.store.Groups(ctx)
		if errUsage == nil && errGroups == nil { // Info reports a store that fails
			var history int64
			for _, g := range groups {
				if g.State == store.Replayed {
					history += g.Bytes + g.Entries*store.EntryOverhead
				}
			}
			mgr.filling.add(time.Now(), usage, history)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(growthEvery):
		}
	}
}

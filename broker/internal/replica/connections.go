package replica

import (
	"sync"
	"time"
)

// reconnectGrace is how long a follower without a connection still counts as present.
const reconnectGrace = 2 * time.Second

// followerConnections tracks which brokers are fetching from this one. An idle partition is never named in a fetch, so this
// is all that tells a dead follower from a quiet one.
type followerConnections struct {
	mu       sync.Mutex
	byBroker map[int32]followerConnection
}

type followerConnection struct {
	sessions int
	seen     time.Time
}

// recordActivity records a sign of a follower, and a change in the number of its sessions.
func (c *followerConnections) recordActivity(now time.Time, follower int32, sessions int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byBroker == nil {
		c.byBroker = map[int32]followerConnection{}
	}
	c.byBroker[follower] = followerConnection{sessions: c.byBroker[follower].sessions + sessions, seen: now}
}

// absent returns the followers that have hung up and not come back, or have been silent for maxLag.
func (c *followerConnections) absent(now time.Time, maxLag time.Duration) (ids []int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, follower := range c.byBroker {
		if silent := now.Sub(follower.seen); silent > maxLag || (follower.sessions == 0 && silent > reconnectGrace) {
			ids = append(ids, id)
		}
	}
	return ids
}

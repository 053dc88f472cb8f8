package replica

import (
	"sync"
	"time"
)

// reconnectGrace is how long a follower without a connection still counts as present.
const reconnectGrace = 2 * time.Second

// links tracks which brokers are fetching from this one. An idle partition is never named in a fetch, so this
// is all that tells a dead follower from a quiet one.
type links struct {
	mu       sync.Mutex
	byBroker map[int32]link
}

type link struct {
	sessions int
	seen     time.Time
}

// note records a sign of a follower, and a change in the number of its sessions.
func (l *links) note(now time.Time, follower int32, sessions int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byBroker == nil {
		l.byBroker = map[int32]link{}
	}
	l.byBroker[follower] = link{sessions: l.byBroker[follower].sessions + sessions, seen: now}
}

// absent returns the followers that have hung up and not come back, or have been silent for maxLag.
func (l *links) absent(now time.Time, maxLag time.Duration) (ids []int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id, link := range l.byBroker {
		if silent := now.Sub(link.seen); silent > maxLag || (link.sessions == 0 && silent > reconnectGrace) {
			ids = append(ids, id)
		}
	}
	return ids
}

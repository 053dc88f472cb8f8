package produce

import (
	"sync"
	"sync/atomic"
)

const maxNewcomers = 1 << 16

// newcomers are the producers that may write before the store has been read: those whose
// IDs were issued during this run. Any other may have a record that its batches must obey.
type newcomers struct {
	loaded atomic.Bool
	mu     sync.Mutex
	ids    map[int64]bool
}

// Issued says that a client has just been given this producer ID.
func (e *Engine) Issued(producerID int64) {
	n := &e.newcomers
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ids == nil {
		n.ids = map[int64]bool{}
	}
	if !n.loaded.Load() && len(n.ids) < maxNewcomers {
		n.ids[producerID] = true
	}
}

func (n *newcomers) reset() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.loaded.Store(false)
	clear(n.ids)
}

func (n *newcomers) mayWrite(producerID int64) bool {
	if n.loaded.Load() {
		return true
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.ids[producerID]
}

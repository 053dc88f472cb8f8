package replica

import (
	"math"
	"sync"
	"time"
)

// throttle limits the bytes a second of replicas that are catching up. The size of a fetch is known only
// afterwards, so it is paid for afterwards: the balance may go negative, and saves up one second at most.
type throttle struct {
	mu      sync.Mutex
	rate    float64
	balance float64
	updated time.Time
}

func (t *throttle) setRate(bytesPerSecond int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rate = float64(bytesPerSecond)
}

func (t *throttle) exhausted(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.After(t.updated) {
		t.balance, t.updated = t.balance+t.rate*now.Sub(t.updated).Seconds(), now
	}
	t.balance = math.Min(t.balance, t.rate)
	return t.balance <= 0
}

func (t *throttle) spend(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.balance -= float64(bytes)
}

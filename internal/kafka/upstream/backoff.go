package upstream

import (
	"sync"
	"time"
)

// setupBackoff spaces out one principal's dials of brokers that respond, and yet give it no connection: its
// credentials are refused or cannot be had, or the broker is another cluster's. That says nothing to other principals.
type setupBackoff struct {
	mu     sync.Mutex
	failed map[string]*failedSetup // by address
}

type failedSetup struct {
	err      error
	failures int
	retryAt  time.Time
}

// admit returns the last error, unless it is the caller's turn to dial.
func (b *setupBackoff) admit(addr string, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	f := b.failed[addr]
	if f == nil {
		return nil
	}
	if now.Before(f.retryAt) {
		return f.err
	}
	f.failures++
	f.retryAt = now.Add(dialPause(f.failures))
	return nil
}

// record takes in how a connection's setup ended. A time-out is a pause in itself.
func (b *setupBackoff) record(addr string, err error, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch f := b.failed[addr]; {
	case err == nil || isSilence(err):
		delete(b.failed, addr)
	case f != nil:
		f.err = err
	default:
		if b.failed == nil {
			b.failed = map[string]*failedSetup{}
		}
		b.failed[addr] = &failedSetup{err: err, failures: 1, retryAt: now.Add(dialPause(1))}
	}
}

// reset follows a change of the credentials.
func (b *setupBackoff) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.failed)
}

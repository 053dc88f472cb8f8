// Package ratelimit measures traffic whose size is known only after it has passed, as Kafka's quotas do.
// golang.org/x/time/rate cannot: it refuses an amount that is larger than its burst.
package ratelimit

import (
	"cmp"
	"math"
	"sync"
	"time"
)

// Bucket is a token bucket that holds a burst's worth of its rate, and may go into debt.
// The zero value is full and has no limit. It is safe for concurrent use.
type Bucket struct {
	// Burst is how long the rate takes to fill the bucket: one second unless set.
	Burst time.Duration
	// MaxDebt, if set, is the longest that a debt takes to pay off. The rest is forgiven.
	MaxDebt time.Duration

	mu   sync.Mutex
	rate float64
	// used counts tokens and not time, so that a higher rate also pays off an old debt sooner.
	used    float64
	updated time.Time
}

// SetRate sets the tokens a second. Zero lifts the limit.
func (b *Bucket) SetRate(perSecond int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rate = float64(perSecond)
}

// Take removes tokens whether or not they are there, and returns the time until the bucket is out of debt.
func (b *Bucket) Take(tokens int64, now time.Time) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.rate == 0 {
		return 0
	}
	b.refill(now)
	b.used += float64(max(tokens, 0))
	burst := cmp.Or(b.Burst, time.Second).Seconds()
	if b.MaxDebt > 0 {
		b.used = min(b.used, b.rate*(burst+b.MaxDebt.Seconds()))
	}
	seconds := min(max(b.used/b.rate-burst, 0), math.MaxInt32)
	return time.Duration(math.Round(seconds * float64(time.Second)))
}

// InDebt reports whether more has been taken than the rate allows.
func (b *Bucket) InDebt(now time.Time) bool { return b.Take(0, now) > 0 }

// Full reports whether the bucket is as good as a new one.
func (b *Bucket) Full(now time.Time) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refill(now)
	return b.used == 0
}

func (b *Bucket) refill(now time.Time) {
	if now.After(b.updated) {
		b.used = max(b.used-b.rate*now.Sub(b.updated).Seconds(), 0)
		b.updated = now
	}
}

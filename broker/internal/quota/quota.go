// Package quota counts what clients use on one broker, and says how long each must pause to stay within its quota.
// It has no clock and no I/O.
//
// Those who share a quota share a token bucket. A default is not shared: it gives each name a bucket of its own.
// A bucket saves up one burst, and may go into debt, since a request's size is known only once it has been read.
// With a quota of 1 MB a second and a burst of 10 s, a client that sends 12 MB at once is told to pause for 2 s.
package quota

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/ratelimit"
)

const (
	// maxBuckets bounds the memory that clients can take up by making up names.
	maxBuckets = 100_000
	// sweepEvery is how often buckets that are as good as new are dropped.
	sweepEvery = 10 * time.Second
)

// Client is who sent a request.
type Client struct{ User, ClientID string }

// Ledger holds the buckets. It is safe for concurrent use.
type Ledger struct {
	burst time.Duration
	seed  maphash.Seed

	mu sync.Mutex
	// Addresses have room of their own, or made-up client IDs could make all of them share one bucket.
	clients, addresses buckets
	sweptAt            time.Time
}

type buckets map[bucketKey]*bucket

// bucketKey has the names that a default stands for as a hash, since a client ID may be 32 KiB long.
type bucketKey struct {
	key    meta.QuotaKey
	entity meta.QuotaEntity
	names  uint64
}

type bucket struct {
	ratelimit.Bucket
	rate int64
}

// NewLedger returns a Ledger whose clients may save up burst's worth of their quotas.
func NewLedger(burst time.Duration) *Ledger {
	return &Ledger{burst: burst, seed: maphash.MakeSeed(), clients: buckets{}, addresses: buckets{}}
}

// Charge counts bytes, or under RequestPercentage nanoseconds, and returns how long the client's debt takes to pay off.
func (l *Ledger) Charge(quotas meta.Quotas, key meta.QuotaKey, client Client, amount int64, now time.Time) time.Duration {
	entity, limit := quotas.OfClient(key, client.User, client.ClientID)
	if limit == 0 {
		return 0
	}
	if key == meta.RequestPercentage {
		limit *= float64(time.Second) / 100
	}
	var names Client
	if entity.User.Default {
		names.User = client.User
	}
	if entity.ClientID.Default {
		names.ClientID = client.ClientID
	}
	own := bucketKey{key, entity, maphash.Comparable(l.seed, names)}
	// A client cannot make up its user, so one that fills the ledger still takes nothing from other users.
	shared := bucketKey{key, entity, maphash.Comparable(l.seed, Client{User: client.User})}
	if !entity.ClientID.Default {
		shared = own
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bucket(l.clients, own, shared, limit, now).Take(amount, now)
}

// Connect counts a new connection and returns 0, or returns how long it is until the address may make one.
func (l *Ledger) Connect(quotas meta.Quotas, ip string, now time.Time) time.Duration {
	entity, limit := quotas.OfIP(ip)
	if limit == 0 {
		return 0
	}
	shared := bucketKey{key: meta.ConnectionCreationRate, entity: entity}
	own := shared
	if entity.IP.Default {
		own.names = maphash.String(l.seed, ip)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.bucket(l.addresses, own, shared, limit, now)
	debt := b.Take(0, now)
	if debt == 0 {
		b.Take(1, now)
	}
	return debt
}

// bucket returns the bucket for own, or for shared if there is no room. The lock is held.
func (l *Ledger) bucket(in buckets, own, shared bucketKey, limit float64, now time.Time) *bucket {
	if now.Sub(l.sweptAt) > sweepEvery {
		l.sweptAt = now
		full := func(_ bucketKey, b *bucket) bool { return b.Full(now) }
		maps.DeleteFunc(l.clients, full)
		maps.DeleteFunc(l.addresses, full)
	}
	b := in[own]
	if b == nil && len(in) >= maxBuckets {
		own, b = shared, in[shared]
	}
	// A changed quota starts afresh: what was within a high one would be a debt of hours under a low one.
	rate := int64(min(max(limit, 1), math.MaxInt64/2))
	if b == nil || b.rate != rate {
		b = &bucket{Bucket: ratelimit.Bucket{Burst: l.burst}, rate: rate}
		if own.key == meta.RequestPercentage {
			b.MaxDebt = l.burst // its pauses are cut short, so its debt could grow without end
		}
		b.SetRate(rate)
		in[own] = b
	}
	return b
}

// Len counts the buckets.
func (l *Ledger) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.clients) + len(l.addresses)
}

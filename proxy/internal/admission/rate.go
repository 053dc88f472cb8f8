package admission

import (
	"maps"
	"sync"
	"time"

	"github.com/weirmq/weir/policy"
)

const (
	// burst is how much unused allowance a team may save up.
	burst = time.Second
	// maxThrottle keeps five pipelined requests within a client's usual 30 s time-out: it must slow down, and not fail.
	maxThrottle = 5 * time.Second
	// maxDebt bounds how long a team goes on paying for what maxThrottle let through.
	maxDebt = 30 * time.Second
)

// buckets holds one allowance for all of a team's rules that state the same rate. It outlives reloads.
type buckets struct {
	mu  sync.Mutex
	all map[bucketKey]bucket
}

type bucketKey struct {
	team string
	rate policy.Rate
	mode policy.Mode
}

// bucket holds the times at which everything sent so far will have been paid for.
type bucket struct {
	bytes, records time.Time
}

// charge accounts for a batch, and returns how long its client must pause for the team to be within its rate again.
func (b *buckets) charge(rule *policy.Rule, bytes, records int64, now time.Time) time.Duration {
	if rule.Rate == (policy.Rate{}) {
		return 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	key := bucketKey{rule.Team, rule.Rate, rule.Mode}
	state, known := b.all[key]
	if b.all == nil {
		b.all = map[bucketKey]bucket{}
	}
	if !known { // forget full buckets, such as those of rates that a reload has replaced
		maps.DeleteFunc(b.all, func(_ bucketKey, old bucket) bool {
			return now.Sub(old.bytes) > burst && now.Sub(old.records) > burst
		})
	}
	debt := max(spend(&state.bytes, bytes, rule.Rate.Bytes, now), spend(&state.records, records, rule.Rate.Records, now))
	b.all[key] = state
	if debt < time.Millisecond { // the wire counts whole milliseconds
		return 0
	}
	return min(debt, maxThrottle)
}

func spend(paidUntil *time.Time, amount, perSecond int64, now time.Time) (debt time.Duration) {
	if perSecond == 0 {
		return 0
	}
	cost := time.Duration(max(amount, 0) * int64(time.Second) / perSecond)
	debt = min(max(paidUntil.Sub(now), -burst)+cost, maxDebt)
	*paidUntil = now.Add(debt)
	return debt
}

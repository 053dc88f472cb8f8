package idempotency

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
)

const (
	// maxGather bounds the wait for more batches, however slow the cluster is.
	maxGather = 25 * time.Millisecond
	// Below nearRoundTrip a place is free again sooner than a timer would fire.
	nearRoundTrip = time.Millisecond
)

// gathering decides when a stamped lane uses a free place among the five that may be out.
//
// A client that keeps 100 batches in flight sends the next ones as its responses come. If the first five of those took
// a place each, the other 95 would wait for a whole round trip. So the lane remembers how many batches it has had at once,
// and shares those that are still to come among its free places: with 100 expected, 40 out and 3 places free, it sends
// once 20 wait. With a place free, a batch waits for the others no more than a fifth of a round trip, and
// the lane then expects fewer. A lane that has no more than five batches at a time never waits, and merges nothing.
type gathering struct {
	expected  int
	roundTrip time.Duration // of the last attempt that was delivered
	moved     time.Time     // when an attempt last began or ended
}

// crowded reports whether the lane has had more batches at once than a broker takes.
func (g *gathering) crowded() bool { return g.expected > delivery.MaxOut }

// waitUntil returns how long to wait for more batches, or the zero time. out and waiting count clients' batches,
// and arrived is of the oldest that waits.
func (g *gathering) waitUntil(out, waiting, freePlaces int, arrived, now time.Time) time.Time {
	if waiting*freePlaces >= g.expected-out || g.roundTrip < nearRoundTrip {
		return time.Time{}
	}
	if arrived.Before(g.moved) {
		arrived = g.moved
	}
	if until := arrived.Add(min(g.roundTrip/delivery.MaxOut, maxGather)); now.Before(until) {
		return until
	}
	if out == 0 {
		g.expected = waiting
	} else {
		g.expected = (g.expected + out + waiting) / 2
	}
	return time.Time{}
}

// ended takes in the outcome of an attempt.
func (g *gathering) ended(began, now time.Time, o delivery.Outcome) {
	g.moved, g.roundTrip = now, 0
	if o.Kind == delivery.Delivered {
		g.roundTrip = now.Sub(began)
	}
}

// clientBatches counts the clients' batches among the oldest n of the queue. Only those that were sent can be merged ones.
func (l *Lane) clientBatches(n int) int {
	count := n
	for _, b := range l.queue[:min(n, delivery.MaxOut)] {
		count += max(len(b.parts)-1, 0)
	}
	return count
}

// gathers reports whether the batch at index i should wait for others to travel with it.
func (l *Lane) gathers(i int, now time.Time) bool {
	first, waiting := l.queue[i], len(l.queue)-i
	if !l.gathering.crowded() || !mergeable(first, first, now) || !delivery.WorthMerging(first.Batch) {
		return false
	}
	if full := waiting >= maxMergedParts || (waiting+1)*len(first.Batch) > l.mergeRoom(first); full {
		return false
	}
	until := l.gathering.waitUntil(l.clientBatches(i), waiting, delivery.MaxOut-i, first.Arrived, now)
	if until.IsZero() {
		return false
	}
	l.host.WakeAt(until)
	return true
}

package outbox

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

const (
	// locateAfter failures in a row, the outbox asks whether its partition still exists.
	locateAfter = 3
	// The pause between two such requests is a quarter of the time that the partition has been gone, within these bounds.
	minLocatePause, maxLocatePause = 2 * time.Second, 5 * time.Minute

	// partitionGoneFor lets news of more partitions reach the brokers.
	partitionGoneFor = 10 * time.Second
	// topicGoneFor lets a topic be made again, by a person if need be.
	topicGoneFor = time.Hour
)

// absence is for how long the cluster has said, without exception, that the partition does not exist.
type absence struct {
	presence     delivery.Presence
	since, asked time.Time
}

func (a *absence) learn(presence delivery.Presence, now time.Time) {
	if presence != a.presence {
		a.since = now
	}
	a.presence, a.asked = presence, now
}

// final reports whether the partition has been gone for long enough.
func (a *absence) final() bool {
	gone := a.asked.Sub(a.since)
	return a.presence == delivery.PartitionGone && gone >= partitionGoneFor || a.presence == delivery.TopicGone && gone >= topicGoneFor
}

// due reports whether the last response is too old. A final one is acted on, and so must be fresh.
func (a *absence) due(now time.Time) bool {
	pause := minLocatePause
	if a.presence != delivery.MayExist && !a.final() {
		pause = min(max(pause, a.asked.Sub(a.since)/4), maxLocatePause)
	}
	return now.Sub(a.asked) >= pause
}

func (a *absence) explain() string {
	if a.presence == delivery.TopicGone {
		return "the topic has not existed for an hour; make it and replay, or replay with --to-topic"
	}
	return "the topic now has too few partitions to include this one; add partitions and replay, or replay with --to-topic"
}

// locate asks whether a partition that keeps failing still exists.
func (o *Outbox) locate(now time.Time) {
	if o.locating || o.failures < locateAfter || !o.absence.due(now) {
		return
	}
	o.locating = true
	o.host.Locate(func(presence delivery.Presence) {
		o.locating = false
		o.absence.learn(presence, o.host.Now())
		if o.absence.final() {
			o.Resume()
		}
		o.Step()
	})
}

// abandonWindow makes dead letters of all entries in the window if the partition is gone for good, and reports
// whether it has begun to. What was sent to a log that no longer exists is in no doubt, unless that was another cluster's.
func (o *Outbox) abandonWindow(now time.Time) bool {
	if !o.absence.final() || o.absence.due(now) || o.stale || o.searching {
		return false
	}
	busy := func(p *outgoing) bool { return p.flight.Out || p.flight.Ended() == delivery.Delivered }
	entries := slices.Collect(o.entries)
	if len(entries) == 0 || slices.ContainsFunc(o.batches, busy) || o.early.out > 0 || o.early.delivered {
		return false
	}
	c := &change{host: o.host, now: now}
	for _, e := range entries {
		reason := store.ReasonExhausted
		if e.Identity != nil && e.Identity.Scope.ClusterID != o.host.Scope().ClusterID {
			reason = store.ReasonInDoubt
		}
		c.deadLetter(e, nil, reason, o.absence.explain())
	}
	o.commit(&c.tx, func() {
		c.report()
		o.stale, o.bound = true, false
	})
	return true
}

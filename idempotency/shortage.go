package idempotency

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/policy"
)

// shortageRecheck is how often a lane that writes to the leader alone tries acks=all again.
const shortageRecheck = 2 * time.Second

// shortage follows a partition that is below min.insync.replicas. Such a partition refuses acks=all, and would have taken
// what an upgraded client asked for. So an upgrade must not be what loses a batch. One that its rule would neither store nor
// hand back waits for its budget, and then goes to the leader alone, under the identity that it has.
type shortage struct {
	since, last time.Time // the first and the latest refusal; zero once acks=all has succeeded
	stopping    bool      // the sidecar is, and cannot wait for any budget
}

// learn takes in the outcome of an attempt with acks=all.
func (s *shortage) learn(o delivery.Outcome, now time.Time) {
	switch {
	case o.Kind == delivery.Delivered:
		*s = shortage{}
	case o.ShortOfReplicas() && s.since.IsZero():
		s.since, s.last = now, now
	case o.ShortOfReplicas():
		s.last = now
	}
}

// hasLastResort reports whether b would otherwise be lost. An error loses the batch of a client that does not hear it.
func (l *Lane) hasLastResort(b *batch) bool {
	action := b.Rule.OnExhausted
	return l.stamped && b.Upgraded && !needsSifting(b.Submission) && (action == policy.Drop || b.Unheard && action.Fails())
}

// goesToLeaderAlone reports whether an attempt at b that starts now has acks=1.
func (l *Lane) goesToLeaderAlone(b *batch, now time.Time) bool {
	s := &l.shortage
	if s.since.IsZero() || !l.hasLastResort(b) {
		return false
	}
	return s.stopping || s.last.Sub(s.since) >= b.Budget() && now.Sub(s.last) < shortageRecheck
}

// hurryToLeader reports whether the lane's batches need not leave at a stop, since the leader alone is to take them.
func (l *Lane) hurryToLeader() bool {
	if l.shortage.since.IsZero() || len(l.queue) == 0 || l.host.Condition(0).Gated {
		return false
	}
	oldest := l.queue[0]
	otherTrouble := oldest.leaderRefused || oldest.last.Failed() && !oldest.last.ShortOfReplicas()
	if !l.hasLastResort(oldest) || !oldest.Rule.OnExhausted.Fails() || otherTrouble { // under drop, a stop stores them
		return false
	}
	l.shortage.stopping, oldest.retryAt = true, time.Time{}
	return true
}

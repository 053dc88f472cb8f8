package idempotency

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// Under a rule for state, a client hears of success only once its records are in the log. Dedupe and the setting aside
// of invalid records still lead through the outbox, so:
//
//   - A batch is sifted only while the outbox is empty, and only just after the leader has responded to a probe. What a
//     sidecar stored while it was cut off would later replace the values that other sidecars have written since.
//   - A deferred response that cannot wait any longer is a retriable error.
//   - A resend, or a known message ID, gets success only once the outbox is empty again.

var notYetInLog = delivery.TryAgain("the records are state, and have not reached the log yet")

// probe is the state of a lane's request whether the leader can be reached.
type probe uint8

const (
	notProbed probe = iota
	probing
	justReached // for the length of one Step
)

// probeForState asks for the leader if the oldest batch is state that waits to be sifted.
func (l *Lane) probeForState(oldest *batch, now time.Time) {
	if !oldest.Rule.ForState || oldest.Refusal != nil || l.probe != notProbed || l.host.Switchover().Holds() || l.holdsBack(oldest, now) {
		return
	}
	if now.Before(l.storeRetryAt) {
		l.host.WakeAt(l.storeRetryAt)
		return
	}
	l.probe = probing
	l.host.Probe(func(reached bool) {
		if reached {
			l.probe = justReached
			l.Step()
		} else {
			oldest.last = delivery.LeaderUnreached
			l.backOff(oldest)
		}
		l.probe = notProbed
		l.Step()
	})
}

// fateUnderRule is fateOf, unless that would acknowledge state from the outbox.
func (l *Lane) fateUnderRule(b *batch, afterHole bool, now time.Time) ruling {
	r := l.fateOf(b, afterHole, now)
	if !b.Rule.ForState {
		return r
	}
	condition := l.host.Condition(b.Budget())
	switch {
	case r.fate == sift && (condition.Gated || l.probe != justReached):
		return l.fateWithoutVerdict(b, nil, condition, now)
	case (r.fate == outboxInDoubt || r.fate == outboxUnsent) && !r.await:
		return ruling{fate: giveBack, cause: delivery.TryAgain(r.cause.Message), spent: r.spent}
	}
	return r
}

// repeatsState reports whether b is state with a message ID that an earlier batch of this commit has claimed.
func (t *taking) repeatsState(b *batch) bool {
	return b.Rule.ForState && slices.ContainsFunc(b.MessageIDs, func(id store.MessageID) bool { return t.claimed[id] })
}

// failIfLeft makes b's response an error if b is state, and records are left in the outbox when it is due.
func (b *batch) failIfLeft(response *delivery.DeferredResponse) {
	if !b.Rule.ForState {
		return
	}
	callback := b.Callback
	b.Callback = func(o delivery.Outcome) {
		if response.Left > 0 {
			o = notYetInLog
		}
		callback(o)
	}
}

// stateInOutbox reports whether s is state whose first copy, which got this offset, may still be waiting in the outbox.
func (l *Lane) stateInOutbox(s *delivery.Submission, offset int64) bool {
	return s.Rule.ForState && offset < 0 && l.host.Condition(s.Budget()).Gated
}

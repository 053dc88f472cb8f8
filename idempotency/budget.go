package idempotency

import (
	"cmp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// waitsUntil is when b stops waiting: at its deadline, or when its client is about to give up.
func (l *Lane) waitsUntil(b *batch) time.Time {
	if deadline := l.host.Deadline(b.Arrived, b.Budget()); deadline.Before(b.LeaveBy) {
		return deadline
	}
	return b.LeaveBy
}

// fateWithoutVerdict decides on a batch that has no verdict yet. Only failure spends its budget and leads to
// on_exhausted. A batch that merely cannot wait any longer is finished by the outbox, or stays with its client.
func (l *Lane) fateWithoutVerdict(b *batch, flight *delivery.Flight, condition Condition, now time.Time) ruling {
	action, out := b.Rule.OnExhausted, flight != nil && flight.Out
	overdue := !now.Before(l.host.Deadline(b.Arrived, b.Budget()))
	leaving := !now.Before(b.LeaveBy)
	failing := condition.Trouble.Failed() || b.last.Failed() && !out

	if l.spoolsForSwitch(b, flight, condition) {
		return exhaust(ruling{outage: true, cause: heldForSwitch}, policy.Spool, flight)
	}
	r := ruling{outage: true, cause: causeOf(b, condition)}
	outOfTime := failing && (overdue || leaving && condition.TroubleFor >= b.Budget())
	outOfAttempts := b.failures >= b.Rule.Retry.Attempts && !out
	r.spent = outOfTime || outOfAttempts
	switch {
	case action == policy.RetryLater && b.Unheard && !leaving:
		return ruling{} // its client cannot be told to retry, so the lane does
	case r.cause.ShortOfReplicas() && l.hasLastResort(b) && !b.leaderRefused && !leaving && (action != policy.Drop || !condition.Gated):
		return ruling{} // for the replicas, and then for the leader alone
	case r.spent, condition.Open && !out:
		return exhaust(r, action, flight)
	case mayBeRefused(b, flight) && !condition.Gated && (!leaving || !out):
		if leaving {
			return ruling{fate: reject, cause: delivery.Refusal(b.last.Code, b.last.Message)}
		}
	case action.Fails():
		if leaving && (!l.stamped || flight != nil && !out && !now.Before(l.awaitsBrokerUntil(b))) { // release sees to a stamped lane's others, one by one
			r.fate, r.cause = giveBack, delivery.TryAgain(r.cause.Message)
			return r
		}
	case overdue, leaving, condition.Spooling && (action == policy.Spool || !failing):
		r.stalled = overdue
		return exhaust(r, policy.Spool, flight)
	case flight.Open() && !out && delivery.Forgettable(b.Batch, now):
		// The broker may not know a resend for one, so the outbox looks in the log first.
		r.fate, r.reason, r.await = outboxInDoubt, store.ReasonInDoubt, true
		return r
	}
	return ruling{}
}

// mayBeRefused reports whether b has met POLICY_VIOLATION and has a client that should hear of it, as it
// would without a sidecar, unless that turns out in time to have been a throttle.
func mayBeRefused(b *batch, flight *delivery.Flight) bool {
	return b.last.Violation() && !b.Unheard && b.Rule.OnInvalid == policy.Reject && !flight.OpenBefore()
}

// causeOf says why b is not delivered.
func causeOf(b *batch, condition Condition) delivery.Outcome {
	cause := b.last
	if cause.Kind == delivery.None {
		cause = condition.Trouble
	}
	waiting := "the cluster has not got to it yet"
	if condition.Gated {
		waiting = "earlier records of the partition are still in the outbox"
	}
	cause.Message = cmp.Or(cause.Message, waiting)
	return cause
}

// exhaust gives r the fate that an on_exhausted action stands for.
func exhaust(r ruling, action policy.Action, flight *delivery.Flight) ruling {
	switch {
	case action == policy.RetryLater, action == policy.Reject && flight.InDoubt():
		r.fate, r.cause = giveBack, delivery.TryAgain(r.cause.Message)
	case action == policy.Reject:
		r.fate = reject
		r.cause = delivery.Refusal(kerr.PolicyViolation.Code, "not delivered, and on_exhausted is reject: "+r.cause.Message)
	case flight.InDoubt():
		r.fate, r.reason = outboxInDoubt, store.ReasonInDoubt
	case action == policy.Spool:
		r.fate, r.reason = outboxUnsent, store.ReasonSpooled
	case action == policy.Drop:
		r.fate, r.reason = drop, store.ReasonExhausted
	default:
		r.fate, r.reason = deadLetter, store.ReasonExhausted
	}
	return r
}

package idempotency

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// fate is how a batch leaves its lane.
type fate uint8

const (
	undecided fate = iota
	deliver        // the broker has it
	rebind         // it stays, under a new identity
	unmerge        // it becomes the batches that it was merged from
	restart        // the lane joined the stream at the wrong place, and starts over
	giveBack       // all waiting batches get a retriable error
	reject         // a final error, and a hole

	// The rest respond with success, after a commit.
	outboxInDoubt // to the outbox with its identity; the only one that leaves no hole
	outboxUnsent  // to the outbox without
	deadLetter
	drop
	sift // record by record
)

// ruling is a fate and its grounds.
type ruling struct {
	fate   fate
	reason store.Reason
	cause  delivery.Outcome
	// await says that the cluster is thought healthy, so the response waits for the outbox.
	await bool
	// outage says that the grounds lie in the cluster, and not in the batch.
	outage bool
	// spent says that failures used the batch's whole budget; stalled, that silence did.
	spent, stalled bool
}

func needsSifting(s *delivery.Submission) bool {
	return s.Unchecked != "" || len(s.Invalid) > 0 || slices.ContainsFunc(s.MessageIDs, func(id store.MessageID) bool { return id != store.MessageID{} })
}

// fateOf decides b's fate, supposing that all before it are decided. It changes nothing.
// afterHole says that one of them left a hole, which voids b's identity.
func (l *Lane) fateOf(b *batch, afterHole bool, now time.Time) ruling {
	flight := b.flight
	if flight.Ended() == delivery.Delivered {
		return ruling{fate: deliver}
	}
	if afterHole {
		flight = nil
	}
	condition := l.host.Condition(b.Budget())
	switch verdict := flight.Ended(); {
	case b.Refusal != nil:
		return ruling{fate: reject, cause: *b.Refusal}
	case b.Unchecked != "" && flight.InDoubt(): // it would have to keep its identity, and no verdict can take that away
		return ruling{fate: giveBack, cause: delivery.TryAgain(b.Unchecked)}
	case needsSifting(b.Submission) && b.Rule.OnExhausted.Fails() && condition.Open:
		return l.fateWithoutVerdict(b, flight, condition, now) // such a rule stores nothing for an outage
	case needsSifting(b.Submission) && !flight.Open():
		if condition.Contended && now.Before(l.waitsUntil(b)) {
			return ruling{}
		}
		return ruling{fate: sift, await: b.Unchecked == ""}
	case l.boundElsewhere(flight, afterHole):
		return fateElsewhere(b, flight)
	case needsSifting(b.Submission): // sent under an earlier rule, and given back
		return ruling{fate: outboxInDoubt, reason: store.ReasonInDoubt, cause: b.last, await: true}
	case l.mayHavePassed(b, flight) && now.Before(l.waitsUntil(b)):
		return ruling{} // until the log has been searched
	case l.mayHavePassed(b, flight) && b.Rule.OnInvalid == policy.Reject && b.Rule.OnExhausted.Fails():
		return ruling{fate: giveBack, cause: afterDoubt(flight.Verdict)}
	case l.mayHavePassed(b, flight):
		return ruling{fate: outboxInDoubt, reason: store.ReasonInDoubt, cause: flight.Verdict}
	case verdict.Refused() && b.merged():
		return fateOfRefusedMerge(b, flight)
	case verdict.Refused():
		return fateOfRefused(b, flight)
	case verdict == delivery.Denied:
		return fateOfDenied(b, flight, flight.Verdict)
	case verdict == delivery.OutOfSequence:
		return l.fateOfOutOfSequence(b, flight)
	case verdict == delivery.Remade:
		return ruling{fate: rebind, cause: flight.Verdict}
	case flight == nil && b.last.Kind == delivery.Denied: // no producer ID was granted
		return fateOfDenied(b, flight, b.last)
	case condition.Gated && condition.Trouble.Kind == delivery.Denied:
		return fateOfDenied(b, flight, condition.Trouble)
	}
	return l.fateWithoutVerdict(b, flight, condition, now)
}

// mayHavePassed reports whether a batch that is now too large may have been written under a higher limit, and the log is yet to
// be searched. A broker checks the size before it looks for duplicates, so its refusal proves no hole.
func (l *Lane) mayHavePassed(b *batch, flight *delivery.Flight) bool {
	switch {
	case flight.Ended() != delivery.TooLarge || flight == l.lookedFor:
		return false
	case b.Rule.OnInvalid == policy.Reject: // the batches behind it would go again, under another identity
		return flight.Open() && !b.merged()
	}
	return flight.Inherited && !flight.Open() // its records would be stored; the outbox searches for one that is open
}

func fateOfRefused(b *batch, flight *delivery.Flight) ruling {
	r := ruling{reason: store.ReasonInvalid, cause: flight.Verdict}
	switch {
	case b.Rule.OnInvalid == policy.Reject:
		r.fate = reject
	case flight.Open(): // the limit may have been higher for an earlier attempt; the outbox finds out
		r.fate, r.reason, r.await = outboxInDoubt, store.ReasonInDoubt, true
	case b.Batch.Count() > 1 && r.cause.Kind != delivery.Unacceptable:
		r.fate, r.reason, r.await = outboxUnsent, store.ReasonSplit, true
	case b.Rule.OnInvalid == policy.Drop:
		r.fate = drop
	default:
		r.fate = deadLetter
	}
	return r
}

// fateOfRefusedMerge sees to it that one client's bad record fails no other batch.
func fateOfRefusedMerge(b *batch, flight *delivery.Flight) ruling {
	switch {
	case !flight.Open():
		return ruling{fate: unmerge, cause: flight.Verdict}
	case b.Rule.OnExhausted.Fails():
		return ruling{fate: giveBack, cause: afterDoubt(flight.Verdict)}
	}
	return ruling{fate: outboxInDoubt, reason: store.ReasonInDoubt, cause: flight.Verdict, await: true}
}

// afterDoubt is the response to a batch whose refusal says nothing of an earlier attempt.
func afterDoubt(refusal delivery.Outcome) delivery.Outcome {
	return delivery.TryAgain("an attempt may have been written, and then: " + refusal.Message)
}

func fateOfDenied(b *batch, flight *delivery.Flight, cause delivery.Outcome) ruling {
	r := ruling{reason: store.ReasonDenied, cause: cause}
	switch {
	case b.Rule.OnDenied == policy.DeadLetter && flight.InDoubt():
		r.fate = outboxInDoubt
	case b.Rule.OnDenied == policy.DeadLetter:
		r.fate = deadLetter
	case flight.Open():
		r.fate, r.cause = giveBack, afterDoubt(cause)
	default:
		r.fate = reject
	}
	return r
}

func (l *Lane) fateOfOutOfSequence(b *batch, flight *delivery.Flight) ruling {
	r := ruling{reason: store.ReasonInDoubt, cause: flight.Verdict}
	switch {
	case l.position == unconfirmed && !flight.Displaced: // an earlier batch may still be on its way, which only the client can mend
		r.fate = restart
	case !flight.InDoubt():
		r.fate = rebind
	case b.Rule.OnExhausted.Fails():
		r.fate = reject
	default: // the outbox looks for it in the log
		r.fate, r.await = outboxInDoubt, true
	}
	return r
}

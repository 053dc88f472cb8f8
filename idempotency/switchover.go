package idempotency

// With a standby, a lane outlives a switch, so that it still knows its client's resends. Its binding is for one cluster.
//
//   - A batch that the cluster which was left may have goes to the outbox, which makes it a dead letter in doubt.
//     State, and what may not be stored, goes to the active cluster instead: it may then be on both, and is counted.
//     So does a batch without a rule, unless this run of the sidecar has seen it go out.
//   - Any other batch retires the binding, as a hole does, and goes out under a producer ID of the active cluster.
//   - While a planned switch holds writes, only batches in doubt are sent. The others are spooled, or wait.

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const awaitResend = 10 * time.Second

var (
	leftInDoubt   = delivery.TryAgain("the sidecar has moved to another cluster")
	heldForSwitch = delivery.TryAgain("the sidecar is about to move to another cluster")
)

// Switched says that another cluster is active. What the last one has failed counts against no budget,
// and its want of replicas lowers no acks.
func (l *Lane) Switched() {
	l.proof, l.shortage = delivery.Proof{}, shortage{}
	for _, b := range l.queue {
		b.retries, b.failures, b.retryAt, b.last = 0, 0, time.Time{}, delivery.Outcome{}
		b.leaderRefused = false
	}
}

// Settled reports whether the lane has no batch that a switch would leave in doubt.
// One that was given back counts for as long as its client is likely to send it again. So does a commit from
// before the hold, whose entries the outbox will send.
func (l *Lane) Settled() bool {
	if switchover := l.host.Switchover(); l.taking > 0 && switchover.Holds() && l.takingSince.Before(switchover.Held) {
		return false
	}
	awaited := func(r returnedBatch) bool { return r.flight.InRealDoubt() && l.host.Now().Sub(r.at) < awaitResend }
	return len(l.asked) == 0 && l.throughLastDoubt() == 0 && !slices.ContainsFunc(l.returned, awaited)
}

// throughLastDoubt counts the waiting batches up to the last one that a switch would leave in doubt.
func (l *Lane) throughLastDoubt() int {
	for i, b := range slices.Backward(l.queue) {
		if b.flight.InRealDoubt() {
			return i + 1
		}
	}
	return 0
}

// sendable counts the oldest batches that may be sent.
func (l *Lane) sendable() int {
	switchover := l.host.Switchover()
	switch {
	case !l.binding.retired && switchover.Elsewhere(l.binding.scope): // decide sees to them
		return 0
	case switchover.Holds():
		return l.throughLastDoubt()
	}
	return len(l.queue)
}

// inherited returns the flight of the next batch, which an earlier run of the sidecar may have sent.
func (l *Lane) inherited(b wire.Batch) *delivery.Flight {
	flight := &delivery.Flight{Identity: l.identity(l.next, b), Inherited: true}
	if switchover := l.host.Switchover(); switchover != nil {
		flight.Supposed = !switchover.MayBeResend(b, l.binding.scope, l.host.Appeared(l.key.ProducerID), l.host.Now())
	}
	return flight
}

// passedInDoubt returns the flight of the next batch, which has gone out under its client's own identity.
// It is nil if the lane has left that.
func (l *Lane) passedInDoubt(s *delivery.Submission) *delivery.Flight {
	if l.binding.retired || l.binding.scope != l.key.Scope || l.binding.producer.ID != l.key.ProducerID {
		l.host.Emit(eventFor(delivery.RecordsOnBoth, s))
		return nil
	}
	flight := &delivery.Flight{Identity: l.identity(l.next, s.Batch)}
	flight.Start()
	flight.Finish(leftInDoubt, false)
	return flight
}

// countOnBoth tells of the batches whose doubt is about to be given up with a binding of the cluster that was left.
// Behind an oldest one that is in no doubt, none was written.
func (l *Lane) countOnBoth() {
	oldest := l.queue[0]
	if !oldest.flight.InRealDoubt() || !l.host.Switchover().Elsewhere(oldest.flight.Identity.Scope) {
		return
	}
	event := eventFor(delivery.RecordsOnBoth, oldest.Submission)
	for _, b := range l.queue[1:] {
		if b.flight.InRealDoubt() && b.flight.Ended() != delivery.Delivered {
			event.Records += int(b.Batch.Count())
		}
	}
	for _, r := range l.returned {
		if r.flight.InRealDoubt() {
			event.Records += int(r.print.Records)
		}
	}
	l.host.Emit(event)
}

// boundElsewhere reports whether a batch's identity is, or would be, of a cluster that has been left, and no attempt is out.
func (l *Lane) boundElsewhere(flight *delivery.Flight, afterHole bool) bool {
	if flight != nil {
		return l.host.Switchover().Elsewhere(flight.Identity.Scope) && !flight.Out
	}
	return !afterHole && !l.binding.retired && l.host.Switchover().Elsewhere(l.binding.scope)
}

func fateElsewhere(b *batch, flight *delivery.Flight) ruling {
	if !flight.InRealDoubt() || b.Rule.ForState || b.NoCustody || b.Unruled && !flight.Open() {
		return ruling{fate: rebind}
	}
	return ruling{fate: outboxInDoubt, reason: store.ReasonInDoubt, cause: leftInDoubt, outage: true}
}

// spoolsForSwitch reports whether a planned switch sends b to the outbox now. A batch in doubt is first left to its
// lane, unless the outbox stands in its way.
func (l *Lane) spoolsForSwitch(b *batch, flight *delivery.Flight, condition Condition) bool {
	return l.host.Switchover().Holds() && !b.Rule.OnExhausted.Fails() && (!flight.InRealDoubt() || condition.Gated && !flight.Out)
}

// isOwnBatch reports whether a batch that was read back can be the one that f describes. Just after a switch,
// f's offset may be the other cluster's.
func (l *Lane) isOwnBatch(b wire.Batch, f *store.Fingerprint) bool {
	switchover := l.host.Switchover()
	if !switchover.Recent(l.host.Now()) {
		return true
	}
	id := l.identity(f.Sequence, b)
	return !switchover.Elsewhere(id.Scope) && b.ProducerID() == id.Producer.ID && b.BaseSequence() == id.Sequence
}

package idempotency

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// readInbox sorts arrivals, in order, into new batches, resends and refusals.
func (l *Lane) readInbox() {
	for len(l.inbox) > 0 && !l.busy {
		s := l.inbox[0]
		if l.stamped {
			l.makeWay(s)
			l.enqueue(s, nil)
		} else if !l.classify(s) {
			return
		}
		l.inbox = shift(l.inbox)
	}
}

// classify returns false if s has to wait.
func (l *Lane) classify(s *delivery.Submission) bool {
	switch epoch := s.Batch.ProducerEpoch(); {
	case epoch < l.epoch:
		l.refuse(s, delivery.Failure(kerr.InvalidProducerEpoch.Code, fmt.Sprintf("epoch %d is older than the producer's epoch %d", epoch, l.epoch)))
		return true
	case epoch > l.epoch:
		l.beginEpoch(epoch)
	}
	if l.uncompared.Holds(s.Batch, l.host.Now()) {
		l.refuse(s, delivery.EarlierFirst)
		return true
	}
	sequence := s.Batch.BaseSequence()
	oldest := l.position == queried && wire.SequenceDistance(l.mark, sequence) <= 0
	if (l.position == unconfirmed || oldest) && wire.SequenceDistance(l.mark, sequence) < 0 { // the first batch had overtaken this one
		l.abandon(delivery.TryAgain("an earlier batch has to go first"))
		l.load()
	}
	if l.position == unseen && (l.saved == nil || wire.SequenceDistance(l.mark, sequence) >= 0) {
		l.join(sequence)
	}
	if oldest && l.position != unseen {
		l.position = following
	}
	switch {
	case wire.SequenceDistance(l.mark, sequence) < 0:
		return l.matchDecided(s)
	case wire.SequenceDistance(l.next, sequence) < 0:
		return l.matchWaiting(s)
	case sequence == l.next:
		l.acceptNext(s)
	case len(l.returned) > 0 || l.position == queried:
		l.refuse(s, delivery.EarlierFirst)
	default:
		l.refuse(s, outOfOrder(sequence, l.next))
	}
	return true
}

func outOfOrder(got, want int32) delivery.Outcome {
	return delivery.Failure(kerr.OutOfOrderSequenceNumber.Code, fmt.Sprintf("sequence %d arrived where %d was expected", got, want))
}

// beginEpoch discards the older epoch's unstored batches, which their client has given up.
func (l *Lane) beginEpoch(epoch int16) {
	l.abandon(delivery.Failure(kerr.InvalidProducerEpoch.Code, "the producer has moved to a higher epoch"))
	sawOlder := l.position != unseen
	l.epoch, l.saved = epoch, nil
	l.load()
	if sawOlder { // the epoch began during this run, and at 0
		l.position, l.inherit = following, 0
	}
}

// join takes the first batch since a start as the place where the client is. Healthy
// batches leave no record, so it may lie past the mark, unless the lane is retired:
// then nothing was sent since its record was written.
func (l *Lane) join(sequence int32) {
	if l.fresh && sequence == 0 { // at any other sequence it has been writing by another way
		l.inherit = 0
	}
	l.position, l.fresh = following, false
	if sequence == l.mark || l.saved != nil && l.binding.retired {
		return
	}
	l.position, l.floor, l.mark, l.next = unconfirmed, sequence, sequence, sequence
}

// acceptNext takes the batch that was expected. It may be one that was given back.
func (l *Lane) acceptNext(s *delivery.Submission) {
	var flight *delivery.Flight
	switch {
	case len(l.returned) == 0:
		if l.inherit > 0 && !l.binding.retired {
			l.inherit--
			flight = l.inherited(s.Batch)
		}
		if s.PassedInDoubt {
			flight = l.passedInDoubt(s)
		}
	case matches(&l.returned[0].print, s.Batch):
		flight, l.returned = l.returned[0].flight, l.returned[1:]
	case len(l.queue) > 0:
		// Earlier batches keep their identity, so the change must wait for them.
		l.refuse(s, delivery.TryAgain("other records were sent under this sequence, and earlier batches are still undecided"))
		return
	default:
		l.reuse(s)
		return
	}
	l.enqueue(s, flight)
}

func (l *Lane) enqueue(s *delivery.Submission, flight *delivery.Flight) {
	b := &batch{Submission: s, sequence: l.next, flight: flight}
	l.queue, l.next = append(l.queue, b), b.end()
}

// matchWaiting joins a resend to the batch that is still in the queue.
func (l *Lane) matchWaiting(s *delivery.Submission) bool {
	sequence := s.Batch.BaseSequence()
	for _, b := range l.queue {
		if b.sequence != sequence {
			continue
		}
		original := fingerprint(b, 0)
		if original.CRC != s.Batch.CRC() {
			original.Digest = delivery.Digest(b.Batch)
		}
		if matches(&original, s.Batch) {
			l.host.Emit(eventFor(delivery.RecordsResent, s))
			b.share(s)
			return true
		}
	}
	if wire.SequenceDistance(l.queue[0].end(), sequence) >= 0 {
		return false // the batches before it are still wanted
	}
	l.reuse(s)
	return true
}

// share gives a resend the response that b will get.
func (b *batch) share(resend *delivery.Submission) {
	first, second := b.Callback, resend.Callback
	b.Callback = second
	if first == nil {
		b.RespondBy = resend.RespondBy
	} else {
		b.Callback = func(o delivery.Outcome) { first(o); second(o) }
	}
	resend.Callback = nil
	resend.End(delivery.Outcome{})
}

// matchDecided handles a batch below the mark.
func (l *Lane) matchDecided(s *delivery.Submission) bool {
	sequence, records := s.Batch.BaseSequence(), s.Batch.Count()
	f := l.recent.overlapping(sequence, records)
	switch {
	case f == nil && wire.SequenceDistance(l.floor, sequence) < 0:
		l.askBroker(s)
	case f == nil && wire.SequenceDistance(sequence, l.mark) >= records:
		l.respondToResend(s, delivery.NoOffset)
	case f == nil || f.Sequence != sequence || f.Records != records:
		l.reuse(s)
	case f.CRC != s.Batch.CRC() && f.Digest == 0 && f.Offset >= 0:
		l.compareWithLog(s, f)
		return false
	case matches(f, s.Batch) || f.Digest == 0:
		l.respondToResend(s, f.Offset)
	default:
		l.reuse(s)
	}
	return true
}

func (l *Lane) respondToResend(s *delivery.Submission, offset int64) {
	if l.stateInOutbox(s, offset) {
		s.End(notYetInLog)
		return
	}
	// Its commit may be the very one that reached no replica, so that the first copy was never acknowledged.
	if err := l.host.StoreRefusal(); err != nil && l.mayBeOnlyInStore(s, offset) {
		l.refuse(s, storeFailure(err))
		return
	}
	l.host.Emit(eventFor(delivery.RecordsResent, s))
	s.End(delivery.Success(offset))
}

// mayBeOnlyInStore reports whether the first copy of s, which got this offset, may still be in the outbox or a dead letter.
func (l *Lane) mayBeOnlyInStore(s *delivery.Submission, offset int64) bool {
	return offset < 0 && (s.Rule.OnExhausted == policy.DeadLetter || l.host.Condition(s.Budget()).Gated)
}

// compareWithLog learns the digest of a delivered batch, so that s can be compared
// when it is taken from the inbox again. f stays valid, since a busy lane's history does not grow.
func (l *Lane) compareWithLog(s *delivery.Submission, f *store.Fingerprint) {
	l.busy = true
	l.host.ReadBack(s.Client, f.Offset, func(seen delivery.SearchResult) {
		l.busy = false
		waiting := len(l.inbox) > 0 && l.inbox[0] == s
		switch {
		case seen.Result == delivery.Found && l.isOwnBatch(seen.Batch, f):
			f.Digest = delivery.Digest(seen.Batch)
		case !waiting:
		case seen.Result == delivery.Unreachable:
			l.inbox = shift(l.inbox)
			l.uncompared.Start(s.Batch, l.host.Now())
			l.refuse(s, delivery.TryAgain("cannot compare a resend with the log: "+seen.Why))
		default: // the broker would call it a duplicate, and its verdict stands
			l.inbox = shift(l.inbox)
			l.respondToResend(s, f.Offset)
		}
		l.Step()
	})
}

// askBroker passes on a batch from before the lane joined the stream. Only the
// broker can know it, and only under the identity that it would have had.
func (l *Lane) askBroker(s *delivery.Submission) {
	sequence := s.Batch.BaseSequence()
	rebound := l.binding.producer.ID != l.key.ProducerID
	switch {
	case s.Refusal != nil:
		l.refuse(s, *s.Refusal)
	case s.Unchecked != "":
		l.refuse(s, delivery.TryAgain(s.Unchecked))
	case l.host.Switchover().Holds():
		l.refuse(s, heldForSwitch)
	case l.binding.retired || l.host.Switchover().Elsewhere(l.binding.scope) || needsSifting(s) ||
		rebound && wire.SequenceDistance(l.binding.base, sequence) < 0:
		l.refuse(s, outOfOrder(sequence, l.next))
	default:
		l.asked = append(l.asked, s)
		l.host.Send(attempt(s, l.identity(sequence, s.Batch)), func(o delivery.Outcome) {
			l.asked = slices.DeleteFunc(l.asked, func(other *delivery.Submission) bool { return other == s })
			s.End(o)
		})
	}
}

// reuse takes other records under a used sequence. The broker would swallow them as a
// duplicate, so they need a new identity. The lowered mark is saved with the next
// binding or entry, before they are sent or acknowledged.
func (l *Lane) reuse(s *delivery.Submission) {
	sequence := s.Batch.BaseSequence()
	l.host.Emit(eventFor(delivery.SequenceReused, s))
	l.abandon(delivery.TryAgain("the producer sent other records under this sequence"))
	l.retire()
	l.recent.cut(sequence)
	l.position, l.mark, l.next = following, sequence, sequence
	if wire.SequenceDistance(l.floor, sequence) < 0 {
		l.floor = sequence
	}
	l.enqueue(s, nil)
}

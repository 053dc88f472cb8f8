package idempotency

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// returnedBatch is what a lane keeps of a batch that it gave back: enough to know the
// resend and its doubt, but not the records, so that memory does not grow in an outage.
type returnedBatch struct {
	print  store.Fingerprint
	flight *delivery.Flight
	at     time.Time
}

// decide carries out the fates of the oldest batches, and reports whether there was any.
func (l *Lane) decide(now time.Time) (decided bool) {
	for len(l.queue) > 0 && !l.busy {
		oldest := l.queue[0]
		r := l.fateUnderRule(oldest, false, now)
		if r.spent {
			l.host.Exhausted(oldest.Budget())
		} else if r.stalled {
			l.host.Stalled()
		}
		// Stored, or sent under a new identity, it would stand ahead of a batch that it has overtaken.
		// That one's sequence error would make the client send both again.
		if l.position == unconfirmed && (r.fate >= outboxInDoubt || l.binding.retired) {
			l.giveBack(delivery.TryAgain("an earlier batch may have to go first"))
			l.position = queried
			return true
		}
		switch r.fate {
		case undecided:
			return decided
		case deliver:
			l.deliver()
		case rebind:
			l.countOnBoth()
			l.producers.Discard()
			l.retire()
		case unmerge:
			l.unmerge(r.cause)
		case restart:
			l.abandon(r.cause)
			l.load()
		case giveBack:
			l.giveBack(r.cause)
		case reject:
			l.reject(r.cause)
		default:
			if now.Before(l.storeRetryAt) {
				l.host.WakeAt(l.storeRetryAt)
				return decided
			}
			l.takeOut(r, now)
		}
		decided = true
	}
	return decided
}

func (l *Lane) deliver() {
	b := l.pop()
	verdict := b.flight.Verdict
	if !l.stamped {
		l.recent.add(fingerprint(b, verdict.Offset))
	}
	l.host.Emit(eventFor(delivery.RecordsDelivered, b.Submission))
	b.End(verdict)
}

// giveBack responds to all waiting batches with a retriable error. An idempotent client
// will send them again, and they must then go out as before. A non-idempotent client's resend
// cannot be told from a new batch, so a stamped lane moves on to another identity.
func (l *Lane) giveBack(cause delivery.Outcome) {
	for len(l.queue) > 0 && l.queue[0].flight.Ended() == delivery.Delivered {
		l.deliver()
	}
	if l.stamped {
		l.retire()
	} else if slices.ContainsFunc(l.queue, func(b *batch) bool { return b.flight != nil }) || len(l.returned) > 0 {
		returned := make([]returnedBatch, len(l.queue))
		for i, b := range l.queue {
			returned[i] = returnedBatch{fingerprint(b, 0), b.flight, l.host.Now()}
			returned[i].print.Digest = delivery.Digest(b.Batch)
			if ended := b.flight.Ended(); ended != delivery.None && ended != delivery.Delivered && !b.flight.Displaced {
				b.flight.Verdict = delivery.Outcome{} // the resend asks the broker afresh
			}
		}
		l.returned = append(returned, l.returned...)
	}
	l.abandon(cause)
}

// reject fails the oldest batch for good. An idempotent client will use its sequence
// again, so if a late request could still land behind it, the hole is saved first.
func (l *Lane) reject(cause delivery.Outcome) {
	if l.stamped {
		b := l.pop()
		l.refuse(b.Submission, cause)
		if b.flight.Open() && !b.absent && slices.ContainsFunc(l.queue, func(next *batch) bool { return next.flight.Open() }) {
			l.giveBack(afterDoubt(cause)) // it may be no hole, and then those behind it may have been written too
		}
		l.retire()
		return
	}
	finish := func() {
		oldest := l.queue[0]
		behind := outOfOrder(oldest.end(), oldest.sequence)
		l.queue = shift(l.queue)
		l.refuse(oldest.Submission, cause)
		l.abandon(behind)
	}
	if len(l.returned) == 0 && !slices.ContainsFunc(l.queue, func(b *batch) bool { return b.flight != nil }) {
		finish()
		return
	}
	l.commit(&store.Tx{}, l.record(binding{retired: true}, l.mark, nil), func(err error) {
		if err != nil {
			l.giveBack(storeFailure(err))
			return
		}
		l.retire()
		finish()
	})
}

// record describes the lane as it will be with this binding and mark. A stamped lane
// has none, since its clients' resends cannot be recognised anyway.
func (l *Lane) record(b binding, mark int32, more []store.Fingerprint) *store.Lane {
	if l.stamped {
		return nil
	}
	var boundScope store.Scope
	if !b.retired && b.scope != l.key.Scope && l.host.Switchover() != nil {
		boundScope = b.scope
	}
	return &store.Lane{
		Key: l.key, Epoch: l.epoch, Floor: floorFor(l.floor, mark), Mark: mark,
		Retired: b.retired, Bound: b.producer, BoundScope: boundScope, Base: b.base,
		Recent: l.recent.toSave(more), Changed: l.host.Now(),
	}
}

// commit saves tx and the lane's record together. The lane stands still until done has run.
func (l *Lane) commit(tx *store.Tx, record *store.Lane, done func(error)) {
	if record != nil {
		tx.Lanes = []store.Lane{*record}
	}
	l.busy = true
	l.host.Commit(tx, func(err error) {
		l.busy = false
		if err == nil {
			l.saved = record
		}
		done(err)
		l.Step()
	})
}

func storeFailure(err error) delivery.Outcome {
	return delivery.TryAgain("the sidecar could not store it: " + err.Error())
}

// refresh writes a record again before the store would expire it, and before the
// client's sequences could wrap round to just below its mark.
func (l *Lane) refresh(now time.Time) {
	s := l.saved
	if s == nil || l.position != following || now.Before(l.refreshAt) ||
		now.Sub(s.Changed) < store.LaneRetention/4 && wire.SequenceDistance(s.Mark, l.mark) < 1<<27 {
		return
	}
	l.refreshAt = now.Add(time.Minute)
	l.commit(&store.Tx{}, l.record(l.binding, l.mark, nil), func(error) {})
}

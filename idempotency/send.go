package idempotency

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// send starts attempts for the oldest batches, as far as the window allows.
func (l *Lane) send(now time.Time) {
	if len(l.queue) == 0 {
		return
	}
	if l.stamped {
		l.gathering.expected = max(l.gathering.expected, l.clientBatches(len(l.queue)))
	}
	oldest := l.queue[0]
	if deadline := l.host.Deadline(oldest.Arrived, oldest.Budget()); now.Before(deadline) {
		l.host.WakeAt(deadline)
	}
	if oldest.Refusal != nil || needsSifting(oldest.Submission) {
		l.probeForState(oldest, now)
		return
	}
	if l.holdsBack(oldest, now) {
		return
	}
	sendable := l.sendable()
	if sendable == 0 || l.binding.retired && !l.bind(oldest.Client) {
		return
	}
	for i := 0; i < min(len(l.queue), sendable, delivery.MaxOut); i++ {
		b := l.queue[i]
		if i > 0 && (b.Refusal != nil || needsSifting(b.Submission) || !l.proof.Allows(l.binding.producer, l.queue[i-1].Batch, b.Batch, now)) {
			return
		}
		switch ended := b.flight.Ended(); {
		case ended == delivery.Delivered || b.flight != nil && b.flight.Out:
		case ended != delivery.None:
			if i == 0 && l.mayHavePassed(b, b.flight) {
				l.lookFor(b)
			}
			return
		case b.flight.Open() && b.flight != l.lookedFor && delivery.Forgettable(b.Batch, now):
			l.lookFor(b)
		case l.gathers(i, now):
			return
		default:
			l.start(l.merge(i, now), i == 0)
		}
	}
}

// holdsBack reports whether the oldest batch must wait for the outbox or for its pause to end, and has the lane stepped then.
func (l *Lane) holdsBack(oldest *batch, now time.Time) bool {
	switch {
	case l.host.Condition(oldest.Budget()).Gated:
		l.host.Blocked()
	case now.Before(oldest.retryAt):
		l.host.WakeAt(oldest.retryAt)
	default:
		return false
	}
	return true
}

func (l *Lane) identity(sequence int32, b wire.Batch) store.Identity {
	return store.Identity{
		Scope: l.binding.scope, Producer: l.binding.producer,
		Sequence: wire.AddSequence(sequence, -l.binding.base), Records: b.Count(),
	}
}

// attempt leaves time for several tries, since a response may never come. The host gives a slow partition more.
func attempt(s *delivery.Submission, id store.Identity) delivery.Attempt {
	timeout := min(max(s.Budget()/4, 250*time.Millisecond), 10*time.Second)
	return delivery.Attempt{Batch: s.Batch, Buffer: s.Buffer, Identity: id, Acks: s.Acks, Timeout: timeout, Client: s.Client}
}

func (l *Lane) start(b *batch, oldest bool) {
	if b.flight == nil {
		b.flight = &delivery.Flight{Identity: l.identity(b.sequence, b.Batch)}
		b.flight.Identity.From = l.host.KnownEnd()
	}
	if b.attempts++; b.attempts > 1 {
		event := eventFor(delivery.RecordsRetried, b.Submission)
		event.Code, event.Error = b.last.Code, b.last.Message
		l.host.Emit(event)
	}
	flight, began := b.flight, l.host.Now()
	id, forgettable := flight.Identity, delivery.Forgettable(b.Batch, began)
	l.gathering.moved = began
	flight.Start()
	l.lookedFor, b.absent = nil, false
	a, leaderAlone := attempt(b.Submission, id), l.goesToLeaderAlone(b, began)
	if leaderAlone {
		a.Acks = int16(policy.AcksLeader)
	}
	allReplicas := a.Acks == int16(policy.AcksAll)
	l.host.Send(a, func(o delivery.Outcome) {
		// By now b may have left the lane, or taken another identity.
		flight.Finish(o, oldest)
		now := l.host.Now()
		left := l.host.Switchover().Elsewhere(id.Scope)
		l.proof.Learn(id.Producer, o.Kind == delivery.Delivered && !forgettable && !left, now)
		l.gathering.ended(began, now, o)
		if allReplicas && !left {
			l.shortage.learn(o, now)
		}
		if leaderAlone && o.Kind == delivery.Delivered && b.Batch != nil {
			l.host.Emit(eventFor(delivery.RecordsOnLeaderAlone, b.Submission))
		}
		if b.flight == flight && !left && o.Kind != delivery.Delivered && (oldest || o.Kind != delivery.OutOfSequence) {
			// A first sequence error is the identity's fault, and the next identity mends it at once.
			stale := !o.Kind.Retriable() && b.last.Kind != o.Kind
			b.last = o
			b.leaderRefused = b.leaderRefused || leaderAlone && o.ShortOfReplicas()
			if oldest && !stale && (leaderAlone || !o.ShortOfReplicas() || !l.goesToLeaderAlone(b, now)) {
				l.backOff(b)
			}
		}
		l.Step()
	})
}

// lookFor searches the log for a batch that the broker cannot be asked about: one that it refuses for its size, or
// a resend that it may not know for one. Under a rule that takes custody, the outbox settles the second kind.
func (l *Lane) lookFor(b *batch) {
	flight := b.flight
	query := delivery.NewQuery(flight.Identity, b.Batch, time.UnixMilli(b.Batch.FirstTimestamp()))
	query.Client = b.Client
	flight.Out = true
	l.host.Search(query, func(seen delivery.SearchResult) {
		flight.Out = false
		switch {
		case seen.Result == delivery.Unreachable:
			b.last = delivery.NotSent(seen.Why)
			l.backOff(b)
		case seen.Result == delivery.Found && !flight.Open() && !query.Holds(seen.Batch):
			l.lookedFor = flight // that an earlier run sent it is only a guess, so its identity is not enough
		default: // where the log cannot tell, the broker's verdict stands
			flight.ApplySearch(seen)
			b.absent = seen.Result == delivery.Absent
			l.lookedFor = flight
		}
		l.Step()
	})
}

// redirectPause lets the former leader respond to the batches behind, which must end before any goes to the new one.
const redirectPause = 2 * time.Millisecond

// backOff follows an attempt that ended in b.last. The pause is cut short for one last try before the deadline.
func (l *Lane) backOff(b *batch) {
	now, retry := l.host.Now(), b.Rule.Retry
	if b.last.Redirected {
		b.redirects++
		b.retryAt = now.Add(delivery.Backoff(b.redirects, redirectPause, retry.Backoff, l.host.Random()))
		return
	}
	b.retries++
	if !b.last.Slow {
		b.failures++
	}
	b.retryAt = now.Add(delivery.Backoff(b.retries, retry.Backoff, retry.MaxBackoff, l.host.Random()))
	lastTry := l.waitsUntil(b).Add(-min(b.Budget()/10, 250*time.Millisecond))
	if now.Before(lastTry) && b.retryAt.After(lastTry) {
		b.retryAt = lastTry
	}
}

// Resume ends the pause after a failure, because its cause has gone. The next Step acts on that.
func (l *Lane) Resume() {
	if len(l.queue) > 0 {
		l.queue[0].retryAt = time.Time{}
	}
}

// bind gives a retired lane a new identity, and reports whether it can be used at
// once. An idempotent lane saves it first, or a restart would send under the old one.
func (l *Lane) bind(client string) bool {
	producer, ok := l.producers.Take(l.host, client, l.producerAsked)
	if !ok {
		return false
	}
	bound := binding{scope: l.host.Scope(), producer: producer, base: l.mark}
	if l.stamped {
		l.binding = bound
		return true
	}
	l.commit(&store.Tx{}, l.record(bound, l.mark, nil), func(err error) {
		if err != nil {
			l.giveBack(storeFailure(err))
			return
		}
		l.binding = bound
	})
	return false
}

func (l *Lane) producerAsked(o delivery.Outcome) {
	if o.Kind != delivery.Delivered && l.binding.retired && len(l.queue) > 0 {
		oldest := l.queue[0]
		oldest.attempts++
		oldest.last = o
		l.backOff(oldest)
	}
	l.Step()
}

package partition

// Entries that get their identities in their lane's commit.

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// arrivalsOf returns the identities that the outbox has given to entries which tx adds.
func arrivalsOf(tx *store.Tx) (ids []store.Identity) {
	for i := range tx.Add {
		if e := &tx.Add[i]; e.Identity != nil && e.Reason == store.ReasonDedupe {
			ids = append(ids, *e.Identity)
		}
	}
	return ids
}

// checkNaming demands that the sequences which tx has given out ascend along the outbox.
func (w *world) checkNaming(tx *store.Tx) {
	named := arrivalsOf(tx)
	if len(named) > 0 {
		w.reached["named by its lane's commit"]++
	}
	for _, m := range tx.Update {
		if m.Identity != nil {
			named = append(named, *m.Identity)
		}
	}
	if len(named) == 0 {
		return
	}
	var last *store.Identity
	sameProducer := func(e *store.Entry) bool {
		return e.Identity != nil && e.Identity.Scope == named[0].Scope && e.Identity.Producer == named[0].Producer
	}
	for _, e := range w.store.sortedOf(sameProducer) {
		id := e.Identity
		if last != nil && *id != *last && wire.SequenceDistance(last.Sequence, id.Sequence) < last.Records {
			w.fail("the outbox has %+v behind %+v", *id, *last)
		}
		last = id
	}
}

// lateClaims responds late to each commit with message IDs, so that the outbox has time to act on what it reads meanwhile.
type lateClaims struct{ *scenario }

func (s lateClaims) Commit(tx *store.Tx, done func(error)) {
	if len(tx.Claims) == 0 {
		s.scenario.Commit(tx, done)
		return
	}
	s.scenario.Commit(tx, func(err error) { s.later(100*time.Millisecond, func() { done(err) }) })
}

// newDedupeScenario has an outbox that has delivered record 0 and holds nothing.
func newDedupeScenario(t *testing.T) *scenario {
	s := newScenario(t)
	s.owner = New(Options{Host: lateClaims{s}, Breaker: s, Foreign: func(int64) bool { return false }})
	s.w.rule.Dedupe = &policy.Dedupe{Window: time.Hour}
	s.submitMessage(1)
	s.w.pass(time.Second)
	return s
}

func (s *scenario) submitMessage(id byte) *delivery.Outcome {
	outcome := &delivery.Outcome{}
	s.owner.Submit(&delivery.Submission{
		Batch: s.batch(0, sound), Rule: s.w.rule, Acks: -1, Arrived: s.w.now, LeaveBy: delivery.Never, RespondBy: delivery.Never,
		MessageIDs: []store.MessageID{{id}}, Callback: func(o delivery.Outcome) { *outcome = o },
	})
	return outcome
}

// checkUndisturbed demands that so many commits have named their own entries, and that the broker has refused nothing.
func (s *scenario) checkUndisturbed(arrivals int) {
	s.t.Helper()
	if got, retried := s.w.reached["named by its lane's commit"], s.w.reached["refused out of sequence"]; got != arrivals || retried > 0 {
		s.t.Errorf("%d commits named their entries, want %d; %d batches were out of sequence", got, arrivals, retried)
	}
}

func (s *scenario) countSequenceErrors(a delivery.Attempt, done func(delivery.Outcome)) {
	s.simSidecar.Send(a, func(o delivery.Outcome) {
		if o.Kind == delivery.OutOfSequence {
			s.w.reached["refused out of sequence"]++
		}
		done(o)
	})
}

func TestUnderDedupeOneSyncComesBeforeASend(t *testing.T) {
	s := newDedupeScenario(t)
	for id := byte(2); id < 20; id++ {
		s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
			if last := s.w.store.sorted(); last[len(last)-1].Revision != 1 {
				t.Errorf("message %d was sent after a second commit", id)
			}
			s.later(farRoundTrip, func() { s.countSequenceErrors(a, done) })
		}
		for outcome := s.submitMessage(id); outcome.Kind == delivery.None; {
			s.w.pass(time.Millisecond)
		}
	}
	s.checkUndisturbed(18)
}

func TestAKnownMessageIDUsesUpNoSequence(t *testing.T) {
	s := newDedupeScenario(t)
	s.send = s.countSequenceErrors
	for _, id := range []byte{1, 2} {
		s.submitMessage(id)
		s.w.pass(time.Second)
	}
	s.checkLog(0, 2)
	s.checkUndisturbed(1)
}

func TestAnEntryThatOvertakesAnArrivalTakesAnotherProducer(t *testing.T) {
	for _, overtaker := range []string{"without an identity", "with an identity that is refused"} {
		t.Run(overtaker, func(t *testing.T) {
			s := newDedupeScenario(t)
			s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
				if a.Identity.Producer.ID == 7777 {
					s.later(time.Second, func() { done(refusal(kerr.OutOfOrderSequenceNumber)) })
					return
				}
				s.countSequenceErrors(a, done)
			}
			b := s.batch(0, sound)
			outcome := s.submitMessage(2)
			e := s.w.store.entries[s.spool(b, false)]
			if overtaker != "without an identity" {
				e.Identity = &store.Identity{Scope: s.w.broker.scope, Producer: store.Producer{ID: 7777}, Records: 1}
			}
			s.owner.OutboxChanged(false)
			s.w.pass(time.Minute)
			s.submitMessage(3)
			s.w.pass(time.Second)
			s.checkLog(0, 1, 2, 3)
			s.checkUndisturbed(2)
			if outcome.Offset != 2 {
				t.Errorf("the arrival got %+v", *outcome)
			}
		})
	}
}

// The response to the lane's commit is so late that another sidecar has sent the entry, and handed the outbox back.
func TestAnArrivalIsInDoubtIfTheOutboxChangedHands(t *testing.T) {
	s := newDedupeScenario(t)
	s.submitMessage(2)
	for len(s.w.store.entries) == 0 {
		s.w.pass(time.Microsecond)
	}
	e := s.w.store.sorted()[0]
	batch := slices.Clone(e.Batch)
	batch.Stamp(e.Identity.Producer.ID, e.Identity.Producer.Epoch, e.Identity.Sequence)
	s.w.broker.produce(*e.Identity, batch)
	s.owner.OutboxChanged(true)
	s.send = func(_ delivery.Attempt, done func(delivery.Outcome)) {
		s.send = nil
		s.later(0, func() { done(refusal(kerr.UnknownProducerID)) })
	}
	s.w.pass(time.Minute)
	s.checkLog(0, 1)
}

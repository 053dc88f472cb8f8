package partition

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/seeds"
)

// slowLink is a connection to a broker that never fails, but is far, slow, or throttles.
// Like a real connection it serves attempts in order, and cuts off one that takes longer than it allows.
type slowLink struct {
	*scenario
	roundTrip, service, throttle time.Duration
	free                         time.Time // when the broker reads the next request
}

func (l *slowLink) send(a delivery.Attempt, done func(delivery.Outcome)) {
	w := l.w
	batch := slices.Clone(a.Batch)
	batch.Stamp(a.Identity.Producer.ID, a.Identity.Producer.Epoch, a.Identity.Sequence)
	begins := slices.MaxFunc([]time.Time{w.now, l.free}, time.Time.Compare)
	var throttle time.Duration
	allowed := a.Timeout + time.Second
	cutOff := l.roundTrip+l.service > allowed
	if l.throttle > 0 && !cutOff && w.oneIn(3) {
		throttle = w.upTo(l.throttle)
	}
	l.free = begins.Add(l.service + throttle)
	w.after(begins.Sub(w.now)+l.service, func() {
		o := w.broker.produce(a.Identity, batch)
		if cutOff {
			l.later(allowed-l.service, func() { done(refusal(kerr.RequestTimedOut)) })
			return
		}
		l.later(l.roundTrip, func() {
			l.queue = delivery.Queue{Moved: w.now, Throttled: w.now.Add(throttle), Waiting: true}
			done(o)
		})
	})
}

// On a cluster that works, no rule and no client's time-out leads to a dropped record, a dead letter or a final error.
func TestSimWorkingClusterTakesEveryRecord(t *testing.T) {
	for seed := range seeds.Chosen(t, 200).All() {
		s := newScenario(t)
		w := s.w
		w.rand = rand.New(rand.NewPCG(seed, 2))
		link := &slowLink{
			scenario:  s,
			roundTrip: w.upTo(pick(w, 40*time.Millisecond, time.Second, 25*time.Second)),
			service:   w.upTo(pick(w, time.Millisecond, 100*time.Millisecond, 2*time.Second)),
			throttle:  pick(w, 0, time.Second, 40*time.Second),
		}
		s.send = link.send
		rule := w.newRule()
		timeout := pick(w, 0, 100*time.Millisecond, 2*time.Second, 30*time.Second) // 0 is acks=0
		if rule.OnExhausted.Fails() {
			timeout = 0 // any other client would be told to try again
		}
		idempotent, pause := timeout > 0 && w.oneIn(2), pick(w, time.Millisecond, 50*time.Millisecond, time.Second)

		var want []int
		for i := range 20 + w.rand.IntN(150) {
			b := s.batch(0, sound)
			if idempotent {
				b.Stamp(7, 0, int32(i))
			}
			s.submitWithin(b, rule, timeout, func(o delivery.Outcome) {
				if o.Kind != delivery.Delivered || o.Offset >= 0 && o.Offset != int64(i) {
					w.fail("record %d was answered with %+v", i, o)
				}
			})
			want = append(want, i)
			w.pass(w.upTo(pause))
		}
		w.pass(3 * time.Hour)
		if s.checkLog(want...); t.Failed() || len(w.store.entries) > 0 {
			t.Fatalf("seed %d: %d entries are left; %+v, time-out %v, %+v", seed, len(w.store.entries), *link, timeout, rule)
		}
	}
}

// submitWithin submits as a client with this time-out does, or under acks=0 if it is 0.
func (s *scenario) submitWithin(b wire.Batch, rule *policy.Rule, timeout time.Duration, answer func(delivery.Outcome)) {
	now := s.w.now
	submission := &delivery.Submission{Batch: b, Rule: rule, Acks: -1, Arrived: now, LeaveBy: delivery.Never, RespondBy: delivery.Never, Unheard: true, Callback: answer}
	if timeout > 0 {
		submission.LeaveBy, submission.RespondBy, submission.Unheard = now.Add(timeout*4/5), now.Add(max(timeout, time.Second)), false
	}
	s.owner.Submit(submission)
}

func ignore(delivery.Outcome) {}

// The cluster never stands still, so the last batch waits longer than the deadline through no failure.
func TestBatchesThatOnlyWaitTheirTurnAreNotStored(t *testing.T) {
	for name, link := range map[string]slowLink{"slow": {service: 300 * time.Millisecond}, "throttled": {throttle: 20 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			link.scenario, s.send = s, link.send
			var want []int
			for i := range 100 {
				b := s.batch(0, sound)
				b.Stamp(7, 0, int32(i))
				s.submitWithin(b, s.w.rule, time.Hour, ignore)
				want = append(want, i)
			}
			s.w.pass(time.Hour)
			if s.checkLog(want...); s.w.store.commits > 0 {
				t.Errorf("%d commits were made, want none", s.w.store.commits)
			}
		})
	}
}

func TestWaitingBatchesAreMergedAndABadRecordFailsNoOther(t *testing.T) {
	s := newScenario(t)
	s.send = (&slowLink{scenario: s, roundTrip: 40 * time.Millisecond}).send
	answers := make([]delivery.Outcome, 1000)
	const bad = 990
	var want []int
	for i := range answers {
		flaw := malformed
		if i != bad {
			flaw, want = sound, append(want, i)
		}
		s.submitWithin(s.batch(0, flaw), s.w.rule, time.Minute, func(o delivery.Outcome) { answers[i] = o })
		if i == 899 {
			s.w.pass(time.Second)
			if batches := len(s.w.broker.log); batches > 5 || s.w.broker.end != 900 {
				t.Errorf("%d records went in %d batches, want 900 in a few", s.w.broker.end, batches)
			}
		}
	}
	s.w.pass(time.Minute)
	s.checkLog(want...)
	for offset, i := range want {
		if answers[i].Kind != delivery.Delivered || answers[i].Offset != int64(offset) {
			t.Fatalf("record %d was answered with %+v, want offset %d", i, answers[i], offset)
		}
	}
	if answers[bad].Code != kerr.InvalidRecord.Code || s.w.store.commits > 0 {
		t.Errorf("the bad record was answered with %+v, after %d commits", answers[bad], s.w.store.commits)
	}
}

func TestSilenceIsAnOutageOnlyOnceClientsWouldGiveUp(t *testing.T) {
	s := newScenario(t)
	rule := s.w.rule
	rule.OnExhausted, rule.Retry.Deadline = policy.DeadLetter, time.Second
	s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
		s.later(a.Timeout, func() { done(refusal(kerr.RequestTimedOut)) })
	}
	first := s.submit(s.batch(0, sound), rule)
	s.w.pass(20 * time.Second)
	second := s.submit(s.batch(0, sound), rule)
	s.w.pass(100 * time.Millisecond)
	if first.Kind != delivery.Delivered || second.Kind != delivery.Delivered || s.w.records[1].dead {
		t.Fatalf("answered %+v and %+v; want both in the outbox, the second at once", *first, *second)
	}
	s.w.pass(2 * time.Minute)
	s.submit(s.batch(0, sound), rule)
	s.w.pass(100 * time.Millisecond)
	if !s.w.records[2].dead {
		t.Error("after two minutes of silence, a batch does not go to on_exhausted")
	}
}

func TestPolicyViolationIsAThrottleUnlessItLasts(t *testing.T) {
	s := newScenario(t)
	s.w.broker.outage = violating
	answer := s.submit(s.batch(0, sound), s.w.rule)
	s.w.pass(5 * time.Second)
	s.w.broker.outage = up
	s.w.pass(time.Minute)
	if answer.Offset != 0 || s.w.store.commits > 0 {
		t.Errorf("after a throttle: answered %+v, with %d commits", *answer, s.w.store.commits)
	}

	s.w.broker.outage = violating
	answer = s.submit(s.batch(0, sound), s.w.rule)
	s.w.pass(time.Minute)
	if answer.Kind != delivery.Unacceptable || !answer.Violation() || s.w.store.commits > 0 {
		t.Errorf("after a refusal: answered %+v, with %d commits", *answer, s.w.store.commits)
	}

	id := s.spool(s.batch(0, sound), false)
	s.owner.OutboxChanged(false)
	for _, want := range []store.State{store.Outbox, store.Dead} {
		if s.w.pass(4 * time.Minute); s.w.store.entries[id].State != want {
			t.Errorf("the spooled batch is in state %v, want %v", s.w.store.entries[id].State, want)
		}
	}
}

// Under acks=0 an error is a loss, since the client never hears of it.
func TestUnheardBatchesAreHeldRatherThanFailed(t *testing.T) {
	for _, action := range []policy.Action{policy.RetryLater, policy.Spool, policy.DeadLetter} {
		s := newScenario(t)
		s.w.rule.OnExhausted, s.w.store.full, s.w.broker.outage = action, true, gone
		for range 3 {
			s.submitWithin(s.batch(0, sound), s.w.rule, 0, ignore)
		}
		s.w.pass(10 * time.Minute)
		s.w.store.full, s.w.broker.outage = false, up
		s.w.pass(time.Minute)
		s.w.sidecar = s.simSidecar
		s.w.replay(true)
		s.w.pass(time.Minute)
		s.checkLog(0, 1, 2)
	}
}

// Its client sends it again, so a copy that stayed in the lane would be a duplicate.
func TestOverdueBatchThatWasNotSentIsWithdrawn(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted = policy.RetryLater
	s.send = (&slowLink{scenario: s, roundTrip: 2 * time.Second}).send
	var answers [3]delivery.Outcome
	for i, timeout := range []time.Duration{time.Minute, time.Second, time.Minute} {
		s.submitWithin(s.batch(0, sound), s.w.rule, timeout, func(o delivery.Outcome) { answers[i] = o })
	}
	s.w.pass(time.Minute)
	if s.checkLog(0, 2); !answers[1].Kind.Retriable() || answers[2].Offset != 1 {
		t.Errorf("answered %+v", answers)
	}
}

func TestSpoolEndsUnderAProducerThatIsFasterThanTheCluster(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted, s.w.broker.outage = policy.Spool, gone
	s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
		if s.w.broker.outage == gone {
			s.later(time.Millisecond, func() { done(delivery.NotSent("refused")) })
			return
		}
		batch := slices.Clone(a.Batch)
		batch.Stamp(a.Identity.Producer.ID, a.Identity.Producer.Epoch, a.Identity.Sequence)
		outcome := s.w.broker.produce(a.Identity, batch)
		s.later(time.Second, func() { done(outcome) })
	}
	var send func()
	send = func() {
		record := wire.Record{Timestamp: s.w.now.UnixMilli(), Key: make([]byte, 64<<10), Value: []byte("0")}
		s.submitWithin(wire.NewBatch(wire.CodecNone, []wire.Record{record}), s.w.rule, 30*time.Second, func(delivery.Outcome) {
			s.w.after(5*time.Millisecond, send)
		})
	}
	s.batch(0, sound)
	send()
	for s.w.store.backlog().Bytes < 12<<20 && s.w.breach == "" {
		s.w.pass(100 * time.Millisecond)
	}
	s.w.broker.outage = up
	s.w.pass(time.Minute)
	if left := s.w.store.backlog().Bytes; left > 0 || s.w.breach != "" {
		t.Errorf("%d bytes are still spooled %s", left, s.w.breach)
	}
}

func TestBreakerClosesWithoutTraffic(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted, s.w.broker.outage = policy.DeadLetter, gone
	s.submit(s.batch(0, sound), s.w.rule)
	if s.w.pass(time.Minute); s.breaker != Open {
		t.Fatalf("in the outage the breaker is in state %d", s.breaker)
	}
	s.w.broker.outage = up
	if s.w.pass(3 * time.Second); s.breaker != Closed || s.owner.Trouble() != "" {
		t.Errorf("after it, the breaker is in state %d, and the trouble is %q", s.breaker, s.owner.Trouble())
	}
}

// A resend from before the lane's first batch goes straight to the broker, and must still be answered.
func TestOldResendIsAnsweredAlthoughTheBrokerIsSilent(t *testing.T) {
	s := newScenario(t)
	old, current := s.batch(0, sound), s.batch(0, sound)
	old.Stamp(7, 0, 4)
	current.Stamp(7, 0, 5)
	s.submit(current, s.w.rule)
	s.w.pass(time.Second)

	s.send = func(delivery.Attempt, func(delivery.Outcome)) {}
	answer := s.submit(old, s.w.rule)
	if s.owner.Idle() {
		t.Error("the owner could be forgotten while a client waits")
	}
	if s.w.pass(time.Minute); !answer.Kind.Retriable() {
		t.Errorf("answered %+v, want a retriable error", *answer)
	}
}

// The retry goes to another connection, which knows nothing of the time that the batches have waited.
func TestOneFailureAfterALongWaitSpendsNoBudget(t *testing.T) {
	for _, wait := range []string{"throttled", "behind other partitions"} {
		s := newScenario(t)
		s.w.rule.OnExhausted = policy.DeadLetter
		over := s.w.now.Add(3 * s.w.rule.Retry.Deadline)
		var move func()
		move = func() {
			if s.queue = (delivery.Queue{Throttled: over, Waiting: true}); wait != "throttled" {
				s.queue = delivery.Queue{Moved: s.w.now, Waiting: true}
			}
			if s.w.now.Add(time.Second).Before(over) {
				s.later(time.Second, move)
			}
		}
		move()
		s.send = func(_ delivery.Attempt, done func(delivery.Outcome)) {
			s.send = nil
			s.later(over.Sub(s.w.now), func() {
				done(delivery.TryAgain("connection lost"))
				s.queue = delivery.Queue{}
			})
		}
		for range 3 {
			s.submitWithin(s.batch(0, sound), s.w.rule, 0, ignore)
		}
		s.w.pass(time.Minute)
		s.checkLog(0, 1, 2)
	}
}

// A client such as librdkafka waits for longer than its request's time-out, and would send the batch again after an error.
func TestBatchThatAFrozenBrokerHoldsIsNotFailedAtItsTimeOut(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted = policy.RetryLater
	thaw := s.w.now.Add(40 * time.Second)
	s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
		if frozen := thaw.Sub(s.w.now); frozen > a.Timeout {
			s.later(a.Timeout, func() { done(refusal(kerr.RequestTimedOut)) })
		} else {
			s.later(frozen, func() { s.simSidecar.Send(a, done) })
		}
	}
	var response delivery.Outcome
	s.submitWithin(s.batch(0, sound), s.w.rule, 30*time.Second, func(o delivery.Outcome) { response = o })
	s.w.pass(time.Minute)
	if s.checkLog(0); response.Kind != delivery.Delivered {
		t.Errorf("the response is %+v", response)
	}
}

package partition

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/policy"
)

// The partition refuses acks=all for a minute, some of it after the append, and a few responses are lost.
func TestAnUpgradedBatchGoesToTheLeaderAloneRatherThanNowhere(t *testing.T) {
	for seed := range uint64(60) {
		s := newScenario(t)
		w := s.w
		w.rand = rand.New(rand.NewPCG(seed, 3))
		w.rule.OnExhausted = pick(w, policy.RetryLater, policy.Reject, policy.Drop, policy.Spool)
		began, healed := w.now, w.now.Add(time.Minute)
		s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
			switch short := w.now.Before(healed); {
			case a.Acks == 1 && (w.rule.OnExhausted == policy.Spool || w.now.Sub(began) < w.rule.Retry.Deadline || w.now.Sub(healed) > 5*time.Second):
				w.fail("acks=1 is used after %v under %s", w.now.Sub(began), w.rule.OnExhausted)
			case a.Acks == 1 && w.rule.OnExhausted == policy.RetryLater && w.oneIn(10):
				s.loseResponse(a, done)
			case a.Acks == 1 || !short:
				s.simSidecar.Send(a, done)
			case w.oneIn(4):
				s.simSidecar.Send(a, func(delivery.Outcome) { done(refusal(kerr.NotEnoughReplicasAfterAppend)) })
			default:
				s.later(w.upTo(40*time.Millisecond), func() { done(refusal(kerr.NotEnoughReplicas)) })
			}
		}
		var want []int
		for len(want) == 0 || w.now.Before(healed.Add(20*time.Second)) {
			want = append(want, len(want))
			s.submitUpgraded()
			w.pass(w.upTo(2 * time.Second))
			late := len(want) - int(w.broker.end)
			if w.rule.OnExhausted != policy.Spool && w.now.Sub(began) > 25*time.Second && late > 10 {
				t.Fatalf("seed %d: %d records wait under %s", seed, late, w.rule.OnExhausted)
			}
		}
		w.pass(time.Minute)
		if s.checkLog(want...); t.Failed() {
			t.Fatalf("seed %d, under %s", seed, w.rule.OnExhausted)
		}
	}
}

func (s *scenario) submitUpgraded() {
	s.owner.Submit(&delivery.Submission{
		Batch: s.batch(0, sound), Rule: s.w.rule, Acks: -1, Upgraded: true, Unheard: true,
		Arrived: s.w.now, LeaveBy: delivery.Never, RespondBy: delivery.Never, Callback: ignore,
	})
}

func TestAStopDoesNotWaitForReplicasWithWhatItWouldLose(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted = policy.RetryLater
	s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
		if a.Acks == 1 {
			s.simSidecar.Send(a, done)
			return
		}
		s.later(time.Millisecond, func() { done(refusal(kerr.NotEnoughReplicas)) })
	}
	for range 3 {
		s.submitUpgraded()
	}
	s.w.pass(time.Second)
	for range 10 {
		s.owner.Hurry()
		s.w.pass(10 * time.Millisecond)
	}
	s.checkLog(0, 1, 2)
}

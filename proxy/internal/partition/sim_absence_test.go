package partition

import (
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Absence tells the owner of the end of one, as the engine does. A scripted outage that gives no start is not known of.
func (s *simSidecar) Absence() delivery.Absence {
	b := s.w.broker
	if !b.unreachable() || b.outageSince.IsZero() {
		return delivery.Absence{}
	}
	if !s.awaitsLeader {
		s.awaitsLeader = true
		s.awaitLeader()
	}
	return delivery.Absence{Since: b.outageSince, Silent: b.outage != gone}
}

func (s *simSidecar) awaitLeader() {
	s.later(200*time.Millisecond, func() {
		if s.w.broker.unreachable() {
			s.awaitLeader()
			return
		}
		s.awaitsLeader = false
		s.owner.LeaderReturned()
	})
}

func TestALeaderThatIsGoneCostsOneDeadlineInAll(t *testing.T) {
	for name, c := range map[string]struct {
		outage     outage
		gone, wait time.Duration
		want       store.State
	}{
		"refusing for a deadline":   {gone, 8 * time.Second, 0, store.Dead},
		"refusing for part of one":  {gone, 5 * time.Second, 3 * time.Second, store.Dead},
		"silent, which may be slow": {silent, 8 * time.Second, 0, store.Outbox},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			s.w.rule.OnExhausted = policy.DeadLetter
			s.w.broker.outage, s.w.broker.outageSince = c.outage, s.w.now.Add(-c.gone)
			response := s.submit(s.batch(0, sound), s.w.rule)
			if c.wait > 0 {
				s.w.pass(c.wait - time.Millisecond)
				if response.Kind != delivery.None {
					t.Fatalf("before the deadline the response is %+v", *response)
				}
			}
			s.w.pass(100 * time.Millisecond)
			if response.Kind != delivery.Delivered || len(s.w.store.entries) != 1 {
				t.Fatalf("the response is %+v, with %d entries stored", *response, len(s.w.store.entries))
			}
			for _, e := range s.w.store.entries {
				if e.State != c.want {
					t.Errorf("the entry's state is %v, want %v", e.State, c.want)
				}
			}
		})
	}
}

func TestALeaderThatReturnsEndsEveryPause(t *testing.T) {
	for _, inOutbox := range []bool{false, true} {
		for _, lasts := range []time.Duration{3500 * time.Millisecond, 4500 * time.Millisecond, 20 * time.Second} {
			s := newScenario(t)
			s.w.broker.outage, s.w.broker.outageSince = gone, s.w.now
			if inOutbox {
				s.spool(s.batch(0, sound), false)
				s.owner.OutboxChanged(false)
			} else {
				s.submit(s.batch(0, sound), s.w.rule)
			}
			s.w.pass(lasts)
			s.w.broker.outage = up
			s.w.pass(300 * time.Millisecond)
			s.checkLog(0)
		}
	}
}

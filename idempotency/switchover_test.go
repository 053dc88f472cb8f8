package idempotency

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

func TestOneClustersWantOfReplicasLowersNoAcksOnTheOther(t *testing.T) {
	h, rule := newHeldHost(), policy.DefaultRule("team")
	rule.OnExhausted = policy.Drop
	lane := NewStamped(h, store.OutboxKey{})
	submit := func() {
		s := h.submission(h.newBatch(0, 1, 0), rule, func(delivery.Outcome) {})
		s.Upgraded, s.Unheard, s.LeaveBy, s.RespondBy = true, true, delivery.Never, delivery.Never
		lane.Submit(s)
	}
	submit()
	take(&h.producers, 0)(store.Producer{ID: 512}, delivery.Success(0))
	for range 2 {
		take(&h.attempts, 0).done(delivery.Failure(kerr.NotEnoughReplicas.Code, "too few"))
		if len(h.attempts) == 0 {
			h.now = h.now.Add(rule.Retry.Deadline + time.Second)
			lane.Step()
		}
	}
	last := take(&h.attempts, 0)
	if last.Acks != 1 {
		t.Fatalf("the last resort has acks=%d", last.Acks)
	}
	last.done(delivery.Success(0))

	lane.Switched()
	submit()
	if acks := take(&h.attempts, 0).Acks; acks != -1 {
		t.Errorf("the first batch after a switch has acks=%d", acks)
	}
}

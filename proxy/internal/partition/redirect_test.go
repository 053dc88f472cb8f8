package partition

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/policy"
)

// redirect turns so many attempts away, as a broker does that names another leader.
func (s *scenario) redirect(attempts int) (left *int) {
	s.send = func(_ delivery.Attempt, done func(delivery.Outcome)) {
		attempts--
		if attempts == 0 {
			s.send = nil
		}
		o := delivery.Response(kerr.NotLeaderForPartition.Code, "another broker leads")
		o.Redirected = true
		s.w.after(time.Millisecond, func() { done(o) })
	}
	return &attempts
}

func TestANewLeaderIsTriedSoonAndCostsNoAttempt(t *testing.T) {
	s := newScenario(t)
	s.w.rule.OnExhausted, s.w.rule.Retry.Attempts = policy.DeadLetter, 1
	s.redirect(2)
	response := s.submit(s.batch(0, sound), s.w.rule)
	s.w.pass(s.w.rule.Retry.Backoff / 2)
	if response.Kind != delivery.Delivered || response.Offset != 0 {
		t.Errorf("got %+v, want offset 0", *response)
	}
	s.checkLog(0)
}

func TestRedirectsWithoutEndSlowDownAndMeetTheDeadline(t *testing.T) {
	const many = 1000
	s := newScenario(t)
	left := s.redirect(many)
	response := s.submit(s.batch(0, sound), s.w.rule)
	retry := s.w.rule.Retry
	s.w.pass(retry.Deadline + 100*time.Millisecond)
	if attempts := many - *left; response.Offset != delivery.NoOffset || attempts > 2*int(retry.Deadline/retry.Backoff) {
		t.Errorf("got %+v after %d attempts, want it stored", *response, attempts)
	}
}

package partition

import (
	"errors"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// registryAway is true for a third of the time, in the worlds that have a schema registry.
func (w *world) registryAway() bool {
	return w.registry && !w.healed && w.now.Sub(simStart)/(700*time.Millisecond)%3 == 1
}

// leaveUnchecked does to a batch what admission does while the registry is away.
func (w *world) leaveUnchecked(s *delivery.Submission) {
	if w.registryAway() && !w.dedupe && !s.Rule.OnExhausted.Fails() {
		s.Unchecked, s.Refusal, s.Invalid = "the registry is away", nil, nil
	}
}

func (s *simSidecar) Check(entries []store.Entry, _ time.Time, done func([][]delivery.Fault, error)) {
	w := s.w
	s.later(w.upTo(50*time.Millisecond), func() {
		var faults [][]delivery.Fault
		for _, e := range entries {
			if w.registryAway() || w.percent(20) {
				w.reached["check without a verdict"]++
				done(faults, errors.New("the registry is away"))
				return
			}
			var found []delivery.Fault
			for i, number := range numbersOf(e.Batch) {
				if w.records[number].flaw == unlawful {
					w.reached["found invalid in the outbox"]++
					found = append(found, delivery.Fault{Index: i, Message: [...]string{"unlawful", "forbidden"}[number%2]})
				}
			}
			faults = append(faults, found)
		}
		done(faults, nil)
	})
}

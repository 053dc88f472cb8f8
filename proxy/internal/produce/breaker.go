package produce

import (
	"errors"

	"github.com/sony/gobreaker/v2"

	"github.com/weirmq/weir/proxy/internal/partition"
)

const breakerClosed = "closed"

var errAttemptFailed = errors.New("the attempt failed")

// breaker is a partition's circuit breaker. Half-open, it lets a batch try only once
// a probe has reached the leader, so that clients do not pay for finding out. The
// host's lock guards it.
type breaker struct {
	host *host
	// circuit exists from the first failure to the next success, which may come from the outbox at any time.
	circuit          *gobreaker.TwoStepCircuitBreaker[struct{}]
	probing, reached bool
}

func (b *breaker) State() partition.BreakerState {
	switch {
	case b.circuit == nil:
		return partition.Closed
	case b.reached:
		return partition.Trial
	}
	return partition.Open
}

func (b *breaker) name() string {
	return [...]string{partition.Closed: breakerClosed, partition.Trial: "half_open", partition.Open: "open"}[b.State()]
}

func (b *breaker) Report(success bool) {
	h := b.host
	if success {
		b.circuit, b.reached = nil, false
		h.engine.log.Info("partition's breaker closed", "topic", h.partition.Topic, "partition", h.partition.Index)
		return
	}
	if b.circuit == nil {
		b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
			Timeout: probeEvery / 2, // the next round of probes comes as long after that, on average
			// The owner reports no failure until a batch has used its whole budget.
			ReadyToTrip: func(gobreaker.Counts) bool { return true },
		})
		h.engine.metrics.opened.Inc()
		h.engine.log.Warn("partition's breaker opened: batches go straight to on_exhausted",
			"topic", h.partition.Topic, "partition", h.partition.Index, "error", h.owner.Trouble())
	}
	if done, err := b.circuit.Allow(); err == nil {
		done(errAttemptFailed)
	}
	b.reached = false
	h.setWatched(true)
}

// mayTry reports whether the breaker is open, and has been for long enough since the last failure.
func (b *breaker) mayTry() bool {
	return b.circuit != nil && b.circuit.State() == gobreaker.StateHalfOpen
}

func (b *breaker) wantsProbe() bool { return b.mayTry() && !b.probing && !b.reached }

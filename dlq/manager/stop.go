package manager

import (
	"context"
	"fmt"
	"time"

	"github.com/weirmq/weir/dlq"
)

// stopPatience is how long a replay or a purge that ends early spends on each step of finding out how far it came.
const stopPatience = 2 * time.Second

// Why records are left by a replay or a purge that ends early.
const (
	notReached = "not reached before it ended; run it again"
	onTheirWay = "on their way when it ended, and delivered by themselves"
)

// outlive returns a context that ends a while after ctx does.
func outlive(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return longer, func() {
		forget()
		cancel()
	}
}

// leaveUnreached counts as left those of the pending records that have no cause yet.
func leaveUnreached(p *dlq.Progress, pending int64) {
	leave(p, "", notReached, max(pending-p.Left, 0))
}

// endEarly makes the figures of a stopped or failed replay true, and returns its outcome.
// What has been moved is still delivered, so it waits a little for that.
func (r *replayer) endEarly(ctx context.Context, f dlq.Filter) string {
	waiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
	defer cancel()
	r.options.Timeout = 2 * stopPatience // nothing is taken back now
	_ = r.shrinkWindow(waiting, 0)       // what is left in the window is counted below
	var inOutbox int64
	for _, a := range r.window {
		leave(&r.Progress, a.topic, onTheirWay, a.waiting)
		inOutbox += a.waiting
	}

	pending := r.Total - r.Done - r.Purged
	counting, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopPatience)
	defer cancel()
	if stats, err := r.manager.Stats(counting, f); err == nil { // a rival replay or a purge may have taken some
		pending = min(pending, stats.Total.Records-stats.Total.Delayed)
	}
	leaveUnreached(&r.Progress, pending)

	outcome := describeOutcome(&r.Progress, "replayed")
	if inOutbox > 0 {
		outcome += fmt.Sprintf(", of which %d were on their way", inOutbox)
	}
	return outcome
}

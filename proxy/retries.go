package proxy

import (
	"context"

	"github.com/weirmq/weir/proxy/internal/poison"
	"github.com/weirmq/weir/proxy/internal/retry"
)

// startRetries fires the timers of consumers' retries and of share groups' copies.
// A tool that stands in for a stopped sidecar leaves them alone.
func (s *Sidecar) startRetries(ctx context.Context) {
	inUse := func() bool { return poison.SetsTimers(s.reloader.Policies().Load()) }
	timers := retry.NewTimers(retry.Options{Store: s.store, InUse: inUse, Wake: s.server.Wake, GiveUp: s.server.GiveUp, Logger: s.log, Metrics: s.registry})
	s.work(ctx, timers.Run)
}

package proxy

import (
	"context"

	"github.com/weirmq/weir/proxy/internal/retry"
)

// startRetries fires the timers of consumers' retries. A tool that stands in for a stopped sidecar leaves them alone.
func (s *Sidecar) startRetries(ctx context.Context) {
	inUse := func() bool { return s.reloader.Policies().Load().Retries() }
	timers := retry.NewTimers(retry.Options{Store: s.store, InUse: inUse, Wake: s.server.Wake, Logger: s.log, Metrics: s.registry})
	s.work(ctx, timers.Run)
}

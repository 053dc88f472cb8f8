package proxy

import (
	"context"
	"os"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const (
	// drainTimeout, after the default grace, still fits the 30 s that Kubernetes allows by default.
	drainTimeout = 8 * time.Second
	// The grace period ends early once no client has been connected for this long. In a
	// pod the service is stopping too, and may yet connect for a last flush.
	quietTime      = 100 * time.Millisecond
	quietTimeInPod = 5 * time.Second
)

func inKubernetes() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// Shutdown goes on serving until the clients have left, for at most shutdown_grace, and then does as [Sidecar.Close].
func (s *Sidecar) Shutdown() {
	s.log.Info("shutting down once clients have left, or the grace period is over", "shutdown_grace", s.cfg.ShutdownGrace)
	quiet := quietTime
	if inKubernetes() {
		quiet = quietTimeInPod
	}
	grace, cancel := context.WithTimeout(context.Background(), s.cfg.ShutdownGrace)
	defer cancel()
	s.server.Linger(grace, quiet)
	s.Close()
}

// Close reads no more requests. It delivers or stores those in flight, drains the outboxes for up to 8 s, and stops.
// Whatever was acknowledged and not delivered stays in the store for the next start.
func (s *Sidecar) Close() {
	s.stopping.Do(func() {
		s.drain()
		s.logLeftovers()
		s.close()
	})
}

func (s *Sidecar) drain() {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	if err := s.server.Drain(ctx); err != nil {
		s.log.Warn("not everything could be delivered before stopping", "error", err)
	}
}

func (s *Sidecar) logLeftovers() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	groups, err := s.store.Groups(ctx)
	if err != nil {
		s.log.Warn("stopped; cannot tell what is left in the store", "error", err)
		return
	}
	records := map[store.State]int64{}
	for _, group := range groups {
		records[group.State] += group.Records
	}
	if records[store.Outbox]+records[store.Dead]+records[store.Delayed] == 0 {
		s.log.Info("stopped; nothing is left in the store")
		return
	}
	s.log.Warn("stopped; records are left in the store", "outbox", records[store.Outbox], "dead_letters", records[store.Dead], "delayed", records[store.Delayed])
}

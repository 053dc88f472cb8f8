package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const (
	// drainTimeout, after the default grace, still fits the 30 s that Kubernetes allows by default.
	drainTimeout = 8 * time.Second
	// The grace period ends early once no client has been connected for this long. In a
	// pod the service is stopping too, and may yet connect for a last flush.
	quietTime      = 100 * time.Millisecond
	quietTimeInPod = 5 * time.Second
)

// ErrInterrupted, as the cause of a run's end, skips the grace period: somebody is waiting at a terminal.
var ErrInterrupted = errors.New("interrupted")

func inKubernetes() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// checkDurability refuses to acknowledge records into a store that dies with the pod.
func checkDurability(cfg *config.Config, set *policy.Set) error {
	rule := set.FirstRule((*policy.Rule).TakesCustody)
	if rule == nil || cfg.Store.Redis != nil || cfg.Store.Persistent {
		return nil
	}
	return fmt.Errorf("%s: this rule stores records, which would be lost with this Kubernetes pod; "+
		"set store.redis, or put data_dir on a volume that outlives the pod and set store.persistent: true", rule.Source())
}

// shutDown is called once ended has ended.
func (s *sidecar) shutDown(ended context.Context) {
	ctx := context.WithoutCancel(ended)
	if !errors.Is(context.Cause(ended), ErrInterrupted) {
		s.log.Info("shutting down once clients have left, or the grace period is over", "shutdown_grace", s.cfg.ShutdownGrace)
		quiet := quietTime
		if inKubernetes() {
			quiet = quietTimeInPod
		}
		grace, cancel := context.WithTimeout(ctx, s.cfg.ShutdownGrace)
		defer cancel()
		s.proxy.Linger(grace, quiet)
	}
	drain, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	if err := s.proxy.Drain(drain); err != nil {
		s.log.Warn("not everything could be delivered before stopping", "error", err)
	}
	s.logLeftovers(ctx)
}

func (s *sidecar) logLeftovers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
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
	if records[store.Outbox]+records[store.Dead] == 0 {
		s.log.Info("stopped; nothing is left in the store")
		return
	}
	s.log.Warn("stopped; records are left in the store", "outbox", records[store.Outbox], "dead_letters", records[store.Dead])
}

package proxy

import (
	"context"
	"path/filepath"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// checkFormatForPrincipals refuses a namespace that cannot hold a principal's lanes.
func (s *Sidecar) checkFormatForPrincipals(ctx context.Context) error {
	if !s.cfg.Upstream.PerPrincipal() {
		return nil
	}
	return s.requireFormat2(ctx, "upstream.sasl.as_client and upstream.credentials", "run with upstream.shared_credential: true in their place")
}

// openPrincipals needs the cluster open. Unless remembering, the principals save nothing of it.
func (s *Sidecar) openPrincipals(remembering bool) {
	options := principal.Options{
		Cluster: s.cluster, Credentials: s.security.upstream, Clients: s.security.clients, Values: s.store, Logger: s.log, Metrics: s.registry,
	}
	options.Standby, options.StandbyCredentials = s.standby, s.security.standby
	if remembering {
		options.Memory = s.principalMemory
	}
	s.principals = principal.New(options)
	s.atEnd(s.principals.Close)
	s.store.SetPrincipals(s.principals.CanPresent)
	s.replays = manager.NewReplayGuard(s.store, s.replayClusterOf(""))
	if s.principals.PerPrincipal() {
		s.replays.PerPrincipal(s.replayClusterOf)
		if rule := s.reloader.Policies().Load().FirstRule(func(r *policy.Rule) bool { return r.OnDenied == policy.DeadLetter }); rule != nil {
			s.log.Warn("clients act as themselves, so a denied write is rejected even under on_denied: dead_letter", "team", rule.Team)
		}
	}
}

// awaitedPrincipals goes by the outboxes: a principal is still known for a while after another sidecar has delivered its records.
func (s *Sidecar) awaitedPrincipals() float64 {
	awaited := map[string]bool{}
	for _, p := range s.server.Status() {
		if p.Backlog.Entries == 0 && !p.Backlog.Behind {
			continue
		}
		cluster, release := s.principals.Hold(p.Principal)
		if cluster.MissingCredential() != nil {
			awaited[p.Principal] = true
		}
		release()
	}
	return float64(len(awaited))
}

func (s *Sidecar) replayClusterOf(name string) manager.Cluster {
	return replayCluster{s.principals, name}
}

func (s *Sidecar) principalMemory(side standby.Side, id string) (dir string, shared upstream.Shared) {
	dir, name := s.cfg.DataDir, "cluster:"
	if side == standby.Standby {
		dir, name = filepath.Join(dir, "standby"), "standby:"
	}
	if s.cfg.Store.Redis != nil {
		shared = storedValue{s.store, name + id}
	}
	return filepath.Join(dir, "principals", id), shared
}

package proxy

import (
	"cmp"
	"context"
	"net"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/policy/report"
	"github.com/weirmq/weir/proxy/internal/admin"
)

// serveAdmin is the last step of a start, so whoever gets a response from /readyz finds the sidecar serving.
// It stays ready whatever becomes of the cluster, and during the grace period, or its service would go down with it.
func (s *Sidecar) serveAdmin(ctx context.Context) error {
	records := s.newDLQManager("")
	s.registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "weir_principals_awaited", Help: "Principals whose stored records wait for a credential."}, s.awaitedPrincipals))
	probes := httpapi.Options{Ready: func() error { return nil }, Logger: s.log}
	s.build().Register(s.registry)
	metrics := prometheus.Gatherers{s.registry, s.serverMetrics}
	api, err := admin.New(admin.Options{
		Options: probes, Access: s.cfg.AdminAccess, DLQ: records, Policies: s.reloader.Policies(), Metrics: metrics,
		Status: s.status,
	})
	if err != nil {
		return &ConfigError{err}
	}
	api.HandlePolicy(&report.Service{Build: s.build(), Reloader: s.reloader, Cluster: activeCluster{s}, Traffic: s.server.Traffic})
	api.HandleFailures(s.server.ReportFailure)
	api.HandleStoreFormat(s.store)
	api.HandleStoreKeys(s.store)
	api.HandleFailover(s.newFailover(ctx, records))
	if own := s.options.OwnBrokers; own != nil {
		for pattern, handler := range own.Routes {
			needs := admin.Operator
			if strings.HasPrefix(pattern, "GET ") {
				needs = admin.Reader
			}
			api.Handle(pattern, needs, handler)
		}
	}
	s.work(ctx, records.Run)
	if s.standby != nil {
		s.work(ctx, func(ctx context.Context) { s.settleDoubts(ctx, records) })
	}
	s.serveHTTP(api.Server, s.admin)
	if s.metrics != nil {
		s.serveHTTP(httpapi.NewProbes(probes, metrics), s.metrics)
	}
	return nil
}

func (s *Sidecar) build() httpapi.Build {
	return httpapi.Build{Release: cmp.Or(s.options.Release, "devel"), Commit: cmp.Or(s.options.Commit, "unknown")}
}

func (s *Sidecar) serveHTTP(server *httpapi.Server, listener net.Listener) {
	go func() {
		if err := server.Serve(listener); err != nil {
			s.log.Error("no longer serving HTTP", "address", listener.Addr().String(), "error", err)
		}
	}()
	s.atEnd(server.Close)
}

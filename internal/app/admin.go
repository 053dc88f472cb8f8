package app

import (
	"context"
	"net"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/internal/admin"
	"github.com/weirmq/weir/internal/policyapi"
)

// serveAdmin is the last step of a start, so whoever gets an answer from /readyz finds the sidecar serving.
// It stays ready whatever becomes of the cluster, and during the grace period, or its service would go down with it.
func (s *sidecar) serveAdmin(ctx context.Context) error {
	desk := s.newDesk()
	started := time.Now()
	options := admin.Options{
		Access: s.cfg.AdminAccess, Desk: desk, Metrics: prometheus.Gatherers{s.registry, s.proxyMetrics}, Logger: s.log,
		Ready:  func() error { return nil },
		Status: func() admin.Status { return s.status(started) },
	}
	server, err := admin.New(options)
	if err != nil {
		return &ConfigError{err}
	}
	policies := &policyapi.Service{Reloader: s.reloader, Cluster: s.cluster, Traffic: s.proxy.Traffic}
	for path, handler := range policies.Handlers() {
		server.Handle("GET "+path, admin.Reader, handler)
	}
	server.HandleFailures(s.proxy.ReportFailure)
	if s.addRoutes != nil {
		s.addRoutes(server)
	}
	s.work(ctx, desk.Run)
	s.serveHTTP(server, s.admin)
	if s.metrics != nil {
		s.serveHTTP(admin.NewProbes(options), s.metrics)
	}
	return nil
}

func (s *sidecar) serveHTTP(server *admin.Server, listener net.Listener) {
	go func() {
		if err := server.Serve(listener); err != nil {
			s.log.Error("no longer serving HTTP", "address", listener.Addr().String(), "error", err)
		}
	}()
	s.atEnd(server.Close)
}

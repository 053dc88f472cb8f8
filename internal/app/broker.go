package app

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weirmq/weir/broker"
	"github.com/weirmq/weir/internal/sock"
)

// RunBroker runs a broker until ctx ends, and then hands its leadership over. With a metricsAddr it serves
// /metrics, /healthz and /readyz there, also while the broker waits for its cluster.
func RunBroker(ctx context.Context, cfg broker.Config, metricsAddr string) error {
	var ready atomic.Bool
	if metricsAddr != "" {
		registry := newRegistry()
		cfg.Metrics = registry
		listener, err := sock.Listen(ctx, metricsAddr, "--metrics")
		if err != nil {
			return err
		}
		server := &http.Server{
			Handler: brokerProbes(registry, &ready), MaxHeaderBytes: 16 << 10,
			ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		}
		go func() { _ = server.Serve(listener) }() // it returns when the server is closed
		defer server.Close()
	}

	b, err := broker.Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return err
	}
	ready.Store(true)
	select {
	case err = <-b.Failed():
	case <-ctx.Done():
	}
	ready.Store(false)
	if err := b.HandOver(context.WithoutCancel(ctx)); err != nil {
		cfg.Logger.Warn("stopping without handing leadership over", "error", err)
	}
	if closeErr := b.Close(); err == nil {
		err = closeErr
	}
	return err
}

func brokerProbes(metrics prometheus.Gatherer, ready *atomic.Bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready.Load() {
			http.Error(w, "the broker has not joined its cluster, or is stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}

package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/sock"
)

var errNotServing = errors.New("the broker has not joined its cluster, or is stopping")

// Run runs a broker until ctx ends, and then hands its leadership over. With a metricsAddr it serves
// /metrics, /healthz, /readyz, /readyz/in-sync and /may-stop there, also while the broker waits for its cluster.
func Run(ctx context.Context, cfg Config, metricsAddr string) error {
	var serving atomic.Pointer[Broker]
	if metricsAddr != "" {
		registry := httpapi.NewRegistry()
		cfg.Metrics = registry
		listener, err := sock.Listen(ctx, metricsAddr, "--metrics")
		if err != nil {
			return err
		}
		server := httpapi.NewProbes(httpapi.Options{Logger: cfg.Logger, Ready: func() error {
			if serving.Load() == nil {
				return errNotServing
			}
			return nil
		}}, registry)
		server.Mux.HandleFunc("GET /readyz/in-sync", func(w http.ResponseWriter, r *http.Request) { respondInSync(w, r, serving.Load()) })
		server.Mux.HandleFunc("GET /may-stop", func(w http.ResponseWriter, _ *http.Request) { respondMayStop(w, serving.Load()) })
		go func() { _ = server.Serve(listener) }() // it returns when the server is closed
		defer server.Close()
	}

	b, err := Start(ctx, cfg)
	if err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return err
	}
	serving.Store(b)
	select {
	case err = <-b.Failed():
	case <-ctx.Done():
	}
	serving.Store(nil)
	if err := b.HandOver(context.WithoutCancel(ctx)); err != nil {
		b.log.Warn("stopping without handing leadership over", "error", err)
	}
	if closeErr := b.Close(); err == nil {
		err = closeErr
	}
	return err
}

// respondInSync tells a rolling update whether it may stop the next broker. b is nil while none serves.
func respondInSync(w http.ResponseWriter, r *http.Request, b *Broker) {
	err := errNotServing
	if b != nil {
		err = b.node.InSync(r.Context())
	}
	respondToProbe(w, err)
}

// respondMayStop tells whoever is about to stop this broker whether to wait for the others. b is nil while none serves.
func respondMayStop(w http.ResponseWriter, b *Broker) {
	var err error
	if b != nil {
		err = b.node.MayStop()
	}
	respondToProbe(w, err)
}

func respondToProbe(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}

// Package injector is the process that the Helm chart runs beside the brokers. It serves the admission webhook, and keeps
// in place what pods need: the chart's Secrets, each namespace's files and users, and the list of sidecars for the console.
//
// It works in passes, each of which compares the cluster with what follows from the root Secret and the pods that exist. A pass
// can be cut short or run twice, so replicas need no leader. Pods that run do not depend on it.
package injector

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/cmd/weir/internal/inject"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/sock"
)

const (
	passInterval = 5 * time.Second
	// webhookName sorts before Istio's, and webhooks are called in that order. So Istio sees the sidecar and its annotations.
	webhookName = "inject-weir"
)

// Config is what the chart passes on the command line.
type Config struct {
	// Namespace is the chart's.
	Namespace string
	// Listen is the webhook's address, and Metrics that of /metrics if it is not "".
	Listen, Metrics string
	// Namespaces are globs for those that get sidecars. Without any, only the chart's Secrets are kept.
	Namespaces []string
	Sidecar    inject.Options
	// Policies names the ConfigMap, and SharedSecret a Secret if any, that each namespace gets a copy of.
	Policies, SharedSecret string
	// Brokers and Redis say whether the chart runs them, and so whether namespaces get users there.
	Brokers, Redis bool
	Logger         *slog.Logger
}

// Check refuses a configuration that could not work.
func (c *Config) Check() error {
	for _, pattern := range c.Namespaces {
		if _, err := path.Match(pattern, ""); err != nil {
			return fmt.Errorf("--namespaces has %q: %w", pattern, err)
		}
	}
	return c.Sidecar.Check()
}

func (c *Config) checkNamespace(namespace string) error {
	for _, pattern := range c.Namespaces {
		if matches, _ := path.Match(pattern, namespace); matches { // Check has seen the pattern
			return nil
		}
	}
	return fmt.Errorf("the namespace %s gets no sidecars; add it to the chart's injection.namespaces, or take the label %s off", namespace, inject.Label)
}

type injector struct {
	Config
	api *api
	// certificate is the webhook's; nil until the API server has been told to trust it.
	certificate atomic.Pointer[tls.Certificate]
	written     memory
	metrics     metrics
	// redisRun differs for each start of Redis, which may have lost its users with its volume.
	redisRun string
	// unattended are the records of the stores that had no sidecar in the last pass.
	unattended map[string]int64
	// kafkaPasswords are those that this process has set, by user.
	kafkaPasswords map[string]string
}

// Run runs until ctx ends.
func Run(ctx context.Context, cfg Config) error {
	a, err := newAPI()
	if err != nil {
		return err
	}
	listener, err := sock.Listen(ctx, cfg.Listen, "--listen")
	if err != nil {
		return err
	}
	defer listener.Close()
	registry := httpapi.NewRegistry()
	in := &injector{Config: cfg, api: a, written: memory{writes: map[string]write{}}, metrics: newMetrics(registry), kafkaPasswords: map[string]string{}}
	if cfg.Metrics != "" {
		scrapes, err := sock.Listen(ctx, cfg.Metrics, "--metrics")
		if err != nil {
			return err
		}
		server := httpapi.NewProbes(httpapi.Options{Logger: cfg.Logger, Ready: func() error { return nil }}, registry)
		go func() { _ = server.Serve(scrapes) }() // it returns when the server is closed
		defer server.Close()
	}
	webhook := httpapi.NewServer(httpapi.Options{
		Logger: cfg.Logger, Ready: func() error { return nil }, // no handshake succeeds before it is
		TLS: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return in.certificate.Load(), nil }},
	})
	webhook.Mux.Handle("POST /inject", inject.Webhook{Options: cfg.Sidecar, CheckNamespace: cfg.checkNamespace})

	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() {
		in.repeatPasses(ctx)
		webhook.Close()
	})
	return webhook.Serve(listener)
}

// repeatPasses logs an error when it changes, and when it is over.
func (in *injector) repeatPasses(ctx context.Context) {
	last := ""
	for {
		err := in.pass(ctx)
		if err == nil {
			in.metrics.passSuccessful.Set(1)
		} else {
			in.metrics.passSuccessful.Set(0)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && err.Error() != last:
			last = err.Error()
			in.Logger.Error("not everything is in place; trying again", "error", err)
		case err == nil && last != "":
			last = ""
			in.Logger.Info("everything is in place")
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(passInterval):
		}
	}
}

func (in *injector) pass(ctx context.Context) error {
	r, err := in.loadRoot(ctx)
	if err != nil {
		return err
	}
	var problems []error
	for name, data := range r.chartSecrets(in.Namespace) {
		problems = append(problems, once(&in.written, secretPath(in.Namespace, name), data, func() error {
			return in.api.applySecret(ctx, in.Namespace, name, data)
		}))
	}
	if len(in.Namespaces) > 0 {
		if err := in.trustWebhook(ctx, r); err != nil {
			return err
		}
	}
	pair := r.issue("weir-injector", []string{serviceHost("weir-injector", in.Namespace)}, server)
	in.certificate.Store(new(must(tls.X509KeyPair(pair.certificate, pair.key))))
	if len(in.Namespaces) > 0 {
		problems = append(problems, in.serveFleet(ctx, r), in.watchRedis(ctx, r))
	}
	return errors.Join(problems...)
}

// trustWebhook sets the webhook's caBundle. The chart leaves that field out, so an upgrade leaves it alone.
func (in *injector) trustWebhook(ctx context.Context, r *root) error {
	const path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/" + webhookName
	type configuration struct {
		Webhooks []struct{ ClientConfig struct{ CABundle []byte } }
	}
	present, err := get[configuration](ctx, in.api, path)
	if err != nil || len(present.Webhooks) > 0 && string(present.Webhooks[0].ClientConfig.CABundle) == string(r.authorities) {
		return err
	}
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value []byte `json:"value"`
	}
	patch := []operation{{"add", "/webhooks/0/clientConfig/caBundle", r.authorities}}
	return send(ctx, in.api, http.MethodPatch, path+"?fieldManager=weir-injector", "application/json-patch+json", patch)
}

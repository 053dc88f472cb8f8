// Package dev runs brokers and a sidecar in front of them in one process, for weir dev and for Go tests.
// Everything that it exports is for outside programs.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/proxy"
)

// MaxBrokers is the most brokers in one process.
const MaxBrokers = 9

// Options describe a Stack. Dir or Config is required.
type Options struct {
	// Dir holds the records and the brokers' ports, also across restarts.
	Dir string
	// Brokers is by default as many as the folder was made with, or three.
	Brokers int
	// Policies is a team's file, or a folder of them. By default a rule with the defaults covers every topic.
	Policies string
	// Config is the sidecar's, except for its upstream section; Dir and Policies override it. By default the ports are free ones on loopback.
	Config *config.Config
	// Logger, Reload, Release and Commit are those of [proxy.Options].
	Logger          *slog.Logger
	Reload          <-chan os.Signal
	Release, Commit string
}

// Stack is brokers and their sidecar.
type Stack struct {
	sidecar *proxy.Sidecar
	cluster *cluster

	stopBrokers context.CancelFunc // nil until they have started
	ended       chan struct{}
	failure     error // of the brokers; set before ended is closed
}

// Start returns once the brokers and the sidecar serve. ctx bounds the start alone.
func Start(ctx context.Context, options Options) (*Stack, error) {
	cfg, err := options.config()
	if err != nil {
		return nil, err
	}
	log := cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	s := &Stack{ended: make(chan struct{})}
	own := &proxy.OwnBrokers{Routes: s.routes(), Start: func(ctx context.Context, metrics prometheus.Registerer) ([]string, error) {
		return s.startBrokers(ctx, filepath.Join(cfg.DataDir, "brokers"), options.Brokers, options.Release, log, metrics)
	}}
	s.sidecar, err = proxy.Start(ctx, cfg, proxy.Options{Logger: log, Reload: options.Reload, OwnBrokers: own, Release: options.Release, Commit: options.Commit})
	if err != nil {
		return nil, errors.Join(err, s.closeBrokers())
	}
	log.Info("point Kafka clients at "+s.Addr(), "brokers", len(s.cluster.addresses()))
	return s, nil
}

func (o Options) config() (*config.Config, error) {
	if o.Brokers < 0 || o.Brokers > MaxBrokers {
		return nil, fmt.Errorf("dev: Options.Brokers is %d, and must be from 1 to %d", o.Brokers, MaxBrokers)
	}
	cfg := config.Default()
	cfg.Listen, cfg.Admin, cfg.DataDir = "127.0.0.1:0", "127.0.0.1:0", ""
	if o.Config != nil {
		*cfg = *o.Config
	}
	cfg.DataDir, cfg.Policies = cmp.Or(o.Dir, cfg.DataDir), cmp.Or(o.Policies, cfg.Policies)
	if cfg.DataDir == "" {
		return nil, errors.New("dev: set Options.Dir to a folder for the data, such as t.TempDir()")
	}
	return cfg, nil
}

func (s *Stack) startBrokers(ctx context.Context, dir string, count int, release string, log *slog.Logger, metrics prometheus.Registerer) (_ []string, err error) {
	s.cluster, err = planCluster(dir, count, release, log, metrics)
	if err != nil {
		return nil, err
	}
	if err := s.cluster.start(ctx); err != nil {
		return nil, err
	}
	ctx, s.stopBrokers = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(s.ended)
		s.failure = s.cluster.supervise(ctx)
	}()
	return s.cluster.addresses(), nil
}

// Addr is the sidecar's bootstrap address.
func (s *Stack) Addr() string { return s.sidecar.Addr() }

// AdminAddr is the address of the sidecar's admin API and console.
func (s *Stack) AdminAddr() string { return s.sidecar.AdminAddr() }

// Done is closed once the brokers have stopped for good. If that is a failure, [Stack.Close] returns it.
func (s *Stack) Done() <-chan struct{} { return s.ended }

// Shutdown is [Stack.Close] after the sidecar's grace period: see [proxy.Sidecar.Shutdown].
func (s *Stack) Shutdown() error {
	s.sidecar.Shutdown()
	return s.closeBrokers()
}

// Close stops the sidecar, which drains into the brokers, and then the brokers.
func (s *Stack) Close() error {
	s.sidecar.Close()
	return s.closeBrokers()
}

func (s *Stack) closeBrokers() error {
	if s.stopBrokers == nil {
		return nil
	}
	s.stopBrokers()
	<-s.ended
	return s.failure
}

// Package dev runs brokers and a sidecar in front of them in one process, for weir dev and for Go tests, and injects faults.
// Stacks share nothing, so any number can run side by side. Everything that it exports is for outside programs.
package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy"
)

// MaxBrokers is the most brokers in one stack.
const MaxBrokers = 9

// Options describe a Stack. Dir or Config is required.
type Options struct {
	// Dir holds the records and the brokers' ports, also across restarts.
	Dir string
	// Brokers is by default as many as BrokerPorts has, or as the folder was made with, or three.
	Brokers int
	// BrokerPorts fixes each broker's port on 127.0.0.1. By default they are free ones.
	BrokerPorts []int
	// NoSidecar leaves the sidecar out, so that clients meet the brokers and their faults directly. Of Config, only DataDir,
	// Admin and Listen then count. Listen is the first broker's address, unless there are BrokerPorts.
	NoSidecar bool
	// Policies is a team's file, or a folder of them. By default a rule with the defaults covers every topic.
	Policies string
	// Config is the sidecar's, except for its upstream section; Dir and Policies override it. By default the ports are free ones on loopback.
	Config *config.Config
	// Logger, Reload, Release and Commit are those of [proxy.Options].
	Logger          *slog.Logger
	Reload          <-chan os.Signal
	Release, Commit string
}

// Stack is brokers and their sidecar. It is safe for concurrent use.
type Stack struct {
	sidecar         *proxy.Sidecar // nil: left out
	cluster         *cluster
	addr, adminAddr string
	// Without a sidecar, the stack holds the admin address and the folder itself.
	release func()
}

// Start returns once the brokers and the sidecar serve. ctx bounds the start alone.
func Start(ctx context.Context, options Options) (*Stack, error) {
	cfg, err := options.config()
	if err != nil {
		return nil, &proxy.ConfigError{Err: err}
	}
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	s := &Stack{release: func() {}}
	start := s.startWithSidecar
	if options.NoSidecar {
		start = s.startWithoutSidecar
	}
	if err := start(ctx, cfg, options); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	options.Logger.Info("point Kafka clients at "+s.Addr(), "brokers", len(s.cluster.nodes))
	return s, nil
}

func (o Options) config() (*config.Config, error) {
	cfg := config.Default()
	cfg.Listen, cfg.Admin, cfg.DataDir = anyPort, anyPort, ""
	if o.Config != nil {
		*cfg = *o.Config
	}
	cfg.DataDir, cfg.Policies = cmp.Or(o.Dir, cfg.DataDir), cmp.Or(o.Policies, cfg.Policies)
	ports := slices.Compact(slices.Sorted(slices.Values(o.BrokerPorts)))
	switch count := cmp.Or(o.Brokers, len(o.BrokerPorts)); {
	case count < 0 || count > MaxBrokers:
		return nil, fmt.Errorf("dev: the number of brokers is %d, and must be from 1 to %d", count, MaxBrokers)
	case len(ports) > 0 && (len(ports) != count || len(o.BrokerPorts) != count || ports[0] < 1 || ports[count-1] > 65535):
		return nil, fmt.Errorf("dev: the brokers' ports are %v; give each of the %d brokers its own, from 1 to 65535", o.BrokerPorts, count)
	case cfg.DataDir == "":
		return nil, errors.New("dev: set Options.Dir to a folder for the data, such as t.TempDir()")
	case o.NoSidecar && cfg.Policies != "":
		return nil, errors.New("dev: only a sidecar enforces policies; leave them out, or keep the sidecar")
	case o.NoSidecar && (!onLoopback(cfg.Listen) || !onLoopback(cfg.Admin)):
		return nil, errors.New("dev: without a sidecar nothing authenticates, so --listen and --admin must be on 127.0.0.1")
	}
	return cfg, nil
}

func onLoopback(addr string) bool {
	host, _, err := net.SplitHostPort(addr)
	return err == nil && sock.IsLoopback(host)
}

func (s *Stack) startBrokers(ctx context.Context, cfg *config.Config, o Options, metrics prometheus.Registerer) (err error) {
	var fixed []string
	for _, port := range o.BrokerPorts {
		fixed = append(fixed, net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	}
	if o.NoSidecar && fixed == nil && cfg.Listen != anyPort {
		fixed = []string{cfg.Listen}
	}
	s.cluster, err = startCluster(ctx, filepath.Join(cfg.DataDir, "brokers"), o, fixed, metrics)
	return err
}

func (s *Stack) startWithSidecar(ctx context.Context, cfg *config.Config, o Options) (err error) {
	own := &proxy.OwnBrokers{Routes: s.routes(), Start: func(ctx context.Context, metrics prometheus.Registerer) ([]string, error) {
		if err := s.startBrokers(ctx, cfg, o, metrics); err != nil {
			return nil, err
		}
		return s.BrokerAddrs(), nil
	}}
	s.sidecar, err = proxy.Start(ctx, cfg, proxy.Options{Logger: o.Logger, Reload: o.Reload, OwnBrokers: own, Release: o.Release, Commit: o.Commit})
	if err == nil {
		s.addr, s.adminAddr = s.sidecar.Addr(), s.sidecar.AdminAddr()
	}
	return err
}

func (s *Stack) startWithoutSidecar(ctx context.Context, cfg *config.Config, o Options) error {
	lock, err := fsutil.LockDir(cfg.DataDir)
	if err != nil {
		return err
	}
	listener, err := sock.Listen(ctx, cfg.Admin, "--admin")
	if err != nil {
		return errors.Join(err, lock.Close())
	}
	metrics := httpapi.NewRegistry()
	admin := s.newOwnAdmin(metrics, o.Logger)
	s.release = sync.OnceFunc(func() {
		admin.Close()
		_ = listener.Close()
		_ = lock.Close()
	})
	if err := s.startBrokers(ctx, cfg, o, metrics); err != nil {
		return err
	}
	go func() { _ = admin.Serve(listener) }() // it returns when the server is closed
	s.addr, s.adminAddr = s.BrokerAddrs()[0], listener.Addr().String()
	return nil
}

// Addr is the sidecar's bootstrap address, or without a sidecar the first broker's.
func (s *Stack) Addr() string { return s.addr }

// BrokerAddrs are the brokers' own addresses, that of broker 1 first. Faults apply there too.
func (s *Stack) BrokerAddrs() []string { return s.cluster.addresses() }

// AdminAddr is the address of the admin API and console. Without a sidecar it serves only faults and metrics.
func (s *Stack) AdminAddr() string { return s.adminAddr }

// Done is closed once the brokers have stopped for good. If that is a failure, [Stack.Close] returns it.
func (s *Stack) Done() <-chan struct{} { return s.cluster.ended }

// Shutdown is [Stack.Close] after the sidecar's grace period: see [proxy.Sidecar.Shutdown].
func (s *Stack) Shutdown() error {
	if s.sidecar != nil {
		s.sidecar.Shutdown()
	}
	return s.Close()
}

// Close removes the injected faults, stops the sidecar, which drains into the brokers, and then stops the brokers.
func (s *Stack) Close() error {
	defer s.release()
	if s.cluster == nil {
		return nil
	}
	s.cluster.faults.clear()
	if s.sidecar != nil {
		s.sidecar.Close()
	}
	return s.cluster.close()
}

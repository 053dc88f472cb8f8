package proxy

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/internal/store/encrypted"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/reload"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/server"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// ConfigError reports a configuration that cannot work, as opposed to a failure to start.
type ConfigError struct{ Err error }

func (e *ConfigError) Error() string { return e.Err.Error() }
func (e *ConfigError) Unwrap() error { return e.Err }

// Options are what a sidecar takes beside its configuration. All may be left out.
type Options struct {
	Logger *slog.Logger
	// Reload makes the sidecar read its policy again at once. It notices changed files by itself too.
	Reload <-chan os.Signal
	// OwnBrokers replaces the configuration's upstream section.
	OwnBrokers *OwnBrokers
	// Release and Commit name the program in the admin API and in a metric.
	Release, Commit string
}

// OwnBrokers are brokers in the sidecar's own process. Without policies, a rule with the defaults covers all their topics.
type OwnBrokers struct {
	// Start is called once the sidecar has its folder and ports, and returns the brokers' addresses.
	Start func(ctx context.Context, metrics prometheus.Registerer) ([]string, error)
	// Routes are added to the admin API, by their patterns. Those with GET take the reader's role, and others the operator's.
	Routes map[string]http.HandlerFunc
}

// Sidecar is a running sidecar. Its parts are filled in as it starts.
type Sidecar struct {
	options  Options
	cfg      *config.Config
	log      *slog.Logger
	registry *prometheus.Registry
	// serverMetrics stands apart, since gathering it costs the store nothing.
	serverMetrics *prometheus.Registry
	undo          []func() // run in reverse at the end
	stopping      sync.Once
	began         time.Time

	// What weir dev does differently.
	fallback *policy.Set
	guard    func(*policy.Set) error
	// replacedBrokers is upstream.brokers as the configuration had it.
	replacedBrokers []string

	clients, admin, metrics net.Listener // metrics may be nil
	security                security
	reloader                *reload.Reloader
	store                   *encrypted.Store
	cluster                 *upstream.Cluster      // the primary
	standby                 *standby.Switch        // nil without upstream.standby
	inDoubt                 atomic.Int64           // records that a switch has left so
	storeID                 atomic.Pointer[string] // set before inDoubt
	principals              *principal.Registry
	schemas                 *schema.Registry // nil: none
	replays                 *manager.ReplayGuard
	server                  *server.Server
}

// Start starts a sidecar, and returns once it serves clients. It does not wait for the cluster.
// ctx bounds the start alone: [Sidecar.Shutdown] or [Sidecar.Close] ends the sidecar.
func Start(ctx context.Context, cfg *config.Config, options Options) (*Sidecar, error) {
	s := newSidecar(cfg, cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))
	s.options = options
	if err := s.start(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// Addr is the bootstrap address for Kafka clients.
func (s *Sidecar) Addr() string { return s.clients.Addr().String() }

// AdminAddr is the address of the admin API and console.
func (s *Sidecar) AdminAddr() string { return s.admin.Addr().String() }

func newSidecar(cfg *config.Config, log *slog.Logger) *Sidecar {
	return &Sidecar{cfg: new(*cfg), log: log, began: time.Now(), registry: httpapi.NewRegistry(), serverMetrics: prometheus.NewRegistry()}
}

func (s *Sidecar) atEnd(f func()) { s.undo = append(s.undo, f) }

func (s *Sidecar) closeAtEnd(c io.Closer) { s.atEnd(func() { _ = c.Close() }) }

// work runs f in the background until the end. It outlasts ctx, since clients are served during the grace period.
func (s *Sidecar) work(ctx context.Context, f func(context.Context)) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	s.atEnd(func() {
		stop()
		running.Wait()
	})
}

func (s *Sidecar) close() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
}

// claim takes the folder and the ports before anything else starts or logs, so that a clash is the only
// thing said. Early connections wait in the listeners' queues. The names are those of the settings to change.
func (s *Sidecar) claim(ctx context.Context, listenName, adminName string) error {
	lock, err := fsutil.LockDir(s.cfg.DataDir)
	if err != nil {
		return err
	}
	s.closeAtEnd(lock)
	// The store opens before these files are read, and must not write to a newer release's folder.
	if err := cmp.Or(checkClusterFormats(ctx, s.cfg), server.CheckFormat(s.cfg.DataDir), reload.CheckFormat(s.cfg.DataDir)); err != nil {
		return err
	}
	for _, l := range []struct {
		to         *net.Listener
		addr, name string
	}{{&s.clients, s.cfg.Listen, listenName}, {&s.admin, s.cfg.Admin, adminName}, {&s.metrics, s.cfg.Metrics, "metrics"}} {
		if l.addr == "" {
			continue
		}
		*l.to, err = sock.Listen(ctx, l.addr, l.name)
		if err != nil {
			return err
		}
		s.closeAtEnd(*l.to)
	}
	return nil
}

// prepare claims the folder and the ports, and starts the sidecar's own brokers if it has any.
func (s *Sidecar) prepare(ctx context.Context) error {
	own := s.options.OwnBrokers
	if own == nil {
		s.guard = func(set *policy.Set) error { return cmp.Or(CheckDurability(s.cfg, set), CheckSchemas(s.cfg, set)) }
		return s.claim(ctx, "listen", "admin")
	}
	if err := s.claim(ctx, "--listen", "--admin"); err != nil {
		return err
	}
	addrs, err := own.Start(ctx, s.registry)
	if err != nil {
		return err
	}
	s.guard = func(set *policy.Set) error { return CheckSchemas(s.cfg, set) }
	s.fallback = policy.Everything(policy.DefaultRule("dev"))
	return s.useDevBrokers(ctx, addrs)
}

func (s *Sidecar) start(ctx context.Context) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	if err := s.startServer(ctx); err != nil {
		return err
	}
	s.startRetries(ctx)
	if err := s.serveAdmin(ctx); err != nil {
		return err
	}
	s.log.Info("the sidecar is ready", "listen", s.clients.Addr().String(), "admin", s.admin.Addr().String(), "data_dir", s.cfg.DataDir)
	return nil
}

func (s *Sidecar) startServer(ctx context.Context) (err error) {
	s.security, err = loadSecurity(s.cfg, s.log)
	if err != nil {
		return &ConfigError{err}
	}
	s.reloader, err = reload.New(reload.Options{
		Path: s.cfg.Policies, Team: s.cfg.Team, DataDir: s.cfg.DataDir, Fallback: s.fallback, Accept: s.guard,
		Logger: s.log, Metrics: s.registry,
	})
	if err != nil {
		return &ConfigError{err}
	}
	if err := s.openSchemas(true); err != nil {
		return err
	}

	if err := s.openStore(ctx, asOwner); err != nil {
		return err
	}
	s.work(ctx, s.store.Run)

	if err := s.checkFormatForPrincipals(ctx); err != nil {
		return err
	}
	s.cluster, err = s.openCluster(ctx)
	if err != nil {
		return err
	}
	s.atEnd(s.cluster.Close)
	if err := s.openStandby(ctx, true); err != nil {
		return err
	}
	s.reloader.Keep()
	s.work(ctx, func(ctx context.Context) { s.reloader.Run(ctx, s.options.Reload) })
	s.openPrincipals(true)
	s.work(ctx, s.principals.Run)

	announcer := announce.New(announce.Options{
		Store: s.store, Policies: s.reloader.Policies(), KeyFile: filepath.Join(s.cfg.DataDir, "webhook.key"), Logger: s.log, Metrics: s.registry,
	})
	s.server, err = server.New(server.Options{
		Config: s.cfg, Listener: s.clients, Cluster: s.cluster, Store: s.store, Announcer: announcer, Policies: s.reloader.Policies(),
		Standby: s.standby, OnHeld: s.announceHeld, Schemas: s.schemas, StoreLasts: storeLasts(s.cfg),
		Principals: s.principals, Replays: s.replays, TLS: s.security.tls, SASL: s.security.sasl, Logger: s.log, Metrics: s.serverMetrics,
	})
	if err != nil {
		return err
	}
	s.atEnd(s.server.Close)
	s.work(ctx, func(ctx context.Context) { announcer.Run(ctx, s.server.Wake) })
	if s.standby != nil {
		s.startFailover()
	}
	return nil
}

// Package redis is the shared store: one Redis server, a Sentinel group or a Cluster, used by every sidecar of a namespace.
//
// Each change is one Lua script, so it is atomic. A sidecar's outboxes are its own for as long as it holds a lease, whose
// token fences its commits; when the lease runs out, another sidecar adopts them. The layout is in format.go.
package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sony/gobreaker/v2"

	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
)

// Options configure a Store.
type Options struct {
	// Dir keeps the sidecar's name, so that after a restart it has its outboxes back at once. The caller has locked it.
	// Without one the Store is a tool's: it takes no lease and adopts nothing, and what it puts into an outbox is adopted
	// by the next sidecar that renews its lease.
	Dir     string
	Logger  *slog.Logger
	Metrics prometheus.Registerer

	timeout time.Duration // for one exchange, before its size is allowed for
}

// ErrUnsuitable marks a fault of configuration, here or in Redis, that waiting will not cure.
var ErrUnsuitable = errors.New("cannot be used")

var errClosed = errors.New("the store is closed")

// Store is a store.Store in Redis.
type Store struct {
	cfg     Settings
	keys    []string
	server  *server
	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	log     *slog.Logger
	metrics metrics
	timeout time.Duration
	isTool  bool

	durability atomic.Pointer[durability] // nil until Redis has been reached
	sawReplica atomic.Bool
	// lastFormat is the namespace's as last seen, or else the newest. A namespace that is empty gets it, so one that loses
	// its data in the middle of a rolling upgrade does not shut the older sidecars out.
	lastFormat atomic.Int64
	lease      lease
	moves      chan struct{}

	order         order
	spools        *spools // nil for a tool
	spoolsRefresh sync.Mutex

	session     string // names this process's rounds of commits
	rounds      int64  // the number of the latest; it belongs to commitRounds
	requests    chan *request
	unconfirmed unconfirmed
	kept        keptPayloads
	// stalled is closed while a round's outcome is unknown, and then replaced.
	stalled atomic.Pointer[chan struct{}]

	ctx     context.Context // ends when the Store is closed
	workers sync.WaitGroup
	close   func() error
}

var _ store.Store = (*Store)(nil)

// Open connects to cfg.Redis. It refuses a server that would lose data or that refuses the credentials, with an error that
// wraps ErrUnsuitable. A sidecar's Store also opens while Redis is away: its methods fail until Moves signals.
func Open(ctx context.Context, cfg Settings, opts Options) (*Store, error) {
	server, err := newServer(cfg.Redis, opts.Logger)
	if err != nil {
		return nil, fmt.Errorf("store.redis %w: %w", ErrUnsuitable, err)
	}
	s := &Store{
		cfg: cfg, keys: namespaceKeys(cfg.Namespace), server: server,
		log:     logx.Limited(cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)).With("redis", server.name, "namespace", cfg.Namespace)),
		timeout: cmp.Or(opts.timeout, 5*time.Second), isTool: opts.Dir == "",
		moves: make(chan struct{}, 1), session: rand.Text(), requests: make(chan *request),
	}
	s.lastFormat.Store(store.NewestFormat)
	s.stalled.Store(new(make(chan struct{})))
	s.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     500 * time.Millisecond,
		MaxRequests: 16,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.ConsecutiveFailures >= 3 },
	})
	s.metrics = newMetrics(opts.Metrics, s)
	server.askSentinels(ctx)
	if err := s.connect(ctx, opts.Dir); err != nil {
		_ = server.close()
		return nil, err
	}

	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(context.Background())
	s.workers.Go(s.commitRounds)
	if cfg.Redis.SentinelMaster != "" {
		s.workers.Go(func() { server.watchSentinels(s.ctx) })
	}
	if !s.isTool {
		s.workers.Go(s.keepLease)
		s.workers.Go(s.watchSpoolsAhead)
	}
	s.close = sync.OnceValue(func() error {
		cancel()
		s.releaseLease()
		err := server.close() // which also ends the exchanges that the workers wait for
		s.workers.Wait()
		return err
	})
	return s, nil
}

func (s *Store) connect(ctx context.Context, dir string) error {
	if dir == "" {
		s.lease.grant.Store(&grant{owner: toolOwner})
		_, err := s.Format(ctx)
		if err == nil {
			err = s.inspect(ctx)
		}
		return err
	}
	owner, err := loadOwner(dir)
	if err != nil {
		return err
	}
	s.lease.grant.Store(&grant{owner: owner})
	s.lease.next = &grant{owner: owner, token: newToken()}
	s.lease.dir = dir
	if err := s.openSpools(ctx, dir, owner); err != nil {
		return err
	}

	err = s.inspect(ctx)
	if err == nil {
		if risk := s.Refusal(); errors.Is(risk, ErrUnsuitable) {
			return risk
		}
		err = s.renewLease(ctx)
	}
	if errors.Is(err, ErrUnsuitable) || errors.Is(err, store.ErrNewerFormat) {
		return err
	}
	s.recordContact(err)
	s.logRefusal()
	if format := s.lastFormat.Load(); format < store.NewestFormat {
		s.log.Info("the namespace keeps its older format; once all its sidecars run this release, run 'weir store upgrade'", "format", format)
	}
	return nil
}

// Close gives up the lease, so that another sidecar adopts what is left at once.
func (s *Store) Close() error { return s.close() }

// guarded runs one exchange behind the breaker, which turns a Redis that is down into quick errors.
func (s *Store) guarded(ctx context.Context, exchange func() error) error {
	done, err := s.breaker.Allow()
	if err != nil {
		return fmt.Errorf("redis at %s is unavailable: %w", s.server.name, err)
	}
	err = exchange()
	if ctx.Err() != nil {
		done(nil) // the caller gave up, which says nothing about Redis
	} else {
		done(err)
	}
	return err
}

// Get implements store.Values.
func (s *Store) Get(ctx context.Context, name string) ([]byte, error) {
	reply, err := s.read(ctx, "value", name)
	if err != nil || reply[0] == "" {
		return nil, err
	}
	if err := checkRecord("value", reply[0], 1); err != nil {
		return nil, err
	}
	return []byte(reply[0][1:]), nil
}

// Put implements store.Values.
func (s *Store) Put(ctx context.Context, name string, value []byte) error {
	return s.submit(ctx, change{Tx: new(store.Tx), values: []store.Note{{Key: name, Body: value}}})
}

// Erase implements store.Letters. A commit has taken deleted records out of Redis's keys, and Redis's files are its own.
func (s *Store) Erase(context.Context) (kept string, err error) {
	return "Redis keeps purged records in its append-only file until BGREWRITEAOF has run, and in its snapshot until BGSAVE has; " +
		"run both on the primary and on each replica, and mind their backups", nil
}

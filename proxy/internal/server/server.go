// Package server is the clients' side of the sidecar. It keeps a port for each broker, reads each connection's requests
// (conn.go), and passes them through an ordered list of steps. Start at steps.go, which has that list.
package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
	"github.com/weirmq/weir/proxy/internal/admission"
	"github.com/weirmq/weir/proxy/internal/announce"
	"github.com/weirmq/weir/proxy/internal/poison"
	"github.com/weirmq/weir/proxy/internal/position"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/produce"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const lingerPoll = 20 * time.Millisecond

// Options are a Server's parts. The caller closes Cluster, Principals and Store, after the Server.
type Options struct {
	Config     *config.Config
	Listener   net.Listener      // TCP, on Config.Listen; nil: no clients, and only the outboxes are sent
	Cluster    *upstream.Cluster // the primary
	Standby    *standby.Switch   // nil: none
	Principals *principal.Registry
	Store      store.Store
	StoreLasts bool // it outlives this sidecar's pod, if there is one
	Announcer  *announce.Announcer
	Policies   *policy.Holder
	Replays    *manager.ReplayGuard
	Schemas    *schema.Registry // nil: none
	Logger     *slog.Logger

	TLS     *tls.Config           // nil: plaintext
	SASL    *auth.Server          // nil: no SASL
	Metrics prometheus.Registerer // nil: none
	// OnHeld, unless it is nil, is called once for each consumer that is held after a switch.
	OnHeld func(position.Held)
}

// Server serves Kafka clients.
type Server struct {
	opts    Options
	log     *slog.Logger
	noisy   *slog.Logger // for what clients can trigger at will
	metrics *metrics
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc

	gate   *admission.Gate
	engine *produce.Engine
	poison *poison.Watcher
	budget *wire.Budget
	paths  paths

	consumers *consumers // nil without a standby

	host      string // that clients are told; "": the one they reached
	bootstrap net.Listener
	twin      net.Listener // the bootstrap port in the other address family, or nil
	ports     ports
	origins   origins
	serving   chan struct{}
	stopping  chan struct{} // closed, under mu, once no more connections are taken

	mu         sync.Mutex
	conns      sock.ConnSet[*conn]
	everServed bool
	running    sync.WaitGroup
}

// New returns a Server that is serving. It does not wait for the cluster.
func New(opts Options) (*Server, error) {
	s := &Server{
		opts: opts, log: opts.Logger, noisy: logx.Limited(opts.Logger),
		budget:    wire.NewBudget(opts.Config.Limits.BufferedBytes),
		bootstrap: opts.Listener,
		origins:   origins{cluster: opts.Cluster, seeds: opts.Config.Upstream.Brokers, hosts: map[string]*hostAddresses{}},
		serving:   make(chan struct{}),
		stopping:  make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.metrics = newMetrics(opts.Metrics, s)
	s.gate = admission.New(admission.Options{
		Settings: func(principal, topic string) (upstream.Settings, error) {
			return s.clusterWith(principal, topic).TopicSettings(topic)
		},
		Compacted: func(principal, topic string) (bool, error) { return s.clusterWith(principal, topic).Compacted(topic) },
		Durable:   func() bool { return opts.StoreLasts && opts.Store.Refusal() == nil },
		Policies:  opts.Policies, Schemas: opts.Schemas, Context: s.ctx, Logger: opts.Logger, Metrics: opts.Metrics,
	})
	s.poison = poison.New(poison.Options{
		Principals: opts.Principals, Store: opts.Store, Announcer: opts.Announcer, Policies: opts.Policies,
		Logger: opts.Logger, Metrics: opts.Metrics,
	})
	err := s.listen()
	if err == nil {
		s.engine, err = produce.New(produce.Options{
			Cluster: opts.Cluster, Principals: opts.Principals, Store: opts.Store, Announcer: opts.Announcer, Gate: s.gate, Replays: opts.Replays,
			Standby: opts.Standby, Logger: opts.Logger, Metrics: opts.Metrics,
		})
	}
	if err != nil {
		s.cancel()
		s.closeListeners()
		return nil, err
	}
	if opts.Standby != nil && opts.Listener != nil {
		s.consumers = newConsumers(s)
		s.running.Go(func() { s.consumers.run(s.ctx) })
	}
	s.paths = newPaths(newSteps(s))
	s.running.Go(func() { s.poison.Run(s.ctx) })
	s.running.Go(s.hangUpForDeadBrokers)
	close(s.serving)
	return s, nil
}

// Traffic returns who has written what since the start, and the number of batches that the table had no room for.
func (s *Server) Traffic() (seen []guarantee.Traffic, unlisted int64) { return s.gate.Traffic() }

// Wake says that somebody else, such as a replay, has changed a partition's outbox.
func (s *Server) Wake(outbox store.OutboxKey) { s.engine.Wake(outbox) }

// ReportFailure stores a record that a service failed on. The ID is zero for a repeated report.
func (s *Server) ReportFailure(ctx context.Context, failure dlq.Failure) (dlq.RecordID, error) {
	if err := s.consumers.checkServed(failure); err != nil {
		return dlq.RecordID{}, err
	}
	return s.poison.Report(ctx, failure)
}

// GiveUp makes dead letters of the copies of share groups' records that are due.
func (s *Server) GiveUp(ctx context.Context, due []store.Meta) error {
	return s.poison.GiveUp(ctx, due)
}

// PartitionStatus describes a partition that is not simply healthy.
type PartitionStatus = produce.PartitionStatus

// Status lists the partitions that have a failure, a breaker that is not closed, waiting batches or an outbox.
func (s *Server) Status() []PartitionStatus { return s.engine.Status() }

// Linger goes on serving until ctx ends, or no client has been connected for quiet.
// New connections are still taken, since a last flush may need another broker's port.
func (s *Server) Linger(ctx context.Context, quiet time.Duration) {
	tick := time.NewTicker(lingerPoll)
	defer tick.Stop()
	for lastSeen := time.Now(); ; {
		s.mu.Lock()
		connected, everServed := s.conns.Len() > 0, s.everServed
		s.mu.Unlock()
		if connected {
			lastSeen = time.Now()
		} else if !everServed || time.Since(lastSeen) >= quiet {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}

func (s *Server) stopped() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

func (s *Server) stop() []*conn {
	s.closeListeners()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped() {
		close(s.stopping)
	}
	return slices.Collect(s.conns.All())
}

// Close ends every connection at once. What has had no response is the clients' to send again.
func (s *Server) Close() {
	s.cancel()
	for _, c := range s.stop() {
		_ = c.tcp.Close()
		c.responses.close()
	}
	s.budget.Close()
	s.running.Wait()
	s.engine.Close()
}

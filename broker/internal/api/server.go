// Package api serves the Kafka protocol for one broker. The table in table.go dispatches requests and yields
// the response to ApiVersions; each API has a file of its own.
package api

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker/internal/controller"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/quota"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share"
	"github.com/weirmq/weir/broker/internal/txn"
	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/sock"
)

const (
	// closeGrace is how long responses that are ready may take to leave once the server closes.
	closeGrace = time.Second
	// acceptPause keeps a listener that is out of file descriptors from spinning.
	acceptPause = 50 * time.Millisecond
)

// Options are the parts of the broker that the handlers use.
type Options struct {
	BrokerID     int32
	Identity     meta.Identity
	Controller   *controller.Node
	Replicas     *replica.Manager
	Peers        *interbroker.Client
	Groups       *group.Coordinator
	Shares       *share.Manager
	Transactions *txn.Coordinator
	Markers      *txn.Markers
	Limits       Limits
	Security     Security
	Logger       *slog.Logger
	Metrics      prometheus.Registerer
}

// Limits bound what clients may take up.
type Limits struct {
	RequestBytes int
	Idle         time.Duration
	// Handshake is the time for TLS and SASL together.
	Handshake     time.Duration
	BufferedBytes int64
	// A client may save up QuotaBurst's worth of a quota, which is some number of windows.
	QuotaWindow, QuotaBurst time.Duration
}

// Server serves clients and other brokers. Handlers are its methods.
type Server struct {
	id           int32
	identity     meta.Identity
	controller   *controller.Node
	replicas     *replica.Manager
	groups       *group.Coordinator
	shares       *share.Manager
	transactions *txn.Coordinator
	markers      *txn.Markers
	verifier     *txn.Verifier
	limits       Limits
	budget       *wire.Budget
	ledger       *quota.Ledger
	held         chan struct{} // one for each refused connection that is not yet closed
	tls          *tls.Config
	sasl         *auth.Server
	fileUsers    auth.Users
	log          *slog.Logger // rate-limited, since clients decide how often it is used
	metrics      *metrics
	routes       routes

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// A client's connection may be evicted until it has authenticated and sent a request. A broker's never is.
	conns sock.ConnSet[*connection]
	// byAddress counts the clients' connections.
	byAddress map[string]int32
}

// NewServer returns a server that is not yet listening.
func NewServer(o Options) *Server {
	s := &Server{
		id:           o.BrokerID,
		identity:     o.Identity,
		controller:   o.Controller,
		replicas:     o.Replicas,
		groups:       o.Groups,
		shares:       o.Shares,
		transactions: o.Transactions,
		markers:      o.Markers,
		verifier:     &txn.Verifier{Coordinator: o.Transactions, Replicas: o.Replicas, Peers: o.Peers},
		limits:       o.Limits,
		log:          logx.Limited(o.Logger),
		metrics:      newMetrics(o.Metrics),
		byAddress:    map[string]int32{},
	}
	s.budget, s.tls, s.sasl, s.fileUsers = wire.NewBudget(o.Limits.BufferedBytes), o.Security.TLS, s.newSASL(o.Security), o.Security.Users
	s.ledger, s.held = quota.NewLedger(o.Limits.QuotaBurst), make(chan struct{}, maxHeldConnections)
	registerLedger(o.Metrics, s.ledger)
	s.routes = indexRoutes(table(), s.metrics)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Serve accepts connections in the background until Close, which also closes the listener.
// Those that are a *peer.Conn are taken for other brokers.
func (s *Server) Serve(listener net.Listener) {
	s.running.Go(func() {
		<-s.ctx.Done()
		_ = listener.Close()
	})
	s.running.Go(func() {
		for {
			socket, err := listener.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				s.log.Warn("cannot accept a connection", "error", err)
				time.Sleep(acceptPause)
			default:
				s.startConnection(socket)
			}
		}
	})
}

func (s *Server) startConnection(socket net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		_ = socket.Close()
		return
	}
	c := newConnection(s, socket)
	if c.peer == noPeer && (s.overAddressLimit(c) || s.overConnectionRate(c)) {
		return
	}
	limit := int(s.controller.Image().Config.MaxConnections)
	s.conns.Add(c)
	if c.peer != noPeer {
		s.conns.Protect(c)
	} else if victim, ok := s.conns.Evict(limit); ok {
		s.metrics.dropped.WithLabelValues("too_many").Inc()
		_ = victim.closer.Close()
		if victim == c {
			s.log.Warn("refused a connection: max.connections is reached", "client", socket.RemoteAddr(), "limit", limit)
			return
		}
		s.log.Warn("closed a silent connection to make room: max.connections is reached", "client", victim.host, "limit", limit)
	}
	s.metrics.connections.Inc()
	s.countByAddress(c, 1)
	s.running.Go(func() {
		c.serve()
		s.metrics.connections.Dec()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.conns.Remove(c)
		s.countByAddress(c, -1)
	})
}

// overAddressLimit refuses a client's connection if its address has all that it may. The lock is held.
func (s *Server) overAddressLimit(c *connection) bool {
	config := s.controller.Image().Config
	limit, overridden := config.MaxConnectionsByIP[c.host]
	if !overridden {
		limit = config.MaxConnectionsPerIP
	}
	if s.byAddress[c.host] < limit {
		return false
	}
	s.metrics.dropped.WithLabelValues("too_many").Inc()
	s.log.Warn("refused a connection: its address has reached max.connections.per.ip", "client", c.host, "limit", limit)
	_ = c.closer.Close()
	return true
}

// countByAddress leaves out other brokers. The lock is held.
func (s *Server) countByAddress(c *connection, change int32) {
	if c.peer != noPeer {
		return
	}
	s.byAddress[c.host] += change
	if s.byAddress[c.host] == 0 {
		delete(s.byAddress, c.host)
	}
}

// protect exempts a connection from eviction.
func (s *Server) protect(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns.Protect(c)
}

// Close stops accepting, ends waiting requests, and returns once no handler is running.
func (s *Server) Close() {
	s.cancel()
	s.budget.Close()
	s.eachConnection(func(c *connection) { _ = c.socket.SetReadDeadline(time.Now()) })
	force := time.AfterFunc(closeGrace, func() {
		s.eachConnection(func(c *connection) { _ = c.socket.Close() })
	})
	defer force.Stop()
	s.running.Wait()
}

func (s *Server) eachConnection(visit func(*connection)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns.All() {
		visit(c)
	}
}

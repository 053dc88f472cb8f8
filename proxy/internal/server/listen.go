package server

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/sock"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const acceptRetryPause = 50 * time.Millisecond

// listen opens the remembered ports beside the bootstrap one. Connections wait for s.serving.
func (s *Server) listen() error {
	if s.bootstrap == nil {
		return nil
	}
	cfg := s.opts.Config
	s.accept(s.bootstrap, upstream.AnyBroker)

	host, _, _ := net.SplitHostPort(cfg.Listen)
	bound := s.bootstrap.Addr().(*net.TCPAddr)
	s.host = cfg.Advertise
	if s.host == "" && !bound.IP.IsUnspecified() {
		s.host = host
	}
	// Redirection sends each family to its own loopback address.
	if other, ok := otherLoopback[bound.AddrPort().Addr().Unmap()]; ok {
		twin, err := net.Listen("tcp", net.JoinHostPort(other, strconv.Itoa(bound.Port)))
		if err == nil {
			s.twin = twin
			s.accept(twin, upstream.AnyBroker)
		} else {
			s.log.Debug("not listening on the other loopback address", "error", err)
		}
	}
	s.ports.host, s.ports.within, s.ports.log = host, cfg.BrokerPorts, s.noisy
	s.ports.serve, s.ports.obsolete = s.accept, s.obsolete
	return s.ports.reopen(cfg.DataDir)
}

var otherLoopback = map[netip.Addr]string{netip.MustParseAddr("127.0.0.1"): "::1", netip.IPv6Loopback(): "127.0.0.1"}

func (s *Server) closeListeners() {
	for _, l := range []net.Listener{s.bootstrap, s.twin} {
		if l != nil {
			_ = l.Close()
		}
	}
	s.ports.close()
}

// portFor falls back to the bootstrap port, which takes any partition's writes and gives nothing away.
func (s *Server) portFor(broker int32) int32 {
	if broker >= 0 {
		if port, ok := s.ports.of(broker); ok {
			return int32(port)
		}
	}
	return int32(portOf(s.bootstrap))
}

// obsolete reports whether a broker has left the cluster and stands in for no partition.
func (s *Server) obsolete(broker int32) bool {
	return hasLeft(s.opts.Cluster, broker) && (s.opts.Standby == nil || hasLeft(s.opts.Standby.Cluster(standby.Standby), broker))
}

func hasLeft(cluster *upstream.Cluster, broker int32) bool {
	b, _ := cluster.Broker(broker)
	return !b.Live && !slices.ContainsFunc(cluster.Topics(), func(t *upstream.Topic) bool {
		return slices.ContainsFunc(t.Partitions, func(p upstream.Partition) bool { return p.LastLeader == broker })
	})
}

func (s *Server) accept(l net.Listener, broker int32) {
	go func() {
		select {
		case <-s.serving:
		case <-s.ctx.Done():
			return
		}
		for {
			socket, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil:
				s.noisy.Error("cannot accept a connection; raise the limit on open files, or lower limits.connections", "error", err)
				time.Sleep(acceptRetryPause)
			default:
				tcp := sock.NewConn(socket.(*net.TCPConn))
				s.start(&conn{server: s, cluster: s.opts.Cluster, tcp: tcp, socket: tcp, broker: broker})
			}
		}
	}()
}

// start serves a connection. At the limit, the oldest one that has not had a request
// served makes room, so that a crowd of silent connections cannot keep a client out.
func (s *Server) start(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped() {
		_ = c.tcp.Close()
		return
	}
	s.conns.Add(c)
	if victim, ok := s.conns.Evict(s.opts.Config.Limits.Connections); ok {
		s.metrics.closed.WithLabelValues("limit").Inc()
		s.noisy.Warn(closingMessages["limit"], "client", victim.tcp.RemoteAddr().String())
		_ = victim.tcp.Close()
		if victim == c {
			return
		}
	}
	s.running.Go(func() {
		c.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.conns.Remove(c)
	})
}

// protect exempts a connection from eviction, once it has had a request served.
func (s *Server) protect(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.everServed = true
	s.conns.Protect(c)
}

func (s *Server) connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.conns.Len()
}

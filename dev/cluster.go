package dev

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker"
	"github.com/weirmq/weir/dev/relay"
)

// cluster is the brokers of a stack. Each advertises a port of the cluster's, from which a relay leads to it, so faults
// meet the sidecar and direct clients alike, and the broker itself knows nothing of them.
type cluster struct {
	dir     string
	release string
	log     *slog.Logger
	metrics prometheus.Registerer
	nodes   []*node // broker n is at index n-1
	faults  faults

	ctx   context.Context // ends when a broker fails, with that as the cause, or at close
	end   context.CancelCauseFunc
	ended chan struct{} // the brokers have stopped by then, and the ports are free

	mu        sync.Mutex // held while brokers are stopped or launched
	outage    atomic.Pointer[Outage]
	outageEnd *time.Timer
}

// node is a broker's place, whether it runs or not.
type node struct {
	id             int32
	clients, peers *port
	run            atomic.Pointer[run] // nil while it is stopped; set under cluster.mu
}

// run is one life of a broker.
type run struct {
	addr  string // behind the relay
	stop  context.CancelCauseFunc
	ready chan struct{}
	done  chan struct{}
}

var (
	errStopping = errors.New("weir dev is stopping")
	// errHandOver is the cause of a stop before which the broker gives its partitions to others.
	errHandOver = errors.New("the broker is shutting down")
)

// startCluster returns once every broker serves. fixed has addresses for the first brokers.
func startCluster(ctx context.Context, dir string, o Options, fixed []string, metrics prometheus.Registerer) (*cluster, error) {
	remembered, err := readPlan(dir, cmp.Or(o.Brokers, len(o.BrokerPorts)))
	if err != nil {
		return nil, err
	}
	c := &cluster{dir: dir, release: o.Release, log: o.Logger, metrics: metrics, ended: make(chan struct{})}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	c.outage.Store(&Outage{})
	err = c.openPorts(ctx, remembered, fixed)
	if err == nil {
		err = c.launch(c.nodes...)
	}
	context.AfterFunc(c.ctx, c.takeDown)
	if err == nil {
		err = c.awaitReady(ctx, c.nodes...)
	}
	if err != nil {
		_ = c.close() // err has the cause
		return nil, err
	}
	return c, nil
}

// openPorts keeps each remembered address that is still free. The fixed ones are taken first, since another broker may have had them.
func (c *cluster) openPorts(ctx context.Context, remembered plan, fixed []string) (err error) {
	for i := range remembered.Brokers {
		c.nodes = append(c.nodes, &node{id: int32(i + 1)})
	}
	now := plan{Format: planFormat, Brokers: slices.Clone(remembered.Brokers)}
	for i, n := range c.nodes {
		if i < len(fixed) {
			now.Brokers[i].Listen = fixed[i]
		}
		n.clients, err = openPort(ctx, now.Brokers[i].Listen, i < len(fixed))
		if err != nil {
			return err
		}
	}
	for i, n := range c.nodes {
		n.peers, err = openPort(ctx, now.Brokers[i].PeerListen, false)
		if err != nil {
			return err
		}
		now.Brokers[i] = brokerPlan{Listen: n.clients.addr(), PeerListen: n.peers.addr()}
	}
	if slices.Equal(now.Brokers, remembered.Brokers) {
		return nil
	}
	return now.write(c.dir)
}

func (c *cluster) addresses() (addrs []string) {
	for _, n := range c.nodes {
		addrs = append(addrs, n.clients.addr())
	}
	return addrs
}

// launch starts those that are stopped, and does not wait for them. After the first time it needs c.mu.
func (c *cluster) launch(nodes ...*node) error {
	for _, n := range nodes {
		if c.ctx.Err() != nil {
			return context.Cause(c.ctx)
		}
		if n.run.Load() != nil {
			continue
		}
		listener, err := net.Listen("tcp", anyPort)
		if err != nil {
			return err
		}
		ctx, stop := context.WithCancelCause(context.Background())
		r := &run{addr: listener.Addr().String(), stop: stop, ready: make(chan struct{}), done: make(chan struct{})}
		n.run.Store(r)
		go func() {
			defer close(r.done)
			if err := c.runBroker(ctx, n, r, listener); err != nil {
				c.end(fmt.Errorf("broker %d: %w", n.id, err))
			}
		}()
	}
	return nil
}

func (c *cluster) runBroker(ctx context.Context, n *node, r *run, clients net.Listener) error {
	peers := n.peers.lease()
	defer peers.Close()
	defer clients.Close()
	relaying, cut := context.WithCancel(context.Background())
	defer cut()
	front := &relay.Relay{
		Decide:  func(request relay.Request) relay.Fault { return c.faults.decide(n.id, request) },
		Problem: func(err error) { c.log.Warn("a fault could not be injected", "broker", n.id, "error", err) },
	}
	n.clients.taker.Store(new(func(conn net.Conn) { front.Serve(relaying, conn, r.addr) }))
	defer n.clients.taker.Store(nil)

	b, err := broker.Start(ctx, c.brokerConfig(n, clients, peers))
	if err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	close(r.ready)
	select {
	case err = <-b.Failed():
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), errHandOver) {
		if err := b.HandOver(c.ctx); err != nil {
			c.log.Warn("stopping a broker without handing leadership over", "broker", n.id, "error", err)
		}
	}
	if err := b.Close(); err != nil {
		c.log.Error("stopping a broker", "broker", n.id, "error", err)
	}
	return err
}

func (c *cluster) brokerConfig(n *node, clients, peers net.Listener) broker.Config {
	voters := map[int32]string{}
	for _, other := range c.nodes {
		voters[other.id] = other.peers.addr()
	}
	name := strconv.Itoa(int(n.id))
	return broker.Config{
		ID: n.id, Listen: clients.Addr().String(), Listener: clients, Advertise: n.clients.addr(),
		PeerListen: n.peers.addr(), PeerListener: peers, Peers: voters, DataDir: filepath.Join(c.dir, name),
		Release: c.release,
		Logger:  slog.New(quietHandler{c.log.Handler()}),
		Metrics: prometheus.WrapRegistererWith(prometheus.Labels{"dev_broker": name}, c.metrics),
	}
}

// awaitReady returns once each of them serves, or has been stopped again.
func (c *cluster) awaitReady(ctx context.Context, nodes ...*node) error {
	for _, n := range nodes {
		r := n.run.Load()
		if r == nil {
			continue
		}
		select {
		case <-r.ready:
		case <-r.done:
		case <-c.ctx.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return context.Cause(c.ctx)
}

// stop needs c.mu, and returns once they are down.
func (c *cluster) stop(cause error, nodes ...*node) {
	var stopping []*run
	for _, n := range nodes {
		if r := n.run.Swap(nil); r != nil {
			r.stop(cause)
			stopping = append(stopping, r)
		}
	}
	for _, r := range stopping {
		<-r.done
	}
}

func (c *cluster) running() []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n.run.Load() == nil })
}

func (c *cluster) takeDown() {
	defer close(c.ended)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelOutageEnd()
	c.stop(nil, c.nodes...)
	for _, n := range c.nodes {
		for _, p := range []*port{n.clients, n.peers} {
			if p != nil {
				p.close()
			}
		}
	}
}

// close returns the failure of a broker, if one has ended the cluster.
func (c *cluster) close() error {
	c.end(errStopping)
	<-c.ended
	if cause := context.Cause(c.ctx); !errors.Is(cause, errStopping) {
		return cause
	}
	return nil
}

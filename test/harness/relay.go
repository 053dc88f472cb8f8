package harness

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dev/relay"
)

// Relay stands between a cluster and whoever bootstraps from the relay, and
// injects faults. It rewrites every broker address in an answer to a port of
// its own, so nothing gets around it, while clients of the cluster itself are
// not disturbed. It does not speak TLS. Its methods are safe on any goroutine.
type Relay struct {
	t         testing.TB
	bootstrap []string
	running   sync.WaitGroup
	conns     relay.Relay
	delay     atomic.Int64

	mu        sync.Mutex
	ports     map[string]*relayPort // by the broker's real address
	up        context.Context       // nil in an outage; every connection ends with it
	goDown    context.CancelFunc
	intercept func(Request) Fault
	acks      []int16
}

type relayPort struct {
	addr, target string
	release      func()
	listener     net.Listener
}

// StartRelay starts a relay that passes everything until told otherwise.
func StartRelay(t testing.TB, cluster Endpoint) *Relay {
	t.Helper()
	r := &Relay{t: t, ports: map[string]*relayPort{}}
	r.conns.Decide, r.conns.Problem = r.fate, func(err error) { t.Errorf("relay: %v", err) }
	t.Cleanup(func() {
		r.Down()
		r.running.Wait()
		for _, port := range r.ports {
			port.release()
		}
	})
	r.Up()
	for _, addr := range cluster.Bootstrap() {
		r.bootstrap = append(r.bootstrap, r.addrFor(addr))
	}
	return r
}

// Bootstrap returns the relay's addresses for the cluster's bootstrap addresses.
func (r *Relay) Bootstrap() []string { return r.bootstrap }

// addrFor returns the relay's address for a broker's real one.
func (r *Relay) addrFor(target string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	port := r.ports[target]
	if port == nil {
		addr, release, err := reserveAddr()
		if err != nil {
			r.t.Errorf("relay: %v", err)
			return target
		}
		port = &relayPort{addr: addr, target: target, release: release}
		r.ports[target] = port
		if r.up != nil {
			r.listen(port)
		}
	}
	return port.addr
}

// Down begins a total outage: connections are cut and new ones refused.
func (r *Relay) Down() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.up == nil {
		return
	}
	r.goDown()
	r.up = nil
	// A child between fork and exec would keep a closed listener's port taken.
	forking.Lock()
	defer forking.Unlock()
	for _, port := range r.ports {
		if port.listener != nil {
			port.listener.Close()
		}
	}
}

// Up ends an outage, on the same ports.
func (r *Relay) Up() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.up != nil {
		return
	}
	r.up, r.goDown = context.WithCancel(context.Background())
	for _, port := range r.ports {
		r.listen(port)
	}
}

// listen needs r.mu held and the relay up.
func (r *Relay) listen(port *relayPort) {
	listener, err := net.Listen("tcp", port.addr)
	if err != nil {
		r.t.Errorf("relay: %v", err)
		return
	}
	port.listener = listener
	up := r.up
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.conns.Serve(up, client, port.target) })
		}
	})
}

// Intercept has decide choose the fate of every request from now on; nil passes
// all again. Calls of decide never overlap, so it needs no lock for its own
// state. It must neither block nor call the relay.
func (r *Relay) Intercept(decide func(Request) Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = decide
}

// OnProduce is [Relay.Intercept] for Produce requests; all others pass.
func (r *Relay) OnProduce(decide func(Request) Fault) {
	r.Intercept(func(request Request) Fault {
		if request.Produce == nil || decide == nil {
			return Pass
		}
		return decide(request)
	})
}

// Delay puts the cluster a round trip away: every response comes this much later. Requests can still be pipelined.
func (r *Relay) Delay(roundTrip time.Duration) { r.delay.Store(int64(roundTrip)) }

// Acks returns the acks of every Produce request that reached the relay, in order.
func (r *Relay) Acks() []int16 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.acks)
}

// Hangups returns how many connections a broker has closed while its client still held them.
func (r *Relay) Hangups() int { return r.conns.Hangups() }

// fate adds what holds for every request to the test's decision.
func (r *Relay) fate(request Request) relay.Fault {
	decided := r.decide(request)
	fault := decided.Fault
	fault.Delay = time.Duration(r.delay.Load())
	if mayHoldAddresses(request.Key) {
		fault.Edit = r.redirect
	}
	if decided.refusal == nil {
		return fault
	}
	if request.Produce == nil {
		r.t.Errorf("relay: only Produce can be refused, not %s", request.Key.Name())
		return LoseRequest.Fault
	}
	fault.Refuse = map[int]*kerr.Error{}
	for i := range request.Produce.Topics {
		fault.Refuse[i] = decided.refusal
	}
	return fault
}

func (r *Relay) decide(request Request) Fault {
	r.mu.Lock()
	defer r.mu.Unlock()
	if request.Produce != nil {
		r.acks = append(r.acks, request.Produce.Acks)
	}
	if r.intercept == nil {
		return Pass
	}
	return r.intercept(request)
}

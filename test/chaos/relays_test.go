//go:build chaos && linux

package chaos

import (
	"bytes"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// relays puts a TCP relay on loopback between every two hosts, which takes no privilege.
// They cannot lose single packets, and their disks are ordinary folders that must not be filled.
type relays struct {
	delays
	t         *testing.T
	peerAddrs map[host]string

	mu       sync.Mutex
	changed  *sync.Cond
	silenced map[way]int // by how many faults
	refused  map[way]int
	open     map[*link]bool
}

// link is one relayed connection.
type link struct {
	way
	dialler, listener net.Conn
}

func newRelays(t *testing.T) *relays {
	r := &relays{t: t, peerAddrs: map[host]string{}, silenced: map[way]int{}, refused: map[way]int{}, open: map[*link]bool{}}
	r.changed = sync.NewCond(&r.mu)
	for h := host(1); h <= brokerCount; h++ {
		r.peerAddrs[h] = harness.FreeAddr(t)
	}
	return r
}

// place gives every broker a vote, since only --peers can tell each broker another address for the same peer.
func (r *relays) place(b *broker, args []string) harness.Command {
	listen := harness.FreeAddr(r.t)
	b.addr, b.metrics = r.listen(way{clients, b.host}, listen), harness.FreeAddr(r.t)
	args = append(args, "--listen", listen, "--advertise", b.addr, "--metrics", b.metrics)
	if b.host == standbyHost {
		return harness.Command{Path: b.binary, Args: args}
	}
	var peers []string
	for h := host(1); h <= brokerCount; h++ {
		addr := r.peerAddrs[h]
		if h != b.host {
			addr = r.listen(way{b.host, h}, addr)
		}
		peers = append(peers, fmt.Sprintf("%d=%s", h, addr))
	}
	return harness.Command{Path: b.binary, Args: append(args, "--peer-listen", r.peerAddrs[b.host], "--peers", strings.Join(peers, ","))}
}

func (r *relays) newDisk(int64) string { return r.t.TempDir() }

func (r *relays) silence(ways []way) func() { return r.mark(r.silenced, ways) }
func (r *relays) reset(ways []way) func()   { return r.mark(r.refused, ways) }

func (r *relays) mark(faults map[way]int, ways []way) func() {
	add := func(n int) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, w := range ways {
			faults[w] += n
		}
		for l := range r.open {
			if r.refused[l.way] > 0 {
				l.close()
			}
		}
		r.changed.Broadcast()
	}
	add(1)
	return func() { add(-1) }
}

// listen returns an address that leads along w to target.
func (r *relays) listen(w way, target string) string {
	listener, err := net.Listen("tcp", harness.FreeAddr(r.t))
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(w, conn, target)
		}
	}()
	return listener.Addr().String()
}

func (r *relays) serve(w way, dialler net.Conn, target string) {
	r.awaitPassage(w)
	listener, err := net.DialTimeout("tcp", target, 5*time.Second)
	if err != nil {
		dialler.Close()
		return
	}
	l := &link{w, dialler, listener}
	r.mu.Lock()
	if r.open[l] = true; r.refused[w] > 0 {
		l.close()
	}
	r.mu.Unlock()

	var both sync.WaitGroup
	both.Go(func() { r.carry(w, dialler, listener) })
	r.carry(way{w.to, w.from}, listener, dialler)
	both.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.open, l)
}

// carry delays bytes, and holds them back while their way is silenced; a hang-up too. As with TCP, they arrive once it has healed.
func (r *relays) carry(w way, from, to net.Conn) {
	travelling := make(chan transit, 64)
	go func() {
		defer close(travelling)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			travelling <- transit{bytes.Clone(buffer[:n]), r.arrival(w)}
			if err != nil {
				return
			}
		}
	}()
	defer to.Close()
	for next := range travelling {
		next.await()
		r.awaitPassage(w)
		if _, err := to.Write(next.bytes); err != nil {
			to.Close() // which ends the other direction, and that closes from
		}
	}
}

func (r *relays) awaitPassage(w way) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.silenced[w] > 0 {
		r.changed.Wait()
	}
}

func (l *link) close() {
	l.dialler.Close()
	l.listener.Close()
}

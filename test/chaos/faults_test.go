//go:build chaos && linux

package chaos

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// nemesis does the harm. It never kills the last broker or the last sidecar, so that a leak in either has time to show.
type nemesis struct {
	*system
	load   *load
	rand   *rand.Rand
	faults []fault
	// leftOut names the faults that the site cannot have.
	leftOut  []string
	counts   map[string]int // by name
	quota    atomic.Int64   // the producer_byte_rate that is wanted; 0 for one that is never reached
	decision int64          // the latest that the fleet has agreed on
}

func newNemesis(l *load) *nemesis {
	s := l.system
	n := &nemesis{system: s, load: l, rand: rand.New(rand.NewPCG(s.seed, 0)), counts: map[string]int{}}
	_, kernel := s.site.(*namespaces)
	for _, f := range faults {
		if f.kernel && !kernel {
			n.leftOut = append(n.leftOut, f.name)
		} else {
			n.faults = append(n.faults, f)
		}
	}
	return n
}

// fault does its harm, and returns a description and the cure.
type fault struct {
	name  string
	alone bool // it would break a promise's condition, or the harness, together with another
	// kernel says that it takes namespaces, and cannot be done with relays.
	kernel bool
	begin  func(*nemesis) (what string, heal func())
}

var faults = []fault{
	{name: "kill broker", begin: (*nemesis).killBroker},
	{name: "kill sidecar", begin: (*nemesis).killSidecar},
	{name: "partition", begin: (*nemesis).partition},
	{name: "packet loss", kernel: true, begin: (*nemesis).loss},
	{name: "slow link", begin: (*nemesis).slowLink},
	{name: "throttle", begin: (*nemesis).throttle},
	{name: "full disk", kernel: true, begin: (*nemesis).fillDisk},
	{name: "reload", begin: (*nemesis).reload},
	{name: "move", begin: (*nemesis).move},
	{name: "kill redis", begin: (*nemesis).killRedis},
	{name: "redis failover", alone: true, begin: (*nemesis).failOverRedis},
	{name: "no registry", begin: (*nemesis).registryAway},
	{name: "replay", begin: (*nemesis).replayNow},
	{name: "freeze", begin: (*nemesis).freeze},
	{name: "outage", begin: (*nemesis).outage},
	{name: "wipe", alone: true, begin: (*nemesis).wipe},
	{name: "rolling restart", alone: true, begin: (*nemesis).rollingRestart},
}

// deck deals the numbers below its size like cards, so that even a short run has many kinds.
type deck struct {
	size int
	left []int
}

func (d *deck) top(random *rand.Rand) int {
	if len(d.left) == 0 {
		d.left = random.Perm(d.size)
	}
	return d.left[0]
}

func (d *deck) take() { d.left = d.left[1:] }

// run has a switch after every other round of faults, and ends on the primary.
func (n *nemesis) run() {
	faultDeck, moveDeck := &deck{size: len(n.faults)}, &deck{size: len(moves)}
	for step, end := 0, time.Now().Add(n.duration); time.Now().Before(end) && !n.t.Failed(); step++ {
		if step%3 == 1 {
			n.switchOver(moves[moveDeck.top(n.rand)])
			moveDeck.take()
		} else {
			n.round(faultDeck)
			n.pause(300 * time.Millisecond)
		}
	}
	if n.active() == standby {
		n.switchOver(moves[0])
	}
}

// round has up to three faults at a time.
func (n *nemesis) round(d *deck) {
	for i := range 1 + n.rand.IntN(3) {
		if i > 0 && len(d.left) == 0 {
			break // a new deck could deal the same fault twice
		}
		f := n.faults[d.top(n.rand)]
		if f.alone && i > 0 {
			break
		}
		d.take()
		what, heal := f.begin(n)
		defer n.note(f.name, what)()
		defer heal()
		if f.alone {
			break
		}
		n.pause(200 * time.Millisecond)
	}
	n.pause(1500 * time.Millisecond)
}

// note records the beginning of a fault, and returns what records its end.
func (n *nemesis) note(name, what string) func() {
	n.counts[name]++
	n.history.Add(history.Event{Kind: history.Fault, Actor: name, Value: what})
	n.t.Logf("%s (%v) %s: %s", time.Now().Format(time.TimeOnly), n.history.Elapsed().Round(100*time.Millisecond), name, what)
	return func() { n.history.Add(history.Event{Kind: history.Cure, Actor: name}) }
}

// pause lets between one and three times d pass. It is how long a fault lasts, and waits for nothing.
func (n *nemesis) pause(d time.Duration) { time.Sleep(d + time.Duration(n.rand.Int64N(int64(2*d)))) }

// anyBroker prefers the active cluster.
func (n *nemesis) anyBroker() *broker {
	brokers := n.clusters[n.active()]
	if n.rand.IntN(3) == 0 {
		brokers = n.clusters[1-n.active()]
	}
	return brokers[n.rand.IntN(len(brokers))]
}

func revive(processes ...*harness.Process) func() {
	return func() {
		for _, p := range processes {
			if !p.Running() {
				p.Launch()
			}
		}
	}
}

func (n *nemesis) killBroker() (string, func()) {
	var names []string
	var killed []*harness.Process
	brokers := n.clusters[standby]
	if n.anyBroker().host != standbyHost {
		brokers = n.clusters[primary][:brokerCount-1]
	}
	for _, i := range n.rand.Perm(len(brokers))[:min(len(brokers), 1+n.rand.IntN(5)/2)] {
		brokers[i].Kill()
		names, killed = append(names, brokers[i].Name), append(killed, brokers[i].Process)
	}
	return strings.Join(names, ", "), revive(killed...)
}

func (n *nemesis) killSidecar() (string, func()) {
	sidecar := n.sidecars[n.rand.IntN(2)]
	if sidecar.Kill(); n.rand.IntN(2) == 0 {
		sidecar.Launch()
	}
	return sidecar.Name, revive(sidecar.Process)
}

func (n *nemesis) killRedis() (string, func()) {
	server := []*harness.Redis{n.redis.primary, n.redis.replica}[n.rand.IntN(2)]
	server.Kill()
	return server.Name, revive(server.Process)
}

// failOverRedis comes in an outage, so that there are commits to lose. It waits for the replica first, as the promise does.
func (n *nemesis) failOverRedis() (string, func()) {
	n.redis.waitWhole()
	defer n.reset(waysTo(n.clusters[n.active()]))()
	n.pause(time.Second)
	n.redis.failOver()
	return "to " + n.redis.primary.Name, revive(n.redis.replica.Process)
}

func (n *nemesis) registryAway() (string, func()) {
	n.registry.Status.Store(http.StatusServiceUnavailable)
	return "it responds with 503", func() { n.registry.Status.Store(0) }
}

func (n *nemesis) freeze() (string, func()) {
	all := n.processes()
	p := all[n.rand.IntN(len(all))]
	pid := p.Pid()
	if !p.Running() {
		return p.Name + ", which is down", func() {}
	}
	p.Pause()
	return p.Name, func() {
		if p.Running() && p.Pid() == pid {
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}
}

// hostsBut returns the hosts from first on, without one.
func hostsBut(first, without host) (hosts []host) {
	for h := first; h <= brokerCount; h++ {
		if h != without {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func between(one host, others []host) (in, out []way) {
	for _, other := range others {
		in, out = append(in, way{other, one}), append(out, way{one, other})
	}
	return in, out
}

// waysTo lead from the clients, the sidecars and the mirror to a cluster.
func waysTo(c cluster) (ways []way) {
	for _, b := range c {
		ways = append(ways, way{clients, b.host})
	}
	return ways
}

// partition cuts a broker off from everyone, the other brokers, the clients or one broker, in one direction or both.
func (n *nemesis) partition() (string, func()) {
	b := n.anyBroker().host
	brokers := hostsBut(1, b)
	others := [][]host{hostsBut(clients, b), brokers, {clients}, {brokers[n.rand.IntN(len(brokers))]}}[n.rand.IntN(4)]
	if b == standbyHost {
		others = []host{clients}
	}
	in, out := between(b, others)
	i := n.rand.IntN(3)
	return fmt.Sprintf("%v %s %v", b, []string{"is cut off from", "hears nothing from", "is not heard by"}[i], others),
		n.silence([][]way{slices.Concat(in, out), in, out}[i])
}

func (n *nemesis) loss() (string, func()) {
	b, percent := n.anyBroker().host, 10+n.rand.IntN(30)
	in, _ := between(b, hostsBut(clients, b))
	return fmt.Sprintf("%v loses %d%% of packets", b, percent), n.site.(*namespaces).lose(in, percent)
}

// slowLink puts a broker far from the clients, or from everyone.
func (n *nemesis) slowLink() (string, func()) {
	b, by := n.anyBroker().host, time.Duration(20+n.rand.IntN(380))*time.Millisecond
	others := [][]host{{clients}, hostsBut(clients, b)}[n.rand.IntN(2)]
	return fmt.Sprintf("%v is %v further from %v, each way", b, by, others), n.slow(slices.Concat(between(b, others)), by)
}

// throttle gives the producers a quota below their rate.
func (n *nemesis) throttle() (string, func()) {
	quota := int64(1 + n.rate*[]int{1, 4, 20}[n.rand.IntN(3)]/4)
	n.quota.Store(quota)
	return fmt.Sprintf("each broker takes %d bytes a second from each user", quota), func() { n.quota.Store(0) }
}

// keepQuota tells the clusters the wanted quota again and again, since other faults may lose or delay a change.
func (n *nemesis) keepQuota() {
	const ample = 100 << 20
	keeper := newCrew(n.t, 300*time.Millisecond)
	for side := range n.clusters {
		admin := harness.NewAdmin(n.t, n.asAdmin(side))
		keeper.repeat(func() {
			ctx, cancel := context.WithTimeout(keeper.ctx, time.Second)
			defer cancel()
			var entries []kadm.AlterClientQuotaEntry
			for _, user := range clientUsers {
				entries = append(entries, kadm.AlterClientQuotaEntry{
					Entity: kadm.ClientQuotaEntity{{Type: "user", Name: &user}},
					Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: float64(cmp.Or(n.quota.Load(), ample))}},
				})
			}
			_, _ = admin.AlterClientQuotas(ctx, entries)
		})
	}
	n.t.Cleanup(keeper.stop)
}

// outage cuts the sidecars off from every broker, so that they take custody.
func (n *nemesis) outage() (string, func()) {
	out := waysTo(n.brokers())
	if n.rand.IntN(2) == 0 {
		return "silent", n.silence(out)
	}
	return "connections are reset", n.reset(out)
}

func (n *nemesis) fillDisk() (string, func()) {
	d := n.disks[n.rand.IntN(len(n.disks))]
	ballast, err := os.Create(filepath.Join(d.dir, "ballast"))
	if err != nil {
		n.t.Fatal(err)
	}
	for size, at := d.bytes, int64(0); size >= 4096; {
		if syscall.Fallocate(int(ballast.Fd()), 0, at, size) == nil {
			at += size
		} else {
			size /= 2
		}
	}
	return d.owner.Name, func() {
		ballast.Close()
		if err := os.Remove(ballast.Name()); err != nil {
			n.t.Error(err)
		}
		revive(d.owner)()
	}
}

func (n *nemesis) reload() (string, func()) {
	variant := n.rand.IntN(4)
	for _, sidecar := range n.sidecars {
		if variant == 3 {
			sidecar.WritePolicy("broken.yaml", "team: [")
		}
		sidecar.WritePolicy("chaos.yaml", policy(everythingOn, variant))
	}
	return fmt.Sprintf("variant %d", variant), func() {
		for _, sidecar := range n.sidecars {
			_ = os.Remove(filepath.Join(sidecar.PolicyDir, "broken.yaml"))
		}
	}
}

func (n *nemesis) move() (string, func()) {
	to, topic := n.rand.Perm(brokerCount), topics[n.rand.IntN(len(topics))]
	args := []string{
		"topic", "move", topic, "--no-wait", "--timeout", "5s",
		"--partition", fmt.Sprint(n.rand.Int32N(n.partitions(topic))), "--to", fmt.Sprintf("%d,%d,%d", to[0]+1, to[1]+1, to[2]+1),
	}
	return strings.Join(args[2:], " "), harness.StartWeir(n.t, n.against(primary, args...)...).Kill
}

func (n *nemesis) replayNow() (string, func()) {
	for _, own := range n.stores() {
		harness.StartWeir(n.t, "dlq", "replay", "--all", "--yes", "--admin", own.Admin)
	}
	return "all", func() {}
}

// wipe waits for a whole cluster before and after, since the brokers' promise needs a replica that was in sync to keep its data.
func (n *nemesis) wipe() (string, func()) {
	n.waitWhole()
	b := n.clusters[primary][n.rand.IntN(brokerCount-1)]
	b.Kill()
	if err := os.RemoveAll(b.dataDir); err != nil {
		n.t.Fatal(err)
	}
	return b.Name, func() {
		b.Launch()
		n.waitWhole()
	}
}

func (n *nemesis) rollingRestart() (string, func()) {
	return "three brokers and two sidecars", func() {
		for _, b := range n.clusters[primary][:brokerCount-1] {
			n.waitWhole()
			b.Terminate()
			b.Launch()
		}
		for _, sidecar := range n.sidecars[:2] {
			sidecar.WaitReady()
			sidecar.Terminate()
			sidecar.Launch()
		}
	}
}

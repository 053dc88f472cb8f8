//go:build chaos && linux

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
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
	rand   *rand.Rand
	faults []fault
	// leftOut names the faults that the site cannot have.
	leftOut []string
	quota   atomic.Int64 // the producer_byte_rate that is wanted; 0 for none
}

func newNemesis(s *system) *nemesis {
	n := &nemesis{system: s, rand: rand.New(rand.NewPCG(s.seed, 0))}
	n.keepQuota()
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
	{name: "replay", begin: (*nemesis).replayNow},
	{name: "freeze", begin: (*nemesis).freeze},
	{name: "outage", begin: (*nemesis).outage},
	{name: "wipe", alone: true, begin: (*nemesis).wipe},
	{name: "rolling restart", alone: true, begin: (*nemesis).rollingRestart},
}

// run deals the faults like cards, so that even a short run has most kinds, up to three at a time.
func (n *nemesis) run() (counts map[string]int) {
	counts = map[string]int{}
	var deck []int
	for end := time.Now().Add(n.duration); time.Now().Before(end) && !n.t.Failed(); n.pause(500 * time.Millisecond) {
		var cures []func()
		for range 1 + n.rand.IntN(3) {
			if len(deck) == 0 {
				if len(cures) > 0 {
					break // a new deck could deal the same fault twice
				}
				deck = n.rand.Perm(len(n.faults))
			}
			f := n.faults[deck[0]]
			if f.alone && len(cures) > 0 {
				break
			}
			deck = deck[1:]
			counts[f.name]++
			what, heal := f.begin(n)
			n.history.Add(history.Event{Kind: history.Fault, Actor: f.name, Value: what})
			n.t.Logf("%s %s: %s", time.Now().Format(time.TimeOnly), f.name, what)
			cures = append(cures, func() {
				heal()
				n.history.Add(history.Event{Kind: history.Cure, Actor: f.name})
			})
			if f.alone {
				break
			}
			n.pause(200 * time.Millisecond)
		}
		n.pause(1500 * time.Millisecond)
		for _, cure := range slices.Backward(cures) {
			cure()
		}
	}
	return counts
}

// pause lets between one and three times d pass. It is how long a fault lasts, and waits for nothing.
func (n *nemesis) pause(d time.Duration) { time.Sleep(d + time.Duration(n.rand.Int64N(int64(2*d)))) }

func (n *nemesis) anyBroker() *broker { return n.brokers[n.rand.IntN(brokerCount)] }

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
	for _, i := range n.rand.Perm(brokerCount - 1)[:1+n.rand.IntN(5)/2] {
		n.brokers[i].Kill()
		names, killed = append(names, n.brokers[i].Name), append(killed, n.brokers[i].Process)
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
	n.redis.Kill()
	return n.redis.Name, revive(n.redis.Process)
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

// partition cuts a broker off from everyone, the other brokers, the clients or one broker, in one direction or both.
func (n *nemesis) partition() (string, func()) {
	b := n.anyBroker().host
	brokers := hostsBut(1, b)
	others := [][]host{hostsBut(clients, b), brokers, {clients}, {brokers[n.rand.IntN(len(brokers))]}}[n.rand.IntN(4)]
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
	quota := int64(1 + n.rate*[]int{1, 4, 20}[n.rand.IntN(3)]/2)
	n.quota.Store(quota)
	return fmt.Sprintf("each broker takes %d bytes a second", quota), func() { n.quota.Store(0) }
}

// keepQuota tells the cluster the wanted quota again and again, since other faults may lose or delay a change.
func (n *nemesis) keepQuota() {
	admin, keeper := harness.NewAdmin(n.t, n.system), newCrew(n.t, 200*time.Millisecond)
	n.t.Cleanup(keeper.stop)
	keeper.repeat(func() {
		ctx, cancel := context.WithTimeout(keeper.ctx, time.Second)
		defer cancel()
		quota := n.quota.Load()
		_, _ = admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{{
			Entity: kadm.ClientQuotaEntity{{Type: "client-id"}},
			Ops:    []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: float64(quota), Remove: quota == 0}},
		}})
	})
}

// outage cuts the sidecars off from every broker, so that they take custody.
func (n *nemesis) outage() (string, func()) {
	_, out := between(clients, hostsBut(1, clients))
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
		sidecar.WritePolicy("chaos.yaml", policy(variant))
	}
	return fmt.Sprintf("variant %d", variant), func() {
		for _, sidecar := range n.sidecars {
			_ = os.Remove(filepath.Join(sidecar.PolicyDir, "broken.yaml"))
		}
		revive(n.sidecars[0].Process, n.sidecars[1].Process)() // one that started on the broken file has refused it
	}
}

func (n *nemesis) move() (string, func()) {
	to, topic := n.rand.Perm(brokerCount), topics[n.rand.IntN(len(topics))]
	args := []string{
		"topic", "move", topic, "--no-wait", "--timeout", "5s",
		"--partition", fmt.Sprint(n.rand.Int32N(n.partitions(topic))), "--to", fmt.Sprintf("%d,%d,%d", to[0]+1, to[1]+1, to[2]+1),
	}
	return strings.Join(args[2:], " "), n.weir(args...).Kill
}

func (n *nemesis) replayNow() (string, func()) {
	n.replay(false)
	return "all", func() {}
}

// wipe waits for a whole cluster before and after, since the brokers' promise needs a replica that was in sync to keep its data.
func (n *nemesis) wipe() (string, func()) {
	n.waitWhole()
	b := n.brokers[n.rand.IntN(brokerCount-1)]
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
		for _, b := range n.brokers[:brokerCount-1] {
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

//go:build chaos && linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// nemesis does the harm. It never kills the last broker or the last sidecar, so that a leak in either has time to show.
type nemesis struct {
	*system
	rand *rand.Rand
}

// fault does its harm, and returns a description and the cure.
type fault struct {
	name  string
	alone bool // it would break a promise's condition, or the harness, together with another
	begin func(*nemesis) (what string, heal func())
}

var faults = []fault{
	{name: "kill broker", begin: (*nemesis).killBroker},
	{name: "kill sidecar", begin: (*nemesis).killSidecar},
	{name: "partition", begin: (*nemesis).partition},
	{name: "loss", begin: (*nemesis).loss},
	{name: "full disk", begin: (*nemesis).fillDisk},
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
func (n *nemesis) run(duration time.Duration) (counts map[string]int) {
	counts = map[string]int{}
	var deck []int
	for end := time.Now().Add(duration); time.Now().Before(end) && !n.t.Failed(); n.pause(500 * time.Millisecond) {
		var cures []func()
		for range 1 + n.rand.IntN(3) {
			if len(deck) == 0 {
				if len(cures) > 0 {
					break // a new deck could deal the same fault twice
				}
				deck = n.rand.Perm(len(faults))
			}
			f := faults[deck[0]]
			if f.alone && len(cures) > 0 {
				break
			}
			deck = deck[1:]
			counts[f.name]++
			what, heal := f.begin(n)
			n.history.Add(history.Event{Kind: history.Fault, Actor: f.name, Value: what})
			n.t.Logf("%s %s: %s", time.Now().Format(time.TimeOnly), f.name, what)
			if cures = append(cures, heal); f.alone {
				break
			}
			n.pause(200 * time.Millisecond)
		}
		n.pause(1500 * time.Millisecond)
		for i := range cures {
			cures[len(cures)-1-i]()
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

func (n *nemesis) partition() (string, func()) {
	b, others := n.anyBroker(), []string{"10.77.0.0/24", "10.77.0.0/28", gateway, n.anyBroker().ip}[n.rand.IntN(4)]
	input, output := "iifname eth0 ip saddr "+others+" drop", "oifname eth0 ip daddr "+others+" drop"
	way := n.rand.IntN(3)
	n.filter(b, []string{input, input, ""}[way], []string{output, "", output}[way])
	return fmt.Sprintf("%s %s %s", b.Name, []string{"and", "hears nothing from", "is not heard by"}[way], others), func() { n.filter(b, "", "") }
}

func (n *nemesis) loss() (string, func()) {
	b, percent := n.anyBroker(), 10+n.rand.IntN(30)
	n.filter(b, fmt.Sprintf("iifname eth0 numgen random mod 100 < %d drop", percent), "")
	return fmt.Sprintf("%s loses %d%% of packets", b.Name, percent), func() { n.filter(b, "", "") }
}

// outage cuts the sidecars off from every broker, so that they take custody.
func (n *nemesis) outage() (string, func()) {
	verdict := []string{"drop", "meta l4proto tcp reject with tcp reset"}[n.rand.IntN(2)]
	for _, b := range n.brokers {
		n.filter(b, "ip saddr "+gateway+" tcp dport 9092 "+verdict, "")
	}
	return verdict, func() {
		for _, b := range n.brokers {
			n.filter(b, "", "")
		}
	}
}

func (n *nemesis) fillDisk() (string, func()) {
	i := n.rand.IntN(len(n.disks))
	if i == brokerCount-1 {
		i++ // a broker may exit over a full disk
	}
	ballast, err := os.Create(filepath.Join(n.disks[i], "ballast"))
	if err != nil {
		n.t.Fatal(err)
	}
	for size, at := int64(256<<20), int64(0); size >= 4096; {
		if syscall.Fallocate(int(ballast.Fd()), 0, at, size) == nil {
			at += size
		} else {
			size /= 2
		}
	}
	owner := n.sidecars[0].Process
	if i < brokerCount {
		owner = n.brokers[i].Process
	}
	return owner.Name, func() {
		ballast.Close()
		if err := os.Remove(ballast.Name()); err != nil {
			n.t.Error(err)
		}
		revive(owner)()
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
	to := n.rand.Perm(brokerCount)
	args := []string{
		"topic", "move", topics[n.rand.IntN(len(topics))], "--no-wait", "--timeout", "5s",
		"--partition", fmt.Sprint(n.rand.IntN(partitions)), "--to", fmt.Sprintf("%d,%d,%d", to[0]+1, to[1]+1, to[2]+1),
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
	if err := os.RemoveAll(b.disk); err != nil {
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

//go:build chaos && linux

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// move is one kind of switch. It leaves no fault behind.
type move struct {
	name string
	run  func(*nemesis)
}

var moves = []move{
	{"planned", (*nemesis).planned},
	{"the active cluster is lost", (*nemesis).clusterLost},
	{"a part of the fleet reaches only the old cluster", (*nemesis).split},
	{"a sidecar is killed in mid-switch", (*nemesis).killed},
	{"two operators disagree", (*nemesis).disagreement},
	{"amid other faults", (*nemesis).sudden},
}

// switchOver demands that every client goes on afterwards.
func (n *nemesis) switchOver(m move) {
	n.waitWhole()
	n.awaitSidecars()
	defer n.note("switch", fmt.Sprintf("to the %s: %s", n.target(), m.name))()
	n.history.Add(history.Event{Kind: history.Switching})
	m.run(n)
	n.awaitAgreement()
	n.history.Add(history.Event{Kind: history.Switched})
	n.insist("failover", "release", "--group", shareGroup, "--admin", n.sidecars[2].Admin)
	n.load.awaitProgress()
}

func (n *nemesis) active() int    { return int(n.decision % 2) }
func (n *nemesis) target() string { return sideNames[1-n.active()] }

func (n *nemesis) forced() { n.history.Add(history.Event{Kind: history.Forced}) }

func (n *nemesis) switchThrough(own *sidecar, flags ...string) {
	n.insist(append([]string{"failover", "to", n.target(), "--yes", "--json", "--admin", own.Admin}, flags...)...)
}

func (n *nemesis) inDoubt() (records int64) {
	for _, s := range n.sidecars[2].FailoverStatus().Sidecars {
		records += s.InDoubt
	}
	return records
}

func (n *nemesis) planned() {
	harness.Retry(n.t, "earlier doubts to end", func() error {
		if n.inDoubt() == 0 {
			return nil
		}
		var why []string
		for _, own := range n.stores() {
			for _, r := range n.export(own, "--state", "dead", "--reason", "in_doubt") {
				why = append(why, r.Error)
			}
		}
		return fmt.Errorf("the letters say %q", slices.Compact(why))
	})
	n.switchThrough(n.sidecars[n.rand.IntN(len(n.sidecars))])
	n.awaitAgreement()
	if records := n.inDoubt(); records > 0 {
		n.t.Errorf("a planned switch left %d records in doubt", records)
	}
}

// cutOff loses requests and responses on a sidecar's way to the active cluster, so that batches of both kinds are in doubt.
func (n *nemesis) cutOff(own *sidecar) (cure func()) {
	way, lost := own.ways[n.active()], make(chan struct{})
	random, left := rand.New(rand.NewPCG(n.rand.Uint64(), 0)), 3
	way.OnProduce(func(harness.Request) harness.Fault {
		if left--; left == 0 {
			close(lost)
		}
		return []harness.Fault{harness.LoseRequest, harness.LoseResponse}[random.IntN(2)]
	})
	select {
	case <-lost:
	case <-time.After(harness.Patience):
		n.t.Fatalf("%s writes nothing", own.Name)
	}
	way.Down()
	way.OnProduce(nil)
	return way.Up
}

// clusterLost cuts the mirror off too. It resets connections, since a request that is only held back may arrive after
// the searches for it, which is outside the promise.
func (n *nemesis) clusterLost() {
	n.forced()
	defer n.cutOff(n.sidecars[0])()
	defer n.cutOff(n.sidecars[1])()
	defer n.reset(waysTo(n.clusters[n.active()]))()
	n.switchThrough(n.sidecars[n.rand.IntN(len(n.sidecars))])
	n.awaitAgreement()
	n.load.awaitDelivery(n.sidecars...)
}

// split has both clusters take writes at once. The last sidecar stands still, since it would carry the decision across.
func (n *nemesis) split() {
	n.forced()
	moving, staying, still := n.sidecars[0], n.sidecars[1], n.sidecars[2]
	still.Pause()
	defer still.Resume()
	way := staying.ways[1-n.active()]
	way.Down()
	defer way.Up()
	defer n.cutOff(moving)()
	n.switchThrough(moving)
	n.load.awaitDelivery(moving, staying)
	harness.Eventually(n.t, "the status to name those that have not followed", func() bool {
		followed := slices.DeleteFunc(moving.FailoverStatus().Sidecars, func(s httpapi.FleetSidecar) bool { return s.State == httpapi.NotFollowed })
		return len(followed) == 1
	})
}

// killed has one sidecar stand still, so that the switch is in its pause at the kill of that one or of the one that conducts it.
func (n *nemesis) killed() {
	n.forced()
	first := n.rand.IntN(2)
	conductor, slow := n.sidecars[first], n.sidecars[1-first]
	victim := n.sidecars[n.rand.IntN(2)]
	slow.Pause()
	command := conductor.StartFailover("to", n.target(), "--yes", "--json", "--force") // which does not wait for resends
	harness.Eventually(n.t, "the fleet to spool", func() bool {
		if !command.Running() { // a check may fail just after other faults
			n.t.Log(command.Log())
			command.Launch()
		}
		return n.sidecars[2].FailoverStatus().Pause != nil
	})
	victim.Restart()
	if victim != slow {
		slow.Resume()
	}
	if finished := command.Wait() == 0; finished != (victim == slow) {
		n.t.Fatalf("after the kill of %s the command says: %s", victim.Name, command.Log())
	}
	if victim == conductor {
		n.switchThrough(n.sidecars[2], "--no-wait")
	}
}

// disagreement has one operator send the fleet away while another calls it back. Either may win, and all must follow.
func (n *nemesis) disagreement() {
	n.forced()
	away := n.sidecars[0].StartFailover("to", n.target(), "--yes", "--json", "--force", "--no-wait="+fmt.Sprint(n.rand.IntN(2) == 0))
	for again := true; again; {
		again = away.Running()
		back := n.sidecars[2].Failover("to", sideNames[n.active()], "--yes", "--json", "--no-wait")
		if back.Code > 1 {
			n.t.Fatal(back.Stderr)
		}
	}
	if away.Wait() > 1 {
		n.t.Fatal(away.Log())
	}
}

// sudden switches without waiting, under two faults that hold no request back and leave the target within reach.
func (n *nemesis) sudden() {
	n.forced()
	company := []func() (string, func()){n.killSidecar, n.killRedis, n.throttle, n.slowLink, n.replayNow, n.registryAway}
	for _, i := range n.rand.Perm(len(company))[:2] {
		what, heal := company[i]()
		defer n.note("with a switch", what)()
		defer heal()
	}
	n.pause(500 * time.Millisecond)
	n.switchThrough(n.sidecars[2], "--no-wait", "--force")
	n.pause(300 * time.Millisecond)
}

func (n *nemesis) awaitAgreement() {
	n.awaitSidecars()
	harness.Retry(n.t, "the fleet to agree", func() error {
		var statuses []httpapi.FailoverStatus
		for _, own := range n.sidecars {
			statuses = append(statuses, own.FailoverStatus())
		}
		n.decision = statuses[0].Decision.Number
		behind := func(s httpapi.FleetSidecar) bool { return s.Decision != n.decision }
		for _, status := range statuses {
			if status.Decision.Number != n.decision || len(status.Sidecars) != len(n.sidecars) || slices.ContainsFunc(status.Sidecars, behind) || status.Pause != nil {
				return fmt.Errorf("the status is %+v", status)
			}
		}
		return nil
	})
}

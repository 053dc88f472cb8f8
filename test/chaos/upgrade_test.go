//go:build chaos && linux

package chaos

import (
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

// upgrade takes the changelog's steps under load. It begins in an outage, so that the first release leaves spools and dead letters.
func (n *nemesis) upgrade() {
	defer n.note("upgrade", "from the first release")()
	n.load.awaitProgress()
	heal := n.reset(waysTo(n.clusters[primary]))
	harness.Eventually(n.t, "records in custody", func() bool { return n.load.tally.between(0, n.load.tally.length()).custody > n.rate/2 })
	n.replace(n.sidecars[0], upgraded)
	n.replace(n.sidecars[1], upgraded)
	heal()
	n.replace(n.sidecars[2], upgraded)
	n.insist("store", "upgrade", "--yes", "--admin", n.sidecars[1].Admin)

	for _, b := range n.clusters[primary] {
		b.Terminate()
		b.install(n.t, harness.Binary(n.t))
		b.Args = append(b.Args, newSettings...)
		b.Launch()
		n.waitWhole()
	}
	n.insist(n.against(primary, "cluster", "upgrade", "--yes")...)
}

// replace restarts a sidecar with this checkout's binary.
func (n *nemesis) replace(own *sidecar, at stage) {
	n.configure(own, at)
	harness.MustWeir(n.t, "policy", "check", own.ConfigFile)
	own.Terminate()
	own.Path = harness.Binary(n.t)
	own.Launch()
	own.WaitReady()
}

// turnOn starts all that the first release lacks, and the clients that need it.
func (n *nemesis) turnOn() {
	defer n.note("upgrade", "everything is turned on")()
	n.keepQuota()
	n.shiftStandby()
	for side := range n.clusters {
		n.insist(n.against(side, "group", "config", shareGroup, "share.auto.offset.reset=earliest", "share.delivery.count.limit=25", "share.record.lock.duration.ms=3000")...)
		n.mirrors[side] = harness.StartMirror(n.t, n.asAdmin(side), n.asAdmin(1-side), harness.MirrorOptions{
			Topics: topics, Compressed: true, Groups: func(group string) bool { return group != shareGroup },
		})
	}
	for _, own := range n.sidecars {
		own.WritePolicy("baseline.yaml", baseline)
		n.replace(own, everythingOn)
		own.WritePolicy("chaos.yaml", policy(everythingOn, 0))
	}
	for _, own := range n.sidecars {
		harness.Eventually(n.t, own.Name+" to have the new rules", func() bool {
			_, body := harness.Get(n.t, "http://"+own.Admin+"/api/v1/policy")
			return strings.Contains(body, keyedTopic)
		})
	}
	n.load.startNewClients()
	n.load.awaitProgress()
	n.awaitAgreement()
}

// shiftStandby makes the standby's topics, and gives their records other offsets than the primary's. It does so with markers:
// in a log whose start had just been deleted, a search could not tell whether a batch in doubt had been there.
func (n *nemesis) shiftStandby() {
	const shift = 50
	var shifted kadm.TopicsSet
	for _, topic := range topics {
		if topic == keyedTopic {
			continue
		}
		harness.CreateNamedTopic(n.t, n.asAdmin(standby), topic, n.partitions(topic), -1)
		for partition := range n.partitions(topic) {
			shifted.Add(topic, partition)
		}
	}
	admin := harness.NewAdmin(n.t, n.asAdmin(standby))
	defer admin.Close()
	for range shift {
		if _, err := admin.WriteTxnMarkers(harness.Context(n.t), kadm.TxnMarkers{Topics: shifted}); err != nil {
			n.t.Fatal(err)
		}
	}
	ends, err := admin.ListEndOffsets(harness.Context(n.t), spoolTopic)
	if end := ends[spoolTopic][0].Offset; err != nil || end != shift {
		n.t.Fatalf("the standby's logs end at %d: %v", end, err)
	}
}

// insist repeats a command that may be refused for a moment.
func (n *nemesis) insist(args ...string) {
	harness.Retry(n.t, fmt.Sprint("weir ", args), func() error {
		if result := harness.Weir(n.t, args...); result.Code != 0 {
			n.t.Logf("%s weir %s: %s%s", time.Now().Format(time.TimeOnly), args[:2], result.Stderr, result.Stdout)
			n.pause(200 * time.Millisecond)
			return fmt.Errorf("status %d: %s", result.Code, result.Stderr)
		}
		return nil
	})
}

package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
)

// The rules are numbered as in docs/change/broker.md. Each test fails if its rule is taken out.

const (
	unclean = "unclean.leader.election.enable=true"
	minISR1 = "min.insync.replicas=1"
)

// commitUnannounced commits a write in such a way that no follower learns of it.
func commitUnannounced(leader *node, value string, followers ...*node) {
	leader.t.Helper()
	w := leader.write(value)
	for _, f := range followers {
		f.fetch(leader)
	}
	for _, f := range followers {
		f.report(leader)
	}
	leader.wantResponse(w, nil)
}

func TestRule1FollowerKeepsWhatLiesPastItsWatermark(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	c.leaveOnly(two, three)
	c.leaveOnly(three)
	c.wantLeader(3)
	three.wantStored("a")
}

func TestRule1FollowerAsksAgainUntilTheLogsAgree(t *testing.T) {
	c, one, two, _ := trio(t, unclean, minISR1)
	for i, leader := range []*node{one, two, one, two} {
		c.leaveOnly(leader)
		leader.write(string(rune('a' + i)))
	}
	one.wantStored("a", "c")
	c.leaveOnly(two, one)
	one.fetch(two)
	one.wantStored("a") // as long as the leader's first epoch, but not the same
	two.replicate(one)
	one.wantStored("b", "d")
}

func TestRule2LeaderKnowsItsEpochBeforeAnyWrite(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	c.leaveOnly(two, three)
	two.write("never committed")
	c.leaveOnly(three)
	c.leaveOnly(three, two)

	// The follower's last epoch is one of which the leader has no record.
	three.replicate(two)
	two.wantStored("a")
}

func TestRule3RequestsAreFencedByLeaderEpoch(t *testing.T) {
	c, _, two, three := trio(t)
	c.leaveOnly(two, three)
	for epoch, want := range []error{kerr.FencedLeaderEpoch, nil, kerr.UnknownLeaderEpoch} {
		fetched, _ := two.consume(0, 0, int32(epoch))
		c.wantError("Fetch", kerr.ErrorForCode(fetched.ErrorCode), want)
		_, err := two.manager.ListOffset(name(0), int32(epoch), replica.Latest, false)
		c.wantError("ListOffsets", err, want)
		_, _, err = two.manager.EndOfEpoch(name(0), int32(epoch), 0)
		c.wantError("OffsetForLeaderEpoch", err, want)
	}
}

func TestRule4NewcomerMustReachTheWatermark(t *testing.T) {
	c, one, two, three := trio(t)
	c.leaveOnly(one, two)
	one.replicate(three)
	commitUnannounced(one, "a", two)
	c.leaveOnly(one, two, three)
	one.wantProposal()
	one.replicate(three)
	one.wantProposal(1, 2, 3)
}

func TestRule4NewcomerMustReachTheEpochStart(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	c.leaveOnly(two, three)
	three.losePower(nil)
	three.start()
	c.spread()

	// Both the follower's end and the new leader's watermark are 0, and yet "a" is committed.
	three.report(two)
	two.wantProposal()
	two.replicate(three)
	two.wantProposal(2, 3)
}

func TestRule5NewLeaderWithholdsLatest(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	c.leaveOnly(two, three)
	_, err := two.manager.ListOffset(name(0), replica.AnyEpoch, replica.Latest, false)
	c.wantError("latest", err, kerr.OffsetNotAvailable)

	two.replicate(three)
	if latest, err := two.manager.ListOffset(name(0), replica.AnyEpoch, replica.Latest, false); err != nil || latest.Offset != 1 {
		t.Fatalf("latest is %d, %v", latest.Offset, err)
	}
}

func TestRule6LeaderCountsWhomItHasAskedToRemove(t *testing.T) {
	c, one, two, _ := trio(t)
	w := one.write("a")
	c.pass(2 * maxLag)
	one.replicate(two)
	one.wantProposal(1, 2)
	one.replicate(two)
	c.wantResponse(w, errWaiting)

	c.pass(maxLag / 2)
	one.syncISR()
	c.wantResponse(w, nil)
}

func TestRule6LeaderCountsWhomItHasAskedToAdd(t *testing.T) {
	c, one, two, three := trio(t)
	c.leaveOnly(one, two)
	c.leaveOnly(one, two, three)
	one.replicate(two, three)
	delayed := decide.Command{AlterISR: &decide.AlterISR{Leader: one.member(), Changes: one.manager.Tick()}}

	// The leader has come to want the opposite, but its first proposal may still arrive.
	w := one.write("a")
	c.pass(2 * maxLag)
	one.replicate(two)
	one.wantProposal(1, 2)
	c.wantResponse(w, errWaiting)

	c.pass(maxLag / 2)
	one.syncISR()
	c.wantResponse(w, nil)
	c.command(delayed)
	if slices.Contains(c.placed(0).ISR, 3) {
		t.Fatal("a proposal took effect after a later one")
	}
}

func TestRule7FencedFollowerDoesNotJoin(t *testing.T) {
	c, one, two, three := trio(t)
	c.leaveOnly(one, two)
	one.replicate(two, three)
	one.wantProposal()
	c.leaveOnly(one, two, three)
	one.wantProposal(1, 2, 3)
}

func TestRule7EarlierRunDoesNotSpeakForAFollower(t *testing.T) {
	c, one, two, three := trio(t)
	c.leaveOnly(one, two)
	one.write("a")
	one.replicate(two, three)
	l := three.link(1)
	l.hangUp()
	l.ask()
	late := l.wire

	three.wipe()
	three.start()
	c.spread()
	one.wantProposal()
	late.arrive()
	if late.response == nil || late.response.Topics[0].Partitions[0].ErrorCode != kerr.StaleBrokerEpoch.Code {
		t.Fatalf("a fetch of the earlier run got %+v", late.response)
	}
}

func TestRule7RestartedLeaderWaitsForTheController(t *testing.T) {
	c, one, _, _ := trio(t)
	one.losePower(nil)
	c.wantError("the start", one.boot(), nil)
	_, err := one.try(batchOf(c.now, "a"), false)
	c.wantError("a write", err, kerr.NotLeaderForPartition)
	one.register()
	if one.registered() {
		t.Fatal("a new run took over the leadership of the old one")
	}
}

func TestRule8WatermarkStandsStillBelowTheMinimum(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	c.leaveOnly(one)
	c.wantResponse(one.append(batchOf(c.now, "b"), false), nil)
	one.wantVisible("a")

	// Which is why a replica that left last can lead without taking back what was seen.
	c.leaveOnly(two, three)
	two.replicate(three)
	two.syncISR()
	two.wantVisible("a")
}

func TestRule8UncleanStopDoesNotLeadOverACleanOne(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	one.losePower(nil)
	two.stop()
	three.losePower(nil)
	c.fence(1, 2, 3)
	one.start()
	c.leaveOnly(one)
	c.wantLeader(meta.NoBroker)
	two.start()
	c.wantLeader(2)
	two.wantStored("a")
}

func TestRule8LongestLogWinsWhenAllStoppedUncleanly(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "a", two, three)
	one.losePower(nil)
	two.losePower(nil)
	three.kill()
	c.fence(1, 2, 3)
	for _, n := range c.nodes {
		n.start()
	}
	c.leaveOnly(one, two, three)
	c.wantLeader(3)
}

func TestRule9MinimumIsCheckedBeforeTheAppend(t *testing.T) {
	c, one, _, _ := trio(t)
	c.leaveOnly(one)
	_, err := one.try(batchOf(c.now, "a"), true)
	c.wantError("a write", err, kerr.NotEnoughReplicas)
	one.wantStored()
}

func TestRule9MinimumIsCheckedBeforeTheResponse(t *testing.T) {
	c, one, _, _ := trio(t)
	w := one.write("a")
	c.leaveOnly(one)
	c.wantResponse(w, kerr.NotEnoughReplicasAfterAppend)
}

func TestRule10FollowerDropsBatchesOfALaterEpoch(t *testing.T) {
	c, one, two, _ := trio(t)
	one.write("a")
	l, _ := two.report(one)

	// The leader was deposed, and cut and refilled its file, while the response was being sent from it.
	later := batchOf(c.now, "of another history")
	later.SetBaseOffset(1)
	later.SetLeaderEpoch(1)
	response := &l.wire.response.Topics[0].Partitions[0]
	response.RecordBatches = append(response.RecordBatches, later...)
	l.receive()
	two.wantStored("a")
}

func TestRule10FollowerDropsAResponseToAnEarlierEpoch(t *testing.T) {
	c, one, two, three := trio(t)
	one.write("never committed")
	l, _ := three.report(one)
	c.leaveOnly(two, three)
	l.receive()
	three.wantStored()
}

func TestRule11TopicMadeAgainInheritsNothing(t *testing.T) {
	c, one, two, three := trio(t)
	commitUnannounced(one, "old", two, three)
	three.kill()
	c.command(decide.Command{DeleteTopics: []meta.UUID{c.image.Topics[topic].ID}})
	c.createTopic([][]int32{{1, 2, 3}})

	// One hears of both changes at once, and one finds the old folder when it starts.
	c.spread()
	three.start()
	for _, n := range c.nodes {
		n.wantStored()
	}
	if w := one.write("new"); w.BaseOffset != 0 {
		t.Fatalf("the first record is at offset %d", w.BaseOffset)
	}
}

func TestFolderOfADeletedTopicWaitsOutItsDelay(t *testing.T) {
	c, one, two, three := trio(t, "file.delete.delay.ms=60000")
	commitUnannounced(one, "old", two, three)
	c.command(decide.Command{DeleteTopics: []meta.UUID{c.image.Topics[topic].ID}})
	c.createTopic([][]int32{{1, 2, 3}})
	c.spread()
	one.wantStored()
	for _, folders := range []int{2, 1} {
		c.pass(59 * time.Second)
		one.manager.Maintain()
		entries, err := one.fs.List(dataDir)
		if err != nil || len(entries) != folders {
			t.Fatalf("the data folder holds %v, want %d folders: %v", entries, folders, err)
		}
	}
}

func TestRule12FollowerKnowsProducers(t *testing.T) {
	c, one, two, three := trio(t)
	one.append(c.idempotent(0, "a"), true)
	one.replicate(two, three)
	c.leaveOnly(two, three)
	c.wantResponse(two.append(c.idempotent(0, "a"), true), nil)
	two.wantStored("a")
}

func TestRule12TruncationForgetsProducersBatches(t *testing.T) {
	c, one, two, three := trio(t)
	one.append(c.idempotent(0, "a"), true)
	one.replicate(two, three)
	one.append(c.idempotent(1, "b"), true)
	c.leaveOnly(two, three)
	two.write("other")
	c.leaveOnly(two, three, one)
	two.replicate(one, three)
	two.syncISR()
	c.leaveOnly(one, three)
	c.wantLeader(1)

	one.append(c.idempotent(1, "b"), true)
	one.wantStored("a", "other", "b")
}

package sim

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/vfs"
	"github.com/weirmq/weir/internal/wire"
)

func TestFlushedTopicIsSyncedBeforeItIsAcknowledged(t *testing.T) {
	c, one, two, three := trio(t, "flush.messages=1")
	weak, strong := one.append(batchOf(c.now, "a"), false), one.write("b")
	one.replicate(two, three)
	c.wantAnswer(weak, errWaiting)
	c.wantAnswer(strong, errWaiting)
	if len(one.jobs) != 1 {
		t.Fatalf("two writes wait for %d syncs", len(one.jobs))
	}
	one.runJobs()
	c.wantAnswer(weak, nil)
	c.wantAnswer(strong, nil)
	for _, n := range c.nodes {
		n.losePower(nil)
		n.wantStored("a", "b")
	}
}

func TestFollowerOwesItsSyncToTheNextLeaderToo(t *testing.T) {
	c, one, two, three := trio(t, "flush.messages=1")
	one.write("a")
	two.fetch(one)
	three.fetch(one)
	c.leaveOnly(two, three)
	two.runJobs()
	three.report(two)
	two.wantVisible("a")
	three.losePower(nil)
	three.wantStored("a")
}

func TestIdlePartitionsAreNeitherAskedForNorAnswered(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	assignment := make([][]int32, 100)
	for i := range assignment {
		assignment[i] = []int32{1, 2}
	}
	c.createTopic(assignment)
	c.spread()
	one, two := c.node(1), c.node(2)
	one.replicate(two)
	one.write("a")
	for round, want := range [][2]int{{0, 1}, {1, 1}, {0, 0}} {
		l, request := two.report(one)
		if got := [2]int{len(request.Topics), len(l.wire.response.Topics)}; got != want {
			t.Fatalf("round %d names %v partitions in request and answer, want %v", round, got, want)
		}
		l.receive()
	}
	for range 10 {
		c.pass(maxLag / 2)
		two.fetch(one)
		one.wantProposal()
	}
	// A write after long idleness must not make the follower look long behind.
	one.write("b")
	one.wantProposal()
}

func TestLeaderWithoutAControllerRefusesWritesOnceItsFollowersAreGone(t *testing.T) {
	c, one, two, three := trio(t)
	one.write("a")
	one.replicate(two, three)
	two.kill()
	three.kill()
	waiting := one.write("b")
	c.pass(maxLag - time.Millisecond)
	one.wantProposal(1)
	c.wantAnswer(waiting, kerr.NotEnoughReplicasAfterAppend)
	_, err := one.try(batchOf(c.now, "c"), true)
	c.wantError("a write", err, kerr.NotEnoughReplicas)
	one.wantVisible("a")
}

func TestLateFetchDoesNotSetAFollowerBack(t *testing.T) {
	c, one, two, three := trio(t)
	l := two.link(1)
	l.ask()
	late := l.hangUp()
	w := one.write("a")
	one.replicate(two)
	late.arrive()
	one.replicate(three)
	c.wantAnswer(w, nil)
}

func TestFollowerStartsOverIfTheLeaderCannotConfirmItsRecords(t *testing.T) {
	c, one, two, three := trio(t)
	one.append(c.idempotent(0, "never committed"), true)
	c.leaveOnly(two, three)
	two.write("a")
	two.write("b")
	two.replicate(three)
	_, err := two.manager.DeleteRecords(name(0), 1, time.Second)
	c.wantError("deleting", err, nil)
	c.leaveOnly(two, three, one)
	two.replicate(one)
	one.wantStored("b")
}

func TestThrottleHoldsBackOnlyReplicasThatAreCatchingUp(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3, side+".replication.throttled.rate=10000", "replica.fetch.max.bytes=1")
			c.createTopic([][]int32{{1, 2}}, side+".replication.throttled.replicas=*")
			c.spread()
			one, two, three := c.node(1), c.node(2), c.node(3)
			for range 100 {
				commitUnannounced(one, strings.Repeat("x", 930), two) // 1,000 bytes as a batch
			}
			c.command(decide.Command{Move: []decide.Move{{Partition: c.partitionID(0), Target: []int32{1, 2, 3}}}})
			c.spread()
			for start := c.now; c.now.Sub(start) < 5*time.Second; c.pass(10 * time.Millisecond) {
				if l := three.link(1); l.ask() {
					if l.wire.arrive(); l.wire.response == nil {
						l.wire.collect(true)
					}
					l.receive()
				}
			}
			// Five seconds' worth, and the one that had been saved up.
			if got := len(three.stored(0)); got < 55 || got > 62 {
				t.Fatalf("%d of 100 batches were copied", got)
			}
		})
	}
}

func TestLogThatAFullDiskRefusedIsMadeLater(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	one := c.node(1)
	one.fs.SetCapacity(0)
	c.createTopic([][]int32{{1}})
	c.spread()
	_, err := one.try(batchOf(c.now, "a"), true)
	c.wantError("a write", err, kerr.KafkaStorageError)

	one.fs.SetCapacity(math.MaxInt64)
	one.manager.Upkeep()
	c.wantAnswer(one.write("a"), nil)
}

func TestStartLeavesForeignFoldersAloneAndNoticesALostTopicID(t *testing.T) {
	c, one, _, _ := trio(t)
	one.write("a")
	one.stop()
	notes := dataDir + "/backup-2026/notes"
	c.wantError("making a folder", errors.Join(one.fs.MkdirAll(filepath.Dir(notes)), vfs.WriteFile(one.fs, notes, []byte("mine"), true)), nil)
	one.start()
	_, err := vfs.ReadFile(one.fs, notes)
	c.wantError("the foreign file", err, nil)

	one.stop()
	c.wantError("removing the topic ID", one.fs.Remove(dataDir+"/"+topic+"-0/partition.metadata"), nil)
	c.wantError("the start", one.boot(), kerr.KafkaStorageError)
}

func TestFollowerCatchesUpWithALogThatWasTidiedMeanwhile(t *testing.T) {
	for policy, want := range map[string][]string{"compact": {"8"}, "delete": nil} {
		t.Run(policy, func(t *testing.T) {
			c, one, two, three := trio(t, "cleanup.policy="+policy, "retention.ms=1000", "segment.ms=1000",
				"delete.retention.ms=1000", "min.cleanable.dirty.ratio=0")
			put := func(key string, value []byte) {
				one.append(wire.NewBatch(wire.CodecNone, []wire.Record{{Timestamp: c.now.UnixMilli(), Key: []byte(key), Value: value}}), true)
			}
			put("kept", []byte("first"))
			one.replicate(two, three)
			c.leaveOnly(one, two)
			for i := range 10 {
				put([]string{"kept", "deleted"}[i%2], fmt.Append(nil, i))
			}
			put("deleted", nil) // so the log ends in offsets that hold nothing
			one.replicate(two)
			for range 4 {
				c.pass(time.Minute)
				one.manager.Upkeep()
				one.manager.Compact(t.Context(), false)
			}
			one.wantStored(want...)

			c.leaveOnly(one, two, three)
			one.replicate(two, three)
			one.wantProposal(1, 2, 3)
		})
	}
}

func TestObserverHearsEachLeadershipBeginAndEnd(t *testing.T) {
	c, one, two, three := trio(t)
	var heard []record
	two.manager.Watch(topic, replica.Observer{
		Lead:   func(_, epoch int32) { heard = append(heard, record{value: "lead " + string('0'+epoch)}) },
		Resign: func(int32) { heard = append(heard, record{value: "resign"}) },
	})
	c.leaveOnly(two, three)
	c.command(decide.Command{Move: []decide.Move{{Partition: c.partitionID(0), Target: []int32{2, 3}}}})
	c.spread()
	c.leaveOnly(three, one)
	c.wantValues("the observer heard", heard, []string{"lead 1", "resign", "lead 2", "resign"})
}

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestReplicationLosesNothingToKills(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	topic := replicationTopic(t, cluster, []int32{1, 2, 3}, "segment.bytes=16384")
	loads := []*replicationLoad{
		startReplicationLoad(t, cluster, harness.FranzIdempotent, topic),
		startReplicationLoad(t, cluster, harness.SaramaIdempotent, topic),
	}
	progress := func() {
		t.Helper()
		for _, load := range loads {
			load.awaitProgress(t)
		}
	}
	rejoin := func() {
		t.Helper()
		cluster.Start()
		for _, b := range cluster.Brokers {
			replicationAwait(t, b, topic, 0, 3)
		}
	}
	progress()
	for range 3 {
		cluster.Broker(harness.Leader(t, cluster, topic, 0)).Kill()
		progress()
		rejoin()
	}

	var controller int
	harness.Eventually(t, "a broker that takes itself for the controller", func() bool {
		controller = slices.IndexFunc(cluster.Brokers, func(b *harness.Broker) bool {
			lines := b.LogLines("following the controller")
			return len(lines) > 0 && strings.HasSuffix(lines[len(lines)-1], fmt.Sprint("controller=", b.ID))
		})
		return controller >= 0
	})
	cluster.Brokers[controller].Kill()
	progress()
	rejoin()

	cluster.Kill()
	rejoin()
	progress()

	if code := cluster.Broker(harness.Leader(t, cluster, topic, 0)).Terminate(); code != 0 {
		t.Errorf("SIGTERM ended the leader with status %d", code)
	}
	progress()
	rejoin()

	for _, load := range loads {
		load.stop()
	}
	records := harness.ReadTopic(t, cluster, topic)
	for _, load := range loads {
		load.check(t, records)
	}
	replicationAwaitIdentical(t, topic, cluster.Brokers...)
}

func TestReplicationRefusesWritesBelowTheMinimum(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: replicationSteady})
	topic := replicationTopic(t, cluster, []int32{1, 2, 3}, "min.insync.replicas=2")
	leader := cluster.Broker(1)
	conn := harness.Dial(t, leader.Addr)
	produce := func(value string) error {
		return kerr.ErrorForCode(conn.Produce(topic, 0, harness.PlainBatch(value)).ErrorCode)
	}
	if err := produce("three up"); err != nil {
		t.Fatal(err)
	}
	cluster.Broker(3).Kill()
	if err := produce("two up"); err != nil {
		t.Fatal(err)
	}
	replicationAwait(t, leader, topic, 1, 2)

	cluster.Broker(2).Kill()
	harness.Eventually(t, "the leader to miss its follower", func() bool {
		err := produce("in doubt")
		if !errors.Is(err, kerr.NotEnoughReplicas) && !errors.Is(err, kerr.NotEnoughReplicasAfterAppend) {
			t.Fatalf("with one replica up, a write got %v", err)
		}
		return errors.Is(err, kerr.NotEnoughReplicas)
	})
	for _, client := range []harness.Client{harness.Franz, harness.Sarama} {
		producer := client.Producer(t, leader, harness.ProducerOptions{Acks: "all", NoRetries: true})
		if err := producer.Send(harness.Records(topic, "refused")...)[0].Err; !errors.Is(err, kerr.NotEnoughReplicas) {
			t.Errorf("%s got %v", client, err)
		}
	}
	harness.CheckInOrder(t, harness.ReadTopic(t, leader, topic), []string{"three up", "two up"})

	cluster.Broker(2).Restart()
	harness.Retry(t, "writes to resume", func() error { return produce("resumed") })
	got := harness.Values(harness.ReadTopic(t, leader, topic))
	if slices.Contains(got, "refused") || got[len(got)-1] != "resumed" {
		t.Errorf("the topic holds %q", got)
	}
}

func TestReplicationElectsAStaleReplicaOnlyWhenAllowed(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Voters: 1, Set: replicationSteady})
	controller, first, stale := cluster.Broker(1), cluster.Broker(2), cluster.Broker(3)
	waits := replicationTopic(t, cluster, []int32{2, 3})
	serves := replicationTopic(t, cluster, []int32{2, 3}, "unclean.leader.election.enable=true")
	write := func(to *harness.Broker, topic, value string) {
		t.Helper()
		conn := harness.Dial(t, to.Addr)
		harness.Retry(t, "a write of "+value, func() error {
			return kerr.ErrorForCode(conn.Produce(topic, 0, harness.PlainBatch(value)).ErrorCode)
		})
	}
	write(first, waits, "shared")
	write(first, serves, "shared")
	stale.Kill()
	write(first, waits, "alone")
	write(first, serves, "alone")
	first.Terminate()
	stale.Restart()

	replicationAwait(t, stale, serves, 3, 1)
	write(stale, serves, "after")
	harness.CheckInOrder(t, harness.ReadTopic(t, stale, serves), []string{"shared", "after"})
	// Both partitions were judged in the same decision.
	replicationAwait(t, controller, waits, -1, 0)
	if code := harness.Dial(t, stale.Addr).Produce(waits, 0, harness.PlainBatch("refused")).ErrorCode; code != kerr.NotLeaderForPartition.Code {
		t.Errorf("the stale replica answered a write with %v", kerr.ErrorForCode(code))
	}

	first.Restart()
	first.WaitLog("gave up committed records", serves, "from_offset=1", "to_offset=1")
	for topic, want := range map[string][]string{waits: {"shared", "alone"}, serves: {"shared", "after"}} {
		replicationAwait(t, controller, topic, 0, 2)
		replicationAwaitIdentical(t, topic, first, stale)
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
	}
}

func TestReplicationDeposedLeaderAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	cluster := harness.NewBrokers(t, 3, harness.BrokerOptions{Set: []string{"broker.session.timeout.ms=1500"}})
	cable := replicationWire(t, cluster, 1)
	cluster.Start()
	old := cluster.Broker(1)

	for _, frozen := range []bool{false, true} {
		topic := replicationTopic(t, cluster, []int32{1, 2, 3})
		conn := harness.Dial(t, old.Addr)
		harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, "before")
		replicationAwait(t, old, topic, old.ID, 3) // with so short a session, a slow machine may have moved it

		restore := old.Resume
		if frozen {
			old.Pause()
		} else {
			restore = cable.pull(t)
		}
		request := harness.ProduceRequest(topic, 0, -1, harness.PlainBatch("to the old leader"))
		sent := conn.Send(request)
		var successor *harness.Broker
		harness.Retry(t, "a write to a new leader", func() error {
			leader := replicationMetadata(t, cluster.Broker(2), topic).Topics[0].Partitions[0].Leader
			if leader <= 1 {
				return fmt.Errorf("the leader is %d", leader)
			}
			successor = cluster.Broker(leader)
			return kerr.ErrorForCode(harness.Dial(t, successor.Addr).Produce(topic, 0, harness.PlainBatch("after")).ErrorCode)
		})
		if !frozen && !strings.Contains(string(replicationLog(old, topic)), "to the old leader") {
			t.Fatal("the old leader never took the write, so this proves nothing")
		}
		restore()

		answer, err := conn.Receive(request, sent)
		if err != nil {
			t.Fatal(err)
		}
		if answer.(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode == 0 {
			t.Errorf("the old leader (frozen: %v) acknowledged a write", frozen)
		}
		replicationAwait(t, old, topic, 0, 3)
		replicationAwaitIdentical(t, topic, cluster.Brokers...)
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), []string{"before", "after"})
	}
}

// replicationSmallDisk returns a folder on a file system of 8 MiB, mounted in a namespace of its own.
func replicationSmallDisk(t *testing.T) string {
	dir := t.TempDir()
	holder := harness.Start(t, harness.Command{Path: harness.Need(t, "unshare"), Args: []string{
		"--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=8m none "$0" && echo mounted && exec sleep 600`, dir,
	}})
	harness.Eventually(t, "the mount", func() bool { return !holder.Running() || holder.Stdout() != "" })
	if !holder.Running() {
		harness.Unavailable(t, "cannot mount a small file system: "+holder.Log())
	}
	return filepath.Join("/proc", fmt.Sprint(holder.Pid()), "root", dir)
}

func TestReplicationFullDiskFailsWritesAndCorruptsNothing(t *testing.T) {
	t.Parallel()
	disk := replicationSmallDisk(t)
	ballast := harness.WriteFile(t, filepath.Join(disk, "ballast"), strings.Repeat("x", 6<<20))
	cluster := harness.NewBrokers(t, 1, harness.BrokerOptions{})
	broker := cluster.Broker(1)
	broker.Args[slices.Index(broker.Args, "--data-dir")+1] = filepath.Join(disk, "data")
	cluster.Start()
	topic := replicationTopic(t, cluster, []int32{1})

	conn := harness.Dial(t, broker.Addr)
	id, epoch := conn.InitProducerID()
	var want []string
	send := func() kmsg.ProduceResponseTopicPartition {
		value := fmt.Sprint(len(want), strings.Repeat(" ", 100_001))
		answer := conn.Produce(topic, 0, harness.IdempotentBatch(id, epoch, int32(len(want)), value))
		if answer.ErrorCode == 0 {
			want = append(want, value)
		}
		return answer
	}
	answer := send()
	for answer.ErrorCode == 0 && len(want) < 100 {
		answer = send()
	}
	if answer.ErrorCode != kerr.KafkaStorageError.Code || answer.ErrorMessage == nil || !strings.Contains(*answer.ErrorMessage, "no space left") {
		t.Fatalf("after %d writes the answer is %+v", len(want), answer)
	}
	broker.WaitLog("the disk failed a log", "no space left")
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)

	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	if answer := send(); answer.ErrorCode != 0 || answer.BaseOffset != int64(len(want)-1) {
		t.Fatalf("with space again, the same batch got %+v", answer)
	}
	broker.Restart()
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
}

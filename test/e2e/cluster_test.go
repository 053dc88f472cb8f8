package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// clusterRun runs `weir topic` or `weir cluster`, given as one line, and demands success.
func clusterRun(t *testing.T, on harness.Endpoint, format string, args ...any) string {
	t.Helper()
	return harness.MustWeir(t, clusterArgs(on, format, args...)...).Stdout
}

func clusterArgs(on harness.Endpoint, format string, args ...any) []string {
	return append(strings.Fields(fmt.Sprintf(format, args...)), "--bootstrap", strings.Join(on.Bootstrap(), ","), "--timeout", harness.Patience.String())
}

// clusterRefuses demands that a command fails and names the cause.
func clusterRefuses(t *testing.T, on harness.Endpoint, cause, format string, args ...any) {
	t.Helper()
	if result := harness.Weir(t, clusterArgs(on, format, args...)...); result.Code == 0 || !strings.Contains(result.Stderr, cause) {
		t.Fatalf("%s: status %d, and no word of %q in: %s", fmt.Sprintf(format, args...), result.Code, cause, result.Stderr)
	}
}

type clusterView struct {
	Controller int32
	Voters     []int32
	Brokers    []struct {
		ID                int32
		Leaders, Replicas int
	}
}

func clusterStatus(t *testing.T, on harness.Endpoint) (view clusterView) {
	t.Helper()
	if err := json.Unmarshal([]byte(clusterRun(t, on, "cluster status --wait --json")), &view); err != nil {
		t.Fatal(err)
	}
	return view
}

func TestClusterChangesReplicationFactorUnderLoad(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: replicationSteady})
	topic := replicationTopic(t, cluster, []int32{1})
	loads := []*replicationLoad{
		startReplicationLoad(t, cluster, harness.FranzIdempotent, topic), startReplicationLoad(t, cluster, harness.SaramaIdempotent, topic),
	}
	step := func(want []int32, format string) {
		t.Helper()
		clusterRun(t, cluster, format, topic)
		if got := replicationMetadata(t, cluster.Broker(want[0]), topic).Topics[0].Partitions[0].Replicas; !slices.Equal(got, want) {
			t.Fatalf("replicas are %v, not %v", got, want)
		}
		for _, load := range loads {
			load.awaitProgress(t)
		}
	}
	step([]int32{1}, "topic replicas %s 3 --dry-run")
	step([]int32{1, 2, 3}, "topic replicas %s 3")
	step([]int32{1, 2}, "topic replicas %s 2")
	step([]int32{3, 2}, "topic move %s --to 3,2") // and away from the only broker that had it all along
	for _, load := range loads {
		load.stop()
	}
	records := harness.ReadTopic(t, cluster, topic)
	for _, load := range loads {
		load.check(t, records)
	}
	replicationAwaitIdentical(t, topic, cluster.Broker(2), cluster.Broker(3))
	harness.Eventually(t, "broker 1 to delete its copy", func() bool { return replicationLog(cluster.Broker(1), topic) == nil })
}

func TestClusterGrowsReplacesAVoterAndShrinks(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: append([]string{"leader.imbalance.check.interval.seconds=1"}, replicationSteady...)})
	clusterRun(t, cluster, "topic create orders --partitions 4")
	clusterRun(t, cluster, "topic partitions orders 8")
	load := startReplicationLoad(t, cluster, harness.FranzIdempotent, "orders")
	load.awaitProgress(t)

	added := cluster.AddBroker()
	clusterRun(t, added, "cluster rebalance")
	var view clusterView
	harness.Retry(t, "an even spread", func() error {
		view = clusterStatus(t, cluster)
		for _, b := range view.Brokers {
			if b.Replicas != 6 || b.Leaders != 2 {
				return fmt.Errorf("%+v", view.Brokers)
			}
		}
		return nil
	})

	// The hardest one to take away is the active controller.
	leaving := cluster.Broker(view.Controller)
	clusterRefuses(t, cluster, "is a controller voter", "cluster retire %d", leaving.ID)
	clusterRun(t, cluster, "cluster voter replace %d 4", leaving.ID)
	clusterRefuses(t, cluster, "still holds replicas", "cluster retire %d", leaving.ID)
	clusterRun(t, cluster, "cluster empty %d", leaving.ID)
	clusterRefuses(t, cluster, "brokers that take replicas, which is 3", "topic create wide --replicas 4")
	clusterRun(t, cluster, "cluster retire %d", leaving.ID)
	leaving.Wait()
	leaving.WaitLog("retired from the cluster")

	// With one more of the first voters gone, only the new one makes a majority.
	stopping := cluster.Broker(leaving.ID%3 + 1)
	if code := stopping.Terminate(); code != 0 {
		t.Fatalf("SIGTERM gave status %d", code)
	}
	clusterRun(t, added, "topic create later --replicas 2")
	status := clusterRun(t, added, "cluster status")
	if strings.Count(status, fmt.Sprintf("out of sync: %d", stopping.ID)) != 8 || !strings.Contains(status, "down") || strings.Contains(status, leaving.Addr) {
		t.Errorf("the status is:\n%s", status)
	}
	load.awaitProgress(t)
	load.stop()
	load.check(t, harness.ReadTopic(t, added, "orders"))
}

func TestClusterThrottlesAndCancelsAMove(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 2, harness.BrokerOptions{Voters: 1, Set: append([]string{"replica.fetch.max.bytes=1000"}, replicationSteady...)})
	topic := replicationTopic(t, cluster, []int32{1})
	conn := harness.Dial(t, cluster.Broker(1).Addr)
	for range 100 {
		conn.Produce(topic, 0, harness.PlainBatch(strings.Repeat("x", 10_000)))
	}
	size := len(replicationLog(cluster.Broker(1), topic))

	// At this rate the move needs a quarter of an hour.
	clusterRun(t, cluster, "topic move %s --to 2 --throttle 1kB --no-wait", topic)
	harness.Eventually(t, "the copy to start", func() bool { return len(replicationLog(cluster.Broker(2), topic)) > 0 })
	clusterRefuses(t, cluster, "is moving 1 partition already", "cluster rebalance")
	if moves := clusterRun(t, cluster, "cluster moves"); !strings.Contains(moves, topic) || len(replicationLog(cluster.Broker(2), topic)) > size/2 {
		t.Fatalf("the throttle did not hold the move back:\n%s", moves)
	}
	clusterRun(t, cluster, "cluster moves --cancel")
	replicationAwait(t, cluster.Broker(1), topic, 1, 1)

	clusterRun(t, cluster, "topic move %s --to 2 --throttle 100MiB", topic)
	if copied := len(replicationLog(cluster.Broker(2), topic)); copied != size {
		t.Errorf("%d of %d bytes were copied", copied, size)
	}
	if left := clusterRun(t, cluster, "topic describe %s", topic) + clusterRun(t, cluster, "cluster config"); strings.Contains(left, "throttled") {
		t.Errorf("a throttle is left:\n%s", left)
	}
}

func TestClusterWipedBrokerCopiesAgainAndNeverLeadsWithLess(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: replicationSteady})
	shared, sole := replicationTopic(t, cluster, []int32{1, 2}), replicationTopic(t, cluster, []int32{1})
	want := harness.Numbered("payment", 10)
	producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{})
	harness.MustSend(t, producer, shared, want...)
	harness.MustSend(t, producer, sole, "doomed")
	producer.Close()

	// Everything dies at once, and the leader, a voter, comes back empty.
	wiped := cluster.Broker(1)
	cluster.Kill()
	if err := os.RemoveAll(wiped.DataDir); err != nil {
		t.Fatal(err)
	}
	cluster.Start()
	replicationAwait(t, wiped, shared, 0, 2)
	replicationAwaitIdentical(t, shared, wiped, cluster.Broker(2))
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, shared), want)

	if status := clusterRun(t, cluster, "cluster status"); !strings.Contains(status, "no replica is known to be complete") {
		t.Fatalf("a partition whose only copy was wiped must wait for the operator:\n%s", status)
	}
	clusterRun(t, cluster, "cluster elect --unclean --topic %s", sole)
	replicationAwait(t, wiped, sole, 1, 1)
	harness.Eventually(t, "a broker to log the unclean election", func() bool {
		return slices.ContainsFunc(cluster.Brokers, func(b *harness.Broker) bool {
			return len(b.LogLines("unclean leader election", sole, "offsets_given_up", "from 0 on")) > 0
		})
	})
}

func TestClusterCountsWhatAnUncleanElectionGivesUp(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Voters: 1, Set: replicationSteady, Args: func(id int32) []string {
		return map[int32][]string{1: {"--metrics", metrics}}[id]
	}})
	controller, leader, stale := cluster.Broker(1), cluster.Broker(2), cluster.Broker(3)
	topic := replicationTopic(t, cluster, []int32{2, 3})
	producer := harness.FranzIdempotent.Producer(t, controller, harness.ProducerOptions{})
	harness.MustSend(t, producer, topic, "shared")
	stale.Kill()
	harness.MustSend(t, producer, topic, "lost-1", "lost-2", "lost-3")
	leader.Terminate()
	stale.Restart()
	if status := clusterRun(t, controller, "cluster status"); !strings.Contains(status, "no leader: waits for broker 2") {
		t.Fatalf("the status is:\n%s", status)
	}

	clusterRun(t, controller, "cluster config unclean.leader.election.enable=true")
	controller.WaitLog("unclean leader election", topic, "leader=3", `offsets_given_up="1 to 3`)
	harness.Eventually(t, "the election to be counted", func() bool {
		counted := harness.Scrape(t, metrics)
		return counted.Sum("weir_broker_elections_total", "kind=unclean") == 1 && counted.Sum("weir_broker_election_offsets_given_up_total") == 3
	})
}

func TestClusterRefusesAMisplacedFolder(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 2, harness.BrokerOptions{Voters: 1, Set: replicationSteady})
	other := harness.StartBrokers(t, 2, harness.BrokerOptions{Voters: 1})
	other.Kill()
	running := cluster.Broker(2)
	start := func(dir string) harness.Result {
		return harness.Weir(t, "broker", "--id", "2", "--listen", harness.FreeAddr(t), "--data-dir", dir,
			"--peer-listen", harness.FreeAddr(t), "--peers", "1="+cluster.Broker(1).PeerAddr, "--set", "broker.session.timeout.ms=200")
	}
	for dir, cause := range map[string]string{
		other.Broker(1).DataDir: "belongs to broker 1, not 2",
		other.Broker(2).DataDir: "belongs to cluster",
		t.TempDir():             "broker 2 is running already",
	} {
		if result := start(dir); result.Code == 0 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("status %d, and no word of %q in: %s", result.Code, cause, result.Stderr)
		}
	}
	if !running.Running() {
		t.Error("the rightful broker 2 was driven out")
	}
	other.Start() // its folders are unharmed
}

func TestClusterIsRecoveredFromItsLastDisk(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: replicationSteady})
	topic, want := replicationTopic(t, cluster, []int32{1, 2, 3}), harness.Numbered("payment", 10)
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, want[:5]...)
	survivor := cluster.Broker(clusterStatus(t, cluster).Controller)
	if result := harness.Weir(t, "cluster", "recover", "--data-dir", survivor.DataDir, "--yes"); !strings.Contains(result.Stderr, "in use") {
		t.Fatalf("a running broker's folder got: %s", result.Stderr)
	}
	cluster.Kill()
	for _, b := range cluster.Brokers {
		if b != survivor {
			if err := os.RemoveAll(b.DataDir); err != nil {
				t.Fatal(err)
			}
		}
	}
	harness.MustWeir(t, "cluster", "recover", "--data-dir", survivor.DataDir, "--yes")
	survivor.Restart()
	cluster.Start()
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, want[5:]...)
	replicationAwaitIdentical(t, topic, cluster.Brokers...)
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
}

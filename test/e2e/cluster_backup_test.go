package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

// backupFolder copies a broker's folder, and returns what puts the copy in its place.
func backupFolder(t *testing.T, b *harness.Broker) (restore func()) {
	t.Helper()
	backup := filepath.Join(t.TempDir(), "backup")
	if err := os.CopyFS(backup, os.DirFS(b.DataDir)); err != nil {
		t.Fatal(err)
	}
	return func() {
		t.Helper()
		if err := errors.Join(os.RemoveAll(b.DataDir), os.CopyFS(b.DataDir, os.DirFS(backup))); err != nil {
			t.Fatal(err)
		}
	}
}

func backupAwaitStatus(t *testing.T, on harness.Endpoint, want ...string) {
	t.Helper()
	harness.Retry(t, "the status to name the cause and the way out", func() error {
		status := harness.Weir(t, clusterArgs(on, "cluster status")...).Stdout
		if slices.ContainsFunc(want, func(text string) bool { return !strings.Contains(status, text) }) {
			return fmt.Errorf("it is:\n%s", status)
		}
		return nil
	})
}

// The steps share a cluster, and each leaves it healthy.
func TestClusterIsRestoredFromCopiesOfItsFolders(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: append([]string{"offsets.topic.num.partitions=1"}, replicationSteady...)})
	one, two, three := cluster.Broker(1), cluster.Broker(2), cluster.Broker(3)
	triple, pair := replicationTopic(t, cluster, []int32{1, 2, 3}), replicationTopic(t, cluster, []int32{1, 2})
	var want []string
	write := func(value string) {
		t.Helper()
		producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{})
		defer producer.Close()
		harness.MustSend(t, producer, triple, value)
		harness.MustSend(t, producer, pair, value)
		want = append(want, value)
	}
	check := func(want []string) {
		t.Helper()
		clusterStatus(t, cluster)
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, triple), want)
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, pair), want)
	}
	commit := func(offset int64) {
		t.Helper()
		offsets := kadm.Offsets{}
		offsets.AddOffset(triple, 0, offset, -1)
		harness.Retry(t, "a commit", func() error {
			return harness.NewAdmin(t, cluster).CommitAllOffsets(harness.Context(t), "ledger", offsets)
		})
	}

	// All are copied while they are stopped, and restored later.
	write("copied")
	commit(1)
	var restores []func()
	for _, b := range cluster.Brokers {
		b.Terminate()
		restores = append(restores, backupFolder(t, b))
	}
	cluster.Start()
	write("after the copy")
	commit(2)
	cluster.Kill()
	for _, restore := range restores {
		restore()
	}
	cluster.Start()
	want = want[:1]
	check(want)
	offsets, err := harness.NewAdmin(t, cluster).FetchOffsets(harness.Context(t), "ledger")
	if at, _ := offsets.Lookup(triple, 0); err != nil || at.At != 1 {
		t.Fatalf("the restored group is at %d: %v", at.At, err)
	}

	// One is restored into the running cluster. It was the last in sync for pair, and broker 2 has more than its copy.
	write("not in the copy")
	two.Terminate()
	replicationAwait(t, one, pair, 1, 1)
	one.Kill()
	restores[0]()
	cluster.Start()
	backupAwaitStatus(t, cluster, "No replica is known to be complete for 1 partition", "weir cluster elect --unclean --all")
	clusterRun(t, cluster, "cluster elect --unclean --all")
	check(want)

	// Snapshots of one instant are what a crash leaves. Without broker 3's, its partitions wait.
	write("before the crash")
	cluster.Kill()
	one.Launch()
	two.Restart()
	backupAwaitStatus(t, two, "no leader: waits for broker 3", "Broker 3 is awaited by 2 partitions", "start it with an empty one", "--unclean --all")
	if err := os.RemoveAll(three.DataDir); err != nil {
		t.Fatal(err)
	}
	cluster.Start()
	check(want)

	// The other way out does without the broker.
	cluster.Kill()
	one.Launch()
	two.Restart()
	backupAwaitStatus(t, two, "Broker 3 is awaited by 2 partitions")
	replicationAwait(t, two, pair, 0, 2)
	clusterRun(t, two, "cluster elect --unclean --all")
	write("without broker 3")
	cluster.Start()
	check(want)
}

func TestProducersAndASpoolOutliveARestore(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	broker := cluster.Broker(1)
	s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: custodySpoolRule})
	broker.Terminate()
	restore := backupFolder(t, broker)
	cluster.Start()
	survivor, _ := harness.Dial(t, broker.Addr).InitProducerID()
	cluster.Kill()
	cluster.Start() // which raises the leader epoch past any that the copy will have
	conn := harness.Dial(t, s.Addr)
	s.mustProduce(conn, harness.PlainBatch("after the copy"))
	s.waitDrained()
	s.relay.Down()
	s.mustProduce(conn, harness.PlainBatch("spooled"))

	cluster.Kill()
	restore()
	cluster.Start()
	direct := harness.Dial(t, broker.Addr)
	newcomer, _ := direct.InitProducerID()
	s.mustProduce(direct, harness.IdempotentBatch(newcomer, 0, 0, "newcomer"))
	s.mustProduce(direct, harness.IdempotentBatch(survivor, 0, 0, "survivor"))
	s.relay.Up()
	s.waitDrained()
	s.mustProduce(harness.Dial(t, s.Addr), harness.PlainBatch("later"))
	s.waitDrained()
	s.checkInOrder("newcomer", "survivor", "spooled", "later")
}

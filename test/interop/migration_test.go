//go:build interop

package interop

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// startMirrorMaker runs the manual's file, turned the given way. Later lines make it fit one broker, and start sooner.
func startMirrorMaker(t *testing.T, clusters map[string]*harness.Cluster, from, to string) *harness.Process {
	page, err := os.ReadFile(harness.Path(t, "docs", "run", "migrate.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, file, _ := strings.Cut(string(page), "```properties\n")
	file, _, _ = strings.Cut(file, "```")
	settings := []string{
		strings.NewReplacer("kafka->weir", from+"->"+to, "kafka.consumer.", from+".consumer.").Replace(file),
		from + "->" + to + ".topics=orders",
		"replication.factor=1", "offset-syncs.topic.replication.factor=1", "checkpoints.topic.replication.factor=1", "heartbeats.topic.replication.factor=1",
		"sync.group.offsets.interval.seconds=1", "emit.checkpoints.interval.seconds=1", "refresh.groups.interval.seconds=2",
	}
	for name, cluster := range clusters {
		settings = append(settings, name+".bootstrap.servers="+cluster.Bootstrap()[0])
		for _, setting := range workerSettings {
			settings = append(settings, name+"."+setting)
		}
	}
	return harness.Start(t, harness.Connect(t, "org.apache.kafka.connect.mirror.MirrorMaker", propertiesFile(t, settings...), "--clusters", to))
}

// TestMovingToWeirsBrokersAndBack follows the manual under a writer and a group that never stop.
// A transactional producer, whose topic is not mirrored, leaves a transaction open on Kafka, and is carried back there.
func TestMovingToWeirsBrokersAndBack(t *testing.T) {
	t.Parallel()
	const topic, transactions, partitions = "orders", "payments", 2
	kafka, weir := harness.StartKafka(t, harness.KafkaOptions{Set: []string{"auto.create.topics.enable=false"}}), startOwnBroker(t)
	clusters := map[string]*harness.Cluster{"kafka": kafka, "weir": weir}
	harness.CreateNamedTopic(t, kafka, topic, partitions, 1)
	harness.ShiftOffsets(t, kafka, topic, 1000)
	harness.CreateNamedTopic(t, kafka, transactions, 1, 1)
	harness.CreateNamedTopic(t, weir, transactions, 1, 1)
	sidecar := harness.StartSidecar(t, kafka, harness.SidecarOptions{Upstream: harness.StandbyConfig(weir)})
	payer := startTransactor(t, javaClient, sidecar, transactions)

	var mu sync.Mutex
	var sent []string
	read := map[string]bool{}
	producer := harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{})
	group := harness.NewClient(t, sidecar, kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics(topic), kgo.AutoCommitInterval(200*time.Millisecond),
		kgo.HeartbeatInterval(500*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
	var writing, reading sync.WaitGroup
	stop := make(chan struct{})
	stopWriting := sync.OnceFunc(func() {
		close(stop)
		writing.Wait()
	})
	t.Cleanup(reading.Wait)
	defer stopWriting()
	writing.Go(func() {
		for n, ticks := 0, time.Tick(10*time.Millisecond); ; n++ {
			value := fmt.Sprint("order-", n)
			if err := producer.Send(&kgo.Record{Topic: topic, Partition: int32(n % partitions), Value: []byte(value)})[0].Err; err != nil {
				t.Errorf("sending %s: %v", value, err)
				return
			}
			mu.Lock()
			sent = append(sent, value)
			mu.Unlock()
			select {
			case <-stop:
				return
			case <-ticks:
			}
		}
	})
	reading.Go(func() {
		for t.Context().Err() == nil {
			values := harness.Values(group.PollFetches(t.Context()).Records())
			mu.Lock()
			for _, value := range values {
				read[value] = true
			}
			mu.Unlock()
		}
	})
	groupCatchesUp := func() {
		mu.Lock()
		want := slices.Clone(sent)
		mu.Unlock()
		harness.Retry(t, "the group to read every record", func() error {
			mu.Lock()
			defer mu.Unlock()
			if i := slices.IndexFunc(want, func(value string) bool { return !read[value] }); i >= 0 {
				return fmt.Errorf("it lacks %s", want[i])
			}
			return nil
		})
	}
	move := func(from, to, side string) {
		mirrorMaker := startMirrorMaker(t, clusters, from, to)
		harness.Retry(t, "a dry run to find nothing", func() error {
			if result := sidecar.Failover("to", side, "--dry-run", "--skip-topic", transactions); result.Code != 0 || strings.Contains(result.Stdout, "warn ") {
				time.Sleep(500 * time.Millisecond) // leaves the CPU to the JVM
				return fmt.Errorf("%s%s", result.Stdout, result.Stderr)
			}
			return nil
		})
		began := time.Now()
		result := sidecar.Failover("to", side, "--yes", "--skip-topic", transactions)
		if status := sidecar.FailoverStatus(); result.Code != 0 || !status.Decision.Planned || status.Sidecars[0].InDoubt > 0 {
			t.Fatalf("%s%s%+v", result.Stdout, result.Stderr, status)
		}
		t.Logf("the switch to the %s took %v:\n%s", side, time.Since(began), result.Stdout)
		mirrorMaker.Kill()
		harness.Eventually(t, "the spool has drained", func() bool { return sidecar.Pending() == 0 })
		groupCatchesUp()
	}

	admin := harness.NewAdmin(t, kafka)
	harness.Eventually(t, "the group has committed", func() bool {
		offsets, _ := admin.FetchOffsets(harness.Context(t), "ledger") // its coordinator may not be ready
		return len(offsets[topic]) == partitions
	})
	payer.run("begin", "before", "commit", "begin", "open")
	move("kafka", "weir", "standby")
	payer.run("commit", "begin", "after", "commit")
	if _, err := admin.DeleteTopic(harness.Context(t), topic); err != nil {
		t.Fatal(err)
	}
	move("weir", "kafka", "primary")
	payer.run("begin", "back", "commit", "begin", "again", "commit")
	if aborted := strings.Count(payer.Stdout(), "aborted"); aborted != 1 {
		t.Errorf("%d transactions aborted, want the open one", aborted)
	}
	harness.Eventually(t, "the last commit", func() bool { return len(harness.ReadCommitted(t, kafka, transactions)) >= 3 })
	harness.CheckInOrder(t, harness.ReadCommitted(t, kafka, transactions), []string{"before", "back", "again"})
	harness.CheckInOrder(t, harness.ReadCommitted(t, weir, transactions), []string{"after"})
	stopWriting()
	groupCatchesUp()
	harness.CheckInOrder(t, harness.WaitRecords(t, kafka, topic, len(sent)), sent)
}

//go:build interop

package interop

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// clientRetries is what Java's producer logs for a retriable error.
const clientRetries = "Got error produce response"

// pod is an instance of a framework with its own sidecar, which has the rule that `weir init` writes.
type pod struct {
	sidecar  *harness.Sidecar
	instance *harness.Process
}

func startPod(t *testing.T, cluster *harness.Cluster, command func(bootstrap string) harness.Command) pod {
	t.Helper()
	dir := t.TempDir()
	harness.MustWeir(t, "init", dir, "--brokers", cluster.Bootstrap()[0])
	rules, err := os.ReadFile(filepath.Join(dir, "policies", "default.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Policies: map[string]string{"default.yaml": string(rules)}})
	return pod{sidecar, harness.Start(t, command(sidecar.Addr))}
}

// loseInOutage ends the pod for good, once its sidecar has given up on a write. If the sidecar acknowledges
// instead, the instance gets the time to act on that, which misled reports.
func (p pod) loseInOutage(t *testing.T, misled func() bool) {
	t.Helper()
	harness.Eventually(t, "the rule's deadline has passed", func() bool {
		return len(p.instance.LogLines(clientRetries)) > 0 || p.sidecar.Pending() > 0 && misled()
	})
	if n := p.sidecar.Pending(); n > 0 {
		t.Errorf("the sidecar holds %d records", n)
	}
	p.instance.Kill()
	p.sidecar.Kill()
}

// startOwnBroker is for a framework whose topics have fixed names. A killed worker's session ends soon.
func startOwnBroker(t *testing.T) *harness.Cluster {
	return harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0"}})
}

// setMinISR begins an outage of one topic if minimum is above its number of replicas.
func setMinISR(t *testing.T, cluster *harness.Cluster, topic string, minimum int) {
	t.Helper()
	harness.MustWeir(t, "topic", "config", topic, fmt.Sprint("min.insync.replicas=", minimum), "--bootstrap", cluster.Bootstrap()[0])
}

// waitForValues waits until a topic has each of the values, and returns its records.
func waitForValues(t *testing.T, cluster *harness.Cluster, topic string, want ...string) (records []*kgo.Record) {
	t.Helper()
	harness.Retry(t, "the records of "+topic, func() error {
		records = harness.ReadTopic(t, cluster, topic)
		got := harness.Values(records)
		if i := slices.IndexFunc(want, func(value string) bool { return !slices.Contains(got, value) }); i >= 0 {
			return fmt.Errorf("%s is not among its %d", want[i], len(got))
		}
		return nil
	})
	return records
}

func TestStreamsCountsAtLeastOnceThroughAnOutage(t *testing.T) {
	t.Parallel()
	cluster := startOwnBroker(t)
	input, output := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{})
	fifty := slices.Repeat([]string{"water weir"}, 50)
	counter := func(bootstrap string) harness.Command {
		return harness.Java(t, "WordCount", bootstrap, "counter", input, output, t.TempDir(), "at_least_once")
	}
	// The input and the repartition topic have an offset for each line and for each word.
	committed := func(lines int) func() bool {
		return func() bool { return committedRecords(t, cluster, "counter") == 3*lines }
	}

	harness.MustSend(t, producer, input, fifty...)
	first := startPod(t, cluster, counter)
	waitForValues(t, cluster, output, "weir=50")
	harness.Eventually(t, "the first inputs are committed", committed(50))
	const changelog = "counter-KSTREAM-AGGREGATE-STATE-STORE-0000000003-changelog"
	setMinISR(t, cluster, changelog, 2)
	harness.MustSend(t, producer, input, fifty...)
	first.loseInOutage(t, committed(100))

	startPod(t, cluster, counter)
	setMinISR(t, cluster, changelog, 1)
	harness.MustSend(t, producer, input, "water weir end")
	counts := map[string]int{}
	for _, update := range harness.Values(waitForValues(t, cluster, output, "end=1")) {
		word, count, _ := strings.Cut(update, "=")
		counts[word], _ = strconv.Atoi(count)
	}
	if counts["water"] < 101 || counts["weir"] < 101 {
		t.Errorf("each word came 101 times, and the last counts are %v", counts)
	}
}

// workerSettings make a worker of Connect or MirrorMaker start, commit and take over quickly, on one broker.
var workerSettings = []string{
	"plugin.discovery=service_load", "offset.flush.interval.ms=200",
	"session.timeout.ms=6000", "heartbeat.interval.ms=1000", "scheduled.rebalance.max.delay.ms=0",
	"offset.storage.partitions=1", "status.storage.partitions=1",
	"offset.storage.replication.factor=1", "status.storage.replication.factor=1", "config.storage.replication.factor=1",
}

func propertiesFile(t *testing.T, lines ...string) string {
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "worker.properties"), strings.Join(lines, "\n"))
}

// appendLines returns the number of bytes that it wrote.
func appendLines(t *testing.T, file string, lines []string) int {
	source, err := os.OpenFile(file, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	n, err := fmt.Fprintln(source, strings.Join(lines, "\n"))
	if err != nil {
		t.Fatal(err)
	}
	return n
}

// connectWorker keeps its sources' offsets in the topic "positions".
func connectWorker(t *testing.T, bootstrap, rest string) harness.Command {
	return harness.Connect(t, "org.apache.kafka.connect.cli.ConnectDistributed", propertiesFile(t, append([]string{
		"bootstrap.servers=" + bootstrap, "listeners=" + rest, "group.id=workers",
		"offset.storage.topic=positions", "config.storage.topic=connectors", "status.storage.topic=health",
		"key.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter=org.apache.kafka.connect.storage.StringConverter",
	}, workerSettings...)...))
}

func hasPosition(t *testing.T, cluster *harness.Cluster, size int) bool {
	return slices.Contains(harness.Values(harness.ReadTopic(t, cluster, "positions")), fmt.Sprintf(`{"position":%d}`, size))
}

func TestConnectSourceSkipsNothingThroughAnOutage(t *testing.T) {
	t.Parallel()
	cluster, lines := startOwnBroker(t), harness.Numbered("line", 100)
	topic, file := harness.CreateTopic(t, cluster, 1), filepath.Join(t.TempDir(), "source.txt")
	var rest string
	worker := func(bootstrap string) harness.Command {
		rest = "http://" + harness.FreeAddr(t)
		return connectWorker(t, bootstrap, rest)
	}

	size := appendLines(t, file, lines[:40])
	first := startPod(t, cluster, worker)
	putFileSource(t, rest, file, topic)
	waitForValues(t, cluster, topic, lines[:40]...)
	setMinISR(t, cluster, topic, 2)
	size += appendLines(t, file, lines[40:80])
	first.loseInOutage(t, func() bool { return hasPosition(t, cluster, size) })

	startPod(t, cluster, worker)
	setMinISR(t, cluster, topic, 1)
	appendLines(t, file, lines[80:])
	got := harness.Values(waitForValues(t, cluster, topic, lines[99]))
	if skipped := slices.DeleteFunc(lines, func(line string) bool { return slices.Contains(got, line) }); len(skipped) > 0 {
		t.Errorf("the connector skipped %q", skipped)
	}
}

func putFileSource(t *testing.T, rest, file, topic string) {
	t.Helper()
	config := fmt.Sprintf(`{"connector.class": "FileStreamSource", "file": %q, "topic": %q}`, file, topic)
	harness.Retry(t, "the worker to take the connector", func() error {
		request, err := http.NewRequestWithContext(harness.Context(t), http.MethodPut, rest+"/connectors/source/config", strings.NewReader(config))
		if err != nil {
			return err
		}
		request.Header.Set("Content-Type", "application/json")
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode >= http.StatusMultipleChoices {
			return fmt.Errorf("it responds with %s", response.Status)
		}
		return nil
	})
}

// mirrorToWest copies a topic to "east.TOPIC", and keeps its offsets in "mm2-offsets.east.internal" beside that.
func mirrorToWest(t *testing.T, east *harness.Cluster, west, topic string) harness.Command {
	settings := []string{
		"clusters=east,west", "east.bootstrap.servers=" + east.Bootstrap()[0], "west.bootstrap.servers=" + west,
		"east->west.enabled=true", "topics=" + topic, "offset.lag.max=0",
		"replication.factor=1", "offset-syncs.topic.replication.factor=1", "checkpoints.topic.replication.factor=1", "heartbeats.topic.replication.factor=1",
		"emit.heartbeats.enabled=false", "emit.checkpoints.enabled=false", "sync.topic.configs.enabled=false", "sync.topic.acls.enabled=false",
	}
	for _, setting := range workerSettings {
		settings = append(settings, "west."+setting)
	}
	return harness.Connect(t, "org.apache.kafka.connect.mirror.MirrorMaker", propertiesFile(t, settings...), "--clusters", "west")
}

func TestMirrorMakerSyncsTrueOffsetsThroughAnOutage(t *testing.T) {
	t.Parallel()
	const topic, mirrored, syncs = "orders", "east.orders", "mm2-offset-syncs.west.internal"
	east, west, orders := startOwnBroker(t), startOwnBroker(t), harness.Numbered("order", 100)
	harness.CreateNamedTopic(t, east, topic, 1, 1)
	harness.CreateNamedTopic(t, east, syncs, 1, 1, "cleanup.policy=compact")
	harness.CreateNamedTopic(t, west, mirrored, 1, 1)
	producer := harness.FranzIdempotent.Producer(t, east, harness.ProducerOptions{})
	mirrorMaker := func(bootstrap string) harness.Command { return mirrorToWest(t, east, bootstrap, topic) }
	// A sync's value is an offset in the source, and that of the same record in the target.
	offsetsOf := func(sync *kgo.Record) (source, target int64) {
		return int64(binary.BigEndian.Uint64(sync.Value)), int64(binary.BigEndian.Uint64(sync.Value[8:]))
	}
	synced := func(offset int64) func() bool {
		return func() bool {
			return slices.ContainsFunc(harness.ReadTopic(t, east, syncs), func(sync *kgo.Record) bool {
				source, _ := offsetsOf(sync)
				return source == offset
			})
		}
	}

	harness.MustSend(t, producer, topic, orders[:40]...)
	first := startPod(t, west, mirrorMaker)
	waitForValues(t, west, mirrored, orders[:40]...)
	setMinISR(t, west, mirrored, 2)
	harness.MustSend(t, producer, topic, orders[40:80]...)
	first.loseInOutage(t, synced(79))

	startPod(t, west, mirrorMaker)
	setMinISR(t, west, mirrored, 1)
	harness.MustSend(t, producer, topic, orders[80:]...)
	harness.Eventually(t, "the last record has its sync", synced(99))
	copies := harness.Values(harness.ReadTopic(t, west, mirrored))
	for _, sync := range harness.ReadTopic(t, east, syncs) {
		if source, target := offsetsOf(sync); target < 0 || target >= int64(len(copies)) || copies[target] != orders[source] {
			t.Errorf("a sync says that offset %d was mirrored to %d", source, target)
		}
	}
	if skipped := slices.DeleteFunc(orders, func(order string) bool { return slices.Contains(copies, order) }); len(skipped) > 0 {
		t.Errorf("MirrorMaker skipped %q", skipped)
	}
}

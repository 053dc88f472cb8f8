package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

const (
	backPressureConfig = "limits: {buffered_bytes: 2MiB}"
	// backPressureRule keeps a batch waiting for the cluster, where a default one would soon store it.
	backPressureRule = "on_exhausted: reject\nretry: {deadline: 5m, attempts: 100}"
)

// backPressureHeap returns a check that a process's heap has since grown by at most so many MiB.
// The heap is judged, since the race detector multiplies resident memory. It includes garbage,
// so the check goes on scraping, which makes the collector run.
func backPressureHeap(t *testing.T, name, metrics string) func(most float64) {
	heap := func() float64 { return harness.Scrape(t, metrics).Sum("go_memstats_heap_alloc_bytes") / (1 << 20) }
	before := heap()
	return func(most float64) {
		t.Helper()
		harness.Retry(t, "the heap of the "+name+" to be within its bound", func() error {
			if grown := heap() - before; grown > most {
				return fmt.Errorf("it has grown by %.1f MiB, which is past %.0f MiB", grown, most)
			}
			return nil
		})
	}
}

func backPressureBrokers(t *testing.T, n int, options harness.BrokerOptions) (cluster *harness.Cluster, metricsOfFirst string) {
	metrics := harness.FreeAddr(t)
	options.Args = func(id int32) []string { return map[int32][]string{1: {"--metrics", metrics}}[id] }
	return harness.StartBrokers(t, n, options), metrics
}

func backPressureWrite(topic string, bytes int) *kmsg.ProduceRequest {
	request := harness.ProduceRequest(topic, 0, -1, harness.PlainBatch(strings.Repeat("x", bytes)))
	request.TimeoutMillis = 300_000 // as long as the rule allows, since it may wait behind a whole flood
	return request
}

func backPressureCheckEnd(t *testing.T, cluster harness.Endpoint, topic string, want int) {
	t.Helper()
	ends, err := harness.NewAdmin(t, cluster).ListEndOffsets(t.Context(), topic)
	if got := ends[topic][0].Offset; err != nil || got != int64(want) {
		t.Errorf("the topic ends at %d, want %d (%v)", got, want, err)
	}
}

func TestBackPressureOfASlowClusterReachesTheSidecarsClients(t *testing.T) {
	t.Parallel()
	for name, load := range map[string]struct{ connections, each, bytes int }{
		"one connection":               {1, 128, 512 << 10},
		"many connections":             {128, 1, 512 << 10},
		"many connections, tiny loads": {64, 250, 1},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
			topic := harness.CreateTopic(t, cluster, 1)
			sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: backPressureRule, Config: backPressureConfig})
			harness.Dial(t, sidecar.Addr).Produce(topic, 0, harness.PlainBatch("first"))
			checkHeap := backPressureHeap(t, "sidecar", sidecar.Admin)

			cluster.Broker(1).Pause()
			flood := harness.StartFlood(t, sidecar.Addr, load.connections, load.each, backPressureWrite(topic, load.bytes))
			harness.Settled(t, "the bytes in memory", 1<<20, func() float64 { return sidecar.Metrics().Sum("weir_client_buffered_bytes") })
			offered := load.connections * load.each
			if read := sidecar.Metrics().Sum("weir_client_requests_total", "api=Produce"); read == 0 || int(read) > offered/4 {
				t.Errorf("the sidecar read %v of %d requests", read, offered)
			}
			checkHeap(16)

			cluster.Broker(1).Resume()
			flood.Finish(harness.Delivered)
			backPressureCheckEnd(t, cluster, topic, 1+offered)
		})
	}
}

func TestBackPressureOfASlowFollowerReachesTheBrokersClients(t *testing.T) {
	t.Parallel()
	const connections, each = 32, 300
	cluster, metrics := backPressureBrokers(t, 2, harness.BrokerOptions{Voters: 1, Set: replicationSteady})
	topic := replicationTopic(t, cluster, []int32{1, 2}, "min.insync.replicas=2")
	replicationAwait(t, cluster.Broker(1), topic, 1, 2)
	received := func() float64 { return harness.Scrape(t, metrics).Sum("weir_broker_received_bytes_total") }
	checkHeap, before := backPressureHeap(t, "broker", metrics), received()

	cluster.Broker(2).Pause()
	const bytes = 12 << 10
	flood := harness.StartFlood(t, cluster.Broker(1).Addr, connections, each, backPressureWrite(topic, bytes))
	if read := (harness.Settled(t, "the bytes read", before+connections*bytes, received) - before) / bytes; read > connections*each/2 {
		t.Errorf("the broker read %.0f of %d requests", read, connections*each)
	}
	checkHeap(16)

	cluster.Broker(2).Resume()
	flood.Finish(harness.Delivered)
	backPressureCheckEnd(t, cluster, topic, connections*each)
}

func TestBackPressureOfSlowConsumersHoldsNoRecordsAndStopsNoProducer(t *testing.T) {
	t.Parallel()
	const connections, batchBytes, logBytes = 8, 512 << 10, 16 << 20
	for name, rule := range map[string]string{"relayed": "", "watched for poison records": "consumer: {groups: [slow]}"} {
		t.Run(name, func(t *testing.T) {
			cluster, metrics := backPressureBrokers(t, 1, harness.BrokerOptions{})
			topic := harness.CreateTopic(t, cluster, 1)
			harness.StartFlood(t, cluster.Broker(1).Addr, 1, logBytes/batchBytes, backPressureWrite(topic, batchBytes)).Finish(harness.Delivered)
			sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: rule, Config: backPressureConfig})
			port := addressesShown(t, sidecar)[1]
			backPressureJoin(t, harness.Dial(t, port), "slow", topic)
			checkBroker, checkSidecar := backPressureHeap(t, "broker", metrics), backPressureHeap(t, "sidecar", sidecar.Admin)

			// None of them ever reads.
			harness.StartFlood(t, port, connections, 64, harness.FetchRequest(topic, 1, logBytes))
			harness.Settled(t, "the fetches", connections-1, func() float64 { return sidecar.Metrics().Sum("weir_client_requests_total", "api=Fetch") })
			checkBroker(8)
			checkSidecar(48)
			// A decoded answer counts while it is edited, so one look may catch it. One that waits for its consumer must not.
			harness.Retry(t, "the producers' budget to be free of records", func() error {
				if held := sidecar.Metrics().Sum("weir_client_buffered_bytes"); held >= batchBytes {
					return fmt.Errorf("consumers that do not read hold %.0f bytes of it", held)
				}
				return nil
			})
			harness.StartFlood(t, port, 1, 8, backPressureWrite(topic, batchBytes)).Finish(harness.Delivered)
		})
	}
}

// backPressureJoin makes the connection's client ID that of a group which reads the topic.
func backPressureJoin(t *testing.T, conn *harness.Conn, group, topic string) {
	addressesMetadata(conn, 12, topic)
	harness.Retry(t, "the group's offsets", func() error {
		harness.Call[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: group})
		offsets := harness.Call[*kmsg.OffsetFetchResponse](conn, &kmsg.OffsetFetchRequest{
			Version: 5, Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		})
		if err := kerr.ErrorForCode(offsets.ErrorCode); err != nil {
			return fmt.Errorf("OffsetFetch: %w", err)
		}
		return nil
	})
}

//go:build interop

package interop

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func TestJavaReadsInItsRackUnderAQuotaFromKafkasTool(t *testing.T) {
	t.Parallel()
	metrics := map[int32]string{}
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{
		Set: []string{"group.initial.rebalance.delay.ms=0", "quota.window.num=2", "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		Args: func(id int32) []string {
			metrics[id] = harness.FreeAddr(t)
			return []string{"--rack", fmt.Sprint("zone-", id), "--metrics", metrics[id]}
		},
	})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	configs, entity := tool{t, "ConfigCommand", sidecar}, " --entity-type users --entity-default --entity-type clients --entity-name near"
	configs.run("--alter --add-config consumer_byte_rate=100000"+entity, "Completed updating")
	configs.run("--describe"+entity, `client-id 'near' are consumer_byte_rate=100000`)

	for _, route := range []harness.Endpoint{cluster, sidecar} {
		topic, want := harness.CreateTopic(t, cluster, 1), harness.Numbered(strings.Repeat("x", 1000), 300)
		writer := harness.NewClient(t, cluster, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10))
		if err := writer.ProduceSync(harness.Context(t), harness.Records(topic, want...)...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		follower := harness.Leader(t, cluster, topic, 0)%3 + 1
		throttled := func() float64 { return harness.Scrape(t, metrics[follower]).Sum("weir_broker_throttle_seconds_total") }
		before := throttled()
		properties := fmt.Sprintf("client.id=near\nclient.rack=zone-%d\nisolation.level=read_committed\n", follower)
		consumer := javaClient(t, "consume", route.Bootstrap()[0], topic, topic, fmt.Sprint(len(want)), "consumer")
		consumer.Env = []string{"CLIENT_PROPERTIES=" + harness.WriteFile(t, filepath.Join(t.TempDir(), "client.properties"), properties)}
		lines := harness.MustRun(t, consumer).Lines()
		if len(lines) != len(want) || !strings.Contains(lines[len(want)-1], want[len(want)-1]) {
			t.Fatalf("Java read %d of %d records, or in another order", len(lines), len(want))
		}
		for id, addr := range metrics {
			if served := harness.Scrape(t, addr).Sum("weir_broker_fetched_bytes_total", "topic="+topic); (served > 0) != (id == follower) {
				t.Errorf("broker %d served %v bytes, and %d is in the consumer's rack", id, served, follower)
			}
		}
		if throttled() == before {
			t.Error("three seconds' worth of records was read without a pause")
		}
	}
}

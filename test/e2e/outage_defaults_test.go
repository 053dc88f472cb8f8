package e2e

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestOutageWithoutARuleCostsNoBatchThatAClientWouldHaveKept(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 1)
	relay := harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: map[string]string{}})
	listening, silent := harness.Dial(t, sidecar.Addr), harness.Dial(t, sidecar.Addr)
	if response := listening.Produce(topic, 0, harness.PlainBatch("before")); response.ErrorCode != 0 {
		t.Fatal(response.ErrorCode)
	}

	relay.Down()
	listening.WaitClosed()
	want := harness.Numbered("during", 3)
	for _, value := range want {
		silent.Send(harness.ProduceRequest(topic, 0, 0, harness.PlainBatch(value)))
	}
	harness.Eventually(t, "the sidecar to read a batch", func() bool {
		return sidecar.Metrics().Sum("weir_client_requests_total", "api=Produce") > 1
	})
	relay.Up()
	want = append([]string{"before"}, want...)
	harness.CheckInOrder(t, harness.WaitRecords(t, cluster, topic, len(want)), want)
}

// kafkajs fails a send after six Metadata responses with errors, which is sooner than at a dead broker.
func TestOutageLetsAKafkajsProducerEndEachRefresh(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 1)
	relay := harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: map[string]string{}})
	consumer := harness.Dial(t, sidecar.Addr)
	metadataOf(consumer, 6, topic)

	relay.Down()
	sidecar.WaitLog("a broker is unreachable")
	producer := harness.Dial(t, sidecar.Addr)
	if response := producer.Produce(topic, 0, harness.PlainBatch("during")); response.ErrorCode == 0 {
		t.Fatal("a broker that is away took a batch")
	}
	for i := 1; i <= 8; i++ {
		if p := metadataOf(producer, 6, topic)[topic].Partitions[0]; (p.ErrorCode == 0 && p.Leader >= 0) != (i%4 == 0) {
			t.Errorf("the producer's response %d shows %+v", i, p)
		}
		if p := metadataOf(consumer, 6, topic)[topic].Partitions[0]; p.ErrorCode == 0 {
			t.Errorf("the consumer's response %d shows %+v", i, p)
		}
	}
}

func TestOutageLeavesKafkajsAndSaramaACoordinator(t *testing.T) {
	t.Parallel()
	relay := harness.StartRelay(t, harness.SharedBroker(t))
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{})
	conn := harness.Dial(t, sidecar.Addr)
	broker := harness.Call[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 6, Topics: []kmsg.MetadataRequestTopic{}}).Brokers[0]

	relay.Down()
	for _, version := range []int16{2, 3} {
		found := harness.Call[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: version, CoordinatorKey: "group"})
		if found.ErrorCode != 0 || found.NodeID != broker.NodeID || found.Port != broker.Port {
			t.Fatalf("got %+v, want the sidecar's address for %+v", found, broker)
		}
		coordinator := harness.Dial(t, fmt.Sprintf("%s:%d", found.Host, found.Port))
		if beat := harness.Call[*kmsg.HeartbeatResponse](coordinator, &kmsg.HeartbeatRequest{Version: 3, Group: "group"}); beat.ErrorCode == 0 {
			t.Error("a coordinator that is away took a heartbeat")
		}
	}
}

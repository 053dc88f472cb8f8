package e2e

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestSidecarStartedBeforeItsClusterServesAtOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.NewBrokers(t, 1, harness.BrokerOptions{})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	early, request := harness.Dial(t, sidecar.Addr), &kmsg.ApiVersionsRequest{}
	id := early.Send(request)
	sidecar.WaitLog("the cluster is unreachable")
	cluster.Start()
	if ack := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}).Send(harness.Records("fresh", "first")...)[0]; ack.Err != nil || ack.Offset != 0 {
		t.Errorf("the first write got %+v", ack)
	}
	if _, err := early.Receive(request, id); err != nil {
		t.Errorf("the request that came early: %v", err)
	}
}

func TestSidecarAnswersFromMemoryAfterARestartInAnOutage(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		kept, rejected := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
		relay := harness.StartRelay(t, cluster)
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Policies: map[string]string{
			"test.yaml": "team: test\nrules:\n  - topics: ['" + rejected + "']\n    on_exhausted: reject\n  - topics: ['*']\n",
		}})
		before := addressesMetadata(harness.Dial(t, sidecar.Addr), 12, kept, rejected).Topics
		healthy := before[slices.IndexFunc(before, func(t kmsg.MetadataResponseTopic) bool { return *t.Topic == kept })]
		relay.Down()
		sidecar.Restart()

		conn := harness.Dial(t, addressesShown(t, sidecar)[healthy.Partitions[0].Leader])
		topics := addressesMetadata(conn, 12, kept, rejected, "never-existed").Topics
		if got, want := topics[0].Partitions[0], healthy.Partitions[0]; got.ErrorCode != 0 || got.Leader != want.Leader || got.LeaderEpoch != want.LeaderEpoch {
			t.Errorf("a topic that rides out outages shows %+v, want %+v", got, want)
		}
		if got := topics[1].Partitions[0]; got.ErrorCode != kerr.LeaderNotAvailable.Code || got.Leader != -1 {
			t.Errorf("a topic under reject shows %+v", got)
		}
		if got := topics[2]; got.ErrorCode != kerr.LeaderNotAvailable.Code || len(got.Partitions) > 0 {
			t.Errorf("a topic that never existed shows %+v", got)
		}
		if id, _ := conn.InitProducerID(); id < 1<<62 {
			t.Errorf("producer ID %d could be one of the cluster's", id)
		}

		start := time.Now()
		codes := []int16{
			harness.Call[*kmsg.FetchResponse](conn, addressesFetch(12, healthy, 0)).Topics[0].Partitions[0].ErrorCode,
			harness.Call[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"g"}}).Coordinators[0].ErrorCode,
			harness.Call[*kmsg.HeartbeatResponse](conn, &kmsg.HeartbeatRequest{Version: 4, Group: "g"}).ErrorCode,
			harness.Call[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &kept}).ErrorCode,
		}
		if slices.ContainsFunc(codes, func(code int16) bool { return !kerr.IsRetriable(kerr.ErrorForCode(code)) }) || time.Since(start) < 400*time.Millisecond {
			t.Errorf("got the errors %v within %v; want retriable ones, paced", codes, time.Since(start))
		}
		relay.Up()
		harness.Retry(t, "a fetch on the same connection", func() error {
			return kerr.ErrorForCode(harness.Call[*kmsg.FetchResponse](conn, addressesFetch(12, healthy, 0)).Topics[0].Partitions[0].ErrorCode)
		})
	})
}

func TestSidecarShowsALeaderlessPartitionWithItsLastLeader(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t, kfake.NumBrokers(2))
	topic := harness.CreateTopic(t, cluster, 1)
	if err := cluster.Fake.MoveTopicPartition(topic, 0, 1); err != nil {
		t.Fatal(err)
	}
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	conn, ports := harness.Dial(t, sidecar.Addr), addressesShown(t, sidecar)
	addressesMetadata(conn, 12, topic)
	broken := *addressesMetadata(harness.Dial(t, cluster.Bootstrap()[0]), 12, topic)
	broken.Brokers = slices.DeleteFunc(broken.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == 1 })
	broken.Topics[0].Partitions[0] = kmsg.MetadataResponseTopicPartition{ErrorCode: kerr.LeaderNotAvailable.Code, Leader: -1, LeaderEpoch: 7, Replicas: []int32{1}}
	cluster.Fake.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.Fake.KeepControl()
		answer := broken
		answer.Version = request.GetVersion()
		return &answer, nil, true
	})
	got := addressesMetadata(conn, 12, topic)
	if p := got.Topics[0].Partitions[0]; p.ErrorCode != 0 || p.Leader != 1 || p.LeaderEpoch != 7 || !maps.Equal(ports, map[int32]string{
		got.Brokers[0].NodeID: addressOf(got.Brokers[0].Host, got.Brokers[0].Port), 1: addressOf(got.Brokers[1].Host, got.Brokers[1].Port),
	}) {
		t.Errorf("got %+v", got)
	}
}

func TestSidecarKeepsConsumersConnectedThroughAnOutage(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		topic := harness.CreateTopic(t, cluster, 1)
		relay := harness.StartRelay(t, cluster)
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "on_exhausted: spool\n" + outageRule})
		producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
		member := harness.NewClient(t, sidecar, kgo.ConsumeTopics(topic), kgo.ConsumerGroup(topic), kgo.HeartbeatInterval(100*time.Millisecond))
		config := sarama.NewConfig()
		config.Consumer.Retry.Backoff = 50 * time.Millisecond
		consumer, err := sarama.NewConsumer(sidecar.Bootstrap(), config)
		if err != nil {
			t.Fatal(err)
		}
		defer consumer.Close()
		partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
		if err != nil {
			t.Fatal(err)
		}
		defer partition.Close()
		expect := func(want string) {
			t.Helper()
			ctx := harness.Context(t)
			for got := []string(nil); !slices.Contains(got, want); got = harness.Values(member.PollFetches(ctx).Records()) {
				if ctx.Err() != nil {
					t.Fatalf("franz-go never read %q", want)
				}
			}
			select {
			case message := <-partition.Messages():
				if message == nil || string(message.Value) != want {
					t.Fatalf("Sarama read %v, want %q", message, want)
				}
			case <-ctx.Done():
				t.Fatalf("Sarama never read %q", want)
			}
		}
		harness.MustSend(t, producer, topic, "before")
		expect("before")
		relay.Down()
		outageCheckCustody(t, harness.MustSend(t, producer, topic, "during"))
		harness.Eventually(t, "consumers have been refused a few times", func() bool {
			return sidecar.Metrics().Sum("weir_outage_answers_total", "kind=unavailable") >= 8
		})
		relay.Up()
		expect("during")
		if n := sidecar.Metrics().Sum("weir_client_connections_closed_total"); n > 0 {
			t.Errorf("the sidecar closed %v connections", n)
		}
	})
}

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// firstFetch asks for partition 0 from an offset, without a session and without waiting.
func firstFetch(topic string, offset int64) *kmsg.FetchRequest {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.FetchOffset, asked.PartitionMaxBytes = offset, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	return request
}

func TestQuotas(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"quota.window.num=2"}, Args: func(int32) []string { return []string{"--metrics", metrics} },
	})
	dial := func(t *testing.T, clientID string) *harness.Conn {
		conn := harness.Dial(t, cluster.Brokers[0].Addr)
		conn.ClientID = clientID
		return conn
	}
	produce := func(conn *harness.Conn, topic string, bytes int) time.Duration {
		response := harness.Call[*kmsg.ProduceResponse](conn, harness.ProduceRequest(topic, 0, -1, harness.PlainBatch(strings.Repeat("x", bytes))))
		return time.Duration(response.ThrottleMillis) * time.Millisecond
	}

	t.Run("a tenant that is over quota waits, and no other", func(t *testing.T) {
		topic := harness.CreateTopic(t, cluster, 1)
		harness.SetQuota(t, cluster, "client-id=greedy", "producer_byte_rate", 1000)
		greedy := dial(t, "greedy")
		if pause := produce(greedy, topic, 100_000); pause < 99*time.Second || pause > 100*time.Second {
			t.Fatalf("100 seconds' worth cost a pause of %v", pause)
		}
		ignored := harness.ProduceRequest(topic, 0, -1, harness.PlainBatch("held back"))
		id := greedy.Send(ignored)
		for range 20 {
			if pause := produce(dial(t, "modest"), topic, 100_000); pause != 0 {
				t.Fatalf("another client must pause for %v", pause)
			}
		}
		if n := len(harness.ReadTopic(t, cluster, topic)); n != 21 {
			t.Errorf("the topic has %d records, so the paused connection was read", n)
		}
		scraped := harness.Scrape(t, metrics)
		if scraped.Sum("weir_broker_throttled_connections") != 1 || scraped.Sum("weir_broker_throttled_requests_total", "quota=producer_byte_rate") != 1 {
			t.Error("the metrics do not show one paused connection")
		}
		harness.SetQuota(t, cluster, "client-id=greedy", "producer_byte_rate", 0)
		if _, err := greedy.Receive(ignored, id); err != nil {
			t.Errorf("after the quota was lifted: %v", err)
		}
	})

	t.Run("acks=0 is paused too, and loses nothing", func(t *testing.T) {
		topic := harness.CreateTopic(t, cluster, 1)
		harness.SetQuota(t, cluster, "user=ANONYMOUS,client-id=blind", "producer_byte_rate", 10_000)
		conn, began := dial(t, "blind"), time.Now()
		for range 4 {
			conn.Send(harness.ProduceRequest(topic, 0, 0, harness.PlainBatch(strings.Repeat("x", 5000))))
		}
		conn.Close()
		harness.WaitRecords(t, cluster, topic, 4)
		if took := time.Since(began); took < 500*time.Millisecond {
			t.Errorf("two seconds' worth was written in %v", took)
		}
	})

	t.Run("a throttled fetch is empty, and the next is served", func(t *testing.T) {
		topic := harness.CreateTopic(t, cluster, 1)
		produce(dial(t, "writer"), topic, 15_000)
		harness.SetQuota(t, cluster, "client-id=reader", "consumer_byte_rate", 10_000)
		conn := dial(t, "reader")
		fetch := func() *kmsg.FetchResponse { return harness.Call[*kmsg.FetchResponse](conn, firstFetch(topic, 0)) }
		served := func(r *kmsg.FetchResponse) bool {
			return r.ThrottleMillis == 0 && len(r.Topics) == 1 && len(r.Topics[0].Partitions[0].RecordBatches) > 15_000
		}
		throttled := fetch()
		if !served(throttled) {
			t.Fatalf("a batch larger than the quota is not served: throttle time %d", throttled.ThrottleMillis)
		}
		harness.Eventually(t, "a throttled fetch", func() bool {
			throttled = fetch()
			return !served(throttled)
		})
		if throttled.ThrottleMillis == 0 || len(throttled.Topics) > 0 || !served(fetch()) {
			t.Errorf("the throttled response is %+v, or the next was not served", throttled)
		}
	})

	t.Run("franz-go is slowed both ways, also through the sidecar", func(t *testing.T) {
		for name, to := range map[string]harness.Endpoint{"direct": cluster, "sidecar": harness.StartSidecar(t, cluster, harness.SidecarOptions{})} {
			topic, want := harness.CreateTopic(t, cluster, 1), harness.Numbered(strings.Repeat("x", 1000), 400)
			harness.SetQuota(t, cluster, "client-id="+name, "producer_byte_rate", 200_000)
			harness.SetQuota(t, cluster, "client-id="+name, "consumer_byte_rate", 200_000)
			client := harness.NewClient(t, to, kgo.ClientID(name),
				kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(16<<10), kgo.FetchMaxBytes(32<<10))
			began := time.Now()
			if err := client.ProduceSync(harness.Context(t), harness.Records(topic, want...)...).FirstErr(); err != nil {
				t.Fatal(err)
			}
			writing := time.Since(began)
			client.AddConsumeTopics(topic)
			harness.CheckInOrder(t, pollRecords(t, client, len(want)), want)
			if reading := time.Since(began) - writing; min(writing, reading) < 700*time.Millisecond {
				t.Errorf("%s: two seconds' worth was written in %v and read in %v", name, writing, reading)
			}
		}
	})

	t.Run("request time counts work, and not waiting", func(t *testing.T) {
		topic := harness.CreateTopic(t, cluster, 1)
		harness.SetQuota(t, cluster, "client-id=waits", "request_percentage", 30)
		waiting := firstFetch(topic, 0)
		waiting.MinBytes, waiting.MaxWaitMillis = 1, 600
		if r := harness.Call[*kmsg.FetchResponse](dial(t, "waits"), waiting); r.ThrottleMillis != 0 {
			t.Errorf("a fetch that only waited must pause for %d ms", r.ThrottleMillis)
		}
		harness.SetQuota(t, cluster, "client-id=asks", "request_percentage", 0.001)
		conn := dial(t, "asks")
		harness.Eventually(t, "the longest pause for request time", func() bool {
			return harness.Call[*kmsg.MetadataResponse](conn, &kmsg.MetadataRequest{Version: 12}).ThrottleMillis == 1000
		})
	})

	t.Run("quotas outlive a crash, and bind an address", func(t *testing.T) {
		harness.SetQuota(t, cluster, "ip=127.0.0.1", "connection_creation_rate", 10)
		cluster.Kill()
		cluster.Start()
		accepted := 0
		for ; accepted < 500; accepted++ {
			if _, err := dial(t, "").Try(&kmsg.ApiVersionsRequest{}); err != nil {
				break
			}
		}
		if accepted == 500 || harness.Scrape(t, metrics).Sum("weir_broker_connections_dropped_total", "reason=quota") == 0 {
			t.Errorf("%d connections were accepted, or none was counted as refused", accepted)
		}
	})
}

func TestOneAddressCannotTakeEveryConnection(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"max.connections.per.ip=1000", "max.connections.per.ip.overrides=[::1]:7, 127.0.0.1:20"},
	})
	admin := harness.NewAdmin(t, cluster)
	if _, err := admin.AlterBrokerConfigs(harness.Context(t), nil, 1); err != nil { // which opens its connections
		t.Fatal(err)
	}
	var held []*harness.Conn
	connects := func() bool {
		conn := harness.Dial(t, cluster.Broker(1).Addr)
		_, err := conn.Try(&kmsg.ApiVersionsRequest{})
		if err == nil {
			held = append(held, conn)
		}
		return err == nil
	}
	for connects() {
		if len(held) > 20 {
			t.Fatal("more than 20 connections were served")
		}
	}
	held[0].Close()
	harness.Eventually(t, "a closed connection makes room", connects)

	for value, valid := range map[string]bool{"": true, "broker.example:5": false} {
		altered, err := admin.AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: "max.connections.per.ip.overrides", Value: &value}}, 1)
		if err != nil || (altered[0].Err == nil) != valid {
			t.Fatalf("setting %q: %+v, %v", value, altered, err)
		}
	}
	if !connects() {
		t.Error("the limit outlives its override")
	}
}

func TestQuotasNeedTheClustersConfigsPermissions(t *testing.T) {
	t.Parallel()
	admin := harness.NewAdmin(t, harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"acl.enable=true"}}))
	if _, err := admin.DescribeClientQuotas(harness.Context(t), false, nil); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("describing: %v", err)
	}
	altered, err := admin.AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{{
		Entity: kadm.ClientQuotaEntity{{Type: "user"}}, Ops: []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1}},
	}})
	if err != nil || !errors.Is(altered[0].Err, kerr.ClusterAuthorizationFailed) {
		t.Errorf("altering: %+v, %v", altered, err)
	}
}

func pollRecords(t *testing.T, client *kgo.Client, n int) (records []*kgo.Record) {
	t.Helper()
	for ctx := harness.Context(t); len(records) < n; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(records), n, err)
		}
		records = append(records, fetches.Records()...)
	}
	return records
}

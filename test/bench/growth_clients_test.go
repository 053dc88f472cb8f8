//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/weirmq/weir/test/harness"
)

const growthRounds = 3

var growthValue = strings.Repeat("x", 1000)

// growthWrite sends one batch and demands that it is delivered. It is safe on any one goroutine.
func growthWrite(conn *harness.Conn, topic string, batch []byte) error {
	response, err := conn.Try(harness.ProduceRequest(topic, 0, -1, batch))
	if err != nil {
		return err
	}
	return harness.Delivered(response)
}

// growthEachPath does some work on a broker directly, and then through a sidecar. Each time it has a new topic.
func growthEachPath(t *testing.T, g *growth, records int, work func(addr, topic string)) *harness.Cluster {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	broker, sidecar := cluster.Broker(1), harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	direct, relayed := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	g.cost("broker", func() { work(broker.Addr, direct) }, broker.Process)
	g.cost("sidecar", func() { work(sidecar.Addr, relayed) }, sidecar.Process)
	storeExpectWritten(t, cluster, 2*records, direct, relayed)
	return cluster
}

// TestGrowthOfConnections has all connections at once write 1 kB records, one at a time each, and fetch one. They stay open.
func TestGrowthOfConnections(t *testing.T) {
	const each = 20
	batch := harness.PlainBatch(growthValue)
	measureGrowth(t, 100, growthRounds, func(t *testing.T, g *growth) {
		growthEachPath(t, g, g.size*each, func(addr, topic string) {
			var clients errgroup.Group
			for range g.size {
				conn := harness.Dial(t, addr)
				clients.Go(func() error {
					for range each {
						if err := growthWrite(conn, topic, batch); err != nil {
							return err
						}
					}
					response, err := conn.Try(harness.FetchRequest(topic, 1, int32(len(batch))))
					if err == nil && len(response.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches) == 0 {
						err = fmt.Errorf("a fetch was answered with %+v", response)
					}
					return err
				})
			}
			growthMust(t, clients.Wait())
		})
	})
}

// TestGrowthOfProducers has idempotent producers write five 1 kB batches each to one partition, which fills the broker's window.
func TestGrowthOfProducers(t *testing.T) {
	const connections, each = 20, 5
	measureGrowth(t, 1000, 1, func(t *testing.T, g *growth) {
		cluster := growthEachPath(t, g, g.size*each, func(addr, topic string) {
			harness.Dial(t, addr).InitProducerID() // waits until the broker has IDs
			var clients errgroup.Group
			for range connections {
				conn := harness.Dial(t, addr)
				clients.Go(func() (err error) {
					for n := 0; n < g.size/connections && err == nil; n++ {
						err = growthProducer(conn, topic, each)
					}
					return err
				})
			}
			growthMust(t, clients.Wait())
		})
		cluster.Kill()
		g.time("broker, start after kill -9", cluster.Start)
	})
}

func growthProducer(conn *harness.Conn, topic string, batches int32) error {
	request := kmsg.NewPtrInitProducerIDRequest()
	request.Version = 4
	response, err := conn.Try(request)
	if err != nil {
		return err
	}
	producer := response.(*kmsg.InitProducerIDResponse)
	if producer.ErrorCode != 0 {
		return fmt.Errorf("InitProducerId was answered with error %d", producer.ErrorCode)
	}
	for sequence := range batches {
		err = cmp.Or(err, growthWrite(conn, topic, harness.IdempotentBatch(producer.ProducerID, producer.ProducerEpoch, sequence, growthValue)))
	}
	return err
}

// TestGrowthOfPartitions has three brokers with a replica each. Ten times over, every partition gets a 1 kB record; then all are read.
func TestGrowthOfPartitions(t *testing.T) {
	const each = 10
	measureGrowth(t, 200, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
		brokers := []*harness.Process{cluster.Broker(1).Process, cluster.Broker(2).Process, cluster.Broker(3).Process}
		var topic string
		g.time("brokers, making the topic", func() { topic = harness.CreateTopic(t, cluster, int32(g.size)) })
		writeAndRead := func(to harness.Endpoint, want int) {
			client := harness.NewClient(t, to, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
			defer client.Close()
			for range each {
				records := make([]*kgo.Record, g.size)
				for i := range records {
					records[i] = &kgo.Record{Topic: topic, Partition: int32(i), Value: []byte(growthValue)}
				}
				growthMust(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
			}
			if got := len(harness.ReadTopic(t, to, topic)); got != want {
				t.Fatalf("the topic holds %d records, want %d", got, want)
			}
		}
		g.cost("brokers", func() { writeAndRead(cluster, g.size*each) }, brokers...)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		g.cost("sidecar", func() { writeAndRead(sidecar, 2*g.size*each) }, sidecar.Process)
		cluster.Kill()
		g.time("brokers, start after kill -9", func() {
			cluster.Start()
			harness.Eventually(t, "every partition to be served", func() bool {
				ends, err := harness.NewAdmin(t, cluster).ListEndOffsets(harness.Context(t), topic)
				return err == nil && ends.Error() == nil && len(ends[topic]) == g.size
			})
		})
	})
}

// TestGrowthOfWaitingProducers has each connection offer 1 MB to a sidecar whose cluster stands still, and then goes on.
func TestGrowthOfWaitingProducers(t *testing.T) {
	measureGrowth(t, 100, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		topic := harness.CreateTopic(t, cluster, 1)
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "on_exhausted: reject\nretry: {deadline: 1m}"})
		harness.Dial(t, sidecar.Addr).Produce(topic, 0, harness.PlainBatch("first"))
		cluster.Broker(1).Pause()
		flood := harness.StartFlood(t, sidecar.Addr, g.size, 1, harness.ProduceRequest(topic, 0, -1, harness.PlainBatch(strings.Repeat(growthValue, 1000))))
		harness.Settled(t, "the bytes in memory", 1<<20, func() float64 { return sidecar.Metrics().Sum("weir_client_buffered_bytes") })
		cluster.Broker(1).Resume()
		flood.Finish(harness.Delivered)
		g.memory("sidecar, peak memory", sidecar.Usage().PeakResident)
		storeExpectWritten(t, cluster, 1+g.size, topic)
	})
}

// TestGrowthOfStalledConsumers has each connection ask for 1 MB again and again through a sidecar, and never read.
func TestGrowthOfStalledConsumers(t *testing.T) {
	measureGrowth(t, 10, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		topic := harness.CreateTopic(t, cluster, 1)
		harness.Dial(t, cluster.Broker(1).Addr).Produce(topic, 0, harness.PlainBatch(strings.Repeat(growthValue, 1000)))
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
		harness.StartFlood(t, sidecar.Addr, g.size, 100, harness.FetchRequest(topic, 1, 1<<20))
		harness.Settled(t, "the fetches", float64(g.size-1), func() float64 { return sidecar.Metrics().Sum("weir_client_requests_total", "api=Fetch") })
		g.memory("broker, peak memory", cluster.Broker(1).Usage().PeakResident)
		g.memory("sidecar, peak memory", sidecar.Usage().PeakResident)
	})
}

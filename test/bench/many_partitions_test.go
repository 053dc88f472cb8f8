//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// TestManyPartitions has 20,000 partitions at three replicas, so that each of three brokers holds them all.
func TestManyPartitions(t *testing.T) {
	const topicCount, perTopic, watched = 20, 1000, 5 * time.Second
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Args: func(id int32) []string {
		return map[int32][]string{1: {"--metrics", metrics}}[id]
	}})
	timed := func(measure string, step func()) {
		began := time.Now()
		step()
		report(t, measure, fmt.Sprintf("%.2f s", time.Since(began).Seconds()), "")
	}
	producer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MaxBufferedRecords(topicCount*perTopic))
	var topics []string
	writes := 0
	writeToAll := func() {
		var records []*kgo.Record
		for _, topic := range topics {
			for partition := range int32(perTopic) {
				records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("payment")})
			}
		}
		storageMust(t, producer.ProduceSync(harness.Context(t), records...).FirstErr())
		writes += len(records)
	}
	awaitHealth := func() {
		harness.MustWeir(t, "cluster", "status", "--wait", "--bootstrap", cluster.Broker(1).Addr, "--timeout", harness.Patience.String())
	}
	timed("making them, and a first write to each", func() {
		for range topicCount {
			topics = append(topics, harness.CreateTopic(t, cluster, perTopic))
			writeToEach(t, producer, topics[len(topics)-1], perTopic)
			writes += perTopic
		}
	})
	timed("a write to each", writeToAll)

	before := clusterCPU(cluster)
	time.Sleep(watched)
	report(t, "CPU of all three brokers after that", fmt.Sprintf("%.1f%% of a core", 100*(clusterCPU(cluster)-before).Seconds()/watched.Seconds()), "")
	usage := cluster.Broker(1).Usage()
	report(t, "one broker", fmt.Sprintf("%s resident, %d open files, %.0f goroutines",
		mebibytes(usage.Resident), usage.OpenFiles, harness.Scrape(t, metrics).Sum("go_goroutines")), "")
	report(t, "the brokers' CPU for a record to one partition", fmt.Sprintf("%.0f µs", cpuPerRecord(t, cluster, topics, nil, 500)), "")
	writes += 501

	victim := cluster.Broker(2)
	timed("from a kill -9 until each has taken a write", func() {
		victim.Kill()
		writeToAll()
	})
	timed("a start after that", victim.Restart)
	timed("until it is in sync again", awaitHealth)
	timed("a stop by SIGTERM", func() { victim.Terminate() })
	timed("a start after that", victim.Restart)
	awaitHealth()

	timed("reading all of them", func() {
		consumer := harness.NewClient(t, cluster, kgo.ConsumeTopics(topics...))
		read := 0
		for ctx := harness.Context(t); read < writes; {
			fetches := consumer.PollFetches(ctx)
			storageMust(t, fetches.Err())
			read += fetches.NumRecords()
		}
		if read != writes {
			t.Fatalf("%d records were acknowledged, and %d were read", writes, read)
		}
	})
	cluster.Kill()
}

//go:build bench

package bench

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// awaitPreferredLeaders waits until every replica is in sync, under its preferred leader.
func awaitPreferredLeaders(t *testing.T, cluster *harness.Cluster, topic string) {
	admin := harness.NewAdmin(t, cluster)
	defer admin.Close()
	harness.Retry(t, "every replica in sync, under its preferred leader", func() error {
		metadata, err := admin.Metadata(harness.Context(t), topic)
		for _, p := range metadata.Topics[topic].Partitions {
			if len(p.ISR) < len(p.Replicas) || p.Leader != p.Replicas[0] {
				// Kafka would take five minutes to move the leader back by itself.
				_, err := admin.ElectLeaders(harness.Context(t), kadm.ElectPreferredReplica, metadata.Topics.TopicsSet())
				return errors.Join(fmt.Errorf("partition %d is %+v", p.Partition, p), err)
			}
		}
		return err
	})
}

// failoverPauses stops each broker in turn. It returns, in milliseconds, the longest that a write to any partition
// took each time, by a client that retries within a quarter of a second.
func failoverPauses(t *testing.T, cluster *harness.Cluster, signal syscall.Signal) (pauses []float64) {
	const partitions = 3
	topic := harness.CreateTopic(t, cluster, partitions)
	client := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	written := 0
	write := func() time.Duration {
		start := time.Now()
		writeToEach(t, client, topic, partitions)
		written += partitions
		return time.Since(start)
	}
	for _, victim := range cluster.Brokers {
		cluster.Start()
		awaitPreferredLeaders(t, cluster, topic)
		write()
		victim.Signal(signal)
		var longest time.Duration
		for victim.Running() {
			longest = max(longest, write())
		}
		pauses = append(pauses, max(longest, write()).Seconds()*1e3)
	}
	if got := len(harness.ReadTopic(t, cluster, topic)); got != written {
		t.Fatalf("%d records were acknowledged, and the topic has %d", written, got)
	}
	return pauses
}

func TestHandOver(t *testing.T) {
	pauses := failoverPauses(t, harness.StartBrokers(t, 3, harness.BrokerOptions{}), syscall.SIGTERM)
	report(t, "writes resume after a leader's SIGTERM", spread(pauses, "ms"), "500 ms")
}

// TestIdlePartitions writes one record at a time to one partition, among others that have been written to and are
// idle. Followers fetch them all, and so does each consumer.
func TestIdlePartitions(t *testing.T) {
	const rounds, records = 3, 500
	readers := []struct {
		name    string
		options []kgo.Opt
	}{
		{"followers alone", nil},
		{"a consumer with a fetch session", []kgo.Opt{kgo.FetchMaxWait(time.Second)}},
		{"a consumer without one", []kgo.Opt{kgo.FetchMaxWait(time.Second), kgo.DisableFetchSessions()}},
	}
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	producer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	costs := make([][]series, len(readers))
	var topics []string
	total := int32(0)
	for _, partitions := range []int32{1, 200, 2000} {
		topics = append(topics, harness.CreateTopic(t, cluster, partitions-total))
		writeToEach(t, producer, topics[len(topics)-1], partitions-total)
		total = partitions
		for i, reader := range readers {
			cost := series{name: fmt.Sprintf("1 of %d partitions busy", partitions)}
			for range rounds {
				cost.rounds = append(cost.rounds, cpuPerRecord(t, cluster, topics, reader.options, records))
			}
			costs[i] = append(costs[i], cost)
		}
	}
	for i, reader := range readers {
		compare(t, "the brokers' CPU for a record, with "+reader.name, "µs", "", costs[i][0], costs[i][1:]...)
	}
}

// cpuPerRecord returns the microseconds that a write to the first topic costs. With options, a consumer of all topics awaits each record.
func cpuPerRecord(t *testing.T, cluster *harness.Cluster, topics []string, consuming []kgo.Opt, records int) float64 {
	producer := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	defer producer.Close()
	pass := func() { writeToEach(t, producer, topics[0], 1) }
	if consuming != nil {
		last := kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd().Relative(-1))
		consumer := harness.NewClient(t, cluster, append(consuming, kgo.ConsumeTopics(topics...), last)...)
		defer consumer.Close()
		ctx := harness.Context(t)
		await := func(n int) {
			for n > 0 {
				fetches := consumer.PollFetches(ctx)
				storageMust(t, fetches.Err())
				n -= fetches.NumRecords()
			}
		}
		listed, err := kadm.NewClient(producer).ListTopics(ctx, topics...)
		storageMust(t, err)
		partitions := 0
		listed.EachPartition(func(kadm.PartitionDetail) { partitions++ })
		await(partitions)
		pass = func() {
			writeToEach(t, producer, topics[0], 1)
			await(1)
		}
	}
	pass()
	before := clusterCPU(cluster)
	for range records {
		pass()
	}
	return (clusterCPU(cluster) - before).Seconds() * 1e6 / float64(records)
}

// TestIdleCluster has 1,000 partitions at three replicas, each of which has been written to.
func TestIdleCluster(t *testing.T) {
	const partitions, watched = 1000, 10 * time.Second
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	start := time.Now()
	topic := harness.CreateTopic(t, cluster, partitions)
	report(t, "making 1,000 partitions", time.Since(start).Round(time.Millisecond).String(), "")
	client := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	writeToEach(t, client, topic, partitions)
	client.Close()
	awaitPreferredLeaders(t, cluster, topic)

	before := clusterCPU(cluster)
	time.Sleep(watched)
	var resident []int64
	for _, b := range cluster.Brokers {
		resident = append(resident, b.Usage().Resident)
	}
	report(t, "CPU of all three brokers, idle", fmt.Sprintf("%.1f%% of a core", 100*(clusterCPU(cluster)-before).Seconds()/watched.Seconds()), "5%")
	report(t, "resident memory of the largest", mebibytes(slices.Max(resident)), "150 MiB")
}

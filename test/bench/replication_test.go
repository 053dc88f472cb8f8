//go:build bench

package bench

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func replicationAwaitInSync(t *testing.T, cluster *harness.Cluster, topic string) {
	admin := harness.NewAdmin(t, cluster)
	defer admin.Close()
	harness.Retry(t, "every replica in sync, under its preferred leader", func() error {
		metadata, err := admin.Metadata(harness.Context(t), topic)
		for _, p := range metadata.Topics[topic].Partitions {
			if len(p.ISR) < len(p.Replicas) || p.Leader != p.Replicas[0] {
				return fmt.Errorf("partition %d is %+v", p.Partition, p)
			}
		}
		return err
	})
}

// TestFailover stops each broker in turn, so the controller's own is among them. The figure is the longest that a
// write to any partition took, by a client that retries within a quarter of a second.
func TestFailover(t *testing.T) {
	const partitions, rounds = 3, 6
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, partitions)
	client := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	written := 0
	write := func() time.Duration {
		start := time.Now()
		var records []*kgo.Record
		for partition := range int32(partitions) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte("payment")})
		}
		if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
			t.Fatal(err)
		}
		written += partitions
		return time.Since(start)
	}
	for _, fault := range []struct {
		name   string
		signal syscall.Signal
		target string
	}{{"kill -9", syscall.SIGKILL, "3000 ms"}, {"SIGTERM", syscall.SIGTERM, "500 ms"}} {
		var pauses []float64
		for round := range rounds {
			replicationAwaitInSync(t, cluster, topic)
			write()
			victim := cluster.Brokers[round%3]
			victim.Signal(fault.signal)
			var longest time.Duration
			for victim.Running() {
				longest = max(longest, write())
			}
			pauses = append(pauses, float64(max(longest, write()).Milliseconds()))
			cluster.Start()
		}
		report(t, "writes resume after a leader's "+fault.name, spread(pauses, "ms"), fault.target)
	}
	if got := len(harness.ReadTopic(t, cluster, topic)); got != written {
		t.Fatalf("%d records were acknowledged, and the topic has %d", written, got)
	}
}

// TestIdleCluster has 1,000 partitions at three replicas, each of which has been written to.
func TestIdleCluster(t *testing.T) {
	const partitions, watched = 1000, 10 * time.Second
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	start := time.Now()
	topic := harness.CreateTopic(t, cluster, partitions)
	report(t, "making 1,000 partitions", time.Since(start).Round(time.Millisecond).String(), "")
	client := harness.NewClient(t, cluster, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	var records []*kgo.Record
	for partition := range int32(partitions) {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: sidecarValue()})
	}
	if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	client.Close()
	replicationAwaitInSync(t, cluster, topic)

	before := replicationCPU(cluster)
	time.Sleep(watched)
	var resident []int64
	for _, b := range cluster.Brokers {
		resident = append(resident, b.Usage().Resident)
	}
	report(t, "CPU of all three brokers, idle", fmt.Sprintf("%.1f%% of a core", 100*(replicationCPU(cluster)-before).Seconds()/watched.Seconds()), "5%")
	report(t, "resident memory of the largest", mebibytes(slices.Max(resident)), "150 MiB")
}

func replicationCPU(cluster *harness.Cluster) (total time.Duration) {
	for _, b := range cluster.Brokers {
		total += b.Usage().CPU
	}
	return total
}

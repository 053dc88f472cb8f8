//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// A member of each protocol in one group makes the coordinator write every kind of record.
func TestKafkaDecodesTheOffsetsTopic(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"offsets.topic.num.partitions=1"}})
	topic := harness.CreateTopic(t, cluster, 2)
	conn := harness.Dial(t, cluster.Bootstrap()[0])
	conn.Produce(topic, 0, harness.PlainBatch("a"))
	conn.Produce(topic, 1, harness.PlainBatch("b"))
	member := func(protocol kgo.Opt) *kgo.Client {
		client := harness.NewClient(t, cluster, protocol, kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
		if err := client.PollFetches(harness.Context(t)).Err(); err != nil {
			t.Fatal(err)
		}
		return client
	}
	member(kgo.Balancers(kgo.RangeBalancer()))
	if err := member(kgo.ServerSideBalancer()).CommitUncommittedOffsets(harness.Context(t)); err != nil {
		t.Fatal(err)
	}

	segment := filepath.Join(cluster.Broker(1).DataDir, "__consumer_offsets-0", "00000000000000000000.log")
	dump := harness.MustRun(t, harness.Java(t, "org.apache.kafka.tools.DumpLogSegments", "--offsets-decoder", "--files", segment))
	for _, want := range []string{`"offset":1`, `"protocol":"range"`, `"metadataHash"`, `"supportedProtocols":[{"name":"range"`, `"assignmentEpoch":`, `"assignmentEpochs":[`} {
		if !strings.Contains(dump.Stdout, want) || strings.Contains(dump.Stdout+dump.Stderr, "Error") {
			t.Fatalf("the dump lacks %s, or has an error:\n%s%s", want, dump.Stdout, dump.Stderr)
		}
	}
}

//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func writeInTransaction(t *testing.T, client *kgo.Client, record *kgo.Record) {
	t.Helper()
	if err := client.BeginTransaction(); err != nil {
		t.Fatal(err)
	}
	if err := client.ProduceSync(harness.Context(t), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestToolsReadEveryKindOfLogFile(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"log.cleaner.backoff.ms=50", "transaction.state.log.num.partitions=1"}})
	broker := cluster.Broker(1)
	small := []string{"segment.bytes=2000", "index.interval.bytes=200"}
	plain := harness.CreateTopic(t, cluster, 1, small...)
	compacted := harness.CreateTopic(t, cluster, 1, append(small, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")...)
	for _, topic := range []string{plain, compacted} {
		client := harness.NewClient(t, cluster, kgo.TransactionalID(topic))
		for i := range 40 {
			record := &kgo.Record{Topic: topic, Key: fmt.Append(nil, "key ", i%7), Value: fmt.Append(nil, "value ", i)}
			if i == 3 {
				record.Key, record.Value = []byte("gone"), nil
			}
			writeInTransaction(t, client, record)
			if err := client.EndTransaction(harness.Context(t), i%5 != 0); err != nil {
				t.Fatal(err)
			}
		}
	}
	harness.Eventually(t, "compaction", func() bool { return harness.ReadTopic(t, cluster, compacted)[0].Offset > 0 })
	broker.Terminate()

	dump := func(flags, pattern string, want ...string) {
		t.Helper()
		found, _ := filepath.Glob(filepath.Join(broker.DataDir, pattern))
		var files []string
		for _, file := range found {
			if info, err := os.Stat(file); err == nil && info.Size() > 0 {
				files = append(files, file)
			}
		}
		result := tool{t, "DumpLogSegments", nil}.run(flags+" --files "+strings.Join(files, ","), want...)
		for _, complaint := range []string{"mismatch", "out of order", "corrupt", "invalid bytes", "isvalid: false", "not indexed", "exception", "error"} {
			if output := result.Stdout + result.Stderr; strings.Contains(strings.ToLower(output), complaint) {
				t.Fatalf("the dump of %s speaks of %q:\n%s", pattern, complaint, output)
			}
		}
	}
	dump("--print-data-log", plain+"-0/0*", `^offset: \d+ position: \d+`, `^timestamp: \d+ offset: \d+`, `payload: value 39`,
		`^version: 0 producerId: \d+ firstOffset: 0 lastOffset: 1 lastStableOffset: 2`, `^producerId: \d+ producerEpoch: \d+ `)
	dump("--print-data-log", compacted+"-0/0*", `deleteHorizonMs: OptionalLong\[\d+\]`, `key: gone`, `payload: value 39`)
	dump("--transaction-log-decoder", "__transaction_state-0/*.log", plain, `"producerEpoch":40,`)
}

func TestToolsInspectAndAbortATransaction(t *testing.T) {
	t.Parallel()
	cluster := sharedCluster(t)
	topic := harness.CreateTopic(t, cluster, 1)
	client := harness.NewClient(t, cluster, kgo.TransactionalID(topic), kgo.TransactionTimeout(10*harness.Patience))
	writeInTransaction(t, client, &kgo.Record{Topic: topic, Value: []byte("stuck")})
	harness.MustSend(t, harness.Franz.Producer(t, cluster, harness.ProducerOptions{}), topic, "behind it")

	transactions := tool{t, "TransactionsCommand", cluster}
	transactions.run("list", topic+`\s+\d+\s+\d+\s+Ongoing`)
	transactions.run("describe --transactional-id "+topic, `Ongoing.*`+topic+"-0")
	transactions.run("abort --partition 0 --start-offset 0 --topic " + topic)
	harness.CheckInOrder(t, harness.ReadCommitted(t, cluster, topic), []string{"behind it"})
}

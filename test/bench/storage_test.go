//go:build bench

package bench

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func storageMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestGroupCommit shows that writers under flush.messages=1 share their syncs.
func TestGroupCommit(t *testing.T) {
	const each = 300
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	for _, writers := range []int{1, 32} {
		topic := harness.CreateTopic(t, cluster, 1, "flush.messages=1")
		var writing sync.WaitGroup
		began := time.Now()
		for range writers {
			conn, request := harness.Dial(t, cluster.Broker(1).Addr), harness.ProduceRequest(topic, 0, -1, harness.PlainBatch("payment"))
			writing.Go(func() {
				for range each {
					if _, err := conn.Try(request); err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		writing.Wait()
		took := time.Since(began)
		if held := len(harness.ReadTopic(t, cluster, topic)); held != writers*each {
			t.Fatalf("the topic holds %d of %d records", held, writers*each)
		}
		report(t, fmt.Sprintf("synced writes from %d connections, one at a time each", writers), fmt.Sprintf("%.0f a second", float64(writers*each)/took.Seconds()), "")
	}
}

// TestTransactionLatency times one producer's transactions, back to back, over three replicated partitions.
func TestTransactionLatency(t *testing.T) {
	const rounds, partitions = 500, 3
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, partitions)
	client := harness.NewClient(t, cluster, kgo.TransactionalID(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	ctx := harness.Context(t)
	var took []time.Duration
	for range rounds {
		records := harness.Records(topic, harness.Numbered("payment", partitions)...)
		for i, r := range records {
			r.Partition = int32(i)
		}
		began := time.Now()
		storageMust(t, client.BeginTransaction())
		storageMust(t, client.ProduceSync(ctx, records...).FirstErr())
		storageMust(t, client.EndTransaction(ctx, kgo.TryCommit))
		took = append(took, time.Since(began))
	}
	harness.Eventually(t, "every record", func() bool { return len(harness.ReadCommitted(t, cluster, topic)) == rounds*partitions })
	report(t, "begin to commit, median and 99th percentile", fmt.Sprint(quantile(took, 0.5).Round(time.Microsecond), ", ", quantile(took, 0.99).Round(time.Microsecond)), "")
}

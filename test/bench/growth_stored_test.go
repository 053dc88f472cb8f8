//go:build bench

package bench

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

// TestGrowthOfTheLog times a broker's start to its first write, by the MiB in one partition under the default settings.
// The kill comes straight after the writes, so that what the broker has not synced is still to be checked.
func TestGrowthOfTheLog(t *testing.T) {
	const batchRecords = 512
	batch := harness.PlainBatch(slices.Repeat([]string{growthValue}, batchRecords)...)
	measureGrowth(t, storeScale(1024), 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
		batches := g.size << 20 / len(batch)
		harness.StartFlood(t, broker.Addr, 1, batches, harness.ProduceRequest(topic, 0, -1, batch)).Finish(harness.Delivered)
		restart := func() {
			broker.Restart()
			conn := harness.Dial(t, broker.Addr)
			harness.Retry(t, "a write", func() error { return growthWrite(conn, topic, batch) })
			batches++
		}
		broker.Kill()
		g.time("start after kill -9", restart)
		g.memory("peak memory of that start", broker.Usage().PeakResident)
		for range growthRounds {
			broker.Terminate()
			g.time("start after a clean stop", restart)
		}
		storeExpectWritten(t, cluster, batches*batchRecords, topic)
	})
}

// growthDeadLetters writes dead letters straight into a stopped sidecar's store.
func growthDeadLetters(t *testing.T, sidecar *harness.Sidecar, topics []string, records, perBatch int) {
	s, err := bolt.Open(filepath.Join(sidecar.DataDir, "store"), bolt.Options{})
	growthMust(t, err)
	values := make([]string, perBatch)
	for i := range values {
		values[i] = growthValue
	}
	var tx store.Tx
	for n := range records / perBatch {
		p := store.Partition{Topic: topics[n%len(topics)], Index: int32(n / len(topics) % storePartitions)}
		if tx.Add = append(tx.Add, storetest.Entry(store.Dead, p, values...)); len(tx.Add)*perBatch >= 10_000 {
			growthMust(t, s.Commit(t.Context(), &tx))
			tx.Add = nil
		}
	}
	growthMust(t, s.Commit(t.Context(), &tx))
	growthMust(t, s.Close())
}

// TestGrowthOfDeadLetters has 1 kB records that each came in a batch of their own, which is the most work for the store.
func TestGrowthOfDeadLetters(t *testing.T) {
	measureGrowth(t, storeScale(100_000), 1, func(t *testing.T, g *growth) {
		letters := newGrowthLetters(t, g.size, 1)
		g.time("start", letters.sidecar.Restart)
		g.memory("memory after the start", letters.sidecar.Usage().Resident)
		for range 5 {
			g.time("weir dlq stats", func() { letters.sidecar.DLQ("stats") })
			g.time("weir dlq list, first page", func() { letters.sidecar.DLQ("list") })
			g.time("weir dlq list --topic, first page", func() { letters.sidecar.DLQ("list", "--topic", letters.topics[1]) })
		}
		heap, took := storePeakHeap(letters.sidecar, func() { growthMust(t, letters.admin.Export(t.Context(), dlq.Filter{}, io.Discard)) })
		g.add("export, time", "s", took.Seconds())
		g.memory("export, peak heap", heap)
		heap, took = letters.replay(t)
		g.add("replay, time", "s", took.Seconds())
		g.memory("replay, peak heap", heap)
	})
}

func TestReplayOfFullerBatches(t *testing.T) {
	letters := newGrowthLetters(t, storeScale(400_000), 16)
	letters.sidecar.Restart()
	letters.replay(t)
}

// growthLetters is a sidecar, not yet started, whose store holds dead letters.
type growthLetters struct {
	cluster           *harness.Cluster
	sidecar           *harness.Sidecar
	admin             *dlq.Client
	topics            []string
	records, perBatch int
}

func newGrowthLetters(t *testing.T, records, perBatch int) *growthLetters {
	l := &growthLetters{cluster: harness.StartBrokers(t, 1, harness.BrokerOptions{}), records: records, perBatch: perBatch}
	l.topics = []string{harness.CreateTopic(t, l.cluster, storePartitions), harness.CreateTopic(t, l.cluster, storePartitions)}
	l.sidecar = harness.NewSidecar(t, l.cluster, harness.SidecarOptions{})
	growthDeadLetters(t, l.sidecar, l.topics, records, perBatch)
	var err error
	l.admin, err = dlq.NewClient(dlq.ClientOptions{Addresses: []string{l.sidecar.Admin}})
	growthMust(t, err)
	return l
}

func (l *growthLetters) replay(t *testing.T) (peakHeap int64, took time.Duration) {
	peakHeap, took = storePeakHeap(l.sidecar, func() {
		_, err := l.admin.Replay(t.Context(), dlq.Filter{All: true}, dlq.ReplayOptions{}, nil)
		growthMust(t, err)
	})
	storeExpectWritten(t, l.cluster, l.records, l.topics...)
	report(t, fmt.Sprintf("replay, %d a batch", l.perBatch), fmt.Sprintf("%.0f records/s", float64(l.records)/took.Seconds()), "100,000 records/s")
	return peakHeap, took
}

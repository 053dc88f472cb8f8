//go:build bench

package bench

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/admin"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

const storePartitions = 4

// storeScale is n, or a tenth of it with -short.
func storeScale(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

func storeMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// storePeakHeap samples the sidecar's heap while work runs, and returns its peak and the time that work took.
func storePeakHeap(sidecar *harness.Sidecar, work func()) (peak int64, took time.Duration) {
	done := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			peak = max(peak, int64(sidecar.Metrics().Sum("go_memstats_heap_inuse_bytes")))
			select {
			case <-done:
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	})
	defer sampler.Wait()
	defer close(done)
	start := time.Now()
	work()
	took = time.Since(start)
	return
}

func storeExpectWritten(t *testing.T, cluster harness.Endpoint, want int, topics ...string) {
	t.Helper()
	ends, err := harness.NewAdmin(t, cluster).ListEndOffsets(t.Context(), topics...)
	storeMust(t, err)
	for _, partitions := range ends {
		for _, end := range partitions {
			want -= int(end.Offset)
		}
	}
	if want != 0 {
		t.Fatalf("the topics are %d records short", want)
	}
}

func storeDiskUse(dir string) (size int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return nil
	})
	return size
}

func TestSpool(t *testing.T) {
	records := storeScale(5 << 30 / sidecarRecordBytes)
	size := int64(records) * sidecarRecordBytes
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, storePartitions)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "on_exhausted: spool\nretry: {deadline: 200ms}"})
	client := harness.NewClient(t, sidecar, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	value := sidecarValue()
	storeMust(t, client.ProduceSync(t.Context(), &kgo.Record{Value: value}).FirstErr())
	cluster.Kill()

	var stored atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err == nil && record.Offset < 0 {
			stored.Add(1)
		}
	}
	filling, took := storePeakHeap(sidecar, func() {
		for n := range records {
			client.Produce(context.Background(), &kgo.Record{Value: value, Partition: int32(n / 64 % storePartitions)}, count)
		}
		storeMust(t, client.Flush(t.Context()))
	})
	if client.Close(); stored.Load() != int64(records) {
		t.Fatalf("%d of %d records were stored", stored.Load(), records)
	}
	report(t, fmt.Sprintf("spool %s of 1 kB records, synced", mebibytes(size)), fmt.Sprintf("%.0f MB/s", megabytesPerSecond(size, took)), "50 MB/s")

	sidecar.Kill()
	start := time.Now()
	sidecar.Restart()
	report(t, "start on that spool, after kill -9", time.Since(start).Round(time.Millisecond).String(), "2 s")

	cluster.Start()
	harness.Eventually(t, "the drain has begun", func() bool { return sidecar.Metrics().Sum("weir_delivered_records_total") > 0 })
	before := int64(sidecar.Metrics().Sum("weir_delivered_records_total")) * sidecarRecordBytes
	draining, took := storePeakHeap(sidecar, func() {
		if drain := harness.StartWeir(t, "dlq", "drain", "--timeout", "20m", "--admin", sidecar.Admin); drain.WaitFor(21*time.Minute) != 0 {
			t.Fatal(drain.Log())
		}
	})
	storeExpectWritten(t, cluster, records+1, topic)
	report(t, "drain it", fmt.Sprintf("%.0f MB/s", megabytesPerSecond(size-before, took)), "100 MB/s")
	report(t, "peak heap, spooling and draining", mebibytes(filling)+", "+mebibytes(draining), "128 MiB")
	harness.Eventually(t, "the space is back", func() bool { return storeDiskUse(sidecar.DataDir) < 32<<20 })
	report(t, "data folder after the drain", mebibytes(storeDiskUse(sidecar.DataDir)), "")
}

// storeDeadLetters writes dead letters straight into a stopped sidecar's store.
func storeDeadLetters(t *testing.T, sidecar *harness.Sidecar, topics []string, records, perBatch int) {
	s, err := bolt.Open(filepath.Join(sidecar.DataDir, "store"), bolt.Options{})
	storeMust(t, err)
	values := make([]string, perBatch)
	for i := range values {
		values[i] = fmt.Sprintf("%x", sidecarValue())[:sidecarRecordBytes]
	}
	var tx store.Tx
	for n := range records / perBatch {
		p := store.Partition{Topic: topics[n%len(topics)], Index: int32(n / len(topics) % storePartitions)}
		if tx.Add = append(tx.Add, storetest.Entry(store.Dead, p, values...)); len(tx.Add)*perBatch >= 10_000 {
			storeMust(t, s.Commit(t.Context(), &tx))
			tx.Add = nil
		}
	}
	storeMust(t, s.Commit(t.Context(), &tx))
	storeMust(t, s.Close())
}

func TestDeadLetters(t *testing.T) {
	records := storeScale(1_000_000)
	for _, perBatch := range []int{1, 16} {
		t.Run(fmt.Sprintf("%d-a-batch", perBatch), func(t *testing.T) {
			cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
			topics := []string{harness.CreateTopic(t, cluster, storePartitions), harness.CreateTopic(t, cluster, storePartitions)}
			sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{})
			storeDeadLetters(t, sidecar, topics, records, perBatch)
			sidecar.Restart()
			for name, args := range map[string][]string{"stats": {"stats"}, "list": {"list"}, "list --topic": {"list", "--topic", topics[1]}} {
				var samples []time.Duration
				for range 5 {
					start := time.Now()
					sidecar.DLQ(args...)
					samples = append(samples, time.Since(start))
				}
				report(t, fmt.Sprintf("weir dlq %s, of %d", name, records), quantile(samples, 0.5).Round(time.Millisecond).String(), "200 ms")
			}

			client, err := admin.NewClient(sidecar.Admin, admin.ClientOptions{})
			storeMust(t, err)
			rate := func(took time.Duration) string { return fmt.Sprintf("%.0f records/s", float64(records)/took.Seconds()) }
			heap, took := storePeakHeap(sidecar, func() { storeMust(t, client.Export(t.Context(), dlq.Filter{}, io.Discard)) })
			report(t, "export", rate(took)+", peak heap "+mebibytes(heap), "constant memory")

			heap, took = storePeakHeap(sidecar, func() {
				_, err := client.Replay(t.Context(), dlq.Filter{}, dlq.ReplayOptions{}, nil)
				storeMust(t, err)
			})
			storeExpectWritten(t, cluster, records, topics...)
			report(t, "replay 1 kB records", rate(took)+", peak heap "+mebibytes(heap), "50,000 records/s")
			report(t, "sidecar's CPU for all of that", sidecar.Usage().CPU.Round(time.Millisecond).String(), "")
		})
	}
}

//go:build bench

package bench

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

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

//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// TestEncryptedSpool fills spools with and without a key in turns, so that both meet the same machine, and compares the medians.
func TestEncryptedSpool(t *testing.T) {
	const rounds = 9
	records := storeScale(256 << 20 / sidecarRecordBytes)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, storePartitions)
	keyFile := filepath.Join(t.TempDir(), "store.key")
	harness.MustWeir(t, "store", "keygen", keyFile)

	var rates [2][]float64
	var cpu [2][]time.Duration
	for range rounds {
		for i, config := range []string{"", "store: {key_file: '" + keyFile + "'}"} {
			rate, used := spoolRate(t, cluster, topic, config, records)
			rates[i], cpu[i] = append(rates[i], rate), append(cpu[i], used)
		}
	}
	t.Logf("MB/s without a key: %.0f; with one: %.0f", rates[0], rates[1])
	without, with := quantile(rates[0], 0.5), quantile(rates[1], 0.5)
	report(t, "what encryption costs the spool", fmt.Sprintf("%.0f%% (%.0f MB/s, against %.0f)", 100*(1-with/without), with, without), "15%")
	report(t, "the sidecar's CPU for it", fmt.Sprintf("%v, against %v", quantile(cpu[1], 0.5).Round(time.Millisecond), quantile(cpu[0], 0.5).Round(time.Millisecond)), "")
}

// spoolRate returns the megabytes a second that a new sidecar stores during an outage, and the CPU that it takes.
func spoolRate(t *testing.T, cluster harness.Endpoint, topic, config string, records int) (float64, time.Duration) {
	relay := harness.StartRelay(t, cluster)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {deadline: 200ms}", Config: config})
	client := harness.NewClient(t, sidecar, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	value := sidecarValue()
	storeMust(t, client.ProduceSync(t.Context(), &kgo.Record{Value: value}).FirstErr())
	relay.Down()
	for partition := range int32(storePartitions) { // the deadline is not part of the measurement
		storeMust(t, client.ProduceSync(t.Context(), &kgo.Record{Value: value, Partition: partition}).FirstErr())
	}

	var stored atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err == nil && record.Offset < 0 {
			stored.Add(1)
		}
	}
	before := sidecar.Usage().CPU
	start := time.Now()
	for n := range records {
		client.Produce(context.Background(), &kgo.Record{Value: value, Partition: int32(n / 64 % storePartitions)}, count)
	}
	storeMust(t, client.Flush(t.Context()))
	took := time.Since(start)
	used := sidecar.Usage().CPU - before
	client.Close()
	sidecar.Kill()
	storeMust(t, os.RemoveAll(sidecar.DataDir))
	if stored.Load() != int64(records) {
		t.Fatalf("%d of %d records were stored", stored.Load(), records)
	}
	return megabytesPerSecond(int64(records)*sidecarRecordBytes, took), used
}

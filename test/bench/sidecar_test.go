//go:build bench

package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const (
	sidecarRecordBytes = 1000
	sidecarRounds      = 5
)

// sidecarPath is one way from a client to the same broker. Every path asks for
// acks=all, and the paths take turns within each round.
type sidecarPath struct {
	name    string
	to      harness.Endpoint
	options []kgo.Opt
}

func sidecarPaths(t *testing.T) (*harness.Cluster, *harness.Sidecar, []sidecarPath) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	plain := []kgo.Opt{kgo.DisableIdempotentWrite(), kgo.MaxProduceRequestsInflightPerBroker(5)}
	return cluster, sidecar, []sidecarPath{
		{"direct, idempotent", cluster, nil},
		{"sidecar, idempotent", sidecar, nil},
		{"direct, plain", cluster, plain},
		{"sidecar, plain", sidecar, plain},
	}
}

func (p sidecarPath) client(t *testing.T, topic string, more ...kgo.Opt) *kgo.Client {
	options := append([]kgo.Opt{kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression())}, p.options...)
	return harness.NewClient(t, p.to, append(options, more...)...)
}

func sidecarValue() []byte {
	value := make([]byte, sidecarRecordBytes)
	rand.Read(value)
	return value
}

func TestRoundTrip(t *testing.T) {
	const perRound = 2000
	cluster, sidecar, paths := sidecarPaths(t)
	report(t, "sidecar's resident memory, idle", mebibytes(sidecar.Usage().Resident), "25 MiB")
	topic, value := harness.CreateTopic(t, cluster, 1), sidecarValue()

	samples := make([][]time.Duration, len(paths))
	var offset int64
	for range sidecarRounds {
		for i, path := range paths {
			client := path.client(t, topic, kgo.ProducerLinger(0))
			for n := range perRound + 1 {
				start := time.Now()
				record, err := client.ProduceSync(t.Context(), &kgo.Record{Value: value}).First()
				if n > 0 { // the first one connects
					samples[i] = append(samples[i], time.Since(start))
				}
				if err != nil || record.Offset != offset {
					t.Fatalf("%s: got offset %d and the error %v, want offset %d", path.name, record.Offset, err, offset)
				}
				offset++
			}
			client.Close()
		}
	}
	for i, path := range paths {
		report(t, "one 1 kB record, "+path.name, fmt.Sprintf("median %d µs, 99th percentile %d µs",
			quantile(samples[i], 0.5).Microseconds(), quantile(samples[i], 0.99).Microseconds()), "")
	}
}

func TestThroughput(t *testing.T) {
	const records = 300_000
	cluster, sidecar, paths := sidecarPaths(t)
	admin := harness.NewAdmin(t, cluster)
	produced, consumed := make([][]float64, len(paths)), make([][]float64, len(paths))
	cpu := make([]time.Duration, len(paths))
	for range sidecarRounds {
		for i, path := range paths {
			topic := harness.CreateTopic(t, cluster, 1)
			before := sidecar.Usage().CPU
			produced[i] = append(produced[i], megabytesPerSecond(records*sidecarRecordBytes, path.produce(t, topic, records)))
			cpu[i] += sidecar.Usage().CPU - before
			consumed[i] = append(consumed[i], megabytesPerSecond(records*sidecarRecordBytes, path.consume(t, topic, records)))
			if _, err := admin.DeleteTopic(t.Context(), topic); err != nil {
				t.Fatal(err)
			}
		}
	}

	const gigabytes = sidecarRounds * records * sidecarRecordBytes / 1e9
	for i, path := range paths {
		if path.to != harness.Endpoint(sidecar) {
			report(t, "produce 1 kB records, "+path.name, spread(produced[i], "MB/s"), "")
			continue
		}
		report(t, "produce 1 kB records, "+path.name, spread(produced[i], "MB/s"), "200 MB/s")
		report(t, "sidecar's CPU for that", fmt.Sprintf("%.2f s per GB", cpu[i].Seconds()/gigabytes), "")
	}
	report(t, "consume them, direct", spread(append(consumed[0], consumed[2]...), "MB/s"), "")
	report(t, "consume them, sidecar", spread(append(consumed[1], consumed[3]...), "MB/s"), "")
	report(t, "sidecar's resident memory, peak", mebibytes(sidecar.Usage().PeakResident), "64 MiB")
}

// produce times sending the records in franz-go's default batches of up to 1 MB.
func (p sidecarPath) produce(t *testing.T, topic string, records int) time.Duration {
	client, value := p.client(t, topic), sidecarValue()
	defer client.Close()
	var delivered atomic.Int64
	count := func(record *kgo.Record, err error) {
		if err == nil && record.Offset >= 0 {
			delivered.Add(1)
		}
	}
	start := time.Now()
	for range records {
		client.Produce(context.Background(), &kgo.Record{Value: value}, count)
	}
	if err := client.Flush(harness.Context(t)); err != nil || delivered.Load() != int64(records) {
		t.Fatalf("%s: %d of %d records were delivered: %v", p.name, delivered.Load(), records, err)
	}
	return time.Since(start)
}

// consume times reading the topic back, and demands that it holds exactly that many records.
func (p sidecarPath) consume(t *testing.T, topic string, records int) time.Duration {
	client, ctx := p.client(t, topic, kgo.ConsumeTopics(topic)), harness.Context(t)
	defer client.Close()
	start := time.Now()
	for read := 0; read < records; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("%s: after %d records: %v", p.name, read, err)
		}
		read += fetches.NumRecords()
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			if partition.HighWatermark != int64(records) {
				t.Fatalf("%s: the topic holds %d records, want %d", p.name, partition.HighWatermark, records)
			}
		})
	}
	return time.Since(start)
}

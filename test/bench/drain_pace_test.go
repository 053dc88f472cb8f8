//go:build bench

package bench

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// flatOut writes numbered records of 1 kB to a topic's partitions in turn, as fast as they are taken.
type flatOut struct {
	client  *kgo.Client
	stop    atomic.Bool
	running sync.WaitGroup
	sent    uint64
	acked   atomic.Uint64
}

func startFlatOut(t *testing.T, to harness.Endpoint, topic string, partitions uint64) *flatOut {
	f := &flatOut{client: harness.NewClient(t, to, kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.RecordPartitioner(kgo.ManualPartitioner()))}
	value := sidecarValue()
	count := func(_ *kgo.Record, err error) {
		if err == nil {
			f.acked.Add(1)
		}
	}
	f.running.Go(func() {
		for ; !f.stop.Load() && t.Context().Err() == nil; f.sent++ {
			key := binary.BigEndian.AppendUint64(nil, f.sent/partitions)
			f.client.Produce(t.Context(), &kgo.Record{Key: key, Value: value, Partition: int32(f.sent % partitions)}, count)
		}
	})
	harness.Eventually(t, "the producer has begun", func() bool { return f.acked.Load() > 0 })
	return f
}

// finish stops the producer, and demands that the topic has each of its records once and in order.
func (f *flatOut) finish(t *testing.T, cluster harness.Endpoint, topic string) {
	f.stop.Store(true)
	f.running.Wait()
	storeMust(t, f.client.Flush(harness.Context(t)))
	if f.acked.Load() != f.sent {
		t.Fatalf("%d of %d records were acknowledged", f.acked.Load(), f.sent)
	}
	consumer := harness.NewClient(t, cluster, kgo.ConsumeTopics(topic))
	defer consumer.Close()
	for ctx, read := harness.Context(t), uint64(0); read < f.sent; {
		fetches := consumer.PollFetches(ctx)
		storeMust(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if number := binary.BigEndian.Uint64(r.Key); number != uint64(r.Offset) {
				t.Fatalf("partition %d has record %d at offset %d", r.Partition, number, r.Offset)
			}
			read++
		})
	}
	storeExpectWritten(t, cluster, int(f.sent), topic)
	_, err := harness.NewAdmin(t, cluster).DeleteTopic(context.Background(), topic)
	storeMust(t, err)
}

func TestDrainAgainstAProducerAtFullSpeed(t *testing.T) {
	s := startDrainStack(t, harness.SidecarOptions{})
	spooled := func() int64 { return int64(s.sidecar.Metrics().Sum("weir_outbox_bytes")) }
	delivered := func() float64 { return s.sidecar.Metrics().Sum("weir_delivered_records_total") }
	s.atEachRoundTrip(t, func(t *testing.T) {
		topic := harness.CreateTopic(t, s.cluster, storePartitions)
		producer := startFlatOut(t, s.sidecar, topic, storePartitions)
		s.relay.Down()
		harness.Eventually(t, "a spool has built up", func() bool { return spooled() > int64(storeScale(200<<20)) })
		before := delivered()
		s.relay.Up()
		harness.Eventually(t, "the drain has begun", func() bool { return delivered() > before })

		began, acked, sizes := time.Now(), producer.acked.Load(), []int64{spooled()}
		rise := int64(0)
		for tick := time.Tick(250 * time.Millisecond); sizes[len(sizes)-1] > 0; {
			<-tick
			size := spooled()
			rise = max(rise, size-slices.Min(sizes))
			sizes = append(sizes, size)
			if time.Since(began) > time.Minute {
				t.Fatalf("the spool does not end; its sizes were %v", sizes)
			}
		}
		took := time.Since(began)
		rate := megabytesPerSecond(int64(producer.acked.Load()-acked)*sidecarRecordBytes, took)
		t.Logf("the spool's size, four times a second: %v", sizes)
		report(t, "the spool shrinks to nothing", fmt.Sprintf("%s in %.1f s, while the producer adds %.0f MB/s", mebibytes(sizes[0]), took.Seconds(), rate), "it does")
		report(t, "the most that it grows on the way", mebibytes(rise), "steadily")
		producer.finish(t, s.cluster, topic)
	})
}

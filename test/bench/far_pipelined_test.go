//go:build bench

package bench

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// TestFarAcks0 measures a client that sends each record in a request of its own, and never waits.
func TestFarAcks0(t *testing.T) {
	atEachDistance(t, func(t *testing.T, far farCluster) {
		direct, through := comparePipelined(t, far, kgo.NoAck())
		reportRatio(t, "rate", "records/s", "0.9", direct.rates, through.rates)
		reportRatio(t, "requests at the broker", "for 1,000 records", "below 1", direct.requests, through.requests)
	})
}

// TestFarAcks1 measures a client that keeps 100 requests in flight, with one record in each.
func TestFarAcks1(t *testing.T) {
	atEachDistance(t, func(t *testing.T, far farCluster) {
		direct, through := comparePipelined(t, far, kgo.LeaderAck())
		reportRatio(t, "rate", "records/s", "1.0", direct.rates, through.rates)
		reportRatio(t, "requests at the broker", "for 1,000 records", "", direct.requests, through.requests)
	})
}

// pipelinedWriter is franz-go without idempotence, writing to one partition in batches that have room for one record.
type pipelinedWriter struct {
	far     farCluster
	client  *kgo.Client
	topic   string
	written int

	rates, requests []float64 // of each round
}

func comparePipelined(t *testing.T, far farCluster, acks kgo.Acks) (direct, through *pipelinedWriter) {
	direct = newPipelinedWriter(t, far, far.relay, acks)
	through = newPipelinedWriter(t, far, harness.StartSidecar(t, far.relay, harness.SidecarOptions{}), acks)
	for range farRounds {
		direct.measure(t)
		through.measure(t)
	}
	far.readBack(t, direct.topic, direct.written)
	far.readBack(t, through.topic, through.written)
	return direct, through
}

func newPipelinedWriter(t *testing.T, far farCluster, to harness.Endpoint, acks kgo.Acks) *pipelinedWriter {
	w := &pipelinedWriter{far: far, topic: harness.CreateTopic(t, far.Cluster, 1)}
	w.client = harness.NewClient(t, to,
		kgo.DefaultProduceTopic(w.topic), kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite(),
		kgo.MaxProduceRequestsInflightPerBroker(100), kgo.MaxBufferedRecords(200),
		kgo.ProducerBatchMaxBytes(512), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))
	w.write(t, far.roundTrip) // makes the connections
	return w
}

func (w *pipelinedWriter) measure(t *testing.T) {
	start, records, requests := time.Now(), w.written, len(w.far.relay.Acks())
	w.write(t, farRun)
	took := time.Since(start)
	records, requests = w.written-records, len(w.far.relay.Acks())-requests
	w.rates = append(w.rates, float64(records)/took.Seconds())
	w.requests = append(w.requests, 1000*float64(requests)/float64(records))
}

// write sends for so long, and returns once the log has all that it sent.
func (w *pipelinedWriter) write(t *testing.T, howLong time.Duration) {
	value := farValue()
	for end := time.Now().Add(howLong); time.Now().Before(end); w.written++ {
		w.client.Produce(context.Background(), &kgo.Record{Value: value}, func(_ *kgo.Record, err error) {
			if err != nil {
				t.Error(err)
			}
		})
	}
	ctx := harness.Context(t)
	if err := w.client.Flush(ctx); err != nil {
		t.Fatal(err)
	}
	admin := harness.NewAdmin(t, w.far.Cluster)
	defer admin.Close()
	for ; ; time.Sleep(time.Millisecond) {
		ends, err := admin.ListEndOffsets(ctx, w.topic)
		if err != nil {
			t.Fatal(err)
		}
		if ends[w.topic][0].Offset >= int64(w.written) {
			return
		}
	}
}

//go:build bench

package bench

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// dedupeLoad is a number of callers that share one producer. Each sends some records, and waits for them.
type dedupeLoad struct {
	name             string
	callers, records int
}

var dedupeLoads = []dedupeLoad{{"single", 64, 1}, {"bulk", 8, 500}}

// lastMessageID makes every record of a run a new one.
var lastMessageID atomic.Int64

// TestFarDedupe measures a rule with dedupe on both stores, with each library's default for idempotence.
func TestFarDedupe(t *testing.T) {
	atEachDistance(t, func(t *testing.T, far farCluster) {
		const rule = "dedupe: {header: message-id}"
		embedded := harness.StartSidecar(t, far.relay, harness.SidecarOptions{Rule: rule})
		shared := harness.StartSidecar(t, far.relay, harness.SidecarOptions{
			Rule: rule, Config: "store: {namespace: bench, redis: '" + harness.StartRedis(t).URL + "'}",
		})
		for _, client := range []harness.Client{harness.FranzIdempotent, harness.Sarama} {
			for _, load := range dedupeLoads {
				t.Run(client.Library+"/"+load.name, func(t *testing.T) {
					direct := load.measure(t, far, client, far.relay)
					reportRatio(t, "embedded", "records/s", "0.9", direct, load.measure(t, far, client, embedded))
					reportRatio(t, "Redis", "records/s", "0.9", direct, load.measure(t, far, client, shared))
				})
			}
		}
	})
}

// measure returns the rate of each round. A round is short, since there are many cells.
func (load dedupeLoad) measure(t *testing.T, far farCluster, client harness.Client, to harness.Endpoint) (rates []float64) {
	topic := harness.CreateTopic(t, far.Cluster, 1)
	producer := client.Producer(t, to, harness.ProducerOptions{})
	defer producer.Close()
	written := load.write(t, producer, topic, far.roundTrip) // makes the connections
	for range farRounds {
		start := time.Now()
		records := load.write(t, producer, topic, farRun/2)
		rates = append(rates, float64(records)/time.Since(start).Seconds())
		written += records
	}
	far.readBack(t, topic, written)
	return rates
}

func (load dedupeLoad) write(t *testing.T, producer harness.Producer, topic string, howLong time.Duration) int {
	var written atomic.Int64
	var callers sync.WaitGroup
	end, value := time.Now().Add(howLong), farValue()
	for range load.callers {
		callers.Go(func() {
			for records := make([]*kgo.Record, load.records); time.Now().Before(end); written.Add(int64(len(records))) {
				for i := range records {
					id := kgo.RecordHeader{Key: "message-id", Value: strconv.AppendInt(nil, lastMessageID.Add(1), 10)}
					records[i] = &kgo.Record{Topic: topic, Value: value, Headers: []kgo.RecordHeader{id}}
				}
				for _, ack := range producer.Send(records...) {
					if ack.Err != nil {
						t.Error(ack.Err)
						return
					}
				}
			}
		})
	}
	callers.Wait()
	return int(written.Load())
}

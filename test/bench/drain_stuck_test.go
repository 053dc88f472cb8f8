//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const stuckPolicy = `team: test
rules:
  - topics: ['healthy-*']
    dedupe: {header: message-id}
  - topics: ['stuck-*']
`

// Five topics get stuck, and fill the store one after another, which is the worst order for the topic that comes last.
// A second sidecar, with no stuck topic, gets the same records at the same time.
func TestDedupeBesideStuckTopics(t *testing.T) {
	t.Run("embedded", func(t *testing.T) { dedupeBesideStuckTopics(t, func() string { return "" }) })
	t.Run("Redis", func(t *testing.T) {
		dedupeBesideStuckTopics(t, func() string { return ", namespace: bench, redis: '" + harness.StartRedis(t).URL + "'" })
	})
}

func dedupeBesideStuckTopics(t *testing.T, newBackEnd func() string) {
	const limit = 64 << 20
	options := func() harness.SidecarOptions {
		return harness.SidecarOptions{
			Policies: map[string]string{"test.yaml": stuckPolicy}, Config: fmt.Sprintf("store: {max_bytes: %d%s}", limit, newBackEnd()),
		}
	}
	s := startDrainStack(t, options())
	unburdened := harness.StartSidecar(t, s.relay, options())
	s.relay.OnProduce(func(r harness.Request) harness.Fault {
		if r.ClientID == "stuck" {
			return harness.Refuse(kerr.NotEnoughReplicas)
		}
		return harness.Pass
	})
	stuck := s.fillWithStuckTopics(t, 5)
	report(t, "the first stuck topic's part of the store", fmt.Sprintf("%.0f%%", 100*float64(len(stuck[0].acked)*stuckRecordBytes)/limit), "most")
	s.atEachRoundTrip(t, func(t *testing.T) {
		medians := s.medianDedupedSends(t, s.sidecar, unburdened)
		report(t, "median send to a healthy topic", fmt.Sprintf("%v; %v with no stuck topic", medians[0], medians[1]), "the same")
	})

	s.relay.Delay(0)
	s.relay.OnProduce(nil)
	for _, topic := range stuck {
		harness.CheckInOrder(t, harness.WaitRecords(t, s.cluster, topic.name, len(topic.acked)), topic.acked)
	}
}

const stuckRecordBytes = 64 << 10

type stuckTopic struct {
	name  string
	conn  *harness.Conn
	acked []string
}

// fillWithStuckTopics has each topic spool records until the store refuses one. They wait for their deadlines together.
func (s *drainStack) fillWithStuckTopics(t *testing.T, count int) []stuckTopic {
	topics, waiting := make([]stuckTopic, count), make([]func(), count)
	for i := range topics {
		name, conn := fmt.Sprint("stuck-", i), harness.Dial(t, s.sidecar.Addr)
		harness.CreateNamedTopic(t, s.cluster, name, 1, 1)
		conn.ClientID = "stuck"
		topics[i] = stuckTopic{name: name, conn: conn, acked: []string{"first"}}
		request := harness.ProduceRequest(name, 0, -1, harness.PlainBatch("first"))
		correlationID := conn.Send(request)
		waiting[i] = func() {
			_, err := conn.Receive(request, correlationID)
			storeMust(t, err)
		}
	}
	for _, await := range waiting {
		await()
	}
	for i := range topics {
		for topic := &topics[i]; ; {
			value := fmt.Sprint(len(topic.acked), strings.Repeat("x", stuckRecordBytes))
			if topic.conn.Produce(topic.name, 0, harness.PlainBatch(value)).ErrorCode != 0 {
				break
			}
			topic.acked = append(topic.acked, value)
		}
	}
	return topics
}

// medianDedupedSends writes batches with message IDs through each sidecar in turn, to a topic for each, and demands that none is refused.
func (s *drainStack) medianDedupedSends(t *testing.T, sidecars ...*harness.Sidecar) (medians []time.Duration) {
	topics, conns, samples := make([]string, len(sidecars)), make([]*harness.Conn, len(sidecars)), make([][]time.Duration, len(sidecars))
	for i, sidecar := range sidecars {
		topics[i], conns[i] = "healthy-"+harness.UniqueName(t), harness.Dial(t, sidecar.Addr)
		harness.CreateNamedTopic(t, s.cluster, topics[i], 1, 1)
	}
	padding := strings.Repeat("x", 1000)
	values := harness.Numbered(padding, 31*100)
	for some := range slices.Chunk(values, 100) {
		records := harness.Records("", some...)
		for _, r := range records {
			r.Headers = []kgo.RecordHeader{{Key: "message-id", Value: r.Value[len(padding):]}}
		}
		batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Records: records}.Bytes()
		for i, conn := range conns {
			began := time.Now()
			if response := conn.Produce(topics[i], 0, batch); response.ErrorCode != 0 {
				t.Fatalf("the healthy topic is refused: %s", *response.ErrorMessage)
			}
			samples[i] = append(samples[i], time.Since(began))
		}
	}
	for i, topic := range topics {
		harness.CheckInOrder(t, harness.ReadTopic(t, s.cluster, topic), values)
		medians = append(medians, quantile(samples[i], 0.5).Round(100*time.Microsecond))
	}
	return medians
}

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
func TestDedupeBesideStuckTopics(t *testing.T) {
	t.Run("embedded", func(t *testing.T) { dedupeBesideStuckTopics(t, "") })
	t.Run("Redis", func(t *testing.T) {
		dedupeBesideStuckTopics(t, ", namespace: bench, redis: '"+harness.StartRedis(t).URL+"'")
	})
}

func dedupeBesideStuckTopics(t *testing.T, backEnd string) {
	const limit = 64 << 20
	s := startDrainStack(t, harness.SidecarOptions{
		Policies: map[string]string{"test.yaml": stuckPolicy}, Config: fmt.Sprintf("store: {max_bytes: %d%s}", limit, backEnd),
	})
	s.relay.OnProduce(func(r harness.Request) harness.Fault {
		if r.ClientID == "stuck" {
			return harness.Refuse(kerr.NotEnoughReplicas)
		}
		return harness.Pass
	})
	before := map[time.Duration]time.Duration{}
	t.Run("empty", func(t *testing.T) {
		s.atEachRoundTrip(t, func(t *testing.T) { before[s.roundTrip] = s.medianDedupedSend(t) })
	})

	s.relay.Delay(0)
	stuck := s.fillWithStuckTopics(t, 5)
	report(t, "the first stuck topic's part of the store", fmt.Sprintf("%.0f%%", 100*float64(len(stuck[0].acked)*stuckRecordBytes)/limit), "most")
	t.Run("full", func(t *testing.T) {
		s.atEachRoundTrip(t, func(t *testing.T) {
			after := s.medianDedupedSend(t)
			report(t, "median send to a healthy topic", fmt.Sprintf("%v; %v with an empty store", after, before[s.roundTrip]), "the same")
		})
	})

	s.relay.Delay(0)
	s.relay.OnProduce(func(harness.Request) harness.Fault { return harness.Pass })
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

// medianDedupedSend writes batches with message IDs to a new topic, one at a time, and demands that none is refused.
func (s *drainStack) medianDedupedSend(t *testing.T) time.Duration {
	topic, conn := "healthy-"+harness.UniqueName(t), harness.Dial(t, s.sidecar.Addr)
	harness.CreateNamedTopic(t, s.cluster, topic, 1, 1)
	values := harness.Numbered(strings.Repeat("x", 1000), 31*100)
	var samples []time.Duration
	for some := range slices.Chunk(values, 100) {
		records := harness.Records(topic, some...)
		for _, r := range records {
			r.Headers = []kgo.RecordHeader{{Key: "message-id", Value: r.Value[1000:]}}
		}
		batch, began := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Records: records}.Bytes(), time.Now()
		if response := conn.Produce(topic, 0, batch); response.ErrorCode != 0 {
			t.Fatalf("the healthy topic is refused: %s", *response.ErrorMessage)
		}
		samples = append(samples, time.Since(began))
	}
	harness.CheckInOrder(t, harness.ReadTopic(t, s.cluster, topic), values)
	return quantile(samples, 0.5).Round(100 * time.Microsecond)
}

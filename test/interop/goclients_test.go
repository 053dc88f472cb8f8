//go:build interop

package interop

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// goProducer sends a client's records to the topic's partitions in turn.
type goProducer struct{ client harness.Client }

func (g goProducer) producer(t *testing.T, to harness.Endpoint, topic string) sender {
	producers := map[string]harness.Producer{}
	return func(codec string, texts []string) {
		t.Helper()
		if producers[codec] == nil {
			producers[codec] = g.client.Producer(t, to, harness.ProducerOptions{Compression: strings.TrimPrefix(codec, "none")})
		}
		var records []*kgo.Record
		for i, text := range texts {
			key, value, _ := strings.Cut(text, ":")
			records = append(records, &kgo.Record{
				Topic: topic, Partition: int32(i % partitions), Key: decodeField(key), Value: decodeField(value),
				Headers: []kgo.RecordHeader{{Key: "origin", Value: []byte("interop")}},
			})
		}
		for _, ack := range producers[codec].Send(records...) {
			if ack.Err != nil {
				t.Fatal(ack.Err)
			}
		}
	}
}

func decodeField(field string) []byte {
	if field == "NULL" {
		return nil
	}
	return []byte(field)
}

// recordLine writes a record as the programs in other languages do.
func recordLine(record *kgo.Record) string {
	encode := func(field []byte) string {
		if field == nil {
			return "NULL"
		}
		return string(field)
	}
	var headers []string
	for _, header := range record.Headers {
		headers = append(headers, header.Key+"="+encode(header.Value))
	}
	return encode(record.Key) + ":" + encode(record.Value) + " " + strings.Join(headers, ",")
}

type franzClient struct{ goProducer }

func (franzClient) consume(t *testing.T, from harness.Endpoint, topic, group string, count int, protocol string) []string {
	t.Helper()
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic)}
	if protocol == newGroupProtocol {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, ctx := harness.NewClient(t, from, options...), harness.Context(t)
	defer client.Close()
	var lines []string
	for len(lines) < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatal(err)
		}
		for record := range fetches.RecordsAll() {
			lines = append(lines, recordLine(record))
		}
	}
	if err := client.CommitUncommittedOffsets(ctx); err != nil {
		t.Fatal(err)
	}
	return lines
}

// keyLog collects the keys that a consumer reads on its own goroutines.
type keyLog struct {
	mu   sync.Mutex
	keys []string
}

func (l *keyLog) add(key []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys = append(l.keys, string(key))
}

func (l *keyLog) read() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.keys)
}

func (franzClient) follow(t *testing.T, from harness.Endpoint, topic, group, protocol, instance string) func() []string {
	options := []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.GreedyAutoCommit()}
	if protocol == newGroupProtocol {
		options = append(options, kgo.ServerSideBalancer())
	}
	if instance != "" {
		options = append(options, kgo.InstanceID(instance))
	}
	client, log := harness.NewClient(t, from, options...), &keyLog{}
	go func() {
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(record *kgo.Record) { log.add(record.Key) })
		}
	}()
	return log.read
}

type saramaClient struct{ goProducer }

func (saramaClient) consume(t *testing.T, from harness.Endpoint, topic, group string, count int, _ string) []string {
	t.Helper()
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup(from.Bootstrap(), group, config)
	if err != nil {
		t.Fatal(err)
	}
	defer consumer.Close()
	ctx, done := context.WithCancel(harness.Context(t))
	defer done()
	handler := &saramaHandler{count: count, done: done}
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, handler); err != nil {
			t.Fatal(err)
		}
	}
	return handler.lines
}

func (saramaClient) follow(t *testing.T, from harness.Endpoint, topic, group, _, _ string) func() []string {
	consumer, err := sarama.NewConsumerGroup(from.Bootstrap(), group, sarama.NewConfig())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { consumer.Close() })
	follower := &saramaFollower{}
	go func() {
		for t.Context().Err() == nil {
			_ = consumer.Consume(t.Context(), []string{topic}, follower) // it returns at each rebalance, and in an outage
		}
	}()
	return follower.read
}

type saramaFollower struct {
	saramaHandler
	keyLog
}

func (f *saramaFollower) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		f.add(message.Key)
		session.MarkMessage(message, "")
	}
	return nil
}

type saramaHandler struct {
	count int
	done  func()
	mu    sync.Mutex
	lines []string
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		record := &kgo.Record{Key: message.Key, Value: message.Value}
		for _, header := range message.Headers {
			record.Headers = append(record.Headers, kgo.RecordHeader{Key: string(header.Key), Value: header.Value})
		}
		session.MarkMessage(message, "")
		h.mu.Lock()
		if h.lines = append(h.lines, recordLine(record)); len(h.lines) == h.count {
			h.done()
		}
		h.mu.Unlock()
	}
	return nil
}

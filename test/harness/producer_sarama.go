package harness

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	saramaAcks   = map[string]sarama.RequiredAcks{"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll}
	saramaCodecs = map[string]sarama.CompressionCodec{
		"": sarama.CompressionNone, "gzip": sarama.CompressionGZIP, "snappy": sarama.CompressionSnappy,
		"lz4": sarama.CompressionLZ4, "zstd": sarama.CompressionZSTD,
	}
)

type saramaProducer struct {
	producer sarama.SyncProducer
	mu       sync.RWMutex // Sarama panics on a send that meets Close
	closed   bool
}

func newSaramaProducer(t testing.TB, to Endpoint, idempotent bool, o ProducerOptions) Producer {
	t.Helper()
	config := sarama.NewConfig()
	config.ClientID = cmp.Or(o.ClientID, config.ClientID)
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.RequiredAcks = choose(t, o.Acks, saramaAcks)
	config.Producer.Compression = choose(t, o.Compression, saramaCodecs)
	config.Producer.Flush.Frequency = o.Linger
	config.Producer.MaxMessageBytes = cmp.Or(o.MaxBytes, config.Producer.MaxMessageBytes)
	o.Login.Configure(config)
	if idempotent {
		config.Producer.Idempotent = true
		config.Net.MaxOpenRequests = 1
	}
	if o.NoRetries {
		config.Producer.Retry.Max = 0
	}
	producer, err := sarama.NewSyncProducer(to.Bootstrap(), config)
	must(t, err)
	p := &saramaProducer{producer: producer}
	t.Cleanup(p.Close)
	return p
}

func (p *saramaProducer) Send(records ...*kgo.Record) []Ack {
	acks := make([]Ack, len(records))
	messages := make([]*sarama.ProducerMessage, len(records))
	for i, record := range records {
		messages[i] = saramaMessage(record)
		messages[i].Metadata = i
	}
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.closed {
		for i := range acks {
			acks[i].Err = sarama.ErrClosedClient
		}
		return acks
	}
	var failures sarama.ProducerErrors
	errors.As(p.producer.SendMessages(messages), &failures)
	for i, message := range messages {
		acks[i].Offset = message.Offset
	}
	for _, failure := range failures {
		err := failure.Err
		if code, refused := errors.AsType[sarama.KError](err); refused {
			err = fmt.Errorf("%w (%w)", err, kerr.ErrorForCode(int16(code)))
		}
		acks[failure.Msg.Metadata.(int)].Err = err
	}
	return acks
}

func (p *saramaProducer) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.closed = true
		p.producer.Close()
	}
}

func saramaMessage(record *kgo.Record) *sarama.ProducerMessage {
	message := &sarama.ProducerMessage{Topic: record.Topic, Partition: record.Partition, Timestamp: record.Timestamp}
	if record.Key != nil {
		message.Key = sarama.ByteEncoder(record.Key)
	}
	if record.Value != nil {
		message.Value = sarama.ByteEncoder(record.Value)
	}
	for _, header := range record.Headers {
		message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(header.Key), Value: header.Value})
	}
	return message
}

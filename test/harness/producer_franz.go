package harness

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	franzAcks   = map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck(), "all": kgo.AllISRAcks()}
	franzCodecs = map[string]kgo.CompressionCodec{
		"": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
)

type franzProducer struct{ *kgo.Client }

func newFranzProducer(t testing.TB, to Endpoint, idempotent bool, o ProducerOptions) Producer {
	t.Helper()
	options := []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.AllowAutoTopicCreation(),
		kgo.RequiredAcks(choose(t, o.Acks, franzAcks)),
		kgo.ProducerBatchCompression(choose(t, o.Compression, franzCodecs)),
		kgo.ProducerLinger(o.Linger),
	}
	options = append(options, o.Login.Options()...)
	if !idempotent {
		options = append(options, kgo.DisableIdempotentWrite())
	}
	if o.ClientID != "" {
		options = append(options, kgo.ClientID(o.ClientID))
	}
	if o.NoRetries {
		options = append(options, kgo.RecordRetries(0))
	}
	if o.MaxBytes > 0 {
		options = append(options, kgo.ProducerBatchMaxBytes(int32(o.MaxBytes)))
	}
	return franzProducer{NewClient(t, to, options...)}
}

func (p franzProducer) Send(records ...*kgo.Record) []Ack {
	// An idempotent client never gives up on a batch in doubt; closing it does.
	defer time.AfterFunc(Patience, p.Close).Stop()
	acks := make([]Ack, len(records))
	var pending sync.WaitGroup
	pending.Add(len(records))
	for i, r := range records {
		own := &kgo.Record{Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
		p.Produce(context.Background(), own, func(sent *kgo.Record, err error) {
			acks[i] = Ack{Offset: sent.Offset, Err: err}
			pending.Done()
		})
	}
	pending.Wait()
	return acks
}

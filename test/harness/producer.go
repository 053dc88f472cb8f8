package harness

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Client is a library and its mode of producing.
type Client struct {
	Library    string
	Idempotent bool
}

// The four ways in which tests produce. Plain clients ask for acks=1.
var (
	Franz            = Client{Library: "franz-go"}
	FranzIdempotent  = Client{Library: "franz-go", Idempotent: true}
	Sarama           = Client{Library: "sarama"}
	SaramaIdempotent = Client{Library: "sarama", Idempotent: true}
)

func (c Client) String() string {
	if c.Idempotent {
		return c.Library + "-idempotent"
	}
	return c.Library
}

// EachClient runs test in parallel for each of the clients given, or for all four.
func EachClient(t *testing.T, test func(t *testing.T, client Client), clients ...Client) {
	t.Helper()
	if len(clients) == 0 {
		clients = []Client{Franz, FranzIdempotent, Sarama, SaramaIdempotent}
	}
	for _, client := range clients {
		t.Run(client.String(), func(t *testing.T) {
			t.Parallel()
			test(t, client)
		})
	}
}

// ProducerOptions changes a library's defaults. Records always go to the partition that they name.
type ProducerOptions struct {
	ClientID    string
	Acks        string        // "0", "1" or "all"; by default "1" when plain and "all" when idempotent
	Compression string        // "gzip", "snappy", "lz4" or "zstd"; none by default
	Linger      time.Duration // above 0, the records of one Send share a batch
	Login       Login
	NoRetries   bool // the client gives up on the first error; for plain clients
	MaxBytes    int  // of a batch; about 1 MB by default
}

// Ack is the outcome of sending one record.
type Ack struct {
	Offset int64
	Err    error // for a broker's refusal, errors.Is finds its kerr value with either library
}

// InCustody reports whether the sidecar answered from its store: success, with no offset yet.
func (a Ack) InCustody() bool { return a.Err == nil && a.Offset < -1 }

// Producer hides which library sends. It is safe on any goroutine.
type Producer interface {
	// Send sends Topic, Partition, Key, Value, Headers and Timestamp of each
	// record, without waiting in between, and returns when all have an outcome.
	Send(records ...*kgo.Record) []Ack
	// Close may be called early; the end of the test calls it too.
	Close()
}

// Producer connects a new producer.
func (c Client) Producer(t testing.TB, to Endpoint, options ProducerOptions) Producer {
	t.Helper()
	if options.Acks == "" {
		options.Acks = map[bool]string{false: "1", true: "all"}[c.Idempotent]
	}
	if c.Library == Sarama.Library {
		return newSaramaProducer(t, to, c.Idempotent, options)
	}
	return newFranzProducer(t, to, c.Idempotent, options)
}

// Records makes one record for partition 0 from each value.
func Records(topic string, values ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(value)}
	}
	return records
}

// MustSend sends the values to partition 0, waiting for each in turn, and demands success.
func MustSend(t testing.TB, producer Producer, topic string, values ...string) []Ack {
	t.Helper()
	acks := make([]Ack, len(values))
	for i, record := range Records(topic, values...) {
		if acks[i] = producer.Send(record)[0]; acks[i].Err != nil {
			t.Fatalf("sending %.40q to %s: %v", values[i], topic, acks[i].Err)
		}
	}
	return acks
}

// choose looks up an option's value, and fails the test on one that is not known.
func choose[T any](t testing.TB, name string, choices map[string]T) T {
	t.Helper()
	choice, known := choices[name]
	if !known {
		t.Fatalf("unknown producer option %q", name)
	}
	return choice
}

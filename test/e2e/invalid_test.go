package e2e

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

var invalidCodecs = []string{"", "gzip", "snappy", "lz4", "zstd"}

// invalidNoise returns text that no codec shrinks by much.
func invalidNoise(size int) string {
	raw := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(raw)
	return base64.StdEncoding.EncodeToString(raw)[:size]
}

// invalidStored returns the values of a topic's pending records.
func invalidStored(t *testing.T, s *harness.Sidecar, topic string) (values []string) {
	t.Helper()
	for _, line := range s.DLQ("export", "--topic", topic).Lines() {
		var record struct{ Value, Reason string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Reason != "invalid" {
			t.Fatalf("%v in the line %.300s", err, line)
		}
		values = append(values, record.Value)
	}
	return values
}

func TestInvalidRecordInABatchIsStoredOnceAndWhole(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "on_invalid: dead_letter"})
		oversized := invalidNoise(40_000)
		for i, codec := range invalidCodecs {
			client := []harness.Client{harness.FranzIdempotent, harness.SaramaIdempotent, harness.Sarama}[i%3]
			topic := harness.CreateTopic(t, cluster, 1, "max.message.bytes=10000")
			producer := client.Producer(t, sidecar, harness.ProducerOptions{Compression: codec, Linger: 50 * time.Millisecond})
			good := harness.Numbered("good", 12)
			harness.MustSend(t, producer, topic, slices.Concat(good[:5], []string{oversized}, good[5:9])...)
			harness.MustSend(t, producer, topic, good[9:]...)

			harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), good)
			if stored := invalidStored(t, sidecar, topic); !slices.Equal(stored, []string{oversized}) {
				t.Errorf("%s with codec %q: %d records are stored, want the oversized one, whole", client, codec, len(stored))
			}
		}
	})
}

func TestInvalidRecordsAreDroppedOneByOne(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "on_invalid: drop\nmax_record_bytes: 30KiB"}, "max.message.bytes=10000")
		conn := harness.Dial(t, s.Addr)
		id, epoch := conn.InitProducerID()
		// The rule refuses one record, and the broker another. The rest are too large together.
		good := []string{"a" + invalidNoise(6000), "b" + invalidNoise(6000), "c", "d"}
		s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 0, good[0], invalidNoise(50_000), good[1], invalidNoise(20_000), good[2]))
		s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 5, good[3]))

		s.checkInOrder(good...)
		s.WaitLog("records are dropped", "max_record_bytes")
		s.WaitLog("records are dropped", "MESSAGE_TOO_LARGE")
		s.waitDrained()
		if dropped := s.Metrics().Sum("weir_dropped_records_total", "reason=invalid"); dropped != 2 {
			t.Errorf("%v drops are counted, want 2", dropped)
		}
	})
}

func TestInvalidRecordsThatTheBrokerNamesAreSetAside(t *testing.T) {
	t.Parallel()
	s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{Rule: "on_invalid: dead_letter"}, "cleanup.policy=compact")
	records := harness.Records("", "a", "no key", "b", "no key either")
	records[0].Key, records[2].Key = []byte("a"), []byte("b")
	s.mustProduce(harness.Dial(t, s.Addr), harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Records: records}.Bytes())
	s.checkInOrder("a", "b")
	if stored := invalidStored(t, s.Sidecar, s.topic); !slices.Equal(stored, []string{"no key", "no key either"}) {
		t.Errorf("stored: %q", stored)
	}
}

func TestInvalidSizeGetsTheSameVerdictAsWithoutTheSidecar(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		const limit = 10_000
		topic := harness.CreateTopic(t, cluster, 1, "max.message.bytes=10000")
		metadata, err := harness.NewAdmin(t, cluster).BrokerMetadata(harness.Context(t))
		if err != nil {
			t.Fatal(err)
		}
		at := metadata.Brokers[slices.Index(metadata.Brokers.NodeIDs(), harness.Leader(t, cluster, topic, 0))]
		direct := harness.Dial(t, net.JoinHostPort(at.Host, strconv.Itoa(int(at.Port))))
		through := harness.Dial(t, harness.StartSidecar(t, cluster, harness.SidecarOptions{}).Addr)
		noise := invalidNoise(2 * limit)
		for _, codec := range invalidCodecs {
			batchOf := func(size int) []byte {
				return harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Compression: codec, Records: harness.Records("", noise[:size])}.Bytes()
			}
			low, high := 0, len(noise)
			for high-low > 32 {
				if middle := (low + high) / 2; len(batchOf(middle)) > limit {
					high = middle
				} else {
					low = middle
				}
			}
			for size, want := range map[int]int16{low - 8: 0, high + 8: kerr.MessageTooLarge.Code} {
				batch := batchOf(size)
				if without, with := direct.Produce(topic, 0, batch).ErrorCode, through.Produce(topic, 0, batch).ErrorCode; with != without || with != want {
					t.Errorf("codec %q, %d bytes: code %d through the sidecar, %d without, want %d", codec, len(batch), with, without, want)
				}
			}
		}
	})
}

func TestInvalidBatchUnderRejectLeavesTheProducerWorking(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		harness.EachClient(t, func(t *testing.T, client harness.Client) {
			s := startCustodyStack(t, cluster, harness.SidecarOptions{}, "max.message.bytes=10000")
			producer := client.Producer(t, s, harness.ProducerOptions{})
			harness.MustSend(t, producer, s.topic, "before")
			if err := producer.Send(harness.Records(s.topic, invalidNoise(20_000))...)[0].Err; !errors.Is(err, kerr.MessageTooLarge) {
				t.Errorf("the oversized record got %v", err)
			}
			harness.MustSend(t, producer, s.topic, "after")
			s.checkInOrder("before", "after")
		}, harness.Sarama, harness.FranzIdempotent, harness.SaramaIdempotent)
	})
}

func TestInvalidBatchThatExpandsPastTheLimitIsRefused(t *testing.T) {
	t.Parallel()
	s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{Rule: "records: {require_key: true}"})
	filler := &kgo.Record{Key: []byte("k"), Value: make([]byte, 1<<20)}
	batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Compression: "zstd", Records: slices.Repeat([]*kgo.Record{filler}, 80)}
	conn := harness.Dial(t, s.Addr)
	if answer := conn.Produce(s.topic, 0, batch.Bytes()); answer.ErrorCode == 0 || !strings.Contains(*answer.ErrorMessage, "decompresses to more than the limit") {
		t.Errorf("the answer is %+v", answer)
	}

	batch.Records = []*kgo.Record{{Key: []byte("k"), Value: []byte("small")}}
	s.mustProduce(conn, batch.Bytes())
	s.checkInOrder("small")
}

func TestInvalidBatchInATransactionCommitsNothing(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "on_invalid: dead_letter\non_exhausted: spool"})
		var refused atomic.Bool
		s.relay.OnProduce(func(r harness.Request) harness.Fault {
			if r.Contains("refused") {
				refused.Store(true)
				return harness.Refuse(kerr.InvalidRecord)
			}
			return harness.Pass
		})
		client := harness.NewClient(t, s, kgo.TransactionalID(harness.UniqueName(t)), kgo.ProducerBatchCompression(kgo.NoCompression()))
		transact := func(values ...string) (err error) {
			if err := client.BeginTransaction(); err != nil {
				t.Fatal(err)
			}
			for _, record := range harness.Records(s.topic, values...) {
				err = errors.Join(err, client.ProduceSync(harness.Context(t), record).FirstErr())
			}
			if err := client.EndTransaction(harness.Context(t), err == nil); err != nil {
				t.Fatal(err)
			}
			return err
		}
		if err := transact("aborted", "refused"); !errors.Is(err, kerr.InvalidRecord) || !refused.Load() || s.Pending() != 0 {
			t.Errorf("the transaction's writes got %v, and %d records are stored", err, s.Pending())
		}
		if err := transact("committed"); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, "the commit is readable", func() bool { return len(harness.ReadCommitted(t, cluster, s.topic)) > 0 })
		harness.CheckInOrder(t, harness.ReadCommitted(t, cluster, s.topic), []string{"committed"})
	})
}

func TestInvalidBatchThatABrokerCannotDecompressBlocksNobody(t *testing.T) {
	t.Parallel()
	s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{Rule: custodySpoolRule})
	s.relay.OnProduce(func(r harness.Request) harness.Fault {
		if r.Contains("not gzip") {
			return harness.Refuse(kerr.UnknownServerError) // as Kafka does
		}
		return harness.Pass
	})
	const codecAt, gzip = 22, 1
	batch := harness.PlainBatch("not gzip")
	batch[codecAt] = gzip
	conn := harness.Dial(t, s.Addr)
	if answer := conn.Produce(s.topic, 0, harness.SealBatch(batch)); answer.ErrorCode != kerr.InvalidRecord.Code {
		t.Fatalf("the batch got %v, want INVALID_RECORD", kerr.ErrorForCode(answer.ErrorCode))
	}
	s.mustProduce(conn, harness.PlainBatch("good"))
	s.checkInOrder("good")
}

func TestInvalidCountCannotWrapALaneOntoAUsedSequence(t *testing.T) {
	t.Parallel()
	s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{})
	conn := harness.Dial(t, s.Addr)
	s.mustProduce(conn, harness.PlainBatch("first"))

	const lastDeltaAt, countAt = 23, 57
	batch := harness.PlainBatch("claims too many")
	binary.BigEndian.PutUint32(batch[lastDeltaAt:], math.MaxInt32-1)
	binary.BigEndian.PutUint32(batch[countAt:], math.MaxInt32)
	// One request, so that the second batch is out before the first is refused.
	request := harness.ProduceRequest(s.topic, 0, -1, harness.SealBatch(batch))
	partitions := &request.Topics[0].Partitions
	*partitions = append(*partitions, harness.ProduceRequest(s.topic, 0, -1, harness.PlainBatch("second")).Topics[0].Partitions...)
	answers := harness.Call[*kmsg.ProduceResponse](conn, request).Topics[0].Partitions
	if answers[0].ErrorCode != kerr.InvalidRecord.Code || answers[1].ErrorCode != 0 {
		t.Fatalf("the batches got errors %d and %d, want INVALID_RECORD and none", answers[0].ErrorCode, answers[1].ErrorCode)
	}
	s.checkInOrder("first", "second")
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

const custodySpoolRule = "on_exhausted: spool\n" + outageAttemptsRule

// custodyStack is a sidecar in front of a one-partition topic, with a relay between them.
type custodyStack struct {
	*harness.Sidecar
	t       *testing.T
	cluster *harness.Cluster
	relay   *harness.Relay
	topic   string
}

func startCustodyStack(t *testing.T, cluster *harness.Cluster, options harness.SidecarOptions, configs ...string) custodyStack {
	topic, relay := harness.CreateTopic(t, cluster, 1, configs...), harness.StartRelay(t, cluster)
	return custodyStack{harness.StartSidecar(t, relay, options), t, cluster, relay, topic}
}

func (s custodyStack) waitDrained() {
	s.t.Helper()
	harness.Eventually(s.t, "the store is empty", func() bool { return s.Pending() == 0 })
}

func (s custodyStack) checkInOrder(want ...string) {
	s.t.Helper()
	harness.CheckInOrder(s.t, harness.ReadTopic(s.t, s.cluster, s.topic), want)
}

// mustProduce sends a raw batch and returns its offset.
func (s custodyStack) mustProduce(conn *harness.Conn, batch []byte) int64 {
	s.t.Helper()
	answer := conn.Produce(s.topic, 0, batch)
	if answer.ErrorCode != 0 {
		s.t.Fatalf("the batch got %v", kerr.ErrorForCode(answer.ErrorCode))
	}
	return answer.BaseOffset
}

func TestCustodySpoolOutlivesAKillAndKeepsItsOrder(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		harness.EachClient(t, func(t *testing.T, client harness.Client) {
			s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "on_exhausted: spool\n" + outageRule})
			want := harness.Numbered("payment", 80)
			first := client.Producer(t, s, harness.ProducerOptions{})
			harness.MustSend(t, first, s.topic, want[:20]...)
			s.relay.Down()
			outageCheckCustody(t, harness.MustSend(t, first, s.topic, want[20:40]...))
			first.Close()

			s.Kill()
			s.Restart()
			second := client.Producer(t, s, harness.ProducerOptions{})
			outageCheckCustody(t, harness.MustSend(t, second, s.topic, want[40:60]...))
			s.relay.Up()
			harness.MustSend(t, second, s.topic, want[60:]...)

			s.waitDrained()
			s.checkInOrder(want...)
		}, harness.Sarama, harness.FranzIdempotent, harness.SaramaIdempotent)
	})
}

func TestCustodyDropAndRejectStoreNothing(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		for _, action := range []string{"drop", "reject"} {
			s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "on_exhausted: " + action + "\nretry: {attempts: 2, backoff: 10ms, deadline: 25s}"})
			conn := harness.Dial(t, s.Addr)
			s.mustProduce(conn, harness.PlainBatch("before"))
			s.relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.NotEnoughReplicas) })
			answer := conn.Produce(s.topic, 0, harness.PlainBatch("refused"))
			if action == "reject" && (answer.ErrorCode != kerr.PolicyViolation.Code || !strings.Contains(*answer.ErrorMessage, "NOT_ENOUGH_REPLICAS")) {
				t.Errorf("under reject the answer is %+v", answer)
			}
			if action == "drop" {
				s.WaitLog("records are dropped", "reason=exhausted", "NOT_ENOUGH_REPLICAS")
				if dropped := s.Metrics().Sum("weir_dropped_records_total"); answer.ErrorCode != 0 || answer.BaseOffset != -1<<40 || dropped != 1 {
					t.Errorf("under drop the answer is %+v, and %v records are counted", answer, dropped)
				}
			}
			s.WaitLog("breaker opened")

			s.relay.OnProduce(nil)
			harness.Eventually(t, "a probe reaches the leader", func() bool { return s.Metrics().Sum("weir_breakers", "state=half_open") == 1 })
			if offset := s.mustProduce(conn, harness.PlainBatch("after")); offset != 1 || s.Pending() != 0 {
				t.Errorf("%s: the next write has offset %d, and %d records are pending", action, offset, s.Pending())
			}
			s.WaitLog("breaker closed")
			s.checkInOrder("before", "after")
		}
	})
}

func TestCustodyOfDeniedRecords(t *testing.T) {
	t.Parallel()
	harness.EachClient(t, func(t *testing.T, client harness.Client) {
		s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{Rule: "on_denied: dead_letter\non_exhausted: drop"})
		s.relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.TopicAuthorizationFailed) })
		want := harness.Numbered("payment", 8)
		producer := client.Producer(t, s, harness.ProducerOptions{})
		for _, value := range want {
			outageCheckCustody(t, harness.MustSend(t, producer, s.topic, value))
		}
		if denied := s.DLQ("list", "--json", "--reason", "denied").Lines(); len(denied) != len(want) {
			t.Errorf("%d records are stored as denied, want %d", len(denied), len(want))
		}
		s.relay.OnProduce(nil)
		outageReplay(t, s.Sidecar)
		harness.CheckOnce(t, harness.ReadTopic(t, s.cluster, s.topic), want)

		s.WriteRule("on_denied: reject")
		s.Restart()
		s.relay.OnProduce(func(harness.Request) harness.Fault { return harness.Refuse(kerr.TopicAuthorizationFailed) })
		if answer := harness.Dial(t, s.Addr).Produce(s.topic, 0, harness.PlainBatch("x")); answer.ErrorCode != kerr.TopicAuthorizationFailed.Code {
			t.Errorf("under reject the answer is %+v", answer)
		}
	}, harness.Sarama, harness.FranzIdempotent)
}

func TestCustodyTellsAResendFromOtherRecords(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: custodySpoolRule})
		conn := harness.Dial(t, s.Addr)
		id, epoch := conn.InitProducerID()
		restamped := func(sequence int32, value string) []byte {
			return harness.Batch{ProducerID: id, Epoch: epoch, Sequence: sequence, Timestamp: time.Now().Add(time.Minute), Records: harness.Records("", value)}.Bytes()
		}
		s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 0, "a"))
		s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 1, "b"))
		if offset := s.mustProduce(conn, restamped(1, "b")); offset != 1 {
			t.Errorf("a resend with a new timestamp got offset %d, want its first", offset)
		}
		if offset := s.mustProduce(conn, restamped(1, "other than b")); offset != 2 {
			t.Errorf("other records under a used sequence got offset %d, want a new one", offset)
		}

		s.relay.Down()
		s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 2, "c"))
		s.Kill()
		s.Restart()
		conn = harness.Dial(t, s.Addr)
		s.mustProduce(conn, restamped(2, "c"))
		s.mustProduce(conn, restamped(2, "other than c"))
		s.relay.Up()
		s.waitDrained()
		s.checkInOrder("a", "b", "other than b", "c", "other than c")
	})
}

// The broker may have forgotten the producer of records this old, so a resend could double them.
func TestCustodyLooksInTheLogForOldRecordsInDoubt(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: outageDeadLetters})
		var written, missed atomic.Int32
		s.relay.OnProduce(func(r harness.Request) harness.Fault {
			switch {
			case r.Contains("written") && written.Add(1) == 1:
				return harness.LoseResponse
			case r.Contains("missed") && missed.Add(1) == 1:
				return harness.LoseRequest
			}
			return harness.Pass
		})
		conn, want := harness.Dial(t, s.Addr), []string{"before", "written", "missed"}
		for i, value := range want {
			batch := harness.Batch{ProducerID: -1, Epoch: -1, Sequence: -1, Timestamp: time.Now().Add(-48 * time.Hour), Records: harness.Records("", value)}
			if offset := s.mustProduce(conn, batch.Bytes()); offset != int64(i) {
				t.Errorf("%q got offset %d, want %d", value, offset, i)
			}
		}
		if written.Load() != 1 || missed.Load() != 2 {
			t.Errorf("the written batch was sent %d times and the missed one %d, want 1 and 2", written.Load(), missed.Load())
		}
		s.checkInOrder(want...)
	})
}

func TestCustodyMistakesNothingInARemadeCluster(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: custodySpoolRule})
	conn := harness.Dial(t, s.Addr)
	id, epoch := harness.Dial(t, cluster.Broker(1).Addr).InitProducerID() // as before a restart of the sidecar
	same := harness.IdempotentBatch(id, epoch, 0, "the same bytes")
	s.mustProduce(conn, same)
	s.relay.Down()
	s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 1, "spooled"))

	cluster.Kill()
	broker := cluster.Broker(1)
	if err := os.RemoveAll(broker.Args[slices.Index(broker.Args, "--data-dir")+1]); err != nil {
		t.Fatal(err)
	}
	cluster.Start()
	harness.CreateNamedTopic(t, cluster, s.topic, 1, 1)
	s.relay.Up()
	s.WaitLog("belongs to another cluster")
	s.Kill()
	remade, err := harness.NewAdmin(t, cluster).BrokerMetadata(harness.Context(t))
	if err != nil {
		t.Fatal(err)
	}
	setUpstream(t, s.Sidecar, remade.Cluster, s.relay.Bootstrap()...)
	s.Restart()
	// It is among its producer's first five, which the old cluster may have.
	s.WaitLog("reason=in_doubt")
	s.DLQ("replay", "--all", "--include-in-doubt", "--yes")
	s.waitDrained()
	conn = harness.Dial(t, s.Addr)
	s.mustProduce(conn, same) // from another producer, since Apache Kafka would give the ID out again
	s.mustProduce(conn, harness.IdempotentBatch(id, epoch, 1, "new"))
	s.waitDrained()
	s.checkInOrder("spooled", "the same bytes", "new")
}

func TestCustodyMessageIDsOutliveProducerAndSidecar(t *testing.T) {
	t.Parallel()
	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
		harness.EachClient(t, func(t *testing.T, client harness.Client) {
			s := startCustodyStack(t, cluster, harness.SidecarOptions{Rule: "dedupe: {header: message-id, window: 1h}"})
			want := harness.Numbered("payment", 30)
			send := func(values []string, more ...*kgo.Record) []harness.Ack {
				records := harness.Records(s.topic, values...)
				for _, r := range records {
					r.Headers = []kgo.RecordHeader{{Key: "message-id", Value: r.Value}}
				}
				producer := client.Producer(t, s, harness.ProducerOptions{Linger: 20 * time.Millisecond, Compression: "zstd"})
				defer producer.Close()
				acks := producer.Send(append(records, more...)...)
				for i, ack := range acks {
					if ack.Err != nil {
						t.Fatalf("send %d: %v", i, ack.Err)
					}
				}
				return acks
			}
			if acks := send(want[:20]); acks[19].Offset != 19 {
				t.Errorf("the last new record got offset %d, want its real one", acks[19].Offset)
			}
			s.Kill()
			s.Restart()
			send(want[10:], harness.Records(s.topic, "no ID", "no ID either")...)

			s.checkInOrder(append(want, "no ID", "no ID either")...) // at once: the answers waited for delivery
			metrics := s.Metrics()
			if seen, without := metrics.Sum("weir_duplicate_records_total", "by=message_id"), metrics.Sum("weir_policy_records_without_id_total"); seen != 10 || without != 2 {
				t.Errorf("%v duplicates and %v records without an ID are counted, want 10 and 2", seen, without)
			}
		}, harness.Sarama, harness.FranzIdempotent)
	})
}

func TestCustodyWithNoRoomAcknowledgesOnlyWhatItStored(t *testing.T) {
	t.Parallel()
	t.Run("store", func(t *testing.T) {
		t.Parallel()
		custodyFillAndRecover(t, "store: {max_bytes: 2MiB}", func() {})
	})
	t.Run("disk", func(t *testing.T) {
		t.Parallel()
		disk := replicationSmallDisk(t)
		ballast := harness.WriteFile(t, filepath.Join(disk, "ballast"), strings.Repeat("x", 3<<20))
		custodyFillAndRecover(t, "data_dir: "+filepath.Join(disk, "data"), func() {
			if err := os.Remove(ballast); err != nil {
				t.Fatal(err)
			}
		})
	})
}

func custodyFillAndRecover(t *testing.T, config string, makeRoom func()) {
	s := startCustodyStack(t, harness.SharedBroker(t), harness.SidecarOptions{Rule: custodySpoolRule, Config: config})
	healthy := harness.CreateTopic(t, s.cluster, 1)
	conn := harness.Dial(t, s.Addr)
	id, epoch := conn.InitProducerID()
	var want []string
	fill := func() (code int16) {
		s.relay.OnProduce(func(r harness.Request) harness.Fault {
			if r.Contains("needs no store") {
				return harness.Pass
			}
			return harness.Refuse(kerr.NotEnoughReplicas)
		})
		for start := len(want); len(want) < start+200; {
			value := fmt.Sprint(len(want), strings.Repeat(" ", 100_000))
			if code = conn.Produce(s.topic, 0, harness.IdempotentBatch(id, epoch, int32(len(want)), value)).ErrorCode; code != 0 {
				break
			}
			want = append(want, value)
		}
		return code
	}
	for round := range 2 { // the second shows that the space came back
		before := len(want)
		if code := fill(); !kerr.IsRetriable(kerr.ErrorForCode(code)) || len(want) < before+5 || s.Pending() != len(want)-before {
			t.Fatalf("round %d: code %d after %d batches, of which %d are pending", round, code, len(want)-before, s.Pending())
		}
		s.WaitLog("the store failed")
		harness.Eventually(t, "a write that needs no store is delivered", func() bool {
			answer := conn.Produce(healthy, 0, harness.PlainBatch("needs no store"))
			return answer.ErrorCode == 0 && answer.BaseOffset >= 0
		})
		s.relay.OnProduce(nil)
		s.waitDrained()
		if round == 0 {
			makeRoom()
		}
	}
	s.checkInOrder(want...)
}

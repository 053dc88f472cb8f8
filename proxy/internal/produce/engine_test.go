package produce

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/admission"
)

// unsureStore applies its first commit, and then says that it cannot tell.
type unsureStore struct {
	store.Custody
	commits atomic.Int32
}

func (s *unsureStore) Commit(ctx context.Context, tx *store.Tx) error {
	if err := s.Custody.Commit(ctx, tx); err != nil || s.commits.Add(1) > 1 {
		return err
	}
	return store.ErrUnknown
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startEngine returns the store of an engine whose cluster refuses every write, and a way to send it a batch.
func startEngine(t *testing.T) (*unsureStore, func(wire.Batch) int16) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "payments"))
	check(t, err)
	t.Cleanup(fake.Close)
	fake.ControlKey(int16(kmsg.Produce), func(request kmsg.Request) (kmsg.Response, error, bool) {
		fake.KeepControl()
		in, response := request.(*kmsg.ProduceRequest).Topics[0], request.ResponseKind().(*kmsg.ProduceResponse)
		refused := []kmsg.ProduceResponseTopicPartition{{ErrorCode: kerr.NotEnoughReplicas.Code}}
		response.Topics = []kmsg.ProduceResponseTopic{{Topic: in.Topic, TopicID: in.TopicID, Partitions: refused}}
		return response, nil, true
	})
	rule, custody := policy.DefaultRule("team"), &unsureStore{Custody: openStore(t)}
	rule.Retry.Attempts = 1
	engine := engineFor(t, fake, custody, policy.Everything(rule))
	conn := &Conn{Cluster: engine.own}
	return custody, func(b wire.Batch) int16 { return sendBatches(engine, conn, b)[0].ErrorCode }
}

func openStore(t *testing.T) store.Custody {
	disk, err := bolt.Open(t.TempDir(), bolt.Options{MaxBytes: 1 << 30})
	check(t, err)
	t.Cleanup(func() { _ = disk.Close() })
	return disk
}

func engineFor(t *testing.T, fake *kfake.Cluster, custody store.Custody, policies *policy.Set) *Engine {
	cluster, err := upstream.New(upstream.Options{Seeds: fake.ListenAddrs()})
	check(t, err)
	t.Cleanup(cluster.Close)
	engine, err := New(Options{Cluster: cluster, Store: custody, Gate: admission.New(admission.Options{Policies: policy.NewHolder(policies)})})
	check(t, err)
	t.Cleanup(engine.Close)
	return engine
}

// sendBatches sends one request, with a batch for each of the first partitions.
func sendBatches(engine *Engine, conn *Conn, batches ...wire.Batch) []kmsg.ProduceResponseTopicPartition {
	topic := kmsg.ProduceRequestTopic{Topic: "payments"}
	for i, b := range batches {
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i), Records: b})
	}
	request := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{topic}}
	results := make(chan Result, 1)
	engine.Handle(conn, wire.RequestHeader{Version: 9}, request.AppendTo(nil), nil, func(r Result) { results <- r })
	return (<-results).Response.Topics[0].Partitions
}

func TestBatchesSentTogetherShareRequests(t *testing.T) {
	const partitions, connections = 32, 4
	for name, policies := range map[string]*policy.Set{"under a rule": policy.Everything(policy.DefaultRule("team")), "passed on": policy.Everything(observing())} {
		if requests := requestsForBatches(t, policies, partitions); requests > connections {
			t.Errorf("%s: %d batches took %d requests, want at most %d", name, partitions, requests, connections)
		}
	}
}

// requestsForBatches returns the requests in which an engine sends on a batch for each partition, once all have their producer IDs.
func requestsForBatches(t *testing.T, policies *policy.Set, partitions int) int32 {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(partitions), "payments"))
	check(t, err)
	t.Cleanup(fake.Close)
	var requests atomic.Int32
	fake.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		requests.Add(1)
		return nil, nil, false
	})
	engine := engineFor(t, fake, openStore(t), policies)
	conn := &Conn{Cluster: engine.own}
	for round := range int64(2) {
		requests.Store(0)
		batches := make([]wire.Batch, partitions)
		for i := range batches {
			batches[i] = wire.NewBatch(wire.CodecNone, []wire.Record{{Timestamp: time.Now().UnixMilli()}})
			batches[i].SetLeaderEpoch(-1)
		}
		for _, response := range sendBatches(engine, conn, batches...) {
			if response.ErrorCode != 0 || response.BaseOffset != round {
				t.Fatalf("round %d: %+v", round, response)
			}
		}
	}
	return requests.Load()
}

func observing() *policy.Rule {
	rule := policy.DefaultRule("team")
	rule.Mode = policy.Observe
	return rule
}

func batchAt(sequence int32) wire.Batch {
	b := wire.NewBatch(wire.CodecNone, []wire.Record{{Timestamp: time.Now().UnixMilli(), Value: []byte("payment")}})
	b.Stamp(7, 0, sequence)
	return b
}

func TestACommitOfUnknownOutcomeIsNotMadeAgain(t *testing.T) {
	custody, send := startEngine(t)
	batch := batchAt(0)
	if code := send(batch); code != kerr.RequestTimedOut.Code {
		t.Fatalf("the first answer is %v, want a retriable error", kerr.ErrorForCode(code))
	}
	for code := send(batch); code != 0; code = send(batch) {
		if code != kerr.RequestTimedOut.Code {
			t.Fatalf("a resend got %v", kerr.ErrorForCode(code))
		}
	}
	backlogs, err := custody.Outboxes(t.Context())
	if err != nil || len(backlogs) != 1 || backlogs[0].Records != 1 {
		t.Errorf("the store holds %+v, %v; want the record once", backlogs, err)
	}
}

func TestNoBatchOvertakesOneThatWasTurnedAway(t *testing.T) {
	custody, send := startEngine(t)
	custody.commits.Store(1)
	damaged := batchAt(0)
	damaged[len(damaged)-2] ^= 1
	for i, step := range []struct {
		batch wire.Batch
		want  error
	}{{damaged, kerr.CorruptMessage}, {batchAt(1), kerr.RequestTimedOut}, {batchAt(0), nil}, {batchAt(1), nil}} {
		if got := kerr.ErrorForCode(send(step.batch)); !errors.Is(got, step.want) {
			t.Errorf("step %d got %v, want %v", i, got, step.want)
		}
	}
}

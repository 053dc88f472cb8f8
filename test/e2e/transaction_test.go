package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func txnMust(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// txnOpen begins a transaction and writes the records in it.
func txnOpen(t *testing.T, client *kgo.Client, records ...*kgo.Record) {
	t.Helper()
	txnMust(t, client.BeginTransaction())
	txnMust(t, client.ProduceSync(harness.Context(t), records...).FirstErr())
}

func txnRun(t *testing.T, client *kgo.Client, commit bool, records ...*kgo.Record) {
	t.Helper()
	txnOpen(t, client, records...)
	txnMust(t, client.EndTransaction(harness.Context(t), kgo.TransactionEndTry(commit)))
}

// txnWaitCommitted waits for the markers, which follow the answer to a commit.
func txnWaitCommitted(t *testing.T, from harness.Endpoint, topic string, want ...string) {
	t.Helper()
	var records []*kgo.Record
	harness.Eventually(t, "the committed records", func() bool {
		records = harness.ReadCommitted(t, from, topic)
		return len(records) >= len(want)
	})
	harness.CheckInOrder(t, records, want)
}

func txnEachWay(t *testing.T, test func(t *testing.T, cluster *harness.Cluster, entry harness.Endpoint)) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	t.Run("directly", func(t *testing.T) {
		t.Parallel()
		test(t, cluster, cluster)
	})
	t.Run("through the sidecar", func(t *testing.T) {
		t.Parallel()
		test(t, cluster, harness.StartSidecar(t, cluster, harness.SidecarOptions{}))
	})
}

func TestTransactionOfAFencedProducerNeverCommits(t *testing.T) {
	txnEachWay(t, func(t *testing.T, cluster *harness.Cluster, entry harness.Endpoint) {
		topic, id := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
		old, successor := harness.NewClient(t, entry, kgo.TransactionalID(id)), harness.NewClient(t, entry, kgo.TransactionalID(id))
		txnRun(t, old, true, harness.Records(topic, "first")...)
		txnRun(t, old, false, harness.Records(topic, "aborted")...)
		txnOpen(t, old, harness.Records(topic, "fenced")...)
		txnRun(t, successor, true, harness.Records(topic, "second")...)
		if err := old.EndTransaction(harness.Context(t), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
			t.Errorf("the old producer's commit gave %v", err)
		}
		txnWaitCommitted(t, entry, topic, "first", "second")
	})
}

func TestTransactionsOfSarama(t *testing.T) {
	txnEachWay(t, func(t *testing.T, cluster *harness.Cluster, entry harness.Endpoint) {
		topic, id := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
		config := sarama.NewConfig()
		config.Version, config.Net.MaxOpenRequests, config.Consumer.IsolationLevel = sarama.V3_6_0_0, 1, sarama.ReadCommitted
		config.Producer.Idempotent, config.Producer.RequiredAcks, config.Producer.Return.Successes = true, sarama.WaitForAll, true
		config.Producer.Transaction.ID = id
		connect := func() sarama.SyncProducer {
			producer, err := sarama.NewSyncProducer(entry.Bootstrap(), config)
			txnMust(t, err)
			t.Cleanup(func() { _ = producer.Close() })
			return producer
		}
		begin := func(producer sarama.SyncProducer, value string, offset int64) sarama.SyncProducer {
			txnMust(t, producer.BeginTxn())
			_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.StringEncoder(value)})
			txnMust(t, err)
			txnMust(t, producer.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{topic: {{Offset: offset}}}, id))
			return producer
		}
		old := connect()
		txnMust(t, begin(old, "first", 1).CommitTxn())
		txnMust(t, begin(old, "aborted", 2).AbortTxn())
		begin(old, "fenced", 3)
		txnMust(t, begin(connect(), "second", 4).CommitTxn())
		if err := old.CommitTxn(); err == nil {
			t.Error("the old producer committed")
		}

		consumer, err := sarama.NewConsumer(entry.Bootstrap(), config)
		txnMust(t, err)
		defer consumer.Close()
		partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
		txnMust(t, err)
		defer partition.Close()
		for _, want := range []string{"first", "second"} {
			select {
			case got := <-partition.Messages():
				if string(got.Value) != want {
					t.Fatalf("read %q, want %q", got.Value, want)
				}
			case <-harness.Context(t).Done():
				t.Fatalf("%q never arrived", want)
			}
		}
		admin := harness.NewAdmin(t, entry)
		harness.Eventually(t, "the offset of the last commit", func() bool {
			offsets, _ := admin.FetchOffsets(harness.Context(t), id)
			committed, _ := offsets.Lookup(topic, 0)
			return committed.At == 4
		})
	})
}

func TestTransactionThatTimesOutIsAborted(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, id := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
	raw := startRawTxn(t, cluster, topic, id, 300*time.Millisecond)
	harness.Retry(t, "the first write", func() error {
		if code := raw.write(12, 0, "abandoned"); code != 0 {
			raw.init(300 * time.Millisecond) // on a slow machine it timed out before it was written
			return kerr.ErrorForCode(code)
		}
		return nil
	})
	harness.MustSend(t, harness.Franz.Producer(t, cluster, harness.ProducerOptions{}), topic, "behind it")
	txnWaitCommitted(t, cluster, topic, "behind it")
	raw.want("a write after the timeout", raw.write(12, 1, "late"), kerr.InvalidProducerEpoch)
	raw.want("a commit after the timeout", raw.end(3, true), kerr.ProducerFenced)
}

// rawTxn is a transactional producer that sends what it is told to, to a broker that stands alone.
type rawTxn struct {
	t         *testing.T
	conn      *harness.Conn
	topic, id string
	producer  int64
	epoch     int16
}

func startRawTxn(t *testing.T, cluster *harness.Cluster, topic, id string, timeout time.Duration) *rawTxn {
	r := &rawTxn{t: t, conn: harness.Dial(t, cluster.Bootstrap()[0]), topic: topic, id: id}
	r.init(timeout)
	return r
}

func (r *rawTxn) init(timeout time.Duration) {
	harness.Retry(r.t, "a producer ID", func() error {
		harness.Call[*kmsg.FindCoordinatorResponse](r.conn, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: r.id, CoordinatorType: 1})
		resp := harness.Call[*kmsg.InitProducerIDResponse](r.conn, &kmsg.InitProducerIDRequest{
			Version: 2, TransactionalID: &r.id, TransactionTimeoutMillis: int32(timeout.Milliseconds()),
		})
		r.producer, r.epoch = resp.ProducerID, resp.ProducerEpoch
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

func (r *rawTxn) add() int16 {
	return harness.Call[*kmsg.AddPartitionsToTxnResponse](r.conn, &kmsg.AddPartitionsToTxnRequest{
		Version: 3, TransactionalID: r.id, ProducerID: r.producer, ProducerEpoch: r.epoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: r.topic, Partitions: []int32{0}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (r *rawTxn) write(version int16, sequence int32, value string) int16 {
	batch := harness.Batch{ProducerID: r.producer, Epoch: r.epoch, Sequence: sequence, Transactional: true, Records: harness.Records(r.topic, value)}
	req := harness.ProduceRequest(r.topic, 0, -1, batch.Bytes())
	req.Version, req.TransactionID = version, &r.id
	return harness.Call[*kmsg.ProduceResponse](r.conn, req).Topics[0].Partitions[0].ErrorCode
}

func (r *rawTxn) end(version int16, commit bool) int16 {
	return harness.Call[*kmsg.EndTxnResponse](r.conn, &kmsg.EndTxnRequest{
		Version: version, TransactionalID: r.id, ProducerID: r.producer, ProducerEpoch: r.epoch, Commit: commit,
	}).ErrorCode
}

func (r *rawTxn) want(what string, code int16, want *kerr.Error) {
	r.t.Helper()
	if got := kerr.TypedErrorForCode(code); got != want {
		r.t.Fatalf("%s gave %v, want %v", what, got, want)
	}
}

func TestTransactionalWriteIsCheckedAgainstItsTransaction(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 1)
	raw := startRawTxn(t, cluster, topic, harness.UniqueName(t), time.Minute)

	raw.want("a write to a partition not added", raw.write(9, 0, "stray"), kerr.InvalidTxnState)
	raw.want("the same from a newer client", raw.write(11, 0, "stray"), kerr.TransactionAbortable)
	raw.want("adding it", raw.add(), nil)
	raw.want("the write", raw.write(9, 0, "aborted"), nil)
	raw.want("the abort", raw.end(3, false), nil)
	harness.MustSend(t, harness.Franz.Producer(t, cluster, harness.ProducerOptions{}), topic, "plain")
	txnWaitCommitted(t, cluster, topic, "plain")
	raw.want("a write that arrives after the abort", raw.write(9, 1, "late"), kerr.InvalidTxnState)

	// With an epoch for each transaction, a late write cannot slip into the next one either.
	raw.epoch++
	raw.want("an epoch that it was not given", raw.write(12, 0, "early"), kerr.InvalidProducerEpoch)
	raw.epoch--
	raw.want("an abort that bumps", raw.end(5, false), nil)
	late := *raw
	raw.epoch++
	raw.want("a write that adds its partition", raw.write(12, 0, "committed"), nil)
	late.want("a write of the last transaction", late.write(12, 1, "late"), kerr.InvalidProducerEpoch)
	raw.want("the commit", raw.end(5, true), nil)
	txnWaitCommitted(t, cluster, topic, "plain", "committed")
}

func TestTransactionCanBeListedAndDescribed(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, id := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
	txnOpen(t, harness.NewClient(t, cluster, kgo.TransactionalID(id)), harness.Records(topic, "open")...)
	admin, ctx := harness.NewAdmin(t, cluster), harness.Context(t)

	described, err := admin.DescribeTransactions(ctx, id)
	txnMust(t, err)
	if d := described[id]; d.State != "Ongoing" || !d.Topics.Lookup(topic, 0) {
		t.Errorf("described as %+v", d)
	}
	for state, want := range map[string]bool{"Ongoing": true, "Empty": false} {
		listed, err := admin.ListTransactions(ctx, nil, []string{state})
		txnMust(t, err)
		if slices.Contains(listed.TransactionalIDs(), id) != want {
			t.Errorf("the %s transactions are %v", state, listed.TransactionalIDs())
		}
	}
	producers, err := admin.DescribeProducers(ctx, kadm.TopicsSet{topic: {0: {}}})
	txnMust(t, err)
	if all := producers.SortedProducers(); len(all) != 1 || all[0].ProducerID != described[id].ProducerID || all[0].CurrentTxnStartOffset != 0 {
		t.Errorf("the partition's producers are %+v", all)
	}
}

func TestTransactionDecidedBeforeItsCoordinatorDiesIsCarriedOut(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"transaction.state.log.num.partitions=1"}})
	topic := harness.CreateTopic(t, cluster, 1)
	raw := startRawTxn(t, cluster, topic, "ledger", 10*time.Minute)
	raw.want("the write", raw.write(12, 0, "decided"), nil)

	// A minimum that cannot be met holds the marker back.
	minimum := func(replicas int) []string {
		return []string{"topic", "config", topic, fmt.Sprint("min.insync.replicas=", replicas), "--bootstrap", cluster.Bootstrap()[0]}
	}
	harness.MustWeir(t, minimum(2)...)
	raw.want("the commit", raw.end(5, true), nil)
	cluster.Kill()
	cluster.Start()
	if early := harness.ReadCommitted(t, cluster, topic); len(early) > 0 {
		t.Fatalf("read %v before its marker", harness.Values(early))
	}

	// The next transaction's first write arrives while the marker is still on its way.
	raw.conn, raw.epoch = harness.Dial(t, cluster.Bootstrap()[0]), raw.epoch+1
	harness.StartWeir(t, minimum(1)...)
	var code int16
	harness.Eventually(t, "a final answer", func() bool {
		code = raw.write(12, 0, "next")
		return code != kerr.NotEnoughReplicas.Code
	})
	raw.want("the next write", code, nil)
	raw.want("the next commit", raw.end(5, true), nil)
	txnWaitCommitted(t, cluster, topic, "decided", "next")
}

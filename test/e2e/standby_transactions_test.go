package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// txnClusters is two real clusters behind two sidecars. Each transactional ID is also the name of a topic.
type txnClusters struct {
	t        *testing.T
	sides    [2]*harness.Cluster
	relay    *harness.Relay // to the primary
	sidecars [2]*harness.Sidecar
}

func startTxnClusters(t *testing.T, topics ...string) *txnClusters {
	c := &txnClusters{t: t}
	for i := range c.sides {
		c.sides[i] = harness.StartBrokers(t, 1, harness.BrokerOptions{})
		for _, topic := range topics {
			harness.CreateNamedTopic(t, c.sides[i], topic, 1, 1)
		}
	}
	c.relay = harness.StartRelay(t, c.sides[0])
	for i := range c.sidecars {
		c.sidecars[i] = harness.StartSidecar(t, c.relay, harness.SidecarOptions{Upstream: harness.StandbyConfig(c.sides[1])})
	}
	return c
}

func (c *txnClusters) decide(number int) {
	harness.Decide(c.t, number, c.sides[number%2], c.sides[1-number%2])
	for _, sidecar := range c.sidecars {
		awaitDecision(c.t, sidecar, number)
	}
}

func (c *txnClusters) client(sidecar int, id string) *kgo.Client {
	return harness.NewClient(c.t, c.sidecars[sidecar], kgo.TransactionalID(id))
}

// awaitEpoch waits until a cluster has given out a transactional ID epoch+1 times.
func (c *txnClusters) awaitEpoch(side int, id string, epoch int16) {
	admin := harness.NewAdmin(c.t, c.sides[side])
	harness.Eventually(c.t, "a reservation for "+id, func() bool {
		described, err := admin.DescribeTransactions(harness.Context(c.t), id)
		return err == nil && described[id].Err == nil && described[id].ProducerEpoch >= epoch
	})
}

// wantFenced tries twice, since a client recovers from some errors by asking for a new epoch.
func wantFenced(t *testing.T, client *kgo.Client, topic string) {
	t.Helper()
	ctx := harness.Context(t)
	var err error
	for range 2 {
		if err = client.BeginTransaction(); err != nil {
			break
		}
		if err = client.ProduceSync(ctx, harness.Records(topic, "fenced")...).FirstErr(); err == nil {
			t.Fatalf("a fenced producer wrote to %s", topic)
		}
		_ = client.EndTransaction(ctx, kgo.TryAbort)
	}
	if !errors.Is(err, kerr.ProducerFenced) {
		t.Fatalf("the fenced producer of %s got %v", topic, err)
	}
}

func TestStandbyCarriesProducersBetweenTransactions(t *testing.T) {
	t.Parallel()
	c := startTxnClusters(t, "franz", "sarama", "half")
	franz, half := c.client(0, "franz"), c.client(0, "half")
	config := sarama.NewConfig()
	config.Version, config.Net.MaxOpenRequests, config.Producer.Transaction.ID = sarama.V3_6_0_0, 1, "sarama"
	config.Producer.Idempotent, config.Producer.RequiredAcks, config.Producer.Return.Successes = true, sarama.WaitForAll, true
	producer, err := sarama.NewSyncProducer(c.sidecars[0].Bootstrap(), config)
	txnMust(t, err)
	t.Cleanup(func() { _ = producer.Close() })

	var want [2][]string
	for number := range 4 {
		if number > 0 {
			c.decide(number)
			// The open transaction goes on to a partition that is new to it, as the first request of the next would.
			err := half.ProduceSync(harness.Context(t), harness.Records("franz", "second half")...).FirstErr()
			if !errors.Is(err, kerr.UnknownProducerID) {
				t.Fatalf("after decision %d, the open transaction got %v", number, err)
			}
			txnMust(t, half.EndTransaction(harness.Context(t), kgo.TryAbort))
		}
		for _, value := range harness.Numbered(fmt.Sprint("under", number, "-"), 2) {
			want[number%2] = append(want[number%2], value)
			txnRun(t, franz, true, harness.Records("franz", value)...)
			txnRun(t, half, true, harness.Records("half", value)...)
			txnMust(t, producer.BeginTxn())
			_, _, err := producer.SendMessage(&sarama.ProducerMessage{Topic: "sarama", Value: sarama.StringEncoder(value)})
			txnMust(t, err)
			txnMust(t, producer.CommitTxn())
		}
		txnRun(t, franz, false, harness.Records("franz", "aborted")...)
		txnOpen(t, half, harness.Records("half", "first half")...)
	}
	for side, cluster := range c.sides {
		for _, topic := range []string{"franz", "sarama", "half"} {
			txnWaitCommitted(t, cluster, topic, want[side]...)
		}
	}

	// A sidecar that has restarted cannot know what is open.
	c.sidecars[0].Kill()
	c.sidecars[0].Restart()
	txnMust(t, franz.BeginTransaction())
	if err := franz.ProduceSync(harness.Context(t), harness.Records("franz", "unknown")...).FirstErr(); !errors.Is(err, kerr.UnknownProducerID) {
		t.Fatalf("after a restart, a producer of an earlier decision got %v", err)
	}
	txnMust(t, franz.EndTransaction(harness.Context(t), kgo.TryAbort))
	txnRun(t, franz, true, harness.Records("franz", "restarted")...)
	txnWaitCommitted(t, c.sides[1], "franz", append(want[1], "restarted")...)
}

// The instances use different sidecars, and the cluster that saw the fencing is lost.
func TestStandbyKeepsFencedProducersFenced(t *testing.T) {
	t.Parallel()
	ids := []string{"fenced-before", "fenced-after", "fenced-once-carried", "fenced-here"}
	c := startTxnClusters(t, ids...)
	old, successor := map[string]*kgo.Client{}, map[string]*kgo.Client{}
	succeed := func(sidecar int, id string) {
		successor[id] = c.client(sidecar, id)
		txnRun(t, successor[id], true, harness.Records(id, "successor")...)
	}
	for _, id := range ids {
		old[id] = c.client(0, id)
		txnRun(t, old[id], true, harness.Records(id, "old")...)
		c.awaitEpoch(1, id, 0)
	}
	succeed(1, "fenced-before")
	c.awaitEpoch(1, "fenced-before", 1)
	succeed(0, "fenced-here")

	c.relay.Down()
	c.decide(1)
	succeed(1, "fenced-after")
	txnRun(t, old["fenced-once-carried"], true, harness.Records("fenced-once-carried", "carried")...)
	succeed(1, "fenced-once-carried")
	for _, id := range ids {
		wantFenced(t, old[id], id)
		txnRun(t, successor[id], true, harness.Records(id, "last")...)
	}
	txnWaitCommitted(t, c.sides[1], "fenced-before", "last")
	txnWaitCommitted(t, c.sides[1], "fenced-here", "last")
	txnWaitCommitted(t, c.sides[1], "fenced-after", "successor", "last")
	txnWaitCommitted(t, c.sides[1], "fenced-once-carried", "carried", "successor", "last")

	c.relay.Up()
	for _, sidecar := range c.sidecars {
		harness.Eventually(t, "the sidecar reaches the primary again", func() bool {
			const atStart = 2 // once for each cluster
			return len(sidecar.LogLines("the cluster is reachable")) >= atStart+len(sidecar.LogLines("the cluster is unreachable"))
		})
	}
	c.decide(2)
	for _, id := range ids {
		txnRun(t, successor[id], true, harness.Records(id, "back")...)
	}
}

// It begins with AddOffsetsToTxn, and its commit is sent again to a sidecar that has restarted.
func TestStandbyCarriesATransactionOfOffsets(t *testing.T) {
	t.Parallel()
	id := "offsets"
	c := startTxnClusters(t, id)
	ctx, client := harness.Context(t), harness.NewClient(t, c.sidecars[0])
	init, err := (&kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1}).RequestWith(ctx, client)
	txnMust(t, err)
	txnMust(t, kerr.ErrorForCode(init.ErrorCode))
	c.decide(1)
	_, err = kadm.NewClient(client).FetchOffsets(ctx, id) // a tool that has looked may commit any offset
	txnMust(t, err)
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, Group: id, ProducerID: init.ProducerID, ProducerEpoch: init.ProducerEpoch}).RequestWith(ctx, client)
	txnMust(t, err)
	txnMust(t, kerr.ErrorForCode(added.ErrorCode))
	committed, err := (&kmsg.TxnOffsetCommitRequest{
		TransactionalID: id, Group: id, Generation: -1, ProducerID: init.ProducerID, ProducerEpoch: init.ProducerEpoch,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 3, LeaderEpoch: -1}}}},
	}).RequestWith(ctx, client)
	txnMust(t, err)
	txnMust(t, kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode))
	commit := func() error {
		ended, err := (&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: init.ProducerID, ProducerEpoch: init.ProducerEpoch, Commit: true}).RequestWith(ctx, client)
		txnMust(t, err)
		return kerr.ErrorForCode(ended.ErrorCode)
	}
	txnMust(t, commit())
	admin := harness.NewAdmin(t, c.sides[1])
	harness.Eventually(t, "the offset on the standby", func() bool {
		offsets, _ := admin.FetchOffsets(ctx, id)
		at, _ := offsets.Lookup(id, 0)
		return at.At == 3
	})

	c.sidecars[0].Kill()
	c.sidecars[0].Restart()
	if err := commit(); !errors.Is(err, kerr.ProducerFenced) {
		t.Fatalf("the repeat of a commit that took effect got %v, and must not be told to abort", err)
	}
}

func TestStandbyBeginsNoTransactionInAHold(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	client := harness.NewClient(t, first, kgo.TransactionalID("payments"))
	txnRun(t, client, true, harness.Records(f.topic, "before")...)

	second.Pause() // which keeps the switch in its hold
	command := first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	asked := func() float64 { return first.Metrics().Sum("weir_client_requests_total", "api=AddPartitionsToTxn") }
	before, sent := asked(), make(chan error, 1)
	txnMust(t, client.BeginTransaction())
	client.Produce(harness.Context(t), harness.Records(f.topic, "in the hold")[0], func(_ *kgo.Record, err error) { sent <- err })
	harness.Eventually(t, "the transaction asks to begin", func() bool { return asked() > before })
	second.Resume()
	wantOutput(t, ended(command), 0, "Decision 1")
	txnMust(t, <-sent)
	txnMust(t, client.EndTransaction(harness.Context(t), kgo.TryCommit))
	txnWaitCommitted(t, f.Standby, f.topic, "before", "in the hold")
}

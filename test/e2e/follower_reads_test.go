package e2e

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

// servedBy holds the broker that last gave a client records.
type servedBy struct{ atomic.Int32 }

func (s *servedBy) OnFetchBatchRead(from kgo.BrokerMetadata, _ string, _ int32, _ kgo.FetchBatchMetrics) {
	s.Store(from.NodeID)
}

func TestConsumersReadInTheirRackAndOutliveItsBroker(t *testing.T) {
	t.Parallel()
	rack := func(id int32) string { return fmt.Sprint("zone-", id) }
	// A follower that had to wait for its next response to hear of a commit would outwait this test's patience.
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{
		Set:  []string{"replica.fetch.wait.max.ms=60000", "replica.lag.time.max.ms=240000"},
		Args: func(id int32) []string { return []string{"--rack", rack(id)} },
	})
	topic := harness.CreateTopic(t, cluster, 1)
	leader := harness.Leader(t, cluster, topic, 0)
	follower := leader%3 + 1
	producer := harness.NewClient(t, cluster, kgo.TransactionalID(topic))
	transact := func(end kgo.TransactionEndTry, values ...string) {
		t.Helper()
		err := producer.BeginTransaction()
		if err == nil {
			err = producer.ProduceSync(harness.Context(t), harness.Records(topic, values...)...).FirstErr()
		}
		if err == nil {
			err = producer.EndTransaction(harness.Context(t), end)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	consumers := map[*kgo.Client]*servedBy{}
	for _, from := range []harness.Endpoint{cluster, harness.StartSidecar(t, cluster, harness.SidecarOptions{})} {
		served := new(servedBy)
		consumers[harness.NewClient(t, from, kgo.Rack(rack(follower)), kgo.ConsumeTopics(topic), kgo.WithHooks(served),
			kgo.FetchIsolationLevel(kgo.ReadCommitted()))] = served
	}
	// round reports whether every consumer got its records from one broker.
	round := func(name string, from int32) bool {
		t.Helper()
		want, all := harness.Numbered(name, 20), true
		transact(kgo.TryAbort, "aborted")
		transact(kgo.TryCommit, want...)
		for consumer, served := range consumers {
			harness.CheckInOrder(t, pollRecords(t, consumer, len(want)), want)
			all = all && served.Load() == from
		}
		return all
	}
	if !round("by default", leader) {
		t.Fatal("consumers left the leader before anybody asked for that")
	}
	clusterRun(t, cluster, "cluster config replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector")
	harness.Eventually(t, "consumers to read from the follower", func() bool { return round("first", follower) })
	for range 5 {
		if !round("later", follower) {
			t.Fatal("a consumer left the follower")
		}
	}
	cluster.Broker(follower).Kill()
	if !round("last", leader) {
		t.Error("without the follower, consumers do not read from the leader")
	}
}

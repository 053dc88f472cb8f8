package e2e

import (
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestOutageOfOneBrokerCostsOneDeadlineAndFewConnections(t *testing.T) {
	t.Parallel()
	const partitions = 150
	cluster := harness.StartFake(t)
	topic, lost := harness.CreateTopic(t, cluster, partitions), cluster.Bootstrap()[0]
	for p := range int32(partitions) {
		txnMust(t, cluster.Fake.MoveTopicPartition(topic, p, 0))
	}
	relay := harness.StartRelay(t, cluster)
	var down atomic.Bool
	var dials atomic.Int32
	relay.Intercept(func(r harness.Request) harness.Fault {
		switch {
		case r.Broker != lost:
		case down.Load():
			return harness.LoseRequest
		case r.Key == kmsg.ApiVersions:
			dials.Add(1)
		}
		return harness.Pass
	})
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "retry: {deadline: 1s}"})
	client := harness.NewClient(t, sidecar, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	want := harness.Numbered("payment", 1+partitions)
	send := func(i int) {
		record := &kgo.Record{Topic: topic, Partition: int32(i % partitions), Value: []byte(want[i])}
		txnMust(t, client.ProduceSync(harness.Context(t), record).FirstErr())
	}
	send(0)

	down.Store(true)
	send(1)
	retried := sidecar.Metrics().Sum("weir_retried_records_total")
	for i := 2; i < len(want); i++ {
		send(i)
	}
	// A batch that waited for the deadline would be retried four times, and an outbox's one attempt counts once.
	metrics := sidecar.Metrics()
	if got := metrics.Sum("weir_retried_records_total") - retried; got > 2*partitions {
		t.Errorf("%v retries on %d partitions, whose broker had been gone for a deadline", got, partitions)
	}
	if up, all := metrics.Sum("weir_upstream_broker_up", "broker=0"), metrics.Sum("weir_upstream_broker_up"); up != 0 || all != 2 {
		t.Errorf("the lost broker shows as %v, and %v are up", up, all)
	}

	dials.Store(0)
	down.Store(false)
	harness.CheckOnce(t, harness.WaitRecords(t, cluster, topic, len(want)), want)
	if got := dials.Load(); got > 16 {
		t.Errorf("the recovery took %d connections to the broker, want at most 16", got)
	}
}

package e2e

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirmq/weir/test/harness"
)

func TestFailoverWaitsForATopicThatIsCreatedMeanwhile(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	second.Pause() // which keeps the switch in its hold
	command := first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	harness.CreateNamedTopic(t, f.Primary, "late", 1, 1)
	harness.CreateNamedTopic(t, f.Primary, "empty", 1, 1)
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, f.Primary, harness.ProducerOptions{}), "late", "record")
	second.Resume()
	waitForStep(t, first, true, "the standby lacks late")
	harness.CreateNamedTopic(t, f.Standby, "late", 1, 1)
	waitForStep(t, first, true, "lacks the last records of late")
	if err := harness.NewClient(t, f.Standby).ProduceSync(harness.Context(t), harness.ReadTopic(t, f.Primary, "late")...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, ended(command), 0, "Decision 1")
}

func TestFailoverFollowsALeaderThatMovesMeanwhile(t *testing.T) {
	t.Parallel()
	pair := harness.StartPair(t, kfake.NumBrokers(2))
	harness.CreateNamedTopic(t, pair.Primary, "moving", 1, 1)
	harness.CreateNamedTopic(t, pair.Standby, "moving", 1, 1)
	txnMust(t, pair.Standby.Fake.MoveTopicPartition("moving", 0, 0))
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, pair.Primary, harness.ProducerOptions{}), "moving", "record")
	sidecar := harness.StartSidecar(t, pair.Primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(pair.Standby)})
	command := sidecar.StartFailover("to", "standby", "--yes")
	waitForStep(t, sidecar, false, "lacks the last records of moving")
	txnMust(t, pair.Standby.Fake.MoveTopicPartition("moving", 0, 1))
	txnMust(t, harness.NewClient(t, pair.Standby).ProduceSync(harness.Context(t), harness.ReadTopic(t, pair.Primary, "moving")...).FirstErr())
	wantOutput(t, ended(command), 0, "Decision 1")
}

// The primary has three brokers, and the standby one.
func TestUpstreamMetricsFollowTheActiveCluster(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "on_exhausted: spool", "ruled")
	await := func(up, brokers float64, what string) {
		t.Helper()
		harness.Eventually(t, what, func() bool {
			metrics := c.sidecar.Metrics()
			return metrics.Sum("weir_upstream_up") == up && metrics.Sum("weir_upstream_broker_up") == brokers
		})
	}
	await(1, 3, "the primary's brokers")
	c.decide(1)
	await(1, 1, "the standby's broker")
	c.toStandby.Down()
	await(0, 0, "the standby's outage")
}

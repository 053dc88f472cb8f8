package e2e

import (
	"testing"

	"github.com/weirmq/weir/test/harness"
)

func TestStandbyTakesWritesAfterADecision(t *testing.T) {
	t.Parallel()
	pair := harness.StartPair(t)
	topic := harness.CreateTopic(t, pair.Primary, 1)
	harness.CreateNamedTopic(t, pair.Standby, topic, 1, 1)
	sidecar := harness.StartSidecar(t, pair.Primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(pair.Standby)})
	harness.Decide(t, 1, pair.Standby)
	harness.WaitRecords(t, pair.Primary, "__weir_failover", 1)
	if err := harness.NewClient(t, sidecar).ProduceSync(harness.Context(t), harness.Records(topic, "a")...).FirstErr(); err != nil {
		t.Fatal(err)
	}
	harness.CheckInOrder(t, harness.WaitRecords(t, pair.Standby, topic, 1), []string{"a"})
}

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/test/harness"
)

// The producer's first batch to the second topic comes after the switch, and might be a resend for all the sidecar knows.
func TestFailoverSoonAfterARestartLeavesNothingInDoubt(t *testing.T) {
	t.Parallel()
	pair := harness.StartPair(t)
	busy, quiet := harness.CreateTopic(t, pair.Primary, 1), harness.CreateTopic(t, pair.Primary, 1)
	harness.StartMirror(t, pair.Primary, pair.Standby, harness.MirrorOptions{Topics: []string{busy, quiet}})
	sidecar := harness.StartSidecar(t, pair.Primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(pair.Standby)})
	var client *kgo.Client
	harness.Eventually(t, "a producer ID of the primary's, since no doubt is supposed of one that the sidecar makes up", func() bool {
		client = harness.NewClient(t, sidecar)
		id, _, err := client.ProducerID(harness.Context(t))
		return err == nil && !upstream.IssuedLocally(id)
	})
	send := func(topic, value string) {
		t.Helper()
		r, err := client.ProduceSync(harness.Context(t), harness.Records(topic, value)...).First()
		if err != nil || r.Offset < 0 {
			t.Fatalf("%q was not delivered at once: offset %d, %v", value, r.Offset, err)
		}
	}
	send(quiet, "before")
	sidecar.Restart()
	send(busy, "first")

	command := sidecar.StartFailover("to", "standby", "--yes")
	harness.Eventually(t, "the switch to wait", func() bool {
		switching := sidecar.FailoverStatus().Switching
		return switching != nil && strings.Contains(switching.Step, "has restarted under running producers")
	})
	wantOutput(t, ended(command), 0, "Decision 1 has made the standby active")
	awaitDecision(t, sidecar, 1)
	send(quiet, "after")
	harness.CheckInOrder(t, harness.WaitRecords(t, pair.Standby, quiet, 2), []string{"before", "after"})
}

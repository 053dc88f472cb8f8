package formats

import (
	"strings"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// The first release would replay a record that still breaks its rule, and purge its outbox.
func TestAFleetNamesTheFirstReleaseAndLeavesItsRecordsAlone(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	topic := harness.CreateTopic(t, cluster, 1)
	old := harness.NewSidecar(t, cluster, harness.SidecarOptions{Rule: "records: {require_key: true}\non_invalid: dead_letter"})
	old.Path = harness.ReleasedBinary(t)
	old.Restart()
	harness.MustSend(t, harness.Franz.Producer(t, old, harness.ProducerOptions{}), topic, "keyless")

	if audit := harness.MustWeir(t, "policy", "audit", "--admin", old.Admin); !strings.Contains(audit.Stdout, "old release") {
		t.Errorf("the audit says %s", audit.Stdout)
	}
	for _, job := range []string{"replay", "purge"} {
		if result := harness.Weir(t, "dlq", job, "--all", "--yes", "--admin", old.Admin); result.Code == 0 || !strings.Contains(result.Stderr, "older release") {
			t.Errorf("%s: %+v", job, result)
		}
	}
	if list := harness.MustWeir(t, "dlq", "list", "--admin", old.Admin); !strings.Contains(list.Stdout, topic) {
		t.Errorf("its record is gone: %s", list.Stdout)
	}
}

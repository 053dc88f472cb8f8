//go:build interop

package interop

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/weirmq/weir/test/harness"
)

// Both clusters are Weir's. They have the names that the manual's file for MirrorMaker uses.
func TestAMirrorOutlivesTheLossOfItsCluster(t *testing.T) {
	t.Parallel()
	const topic, committed = "orders", 120
	lost, mirror := startOwnBroker(t), startOwnBroker(t)
	harness.CreateNamedTopic(t, lost, topic, 1, 1, "retention.ms=123456789")
	want := harness.Numbered("order", 200)
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, lost, harness.ProducerOptions{}), topic, want...)
	offsets := kadm.Offsets{}
	offsets.AddOffset(topic, 0, committed, -1)
	harness.Retry(t, "a commit", func() error { return harness.NewAdmin(t, lost).CommitAllOffsets(harness.Context(t), "ledger", offsets) })

	mirrorMaker := startMirrorMaker(t, map[string]*harness.Cluster{"kafka": lost, "weir": mirror}, "kafka", "weir")
	admin := harness.NewAdmin(t, mirror)
	var resumesAt int64
	harness.Eventually(t, "the mirror has the group", func() bool {
		time.Sleep(200 * time.Millisecond)                              // leaves the CPU to the JVM
		mirrored, _ := admin.FetchOffsets(harness.Context(t), "ledger") // its coordinator may not be ready
		at, found := mirrored.Lookup(topic, 0)
		resumesAt = at.At
		return found
	})
	harness.WaitRecords(t, mirror, topic, len(want))
	lost.Kill()
	mirrorMaker.Kill()

	harness.MustSend(t, harness.FranzIdempotent.Producer(t, mirror, harness.ProducerOptions{}), topic, "after the loss")
	harness.CheckInOrder(t, harness.ReadTopic(t, mirror, topic), append(want, "after the loss"))
	if resumesAt > committed {
		t.Errorf("the group had read %d records, and resumes at %d", committed, resumesAt)
	}
	if settings := harness.MustWeir(t, "topic", "config", topic, "--bootstrap", mirror.Bootstrap()[0]); !strings.Contains(settings.Stdout, "123456789") {
		t.Errorf("the topic's retention was not copied: %s", settings.Stdout)
	}
}

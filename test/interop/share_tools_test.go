//go:build interop

package interop

import (
	"slices"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

// The console share consumer is Java's KafkaShareConsumer with explicit acknowledgements.
func TestToolsConsumeAndManageShareGroups(t *testing.T) {
	t.Parallel()
	cluster := sharedCluster(t)
	topic, group := harness.CreateTopic(t, cluster, 1), harness.UniqueName(t)
	groups := tool{t, "consumer.group.ShareGroupCommand", cluster}
	want := harness.Numbered("job", 30)
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, want...)
	consume := func(via harness.Endpoint, args string) []string {
		return tool{t, "consumer.ConsoleShareConsumer", via}.run(args + " --topic " + topic + " --group " + group).Lines()
	}

	tool{t, "ConfigCommand", cluster}.run("--alter --entity-type groups --entity-name "+group+
		" --add-config share.auto.offset.reset=earliest,consumer.session.timeout.ms=50000", "Completed updating")
	if read := consume(cluster, "--max-messages 20"); !slices.Equal(read, want[:20]) {
		t.Errorf("the share consumer printed %q", read)
	}
	groups.run("--describe --group "+group, topic+`\s+0\s+20\s+10\s*$`)
	groups.run("--reset-offsets --to-earliest --execute --topic "+topic+" --group "+group, topic+`\s+0\s+0`)

	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	if read := consume(sidecar, "--release --max-messages 60"); len(read) != 60 || len(slices.Compact(slices.Sorted(slices.Values(read)))) != 30 {
		t.Errorf("the share consumer released and printed %q", read)
	}
	groups.run("--list --state", group+`\s+Empty`)
	groups.run("--delete --group "+group, "was successful")
}

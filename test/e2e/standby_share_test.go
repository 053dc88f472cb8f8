package e2e

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func TestShareGroupSkipsNothingAcrossASwitch(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t)
	const earliest = "share.auto.offset.reset=earliest"
	joinShareGroup(t, p.primary, "workers", consumedTopic, earliest).leave()
	worker := harness.NewClient(t, p.sidecar, kgo.ShareGroup("workers"), kgo.ConsumeTopics(consumedTopic))
	read := func(prefix string) {
		t.Helper()
		missing := map[string]bool{}
		for _, value := range harness.Numbered(prefix, 10) {
			missing[value] = true
		}
		for ctx := harness.Context(t); len(missing) > 0; {
			if ctx.Err() != nil {
				t.Fatalf("the worker never got %v", missing)
			}
			for _, r := range worker.PollFetches(ctx).Records() {
				delete(missing, string(r.Value))
			}
		}
	}
	read("p")
	m := joinShareGroup(t, p.primary, "mailers", consumedTopic, earliest)
	m.through(p.sidecar)
	m.acquire(2, "0-1")

	p.switchTo(p.standby)
	m.epoch = 0
	if got := m.fetch(2); got.ErrorCode != kerr.ShareSessionNotFound.Code {
		t.Fatalf("a held member got %+v", got)
	}
	p.sidecar.WaitLog("holding a consumer", "share_group", "mailers", "share.auto.offset.reset")
	for _, group := range []string{"workers", "mailers"} {
		clusterRun(t, p.standby, "group config %s %s", group, earliest)
		awaitGroupSettings(t, p.standby, group)
		p.release("--group", group)
	}
	read("s")

	joinShareGroup(t, p.standby, "mailers", consumedTopic)
	m.acquire(3, "0-2")
	if err := m.try(0, 1, kgo.AckAccept); !errors.Is(err, kerr.InvalidRecordState) {
		t.Errorf("the acknowledgement of the primary's records got %v", err)
	}
	m.acknowledge(2, 2, kgo.AckAccept)
	m.acquire(2, "0-1x2")
	m.acknowledge(0, 1, kgo.AckAccept)
}

package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestBrokerDescribesItselfAndChangesLive(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"log.cleaner.backoff.ms=86400000"}, Args: func(int32) []string { return []string{"--rack", "north"} },
	})
	broker, admin := cluster.Brokers[0], harness.NewAdmin(t, cluster)
	set := func(name, value string) {
		t.Helper()
		altered, err := admin.AlterBrokerConfigs(harness.Context(t), []kadm.AlterConfig{{Name: name, Value: &value}}, broker.ID)
		if err != nil || altered[0].Err != nil {
			t.Fatalf("setting %s: %+v, %v", name, altered, err)
		}
	}
	describe := func(from harness.Endpoint) map[string]string {
		described, err := harness.NewAdmin(t, from).DescribeBrokerConfigs(harness.Context(t), broker.ID)
		if err != nil {
			t.Fatal(err)
		}
		values := map[string]string{}
		for _, config := range described[0].Configs {
			values[config.Key] = config.MaybeValue()
		}
		return values
	}
	direct, proxied := describe(cluster), describe(harness.StartSidecar(t, cluster, harness.SidecarOptions{}))
	for name, want := range map[string]string{
		"node.id": "1", "broker.id": "1", "broker.rack": "north", "log.dirs": broker.DataDir,
		"listeners": "PLAINTEXT://" + broker.Addr, "advertised.listeners": "PLAINTEXT://" + broker.Addr,
	} {
		if direct[name] != want || proxied[name] == "" || strings.Contains(proxied[name], broker.Addr) {
			t.Errorf("%s is %q, and %q through the sidecar; want %q", name, direct[name], proxied[name], want)
		}
	}

	topic := harness.CreateTopic(t, cluster, 1, "cleanup.policy=compact", "max.compaction.lag.ms=1")
	client := harness.NewClient(t, cluster, kgo.DefaultProduceTopic(topic))
	if err := client.ProduceSync(harness.Context(t), kgo.KeyStringRecord("k", "old"), kgo.KeyStringRecord("k", "new")).FirstErr(); err != nil {
		t.Fatal(err)
	}
	set("log.cleaner.backoff.ms", "10")
	harness.Eventually(t, "a compaction that was a day away", func() bool { return len(harness.ReadTopic(t, cluster, topic)) == 1 })

	set("max.connections", "1")
	if _, err := harness.Dial(t, broker.Addr).Try(&kmsg.ApiVersionsRequest{}); err == nil {
		t.Error("a connection past the new max.connections was served")
	}
}

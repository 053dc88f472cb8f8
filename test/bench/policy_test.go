//go:build bench

package bench

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/harness"
)

// A layout gives a team's match, and the pattern of one of its rules. The client "app-7" writes to topic.
type policyLayout struct {
	name, topic string
	match       func(team int) string
	pattern     func(team, rule int) string
}

func policyFolder(t *testing.T, layout policyLayout, teams int) string {
	dir := t.TempDir()
	for team := range teams {
		var file strings.Builder
		fmt.Fprintf(&file, "team: team-%d\nmatch: {%s}\nrules:\n", team, layout.match(team))
		for rule := range 25 {
			fmt.Fprintf(&file, "  - topics: ['%s']\n    preset: durable\n    retry: {attempts: 5, deadline: 4s}\n"+
				"    records: {require_key: true, require_headers: [trace-id]}\n    rate: {bytes: 10MiB}\n", layout.pattern(team, rule))
		}
		harness.WriteFile(t, filepath.Join(dir, fmt.Sprintf("team-%d.yaml", team)), file.String())
	}
	return dir
}

func TestPolicyLoadAndDecide(t *testing.T) {
	everyone := func(int) string { return "" }
	for _, layout := range []policyLayout{
		{"own topics", "t7.r24.card", everyone, func(team, rule int) string { return fmt.Sprintf("t%d.r%d.*", team, rule) }},
		{"own clients, same topics", "r24.card", func(team int) string { return fmt.Sprintf("client_ids: [app-%d, 'app-%[1]d-*']", team) },
			func(_, rule int) string { return fmt.Sprintf("r%d.*", rule) }},
		{"leading wildcards", "card.t7.r24", everyone, func(team, rule int) string { return fmt.Sprintf("*.t%d.r%d", team, rule) }},
	} {
		dir := policyFolder(t, layout, 200)
		var set *policy.Set
		var rounds []float64
		for range 5 {
			start := time.Now()
			var err error
			if set, err = policy.Load(dir, policy.Options{}); err != nil {
				t.Fatal(err)
			}
			rounds = append(rounds, float64(time.Since(start).Milliseconds()))
		}
		report(t, "load 200 teams, 5,000 rules: "+layout.name, spread(rounds, "ms"), "under 1000 ms")

		client := policy.Client{ID: "app-7"}
		if rule := set.Decide(client, layout.topic); rule == nil || rule.Team != "team-7" {
			t.Fatalf("%s: decided on %+v", layout.name, rule)
		}
		decisions := testing.Benchmark(func(b *testing.B) {
			for b.Loop() {
				set.Decide(client, layout.topic)
			}
		})
		report(t, "one decision: "+layout.name, fmt.Sprintf("%d ns, %d allocations", decisions.NsPerOp(), decisions.AllocsPerOp()), "0 allocations")
	}
}

func TestPolicyFastPresetInAnOutage(t *testing.T) {
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "preset: fast"})
	producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
	harness.MustSend(t, producer, topic, "before")
	cluster.Broker(1).Pause()
	defer cluster.Broker(1).Resume()
	var waits []time.Duration
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end); {
		start := time.Now()
		if ack := producer.Send(&kgo.Record{Topic: topic, Value: []byte("click")})[0]; ack.Err != nil {
			t.Fatal(ack.Err)
		}
		waits = append(waits, time.Since(start))
	}
	report(t, "longest send while the cluster hangs", quantile(waits, 1).Round(time.Millisecond).String(), "the deadline, 1s")
}

package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
)

func TestBaseline(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	unnamed, watched, keyed := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	files := map[string]string{
		"company.yaml": "baseline:\n- {topics: '*', acks: all}\n- {topics: " + keyed + ", records: {require_key: true}}",
		"pay.yaml":     "team: pay\nrules: [{topics: " + watched + ", mode: observe, acks: 1, records: {require_key: true}}]",
		"web.yaml":     "team: web\nrules: [{topics: web}]",
	}
	relay := harness.StartRelay(t, cluster)
	pay := harness.StartSidecar(t, relay, harness.SidecarOptions{Config: "team: pay", Policies: files})

	t.Run("raises acks where no rule is enforced, and doubles nothing", func(t *testing.T) {
		lost := false
		relay.OnProduce(func(harness.Request) harness.Fault {
			if lost = !lost; lost {
				return harness.LoseResponse
			}
			return harness.Pass
		})
		defer relay.OnProduce(nil)
		producer := harness.Sarama.Producer(t, pay, harness.ProducerOptions{NoRetries: true})
		for _, topic := range []string{unnamed, watched} {
			if ack := harness.MustSend(t, producer, topic, "a")[0]; ack.Offset != 0 {
				t.Errorf("the offset is %d", ack.Offset)
			}
			harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), []string{"a"})
		}
		if acks := slices.Compact(relay.Acks()); !slices.Equal(acks, []int16{-1}) {
			t.Errorf("the cluster was asked for acks %v", acks)
		}
		if pay.Metrics().Sum("weir_policy_observed_records_total") != 1 {
			t.Error("the team's own rule is no longer observed")
		}
	})

	t.Run("a refused record stops no later one", func(t *testing.T) {
		var want []string
		for _, client := range []harness.Client{harness.Franz, harness.FranzIdempotent, harness.Sarama, harness.SaramaIdempotent} {
			producer := client.Producer(t, pay, harness.ProducerOptions{})
			for _, key := range [][]byte{[]byte("1"), nil, []byte("2")} {
				value := client.String() + string(key)
				err := producer.Send(&kgo.Record{Topic: keyed, Key: key, Value: []byte(value)})[0].Err
				if key == nil && !errors.Is(err, kerr.PolicyViolation) || key != nil && err != nil {
					t.Errorf("%s got %v", value, err)
				}
				if key != nil {
					want = append(want, value)
				}
			}
		}
		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, keyed), want)
	})

	t.Run("explain names the line", func(t *testing.T) {
		out := harness.MustWeir(t, "policy", "explain", "--admin", pay.Admin, "--topic", watched).Stdout
		if !strings.Contains(out, "company.yaml:2:17") || !strings.Contains(out, "over the team's observe") || !strings.Contains(out, "only observed") {
			t.Error(out)
		}
	})

	t.Run("explain says where records are not checked", func(t *testing.T) {
		file := harness.WriteFile(t, filepath.Join(t.TempDir(), "company.yaml"),
			"baseline: {topics: '*', acks: all, require: {replication_factor: 3}, mask: card, records: {require_key: true}}")
		out := harness.MustWeir(t, "policy", "explain", "--policies", file, "--topic", "a-b-changelog").Stdout
		if strings.Count(out, "baseline "+file) != 5 || !strings.Contains(out, "does not check these records") || strings.Contains(out, "spool") {
			t.Error(out) // topics, mode, acks, require and mask
		}
	})

	t.Run("an audit names the sidecar that lags", func(t *testing.T) {
		web := harness.StartSidecar(t, cluster, harness.SidecarOptions{Config: "team: web", Policies: files})
		audit := func(flags ...string) (ofPay, ofWeb string, result harness.Result) {
			result = harness.Weir(t, append([]string{"policy", "audit", "--topic", unnamed, "--admin", pay.Admin + "," + web.Admin}, flags...)...)
			for _, line := range result.Lines() {
				if strings.HasPrefix(line, pay.Admin) {
					ofPay = line
				} else if strings.HasPrefix(line, web.Admin) {
					ofWeb = line
				}
			}
			return ofPay, ofWeb, result
		}
		if ofPay, ofWeb, result := audit(); !strings.Contains(ofPay, "current") || !strings.Contains(ofWeb, "current") || result.Code != 0 {
			t.Errorf("two teams with the same files: %+v", result)
		}
		web.WritePolicy("company.yaml", "baseline: {topics: '*', acks: 1}")
		web.WaitLog("policy reloaded")
		if ofPay, ofWeb, result := audit(); !strings.Contains(ofPay, "old policy") || !strings.Contains(ofWeb, "current") {
			t.Errorf("after a change: %+v", result)
		}
		if ofPay, ofWeb, result := audit("--policies", pay.PolicyDir); !strings.Contains(ofPay, "current") || !strings.Contains(ofWeb, "old policy") {
			t.Errorf("against the files: %+v", result)
		}
		if web.Metrics().Sum("weir_policy_info") != 1 || web.Metrics().Sum("weir_build_info") != 1 {
			t.Error("there must be one series of each")
		}
		web.Kill()
		if ofPay, ofWeb, result := audit(); !strings.Contains(ofPay, "current") || !strings.Contains(ofWeb, "failed") || result.Code != 1 {
			t.Errorf("with one gone: %+v", result)
		}
	})
}

// Without the sidecar, the leader would take all of these.
func TestAnUpgradeLosesNothingBelowTheMinimumISR(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	relay := harness.StartRelay(t, cluster)
	relay.Delay(20 * time.Millisecond)
	var healed atomic.Bool
	relay.OnProduce(func(r harness.Request) harness.Fault {
		if r.Produce.Acks == -1 && !healed.Load() {
			return harness.Refuse(kerr.NotEnoughReplicas)
		}
		return harness.Pass
	})
	topic := func() string { return harness.CreateTopic(t, cluster, 1) }
	unheard, heard, rejecting, fast, stopped := topic(), topic(), topic(), topic(), topic()
	state := topic() + "-store-changelog"
	harness.CreateNamedTopic(t, cluster, state, 1, 1)
	options := harness.SidecarOptions{Policies: map[string]string{
		"company.yaml": "baseline: {topics: '*', acks: all}",
		"pay.yaml": "team: pay\nrules:\n- {topics: " + rejecting + ", on_exhausted: reject}\n- {topics: " + fast + ", preset: fast}\n" +
			"- {topics: " + stopped + ", on_exhausted: retry_later}",
	}}
	sidecar, stopping := harness.StartSidecar(t, relay, options), harness.StartSidecar(t, relay, options)
	values := harness.Numbered("v", 50)
	var sending sync.WaitGroup
	send := func(to *harness.Sidecar, topic, acks string) {
		producer := harness.Sarama.Producer(t, to, harness.ProducerOptions{Acks: acks, NoRetries: true})
		sending.Go(func() {
			for _, ack := range producer.Send(harness.Records(topic, values...)...) {
				if ack.Err != nil {
					t.Errorf("%s: %v", topic, ack.Err)
				}
			}
		})
	}
	send(stopping, stopped, "0")
	sending.Wait()
	for topic, acks := range map[string]string{unheard: "0", heard: "1", rejecting: "0", fast: "1", state: "0"} {
		send(sidecar, topic, acks)
	}
	stopping.Terminate()
	sending.Wait()
	await := func(topics ...string) {
		for _, topic := range topics {
			harness.Eventually(t, topic+" has its records", func() bool { return len(harness.ReadTopic(t, cluster, topic)) >= len(values) })
			harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), values)
		}
	}
	await(stopped, fast, rejecting, state)
	sidecar.WaitLog("written to the leader alone")

	// What can be spooled keeps to the floor.
	harness.Eventually(t, "both are spooled", func() bool { return len(exportedRecords(t, sidecar, "--state", "outbox")) == 2*len(values) })
	sidecar.Kill()
	healed.Store(true)
	sidecar.Restart()
	await(unheard, heard)
}

package e2e

import (
	"errors"
	"slices"
	"strings"
	"testing"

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

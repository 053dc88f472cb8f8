//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

func kcatAs(mechanism string) func(*testing.T, harness.Endpoint, string) sender {
	return func(t *testing.T, to harness.Endpoint, topic string) sender {
		return func(codec string, records []string) {
			t.Helper()
			harness.MustRun(t, harness.Command{
				Path: harness.Need(t, "kcat"),
				Args: []string{
					"-P", "-b", to.Bootstrap()[0], "-t", topic, "-z", codec, "-K", ":", "-Z", "-H", "origin=interop", "-X", "enable.idempotence=true",
					"-X", "security.protocol=SASL_PLAINTEXT", "-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=" + user, "-X", "sasl.password=" + password,
				},
				Stdin: strings.ReplaceAll(strings.Join(records, "\n"), "NULL", "") + "\n",
			})
		}
	}
}

func TestClientsActAsThemselvesThroughAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		ClientOptions: harness.Login{Mechanism: "PLAIN", User: user, Password: password}.Options(),
		Set: []string{
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512", "sasl.users.location=" + usersFile(t), "acl.enable=true", "super.users=User:" + user,
		},
	})
	for name, c := range map[string]struct {
		producer func(*testing.T, harness.Endpoint, string) sender
		config   string
	}{
		"java with PLAIN":       {javaClientWith(append(javaLogin("PLAIN", password), "security.protocol=SASL_PLAINTEXT")).producer, ""},
		"librdkafka with PLAIN": {kcatAs("PLAIN"), ""},
		"librdkafka with SCRAM": {kcatAs("SCRAM-SHA-512"), fmt.Sprintf("sasl: {users_file: %q}", usersFile(t))},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic, relay := harness.CreateTopic(t, cluster, partitions), harness.StartRelay(t, cluster)
			relay.Delay(20 * time.Millisecond)
			sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{
				Upstream: "sasl: {mechanism: SCRAM-SHA-512, as_client: true}", Config: c.config, Rule: "retry: {deadline: 1s}",
			})
			send := c.producer(t, sidecar, topic)
			before, during, restarted, after := sampleRecords("before", 20), sampleRecords("during", 20), sampleRecords("restarted", 20), sampleRecords("after", 20)
			send("gzip", before)
			relay.Down()
			send("gzip", during)
			sidecar.Kill()
			sidecar.Restart()
			send("gzip", restarted)
			relay.Up()
			send("gzip", after)
			want := slices.Concat(before, during, restarted, after)
			checkLines(t, recordLines(harness.WaitRecords(t, cluster, topic, len(want))), want)
		})
	}
}

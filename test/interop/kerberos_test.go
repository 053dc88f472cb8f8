//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// Sessions last three seconds and the sidecar's tickets four, and meanwhile its key is replaced.
func TestSidecarAuthenticatesWithKerberos(t *testing.T) {
	t.Parallel()
	kdc, dir := harness.StartKDC(t), t.TempDir()
	brokerKeys, keytab := filepath.Join(dir, "kafka.keytab"), filepath.Join(dir, "sidecar.keytab")
	kdc.Admin("addprinc", "-randkey", "kafka/127.0.0.1")
	kdc.Admin("ktadd", "-k", brokerKeys, "kafka/127.0.0.1")
	kdc.Admin("addprinc", "-randkey", "-maxlife", "4 seconds", "sidecar")
	kdc.Admin("addprinc", "-randkey", "steady")
	newKey := func(principal, file string) {
		kdc.Admin("ktadd", "-k", file+".new", "-e", "aes128-cts-hmac-sha1-96:normal", principal)
		if err := os.Rename(file+".new", file); err != nil {
			t.Fatal(err)
		}
	}
	newKey("sidecar", keytab)

	login := harness.Login{Mechanism: "PLAIN", User: "admin", Password: "s3cret"}
	kafka := harness.StartKafka(t, harness.KafkaOptions{
		Protocol: "SASL_PLAINTEXT", ClientOptions: login.Options(), JVM: []string{"-Djava.security.krb5.conf=" + kdc.ConfigFile},
		Set: []string{
			"connections.max.reauth.ms=3000", "sasl.enabled.mechanisms=PLAIN,GSSAPI", "sasl.kerberos.service.name=kafka",
			`listener.name.client.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="s3cret";`,
			"listener.name.client.gssapi.sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true " +
				fmt.Sprintf(`keyTab=%q principal="kafka/127.0.0.1@%s";`, brokerKeys, harness.Realm),
		},
	})
	options := func(principal, keytab, more string) harness.SidecarOptions {
		return harness.SidecarOptions{Upstream: fmt.Sprintf(
			"sasl: {mechanism: GSSAPI, kerberos: {principal: %s, keytab_file: '%s', config_file: '%s'%s}}", principal, keytab, kdc.ConfigFile, more)}
	}
	topic := harness.CreateTopic(t, kafka, 1)
	sidecar := harness.StartSidecar(t, kafka, options("sidecar", keytab, ""))
	producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
	var want []string
	sendUntilRenewed := func(through *harness.Sidecar, producer harness.Producer, times float64) {
		t.Helper()
		const renewals = "weir_upstream_reauthentications_total"
		before := through.Metrics().Sum(renewals)
		harness.Eventually(t, "sessions to be renewed", func() bool {
			want = append(want, fmt.Sprint("record-", len(want)))
			harness.MustSend(t, producer, topic, want[len(want)-1])
			time.Sleep(50 * time.Millisecond) // a light load
			return through.Metrics().Sum(renewals) >= before+times
		})
		harness.CheckInOrder(t, harness.WaitRecords(t, through, topic, len(want)), want)
	}
	sendUntilRenewed(sidecar, producer, 3)
	newKey("sidecar", keytab)
	sendUntilRenewed(sidecar, producer, 3)

	if listed := harness.MustWeir(t, "topic", "list", "--upstream-of", sidecar.ConfigFile); !strings.Contains(listed.Stdout, topic) {
		t.Errorf("weir topic list printed %q", listed.Stdout)
	}
	misnamed := harness.NewSidecar(t, kafka, options("sidecar", keytab, ", service_name: other"))
	if result := harness.Weir(t, "doctor", "--config", misnamed.ConfigFile); !strings.Contains(result.Stdout, "KDC_ERR_S_PRINCIPAL_UNKNOWN") {
		t.Errorf("the doctor printed:\n%s", result.Stdout)
	}

	// A ticket that still holds serves while the KDC is away.
	steadyKeys := filepath.Join(dir, "steady.keytab")
	newKey("steady", steadyKeys)
	steady := harness.StartSidecar(t, kafka, options("steady@"+harness.Realm, steadyKeys, ""))
	harness.ReadTopic(t, steady, topic)
	kdc.Kill()
	sendUntilRenewed(steady, harness.Sarama.Producer(t, steady, harness.ProducerOptions{}), 1)
}

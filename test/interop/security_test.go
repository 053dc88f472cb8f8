//go:build interop

package interop

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weirmq/weir/internal/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

const (
	user, password  = "checkout", "correct-horse"
	recordsPerLogin = 5
)

var passwordMechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "file"), content)
}

// javaKeyStore joins a key and its certificate, as Java reads PEM.
func javaKeyStore(t *testing.T, leaf authtest.Leaf) string {
	t.Helper()
	key, keyErr := os.ReadFile(leaf.KeyFile)
	certificate, err := os.ReadFile(leaf.CertFile)
	if err = errors.Join(err, keyErr); err != nil {
		t.Fatal(err)
	}
	return tempFile(t, string(key)+string(certificate))
}

func javaTrust(ca *authtest.CA) []string {
	return []string{"ssl.truststore.type=PEM", "ssl.truststore.location=" + ca.File}
}

func javaLogin(mechanism, password string) []string {
	module := "scram.ScramLoginModule"
	if mechanism == "PLAIN" {
		module = "plain.PlainLoginModule"
	}
	return []string{
		"security.protocol=SASL_SSL", "sasl.mechanism=" + mechanism,
		fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.%s required username=%q password=%q;", module, user, password),
	}
}

func javaClientWith(settings []string) program {
	return func(t *testing.T, args ...string) harness.Command {
		command := javaClient(t, args...)
		command.Env = []string{"CLIENT_PROPERTIES=" + tempFile(t, strings.Join(settings, "\n"))}
		return command
	}
}

// checkJavaSignsIn tries TLS with each password mechanism at one server, and a certificate at another.
func checkJavaSignsIn(t *testing.T, ca *authtest.CA, byPassword, byCertificate harness.Endpoint) {
	writeAndRead := func(t *testing.T, to harness.Endpoint, settings []string) {
		client, topic, records := javaClientWith(settings), harness.UniqueName(t), sampleRecords("secret", recordsPerLogin)
		client.producer(t, to, topic)("none", records)
		checkLines(t, client.consume(t, to, topic, topic, len(records), oldGroupProtocol), records)
	}
	for _, mechanism := range passwordMechanisms {
		t.Run(mechanism, func(t *testing.T) {
			writeAndRead(t, byPassword, append(javaTrust(ca), javaLogin(mechanism, password)...))
		})
	}
	t.Run("certificate", func(t *testing.T) {
		writeAndRead(t, byCertificate, append(javaTrust(ca), "security.protocol=SSL", "ssl.keystore.type=PEM", "ssl.keystore.location="+javaKeyStore(t, ca.Issue(user))))
	})
	t.Run("wrong password", func(t *testing.T) {
		client := javaClientWith(append(javaTrust(ca), javaLogin("SCRAM-SHA-512", "wrong")...))
		command := client(t, "produce", byPassword.Bootstrap()[0], "refused")
		command.Stdin = "none key:value\n"
		if result := harness.Run(t, command); result.Code == 0 || !strings.Contains(result.Stderr, "SaslAuthenticationException") {
			t.Errorf("exit status %d, want a failure to sign in", result.Code)
		}
	})
}

func TestJavaSignsInToTheSidecar(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	leaf := ca.Issue("sidecar")
	certificate := fmt.Sprintf("cert_file: %q, key_file: %q", leaf.CertFile, leaf.KeyFile)
	start := func(config string) *harness.Sidecar {
		return harness.StartSidecar(t, sharedCluster(t), harness.SidecarOptions{
			Config: config, Policies: map[string]string{"shop.yaml": "team: shop\nmatch: {principals: [" + user + "]}\nrules:\n  - topics: ['*']\n"},
		})
	}
	byPassword := start(fmt.Sprintf("tls: {%s}\nsasl: {users_file: %q}", certificate, usersFile(t)))
	byCertificate := start(fmt.Sprintf("tls: {%s, client_ca_file: %q}", certificate, ca.File))
	checkJavaSignsIn(t, ca, byPassword, byCertificate)
	for sidecar, want := range map[*harness.Sidecar]int{byPassword: recordsPerLogin * len(passwordMechanisms), byCertificate: recordsPerLogin} {
		if got := int(sidecar.Metrics().Sum("weir_delivered_records_total", "team=shop")); got != want {
			t.Errorf("%d records were delivered for the principal's team, want %d", got, want)
		}
	}
}

// startSecureBroker starts a broker with TLS and more settings, which the harness checks with these options.
func startSecureBroker(t *testing.T, ca *authtest.CA, settings []string, options ...kgo.Opt) *harness.Cluster {
	t.Helper()
	leaf := ca.Issue("broker")
	return harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set:           append(settings, "ssl.certificate.location="+leaf.CertFile, "ssl.key.location="+leaf.KeyFile, "group.initial.rebalance.delay.ms=0"),
		ClientOptions: append(options, kgo.DialTLSConfig(ca.Client(ca.Issue(user)))),
	})
}

func brokerPasswords(t *testing.T) []string {
	return []string{"sasl.enabled.mechanisms=" + strings.Join(passwordMechanisms, ","), "sasl.users.location=" + usersFile(t)}
}

func usersFile(t *testing.T) string { return tempFile(t, user+":"+password+"\n") }

var plainLogin = kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism())

func TestJavaSignsInToABroker(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	checkJavaSignsIn(t, ca,
		startSecureBroker(t, ca, brokerPasswords(t), plainLogin),
		startSecureBroker(t, ca, []string{"ssl.client.ca.location=" + ca.File}))
}

func TestToolsManageUsersAndACLs(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	cluster := startSecureBroker(t, ca, append(brokerPasswords(t), "acl.enable=true", "super.users=User:"+user), plainLogin)
	harness.CreateNamedTopic(t, cluster, "payments.cards", 1, 1)
	harness.CreateNamedTopic(t, cluster, "salaries", 1, 1)
	login := " --command-config " + tempFile(t, strings.Join(append(javaTrust(ca), javaLogin("PLAIN", password)...), "\n"))

	tool{t, "ConfigCommand", cluster}.run("--alter --entity-type users --entity-name till --add-config SCRAM-SHA-256=[password=open-sesame]"+login, "Completed updating")
	acls := tool{t, "AclCommand", cluster}
	acls.run("--add --allow-principal User:till --operation Write --topic payments. --resource-pattern-type prefixed" + login)
	acls.run("--list"+login, `name=payments\., patternType=PREFIXED`, `principal=User:till, host=\*, operation=WRITE, permissionType=ALLOW`)

	till := harness.NewClient(t, cluster.Broker(1), kgo.DialTLSConfig(ca.Client()), kgo.SASL(scram.Auth{User: "till", Pass: "open-sesame"}.AsSha256Mechanism()))
	for topic, want := range map[string]error{"payments.cards": nil, "salaries": kerr.TopicAuthorizationFailed} {
		if err := till.ProduceSync(harness.Context(t), harness.Records(topic, "value")...).FirstErr(); !errors.Is(err, want) {
			t.Errorf("writing to %s got %v, want %v", topic, err, want)
		}
	}
}

//go:build interop

package interop

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/weirmq/weir/internal/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

const user, password = "checkout", "correct-horse"

var passwordMechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}

func tempFile(t *testing.T, content string) string {
	t.Helper()
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "file"), content)
}

// javaStores returns the settings with which Java trusts an authority and, given one, presents a certificate.
func javaStores(t *testing.T, ca *authtest.CA, leaves ...authtest.Leaf) []string {
	t.Helper()
	settings := []string{"ssl.truststore.type=PEM", "ssl.truststore.location=" + ca.File}
	for _, leaf := range leaves {
		var pem []byte
		for _, file := range []string{leaf.KeyFile, leaf.CertFile} {
			part, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			pem = append(pem, part...)
		}
		settings = append(settings, "ssl.keystore.type=PEM", "ssl.keystore.location="+tempFile(t, string(pem)))
	}
	return settings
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
		client, topic, records := javaClientWith(settings), harness.UniqueName(t), sampleRecords("secret", 5)
		client.producer(t, to, topic)("none", records)
		checkLines(t, client.consume(t, to, topic, topic, len(records), oldGroupProtocol), records)
	}
	for _, mechanism := range passwordMechanisms {
		t.Run(mechanism, func(t *testing.T) {
			writeAndRead(t, byPassword, append(javaStores(t, ca), javaLogin(mechanism, password)...))
		})
	}
	t.Run("certificate", func(t *testing.T) {
		writeAndRead(t, byCertificate, append(javaStores(t, ca, ca.Issue(user)), "security.protocol=SSL"))
	})
	t.Run("wrong password", func(t *testing.T) {
		client := javaClientWith(append(javaStores(t, ca), javaLogin("SCRAM-SHA-512", "wrong")...))
		command := client(t, "produce", byPassword.Bootstrap()[0], "refused")
		command.Stdin = "none key:value\n"
		if result := harness.Run(t, command); result.Code == 0 || !strings.Contains(result.Stderr, "SaslAuthenticationException") {
			t.Errorf("exit status %d, want a failure to sign in", result.Code)
		}
	})
}

func TestSecurityJavaSignsInToTheSidecar(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	leaf := ca.Issue("sidecar")
	certificate := fmt.Sprintf("cert_file: %q, key_file: %q", leaf.CertFile, leaf.KeyFile)
	start := func(config string) *harness.Sidecar {
		return harness.StartSidecar(t, sharedCluster(t), harness.SidecarOptions{Config: config})
	}
	checkJavaSignsIn(t, ca,
		start(fmt.Sprintf("tls: {%s}\nsasl: {users_file: %q}", certificate, usersFile(t))),
		start(fmt.Sprintf("tls: {%s, client_ca_file: %q}", certificate, ca.File)))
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

func TestSecurityJavaSignsInToABroker(t *testing.T) {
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
	login := " --command-config " + tempFile(t, strings.Join(append(javaStores(t, ca), javaLogin("PLAIN", password)...), "\n"))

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

// Kafka demands a certificate as well as SASL, and ends each session after a second.
func TestSecuritySidecarSignsInToApacheKafka(t *testing.T) {
	t.Parallel()
	const session = time.Second
	ca := authtest.NewCA(t)
	leaf := ca.Issue(user)
	jaas := func(mechanism, module string) string {
		return fmt.Sprintf("listener.name.client.%s.sasl.jaas.config=org.apache.kafka.common.security.%s;", mechanism, module)
	}
	kafka := harness.StartKafka(t, harness.KafkaOptions{
		Protocol: "SASL_SSL",
		Set: append(javaStores(t, ca, ca.Issue("kafka")),
			"listener.name.client.ssl.client.auth=required",
			"listener.name.client.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			jaas("plain", fmt.Sprintf("plain.PlainLoginModule required user_%s=%q", user, password)),
			jaas("scram-sha-256", "scram.ScramLoginModule required"),
			jaas("scram-sha-512", "scram.ScramLoginModule required"),
			jaas("oauthbearer", `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka"`),
			fmt.Sprintf("listener.name.client.plain.connections.max.reauth.ms=%d", time.Hour.Milliseconds()),
			fmt.Sprintf("connections.max.reauth.ms=%d", session.Milliseconds()),
		),
		ClientOptions: []kgo.Opt{kgo.DialTLSConfig(ca.Client(leaf)), plainLogin},
	})
	addSCRAMUser(t, kafka, ca.Client(leaf))

	encode := base64.RawURLEncoding.EncodeToString
	token := encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, user, time.Now().Add(time.Hour).Unix())) + "."
	for _, mechanism := range append([]string{"OAUTHBEARER"}, passwordMechanisms...) {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			login := fmt.Sprintf("username: %s, password_file: %q", user, tempFile(t, password))
			if mechanism == "OAUTHBEARER" {
				login = fmt.Sprintf("token_file: %q", tempFile(t, token))
			}
			sidecar := harness.StartSidecar(t, kafka, harness.SidecarOptions{
				Upstream: fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}\nsasl: {mechanism: %s, %s}", ca.File, leaf.CertFile, leaf.KeyFile, mechanism, login),
			})
			topic := harness.CreateTopic(t, sidecar, 1)
			producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
			var want []string
			for start := time.Now(); time.Since(start) < 3*session; time.Sleep(20 * time.Millisecond) {
				want = append(want, fmt.Sprint("payment-", len(want)))
				harness.MustSend(t, producer, topic, want[len(want)-1])
			}
			harness.CheckInOrder(t, harness.ReadTopic(t, sidecar, topic), want)
		})
	}
}

// addSCRAMUser gives the user its password under both SCRAM mechanisms, and waits until they work.
func addSCRAMUser(t *testing.T, cluster *harness.Cluster, secure *tls.Config) {
	t.Helper()
	admin, login := harness.NewAdmin(t, cluster), scram.Auth{User: user, Pass: password}
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		altered, err := admin.AlterUserSCRAMs(harness.Context(t), nil,
			[]kadm.UpsertSCRAM{{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}})
		if err == nil {
			err = altered.Error()
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	// Changes reach a broker in order, so the second shows both.
	client := harness.NewClient(t, cluster.Broker(1), kgo.DialTLSConfig(secure), kgo.SASL(login.AsSha512Mechanism()))
	harness.Retry(t, "the new password to work", func() error { return client.Ping(t.Context()) })
}

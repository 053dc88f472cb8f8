package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

// Every secret in these tests begins so, which makes them easy to look for.
const doorSecret = "s3cret"

var doorMechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}

func doorFile(t *testing.T, content string) string {
	return harness.WriteFile(t, filepath.Join(t.TempDir(), "file"), content)
}

func doorTLS(leaf authtest.Leaf, more string) string {
	return fmt.Sprintf("tls: {cert_file: '%s', key_file: '%s', %s}\n", leaf.CertFile, leaf.KeyFile, more)
}

func doorKeepsSecrets(t *testing.T, sidecar *harness.Sidecar) {
	t.Helper()
	seen := sidecar.Log()
	for _, path := range []string{"/metrics", "/api/v1/status", "/api/v1/policy/audit"} {
		_, body := harness.Get(t, "http://"+sidecar.Admin+path)
		seen += body
	}
	if strings.Contains(seen, doorSecret) {
		t.Errorf("a secret shows in:\n%s", seen)
	}
}

// doorTeams refuses acks=1 from the principal "strict", and from nobody else.
var doorTeams = map[string]string{
	"strict.yaml": "team: strict\nmatch: {principals: [strict]}\nrules:\n  - topics: ['*']\n    on_weak_acks: reject\n",
}

func TestDoorAdmitsEachMechanismAndThePrincipalSelectsTheTeam(t *testing.T) {
	t.Parallel()
	cluster, ca := harness.StartFake(t), authtest.NewCA(t)
	users := doorFile(t, "strict:"+doorSecret+"-1\nother:"+doorSecret+"-2\n")
	bySASL := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Policies: doorTeams, Config: doorTLS(ca.Issue("sidecar"), "") + "sasl: {users_file: '" + users + "'}",
	})
	byCertificate := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Policies: doorTeams, Config: doorTLS(ca.Issue("sidecar"), "client_ca_file: '"+ca.File+"'"),
	})
	check := func(sidecar *harness.Sidecar, strict, other harness.Login) {
		topic := harness.CreateTopic(t, cluster, 1)
		for _, client := range []harness.Client{harness.Franz, harness.Sarama} {
			// The client ID is only a claim.
			harness.MustSend(t, client.Producer(t, sidecar, harness.ProducerOptions{Login: other, ClientID: "strict"}), topic, client.String())
			ack := client.Producer(t, sidecar, harness.ProducerOptions{Login: strict}).Send(harness.Records(topic, "weak")...)[0]
			if !errors.Is(ack.Err, kerr.PolicyViolation) {
				t.Errorf("%s with %q: the team's rule did not apply: %+v", client, strict.Mechanism, ack)
			}
		}
		consumer := harness.NewClient(t, sidecar, append(other.Options(), kgo.ConsumeTopics(topic))...)
		if got := consumer.PollFetches(harness.Context(t)).Records(); len(got) != 2 {
			t.Errorf("with %q a consumer read %d records", other.Mechanism, len(got))
		}
	}
	for _, mechanism := range doorMechanisms {
		check(bySASL, harness.Login{TLS: ca.Client(), Mechanism: mechanism, User: "strict", Password: doorSecret + "-1"},
			harness.Login{TLS: ca.Client(), Mechanism: mechanism, User: "other", Password: doorSecret + "-2"})
	}
	check(byCertificate, harness.Login{TLS: ca.Client(ca.Issue("strict"))}, harness.Login{TLS: ca.Client(ca.Issue("other"))})

	// The oldest form of the exchange, whose tokens have no header.
	config := sarama.NewConfig()
	harness.Login{TLS: ca.Client(), Mechanism: "SCRAM-SHA-256", User: "other", Password: doorSecret + "-2"}.Configure(config)
	config.Net.SASL.Version, config.ApiVersionsRequest = sarama.SASLHandshakeV0, false
	if old, err := sarama.NewClient(bySASL.Bootstrap(), config); err != nil {
		t.Errorf("SaslHandshake v0: %v", err)
	} else {
		old.Close()
	}

	// Weir's own commands.
	harness.MustWeir(t, "topic", "list", "--bootstrap", bySASL.Addr, "--ca-file", ca.File, "--user", "other", "--password-file", doorFile(t, doorSecret+"-2\n"))

	for _, c := range []struct {
		sidecar  *harness.Sidecar
		login    harness.Login
		err, log string
	}{
		{bySASL, harness.Login{TLS: ca.Client(), Mechanism: "PLAIN", User: "other", Password: doorSecret}, "wrong user name or password", "wrong user name or password"},
		{bySASL, harness.Login{}, "", "the sidecar speaks TLS and the client does not"},
		{byCertificate, harness.Login{TLS: ca.Client()}, "", "didn't provide a certificate"},
		{byCertificate, harness.Login{TLS: ca.Client(ca.IssueUntil(time.Now().Add(-time.Hour), "other"))}, "", "expired"},
	} {
		if err := harness.NewClient(t, c.sidecar, c.login.Options()...).Ping(harness.Context(t)); err == nil || !strings.Contains(err.Error(), c.err) {
			t.Errorf("got the error %v, want one with %q", err, c.err)
		}
		c.sidecar.WaitLog("closing a connection", c.log)
	}
	doorKeepsSecrets(t, bySASL)
}

func TestDoorRefusesEveryAPIBeforeAuthentication(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	start := func(timeout string) *harness.Sidecar {
		return harness.StartSidecar(t, cluster, harness.SidecarOptions{
			Config: "sasl: {users_file: '" + doorFile(t, "user:"+doorSecret) + "'}\nlimits: {handshake_timeout: " + timeout + "}",
		})
	}
	sidecar, impatient := start("1h"), start("200ms")
	silent := harness.Dial(t, impatient.Addr)
	apis := harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, sidecar.Addr), &kmsg.ApiVersionsRequest{}).ApiKeys
	cluster.Fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if key := kmsg.Key(request.Key()); key != kmsg.ApiVersions && key != kmsg.Metadata { // the sidecar's own
			t.Errorf("%s reached the cluster", key.Name())
		}
		return nil, nil, false
	})
	refused := 0
	for _, api := range apis {
		key := kmsg.Key(api.ApiKey)
		if key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue
		}
		for _, midway := range []bool{false, true} {
			conn, request := harness.Dial(t, sidecar.Addr), key.Request()
			if request.SetVersion(api.MaxVersion); midway {
				harness.Call[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
			}
			conn.Send(request)
			conn.WaitClosed()
			refused++
		}
	}
	large := harness.Dial(t, sidecar.Addr)
	if _, err := large.Write([]byte{0, 1, 0, 0}); err != nil {
		t.Fatal(err)
	}
	large.WaitClosed()
	silent.WaitClosed()
	metrics := sidecar.Metrics()
	for reason, want := range map[string]int{"auth": max(refused, 60), "too_large": 1} {
		if got := metrics.Sum("weir_client_connections_closed_total", "reason="+reason); got != float64(want) {
			t.Errorf("%v connections were closed for %s, want %d", got, reason, want)
		}
	}
	impatient.WaitLog("not finished in time")
}

func TestDoorServesAClientAmongIdleAndHalfOpenConnections(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t)
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
	want := harness.Numbered("record", 20)
	for i := range 2000 {
		// Nothing, half a size, and the start of a small and of a large frame.
		if _, err := harness.Dial(t, sidecar.Addr).Write([]byte([]string{"", "\x00\x00", "\x00\x00\x01\x00\x00", "\x01\x00\x00\x00\x00"}[i%4])); err != nil {
			t.Fatal(err)
		}
		if i%200 == 0 {
			harness.MustSend(t, producer, topic, want[i/200])
		}
	}
	harness.Eventually(t, "all are accepted", func() bool { return sidecar.Metrics().Sum("weir_client_connections") >= 2000 })
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{}), topic, want[10:]...)
	harness.CheckInOrder(t, harness.ReadTopic(t, sidecar, topic), want)
	// The runtime's own count, since the race detector multiplies what is resident.
	if held := sidecar.Metrics().Sum("go_memstats_sys_bytes"); held == 0 || held > 96<<20 {
		t.Errorf("the sidecar holds %.0f bytes", held)
	}
}

// doorCluster is a fake that demands TLS with a client certificate, and SASL.
type doorCluster struct {
	*harness.Cluster
	ca     *authtest.CA
	server atomic.Pointer[authtest.Leaf]
	admin  *kadm.Client
}

func startDoorCluster(t *testing.T, options ...kfake.Opt) *doorCluster {
	c := &doorCluster{ca: authtest.NewCA(t)}
	c.server.Store(new(c.ca.Issue("broker")))
	options = append(options, kfake.NumBrokers(1), kfake.SeedTopics(1, "payments"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "admin", "admin"),
		kfake.TLS(&tls.Config{
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: c.ca.Pool,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &c.server.Load().Certificate, nil },
		}))
	for _, mechanism := range doorMechanisms {
		options = append(options, kfake.Superuser(mechanism, "sidecar", doorSecret))
	}
	c.Cluster = harness.StartFake(t, options...)
	c.admin = harness.NewAdmin(t, c, c.login().Options()...)
	return c
}

func (c *doorCluster) login() harness.Login {
	return harness.Login{TLS: c.ca.Client(c.ca.Issue("admin")), Mechanism: "PLAIN", User: "admin", Password: "admin"}
}

func (c *doorCluster) upstream(leaf authtest.Leaf, mechanism, passwordFile string) string {
	return doorTLS(leaf, "ca_file: '"+c.ca.File+"'") + fmt.Sprintf("sasl: {mechanism: %s, username: sidecar, password_file: '%s'}", mechanism, passwordFile)
}

func (c *doorCluster) setPassword(t *testing.T, password string) {
	t.Helper()
	altered, err := c.admin.AlterUserSCRAMs(harness.Context(t), nil, []kadm.UpsertSCRAM{{User: "sidecar", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
	if err = errors.Join(err, altered.Error()); err != nil {
		t.Fatal(err)
	}
}

func TestUpstreamSignInWithEachMechanism(t *testing.T) {
	t.Parallel()
	cluster := startDoorCluster(t)
	for i, mechanism := range doorMechanisms {
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Upstream: cluster.upstream(cluster.ca.Issue("sidecar"), mechanism, doorFile(t, doorSecret+"\n"))})
		harness.MustSend(t, harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}), "payments", strings.Repeat("x", 200<<10))
		harness.WaitRecords(t, sidecar, "payments", i+1)
		doorKeepsSecrets(t, sidecar)
	}
}

func TestUpstreamSignInWithATokenFileOrClientCredentials(t *testing.T) {
	t.Parallel()
	cluster := harness.StartFake(t, kfake.NumBrokers(1))
	topic := harness.CreateTopic(t, cluster, 1)
	var lastToken atomic.Pointer[string]
	cluster.Fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		if authenticate, ok := request.(*kmsg.SASLAuthenticateRequest); ok {
			lastToken.Store(new(string(authenticate.SASLAuthBytes)))
		} else if handshake, ok := request.(*kmsg.SASLHandshakeRequest); !ok || handshake.Mechanism != "OAUTHBEARER" {
			return nil, nil, false
		}
		cluster.Fake.KeepControl()
		return request.ResponseKind(), nil, true
	})
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, secret, _ := r.BasicAuth()
		fmt.Fprintf(w, `{"access_token": "%s-issued", "expires_in": 600}`, secret)
	}))
	defer endpoint.Close()
	for token, source := range map[string]string{
		doorSecret + "-file":   "token_file: '" + doorFile(t, doorSecret+"-file\n") + "'",
		doorSecret + "-issued": fmt.Sprintf("oauth: {token_url: '%s', client_id: weir, client_secret_file: '%s'}", endpoint.URL, doorFile(t, doorSecret)),
	} {
		sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Upstream: "sasl: {mechanism: OAUTHBEARER, " + source + "}"})
		harness.MustSend(t, harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}), topic, "record")
		if got, want := *lastToken.Load(), "n,,\x01auth=Bearer "+token+"\x01\x01"; got != want {
			t.Errorf("the cluster got %q, want %q", got, want)
		}
		doorKeepsSecrets(t, sidecar)
		sidecar.Kill()
	}
}

func TestUpstreamCredentialsThatFailHaveAClearLine(t *testing.T) {
	t.Parallel()
	cluster := startDoorCluster(t)
	own, password, broker := cluster.ca.Issue("sidecar"), doorFile(t, doorSecret), cluster.server.Load()
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Upstream: cluster.upstream(own, "SCRAM-SHA-512", password), Rule: "on_exhausted: spool\n" + outageRule,
	})
	want, past := []string{"healthy"}, time.Now().Add(-time.Hour)
	harness.MustSend(t, harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{}), "payments", want...)
	for line, spoil := range map[string]func(){
		"remote error: tls: expired certificate": func() { own.Replace(t, cluster.ca.IssueUntil(past, "sidecar")) },
		"certificate has expired":                func() { cluster.server.Store(new(cluster.ca.IssueUntil(past, "broker"))) },
		"valid for 127.0.0.9, not 127.0.0.1":     func() { cluster.server.Store(new(cluster.ca.Issue("broker", "127.0.0.9"))) },
	} {
		spoil()
		sidecar.Restart()
		sidecar.WaitLog("credentials", "outage", line)
		outageCheckCustody(t, harness.MustSend(t, harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{}), "payments", line))
		if want = append(want, line); sidecar.Metrics().Sum("weir_upstream_auth_failures_total") == 0 {
			t.Errorf("%s: no failure was counted", line)
		}
		own.Replace(t, cluster.ca.Issue("sidecar"))
		cluster.server.Store(broker)
	}
	harness.CheckInOrder(t, harness.WaitRecords(t, sidecar, "payments", len(want)), want)

	// This cluster says no to a password by hanging up.
	harness.WriteFile(t, password, doorSecret+"-wrong")
	sidecar.Restart()
	sidecar.WaitLog("rejects a credential")
	checkNoCustody(t, harness.Dial(t, sidecar.Addr), "payments")
	doorKeepsSecrets(t, sidecar)
}

func TestRotationOfPasswordsAndCertificatesUnderLoadFailsNoSend(t *testing.T) {
	t.Parallel()
	cluster := startDoorCluster(t, kfake.BrokerConfigs(map[string]string{"connections.max.reauth.ms": "500"}))
	ca := cluster.ca
	own, front, password, users := ca.Issue("sidecar"), ca.Issue("front-1"), doorFile(t, doorSecret), doorFile(t, "app:"+doorSecret+"-1")
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Upstream: cluster.upstream(own, "SCRAM-SHA-512", password), Rule: "retry: {attempts: 1000, max_backoff: 200ms, deadline: 1m}",
		Config: doorTLS(front, "") + "sasl: {users_file: '" + users + "'}",
	})
	login := harness.Login{TLS: ca.Client(), Mechanism: "SCRAM-SHA-256", User: "app", Password: doorSecret + "-1"}
	var stop atomic.Bool
	var load sync.WaitGroup
	var sent [2][]string
	for i, client := range []harness.Client{harness.Franz, harness.Sarama} {
		producer := client.Producer(t, sidecar, harness.ProducerOptions{Login: login, NoRetries: true})
		harness.MustSend(t, producer, "payments", client.String())
		sent[i] = []string{client.String()}
		load.Go(func() {
			for pace := time.Tick(5 * time.Millisecond); !stop.Load(); <-pace {
				value := fmt.Sprint(client, len(sent[i]))
				if ack := producer.Send(harness.Records("payments", value)...)[0]; ack.Err != nil || ack.InCustody() {
					t.Errorf("%s: %+v", value, ack)
					return
				}
				sent[i] = append(sent[i], value)
			}
		})
	}
	defer load.Wait()
	defer stop.Store(true)
	awaitRenewals := func() {
		const metric = "weir_upstream_reauthentications_total"
		before := sidecar.Metrics().Sum(metric)
		harness.Eventually(t, "sessions are renewed", func() bool { return sidecar.Metrics().Sum(metric) >= before+2 })
	}

	awaitRenewals()
	own.Replace(t, ca.Issue("sidecar"))
	front.Replace(t, ca.Issue("front-2"))
	harness.WriteFile(t, users, "app:"+doorSecret+"-1\napp:"+doorSecret+"-2")
	cluster.setPassword(t, doorSecret+"-new")
	sidecar.WaitLog("SASL authentication failed") // the file comes late, and the connection is lost
	harness.WriteFile(t, password, doorSecret+"-new")
	sidecar.WaitLog("reloaded credentials", own.CertFile)
	awaitRenewals()
	stop.Store(true)
	load.Wait()

	login.Password = doorSecret + "-2"
	login.TLS = ca.Client()
	login.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		if name := state.PeerCertificates[0].Subject.CommonName; name != "front-2" {
			t.Errorf("the sidecar presents %s", name)
		}
		return nil
	}
	want := append(sent[0], sent[1]...)
	var got []*kgo.Record
	consumer := harness.NewClient(t, sidecar, append(login.Options(), kgo.ConsumeTopics("payments"))...)
	for ctx := harness.Context(t); len(got) < len(want) && ctx.Err() == nil; {
		got = append(got, consumer.PollFetches(ctx).Records()...)
	}
	harness.CheckOnce(t, got, want)
	doorKeepsSecrets(t, sidecar)
}

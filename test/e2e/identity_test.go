package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

const asClient = "sasl: {mechanism: SCRAM-SHA-512, as_client: true}"

func passwordOf(user string) string { return doorSecret + "-" + user }

func loginOf(user, mechanism string) harness.Login {
	return harness.Login{Mechanism: mechanism, User: user, Password: passwordOf(user)}
}

func credentialOf(user string) string {
	return fmt.Sprintf("{mechanism: SCRAM-SHA-512, username: %s, password: %s}", user, passwordOf(user))
}

func usersOf(names ...string) (lines string) {
	for _, name := range names {
		lines += name + ":" + passwordOf(name) + "\n"
	}
	return lines
}

// aclScene is a broker with ACLs behind a relay. On its topic ann may do anything, bob may only look, and eve nothing.
type aclScene struct {
	t       *testing.T
	cluster *harness.Cluster
	relay   *harness.Relay
	admin   *kadm.Client
	users   string // the broker's file
	topic   string
}

func startACLScene(t *testing.T, settings ...string) *aclScene {
	s := &aclScene{t: t, users: doorFile(t, usersOf("admin", "ann", "bob", "eve"))}
	s.cluster = harness.StartBrokers(t, 1, harness.BrokerOptions{ClientOptions: loginOf("admin", "PLAIN").Options(), Set: append(settings,
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "acl.enable=true", "super.users=User:admin", "sasl.users.location="+s.users,
	)})
	s.relay, s.admin, s.topic = harness.StartRelay(t, s.cluster), harness.NewAdmin(t, s.cluster), harness.CreateTopic(t, s.cluster, 1)
	s.allow("ann", kadm.OpAll)
	s.allow("bob", kadm.OpDescribe)
	return s
}

func (s *aclScene) acl(user string, operation kadm.ACLOperation) *kadm.ACLBuilder {
	return kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Topics(s.topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation)
}

func (s *aclScene) allow(user string, operation kadm.ACLOperation) {
	s.t.Helper()
	if created, err := s.admin.CreateACLs(harness.Context(s.t), s.acl(user, operation)); err != nil || created[0].Err != nil {
		s.t.Fatal(created, err)
	}
}

func (s *aclScene) withdraw(user string, operation kadm.ACLOperation) {
	s.t.Helper()
	if deleted, err := s.admin.DeleteACLs(harness.Context(s.t), s.acl(user, operation)); err != nil || len(deleted[0].Deleted) != 1 {
		s.t.Fatal(deleted, err)
	}
}

func (s *aclScene) sidecar(options harness.SidecarOptions) *harness.Sidecar {
	options.Rule = strings.TrimSpace(options.Rule + "\n" + outageAttemptsRule)
	return harness.StartSidecar(s.t, s.relay, options)
}

// dial connects as a user who has looked at the topic, as a producer would have.
func (s *aclScene) dial(sidecar *harness.Sidecar, user string) *harness.Conn {
	s.t.Helper()
	conn := harness.DialAs(s.t, sidecar.Addr, user, passwordOf(user))
	describeTopics(conn, s.topic)
	awaitSavedSecrets(s.t, sidecar)
	return conn
}

// awaitSavedSecrets waits for the slow hashes, which hold up a client for a second at most.
func awaitSavedSecrets(t testing.TB, sidecar *harness.Sidecar) {
	t.Helper()
	harness.Eventually(t, "the secrets are saved", func() bool { return sidecar.Metrics().Sum("weir_principals_saving") == 0 })
}

func (s *aclScene) awaitLog(want ...string) {
	s.t.Helper()
	harness.CheckInOrder(s.t, harness.WaitRecords(s.t, s.cluster, s.topic, len(want)), want)
}

// describeTopics asks for all topics if none is named.
func describeTopics(conn *harness.Conn, names ...string) []kmsg.MetadataResponseTopic {
	request := &kmsg.MetadataRequest{Version: 12}
	for _, name := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return harness.Call[*kmsg.MetadataResponse](conn, request).Topics
}

func checkProduce(t *testing.T, conn *harness.Conn, topic, value string, want error) {
	t.Helper()
	response := conn.Produce(topic, 0, harness.PlainBatch(value))
	if err := kerr.ErrorForCode(response.ErrorCode); !errors.Is(err, want) || err == nil && response.BaseOffset < 0 {
		t.Errorf("%s got offset %d and the error %v, want %v", value, response.BaseOffset, err, want)
	}
}

func checkCustody(t *testing.T, conn *harness.Conn, topic string, batch []byte) {
	t.Helper()
	if response := conn.Produce(topic, 0, batch); response.ErrorCode != 0 || response.BaseOffset >= 0 {
		t.Errorf("got offset %d and error %d, want custody", response.BaseOffset, response.ErrorCode)
	}
}

func checkNoCustody(t *testing.T, conn *harness.Conn, topic string) {
	t.Helper()
	if response := conn.Produce(topic, 0, harness.PlainBatch("never")); !kerr.IsRetriable(kerr.ErrorForCode(response.ErrorCode)) {
		t.Errorf("got offset %d and error %d, want a retriable error", response.BaseOffset, response.ErrorCode)
	}
}

func tryPassword(t *testing.T, sidecar *harness.Sidecar, user, password string) error {
	return harness.Dial(t, sidecar.Addr).Authenticate("PLAIN", "\x00"+user+"\x00"+password)
}

// checkUnchecked demands a closed connection, since a client would take an error as final.
func checkUnchecked(t *testing.T, what string, err error) {
	t.Helper()
	if err == nil || errors.As(err, new(*kerr.Error)) {
		t.Errorf("%s got %v, want a closed connection", what, err)
	}
}

func awaitObstacle(t *testing.T, sidecar *harness.Sidecar, text string) {
	t.Helper()
	harness.Eventually(t, "an outbox says: "+text, func() bool {
		_, body := harness.Get(t, "http://"+sidecar.Admin+dlq.StorePath)
		return strings.Contains(body, text)
	})
}

func checkNoSecretOnDisk(t *testing.T, sidecar *harness.Sidecar, secret string) {
	t.Helper()
	err := filepath.WalkDir(sidecar.DataDir, func(path string, entry fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), secret) {
			return errors.New("a secret is in " + path)
		}
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	doorKeepsSecrets(t, sidecar)
}

func principalsOf(t *testing.T, lines []string) (names []string) {
	for _, line := range lines {
		var details dlq.Details
		if err := json.Unmarshal([]byte(line), &details); err != nil {
			t.Fatal(err)
		}
		names = append(names, details.Principal)
	}
	return names
}

func TestIdentityEachClientHasItsOwnRights(t *testing.T) {
	t.Parallel()
	s, ca := startACLScene(t), authtest.NewCA(t)
	// The sidecar's own credential could do anything, and must do nothing.
	own := "sasl: {mechanism: PLAIN, as_client: true, username: admin, password: " + passwordOf("admin") + "}\n"
	byPassword := s.sidecar(harness.SidecarOptions{
		Upstream: own + "credentials: {checkout: " + credentialOf("ann") + "}",
		Config:   "sasl: {users_file: '" + doorFile(t, usersOf("ann", "bob", "checkout")) + "'}",
	})
	byCertificate := s.sidecar(harness.SidecarOptions{
		Upstream: own + "credentials: {checkout: " + credentialOf("ann") + ", audit: " + credentialOf("bob") + "}",
		Config:   doorTLS(ca.Issue("sidecar"), "client_ca_file: '"+ca.File+"'"),
	})
	certificate := func(name string) harness.Login { return harness.Login{TLS: ca.Client(ca.Issue(name))} }
	var want []string
	for i, c := range []struct {
		sidecar *harness.Sidecar
		login   harness.Login
		client  harness.Client
		err     error
	}{
		{byPassword, loginOf("ann", "PLAIN"), harness.FranzIdempotent, nil},
		{byPassword, loginOf("ann", "SCRAM-SHA-256"), harness.Sarama, nil},
		{byPassword, loginOf("checkout", "SCRAM-SHA-512"), harness.SaramaIdempotent, nil},
		{byPassword, loginOf("bob", "SCRAM-SHA-512"), harness.Sarama, kerr.TopicAuthorizationFailed},
		{byPassword, loginOf("eve", "PLAIN"), harness.Franz, kerr.TopicAuthorizationFailed},
		{byCertificate, certificate("checkout"), harness.Franz, nil},
		{byCertificate, certificate("audit"), harness.Franz, kerr.TopicAuthorizationFailed},
	} {
		value := fmt.Sprint(i)
		ack := c.client.Producer(t, c.sidecar, harness.ProducerOptions{Login: c.login}).Send(harness.Records(s.topic, value)...)[0]
		if !errors.Is(ack.Err, c.err) || ack.InCustody() {
			t.Errorf("case %d got %+v, want %v", i, ack, c.err)
		}
		if c.err == nil {
			want = append(want, value)
		}
	}
	s.awaitLog(want...)
	for user, want := range map[string]error{"ann": nil, "bob": kerr.TopicAuthorizationFailed} {
		fetched := harness.Call[*kmsg.FetchResponse](s.dial(byPassword, user), harness.FetchRequest(s.topic, 1, 1<<20))
		if err := kerr.ErrorForCode(fetched.Topics[0].Partitions[0].ErrorCode); !errors.Is(err, want) {
			t.Errorf("%s's Fetch got %v", user, err)
		}
	}
	if err := tryPassword(t, byPassword, "eve", "guess"); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a wrong password got %v", err)
	}

	// A certificate that bears a user's name gets nothing of what that user has revealed.
	withPassword := loginOf("ann", "PLAIN")
	withPassword.TLS = certificate("anybody").TLS
	if err := errors.Join(guardPing(t, byCertificate, withPassword), guardPing(t, byCertificate, certificate("checkout"))); err != nil {
		t.Error(err)
	}
	if guardPing(t, byCertificate, certificate("ann")) == nil {
		t.Error("a certificate without a credential got in")
	}
}

func TestIdentityHoldsInAnOutageAndAcrossARestart(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient})
	ann, bob, eve := s.dial(sidecar, "ann"), s.dial(sidecar, "bob"), s.dial(sidecar, "eve")
	s.relay.Down()
	check := func(value string) {
		t.Helper()
		checkCustody(t, ann, s.topic, harness.PlainBatch(value))
		checkNoCustody(t, bob, s.topic)
		checkNoCustody(t, eve, s.topic)
		if all, named := describeTopics(eve), describeTopics(eve, s.topic); len(all) > 0 || len(named[0].Partitions) > 0 {
			t.Errorf("eve is shown %+v and %+v", all, named)
		}
		checkUnchecked(t, "a wrong password", tryPassword(t, sidecar, "ann", passwordOf("bob")))
		checkUnchecked(t, "a password never seen", tryPassword(t, sidecar, "admin", passwordOf("admin")))
	}
	check("before the restart")
	sidecar.Restart()
	ann, bob, eve = s.dial(sidecar, "ann"), s.dial(sidecar, "bob"), s.dial(sidecar, "eve")
	check("after it")

	sidecar.Restart()
	s.relay.Up()
	s.dial(sidecar, "bob")
	awaitObstacle(t, sidecar, `waiting for principal \"ann\"`)
	if awaited := sidecar.Metrics().Sum("weir_principals_awaited"); awaited != 1 || sidecar.Pending() != 2 {
		t.Errorf("%v principals are awaited, and %d records pending", awaited, sidecar.Pending())
	}
	ann = s.dial(sidecar, "ann")
	s.awaitLog("before the restart", "after it")
	checkNoSecretOnDisk(t, sidecar, doorSecret)

	// A right that is withdrawn is not remembered either.
	s.withdraw("ann", kadm.OpAll)
	checkProduce(t, ann, s.topic, "denied", kerr.TopicAuthorizationFailed)
	describeTopics(ann, s.topic)
	s.relay.Down()
	checkNoCustody(t, ann, s.topic)
	if all := describeTopics(ann); len(all) > 0 {
		t.Errorf("ann is still shown %+v", all)
	}
}

func TestIdentityRemovedUsersLoseTheirSessionsAndCustody(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	users := doorFile(t, usersOf("bob"))
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Config: "sasl: {users_file: '" + users + "'}"})
	ann, bob, eve := s.dial(sidecar, "ann"), s.dial(sidecar, "bob"), s.dial(sidecar, "eve")
	harness.WriteFile(t, users, "# nobody\n")
	bob.WaitClosed()

	harness.WriteFile(t, s.users, usersOf("admin", "eve"))
	s.relay.Down() // or the sidecar would notice only at its next review
	s.relay.Up()
	ann.Send(&kmsg.MetadataRequest{Version: 12})
	sidecar.WaitLog("session has ended", "ann")
	describeTopics(eve)
	s.relay.Down()
	harness.WriteFile(t, users, usersOf("carol"))
	sidecar.Restart()
	checkUnchecked(t, "a removed user", tryPassword(t, sidecar, "ann", passwordOf("ann")))
	checkUnchecked(t, "a user who has left the file", tryPassword(t, sidecar, "bob", passwordOf("bob")))
	s.dial(sidecar, "eve")
}

func TestIdentityDeadLettersAreReadAndReplayedAsTheirPrincipal(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	s.allow("bob", kadm.OpWrite)
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Rule: "on_exhausted: dead_letter"})
	ann, bob := s.dial(sidecar, "ann"), s.dial(sidecar, "bob")
	s.relay.Down()
	checkCustody(t, ann, s.topic, harness.PlainBatch("ann's"))
	checkCustody(t, bob, s.topic, harness.PlainBatch("bob's"))
	s.withdraw("bob", kadm.OpWrite)
	s.relay.Up()
	if got := principalsOf(t, sidecar.DLQ("list", "--json", "--principal", "bob").Lines()); !slices.Equal(got, []string{"bob"}) {
		t.Errorf("--principal bob lists %q", got)
	}
	replay := func(want string) {
		t.Helper()
		if r := harness.Weir(t, "dlq", "replay", "--all", "--yes", "--admin", sidecar.Admin); r.Code != 1 || !strings.Contains(r.Stdout+r.Stderr, want) {
			t.Errorf("the replay gave %+v, want %q", r, want)
		}
	}
	harness.Eventually(t, "the outage is over", func() bool { return describeTopics(bob, s.topic)[0].ErrorCode == 0 })
	replay("their principal may not write")
	s.awaitLog("ann's")
	elsewhere := *s // gives bob producer IDs, so that it is the broker that refuses his records
	elsewhere.topic = "elsewhere"
	elsewhere.allow("bob", kadm.OpWrite)
	replay("TOPIC_AUTHORIZATION_FAILED")

	for principal, want := range map[string]int{"": http.StatusBadRequest, "bob": http.StatusNotFound, "ann": http.StatusOK} {
		body := fmt.Sprintf(`{"group": "g", "topic": %q, "partition": 0, "offset": 0, "error": "e", "principal": %q}`, s.topic, principal)
		response, err := http.Post("http://"+sidecar.Admin+"/api/v1/dlq/failures", "application/json", strings.NewReader(body))
		if err != nil || response.Body.Close() != nil || response.StatusCode != want {
			t.Fatalf("a report as %q got %+v (%v), want %d", principal, response, err, want)
		}
	}
	sidecar.DLQ("purge", "--principal", "ann", "--yes")

	sidecar.Restart()
	replay(`waiting for principal "bob"`)
	exported := sidecar.DLQ("export").Stdout
	sidecar.DLQ("import", doorFile(t, strings.Replace(exported, `"principal":"bob"`, `"principal":"ann"`, 1)))
	s.dial(sidecar, "ann")
	sidecar.DLQ("replay", "--principal", "ann", "--yes")
	s.awaitLog("ann's", "bob's")
}

func TestIdentityRulesThatStoreFirstNeedTheRightToo(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Rule: "max_record_bytes: 10\non_invalid: dead_letter\non_denied: dead_letter"})
	large := strings.Repeat("x", 100)
	checkCustody(t, s.dial(sidecar, "ann"), s.topic, harness.PlainBatch(large))
	checkProduce(t, s.dial(sidecar, "bob"), s.topic, large, kerr.TopicAuthorizationFailed)
	checkProduce(t, s.dial(sidecar, "bob"), s.topic, "x", kerr.TopicAuthorizationFailed)
	if got := principalsOf(t, sidecar.DLQ("export").Lines()); !slices.Equal(got, []string{"ann"}) {
		t.Errorf("the dead letters are of %q", got)
	}
	if audit := harness.Weir(t, "policy", "audit", "--admin", sidecar.Admin); !strings.Contains(audit.Stdout, "raw as ann") || audit.Stderr != "" {
		t.Errorf("with no credential of the sidecar's own, the audit gave %+v", audit)
	}
}

func TestIdentityOneCredentialForSeveralMustBeMeant(t *testing.T) {
	t.Parallel()
	s, ca := startACLScene(t), authtest.NewCA(t)
	one, users := "sasl: "+credentialOf("ann"), doorFile(t, usersOf("web", "batch"))
	for _, config := range []string{"sasl: {users_file: '" + users + "'}", doorTLS(ca.Issue("sidecar"), "client_ca_file: '"+ca.File+"'")} {
		refused := harness.NewSidecar(t, s.relay, harness.SidecarOptions{Upstream: one, Config: config})
		if r := harness.Weir(t, refused.Args...); r.Code == 0 || !strings.Contains(r.Stderr, "upstream.shared_credential") {
			t.Errorf("with %s the sidecar gave %+v", config, r)
		}
	}

	harness.WriteFile(t, users, usersOf("web"))
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: one, Config: "sasl: {users_file: '" + users + "'}"})
	harness.WriteFile(t, users, usersOf("web", "batch"))
	if err := tryPassword(t, sidecar, "batch", passwordOf("batch")); !errors.Is(err, kerr.SaslAuthenticationFailed) {
		t.Errorf("a second user got %v", err)
	}
	checkProduce(t, s.dial(sidecar, "web"), s.topic, "alone", nil)

	reconfigure(t, sidecar, one, one+"\n  shared_credential: true")
	web, batch := s.dial(sidecar, "web"), s.dial(sidecar, "batch")
	s.relay.Down()
	checkCustody(t, web, s.topic, harness.PlainBatch("web's"))
	checkCustody(t, batch, s.topic, harness.PlainBatch("batch's"))
	if got := principalsOf(t, sidecar.DLQ("list", "--json", "--principal", "batch").Lines()); !slices.Equal(got, []string{"batch"}) {
		t.Errorf("--principal batch lists %q", got)
	}

	// The one credential is revoked, which an outage and a restart do not undo.
	harness.WriteFile(t, s.users, usersOf("admin"))
	s.relay.Up()
	sidecar.WaitLog("rejects a credential")
	checkNoCustody(t, web, s.topic)
	s.relay.Down()
	sidecar.Restart()
	checkNoCustody(t, s.dial(sidecar, "web"), s.topic)
	harness.WriteFile(t, s.users, usersOf("admin", "ann"))
	s.relay.Up()
	s.awaitLog("alone", "web's", "batch's")
}

func TestIdentityABatchThatMeetsTheRevocationGetsNoCustody(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	sidecar := harness.StartSidecar(t, s.relay, harness.SidecarOptions{Upstream: "sasl: " + credentialOf("ann"), Rule: "retry: {deadline: 3s}"})
	conn := harness.Dial(t, sidecar.Addr)
	checkProduce(t, conn, s.topic, "healthy", nil)
	harness.WriteFile(t, s.users, usersOf("admin"))
	s.relay.OnProduce(func(harness.Request) harness.Fault { return harness.LoseRequest })
	checkNoCustody(t, conn, s.topic)
}

func reconfigure(t *testing.T, sidecar *harness.Sidecar, from, to string) {
	t.Helper()
	config, err := os.ReadFile(sidecar.ConfigFile)
	if err != nil || !strings.Contains(string(config), from) {
		t.Fatalf("%q is not in %s (%v)", from, config, err)
	}
	harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(string(config), from, to, 1))
	sidecar.Restart()
}

func TestIdentityTurnedOnKeepsAnEarlierSpoolFirstAndOnce(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	one := "sasl: " + credentialOf("admin")
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: one, Config: "sasl: {users_file: '" + doorFile(t, usersOf("ann")) + "'}"})
	ann := s.dial(sidecar, "ann")
	id, epoch := ann.InitProducerID()
	s.relay.Down()
	spooled := harness.IdempotentBatch(id, epoch, 0, "spooled")
	checkCustody(t, ann, s.topic, spooled)

	reconfigure(t, sidecar, one, asClient)
	awaitObstacle(t, sidecar, "no credential of its own")
	reconfigure(t, sidecar, asClient, strings.Replace(one, "{", "{as_client: true, ", 1))
	s.relay.Intercept(func(r harness.Request) harness.Fault {
		if r.Key == kmsg.Produce && r.Contains("spooled") {
			return harness.Refuse(kerr.NotEnoughReplicas)
		}
		return harness.Pass
	})
	s.relay.Up()
	harness.Eventually(t, "ann sees the topic", func() bool {
		return describeTopics(harness.DialAs(t, sidecar.Addr, "ann", passwordOf("ann")), s.topic)[0].ErrorCode == 0
	})
	ann = s.dial(sidecar, "ann")
	checkNoCustody(t, ann, s.topic)
	s.relay.Intercept(nil)
	s.awaitLog("spooled")
	for _, batch := range [][]byte{spooled, harness.IdempotentBatch(id, epoch, 1, "later")} {
		if response := ann.Produce(s.topic, 0, batch); response.ErrorCode != 0 {
			t.Errorf("got %+v", response)
		}
	}
	s.awaitLog("spooled", "later")
}

func TestIdentityAnotherSidecarOfTheNamespaceGoesOn(t *testing.T) {
	t.Parallel()
	s, redis := startACLScene(t), harness.StartRedis(t)
	options := harness.SidecarOptions{Upstream: asClient, Config: redisConfig(redis.URL, "lease: 2s")}
	first := s.sidecar(options)
	ann := s.dial(first, "ann")
	harness.Eventually(t, "ann's rights are shared", func() bool {
		return slices.ContainsFunc(strings.Fields(strings.Trim(redis.Do("keys", "*values"), "[]")), func(key string) bool {
			return strings.Contains(redis.Do("hvals", key), `"writable":true`)
		})
	})
	s.relay.Down()
	checkCustody(t, ann, s.topic, harness.PlainBatch("first"))
	first.Kill()

	second := s.sidecar(options)
	awaitObstacle(t, second, `waiting for principal \"ann\"`)
	checkCustody(t, s.dial(second, "ann"), s.topic, harness.PlainBatch("second"))
	s.relay.Up()
	s.awaitLog("first", "second")

	second.Kill()
	for key := range strings.FieldsSeq(strings.Trim(redis.Do("keys", "*state"), "[]")) {
		redis.Do("hset", key, "format", 1)
	}
	if r := harness.Weir(t, harness.NewSidecar(t, s.relay, options).Args...); r.Code == 0 || !strings.Contains(r.Stderr, "weir store upgrade") {
		t.Errorf("on a namespace of format 1 the sidecar gave %+v", r)
	}
}

// Java authenticates again only before its next request, which may be long after the session's end.
func TestIdentitySessionLastsAsLongAsTheClusterAllows(t *testing.T) {
	t.Parallel()
	s := startACLScene(t, "connections.max.reauth.ms=3000")
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Config: "limits: {handshake_timeout: 2s}"})
	renewing, lapsing := s.dial(sidecar, "ann"), s.dial(sidecar, "ann")
	harness.Eventually(t, "a session ends", func() bool {
		_, err := lapsing.Try(&kmsg.MetadataRequest{Version: 12})
		return err != nil
	})
	if err := renewing.Authenticate("PLAIN", "\x00ann\x00"+passwordOf("ann")); err != nil {
		t.Fatal(err)
	}
	checkProduce(t, renewing, s.topic, "renewed", nil)
}

// Records are acknowledged by one sidecar, whose client then goes to another. Whoever holds them meanwhile lacks the secret.
func TestIdentityASpoolFollowsItsPrincipalInOrder(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t)
	for _, fate := range []string{"adopted", "restarted"} {
		t.Run(fate, func(t *testing.T) {
			t.Parallel()
			s := startACLScene(t)
			options := harness.SidecarOptions{Upstream: asClient, Config: strings.Replace(redisConfig(redis.URL, "lease: 2s"), "checkout", fate, 1)}
			first := s.sidecar(options)
			holder, ann := first, s.dial(first, "ann")
			if fate == "adopted" {
				holder = s.sidecar(options)
			}
			s.relay.Down()
			checkCustody(t, ann, s.topic, harness.PlainBatch("first"))
			first.Kill()
			s.relay.Up()
			if fate == "restarted" {
				first.Restart()
			}
			holder.WaitLog("an outbox waits for a credential")
			if fate == "adopted" {
				harness.Eventually(t, "the spool is parked", func() bool { return holder.Metrics().Sum("weir_redis_behind") == 1 })
				dlqRun(t, 1, dlqArgs(holder.Admin, "drain --timeout 200ms"), `waiting for principal "ann"`)
			}

			third := s.sidecar(options)
			if fate == "adopted" {
				both, err := dlq.NewClient(dlq.ClientOptions{Addresses: []string{holder.Admin, third.Admin}})
				if err != nil {
					t.Fatal(err)
				}
				defer both.Close()
				if left, err := both.Drain(t.Context(), time.Millisecond); left.InOutbox != 1 || err == nil {
					t.Errorf("two sidecars count one parked record as %d: %v", left.InOutbox, err)
				}
				for _, sidecar := range []*harness.Sidecar{holder, third} {
					harness.Eventually(t, "one principal is awaited", func() bool { return sidecar.Metrics().Sum("weir_principals_awaited") == 1 })
				}
			}
			if response := s.dial(third, "ann").Produce(s.topic, 0, harness.PlainBatch("second")); response.ErrorCode != 0 {
				t.Errorf("got %+v", response)
			}
			s.awaitLog("first", "second")
			harness.Eventually(t, "the former holder has let go", func() bool { return holder.Metrics().Sum("weir_redis_behind") == 0 && holder.Pending() == 0 })
			harness.Eventually(t, "it awaits nobody", func() bool { return holder.Metrics().Sum("weir_principals_awaited") == 0 })
		})
	}
}

func TestIdentityOnlyAGroupsReadersChangeItsCounts(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	s.allow("bob", kadm.OpRead)
	for user, operation := range map[string]kadm.ACLOperation{"ann": kadm.OpRead, "bob": kadm.OpDescribe} {
		acl := kadm.NewACLs().Allow("User:" + user).AllowHosts("*").Groups("ledger").ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation)
		if created, err := s.admin.CreateACLs(harness.Context(t), acl); err != nil || created[0].Err != nil {
			t.Fatal(created, err)
		}
	}
	var start kadm.Offsets
	start.AddOffset(s.topic, 0, 0, -1)
	if err := s.admin.CommitAllOffsets(harness.Context(t), "ledger", start); err != nil {
		t.Fatal(err)
	}
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Rule: "consumer: {groups: ledger, max_deliveries: 2, on_poison: dead_letter}"})
	checkProduce(t, s.dial(sidecar, "ann"), s.topic, "sound", nil)
	startAgainAndAgain := func(user string) {
		conn := s.dial(sidecar, user)
		for range 8 {
			asked := &kmsg.OffsetFetchRequest{Version: 5, Group: "ledger", Topics: []kmsg.OffsetFetchRequestTopic{{Topic: s.topic, Partitions: []int32{0}}}}
			if response := harness.Call[*kmsg.OffsetFetchResponse](conn, asked); response.ErrorCode != 0 {
				t.Fatalf("%s got %+v", user, response)
			}
			harness.Call[*kmsg.FetchResponse](conn, harness.FetchRequest(s.topic, 1, 1<<20))
		}
	}
	startAgainAndAgain("bob")
	if letters := sidecar.DLQ("export").Lines(); len(letters) > 0 {
		t.Fatalf("a client that may only look at the group has set aside %q", letters)
	}
	startAgainAndAgain("ann")
	if got := principalsOf(t, sidecar.DLQ("export").Lines()); !slices.Equal(got, []string{"ann"}) {
		t.Errorf("the dead letters are of %q", got)
	}
}

package e2e

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

const guardPassword = "correct-horse"

// guardSettings make clients sign in, with admin as a super user and ann as a user without permissions.
func guardSettings(t *testing.T) []string {
	return []string{
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "acl.enable=true", "super.users=User:admin",
		"sasl.users.location=" + doorFile(t, "admin:"+guardPassword+"\nann:"+guardPassword+"\n"),
	}
}

func guardTLS(prefix string, leaf authtest.Leaf) []string {
	return []string{prefix + "ssl.certificate.location=" + leaf.CertFile, prefix + "ssl.key.location=" + leaf.KeyFile}
}

func guardLogin(secure *tls.Config, user string) harness.Login {
	return harness.Login{TLS: secure, Mechanism: "PLAIN", User: user, Password: guardPassword}
}

func guardDial(t *testing.T, broker *harness.Broker, user string) *harness.Conn {
	t.Helper()
	conn := harness.Dial(t, broker.Addr)
	harness.Call[*kmsg.SASLHandshakeResponse](conn, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
	request := &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + user + "\x00" + guardPassword)}
	if err := kerr.ErrorForCode(harness.Call[*kmsg.SASLAuthenticateResponse](conn, request).ErrorCode); err != nil {
		t.Fatal(err)
	}
	return conn
}

func guardPing(t *testing.T, to harness.Endpoint, login harness.Login) error {
	client, err := kgo.NewClient(append(login.Options(), kgo.SeedBrokers(to.Bootstrap()[0]), kgo.RequestRetries(0))...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return client.Ping(ctx)
}

func TestGuardedClusterServesEachMechanismAndObeysACLs(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	server, admin := ca.Issue("broker"), guardLogin(ca.Client(), "admin")
	cluster := harness.StartBrokers(t, 2, harness.BrokerOptions{
		ClientOptions: admin.Options(),
		Set: slices.Concat(replicationSteady, guardSettings(t), guardTLS("", server), guardTLS("peer.", ca.Issue("broker", "weir-broker")),
			[]string{"peer.ssl.ca.location=" + ca.File, "min.insync.replicas=2"}),
	})
	operate := func(format string, args ...any) string {
		t.Helper()
		return clusterRun(t, cluster, "%s --ca-file %s --user admin --password-file %s", fmt.Sprintf(format, args...), ca.File, doorFile(t, guardPassword))
	}
	operate("topic create pay.cards")
	operate("topic create pay.secret")
	operate("cluster user set checkout --from-file %s", doorFile(t, guardPassword+"\n"))
	operate("cluster acl add checkout --operation write --topic pay. --prefixed")
	operate("cluster acl add * --operation write --topic pay.secret --deny")

	var want []string
	send := func(client harness.Client, login harness.Login, topic string) error {
		// By address, since a client of the cluster itself would be given the admin's login.
		producer := client.Producer(t, harness.Addr(cluster.Broker(1).Addr), harness.ProducerOptions{Login: login})
		defer producer.Close()
		value := fmt.Sprint(len(want), strings.Repeat("x", 20_000)) // large enough to be sent from its file
		err := producer.Send(harness.Records(topic, value)...)[0].Err
		if err == nil {
			want = append(want, value)
		}
		return err
	}
	login := guardLogin(ca.Client(), "checkout")
	for _, login.Mechanism = range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		if err := errors.Join(send(harness.FranzIdempotent, login, "pay.cards"), send(harness.SaramaIdempotent, login, "pay.cards")); err != nil {
			t.Fatalf("%s: %v", login.Mechanism, err)
		}
		server.Replace(t, ca.Issue("broker"))
	}
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, "pay.cards"), want)
	replicationAwaitIdentical(t, "pay.cards", cluster.Brokers...)
	if err := send(harness.Franz, login, "pay.secret"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("a denial must win, but the write got %v", err)
	}

	if listed := operate("cluster acl list") + operate("cluster user list"); !strings.Contains(listed, "PREFIXED") || !strings.Contains(listed, "SCRAM-SHA-512") {
		t.Errorf("listed:\n%s", listed)
	}
	operate("cluster acl remove checkout --operation write --topic pay. --prefixed")
	if err := send(harness.Franz, login, "pay.cards"); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("without its ACL the write got %v", err)
	}
	operate("cluster user delete checkout")
	wrong := admin
	wrong.Password = "wrong-guess"
	for _, refused := range []harness.Login{login, wrong} {
		if err := guardPing(t, cluster, refused); !errors.Is(err, kerr.SaslAuthenticationFailed) || !strings.Contains(err.Error(), "wrong user name or password") {
			t.Errorf("%s signed in with %v", refused.User, err)
		}
	}

	// A client's certificate is not a broker's, though one authority signed both.
	broker := cluster.Broker(1)
	asClient := ca.Client(ca.Issue("checkout"))
	asClient.ServerName = "weir-broker"
	if _, err := io.ReadFull(tls.Client(harness.Dial(t, broker.PeerAddr).Conn, asClient), make([]byte, 1)); err == nil {
		t.Error("the peer port answered a client")
	}
	broker.WaitLog("refused a connection to the peer port", "not a broker's")
	for _, b := range cluster.Brokers {
		if log := b.Log(); strings.Contains(log, guardPassword) || strings.Contains(log, wrong.Password) {
			t.Errorf("broker %d logged a password", b.ID)
		}
	}
}

func TestGuardTakesThePrincipalFromACertificate(t *testing.T) {
	t.Parallel()
	ca := authtest.NewCA(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		ClientOptions: harness.Login{TLS: ca.Client(ca.Issue("admin"))}.Options(),
		Set:           append(guardTLS("", ca.Issue("broker")), "ssl.client.ca.location="+ca.File, "acl.enable=true", "super.users=User:admin"),
	})
	topic := harness.CreateTopic(t, cluster, 1)
	for name, want := range map[string]error{"admin": nil, "ann": kerr.TopicAuthorizationFailed} {
		for _, client := range []harness.Client{harness.Franz, harness.Sarama} {
			producer := client.Producer(t, cluster, harness.ProducerOptions{Login: harness.Login{TLS: ca.Client(ca.Issue(name))}})
			if err := producer.Send(harness.Records(topic, name)...)[0].Err; !errors.Is(err, want) {
				t.Errorf("%s with %s got %v", name, client, err)
			}
		}
	}
	for cause, secure := range map[string]*tls.Config{
		"expired":                      ca.Client(ca.IssueUntil(time.Now().Add(-time.Minute), "admin")),
		"didn't provide a certificate": ca.Client(),
		"the client does not":          nil,
	} {
		if guardPing(t, cluster, harness.Login{TLS: secure}) == nil {
			t.Errorf("let in, where %q was due", cause)
		}
		cluster.Broker(1).WaitLog("failed to authenticate", cause)
	}
}

// guardFill makes every list in a request hold one item, and every name be "secret".
func guardFill(v reflect.Value, topicID [16]byte) {
	if defaulted, ok := v.Addr().Interface().(interface{ Default() }); ok {
		defaulted.Default()
	}
	switch field := v.Addr().Interface().(type) {
	case *string:
		*field = "secret"
	case **string:
		*field = new("secret")
	case *[16]byte:
		*field = topicID
	case *[]byte:
		*field = harness.PlainBatch("x")
	case *kmsg.ConfigResourceType:
		*field = kmsg.ConfigResourceTypeTopic
	case *kmsg.Tags:
	default:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			guardFill(v.Index(0), topicID)
		} else if v.Kind() == reflect.Struct {
			for _, field := range v.Fields() {
				guardFill(field, topicID)
			}
		}
	}
}

// guardCodes returns every error code in a response but 0.
func guardCodes(v reflect.Value) (codes []int16) {
	if v.Kind() == reflect.Slice {
		for _, item := range v.Seq2() {
			codes = append(codes, guardCodes(item)...)
		}
	} else if v.Kind() == reflect.Struct {
		for field, value := range v.Fields() {
			if field.Name == "ErrorCode" && value.Int() != 0 {
				codes = append(codes, int16(value.Int()))
			}
			codes = append(codes, guardCodes(value)...)
		}
	}
	return codes
}

func TestGuardRefusesEveryAPIBeforeSignInAndWithoutPermission(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: guardSettings(t), ClientOptions: guardLogin(nil, "admin").Options()})
	broker, admin := cluster.Broker(1), harness.NewClient(t, cluster, kgo.TransactionalID("secret"))
	harness.CreateNamedTopic(t, cluster, "secret", 1, 1)
	if _, _, err := admin.ProducerID(harness.Context(t)); err != nil {
		t.Fatal(err)
	}
	offsets := kadm.Offsets{}
	offsets.AddOffset("secret", 0, 0, -1)
	if err := kadm.NewClient(admin).CommitAllOffsets(harness.Context(t), "secret", offsets); err != nil {
		t.Fatal(err)
	}
	root, ann := guardDial(t, broker, "admin"), guardDial(t, broker, "ann")
	topicID := harness.Call[*kmsg.MetadataResponse](root, &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("secret")}}}).Topics[0].TopicID
	refusals := []int16{kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code, kerr.ClusterAuthorizationFailed.Code, kerr.TransactionalIDAuthorizationFailed.Code}

	for _, api := range harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, broker.Addr), &kmsg.ApiVersionsRequest{}).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		if key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate {
			continue
		}
		request := key.Request()
		request.SetVersion(api.MaxVersion)
		stranger := harness.Dial(t, broker.Addr)
		stranger.Send(request)
		stranger.WaitClosed()

		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			guardFill(reflect.ValueOf(request).Elem(), topicID)
			request.SetVersion(version)
			listing := false
			switch r := request.(type) {
			case *kmsg.ProduceRequest:
				r.Acks, r.TransactionID = -1, nil
				r.Version = max(version, 3) // older ones are only advertised
			case *kmsg.FetchRequest:
				r.ForgottenTopics = nil
			case *kmsg.DescribeLogDirsRequest:
				listing = true
			case *kmsg.DeleteTopicsRequest:
				r.Topics[0].Topic = nil
			case *kmsg.MetadataRequest:
				r.Topics[0].TopicID = [16]byte{}
			case *kmsg.ListGroupsRequest:
				listing, r.StatesFilter, r.TypesFilter = true, nil, nil
			case *kmsg.ListTransactionsRequest:
				listing, r.StateFilters, r.ProducerIDFilters = true, nil, nil
			case *kmsg.DescribeClusterRequest: // tells no more than every client needs
				continue
			}
			answer, err := ann.Try(request)
			if err != nil {
				t.Fatalf("%s v%d: %v", key.Name(), version, err)
			}
			codes := guardCodes(reflect.ValueOf(answer).Elem())
			if listing {
				if all, _ := root.Try(request); strings.Contains(fmt.Sprint(answer), "secret") || !strings.Contains(fmt.Sprint(all), "secret") {
					t.Errorf("%s v%d lists %v for ann, and %v for admin", key.Name(), version, answer, all)
				}
			} else if len(codes) == 0 || slices.ContainsFunc(codes, func(code int16) bool { return !slices.Contains(refusals, code) }) {
				t.Errorf("%s v%d was answered with the codes %v", key.Name(), version, codes)
			}
		}
	}

	// Not even a super user is a follower, or may write where coordinators do.
	fetch := kmsg.NewPtrFetchRequest()
	guardFill(reflect.ValueOf(fetch).Elem(), topicID)
	fetch.Version, fetch.ReplicaID = 12, 2
	if codes := guardCodes(reflect.ValueOf(*harness.Call[*kmsg.FetchResponse](root, fetch))); len(codes) == 0 {
		t.Error("a client fetched as a follower")
	}
	if code := root.Produce("__consumer_offsets", 0, harness.PlainBatch("x")).ErrorCode; code != kerr.InvalidTopicException.Code {
		t.Errorf("a write to an internal topic got %v", kerr.ErrorForCode(code))
	}
}

func TestGuardEndsSessionsAndSlowHandshakes(t *testing.T) {
	t.Parallel()
	const period = 2 * time.Second
	admin := guardLogin(nil, "admin")
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{ClientOptions: admin.Options(), Set: append(guardSettings(t),
		fmt.Sprint("connections.max.reauth.ms=", period.Milliseconds()), fmt.Sprint("connection.handshake.timeout.ms=", period.Milliseconds()))})
	broker, topic := cluster.Broker(1), harness.CreateTopic(t, cluster, 1)
	producer := harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{Login: admin})

	large := harness.Dial(t, broker.Addr)
	if _, err := large.Write([]byte{0, 1, 0, 0}); err != nil {
		t.Fatal(err)
	}
	large.WaitClosed()
	broker.WaitLog("frame announces 65536 bytes")

	// Neither asking what is served nor having signed in once keeps a connection open.
	var lapsed *harness.Conn
	harness.Retry(t, "signing in within the period", func() error {
		lapsed = harness.Dial(t, broker.Addr)
		return lapsed.Authenticate("PLAIN", "\x00admin\x00"+guardPassword)
	})
	chatty := harness.Dial(t, broker.Addr)
	harness.Eventually(t, "both to be closed, while a client that signs in again goes on", func() bool {
		harness.MustSend(t, producer, topic, "x")
		_, asked := chatty.Try(&kmsg.ApiVersionsRequest{})
		_, served := lapsed.Try(&kmsg.MetadataRequest{})
		return asked != nil && served != nil
	})
	harness.MustSend(t, producer, topic, "x")
}

func TestGuardServesAClientAmongIdleAndHalfOpenConnections(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"max.connections=2000"}, Args: func(int32) []string { return []string{"--metrics", metrics} },
	})
	topic, want := harness.CreateTopic(t, cluster, 1), harness.Numbered("record", 20)
	producer := harness.Sarama.Producer(t, cluster, harness.ProducerOptions{NoRetries: true})
	for i := range 2200 {
		// Nothing, half a size, and the start of a small and of a large frame.
		if _, err := harness.Dial(t, cluster.Broker(1).Addr).Write([]byte([]string{"", "\x00\x00", "\x00\x00\x01\x00\x00", "\x01\x00\x00\x00\x00"}[i%4])); err != nil {
			t.Fatal(err)
		}
		if i%220 == 0 {
			harness.MustSend(t, producer, topic, want[i/220])
		}
	}
	harness.MustSend(t, harness.FranzIdempotent.Producer(t, cluster, harness.ProducerOptions{}), topic, want[10:]...)
	harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
	cluster.Broker(1).WaitLog("closed a silent connection to make room")
	// The runtime's own count, since the race detector multiplies what is resident.
	if held := harness.Scrape(t, metrics).Sum("go_memstats_sys_bytes"); held == 0 || held > 128<<20 {
		t.Errorf("the broker holds %.0f bytes", held)
	}
}

func TestGuardRefusesToOpenAPortByAccident(t *testing.T) {
	t.Parallel()
	for flags, cause := range map[string]string{
		"--listen 0.0.0.0:0 --advertise 127.0.0.1:9":                            "--set allow.unauthenticated=true",
		"--listen 127.0.0.1:0 --peer-listen 0.0.0.0:0 --peers 1=127.0.0.1:9":    "act as a broker",
		"--listen 127.0.0.1:0 --set super.users=User:admin":                     "need acl.enable=true",
		"--listen 127.0.0.1:0 --set sasl.enabled.mechanisms=GSSAPI":             "must be one of PLAIN",
		"--listen 127.0.0.1:0 --set ssl.certificate.location=missing.pem":       "ssl.key.location",
		"--listen 127.0.0.1:0 --set peer.ssl.certificate.location=missing.pem ": "set all three",
	} {
		result := harness.Weir(t, strings.Fields("broker --id 1 --data-dir data "+flags)...)
		if result.Code != 2 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: status %d, and no word of %q in: %s", flags, result.Code, cause, result.Stderr)
		}
	}
}

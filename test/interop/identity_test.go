//go:build interop

package interop

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/oauth"

	"github.com/weirmq/weir/test/harness"
)

const guardedTopic = "guarded"

// On the topic, ann and tom may do anything, bob may only look, and eve nothing. The sidecar's own credential is a super user's.
func TestClientsKeepTheirRightsOnApacheKafka(t *testing.T) {
	t.Parallel()
	const module = ".sasl.jaas.config=org.apache.kafka.common.security."
	kafka := harness.StartKafka(t, harness.KafkaOptions{
		Protocol: "SASL_PLAINTEXT", ClientOptions: harness.Login{Mechanism: "PLAIN", User: "admin", Password: password}.Options(),
		Set: []string{
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:admin;User:ANONYMOUS",
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER", "listener.name.client.oauthbearer.connections.max.reauth.ms=3000",
			"listener.name.client.plain" + module + fmt.Sprintf(`plain.PlainLoginModule required user_admin=%q user_bob=%[1]q user_eve=%[1]q;`, password),
			"listener.name.client.scram-sha-512" + module + "scram.ScramLoginModule required;",
			"listener.name.client.oauthbearer" + module + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="kafka";`,
		},
	})
	admin, ctx := harness.NewAdmin(t, kafka), harness.Context(t)
	harness.CreateNamedTopic(t, kafka, guardedTopic, 1, 1)
	_, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: password}})
	for name, operation := range map[string]kadm.ACLOperation{"ann": kadm.OpAll, "tom": kadm.OpAll, "bob": kadm.OpDescribe} {
		acl := kadm.NewACLs().Allow("User:" + name).AllowHosts("*").Topics(guardedTopic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(operation)
		_, aclErr := admin.CreateACLs(ctx, acl)
		err = errors.Join(err, aclErr)
	}
	topics, listErr := admin.ListTopics(ctx, guardedTopic)
	if err := errors.Join(err, listErr); err != nil {
		t.Fatal(err)
	}
	relay := harness.StartRelay(t, kafka)
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{
		Upstream: "sasl: {mechanism: PLAIN, as_client: true, username: admin, password: '" + password + "'}",
		Config:   fmt.Sprintf("sasl: {users_file: %q}", tempFile(t, "ann:"+password)), Rule: "retry: {deadline: 1s}",
	})
	byPassword := harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{Login: harness.Login{Mechanism: "SCRAM-SHA-512", User: "ann", Password: password}})
	want := []string{"by password"}
	harness.MustSend(t, byPassword, guardedTopic, want...)

	for _, user := range []string{"eve", "bob"} {
		t.Run("every API as "+user, func(t *testing.T) {
			walkEveryAPI(t, kafka.Brokers[0].Addr, sidecar.Addr, user, topics[guardedTopic].ID)
		})
	}

	t.Run("tokens", func(t *testing.T) {
		send := func(client *kgo.Client, value string) error {
			return client.ProduceSync(harness.Context(t), &kgo.Record{Topic: guardedTopic, Value: []byte(value)}).FirstErr()
		}
		if err := send(tokenClient(t, sidecar, "bob", time.Hour), "bob's"); !errors.Is(err, kerr.ClusterAuthorizationFailed) {
			t.Errorf("bob's write got %v", err)
		}
		if err := tokenClient(t, sidecar, "tom", -time.Hour).Ping(harness.Context(t)); !errors.Is(err, kerr.SaslAuthenticationFailed) {
			t.Errorf("an expired token got %v", err)
		}
		tom := tokenClient(t, sidecar, "tom", time.Hour)
		harness.Eventually(t, "a session to be renewed", func() bool {
			want = append(want, fmt.Sprint("by token ", len(want)))
			if err := send(tom, want[len(want)-1]); err != nil {
				t.Fatal(err)
			}
			return sidecar.Metrics().Sum("weir_upstream_reauthentications_total") > 0
		})
	})

	t.Run("an outage", func(t *testing.T) {
		bob := harness.DialAs(t, sidecar.Addr, "bob", password)
		relay.Down()
		want = append(want, "spooled")
		if ack := harness.MustSend(t, byPassword, guardedTopic, "spooled")[0]; !ack.InCustody() {
			t.Errorf("ann got %+v", ack)
		}
		if response := bob.Produce(guardedTopic, 0, harness.PlainBatch("bob's")); response.ErrorCode == 0 {
			t.Errorf("bob got %+v", response)
		}
		relay.Up()
	})
	harness.CheckInOrder(t, harness.WaitRecords(t, kafka, guardedTopic, len(want)), want)
}

// tokenClient presents one of Kafka's unsecured tokens.
func tokenClient(t *testing.T, to harness.Endpoint, subject string, life time.Duration) *kgo.Client {
	encode := base64.RawURLEncoding.EncodeToString
	token := encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":%q,"exp":%d}`, subject, time.Now().Add(life).Unix())) + "."
	return harness.NewClient(t, to, kgo.SASL(oauth.Auth{Token: token}.AsMechanism()))
}

// unguarded has the APIs that a user may call, or that show it nothing in place of an error.
var unguarded = map[string][]kmsg.Key{
	"eve": {kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeCluster},
	"bob": {
		kmsg.ListGroups, kmsg.ListTransactions, kmsg.DescribeCluster,
		kmsg.Metadata, kmsg.ListOffsets, kmsg.OffsetForLeaderEpoch, kmsg.DescribeTopicPartitions,
	},
}

// walkEveryAPI sends the oldest and the newest version of each API that the sidecar advertises, through it and
// straight to Kafka, and demands the same response.
func walkEveryAPI(t *testing.T, kafka, sidecar, user string, topicID [16]byte) {
	conns := map[string]*harness.Conn{}
	ask := func(addr string, request kmsg.Request) answer {
		if conns[addr] == nil {
			conns[addr] = harness.DialAs(t, addr, user, password)
		}
		response, err := conns[addr].Try(request)
		if err != nil {
			delete(conns, addr)
			return answer{"connection": "closed"}
		}
		return describe(response, time.Now())
	}
	denied := map[kmsg.Key]bool{}
	apis := harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, sidecar), &kmsg.ApiVersionsRequest{}).ApiKeys
	for _, api := range apis {
		key := kmsg.Key(api.ApiKey)
		if key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate { // they come before a principal
			continue
		}
		oldest := api.MinVersion
		if key == kmsg.Produce { // Kafka advertises versions that it no longer serves
			oldest = 3
		}
		for _, version := range slices.Compact([]int16{oldest, api.MaxVersion}) {
			request := key.Request()
			aimAtGuarded(reflect.ValueOf(request).Elem(), topicID)
			if deletion, ok := request.(*kmsg.DeleteTopicsRequest); ok {
				deletion.Topics[0].Topic = nil // it takes a name or an ID
			}
			request.SetVersion(version)
			direct, through := ask(kafka, request), ask(sidecar, request)
			for _, fields := range []answer{direct, through} {
				maps.DeleteFunc(fields, func(path, _ string) bool { return strings.HasSuffix(path, "ClientInstanceID") })
			}
			if differences := compare(step{}, through, direct, nil); len(differences) > 0 {
				t.Errorf("%s v%d\n%s", key.Name(), version, strings.Join(differences, "\n"))
			}
			denied[key] = denied[key] || strings.Contains(fmt.Sprint(through), "AUTHORIZATION_FAILED")
		}
	}
	for key, wasDenied := range denied {
		if !wasDenied && !slices.Contains(unguarded[user], key) {
			t.Errorf("%s did not get as far as a denial", key.Name())
		}
	}
}

// neededNames may be null, and a request is then refused before its right is checked.
var neededNames = []string{"Topic", "TransactionalID", "Value", "GroupID", "MemberID", "Protocol", "ProtocolType"}

// aimAtGuarded gives each list of a request one element, and has every name stand for something that is guarded.
func aimAtGuarded(v reflect.Value, topicID [16]byte) {
	if defaults, ok := v.Addr().Interface().(interface{ Default() }); ok {
		defaults.Default()
	}
	for field, value := range v.Fields() {
		switch name := field.Name; {
		case name == "TopicID":
			value.Set(reflect.ValueOf(topicID))
		case name == "Records":
			value.SetBytes(harness.PlainBatch("denied"))
		case name == "Acks":
			value.SetInt(-1)
		case name == "ResourceType" && value.CanInt():
			value.SetInt(int64(kmsg.ConfigResourceTypeTopic))
		case name == "ResourcePatternType", name == "Operation", name == "PermissionType":
			value.SetInt(3) // literal, read and allow
		case name == "TransactionID" || !field.IsExported():
		case value.Kind() == reflect.String:
			value.SetString(guardedTopic)
		case field.Type == reflect.TypeFor[*string]() && slices.Contains(neededNames, name):
			value.Set(reflect.ValueOf(new(guardedTopic)))
		case field.Type == reflect.TypeFor[[]string]() && !strings.Contains(name, "Filter"):
			value.Set(reflect.ValueOf([]string{guardedTopic}))
		case field.Type == reflect.TypeFor[[]int32]():
			value.Set(reflect.ValueOf([]int32{0}))
		case value.Kind() == reflect.Slice && field.Type.Elem().Kind() == reflect.Struct && name != "ForgottenTopics":
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
			aimAtGuarded(value.Index(0), topicID)
		}
	}
}

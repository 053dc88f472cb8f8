package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

// hold writes a hold whose holder is never heard of again.
func (c *twoClusters) hold(id string, life time.Duration) {
	c.t.Helper()
	value := fmt.Sprintf(`{"hold": {"id": %q, "began": %q, "until": %q}}`, id, time.Now().Format(time.RFC3339Nano), time.Now().Add(life).Format(time.RFC3339Nano))
	record := &kgo.Record{Topic: "__weir_failover", Key: []byte("hold"), Value: []byte(value)}
	if err := harness.NewClient(c.t, c.Primary).ProduceSync(harness.Context(c.t), record).FirstErr(); err != nil {
		c.t.Fatal(err)
	}
	harness.Eventually(c.t, "the sidecar has settled", func() bool {
		return slices.ContainsFunc(harness.Values(harness.ReadTopic(c.t, c.Standby, "__weir_failover_sidecars")),
			func(report string) bool { return strings.Contains(report, `"settled":"`+id) })
	})
}

func TestStandbyHoldSettlesAndKeepsOrder(t *testing.T) {
	t.Parallel()
	producers := map[string]harness.Client{
		"ruled-plain": harness.Sarama, "ruled": harness.FranzIdempotent, "free-plain": harness.Franz, "free": harness.SaramaIdempotent,
	}
	c := startTwoClusters(t, "on_exhausted: dead_letter", "ruled-plain", "ruled", "free-plain", "free")
	c.toPrimary.Delay(10 * time.Millisecond)
	counts, stops := map[string]*atomic.Int64{}, map[string]func() []string{}
	for topic, client := range producers {
		counts[topic], stops[topic] = keepSending(t, client.Producer(t, c.sidecar, harness.ProducerOptions{}), topic)
	}
	goOn := func(topics ...string) {
		for _, topic := range topics {
			from := counts[topic].Load()
			harness.Eventually(t, topic+" is written", func() bool { return counts[topic].Load() > from+3 })
		}
	}
	all := []string{"ruled-plain", "ruled", "free-plain", "free"}
	goOn(all...)
	c.hold("abandoned", 2*time.Second)
	c.sidecar.WaitLog("planned switch has been given up")
	goOn(all...)

	c.hold("finished", time.Minute)
	settled := map[string]int{}
	for _, topic := range all {
		settled[topic] = len(harness.ReadTopic(t, c.Primary, topic))
	}
	goOn("ruled-plain", "ruled")
	c.decide(1)
	goOn(all...)
	for _, topic := range all {
		values := stops[topic]()
		harness.WaitRecords(t, c.Standby, topic, len(values)-settled[topic])
		harness.CheckInOrder(t, c.both(topic), values)
		if now := len(harness.ReadTopic(t, c.Primary, topic)); now != settled[topic] {
			t.Errorf("%s has grown from %d to %d records after the sidecar had settled", topic, settled[topic], now)
		}
	}
	harness.Eventually(t, "the store is empty", func() bool { return c.sidecar.Pending() == 0 })

	// Dropping the standby from the configuration must not send the sidecar back.
	c.sidecar.Kill()
	config, err := os.ReadFile(c.sidecar.ConfigFile)
	if err != nil {
		t.Fatal(err)
	}
	without, _, _ := strings.Cut(string(config), "  standby:")
	harness.WriteFile(t, c.sidecar.ConfigFile, without)
	c.sidecar.Launch()
	if c.sidecar.Wait() == 0 || !strings.Contains(c.sidecar.Log(), "upstream.standby is gone") {
		t.Errorf("without its standby the sidecar said:\n%s", c.sidecar.Log())
	}
}

func TestStandbyThatIsDeadOrOlderBlocksNothing(t *testing.T) {
	t.Parallel()
	primary := harness.StartFake(t, kfake.ClusterID("new"), kfake.SeedTopics(1, "orders"))
	standby := harness.StartFake(t, kfake.ClusterID("old"), kfake.SeedTopics(1, "orders"), kfake.MaxVersions(kversion.V2_4_0()))
	toStandby := harness.StartRelay(t, standby)
	release := make(chan struct{})
	toStandby.Intercept(func(harness.Request) harness.Fault { return harness.HoldRequest(release) })
	sidecar := harness.StartSidecar(t, primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(toStandby)})
	producer := harness.FranzIdempotent.Producer(t, sidecar, harness.ProducerOptions{})
	if ack := harness.MustSend(t, producer, "orders", "first")[0]; ack.Offset != 0 {
		t.Fatalf("beside a silent standby, a write got %+v", ack)
	}

	close(release)
	harness.Eventually(t, "only what both clusters know is offered", func() bool {
		offer := harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, sidecar.Addr), kmsg.NewPtrApiVersionsRequest())
		return offer.ApiKeys[kmsg.Metadata].MaxVersion == 9
	})
	harness.WaitRecords(t, standby, "__weir_failover_sidecars", 1)
	harness.Decide(t, 1, standby)
	awaitDecision(t, sidecar, 1)
	harness.MustSend(t, producer, "orders", "second")
	harness.CheckInOrder(t, harness.WaitRecords(t, standby, "orders", 1), []string{"second"})
}

// The standby wants TLS and another mechanism, and has other rights.
func TestStandbyServesClientsAsThemselves(t *testing.T) {
	t.Parallel()
	s, ca := startACLScene(t), authtest.NewCA(t)
	admin := loginOf("admin", "SCRAM-SHA-256")
	admin.TLS = ca.Client()
	standby := harness.StartBrokers(t, 1, harness.BrokerOptions{ClientOptions: admin.Options(), Set: append(guardTLS("", ca.Issue("broker")),
		"sasl.enabled.mechanisms=SCRAM-SHA-256", "acl.enable=true", "super.users=User:admin", "sasl.users.location="+s.users,
	)})
	harness.CreateNamedTopic(t, standby, s.topic, 1, 1)
	for user, operation := range map[string]kadm.ACLOperation{"ann": kadm.OpAll, "bob": kadm.OpDescribe} {
		if _, err := harness.NewAdmin(t, standby).CreateACLs(harness.Context(t), s.acl(user, operation)); err != nil {
			t.Fatal(err)
		}
	}
	s.allow("bob", kadm.OpWrite)
	own := "as_client: true, username: admin, password: " + passwordOf("admin")
	sidecar := harness.StartSidecar(t, s.relay, harness.SidecarOptions{
		Rule: "retry: {deadline: 200ms}",
		Upstream: "sasl: {mechanism: SCRAM-SHA-512, " + own + "}\n" +
			harness.StandbyConfig(standby, "tls: {ca_file: "+ca.File+"}", "sasl: {mechanism: SCRAM-SHA-256, "+own+"}"),
	})
	producerOf := func(user string) harness.Producer {
		return harness.Franz.Producer(t, sidecar, harness.ProducerOptions{Login: loginOf(user, "PLAIN")})
	}
	ann, bob := producerOf("ann"), producerOf("bob")
	harness.MustSend(t, ann, s.topic, "ann before")
	harness.MustSend(t, bob, s.topic, "bob before")
	for _, admin := range []*kadm.Client{s.admin, harness.NewAdmin(t, standby)} {
		_, err := admin.CreateACLs(harness.Context(t), s.acl("ann", kadm.OpWrite).TransactionalIDs("ann"))
		txnMust(t, err)
	}
	transactor := harness.NewClient(t, sidecar, append(loginOf("ann", "PLAIN").Options(), kgo.TransactionalID("ann"))...)
	txnRun(t, transactor, true, harness.Records(s.topic, "transaction before")...)
	s.relay.Down()
	harness.Eventually(t, "the primary is missed", func() bool {
		return len(sidecar.LogLines("the cluster is unreachable")) > 0
	})
	harness.MustSend(t, ann, s.topic, "spooled")
	harness.WaitRecords(t, standby, "__weir_failover_sidecars", 1)
	harness.Decide(t, 1, standby)
	awaitDecision(t, sidecar, 1)

	harness.MustSend(t, ann, s.topic, "ann after")
	harness.MustSend(t, producerOf("ann"), s.topic, "new connection")
	if ack := bob.Send(harness.Records(s.topic, "bob after")...)[0]; ack.Err == nil {
		t.Errorf("bob may not write on the standby, and got %+v", ack)
	}
	harness.CheckInOrder(t, harness.WaitRecords(t, standby, s.topic, 3), []string{"spooled", "ann after", "new connection"})
	txnRun(t, transactor, true, harness.Records(s.topic, "transaction after")...)
	txnWaitCommitted(t, standby, s.topic, "spooled", "ann after", "new connection", "transaction after")
}

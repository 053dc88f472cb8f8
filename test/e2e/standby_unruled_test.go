package e2e

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

func TestStandbyStoresOrCountsWhatIsInDoubtWithoutCustody(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "retry: {deadline: 300ms}", "free-written", "free-lost", "free-app-store-changelog", "ruled-app-store-changelog")
	conn := harness.Dial(t, c.sidecar.Addr)
	id, epoch := conn.InitProducerID()
	send := func(topic string, sequence int32, value string) error {
		return kerr.ErrorForCode(conn.Produce(topic, 0, harness.IdempotentBatch(id, epoch, sequence, value)).ErrorCode)
	}
	values := map[string]string{"free-written": "written", "free-lost": "lost", "free-app-store-changelog": "written", "ruled-app-store-changelog": "written"}
	for topic := range values {
		harness.Retry(t, "a first write", func() error { return send(topic, 0, "before") })
	}
	c.toPrimary.OnProduce(func(r harness.Request) harness.Fault {
		if r.Contains("doubt-written") {
			return harness.LoseResponse
		}
		return harness.LoseRequest
	})
	for topic, value := range values {
		harness.Eventually(t, topic+" is in doubt", func() bool {
			err := send(topic, 1, "doubt-"+value)
			return err != nil && (value == "lost" || len(harness.ReadTopic(t, c.Primary, topic)) == 2)
		})
	}
	c.toPrimary.Down()
	c.decide(1)
	for topic, value := range values {
		harness.Retry(t, "the resend", func() error { return send(topic, 1, "doubt-"+value) })
		harness.Retry(t, "the next write", func() error { return send(topic, 2, "after") })
		want := []string{"after"}
		if strings.HasSuffix(topic, "changelog") { // state is in the active log when it is acknowledged
			want = []string{"doubt-written", "after"}
		}
		harness.CheckInOrder(t, harness.WaitRecords(t, c.Standby, topic, len(want)), want)
	}
	harness.Eventually(t, "two records are in doubt", func() bool { return c.sidecar.FailoverStatus().Sidecars[0].InDoubt == 2 })
	wantOutput(t, c.sidecar.Failover("status"), 0, "On both clusters, perhaps: 2 records")
	expectAt(t, "the metric", c.sidecar.Metrics().Sum("weir_failover_on_both_records_total"), 2)

	c.toPrimary.OnProduce(func(harness.Request) harness.Fault { return harness.Pass })
	c.toPrimary.Up()
	harness.CheckInOrder(t, harness.WaitRecords(t, c.Standby, "free-lost", 2), []string{"after", "doubt-lost"})
	harness.Eventually(t, "nothing is in doubt", func() bool { return c.sidecar.Pending() == 0 })
	harness.CheckOnce(t, c.both("free-written"), []string{"before", "doubt-written", "after"})

	t.Run("a new pod without the standby", func(t *testing.T) {
		harness.WaitRecords(t, c.Primary, "__weir_failover", 1)
		pod := harness.NewSidecar(t, c.Primary, harness.SidecarOptions{})
		pod.Launch()
		wantOutput(t, harness.Result{Code: pod.Wait(), Stdout: pod.Log()}, 2, "decision 1 moved this cluster's sidecars", "upstream.cluster_id")
		harness.StartSidecar(t, c.Primary, harness.SidecarOptions{Upstream: "cluster_id: the-primary"}).WaitLog("has no upstream.standby")

		harness.Decide(t, 1, c.Primary) // it has since been moved to, as another pair's standby
		harness.StartSidecar(t, c.Primary, harness.SidecarOptions{})
	})
	t.Run("a client that keeps its versions", func(t *testing.T) {
		rackFor := func(clientID string) *string {
			asking := harness.Dial(t, c.sidecar.Addr)
			asking.ClientID = clientID
			return harness.Call[*kmsg.MetadataResponse](asking, &kmsg.MetadataRequest{Version: 9}).Brokers[0].Rack
		}
		old, before := harness.Dial(t, c.sidecar.Addr), rackFor("old")
		old.ClientID = "old"
		if _, err := old.Try(&kmsg.FetchRequest{Version: 13}); err == nil {
			t.Fatal("a fetch by topic ID is served after a switch")
		}
		if !equalRacks(rackFor("other"), before) || equalRacks(rackFor("old"), before) {
			t.Error("the racks are to change for the client that was refused, and for no other")
		}
	})
}

func TestStandbyKnowsTheResendOfASuccessWithoutARule(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "retry: {deadline: 300ms}", "free")
	conn := harness.Dial(t, c.sidecar.Addr)
	id, epoch := conn.InitProducerID()
	values := harness.Numbered("value", 8)
	send := func(from, to int32) {
		for sequence := from; sequence < to; sequence++ {
			harness.Retry(t, "a write", func() error {
				return kerr.ErrorForCode(conn.Produce("free", 0, harness.IdempotentBatch(id, epoch, sequence, values[sequence])).ErrorCode)
			})
		}
	}
	send(0, 7)
	c.decide(1)
	send(2, 8) // its client has missed five responses
	harness.CheckInOrder(t, harness.WaitRecords(t, c.Standby, "free", 1), values[7:])
	harness.Eventually(t, "nothing is in doubt", func() bool { return c.sidecar.Pending() == 0 })
	harness.CheckOnce(t, c.both("free"), values)
}

func equalRacks(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b }

func TestFailoverIsForcedPastASilentSidecar(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	second.Pause()
	command := first.StartFailover("to", "standby", "--yes", "--force", "--timeout", "3s", "--json")
	wantOutput(t, ended(command), 0, "the switch did not wait for", second.Addr, `"planned": true`)
	second.Resume()
	awaitDecision(t, second, 1)
}

func TestFailoverDoesNotWaitForASpoolThatAwaitsItsPrincipal(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	standby := harness.StartBrokers(t, 1, harness.BrokerOptions{ClientOptions: loginOf("admin", "SCRAM-SHA-512").Options(), Set: []string{
		"sasl.enabled.mechanisms=SCRAM-SHA-512", "sasl.users.location=" + s.users,
	}})
	harness.StartMirror(t, s.cluster, standby, harness.MirrorOptions{Topics: []string{s.topic}})
	sasl := "sasl: {mechanism: SCRAM-SHA-512, as_client: true, username: admin, password: " + passwordOf("admin") + "}"
	sidecar := harness.StartSidecar(t, s.relay, harness.SidecarOptions{Rule: "retry: {deadline: 200ms}", Upstream: sasl + "\n" + harness.StandbyConfig(standby, sasl)})
	ann := s.dial(sidecar, "ann")
	harness.Retry(t, "a first write", func() error {
		return kerr.ErrorForCode(ann.Produce(s.topic, 0, harness.PlainBatch("before")).ErrorCode)
	})
	harness.Eventually(t, "no write is in doubt, which a switch would wait for", func() bool { return sidecar.Pending() == 0 })
	s.relay.Down()
	sidecar.WaitLog("the cluster is unreachable")
	ann.Produce(s.topic, 0, harness.PlainBatch("spooled"))
	ann.Close()
	sidecar.Kill()
	s.relay.Up()
	sidecar.Restart()
	sidecar.WaitLog("an outbox waits for a credential")

	wantOutput(t, sidecar.Failover("to", "standby", "--yes", "--timeout", "60s"), 0, "Decision 1 has made the standby active")
	s.dial(sidecar, "ann")
	harness.CheckInOrder(t, harness.WaitRecords(t, standby, s.topic, 2), []string{"before", "spooled"})
}

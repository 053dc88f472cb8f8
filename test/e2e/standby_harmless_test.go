package e2e

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weirmq/weir/test/harness"
)

func TestStandbyTakesNothingFromClientsBeforeASwitch(t *testing.T) {
	t.Parallel()
	primary := harness.StartFake(t, kfake.ClusterID("new"), kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
	standby := harness.StartFake(t, kfake.ClusterID("old"), kfake.SeedTopics(1, "orders"), kfake.MaxVersions(kversion.V2_4_0()))
	sidecar := harness.StartSidecar(t, primary, harness.SidecarOptions{Upstream: harness.StandbyConfig(standby)})
	harness.WaitRecords(t, standby, "__weir_failover_sidecars", 1)
	harness.WaitRecords(t, primary, "__weir_failover_sidecars", 1)
	harness.MustSend(t, harness.Franz.Producer(t, sidecar, harness.ProducerOptions{}), "orders", "first")

	t.Run("an API that the standby lacks", func(t *testing.T) {
		offer := harness.Call[*kmsg.ApiVersionsResponse](harness.Dial(t, sidecar.Addr), kmsg.NewPtrApiVersionsRequest())
		if !slices.ContainsFunc(offer.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
			return api.ApiKey == kmsg.ConsumerGroupHeartbeat.Int16()
		}) {
			t.Error("the consumer protocol is no longer offered")
		}
		join := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		join.Group, join.RebalanceTimeoutMillis, join.SubscribedTopicNames = "ledger", 60_000, []string{"orders"}
		join.Topics = []kmsg.ConsumerGroupHeartbeatRequestTopic{}
		if code := harness.Call[*kmsg.ConsumerGroupHeartbeatResponse](harness.Dial(t, sidecar.Addr), join).ErrorCode; code != 0 {
			t.Fatal(kerr.ErrorForCode(code))
		}
		wantOutput(t, sidecar.Failover("to", "standby", "--dry-run", "--skip-topic", "orders"), 1, "fail  standby versions", "ledger")
	})
	t.Run("a version from before the standby was configured", func(t *testing.T) {
		conn := harness.Dial(t, sidecar.Addr)
		fetch, partition := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
		partition.PartitionMaxBytes = 1 << 20
		fetch.Version = 13
		fetch.Topics = []kmsg.FetchRequestTopic{{TopicID: describeTopics(conn, "orders")[0].TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		if resp := harness.Call[*kmsg.FetchResponse](conn, fetch); len(resp.Topics[0].Partitions[0].RecordBatches) == 0 {
			t.Errorf("the fetch got %+v", resp)
		}
	})
	t.Run("the fleet's topics", func(t *testing.T) {
		for _, topic := range describeTopics(harness.Dial(t, sidecar.Addr)) {
			if topic.IsInternal == (*topic.Topic == "orders") {
				t.Errorf("%s is shown with internal=%v", *topic.Topic, topic.IsInternal)
			}
		}
		record := &kgo.Record{Topic: "__weir_failover", Key: []byte("stray"), Value: []byte("{}")}
		if err := harness.NewClient(t, sidecar).ProduceSync(harness.Context(t), record).FirstErr(); !errors.Is(err, kerr.InvalidTopicException) {
			t.Errorf("a client's write to the decisions got %v", err)
		}
	})
}

// Each sidecar has its team's principal. Eve's conducts the switch, and may not see the topic that ann's writes to.
func TestFailoverNeedsTheDecisionsAndTheWholeFleetsTopics(t *testing.T) {
	t.Parallel()
	primary, standby := startACLScene(t), startACLScene(t)
	allowFleetTopics := func(scene *aclScene, operations ...kadm.ACLOperation) {
		acl := kadm.NewACLs().Allow("User:eve", "User:ann").AllowHosts("*").Topics("__weir_failover").ResourcePatternType(kadm.ACLPatternPrefixed)
		if created, err := scene.admin.CreateACLs(harness.Context(t), acl.Operations(operations...)); err != nil || created[0].Err != nil {
			t.Fatal(created, err)
		}
	}
	allowFleetTopics(primary, kadm.OpAll)
	allowFleetTopics(standby, kadm.OpRead)
	standby.allow("eve", kadm.OpWrite) // for producer IDs
	sidecarOf := func(user string) *harness.Sidecar {
		login := "sasl: " + credentialOf(user)
		return primary.sidecar(harness.SidecarOptions{Upstream: login + "\n" + harness.StandbyConfig(standby.cluster, login)})
	}
	eve, ann := sidecarOf("eve"), sidecarOf("ann")
	harness.MustSend(t, harness.Franz.Producer(t, ann, harness.ProducerOptions{}), primary.topic, "unmirrored")

	wantOutput(t, eve.Failover("to", "standby", "--dry-run"), 1, "fail  standby decisions", "cannot make it")
	allowFleetTopics(standby, kadm.OpCreate)
	harness.Eventually(t, "the topics are made", func() bool {
		topics, _ := standby.admin.ListTopics(harness.Context(t))
		return topics.Has("__weir_failover") && topics.Has("__weir_failover_sidecars")
	})
	wantOutput(t, eve.Failover("to", "standby", "--dry-run"), 1, "fail  standby decisions", "may not write")
	allowFleetTopics(standby, kadm.OpWrite)
	wantOutput(t, eve.Failover("to", "standby", "--yes"), 1, "nothing was moved", "own principal may not see "+primary.topic)
	wantOutput(t, eve.Failover("to", "standby", "--dry-run"), 0, "own principal may not see "+primary.topic)
	wantOutput(t, eve.Failover("to", "standby", "--yes", "--skip-topic", primary.topic), 0, "Decision 1")
}

func TestFailoverHoldsWritesUntilAnInterruptedDecisionIsWritten(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	arrived, release := make(chan struct{}, 1), make(chan struct{})
	f.toStandby[0].OnProduce(func(r harness.Request) harness.Fault {
		records, _ := kgo.DefaultDecompressor().Decompress(r.Batches()[0].Records, kgo.CodecGzip)
		if !bytes.Contains(records, []byte("decision/1/")) || len(arrived) > 0 {
			return harness.Pass
		}
		arrived <- struct{}{}
		return harness.HoldRequest(release)
	})
	command := f.sidecars[0].StartFailover("to", "standby", "--yes")
	harness.Eventually(t, "the decision is on its way", func() bool { return len(arrived) > 0 })
	command.Kill()
	harness.MustSend(t, harness.Franz.Producer(t, f.sidecars[1], harness.ProducerOptions{}), f.topic, "held")
	close(release)
	awaitDecision(t, f.sidecars[1], 1)
	if lines := f.sidecars[1].LogLines("given up"); len(lines) > 0 || len(harness.ReadTopic(t, f.Primary, f.topic)) > 0 {
		t.Errorf("writes went on to the primary before a planned decision: %s", lines)
	}
}

package e2e

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

const fromEarliest = "share.auto.offset.reset=earliest"

func TestShareGroupKeepsItsStateThroughElections(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 3, harness.BrokerOptions{Set: []string{
		"broker.session.timeout.ms=1500", "offsets.topic.num.partitions=1", "auto.leader.rebalance.enable=false",
	}})
	// The group's coordinator dies with the partition's leader.
	admin := harness.NewAdmin(t, cluster)
	harness.Retry(t, "a coordinator", func() error { return admin.FindGroupCoordinators(harness.Context(t), "queue").Error() })
	first := harness.Leader(t, cluster, "__consumer_offsets", 0)
	second := first%3 + 1
	topic := replicationTopic(t, cluster, []int32{first, second}, "min.insync.replicas=1")
	m := joinShareGroup(t, cluster, "queue", topic, fromEarliest)
	m.write(10)
	m.acquire(8, "0-7")
	m.acknowledge(0, 1, kgo.AckAccept)
	m.acknowledge(2, 2, kgo.AckRelease)
	m.acknowledge(4, 5, kgo.AckAccept)
	m.acknowledge(7, 7, kgo.AckReject)

	cluster.Broker(first).Kill()
	m.moveTo(harness.Leader(t, cluster, topic, 0, first))
	m.acquire(100, "2-2x2 3-3 6-6 8-9")
	for _, done := range [][2]int64{{2, 3}, {6, 6}, {8, 9}} {
		m.acknowledge(done[0], done[1], kgo.AckAccept)
	}

	// Only one replica gets offsets 10 to 14. The other is elected, and gives them to new records.
	m.write(5)
	m.acquire(100, "10-14")
	m.acknowledge(10, 14, kgo.AckAccept)
	cluster.Broker(second).Kill()
	cluster.Broker(first).Restart()
	harness.Eventually(t, "an unclean election", func() bool {
		return harness.Weir(t, clusterArgs(cluster.Broker(first), "cluster elect --unclean --topic %s", topic)...).Code == 0 &&
			len(cluster.Broker(first).LogLines("unclean"))+len(cluster.Broker(second%3+1).LogLines("unclean")) > 0
	})
	m.moveTo(harness.Leader(t, cluster, topic, 0, second))
	m.write(7)
	m.acquire(100, "10-16")
}

func TestShareGroupOnOneBroker(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"offsets.topic.num.partitions=1"}, Args: func(int32) []string { return []string{"--metrics", metrics} },
	})
	run := func(name string, test func(t *testing.T, m *shareMember), settings ...string) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, joinShareGroup(t, cluster, harness.UniqueName(t), harness.CreateTopic(t, cluster, 1), settings...))
		})
	}

	run("a lock times out, and the last delivery is the end", func(t *testing.T, m *shareMember) {
		m.write(3)
		m.acquire(100, "0-2")
		other := m.another("second")
		other.acquire(100, "0-2x2")
		if err := m.try(0, 2, kgo.AckAccept); !errors.Is(err, kerr.InvalidRecordState) {
			t.Fatalf("an acknowledgement after the time-out got %v", err)
		}
		harness.Eventually(t, "the metric", func() bool {
			return harness.Scrape(t, metrics).Sum("weir_broker_share_records_total", "event=exhausted") == 3
		})
		m.write(1)
		m.acquire(100, "3-3")
	}, fromEarliest, "share.record.lock.duration.ms=1000", "share.delivery.count.limit=2")

	run("the oldest open record bounds those in flight", func(t *testing.T, m *shareMember) {
		m.write(150)
		m.acquire(1000, "0-99")
		m.acknowledge(1, 99, kgo.AckAccept)
		m.acquireNothing()
		m.acknowledge(0, 0, kgo.AckRenew)
		m.acknowledge(0, 0, kgo.AckAccept)
		m.acquire(1000, "100-149")
	}, fromEarliest, "share.partition.max.record.locks=100")

	run("the records of a connection that ends are released", func(t *testing.T, m *shareMember) {
		m.write(2)
		m.acquire(100, "0-1")
		if _, err := m.conn.Try(&kmsg.ShareFetchRequest{Version: 0}); err == nil {
			t.Fatal("the broker serves version 0")
		}
		m.another("second").acquire(100, "0-1x2")
	}, fromEarliest, "share.record.lock.duration.ms=3600000")

	run("aborted records and markers are passed over", func(t *testing.T, m *shareMember) {
		producer, ctx := harness.NewClient(t, cluster, kgo.TransactionalID(m.topic)), harness.Context(t)
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			if err := errors.Join(producer.BeginTransaction(), producer.ProduceSync(ctx, harness.Records(m.topic, "a", "b")...).FirstErr()); err != nil {
				t.Fatal(err)
			}
			m.acquireNothing()
			if err := producer.EndTransaction(ctx, end); err != nil {
				t.Fatal(err)
			}
		}
		m.acquire(100, "3-4")
		m.acknowledge(3, 4, kgo.AckAccept)
		if described := clusterRun(t, cluster, "group describe %s", m.group); !strings.Contains(described, "lag 0") {
			t.Errorf("the marker counts as lag:\n%s", described)
		}
	}, fromEarliest, "share.isolation.level=read_committed")

	run("the log's start passes the group", func(t *testing.T, m *shareMember) {
		m.write(10)
		m.acquire(4, "0-3")
		m.acknowledge(0, 1, kgo.AckRelease)
		clusterRun(t, cluster, "topic trim %s --partition 0 --before 7", m.topic)
		m.acquire(100, "7-9")
		m.acknowledge(2, 3, kgo.AckAccept)
	}, fromEarliest)

	run("it starts at the end, but a new partition at its beginning", func(t *testing.T, m *shareMember) {
		m.write(3)
		m.acquireNothing()
		m.write(1)
		m.acquire(100, "3-3")
		admin := harness.NewAdmin(t, cluster)
		if _, err := admin.CreatePartitions(harness.Context(t), 1, m.topic); err != nil {
			t.Fatal(err)
		}
		added := m.another("second")
		added.partition = 1
		added.write(2)
		added.acquire(100, "0-1")
		if _, err := admin.DeleteTopic(harness.Context(t), m.topic); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, "the topic to be unknown", func() bool { return added.fetch(1).ErrorCode == kerr.UnknownTopicID.Code })
	})

	run("an operator describes, resets and deletes it", func(t *testing.T, m *shareMember) {
		m.write(10)
		m.acquire(6, "0-5")
		m.acknowledge(0, 1, kgo.AckAccept)
		m.acknowledge(4, 5, kgo.AckAccept)
		shows := func(command, pattern string) {
			t.Helper()
			if shown := clusterRun(t, cluster, "%s", command); !regexp.MustCompile(pattern).MatchString(shown) {
				t.Fatalf("%s shows nothing like %q:\n%s", command, pattern, shown)
			}
		}
		shows("group list", m.group+` +share +Stable`)
		shows("group describe "+m.group, m.topic+` +0 +2 +10 +6 +first`)
		shows("group config "+m.group, `share.auto.offset.reset +by_duration:PT1H +group`)
		if lag := harness.Scrape(t, metrics).Sum("weir_broker_group_lag", "group="+m.group); lag != 6 {
			t.Errorf("the lag metric is %v, want 6", lag)
		}
		if refused := harness.Weir(t, clusterArgs(cluster, "group reset %s --to 1", m.group)...); !strings.Contains(refused.Stderr, "has members") {
			t.Fatalf("a reset under a member: %+v", refused)
		}
		m.leave()
		shows("group reset "+m.group+" --to 1", m.topic+` +0 +2 +1`)
		if err := m.try(2, 3, kgo.AckAccept); !errors.Is(err, kerr.NotLeaderForPartition) {
			t.Fatalf("an acknowledgement from before the reset got %v", err)
		}
		m.acquire(100, "1-9")
		shows("group delete "+m.group+" --topic "+m.topic, "Deleted the offsets")
		shows("group delete "+m.group, "Deleted group")
	}, "share.auto.offset.reset=by_duration:PT1H")
}

func TestShareGroupObeysACLs(t *testing.T) {
	t.Parallel()
	s := startACLScene(t, "offsets.topic.num.partitions=1")
	m := joinShareGroup(t, s.cluster, "queue", s.topic)
	refused := func(want *kerr.Error) {
		t.Helper()
		m.conn, m.epoch = harness.DialAs(t, s.cluster.Broker(1).Addr, "bob", passwordOf("bob")), 0
		if got := kerr.ErrorForCode(m.fetch(1).ErrorCode); !errors.Is(got, want) {
			t.Errorf("a fetch got %v, want %v", got, want)
		}
		if got := m.try(0, 0, kgo.AckAccept); !errors.Is(got, want) {
			t.Errorf("an acknowledgement got %v, want %v", got, want)
		}
	}
	refused(kerr.GroupAuthorizationFailed)
	group := kadm.NewACLs().Allow("User:bob").AllowHosts("*").Groups(m.group).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead)
	if _, err := s.admin.CreateACLs(harness.Context(t), group); err != nil {
		t.Fatal(err)
	}
	refused(kerr.TopicAuthorizationFailed)
	s.allow("bob", kadm.OpRead)
	m.acquireNothing()

	// Not even a super user may pose as a partition's leader.
	claim := harness.Call[*kmsg.ReadShareGroupStateResponse](harness.DialAs(t, s.cluster.Broker(1).Addr, "admin", passwordOf("admin")), &kmsg.ReadShareGroupStateRequest{
		GroupID: m.group, Topics: []kmsg.ReadShareGroupStateRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{}}}},
	})
	if code := claim.Topics[0].Partitions[0].ErrorCode; code != kerr.ClusterAuthorizationFailed.Code {
		t.Errorf("a client's claim got %v", kerr.ErrorForCode(code))
	}
}

func TestShareFetchCountsAgainstTheFetchQuota(t *testing.T) {
	t.Parallel()
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"offsets.topic.num.partitions=1"}})
	m := joinShareGroup(t, cluster, "queue", harness.CreateTopic(t, cluster, 1), fromEarliest)
	quota := kadm.AlterClientQuotaEntry{
		Entity: kadm.ClientQuotaEntity{{Type: "client-id"}}, Ops: []kadm.AlterClientQuotaOp{{Key: "consumer_byte_rate", Value: 100}},
	}
	if altered, err := harness.NewAdmin(t, cluster).AlterClientQuotas(harness.Context(t), []kadm.AlterClientQuotaEntry{quota}); err != nil || altered[0].Err != nil {
		t.Fatal(altered, err)
	}
	m.write(1000)
	m.acquire(10, "0-9")
	throttled := harness.Call[*kmsg.ShareFetchResponse](m.conn, &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.epoch, MaxBytes: 1 << 20, MaxRecords: 10,
	})
	if throttled.ErrorCode != 0 || throttled.ThrottleMillis == 0 || len(throttled.Topics) > 0 {
		t.Errorf("a fetch past the quota got %+v", throttled)
	}
}

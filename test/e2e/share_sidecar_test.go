package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

const keepsShareLetters = "consumer: {groups: ['*'], on_poison: dead_letter}"

var shareSidecarBroker harness.Shared

func shareSidecarCluster(t *testing.T) *harness.Cluster {
	return shareSidecarBroker.Get(t, func(t testing.TB) *harness.Cluster {
		return harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{"offsets.topic.num.partitions=1"}})
	})
}

// twiceOnly returns a member of a new group that gives a record up after two deliveries.
func twiceOnly(t *testing.T, records int) *shareMember {
	cluster := shareSidecarCluster(t)
	m := joinShareGroup(t, cluster, harness.UniqueName(t), harness.CreateTopic(t, cluster, 1),
		"share.auto.offset.reset=earliest", "share.delivery.count.limit=2", "share.record.lock.duration.ms=4000")
	m.write(records)
	return m
}

// through has the next fetch open a session through a sidecar.
func (m *shareMember) through(sidecar *harness.Sidecar) {
	m.t.Helper()
	metadata, err := harness.NewAdmin(m.t, sidecar).Metadata(harness.Context(m.t), m.topic)
	if err != nil {
		m.t.Fatal(err)
	}
	m.conn, m.epoch = harness.Dial(m.t, fmt.Sprintf("%s:%d", metadata.Brokers[0].Host, metadata.Brokers[0].Port)), 0
}

// awaitLetters waits until nothing is delayed and there are as many dead letters as wanted, and demands these: "job-3@3x2"
// is that value, from offset 3, after two deliveries.
func (m *shareMember) awaitLetters(sidecar *harness.Sidecar, want ...string) {
	m.t.Helper()
	harness.Retry(m.t, "the dead letters", func() error {
		var got []string
		for _, line := range harness.MustWeir(m.t, "dlq", "export", "--topic", m.topic, "--admin", sidecar.Admin).Lines() {
			var letter struct {
				poisonLetter
				Attempts int
				State    string
			}
			if err := json.Unmarshal([]byte(line), &letter); err != nil || letter.Group != m.group || letter.Reason != "poison" {
				m.t.Fatal(line, err)
			}
			if letter.State != "dead" {
				return fmt.Errorf("it is no dead letter: %s", line)
			}
			got = append(got, fmt.Sprintf("%s@%dx%d", letter.Value, letter.Offset, letter.Attempts))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

// failOnSome reads with franz-go. It rejects offset 3, releases 7 each time and 9 once, and accepts the rest.
func (m *shareMember) failOnSome(sidecar *harness.Sidecar, records int, options ...kgo.Opt) {
	m.t.Helper()
	client := harness.NewClient(m.t, sidecar, append(options, kgo.ShareGroup(m.group), kgo.ConsumeTopics(m.topic))...)
	for seen, ctx := 0, harness.Context(m.t); seen < records+2; {
		for _, r := range client.PollFetches(ctx).Records() {
			seen++
			switch {
			case r.Offset == 3:
				r.Ack(kgo.AckReject)
			case r.Offset == 7, r.Offset == 9 && r.DeliveryCount() == 1:
				r.Ack(kgo.AckRelease)
			default:
				r.Ack(kgo.AckAccept)
			}
		}
		if err := cmp.Or(client.FlushAcks(ctx), ctx.Err()); err != nil {
			m.t.Fatal(err)
		}
	}
}

func TestShareGroupsLeaveDeadLetters(t *testing.T) {
	t.Parallel()
	sidecar := harness.StartSidecar(t, shareSidecarCluster(t), harness.SidecarOptions{Rule: keepsShareLetters})

	t.Run("each end of a delivery", func(t *testing.T) {
		t.Parallel()
		m := twiceOnly(t, 6)
		m.through(sidecar)
		m.acquire(6, "0-5")
		m.acknowledge(0, 0, kgo.AckReject)
		m.acknowledge(1, 5, kgo.AckRelease)
		m.acquire(6, "1-5x2")
		m.acknowledge(1, 1, kgo.AckAccept)
		m.acknowledge(2, 2, kgo.AckRelease)
		m.acknowledge(3, 3, kgo.AckReject)
		harness.Eventually(t, "the lock of offset 4 to time out", func() bool {
			m.acknowledge(5, 5, kgo.AckRenew)
			return len(sidecar.LogLines("gave up", m.topic, "offset=4")) > 0
		})
		m.acknowledge(5, 5, kgo.AckAccept)
		m.awaitLetters(sidecar, "job-0@0x1", "job-2@2x2", "job-3@3x2", "job-4@4x2")

		again := harness.CreateTopic(t, m.cluster, 1)
		harness.MustWeir(t, "dlq", "replay", "--yes", "--topic", m.topic, "--to-topic", again, "--admin", sidecar.Admin)
		harness.CheckOnce(t, harness.WaitRecords(t, m.cluster, again, 4), []string{"job-0", "job-2", "job-3", "job-4"})
	})

	t.Run("franz-go", func(t *testing.T) {
		t.Parallel()
		m := twiceOnly(t, 50)
		m.leave()
		m.failOnSome(sidecar, 50)
		m.awaitLetters(sidecar, "job-3@3x1", "job-7@7x2")
	})
}

func TestShareRecordThatKillsItsPodsIsOneDeadLetter(t *testing.T) {
	t.Parallel()
	options := harness.SidecarOptions{Rule: keepsShareLetters, Config: "store: {redis: '" + harness.StartRedis(t).URL + "', namespace: jobs}"}
	m := twiceOnly(t, 1)
	for _, delivery := range []string{"0-0", "0-0x2"} {
		pod := harness.StartSidecar(t, m.cluster, options)
		m.through(pod)
		m.acquire(1, delivery)
		pod.Kill()
	}
	survivor := harness.StartSidecar(t, m.cluster, options)
	survivor.WaitLog("gave up")
	m.awaitLetters(survivor, "job-0@0x2")
}

func TestShareGroupGoesOnWhileTheStoreIsAway(t *testing.T) {
	t.Parallel()
	redis := harness.StartRedis(t)
	m := twiceOnly(t, 3)
	sidecar := harness.StartSidecar(t, m.cluster, harness.SidecarOptions{Rule: keepsShareLetters, Config: "store: {redis: '" + redis.URL + "', namespace: jobs}"})
	m.through(sidecar)
	m.acquire(3, "0-2")
	redis.Pause()
	m.acknowledge(0, 0, kgo.AckReject)
	m.acknowledge(1, 2, kgo.AckRelease)
	m.acquire(3, "1-2x2")
	m.acknowledge(1, 1, kgo.AckAccept)
	m.acknowledge(2, 2, kgo.AckRelease)
	redis.Resume()
	m.awaitLetters(sidecar, "job-0@0x1", "job-2@2x2")
}

func TestShareGroupsRetryLaterOrOnlyAlert(t *testing.T) {
	t.Parallel()
	m := twiceOnly(t, 2)
	retries := harness.CreateTopic(t, m.cluster, 1)
	sidecar := harness.StartSidecar(t, m.cluster, harness.SidecarOptions{Rule: "consumer: {groups: ['*'], retry: {after: [1s], topic: " + retries + "}}"})
	m.through(sidecar)
	m.acquire(2, "0-1")
	m.acknowledge(0, 0, kgo.AckReject)
	harness.CheckOnce(t, harness.WaitRecords(t, m.cluster, retries, 1), []string{"job-0"})

	alerted := twiceOnly(t, 1)
	sidecar = harness.StartSidecar(t, m.cluster, harness.SidecarOptions{Rule: "consumer: {groups: ['*']}"})
	alerted.through(sidecar)
	alerted.acquire(1, "0-0")
	alerted.acknowledge(0, 0, kgo.AckRelease)
	alerted.acquire(1, "0-0x2")
	if line := sidecar.WaitLog("is on its last delivery"); !strings.Contains(line, alerted.group) || sidecar.Pending() != 0 {
		t.Errorf("%s, with %d records in the store", line, sidecar.Pending())
	}
}

// ann may read as the group and not see its settings, so the rule's max_deliveries stands in for the limit.
func TestShareGroupOfAClientThatActsAsItself(t *testing.T) {
	t.Parallel()
	s := startACLScene(t, "offsets.topic.num.partitions=1", "group.share.delivery.count.limit=2")
	m := &shareMember{t: t, group: "mailers", topic: s.topic}
	ctx, admin := harness.Context(t), harness.NewClient(t, s.cluster)
	_, err := s.admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:ann").AllowHosts("*").Groups(m.group).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpRead))
	_, alterErr := admin.Request(ctx, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: 32, ResourceName: m.group, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}}})
	if err := cmp.Or(err, alterErr, admin.ProduceSync(ctx, harness.Records(s.topic, harness.Numbered("job", 10)...)...).FirstErr()); err != nil {
		t.Fatal(err)
	}
	sidecar := s.sidecar(harness.SidecarOptions{Upstream: asClient, Rule: "consumer: {groups: [mailers], max_deliveries: 2, on_poison: dead_letter}"})
	m.failOnSome(sidecar, 10, loginOf("ann", "PLAIN").Options()...)
	m.awaitLetters(sidecar, "job-3@3x1", "job-7@7x2")
	sidecar.WaitLog("max_deliveries stands in")
}

func TestShareGroupGoesOnWhileTheStoreIsFull(t *testing.T) {
	t.Parallel()
	m := twiceOnly(t, 1)
	sidecar := harness.StartSidecar(t, m.cluster, harness.SidecarOptions{Rule: keepsShareLetters, Config: "store: {max_bytes: 1MiB}"})
	for range 2 { // poison records may use half of the store, which is one of these
		harness.Dial(t, m.cluster.Brokers[0].Addr).Produce(m.topic, 0, harness.PlainBatch(strings.Repeat("x", 300<<10)))
	}
	m.through(sidecar)
	m.acquire(3, "0-2")
	m.acknowledge(1, 1, kgo.AckReject)
	sidecar.WaitLog("gave up", "offset=1")
	m.acknowledge(2, 2, kgo.AckReject)
	m.acknowledge(0, 0, kgo.AckAccept)
	sidecar.WaitLog("cannot store the copies", "full")
	sidecar.DLQ("purge", "--yes", "--topic", m.topic)
	sidecar.WaitLog("gave up", "offset=2")
}

package e2e

import (
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// beginFetch opens a session, and leaves a fetch waiting that has asked for up to 100 records.
func (m *shareMember) beginFetch() {
	m.t.Helper()
	m.acquireNothing()
	m.sendFetch()
}

func (m *shareMember) sendFetch() {
	m.conn.Send(&kmsg.ShareFetchRequest{
		Version: 2, GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.epoch,
		MaxWaitMillis: 60_000, MinBytes: 1, MaxBytes: 50 << 20, MaxRecords: 100, BatchSize: 100,
	})
}

// A delivery that no member can have seen must not count: enough of them would give a record up.
func TestShareDeliveryCountsOnlyIfItCanHaveArrived(t *testing.T) {
	t.Parallel()
	metrics := harness.FreeAddr(t)
	cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{
		Set: []string{"offsets.topic.num.partitions=1"}, Args: func(int32) []string { return []string{"--metrics", metrics} },
	})
	sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{Rule: "consumer: {groups: ['watched'], on_poison: dead_letter}"})
	sidecar.Args = append(sidecar.Args, "--log-level", "debug")
	sidecar.Restart()
	join := func(t *testing.T, group string) *shareMember {
		m := joinShareGroup(t, cluster, group, harness.CreateTopic(t, cluster, 1), fromEarliest)
		m.moveTo(1)
		return m
	}
	// Only once the broker has ended the member's session is it sure that the member has had its chance.
	next := func(m *shareMember, want string) {
		m.t.Helper()
		harness.Eventually(m.t, "the session's end", func() bool { return harness.Scrape(m.t, metrics).Sum("weir_broker_share_sessions") == 0 })
		other := m.another("second")
		other.acquire(100, want)
		_ = other.conn.Close()
	}

	for _, group := range []string{"direct", "spliced", "watched"} {
		t.Run("a member dies while its fetch waits, "+group, func(t *testing.T) {
			m := join(t, group)
			if group != "direct" {
				m.through(sidecar)
			}
			m.beginFetch()
			_ = m.conn.Close()
			if group != "direct" {
				sidecar.WaitLog("left while its fetch waited", m.conn.LocalAddr().String())
			}
			m.write(2)
			next(m, "0-1")
		})
	}

	t.Run("a connection ends inside the response", func(t *testing.T) {
		m := join(t, "cut")
		m.acquireNothing()
		writer := harness.Dial(t, cluster.Brokers[0].Addr)
		for range 16 { // more than the sockets' buffers take
			writer.Produce(m.topic, 0, harness.PlainBatch(strings.Repeat("x", 1_000_000)))
		}
		m.sendFetch()
		if _, err := io.ReadFull(m.conn, make([]byte, 4)); err != nil {
			t.Fatal(err)
		}
		_ = m.conn.Close()
		next(m, "0-0")
	})

	t.Run("a member releases and closes while its fetch waits", func(t *testing.T) {
		m := join(t, "closing")
		m.write(2)
		m.acquire(100, "0-1")
		m.sendFetch()
		released := kmsg.ShareAcknowledgeRequestTopicPartition{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{LastOffset: 1, AcknowledgeTypes: []int8{2}}},
		}
		harness.Call[*kmsg.ShareAcknowledgeResponse](harness.Dial(t, cluster.Brokers[0].Addr), &kmsg.ShareAcknowledgeRequest{
			Version: 2, GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: -1,
			Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{released}}},
		})
		next(m, "0-1x2")
	})
}

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// shareMember is a member of a share group that sends one request at a time, about one partition.
type shareMember struct {
	t                *testing.T
	cluster          *harness.Cluster
	client           *kgo.Client
	group, topic, id string
	topicID          [16]byte
	partition        int32

	conn  *harness.Conn
	epoch int32
}

// joinShareGroup sets the group's settings, joins it, and opens no session yet.
func joinShareGroup(t *testing.T, cluster *harness.Cluster, group, topic string, settings ...string) *shareMember {
	t.Helper()
	if len(settings) > 0 {
		clusterRun(t, cluster, "group config %s %s", group, strings.Join(settings, " "))
		awaitGroupSettings(t, cluster, group)
	}
	m := &shareMember{t: t, cluster: cluster, client: harness.NewClient(t, cluster), group: group, topic: topic, id: "first"}
	m.join()
	return m
}

// awaitGroupSettings waits until every broker knows that the group has settings.
func awaitGroupSettings(t *testing.T, cluster *harness.Cluster, group string) {
	t.Helper()
	for _, b := range cluster.Brokers {
		conn := harness.Dial(t, b.Addr)
		harness.Eventually(t, "the group's settings", func() bool {
			listed := harness.Call[*kmsg.ListConfigResourcesResponse](conn, &kmsg.ListConfigResourcesRequest{Version: 1, ResourceTypes: []int8{32}})
			return strings.Contains(fmt.Sprint(listed.ConfigResources), group)
		})
	}
}

func (m *shareMember) join() {
	m.t.Helper()
	harness.Eventually(m.t, "an assignment", func() bool {
		request := kmsg.ShareGroupHeartbeatRequest{GroupID: m.group, MemberID: m.id, SubscribedTopicNames: []string{m.topic}}
		response, err := request.RequestWith(harness.Context(m.t), m.client)
		if err != nil || response.Assignment == nil || len(response.Assignment.TopicPartitions) == 0 {
			return false
		}
		m.topicID = response.Assignment.TopicPartitions[0].TopicID
		return true
	})
}

// leave leaves the group, and keeps the session open.
func (m *shareMember) leave() {
	m.t.Helper()
	request := kmsg.ShareGroupHeartbeatRequest{GroupID: m.group, MemberID: m.id, MemberEpoch: -1}
	if response, err := request.RequestWith(harness.Context(m.t), m.client); err != nil || response.ErrorCode != 0 {
		m.t.Fatal(response, err)
	}
}

// another returns a second member with a session of its own.
func (m *shareMember) another(id string) *shareMember {
	other := *m
	other.id, other.conn = id, nil
	return &other
}

// moveTo has the next fetch open a session on a broker.
func (m *shareMember) moveTo(broker int32) {
	m.conn, m.epoch = harness.Dial(m.t, m.cluster.Broker(broker).Addr), 0
}

func (m *shareMember) fetch(records int32) (p kmsg.ShareFetchResponseTopicPartition) {
	m.t.Helper()
	if m.conn == nil {
		m.moveTo(harness.Leader(m.t, m.cluster, m.topic, m.partition))
	}
	response := harness.Call[*kmsg.ShareFetchResponse](m.conn, &kmsg.ShareFetchRequest{
		Version: 2, GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.epoch,
		MaxWaitMillis: 50, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: records, BatchSize: records, ShareAcquireMode: 1,
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{{Partition: m.partition}}}},
	})
	if response.ErrorCode != 0 {
		return kmsg.ShareFetchResponseTopicPartition{ErrorCode: response.ErrorCode}
	}
	m.epoch++
	if len(response.Topics) > 0 {
		p = response.Topics[0].Partitions[0]
	}
	return p
}

// acquire fetches until it gets records, and demands these: "0-4 7-7x2" has five on their first delivery and one on its second.
func (m *shareMember) acquire(records int32, want string) {
	m.t.Helper()
	var got []string
	harness.Eventually(m.t, "records "+want, func() bool {
		for _, r := range m.fetch(records).AcquiredRecords {
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%d-%dx%d", r.FirstOffset, r.LastOffset, r.DeliveryCount), "x1"))
		}
		return got != nil
	})
	if strings.Join(got, " ") != want {
		m.t.Fatalf("member %s acquired %v, want %s", m.id, got, want)
	}
}

func (m *shareMember) acquireNothing() {
	m.t.Helper()
	if p := m.fetch(100); p.ErrorCode != 0 || len(p.AcquiredRecords) > 0 {
		m.t.Fatalf("member %s acquired %v with error %d, want nothing", m.id, p.AcquiredRecords, p.ErrorCode)
	}
}

func (m *shareMember) try(first, last int64, status kgo.AckStatus) error {
	m.t.Helper()
	batch := kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{FirstOffset: first, LastOffset: last, AcknowledgeTypes: []int8{int8(status)}}
	partition := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: m.partition}
	partition.AcknowledgementBatches = append(partition.AcknowledgementBatches, batch)
	response := harness.Call[*kmsg.ShareAcknowledgeResponse](m.conn, &kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: &m.group, MemberID: &m.id, ShareSessionEpoch: m.epoch, IsRenewAck: status == kgo.AckRenew,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{partition}}},
	})
	if response.ErrorCode != 0 {
		return kerr.ErrorForCode(response.ErrorCode)
	}
	m.epoch++
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}

func (m *shareMember) acknowledge(first, last int64, status kgo.AckStatus) {
	m.t.Helper()
	if err := m.try(first, last, status); err != nil {
		m.t.Fatalf("%v %d-%d: %v", status, first, last, err)
	}
}

// write adds one batch to the member's partition.
func (m *shareMember) write(records int) {
	m.t.Helper()
	harness.Retry(m.t, "a write", func() error {
		conn := harness.Dial(m.t, m.cluster.Broker(harness.Leader(m.t, m.cluster, m.topic, m.partition)).Addr)
		return kerr.ErrorForCode(conn.Produce(m.topic, m.partition, harness.PlainBatch(harness.Numbered("job", records)...)).ErrorCode)
	})
}

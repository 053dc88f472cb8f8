//go:build bench

package bench

import (
	"cmp"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// TestGrowthOfUsers has 200 clients authenticate one after another, by the users in the sidecar's file.
func TestGrowthOfUsers(t *testing.T) {
	measureGrowth(t, 1000, 1, func(t *testing.T, g *growth) {
		cluster, _ := brokerWithUsers(t, 1)
		users := tempFile(t, "users", numbered(g.size, "user-%d:"+identityPassword, "\n"))
		sidecar := startCappedSidecar(t, cluster, harness.SidecarOptions{Upstream: asClient, Config: "sasl: {users_file: '" + users + "'}"})
		harness.DialAs(t, sidecar.Addr, userName(0), identityPassword)
		harness.Eventually(t, "the hash is stored", func() bool { return sidecar.Metrics().Sum("weir_principals_saving") == 0 })
		g.cost("200 connections", func() {
			for range 200 {
				harness.DialAs(t, sidecar.Addr, userName(0), identityPassword)
			}
		}, sidecar.Process)
	})
}

// TestGrowthOfQuotas ends just below the limit of entities.
func TestGrowthOfQuotas(t *testing.T) {
	measureGrowth(t, 9900, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{})
		admin, broker := harness.NewAdmin(t, cluster), cluster.Broker(1)
		entries := make([]kadm.AlterClientQuotaEntry, g.size)
		for i := range entries {
			entries[i].Entity = kadm.ClientQuotaEntity{{Type: "user", Name: new(userName(i))}}
			entries[i].Ops = []kadm.AlterClientQuotaOp{{Key: "producer_byte_rate", Value: 1e6}}
		}
		g.cost("setting them in ten requests", func() {
			for part := range slices.Chunk(entries, g.size/10) {
				altered, err := admin.AlterClientQuotas(t.Context(), part)
				growthMust(t, err)
				growthMust(t, altered[len(part)-1].Err)
			}
		}, broker.Process)
		g.time("changing one", func() { harness.SetQuota(t, cluster, "user=user-0", "producer_byte_rate", 2e6) })
		g.time("listing them", func() {
			all, err := admin.DescribeClientQuotas(t.Context(), false, nil)
			if err != nil || len(all) != g.size {
				t.Fatalf("%d entities were listed: %v", len(all), err)
			}
		})
		g.time("a broker's start", broker.Restart)
	})
}

// TestGrowthOfShareMembers ends at the limits of a group's members and of a partition's locks. Each member has a session, and
// holds ten records. It then accepts every other one, which leaves the most ranges in flight.
func TestGrowthOfShareMembers(t *testing.T) {
	measureGrowth(t, 100, 1, func(t *testing.T, g *growth) {
		cluster := harness.StartBrokers(t, 1, harness.BrokerOptions{Set: []string{
			"group.share.max.size=1000", "group.share.partition.max.record.locks=10000",
		}})
		broker, topic, group := cluster.Broker(1), harness.CreateTopic(t, cluster, 1), "workers"
		harness.MustWeir(t, "group", "config", group, "share.auto.offset.reset=earliest", "--bootstrap", broker.Addr)
		harness.StartFlood(t, broker.Addr, 1, g.size, harness.ProduceRequest(topic, 0, -1, harness.PlainBatch(harness.Numbered("v", 10)...))).Finish(harness.Delivered)
		client, conn, members := harness.NewClient(t, cluster), harness.Dial(t, broker.Addr), harness.Numbered("member-", g.size)
		var topicID [16]byte
		g.cost("joining", func() {
			for _, member := range members {
				join := kmsg.ShareGroupHeartbeatRequest{GroupID: group, MemberID: member, SubscribedTopicNames: []string{topic}}
				joined, err := join.RequestWith(t.Context(), client)
				growthMust(t, err)
				growthMust(t, kerr.ErrorForCode(joined.ErrorCode))
				topicID = joined.Assignment.TopicPartitions[0].TopicID
			}
		}, broker.Process)
		fetch := func(member string, epoch, records int32, p kmsg.ShareFetchRequestTopicPartition) kmsg.ShareFetchResponseTopicPartition {
			response := harness.Call[*kmsg.ShareFetchResponse](conn, &kmsg.ShareFetchRequest{
				Version: 2, GroupID: &group, MemberID: &member, ShareSessionEpoch: epoch, MaxWaitMillis: 100 * records, MaxBytes: 1 << 20, MaxRecords: records,
				Topics: []kmsg.ShareFetchRequestTopic{{TopicID: topicID, Partitions: []kmsg.ShareFetchRequestTopicPartition{p}}},
			})
			if response.ErrorCode != 0 || len(response.Topics) == 0 {
				t.Fatalf("%s got %+v", member, response)
			}
			got := response.Topics[0].Partitions[0]
			growthMust(t, kerr.ErrorForCode(cmp.Or(got.ErrorCode, got.AcknowledgeErrorCode)))
			return got
		}
		firsts := map[string]int64{}
		g.cost("acquiring", func() {
			for _, member := range members {
				firsts[member] = fetch(member, 0, 10, kmsg.ShareFetchRequestTopicPartition{}).AcquiredRecords[0].FirstOffset
			}
		}, broker.Process)
		g.cost("accepting every other record", func() {
			for _, member := range members {
				var p kmsg.ShareFetchRequestTopicPartition
				for offset := firsts[member] + 1; offset < firsts[member]+10; offset += 2 {
					p.AcknowledgementBatches = append(p.AcknowledgementBatches,
						kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{FirstOffset: offset, LastOffset: offset, AcknowledgeTypes: []int8{1}})
				}
				fetch(member, 1, 0, p)
			}
		}, broker.Process)
	})
}

package formats

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// checkShareGroups sends each broker the requests that store something of a share group. Unless allowed, all must
// refuse them, since the first release could not load the result.
func checkShareGroups(t *testing.T, cluster *harness.Cluster, topic string, allowed bool) {
	t.Helper()
	group, member := "queue", "first"
	setting := kmsg.IncrementalAlterConfigsRequestResource{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "share.auto.offset.reset", Value: new("earliest")}},
	}
	start := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: topic, Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{}}}
	for _, b := range cluster.Brokers {
		conn := harness.Dial(t, b.Addr)
		check := func(what string, refusal *kerr.Error, send func() int16) {
			t.Helper()
			if allowed { // a broker may hear of the new format a moment later
				harness.Eventually(t, what, func() bool { return send() != refusal.Code })
			} else if err := kerr.ErrorForCode(send()); !errors.Is(err, refusal) {
				t.Errorf("before the upgrade, %s on broker %d got %v, want %v", what, b.ID, err, refusal)
			}
		}
		check("a group's setting", kerr.InvalidRequest, func() int16 {
			request := &kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{setting}}
			return harness.Call[*kmsg.IncrementalAlterConfigsResponse](conn, request).Resources[0].ErrorCode
		})
		check("a share group's reset", kerr.UnsupportedVersion, func() int16 {
			request := &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{start}}
			return harness.Call[*kmsg.AlterShareGroupOffsetsResponse](conn, request).ErrorCode
		})
		check("a share group's heartbeat", kerr.UnsupportedVersion, func() int16 {
			request := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: group, MemberID: member, SubscribedTopicNames: []string{topic}}
			return harness.Call[*kmsg.ShareGroupHeartbeatResponse](conn, request).ErrorCode
		})
		check("a share fetch", kerr.UnsupportedVersion, func() int16 {
			return harness.Call[*kmsg.ShareFetchResponse](conn, &kmsg.ShareFetchRequest{Version: 2, GroupID: &group, MemberID: &member}).ErrorCode
		})
	}
}

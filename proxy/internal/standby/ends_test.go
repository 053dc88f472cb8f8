package standby

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

func TestEveryKindOfGroupThatCommitsIsMovedBackToTheEnd(t *testing.T) {
	for _, protocol := range []string{"", "consumer", "streams"} {
		t.Run(protocol, func(t *testing.T) {
			fake := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"))
			defer fake.Close()
			fake.ControlKey(kmsg.ListGroups.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				resp := req.ResponseKind().(*kmsg.ListGroupsResponse)
				resp.Groups = []kmsg.ListGroupsResponseGroup{{Group: "ledger", ProtocolType: protocol}}
				return resp, nil, true
			})
			cluster, err := upstream.New(upstream.Options{Seeds: fake.ListenAddrs()})
			if err != nil {
				t.Fatal(err)
			}
			defer cluster.Close()
			if _, err := cluster.Metadata(t.Context(), &kmsg.MetadataRequest{}); err != nil {
				t.Fatal(err)
			}
			orders, _ := cluster.Topic("orders")
			ahead := kmsg.NewPtrOffsetCommitRequest()
			ahead.Group = "ledger"
			ahead.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: orders.Name, TopicID: orders.ID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: 7}}}}
			if _, err := cluster.RequestCoordinator(t.Context(), ahead.Group, ahead); err != nil {
				t.Fatal(err)
			}

			if err := (&Decision{SameOffsets: true}).findEnds(t.Context(), cluster); err != nil {
				t.Fatal(err)
			}
			if offsets, err := cluster.GroupOffsets(t.Context(), ahead.Group); err != nil || len(offsets) != 1 || offsets[0].Offset != 0 {
				t.Errorf("the group has %+v (%v), and the partition ends at 0", offsets, err)
			}
		})
	}
}

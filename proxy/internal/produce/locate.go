package produce

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
)

var errBrokersDisagree = errors.New("the brokers do not agree yet on whether the topic has been made again")

// Locate asks nobody while the partition is remembered to exist, as it is throughout an outage.
func (h *host) Locate(done func(delivery.Presence)) {
	h.background(h.untilSwitch(func(ctx context.Context) func() {
		presence := delivery.MayExist
		if _, known := h.topicFor(nil); !known && h.cluster().Health() == nil && !h.owedByOtherCluster() {
			views := askEveryBroker(ctx, h.cluster(), h.partition.Topic)
			presence = presenceIn(views, h.cluster().ID(), h.partition)
		}
		return func() { done(presence) }
	}))
}

// askEveryBroker returns each broker's own view of a topic, by broker ID. One that does not respond is left out.
func askEveryBroker(ctx context.Context, cluster *upstream.Cluster, topic string) map[int32]*kmsg.MetadataResponse {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	views := map[int32]*kmsg.MetadataResponse{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, b := range cluster.Brokers() {
		asking.Go(func() {
			req := kmsg.NewPtrMetadataRequest()
			req.AllowAutoTopicCreation = false
			req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
			resp, err := cluster.Request(ctx, b.ID, req)
			if err != nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			views[b.ID] = resp.(*kmsg.MetadataResponse)
		})
	}
	asking.Wait()
	return views
}

// presenceIn calls a partition gone only if all views agree, and every broker that any of them lists has given one.
// A single broker may lag, or be cut off from its controller.
func presenceIn(views map[int32]*kmsg.MetadataResponse, clusterID string, p store.Partition) delivery.Presence {
	silent := func(b kmsg.MetadataResponseBroker) bool { return views[b.NodeID] == nil }
	var agreed *kmsg.MetadataResponseTopic
	for _, view := range views {
		foreign := view.ClusterID != nil && *view.ClusterID != clusterID
		if foreign || len(view.Topics) != 1 || len(view.Brokers) == 0 || slices.ContainsFunc(view.Brokers, silent) {
			return delivery.MayExist
		}
		t := &view.Topics[0]
		if agreed != nil && (t.ErrorCode != agreed.ErrorCode || t.TopicID != agreed.TopicID || len(t.Partitions) != len(agreed.Partitions)) {
			return delivery.MayExist
		}
		agreed = t
	}
	switch {
	case agreed == nil:
	case agreed.ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return delivery.TopicGone
	case agreed.ErrorCode == 0 && len(agreed.Partitions) > 0 && len(agreed.Partitions) <= int(p.Index):
		return delivery.PartitionGone
	}
	return delivery.MayExist
}

// outlived reports whether most views show another topic than the one with this ID. One view is not enough: a broker
// that lags shows the topic's predecessor, and a batch in doubt would then be sent to its own topic as a new one.
func outlived(views map[int32]*kmsg.MetadataResponse, topicID [16]byte) bool {
	others := 0
	for _, view := range views {
		if len(view.Topics) == 1 && view.Topics[0].ErrorCode == 0 && view.Topics[0].TopicID != topicID {
			others++
		}
	}
	return 2*others > len(views)
}

package upstream

import (
	"context"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// MayWrite asks about a topic of a Metadata response that had IncludeTopicAuthorizedOperations. Some brokers do not tell
// there, but refuse a request for a partition that cannot exist. One that gives no verdict is taken to allow it.
func (c *Cluster) MayWrite(ctx context.Context, topic kmsg.MetadataResponseTopic) bool {
	if topic.AuthorizedOperations != operationsUntold {
		return topic.AuthorizedOperations&(1<<kmsg.ACLOperationWrite) != 0
	}
	noRecords := wire.BuildBatch(wire.BatchHeader{ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1}, nil)
	request := kmsg.NewPtrProduceRequest()
	request.Acks = 1
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: *topic.Topic, TopicID: topic.TopicID,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: noSuchPartition, Records: noRecords}},
	}}
	response, err := c.Request(ctx, AnyBroker, request)
	return err != nil || !slices.ContainsFunc(response.(*kmsg.ProduceResponse).Topics, func(t kmsg.ProduceResponseTopic) bool {
		return len(t.Partitions) > 0 && t.Partitions[0].ErrorCode == kerr.TopicAuthorizationFailed.Code
	})
}

// MayRead is MayWrite for reading.
func (c *Cluster) MayRead(ctx context.Context, topic kmsg.MetadataResponseTopic) bool {
	if topic.AuthorizedOperations != operationsUntold {
		return topic.AuthorizedOperations&(1<<kmsg.ACLOperationRead) != 0
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition = noSuchPartition
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: *topic.Topic, TopicID: topic.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response, err := c.Request(ctx, AnyBroker, request)
	return err != nil || !slices.ContainsFunc(response.(*kmsg.FetchResponse).Topics, func(t kmsg.FetchResponseTopic) bool {
		return len(t.Partitions) > 0 && t.Partitions[0].ErrorCode == kerr.TopicAuthorizationFailed.Code
	})
}

const (
	operationsUntold = math.MinInt32
	noSuchPartition  = math.MaxInt32
)

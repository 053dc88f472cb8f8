package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
)

// OffsetForLeaderEpoch, versions 2 to 4. Consumers use it to notice truncation; followers learn of it from Fetch.

func (s *Server) offsetForLeaderEpoch(c *call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range req.Topics {
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		var denied int16
		if !c.may(opClusterAction, onCluster) {
			denied = c.denied(opDescribe, onTopic(topic.Topic))
		}
		for _, asked := range topic.Partitions {
			answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{ErrorCode: denied, Partition: asked.Partition, LeaderEpoch: -1, EndOffset: -1}
			if denied == 0 {
				var err error
				name := replica.TopicPartition{Topic: topic.Topic, Partition: asked.Partition}
				answer.LeaderEpoch, answer.EndOffset, err = s.replicas.EndOfEpoch(name, asked.CurrentLeaderEpoch, asked.LeaderEpoch)
				answer.ErrorCode = replica.Code(err)
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}

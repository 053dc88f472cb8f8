package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/replica"
)

// OffsetForLeaderEpoch, versions 2 to 4. Consumers use it to notice truncation; followers learn of it from Fetch.

func (s *Server) offsetForLeaderEpoch(_ *call, req *kmsg.OffsetForLeaderEpochRequest) kmsg.Response {
	resp := kmsg.NewPtrOffsetForLeaderEpochResponse()
	for _, topic := range req.Topics {
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: topic.Topic}
		for _, asked := range topic.Partitions {
			name := replica.TopicPartition{Topic: topic.Topic, Partition: asked.Partition}
			epoch, end, err := s.replicas.EndOfEpoch(name, asked.CurrentLeaderEpoch, asked.LeaderEpoch)
			answers.Partitions = append(answers.Partitions, kmsg.OffsetForLeaderEpochResponseTopicPartition{
				ErrorCode: replica.Code(err), Partition: asked.Partition, LeaderEpoch: epoch, EndOffset: end,
			})
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return resp
}

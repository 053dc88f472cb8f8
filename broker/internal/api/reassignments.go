package api

// AlterPartitionReassignments, v0-1, and ListPartitionReassignments, v0.

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

func (s *Server) alterPartitionReassignments(c *call, req *kmsg.AlterPartitionAssignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrAlterPartitionAssignmentsResponse()
	keepFactor := req.Version >= 1 && !req.AllowReplicationFactorChange
	resp.AllowReplicationFactorChange = !keepFactor
	denial := c.refusal(opAlter, onCluster)
	resp.ErrorCode, resp.ErrorMessage = denial.Wire()
	img := s.controller.Image()
	var batch adminBatch[decide.Move]
	for _, t := range req.Topics {
		results := make([]kmsg.AlterPartitionAssignmentsResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic, Partitions: results})
		id, refusal := topicID(img, t.Topic)
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			batch.add(decide.Move{Partition: meta.PartitionID{Topic: id, Index: p.Partition}, Target: p.Replicas, KeepFactor: keepFactor}, cmp.Or(denial, refusal),
				func(err *meta.Error) { results[i].ErrorCode, results[i].ErrorMessage = err.Wire() })
		}
	}
	batch.send(c, req.TimeoutMillis, &decide.Command{Move: batch.items})
	return resp
}

func topicID(img *meta.Image, name string) (meta.UUID, *meta.Error) {
	if t := img.Topics[name]; t != nil {
		return t.ID, nil
	}
	return meta.UUID{}, noSuchTopic(name)
}

func (s *Server) listPartitionReassignments(c *call, req *kmsg.ListPartitionReassignmentsRequest) kmsg.Response {
	resp := kmsg.NewPtrListPartitionReassignmentsResponse()
	resp.ErrorCode, resp.ErrorMessage = c.refusal(opDescribe, onCluster).Wire()
	if resp.ErrorCode != 0 {
		return resp
	}
	asked := map[string][]int32{}
	for _, t := range req.Topics {
		asked[t.Topic] = append(asked[t.Topic], t.Partitions...)
	}
	for _, t := range s.controller.Image().SortedTopics() {
		result, indexes := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Name}, asked[t.Name]
		slices.Sort(indexes)
		for index, p := range t.Partitions {
			if _, wanted := slices.BinarySearch(indexes, int32(index)); p.Target != nil && (wanted || req.Topics == nil) {
				result.Partitions = append(result.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: int32(index), Replicas: slices.Concat(p.Target, p.Removing()), AddingReplicas: p.Adding, RemovingReplicas: p.Removing(),
				})
			}
		}
		if len(result.Partitions) > 0 {
			resp.Topics = append(resp.Topics, result)
		}
	}
	return resp
}

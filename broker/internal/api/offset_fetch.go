package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// OffsetFetch, versions 1 to 10. From version 8 it takes a list of groups, and from version 10 topic IDs.

func (s *Server) offsetFetch(c *call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < 8 {
		return s.offsetFetchOfOneGroup(c, req)
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	for _, g := range req.Groups {
		resp.Groups = append(resp.Groups, s.visibleOffsets(c, req, g))
	}
	return resp
}

// visibleOffsets refuses a topic that the caller names and may not see, and leaves out one that it did not name.
func (s *Server) visibleOffsets(c *call, req *kmsg.OffsetFetchRequest, asked kmsg.OffsetFetchRequestGroup) kmsg.OffsetFetchResponseGroup {
	if code := c.denied(opDescribe, onGroup(asked.Group)); code != 0 {
		return kmsg.OffsetFetchResponseGroup{Group: asked.Group, ErrorCode: code}
	}
	fetched := s.groups.FetchOffsets(c.ctx, asked, req.Version >= 10, req.RequireStable)
	if asked.Topics == nil {
		fetched.Topics = slices.DeleteFunc(fetched.Topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !c.may(opDescribe, onTopic(t.Topic)) })
		return fetched
	}
	for _, t := range fetched.Topics {
		if t.Topic == "" && req.Version >= 10 { // its ID is unknown
			continue
		}
		if code := c.denied(opDescribe, onTopic(t.Topic)); code != 0 {
			for i, p := range t.Partitions {
				t.Partitions[i] = kmsg.OffsetFetchResponseGroupTopicPartition{Partition: p.Partition, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: code}
			}
		}
	}
	return fetched
}

func (s *Server) offsetFetchOfOneGroup(c *call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = req.Group
	if req.Topics != nil || req.Version < 2 { // nil asks for every topic
		asked.Topics = make([]kmsg.OffsetFetchRequestGroupTopic, len(req.Topics))
	}
	for i, t := range req.Topics {
		asked.Topics[i] = kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions}
	}
	fetched := s.visibleOffsets(c, req, asked)

	resp := &kmsg.OffsetFetchResponse{ErrorCode: fetched.ErrorCode}
	for _, t := range fetched.Topics {
		topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	if req.Version < 2 && resp.ErrorCode != 0 { // only partitions can carry an error
		for _, t := range req.Topics {
			topic := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				topic.Partitions = append(topic.Partitions, kmsg.OffsetFetchResponseTopicPartition{Partition: p, Offset: -1, Metadata: new(""), ErrorCode: resp.ErrorCode})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
	return resp
}

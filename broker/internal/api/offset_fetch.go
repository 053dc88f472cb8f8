package api

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetFetch, versions 1 to 10. From version 8 it takes a list of groups, and from version 10 topic IDs.

func (s *Server) offsetFetch(c *call, req *kmsg.OffsetFetchRequest) kmsg.Response {
	if req.Version < 8 {
		return s.offsetFetchOfOneGroup(c, req)
	}
	resp := kmsg.NewPtrOffsetFetchResponse()
	for _, g := range req.Groups {
		resp.Groups = append(resp.Groups, s.groups.FetchOffsets(c.ctx, g, req.Version >= 10, req.RequireStable))
	}
	return resp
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
	fetched := s.groups.FetchOffsets(c.ctx, asked, false, req.RequireStable)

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

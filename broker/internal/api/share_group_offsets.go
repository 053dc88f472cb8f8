package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeShareGroupOffsets, versions 0 and 1; AlterShareGroupOffsets and DeleteShareGroupOffsets, version 0.

func (s *Server) describeShareGroupOffsets(c *call, req *kmsg.DescribeShareGroupOffsetsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeShareGroupOffsetsResponse()
	groups, _ := distinct(req.Groups, func(g kmsg.DescribeShareGroupOffsetsRequestGroup) string { return g.GroupID })
	for _, asked := range groups {
		described := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked.GroupID, ErrorCode: c.denied(opDescribe, onGroup(asked.GroupID))}
		switch {
		case described.ErrorCode != 0:
		case asked.Topics != nil:
			described = s.groups.DescribeShareOffsets(c.ctx, asked, func(topic string) int16 { return c.denied(opDescribe, onTopic(topic)) })
		default:
			described = s.groups.DescribeShareOffsets(c.ctx, asked, func(string) int16 { return 0 })
			described.Topics = slices.DeleteFunc(described.Topics, func(t kmsg.DescribeShareGroupOffsetsResponseGroupTopic) bool {
				return !c.may(opDescribe, onTopic(t.Topic))
			})
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (s *Server) alterShareGroupOffsets(c *call, req *kmsg.AlterShareGroupOffsetsRequest) kmsg.Response {
	if refusal := c.refuseShareGroup(opRead, req.GroupID); refusal != nil {
		return &kmsg.AlterShareGroupOffsetsResponse{ErrorCode: refusal.Code, ErrorMessage: &refusal.Message}
	}
	return s.groups.AlterShareOffsets(c.ctx, req, c.deniedReading)
}

func (s *Server) deleteShareGroupOffsets(c *call, req *kmsg.DeleteShareGroupOffsetsRequest) kmsg.Response {
	if refusal := c.refuseShareGroup(opDelete, req.GroupID); refusal != nil {
		return &kmsg.DeleteShareGroupOffsetsResponse{ErrorCode: refusal.Code, ErrorMessage: &refusal.Message}
	}
	return s.groups.DeleteShareOffsets(c.ctx, req, c.deniedReading)
}

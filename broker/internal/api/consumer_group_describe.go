package api

import "github.com/twmb/franz-go/pkg/kmsg"

// ConsumerGroupDescribe, versions 0 and 1. No group is ever Assigning: its target is computed with its epoch.

func (s *Server) consumerGroupDescribe(c *call, req *kmsg.ConsumerGroupDescribeRequest) kmsg.Response {
	resp := kmsg.NewPtrConsumerGroupDescribeResponse()
	for _, id := range req.Groups {
		described := s.groups.DescribeConsumer(c.ctx, id)
		if req.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

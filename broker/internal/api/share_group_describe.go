package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ShareGroupDescribe, version 1.

func (s *Server) shareGroupDescribe(c *call, req *kmsg.ShareGroupDescribeRequest) kmsg.Response {
	resp := kmsg.NewPtrShareGroupDescribeResponse()
	for _, id := range req.GroupIDs {
		described := kmsg.NewShareGroupDescribeResponseGroup()
		described.GroupID = id
		described.ErrorCode = c.denied(opDescribe, onGroup(id))
		if described.ErrorCode == 0 {
			if found := s.groups.DescribeShare(c.ctx, id); c.seesShareAssignments(found) {
				described = found
			} else {
				described.ErrorCode = kerr.TopicAuthorizationFailed.Code
			}
		}
		if req.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = c.operations(onGroup(id))
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

func (c *call) seesShareAssignments(group kmsg.ShareGroupDescribeResponseGroup) bool {
	for _, m := range group.Members {
		for _, t := range m.Assignment.TopicPartitions {
			if !c.may(opDescribe, onTopic(t.Topic)) {
				return false
			}
		}
	}
	return true
}

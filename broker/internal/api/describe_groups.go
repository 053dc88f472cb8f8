package api

import "github.com/twmb/franz-go/pkg/kmsg"

// DescribeGroups, versions 0 to 6. Before version 6 a group that is missing, or not classic, is Dead and no error.

// groupOperations is the set of all that can be done to a group.
const groupOperations = 1<<kmsg.ACLOperationRead | 1<<kmsg.ACLOperationDelete | 1<<kmsg.ACLOperationDescribe |
	1<<kmsg.ACLOperationDescribeConfigs | 1<<kmsg.ACLOperationAlterConfigs

func (s *Server) describeGroups(c *call, req *kmsg.DescribeGroupsRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeGroupsResponse()
	for _, id := range req.Groups {
		described := s.groups.Describe(c.ctx, id, req.Version)
		if req.IncludeAuthorizedOperations && described.ErrorCode == 0 {
			described.AuthorizedOperations = groupOperations
		}
		resp.Groups = append(resp.Groups, described)
	}
	return resp
}

package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListGroups, versions 0 to 5. Each broker lists the groups that it coordinates.

func (s *Server) listGroups(c *call, req *kmsg.ListGroupsRequest) kmsg.Response {
	resp := s.groups.List(c.ctx, req)
	if !c.may(opDescribe, onCluster) {
		resp.Groups = slices.DeleteFunc(resp.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !c.may(opDescribe, onGroup(g.Group)) })
	}
	return resp
}

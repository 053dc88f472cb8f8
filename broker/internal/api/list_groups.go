package api

import "github.com/twmb/franz-go/pkg/kmsg"

// ListGroups, versions 0 to 5. Each broker lists the groups that it coordinates.

func (s *Server) listGroups(c *call, req *kmsg.ListGroupsRequest) kmsg.Response {
	return s.groups.List(c.ctx, req)
}

package api

import "github.com/twmb/franz-go/pkg/kmsg"

// DeleteGroups, versions 0 to 2. A group that is named twice is answered once.

func (s *Server) deleteGroups(c *call, req *kmsg.DeleteGroupsRequest) kmsg.Response {
	resp, seen := kmsg.NewPtrDeleteGroupsResponse(), map[string]bool{}
	for _, id := range req.Groups {
		if seen[id] {
			continue
		}
		seen[id] = true
		code := c.denied(opDelete, onGroup(id))
		if code == 0 {
			code = s.groups.Delete(c.ctx, id)
		}
		resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id, ErrorCode: code})
	}
	return resp
}

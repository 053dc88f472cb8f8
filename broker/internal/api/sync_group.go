package api

import "github.com/twmb/franz-go/pkg/kmsg"

// SyncGroup, versions 0 to 5.

func (s *Server) syncGroup(c *call, req *kmsg.SyncGroupRequest) kmsg.Response {
	if code := c.denied(opRead, onGroup(req.Group)); code != 0 {
		return &kmsg.SyncGroupResponse{ErrorCode: code}
	}
	return s.groups.Sync(c.ctx, req)
}

package api

import "github.com/twmb/franz-go/pkg/kmsg"

// SyncGroup, versions 0 to 5.

func (s *Server) syncGroup(c *call, req *kmsg.SyncGroupRequest) kmsg.Response {
	return s.groups.Sync(c.ctx, req)
}

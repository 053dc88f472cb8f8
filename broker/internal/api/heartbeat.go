package api

import "github.com/twmb/franz-go/pkg/kmsg"

// Heartbeat, versions 0 to 4.

func (s *Server) heartbeat(c *call, req *kmsg.HeartbeatRequest) kmsg.Response {
	return &kmsg.HeartbeatResponse{ErrorCode: s.groups.Heartbeat(c.ctx, req)}
}

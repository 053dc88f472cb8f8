package api

import "github.com/twmb/franz-go/pkg/kmsg"

// Heartbeat, versions 0 to 4.

func (s *Server) heartbeat(c *call, req *kmsg.HeartbeatRequest) kmsg.Response {
	if code := c.denied(opRead, onGroup(req.Group)); code != 0 {
		return &kmsg.HeartbeatResponse{ErrorCode: code}
	}
	return &kmsg.HeartbeatResponse{ErrorCode: s.groups.Heartbeat(c.ctx, req)}
}

package api

import "github.com/twmb/franz-go/pkg/kmsg"

// ConsumerGroupHeartbeat, versions 0 and 1. A regular expression is resolved within the heartbeat that brings it.

func (s *Server) consumerGroupHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	return s.groups.ConsumerHeartbeat(c.ctx, c.member(), req)
}

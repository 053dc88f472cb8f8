package api

import "github.com/twmb/franz-go/pkg/kmsg"

// ConsumerGroupHeartbeat, versions 0 and 1. A regular expression is resolved within the heartbeat that brings it.

func (s *Server) consumerGroupHeartbeat(c *call, req *kmsg.ConsumerGroupHeartbeatRequest) kmsg.Response {
	code := c.denied(opRead, onGroup(req.Group))
	for i := 0; code == 0 && i < len(req.SubscribedTopicNames); i++ {
		code = c.denied(opDescribe, onTopic(req.SubscribedTopicNames[i]))
	}
	if code != 0 {
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: code}
	}
	access := c.access(opDescribe)
	visible := func(topic string) bool { return s.controller.Image().Allows(access, onTopic(topic)) }
	return s.groups.ConsumerHeartbeat(c.ctx, c.member(), visible, req)
}

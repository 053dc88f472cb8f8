package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
)

// ShareGroupHeartbeat, version 1. A member gets its assignment with its first heartbeat.

func (s *Server) shareGroupHeartbeat(c *call, req *kmsg.ShareGroupHeartbeatRequest) kmsg.Response {
	refusal := c.refuseShareGroup(opRead, req.GroupID)
	for i := 0; refusal == nil && i < len(req.SubscribedTopicNames); i++ {
		refusal = c.refusal(opDescribe, onTopic(req.SubscribedTopicNames[i]))
	}
	if refusal != nil {
		resp := &kmsg.ShareGroupHeartbeatResponse{}
		resp.ErrorCode, resp.ErrorMessage = refusal.Wire()
		return resp
	}
	return s.groups.ShareHeartbeat(c.ctx, c.member(), req)
}

// refuseShareGroup refuses a caller without the permission, and every caller while a broker may lack share groups.
func (c *call) refuseShareGroup(op kmsg.ACLOperation, group string) *meta.Error {
	if err := c.conn.server.controller.Image().Require(meta.Format2, "share groups"); err != nil {
		return meta.Errorf(kerr.UnsupportedVersion, "%s", err.Message)
	}
	return c.refusal(op, onGroup(group))
}

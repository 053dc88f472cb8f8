package api

import "github.com/twmb/franz-go/pkg/kmsg"

// LeaveGroup, versions 0 to 5. Before version 3 it names one member, whose error is the response's.

func (s *Server) leaveGroup(c *call, req *kmsg.LeaveGroupRequest) kmsg.Response {
	if code := c.denied(opRead, onGroup(req.Group)); code != 0 {
		return &kmsg.LeaveGroupResponse{ErrorCode: code}
	}
	if req.Version >= 3 {
		return s.groups.Leave(c.ctx, req.Group, req.Members)
	}
	resp := s.groups.Leave(c.ctx, req.Group, []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}})
	if resp.ErrorCode == 0 {
		resp.ErrorCode = resp.Members[0].ErrorCode
	}
	return resp
}

package group

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func syncFailure(err *kerr.Error) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ErrorCode: err.Code}
}

// sync handles SyncGroup. It calls respond once: now, or when the leader's assignment arrives.
func (s *shard) sync(req *kmsg.SyncGroupRequest, respond func(*kmsg.SyncGroupResponse)) {
	switch g := s.groups[req.Group]; {
	case g == nil || g.share != nil || g.memberCount() == 0:
		respond(syncFailure(kerr.UnknownMemberID))
	case g.consumer != nil:
		respond(g.consumer.syncClassic(req))
	default:
		g.classic.sync(req, respond)
	}
}

// namesOtherProtocol reports whether a sync names a protocol, and not this one.
func namesOtherProtocol(req *kmsg.SyncGroupRequest, protocolType, protocol string) bool {
	return req.ProtocolType != nil && *req.ProtocolType != protocolType || req.Protocol != nil && *req.Protocol != protocol
}

func (c *classicGroup) sync(req *kmsg.SyncGroupRequest, respond func(*kmsg.SyncGroupResponse)) {
	m, err := c.authenticate(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
		respond(syncFailure(err))
		return
	case namesOtherProtocol(req, c.protocolType, c.protocol):
		respond(syncFailure(kerr.InconsistentGroupProtocol))
		return
	case c.state == statePreparing:
		respond(syncFailure(kerr.RebalanceInProgress))
		return
	}
	size := 0
	for _, a := range req.GroupAssignment {
		size += len(a.MemberAssignment)
	}
	if size > maxGroupBytes {
		respond(syncFailure(kerr.InvalidRequest))
		return
	}

	c.finishSync(m, syncFailure(kerr.RebalanceInProgress)) // an earlier request that the client has given up on
	m.respondToSync, m.owesSync = respond, false
	switch {
	case c.state == stateStable:
		c.finishSync(m, c.syncSuccess(m))
	case m.id == c.leader:
		for _, a := range req.GroupAssignment {
			if assignee := c.members[a.MemberID]; assignee != nil {
				assignee.assignment = bytes.Clone(a.MemberAssignment)
			}
		}
		c.enter(stateStable)
		c.save()
		c.rebalanced(c.id, typeClassic, c.generation, len(c.members))
		for _, each := range c.byArrival() {
			c.finishSync(each, c.syncSuccess(each))
		}
	}
}

func (c *classicGroup) syncSuccess(m *classicMember) *kmsg.SyncGroupResponse {
	return &kmsg.SyncGroupResponse{ProtocolType: new(c.protocolType), Protocol: new(c.protocol), MemberAssignment: m.assignment}
}

// heartbeat handles Heartbeat.
func (s *shard) heartbeat(req *kmsg.HeartbeatRequest) *kerr.Error {
	g := s.groups[req.Group]
	if g == nil || g.share != nil || g.memberCount() == 0 {
		return kerr.UnknownMemberID
	}
	if g.consumer != nil {
		return g.consumer.heartbeatClassic(req)
	}
	m, err := g.classic.authenticate(req.MemberID, req.InstanceID, req.Generation)
	if err != nil {
		return err
	}
	g.classic.renewSession(m)
	if g.classic.state == statePreparing {
		return kerr.RebalanceInProgress
	}
	return nil
}

// leave handles LeaveGroup, with one response for each member.
func (s *shard) leave(groupID string, leavers []kmsg.LeaveGroupRequestMember) []kmsg.LeaveGroupResponseMember {
	g := s.groups[groupID]
	responses := make([]kmsg.LeaveGroupResponseMember, len(leavers))
	changed := false
	for i, leaver := range leavers {
		err := kerr.UnknownMemberID
		switch {
		case g != nil && g.consumer != nil:
			err = g.consumer.removeLeaver(leaver)
		case g != nil && g.classic != nil:
			err = g.classic.removeLeaver(leaver)
		}
		changed = changed || err == nil
		responses[i] = kmsg.LeaveGroupResponseMember{MemberID: leaver.MemberID, InstanceID: leaver.InstanceID, ErrorCode: code(err)}
	}
	switch {
	case !changed:
	case g.consumer != nil:
		g.consumer.membersLeft()
	case g.classic.state != stateEmpty:
		g.classic.rebalance()
	}
	return responses
}

func (c *classicGroup) removeLeaver(leaver kmsg.LeaveGroupRequestMember) *kerr.Error {
	if _, ok := c.pendingMembers[leaver.MemberID]; ok {
		delete(c.pendingMembers, leaver.MemberID)
		return nil
	}
	m, err := identifyLeaver(c.members, c.byInstance, leaver)
	if err == nil {
		c.remove(m)
	}
	return err
}

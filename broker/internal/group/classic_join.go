package group

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func joinFailure(memberID string, err *kerr.Error) *kmsg.JoinGroupResponse {
	resp := kmsg.NewPtrJoinGroupResponse()
	resp.MemberID, resp.ErrorCode = memberID, err.Code
	return resp
}

// checkJoin refuses what is wrong with a join whatever the state of its group.
func checkJoin(limits *config, req *kmsg.JoinGroupRequest) *kerr.Error {
	longName := func(p kmsg.JoinGroupRequestProtocol) bool { return len(p.Name) > maxNameBytes }
	switch session := millis(req.SessionTimeoutMillis); {
	case !validGroupID(req.Group):
		return kerr.InvalidGroupID
	case session < limits.MinSessionTimeout || session > limits.MaxSessionTimeout:
		return kerr.InvalidSessionTimeout
	case len(req.Protocols) > maxProtocols || slices.ContainsFunc(req.Protocols, longName),
		max(len(req.MemberID), len(text(req.InstanceID)), len(req.ProtocolType)) > maxNameBytes:
		return kerr.InvalidRequest
	}
	return nil
}

// join handles JoinGroup. It calls respond once: now, or in the later event that ends the join phase.
func (s *shard) join(caller Caller, req *kmsg.JoinGroupRequest, respond func(*kmsg.JoinGroupResponse)) {
	g := s.groups[req.Group]
	switch {
	case g != nil && g.share != nil:
		respond(joinFailure(req.MemberID, kerr.InconsistentGroupProtocol))
	case g != nil && g.consumer != nil && len(g.consumer.members) > 0:
		respond(g.consumer.joinClassic(caller, req))
	case req.MemberID != "" && (g == nil || g.classic == nil):
		respond(joinFailure(req.MemberID, kerr.UnknownMemberID))
	case req.ProtocolType == "" || len(req.Protocols) == 0:
		respond(joinFailure(req.MemberID, kerr.InconsistentGroupProtocol))
	default:
		g = s.ensure(req.Group)
		if g.classic == nil {
			g.dropMembership()
			g.classic = newClassicGroup(g)
			g.classic.enter(stateEmpty)
			g.classic.save()
		}
		g.classic.join(caller, req, respond)
	}
}

func (c *classicGroup) join(caller Caller, req *kmsg.JoinGroupRequest, respond func(*kmsg.JoinGroupResponse)) {
	offered := copyProtocols(req.Protocols)
	instanceID := text(req.InstanceID)
	_, isPending := c.pendingMembers[req.MemberID]

	var m *classicMember
	if req.MemberID == "" {
		m = c.byInstance[instanceID]
	} else if !isPending || instanceID != "" {
		var err *kerr.Error
		m, err = identify(c.members, c.byInstance, req.MemberID, req.InstanceID)
		if err != nil {
			respond(joinFailure(req.MemberID, err))
			return
		}
	}
	if err := c.checkCanJoin(m, req.ProtocolType, offered); err != nil {
		delete(c.pendingMembers, req.MemberID)
		respond(joinFailure(req.MemberID, err))
		return
	}

	switch {
	case m == nil && req.MemberID == "" && instanceID == "" && req.Version >= 4:
		// The client must come back with its ID, so that one which keeps timing out leaves no members behind.
		if len(c.pendingMembers) >= c.config.MaxSize {
			respond(joinFailure("", kerr.GroupMaxSizeReached))
			return
		}
		id := c.newMemberID(caller, "")
		c.pendingMembers[id] = c.deadlineIn(millis(req.SessionTimeoutMillis))
		respond(joinFailure(id, kerr.MemberIDRequired))
	case m == nil:
		m = &classicMember{id: req.MemberID, instanceID: instanceID}
		if !isPending {
			m.id = c.newMemberID(caller, instanceID)
		}
		delete(c.pendingMembers, m.id)
		c.protocolType = req.ProtocolType
		c.add(m)
		c.awaitJoin(m, caller, req, offered, respond)
		if c.state == stateEmpty || !c.gatherUntil.IsZero() {
			c.gatherUntil = c.now().Add(c.config.InitialRebalanceDelay)
		}
		c.rebalance()
	case req.MemberID == "":
		c.restartStatic(m, caller, req, offered, respond)
	case m.protocols.equal(offered) && (c.state == stateCompleting || c.state == stateStable && m.id != c.leader):
		// The member missed its response. A leader that joins a stable group wants to assign afresh.
		c.renewSession(m)
		respond(c.joinSuccess(m))
	default:
		c.awaitJoin(m, caller, req, offered, respond)
		c.rebalance()
	}
}

// checkCanJoin checks that the group has room for a member (nil if it is new) and shares a protocol with it.
func (c *classicGroup) checkCanJoin(m *classicMember, protocolType string, offered protocols) *kerr.Error {
	others, held := len(c.members), protocols(nil)
	if m != nil {
		others, held = others-1, m.protocols
	}
	shared := func(p kmsg.JoinGroupRequestProtocol) bool {
		return c.support[p.Name] == others+min(held.index(p.Name)+1, 1)
	}
	switch {
	case m == nil && others >= c.config.MaxSize, c.metadataBytes-held.size()+offered.size() > maxGroupBytes:
		return kerr.GroupMaxSizeReached
	case len(c.members) > 0 && (protocolType != c.protocolType || !slices.ContainsFunc(offered, shared)):
		return kerr.InconsistentGroupProtocol
	}
	return nil
}

// newMemberID starts with the instance or client ID, as in Kafka: operators and some assignors rely on that.
func (s *shard) newMemberID(caller Caller, instanceID string) string {
	const maxPrefix = 1024
	prefix := cmp.Or(instanceID, caller.ClientID)
	return strings.ToValidUTF8(prefix[:min(len(prefix), maxPrefix)], "") + "-" + s.newID()
}

// rebalanceTimeoutOf allows for version 0, which has only one timeout.
func rebalanceTimeoutOf(req *kmsg.JoinGroupRequest) time.Duration {
	if req.RebalanceTimeoutMillis < 0 {
		return millis(req.SessionTimeoutMillis)
	}
	return millis(req.RebalanceTimeoutMillis)
}

// awaitJoin records what a member asks for and makes it wait for the end of the join phase.
func (c *classicGroup) awaitJoin(m *classicMember, caller Caller, req *kmsg.JoinGroupRequest, offered protocols, respond func(*kmsg.JoinGroupResponse)) {
	c.failWaiting(m, kerr.RebalanceInProgress) // an earlier request that the client has given up on
	c.count(m.protocols, -1)
	c.count(offered, +1)
	m.caller, m.protocols = caller, offered
	m.sessionTimeout, m.rebalanceTimeout = millis(req.SessionTimeoutMillis), rebalanceTimeoutOf(req)
	m.respondToJoin = respond
	c.joined++
}

// restartStatic hands a static member's place to its new process and fences the old one. A stable group goes on
// without a rebalance, unless the member now wants something that its assignment was not made for.
func (c *classicGroup) restartStatic(m *classicMember, caller Caller, req *kmsg.JoinGroupRequest, offered protocols, respond func(*kmsg.JoinGroupResponse)) {
	c.failWaiting(m, kerr.FencedInstanceID)
	oldID, oldMetadata := m.id, m.protocols.metadata(c.protocol)
	delete(c.members, oldID)
	m.id = c.newMemberID(caller, m.instanceID)
	c.members[m.id] = m
	if c.leader == oldID {
		c.leader = m.id
	}
	c.awaitJoin(m, caller, req, offered, respond)

	if c.state != stateStable || c.electProtocol() != c.protocol ||
		c.protocolType == consumerProtocolType && !sameTopics(oldMetadata, offered.metadata(c.protocol)) {
		c.rebalance()
		return
	}
	c.save()
	resp := c.joinSuccess(m)
	if m.id == c.leader {
		// A stable group would ignore a new assignment. An older client can be kept from making one only by
		// hiding that it leads.
		resp.SkipAssignment = req.Version >= 9
		if !resp.SkipAssignment {
			resp.LeaderID, resp.Members = oldID, nil
		}
	}
	c.finishJoin(m, resp)
}

// rebalance opens a join phase unless one is open, and ends it if there is nobody left to wait for.
func (c *classicGroup) rebalance() {
	if c.state != statePreparing {
		for _, m := range c.members {
			m.owesSync = false
			c.finishSync(m, syncFailure(kerr.RebalanceInProgress))
		}
		c.enter(statePreparing)
		c.phaseDeadline = c.deadlineIn(c.longestRebalanceTimeout())
	}
	gathering := !c.gatherUntil.IsZero() && !c.passed(c.gatherUntil) && len(c.members) > 0
	complete := c.joined == len(c.members) && len(c.pendingMembers) == 0 && !gathering
	if c.passed(c.phaseDeadline) || complete {
		c.endJoinPhase()
	}
}

func (c *classicGroup) longestRebalanceTimeout() (longest time.Duration) {
	for _, m := range c.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

// endJoinPhase starts the next generation. Static members that did not join keep their place until their sessions end.
func (c *classicGroup) endJoinPhase() {
	c.gatherUntil = time.Time{}
	for _, m := range c.byArrival() {
		if m.respondToJoin == nil && m.instanceID == "" {
			c.logEviction(m.id, "it did not rejoin within the rebalance timeout")
			c.remove(m)
		}
	}
	members := c.byArrival()
	if len(members) == 0 {
		c.generation++
		c.protocol, c.phaseDeadline = "", time.Time{}
		c.enter(stateEmpty)
		c.save()
		return
	}
	c.phaseDeadline = c.deadlineIn(c.longestRebalanceTimeout())
	if leader := c.members[c.leader]; leader == nil || leader.respondToJoin == nil {
		first := slices.IndexFunc(members, func(m *classicMember) bool { return m.respondToJoin != nil })
		if first < 0 {
			c.phaseDeadline = c.deadlineIn(max(c.longestRebalanceTimeout(), time.Second))
			return
		}
		c.leader = members[first].id
	}
	c.generation++
	c.protocol = c.electProtocol()
	c.enter(stateCompleting)
	for _, m := range members {
		m.assignment, m.owesSync = nil, true
		c.finishJoin(m, c.joinSuccess(m))
	}
}

// electProtocol lets each member vote for its favourite among the protocols that all of them offer.
func (c *classicGroup) electProtocol() (winner string) {
	votes := map[string]int{}
	for _, m := range c.byArrival() {
		for _, p := range m.protocols {
			if c.support[p.Name] == len(c.members) {
				votes[p.Name]++
				if votes[p.Name] > votes[winner] {
					winner = p.Name
				}
				break
			}
		}
	}
	return winner
}

func (c *classicGroup) joinSuccess(m *classicMember) *kmsg.JoinGroupResponse {
	resp := kmsg.NewPtrJoinGroupResponse()
	resp.Generation, resp.MemberID, resp.LeaderID = c.generation, m.id, c.leader
	resp.ProtocolType, resp.Protocol = new(c.protocolType), new(c.protocol)
	if m.id == c.leader {
		for _, each := range c.byArrival() {
			resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
				MemberID:         each.id,
				InstanceID:       optional(each.instanceID),
				ProtocolMetadata: each.protocols.metadata(c.protocol),
			})
		}
	}
	return resp
}

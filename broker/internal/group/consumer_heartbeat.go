package group

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	beatRequest  = kmsg.ConsumerGroupHeartbeatRequest
	beatResponse = kmsg.ConsumerGroupHeartbeatResponse
)

func beatFailure(err *kerr.Error, format string, args ...any) *beatResponse {
	return &beatResponse{ErrorCode: err.Code, ErrorMessage: new(fmt.Sprintf(format, args...))}
}

// checkBeat refuses what is wrong with a heartbeat whatever the state of its group.
func checkBeat(req *beatRequest) *beatResponse {
	blank := func(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }
	joining := req.MemberEpoch == epochJoining
	subscriptionBytes := 0
	for _, name := range req.SubscribedTopicNames {
		subscriptionBytes += len(name) + 1
	}
	problem := ""
	switch {
	case blank(&req.MemberID) && (req.Version >= 1 || req.MemberEpoch > 0 || req.MemberEpoch == epochLeaving):
		problem = "the member ID is empty"
	case blank(&req.Group):
		problem = "the group ID is empty"
	case blank(req.InstanceID):
		problem = "the instance ID is empty"
	case blank(req.RackID):
		problem = "the rack is empty"
	case max(len(req.Group), len(req.MemberID), len(text(req.InstanceID)), len(text(req.RackID))) > maxNameBytes:
		problem = fmt.Sprintf("an ID is longer than %d bytes", maxNameBytes)
	case subscriptionBytes > maxSubscriptionBytes:
		problem = fmt.Sprintf("the topic names take more than %d bytes", maxSubscriptionBytes)
	case joining && req.RebalanceTimeoutMillis == -1:
		problem = "a joining member must give its rebalance timeout"
	case joining && (req.Topics == nil || len(req.Topics) > 0):
		problem = "a joining member must give an empty list of partitions"
	case joining && req.SubscribedTopicNames == nil && req.SubscribedTopicRegex == nil:
		problem = "a joining member must give topic names or a regular expression"
	case req.MemberEpoch == epochAway && req.InstanceID == nil:
		problem = "only a member with an instance ID may leave for a while"
	case req.MemberEpoch < epochAway:
		problem = "the member epoch is below -2"
	}
	if problem != "" {
		return beatFailure(kerr.InvalidRequest, "%s", problem)
	}
	if req.ServerAssignor != nil && assignors[*req.ServerAssignor] == nil {
		return beatFailure(kerr.UnsupportedAssignor, "there is no assignor %.100q: use %s or %s", *req.ServerAssignor, assignorUniform, assignorRange)
	}
	pattern := text(req.SubscribedTopicRegex)
	if len(pattern) > maxPatternBytes {
		return beatFailure(kerr.InvalidRegularExpression, "the regular expression is longer than %d bytes", maxPatternBytes)
	}
	if pattern != "" {
		if _, err := compilePattern(pattern); err != nil {
			return beatFailure(kerr.InvalidRegularExpression, "the subscription is not valid RE2: %v", err)
		}
	}
	return nil
}

// consumerHeartbeat handles a ConsumerGroupHeartbeat that has passed checkBeat.
func (s *shard) consumerHeartbeat(caller Caller, visible func(topic string) bool, req *beatRequest) *beatResponse {
	g := s.groups[req.Group]
	if g != nil && g.share != nil {
		return beatFailure(kerr.GroupIDNotFound, "%s", *s.notFound(req.Group, typeConsumer))
	}
	if g == nil || g.consumer == nil {
		if req.MemberEpoch != epochJoining {
			return beatFailure(kerr.GroupIDNotFound, "there is no group %q that uses the consumer protocol", req.Group)
		}
		g = s.ensure(req.Group)
		if err := g.upgrade(); err != nil {
			return beatFailure(kerr.GroupIDNotFound, "group %q cannot move to the consumer protocol while it has members: %v", req.Group, err)
		}
	}
	return g.consumer.heartbeat(caller, visible, req)
}

func (c *consumerGroup) heartbeat(caller Caller, visible func(topic string) bool, req *beatRequest) *beatResponse {
	var (
		m     *consumerMember
		isNew bool
		err   *kerr.Error
	)
	if req.MemberEpoch == epochJoining {
		id := req.MemberID
		if id == "" {
			id = c.newID()
		}
		m, isNew, err = c.addMember(id, text(req.InstanceID), false)
	} else {
		m, err = identify(c.members, c.byInstance, req.MemberID, req.InstanceID)
	}
	if err != nil {
		return beatFailure(err, "%s", err.Description)
	}
	if req.MemberEpoch < 0 {
		c.leave(m, req.MemberEpoch)
		return &beatResponse{MemberID: new(req.MemberID), MemberEpoch: req.MemberEpoch}
	}

	var owned partitionSet
	if req.Topics != nil {
		owned = partitionSet{}
		for _, t := range req.Topics {
			owned.addAll(t.TopicID, t.Partitions)
		}
	}
	// A member that missed one response is an epoch behind, which is harmless if it has nothing that it should not.
	missedResponse := req.MemberEpoch == m.previousEpoch && m.epoch > 0 && owned != nil && owned.within(m.assigned)
	if req.MemberEpoch != epochJoining && req.MemberEpoch != m.epoch && !missedResponse {
		return beatFailure(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d: it must give up its partitions and join again", m.epoch, req.MemberEpoch)
	}

	if m.visible == nil && m.pattern != "" {
		c.checked = nil // its expression has not been resolved in full since the load
	}
	m.visible = visible
	before := m.assigned
	c.update(m, m.updatedMetadata(caller, req), isNew)
	c.reconcile(m, owned)
	c.renewSession(m)

	resp := &beatResponse{MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: toMillis(c.heartbeatInterval(m))}
	// A client sends every field after an error, when it may have missed an assignment.
	full := req.RebalanceTimeoutMillis != -1 && owned != nil && (req.SubscribedTopicNames != nil || req.SubscribedTopicRegex != nil)
	if full || req.MemberEpoch != m.epoch || !maps.Equal(before, m.assigned) {
		resp.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range m.assigned.byTopic() {
			resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.id, Partitions: t.indexes})
		}
	}
	return resp
}

// heartbeatInterval is short during a handover: a member learns that a partition is free only by asking.
func (c *consumerGroup) heartbeatInterval(m *consumerMember) time.Duration {
	settings := c.settings(c.id)
	interval := boundedInterval(settings.ConsumerHeartbeatInterval, settings.ConsumerSessionTimeout)
	if m.state != reconciled {
		return min(handoverHeartbeat, interval)
	}
	return interval
}

// updatedMetadata returns the member's metadata with the fields that a heartbeat gives; a null one is unchanged.
func (m *consumerMember) updatedMetadata(caller Caller, req *beatRequest) memberMetadata {
	p := m.memberMetadata
	if req.MemberEpoch == epochJoining {
		p = memberMetadata{instanceID: m.instanceID}
	}
	p.caller = caller
	if req.RackID != nil {
		p.rack = *req.RackID
	}
	if req.RebalanceTimeoutMillis != -1 {
		p.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	}
	if req.SubscribedTopicNames != nil {
		p.topicNames = sortedSet(req.SubscribedTopicNames)
	}
	if req.SubscribedTopicRegex != nil {
		p.pattern = *req.SubscribedTopicRegex
	}
	if req.ServerAssignor != nil {
		p.assignor = *req.ServerAssignor
	}
	return p
}

// update gives a member its new metadata, and brings the group's target up to date.
func (c *consumerGroup) update(m *consumerMember, p memberMetadata, isNew bool) {
	subscriptionChanged := isNew || !m.sameSubscription(&p)
	if isNew || !m.equal(&p) {
		m.memberMetadata = p
		c.saveMetadata(m)
	}
	c.updateTarget(subscriptionChanged)
}

// addMember finds or makes the member for a join. A static member's new process takes over the old one's place and
// partitions. Under the consumer protocol the old process must have left first; under the classic one it is fenced.
func (c *consumerGroup) addMember(id, instanceID string, classic bool) (m *consumerMember, isNew bool, err *kerr.Error) {
	m = c.members[id]
	switch old := c.byInstance[instanceID]; {
	case m != nil && m.instanceID != instanceID:
		return nil, false, kerr.FencedInstanceID
	case m != nil:
		return m, false, nil
	case old == nil && len(c.members) >= c.config.MaxSize:
		return nil, false, kerr.GroupMaxSizeReached
	case old == nil:
		m = &consumerMember{id: id, memberMetadata: memberMetadata{instanceID: instanceID}}
		c.add(m)
		return m, true, nil
	case old.epoch != epochAway && !classic && !old.speaksClassic():
		return nil, false, kerr.UnreleasedInstanceID
	default:
		c.remove(old)
		m = &consumerMember{id: id, memberMetadata: old.memberMetadata, currentAssignment: currentAssignment{assigned: old.assigned}, target: old.target}
		c.add(m)
		c.saveMember(m)
		return m, false, nil
	}
}

func (c *consumerGroup) leave(m *consumerMember, epoch int32) {
	if epoch == epochAway {
		m.rebalanceDeadline = time.Time{}
		c.setAssignment(m, currentAssignment{epoch: epochAway, previousEpoch: m.epoch, assigned: m.assigned})
		return
	}
	c.remove(m)
	c.membersLeft()
}

// removeLeaver removes a member named in a LeaveGroup request.
func (c *consumerGroup) removeLeaver(leaver kmsg.LeaveGroupRequestMember) *kerr.Error {
	m, err := identifyLeaver(c.members, c.byInstance, leaver)
	if err == nil {
		c.remove(m)
	}
	return err
}

package group

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

const assignorSimple = "simple"

// shareGroup is a share group of KIP-932. Its members own no partitions, so each moves to a new assignment with its
// next heartbeat and waits for nobody. The assignment follows from the members and their topics, and is not stored.
// Which member gets which record is up to each partition's leader, whose state the group keeps: see share_state.go.
type shareGroup struct {
	*group

	epoch int32
	// topicsHash sums up the topics that the epoch was raised for.
	topicsHash int64
	// checked is the catalog that the targets were computed from.
	checked *catalog
	members map[string]*shareMember

	// known has the topics that the group has state for, each with the partitions that it had when the group met it.
	known  map[topicID]int32
	states map[partitionID]*inflight.Stored
}

type shareMember struct {
	id, rack             string
	caller               Caller
	topicNames           []string // sorted, each once
	epoch, previousEpoch int32

	assigned, target partitionSet
	sessionDeadline  time.Time
}

func newShareGroup(g *group) *shareGroup {
	return &shareGroup{
		group: g, epoch: 1,
		members: map[string]*shareMember{}, known: map[topicID]int32{}, states: map[partitionID]*inflight.Stored{},
	}
}

// findShare returns a share group, which it may make if the ID is free.
func (s *shard) findShare(id string, create bool) (*shareGroup, *meta.Error) {
	g := s.groups[id]
	switch {
	case g != nil && g.share != nil:
		return g.share, nil
	case g != nil || !create:
		return nil, meta.Errorf(kerr.GroupIDNotFound, "%s", *s.notFound(id, typeShare))
	}
	g = s.ensure(id)
	g.share = newShareGroup(g)
	g.share.save()
	return g.share, nil
}

func (c *shareGroup) state() string {
	if len(c.members) == 0 {
		return stateEmpty
	}
	return stateStable
}

type (
	shareBeatRequest  = kmsg.ShareGroupHeartbeatRequest
	shareBeatResponse = kmsg.ShareGroupHeartbeatResponse
)

func shareBeatFailure(err *meta.Error) *shareBeatResponse {
	resp := &shareBeatResponse{}
	resp.ErrorCode, resp.ErrorMessage = err.Wire()
	return resp
}

// checkShareBeat refuses what is wrong with a heartbeat whatever the state of its group.
func checkShareBeat(req *shareBeatRequest) *meta.Error {
	subscriptionBytes := 0
	for _, name := range req.SubscribedTopicNames {
		subscriptionBytes += len(name) + 1
	}
	var problem string
	switch {
	case strings.TrimSpace(req.MemberID) == "":
		problem = "the member ID is empty"
	case strings.TrimSpace(req.GroupID) == "":
		problem = "the group ID is empty"
	case req.RackID != nil && strings.TrimSpace(*req.RackID) == "":
		problem = "the rack is empty"
	case max(len(req.GroupID), len(text(req.RackID))) > maxNameBytes:
		problem = fmt.Sprintf("an ID is longer than %d bytes", maxNameBytes)
	case len(req.MemberID) > MaxShareMemberID:
		problem = fmt.Sprintf("the member ID is longer than %d bytes", MaxShareMemberID)
	case subscriptionBytes > maxSubscriptionBytes:
		problem = fmt.Sprintf("the topic names take more than %d bytes", maxSubscriptionBytes)
	case req.MemberEpoch == epochJoining && len(req.SubscribedTopicNames) == 0:
		problem = "a joining member must give topic names"
	case req.MemberEpoch < epochLeaving:
		problem = "the member epoch is below -1"
	default:
		return nil
	}
	return meta.Errorf(kerr.InvalidRequest, "%s", problem)
}

// MaxShareMemberID is the length of a UUID with its hyphens, which is the longest ID that Kafka takes.
const MaxShareMemberID = 36

// shareHeartbeat handles a ShareGroupHeartbeat that has passed checkShareBeat.
func (s *shard) shareHeartbeat(caller Caller, req *shareBeatRequest) *shareBeatResponse {
	c, err := s.findShare(req.GroupID, req.MemberEpoch == epochJoining)
	if err != nil {
		return shareBeatFailure(err)
	}
	m := c.members[req.MemberID]
	switch {
	case m == nil && req.MemberEpoch != epochJoining:
		return shareBeatFailure(meta.Errorf(kerr.UnknownMemberID, "%s is not a member of group %s", req.MemberID, c.id))
	case m == nil && len(c.members) >= c.config.MaxShareSize:
		return shareBeatFailure(meta.Errorf(kerr.GroupMaxSizeReached, "the group has %d members, which is group.share.max.size", len(c.members)))
	case m == nil:
		m = &shareMember{id: req.MemberID}
		c.members[m.id] = m
	case req.MemberEpoch == epochLeaving:
		c.remove(m)
		c.updateTarget(true)
		return &shareBeatResponse{MemberID: new(m.id), MemberEpoch: epochLeaving}
	case req.MemberEpoch != epochJoining && req.MemberEpoch != m.epoch && req.MemberEpoch != m.previousEpoch:
		return shareBeatFailure(meta.Errorf(kerr.FencedMemberEpoch, "the member's epoch is %d, not %d: it must join again", m.epoch, req.MemberEpoch))
	}
	c.update(m, caller, req)

	settings := c.settings(c.id)
	m.sessionDeadline = c.deadlineIn(settings.ShareSessionTimeout)
	interval := boundedInterval(settings.ShareHeartbeatInterval, settings.ShareSessionTimeout)
	resp := &shareBeatResponse{MemberID: new(m.id), MemberEpoch: m.epoch, HeartbeatIntervalMillis: toMillis(interval)}
	// A client names its topics again after an error, when it may have missed an assignment.
	if req.MemberEpoch != m.epoch || req.SubscribedTopicNames != nil {
		resp.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range m.assigned.byTopic() {
			resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
				kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.id, Partitions: t.indexes})
		}
	}
	return resp
}

// update takes what a heartbeat says of its member, and brings the member to the group's epoch.
func (c *shareGroup) update(m *shareMember, caller Caller, req *shareBeatRequest) {
	before := *m
	m.caller = caller
	if req.RackID != nil {
		m.rack = *req.RackID
	}
	if req.SubscribedTopicNames != nil {
		m.topicNames = sortedSet(req.SubscribedTopicNames)
	}
	c.updateTarget(!slices.Equal(m.topicNames, before.topicNames))
	m.assigned = m.target
	if m.epoch != c.epoch {
		m.epoch, m.previousEpoch = c.epoch, req.MemberEpoch
	}
	if m.epoch != before.epoch || m.caller != before.caller || m.rack != before.rack {
		c.saveMember(m)
	}
}

func (c *shareGroup) remove(m *shareMember) {
	delete(c.members, m.id)
	c.journal.Write(c.shareMemberKey(m), nil)
}

// updateTarget computes the targets, and raises the epoch if the members' subscriptions changed, or their topics did.
func (c *shareGroup) updateTarget(subscriptionChanged bool) {
	if c.topics() == c.checked && !subscriptionChanged {
		return
	}
	c.checked = c.topics()
	members := inOrder(c.members)
	specs := make([]*memberSpec, len(members))
	for i, m := range members {
		specs[i] = &memberSpec{}
		for _, name := range m.topicNames {
			if t, exists := c.checked.byName[name]; exists {
				specs[i].topics = append(specs[i].topics, t)
			}
		}
	}
	topics := topicsOf(specs)
	hash := hashTopics(topics)
	changed := subscriptionChanged || hash != c.topicsHash
	if !changed && len(members) > 0 && members[0].target != nil {
		return
	}
	assignShared(specs)
	for i, m := range members {
		m.target = specs[i].target
	}
	if !changed {
		return
	}
	for _, t := range topics {
		c.meet(t)
	}
	c.epoch++
	c.topicsHash = hash
	c.save()
	c.rebalanced(c.id, typeShare, c.epoch, len(members))
}

// assignShared deals out each topic to its subscribers until every partition has a member and every member a partition.
// Each topic's deal begins where the last one's ended, so that what is left over does not always go to the same members.
func assignShared(specs []*memberSpec) {
	subscribers := map[topic][]*memberSpec{}
	for _, s := range specs {
		s.target = partitionSet{}
		for _, t := range s.topics {
			subscribers[t] = append(subscribers[t], s)
		}
	}
	dealt := 0
	for _, t := range topicsOf(specs) {
		takers := subscribers[t]
		for i := range max(len(takers), int(t.partitions)) {
			takers[dealt%len(takers)].target[partitionID{t.id, int32(i) % t.partitions}] = struct{}{}
			dealt++
		}
	}
}

// resume gives the members new sessions, and computes their assignments again.
func (c *shareGroup) resume() {
	if len(c.members) > 0 {
		c.updateTarget(false)
	}
	for _, m := range c.members {
		m.assigned = m.target
		m.sessionDeadline = c.deadlineIn(c.settings(c.id).ShareSessionTimeout)
	}
}

func (c *shareGroup) tick() {
	before := len(c.members)
	for _, m := range inOrder(c.members) {
		if c.passed(m.sessionDeadline) {
			c.logEviction(m.id, "its session timed out")
			c.remove(m)
		}
	}
	if len(c.members) < before {
		c.updateTarget(true)
	}
}

// describeShare handles one group of a ShareGroupDescribe.
func (s *shard) describeShare(id string) kmsg.ShareGroupDescribeResponseGroup {
	described := kmsg.NewShareGroupDescribeResponseGroup()
	described.GroupID = id
	c, err := s.findShare(id, false)
	if err != nil {
		described.ErrorCode, described.ErrorMessage = err.Wire()
		return described
	}
	described.GroupState, described.GroupEpoch, described.AssignmentEpoch, described.Assignor = c.state(), c.epoch, c.epoch, assignorSimple
	for _, m := range inOrder(c.members) {
		member := kmsg.ShareGroupDescribeResponseGroupMember{
			MemberID: m.id, RackID: optional(m.rack), MemberEpoch: m.epoch,
			ClientID: m.caller.ClientID, ClientHost: m.caller.Host, SubscribedTopicNames: m.topicNames,
		}
		for _, t := range describePartitions(m.assigned, s.topics()).TopicPartitions {
			member.Assignment.TopicPartitions = append(member.Assignment.TopicPartitions, kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(t))
		}
		described.Members = append(described.Members, member)
	}
	return described
}

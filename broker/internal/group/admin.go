package group

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of groups, as clients see them. A group that only stores offsets counts as classic.
const (
	typeClassic  = "classic"
	typeConsumer = "consumer"
	typeShare    = "share"
)

func (g *group) listing() kmsg.ListGroupsResponseGroup {
	listed := kmsg.ListGroupsResponseGroup{Group: g.id, GroupState: stateEmpty, GroupType: typeClassic}
	switch {
	case g.share != nil:
		listed.ProtocolType, listed.GroupState, listed.GroupType = typeShare, g.share.state(), typeShare
	case g.consumer != nil:
		listed.ProtocolType, listed.GroupState, listed.GroupType = consumerProtocolType, g.consumer.state(), typeConsumer
	case g.classic != nil:
		listed.ProtocolType, listed.GroupState = g.classic.protocolType, g.classic.state
	}
	return listed
}

// notFound words GROUP_ID_NOT_FOUND for a group that is missing, or is not of the type asked for.
func (s *shard) notFound(id, wanted string) *string {
	if s.groups[id] == nil {
		return new(fmt.Sprintf("Group %s not found.", id))
	}
	return new(fmt.Sprintf("Group %s is not a %s group.", id, wanted)) // Kafka's admin client reads these words
}

// describeClassic handles one group of a DescribeGroups.
func (s *shard) describeClassic(id string, version int16) kmsg.DescribeGroupsResponseGroup {
	described := kmsg.NewDescribeGroupsResponseGroup()
	described.Group = id
	g := s.groups[id]
	if g == nil || g.consumer != nil || g.share != nil {
		described.State = stateDead
		if version >= 6 {
			described.ErrorCode, described.ErrorMessage = kerr.GroupIDNotFound.Code, s.notFound(id, typeClassic)
		}
		return described
	}
	listed := g.listing()
	described.State, described.ProtocolType = listed.GroupState, listed.ProtocolType
	if g.classic == nil {
		return described
	}
	for _, m := range g.classic.byArrival() {
		member := kmsg.DescribeGroupsResponseGroupMember{
			MemberID: m.id, InstanceID: optional(m.instanceID), ClientID: m.caller.ClientID, ClientHost: m.caller.Host,
		}
		if described.State == stateStable {
			described.Protocol = g.classic.protocol
			member.ProtocolMetadata, member.MemberAssignment = m.protocols.metadata(g.classic.protocol), m.assignment
		}
		described.Members = append(described.Members, member)
	}
	return described
}

// describeConsumer handles one group of a ConsumerGroupDescribe.
func (s *shard) describeConsumer(id string) kmsg.ConsumerGroupDescribeResponseGroup {
	described := kmsg.NewConsumerGroupDescribeResponseGroup()
	described.Group = id
	g := s.groups[id]
	if g == nil || g.consumer == nil {
		described.ErrorCode, described.ErrorMessage = kerr.GroupIDNotFound.Code, s.notFound(id, typeConsumer)
		return described
	}
	c, topics := g.consumer, s.topics()
	described.State, described.Epoch, described.AssignmentEpoch, described.AssignorName = c.state(), c.epoch, c.epoch, c.assignor()
	for _, m := range inOrder(c.members) {
		member := kmsg.ConsumerGroupDescribeResponseGroupMember{
			MemberID:             m.id,
			InstanceID:           optional(m.instanceID),
			RackID:               optional(m.rack),
			MemberEpoch:          m.epoch,
			ClientID:             m.caller.ClientID,
			ClientHost:           m.caller.Host,
			SubscribedTopics:     m.topicNames,
			SubscribedTopicRegex: new(m.pattern),
			Assignment:           describePartitions(m.assigned, topics),
			TargetAssignment:     describePartitions(m.target, topics),
		}
		if !m.speaksClassic() {
			member.MemberType = 1
		}
		described.Members = append(described.Members, member)
	}
	return described
}

func describePartitions(set partitionSet, topics *catalog) (described kmsg.Assignment) {
	for _, each := range set.byTopic() {
		if t, ok := topics.byID[each.id]; ok {
			described.TopicPartitions = append(described.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: t.id, Topic: t.name, Partitions: each.indexes})
		}
	}
	return described
}

// deleteGroup handles one group of a DeleteGroups.
func (s *shard) deleteGroup(id string) *kerr.Error {
	g := s.groups[id]
	switch {
	case g == nil:
		return kerr.GroupIDNotFound
	case g.memberCount() > 0:
		return kerr.NonEmptyGroup
	}
	for _, key := range g.allOffsetKeys() {
		g.deleteOffset(key)
	}
	for producerID := range g.pending {
		delete(s.inTransaction[producerID], g)
	}
	g.pending = nil
	g.dropMembership()
	g.forgetIfUnused()
	return nil
}

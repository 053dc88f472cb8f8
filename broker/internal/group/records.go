package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The records of __consumer_offsets are Kafka's. A key starts with its kind and a value with its version, both int16.
// Keys use int16 string lengths. Values of kinds 3 and up are flexible: compact lengths, and tags after each struct.
//
//	kind  key                      value
//	1     group, topic, partition  kmsg.OffsetCommitValue: version 4; tag 10000: an expiry of its own, an int64
//	2     group                    kmsg.GroupMetadataValue, version 4
//	3     group                    epoch; tag 0: hash of the subscribed topics
//	5     group, member            instance, rack, client, host, topics, pattern, rebalance timeout, assignor;
//	                               tag 0: session timeout and protocols of a classic member
//	6     group                    epoch of the target assignment, always that of the group here
//	7     group, member            target partitions
//	8     group, member            epoch, previous epoch, progress, assigned partitions, partitions to give up;
//	                               tag 0 of each topic there: the epoch since which each partition is held
const (
	kindOffset      int16 = 1
	kindClassic     int16 = 2
	kindEpoch       int16 = 3
	kindMetadata    int16 = 5
	kindTargetEpoch int16 = 6
	kindTarget      int16 = 7
	kindAssignment  int16 = 8

	offsetVersion  = 4
	classicVersion = 4

	// expiryTag is Weir's own. Kafka writes an offset that has an expiry in version 1, which has no topic ID.
	expiryTag = 10_000
)

func (g *group) key(kind int16) []byte {
	return kbin.AppendString(kbin.AppendInt16(nil, kind), g.id)
}

func (g *group) memberKey(kind int16, m *consumerMember) []byte {
	return kbin.AppendString(g.key(kind), m.id)
}

func encodeOffsetKey(groupID string, key offsetKey) []byte {
	encoded := kmsg.OffsetCommitKey{Version: kindOffset, Group: groupID, Topic: key.topic, Partition: key.partition}
	return encoded.AppendTo(make([]byte, 0, 10+len(groupID)+len(key.topic)))
}

func encodeOffset(o committedOffset) []byte {
	value := kmsg.OffsetCommitValue{
		Version:         offsetVersion,
		Offset:          o.offset,
		LeaderEpoch:     o.leaderEpoch,
		Metadata:        o.metadata,
		CommitTimestamp: o.committedAt,
		TopicID:         o.topicID,
	}
	if o.expiresAt != 0 {
		value.UnknownTags.Set(expiryTag, kbin.AppendInt64(nil, o.expiresAt))
	}
	return value.AppendTo(make([]byte, 0, 48+len(o.metadata)))
}

func (c *classicGroup) save() {
	value := kmsg.GroupMetadataValue{
		Version:               classicVersion,
		ProtocolType:          c.protocolType,
		Generation:            c.generation,
		CurrentStateTimestamp: c.stateSince.UnixMilli(),
	}
	if len(c.members) > 0 {
		value.Protocol, value.Leader = new(c.protocol), new(c.leader)
	}
	for _, m := range c.byArrival() {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID:               m.id,
			InstanceID:             optional(m.instanceID),
			ClientID:               m.caller.ClientID,
			ClientHost:             m.caller.Host,
			RebalanceTimeoutMillis: toMillis(m.rebalanceTimeout),
			SessionTimeoutMillis:   toMillis(m.sessionTimeout),
			Subscription:           m.protocols.metadata(c.protocol),
			Assignment:             m.assignment,
		})
	}
	c.journal.Write(c.key(kindClassic), value.AppendTo(nil))
}

// dropMembership deletes all of a group but its committed offsets.
func (g *group) dropMembership() {
	if g.classic != nil {
		g.journal.Write(g.key(kindClassic), nil)
	}
	if g.consumer != nil {
		for _, m := range inOrder(g.consumer.members) {
			g.consumer.eraseMember(m)
		}
		g.journal.Write(g.key(kindTargetEpoch), nil)
		g.journal.Write(g.key(kindEpoch), nil)
	}
	if g.share != nil {
		g.share.erase()
	}
	g.classic, g.consumer, g.share = nil, nil, nil
}

// newValue starts a value of version 0.
func newValue() []byte { return kbin.AppendInt16(make([]byte, 0, 64), 0) }

func appendNoTags(b []byte) []byte { return append(b, 0) }

func appendTagZero(b, content []byte) []byte {
	return append(kbin.AppendUvarint(append(b, 1, 0), uint32(len(content))), content...)
}

// appendPartitions also writes since when each partition is held, if it is given their holder.
func appendPartitions(b []byte, set partitionSet, holder *currentAssignment) []byte {
	topics := set.byTopic()
	b = kbin.AppendCompactArrayLen(b, len(topics))
	for _, t := range topics {
		b = kbin.AppendCompactArrayLen(kbin.AppendUuid(b, t.id), len(t.indexes))
		for _, index := range t.indexes {
			b = kbin.AppendInt32(b, index)
		}
		if holder == nil {
			b = appendNoTags(b)
			continue
		}
		epochs := kbin.AppendCompactArrayLen(nil, len(t.indexes))
		for _, index := range t.indexes {
			since, _ := holder.heldSince(partitionID{t.id, index})
			epochs = kbin.AppendInt32(epochs, since)
		}
		b = appendTagZero(b, epochs)
	}
	return b
}

func (c *consumerGroup) saveEpoch() {
	epoch := kbin.AppendInt32(newValue(), c.epoch)
	c.journal.Write(c.key(kindEpoch), appendTagZero(slices.Clone(epoch), kbin.AppendInt64(nil, c.topicsHash)))
	c.journal.Write(c.key(kindTargetEpoch), appendNoTags(epoch))
}

func (c *consumerGroup) saveMember(m *consumerMember) {
	c.saveMetadata(m)
	c.saveTarget(m)
	c.saveAssignment(m)
}

func (c *consumerGroup) eraseMember(m *consumerMember) {
	for _, kind := range []int16{kindAssignment, kindTarget, kindMetadata} {
		c.journal.Write(c.memberKey(kind, m), nil)
	}
}

func (c *consumerGroup) saveMetadata(m *consumerMember) {
	b := kbin.AppendCompactNullableString(newValue(), optional(m.instanceID))
	b = kbin.AppendCompactNullableString(b, optional(m.rack))
	b = kbin.AppendCompactString(b, m.caller.ClientID)
	b = kbin.AppendCompactString(b, m.caller.Host)
	b = kbin.AppendCompactArrayLen(b, len(m.topicNames))
	for _, name := range m.topicNames {
		b = kbin.AppendCompactString(b, name)
	}
	b = kbin.AppendCompactNullableString(b, &m.pattern)
	b = kbin.AppendInt32(b, toMillis(m.rebalanceTimeout))
	b = kbin.AppendCompactNullableString(b, optional(m.assignor))
	if m.speaksClassic() {
		b = appendTagZero(b, encodeClassicMetadata(m.sessionTimeout, m.protocols))
	} else {
		b = appendNoTags(b)
	}
	c.journal.Write(c.memberKey(kindMetadata, m), b)
}

func encodeClassicMetadata(sessionTimeout time.Duration, offered protocols) []byte {
	const present = 1 // the struct is nullable
	b := kbin.AppendInt32([]byte{present}, toMillis(sessionTimeout))
	b = kbin.AppendCompactArrayLen(b, len(offered))
	for _, p := range offered {
		b = appendNoTags(kbin.AppendCompactBytes(kbin.AppendCompactString(b, p.Name), p.Metadata))
	}
	return appendNoTags(b)
}

func (c *consumerGroup) saveTarget(m *consumerMember) {
	c.journal.Write(c.memberKey(kindTarget, m), appendNoTags(appendPartitions(newValue(), m.target, nil)))
}

func (c *consumerGroup) saveAssignment(m *consumerMember) {
	b := kbin.AppendInt32(kbin.AppendInt32(newValue(), m.epoch), m.previousEpoch)
	b = kbin.AppendInt8(b, int8(m.state))
	b = appendPartitions(appendPartitions(b, m.assigned, &m.currentAssignment), m.revoked, &m.currentAssignment)
	c.journal.Write(c.memberKey(kindAssignment, m), appendNoTags(b))
}

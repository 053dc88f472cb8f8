package group

import (
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/weirmq/weir/broker/internal/share/inflight"
)

// The records of share groups are Weir's own, since Kafka spreads them over two topics. Their kinds lie far from Kafka's,
// so that tools which read __consumer_offsets pass over them. Keys and values begin as in records.go.
//
//	kind   key                         value, version 0
//	10000  group                       epoch int32, hash of the subscribed topics int64
//	10001  group, member               epoch int32, previous epoch int32, and compact: rack, client, host, topics
//	10002  group, topic ID             partitions that the topic had when the group met it, int32
//	10003  group, topic ID, partition  inflight.Stored
const (
	kindShareGroup  int16 = 10_000
	kindShareMember int16 = 10_001
	kindShareTopic  int16 = 10_002
	kindShareState  int16 = 10_003
)

func (c *shareGroup) shareMemberKey(m *shareMember) []byte {
	return kbin.AppendString(c.key(kindShareMember), m.id)
}

func (c *shareGroup) topicKey(id topicID) []byte { return kbin.AppendUuid(c.key(kindShareTopic), id) }

func (c *shareGroup) stateKey(p partitionID) []byte {
	return kbin.AppendInt32(kbin.AppendUuid(c.key(kindShareState), p.topic), p.index)
}

func (c *shareGroup) save() {
	c.journal.Write(c.key(kindShareGroup), kbin.AppendInt64(kbin.AppendInt32(newValue(), c.epoch), c.topicsHash))
}

func (c *shareGroup) saveMember(m *shareMember) {
	b := kbin.AppendInt32(kbin.AppendInt32(newValue(), m.epoch), m.previousEpoch)
	b = kbin.AppendCompactString(b, m.rack)
	b = kbin.AppendCompactString(b, m.caller.ClientID)
	b = kbin.AppendCompactString(b, m.caller.Host)
	b = kbin.AppendCompactArrayLen(b, len(m.topicNames))
	for _, name := range m.topicNames {
		b = kbin.AppendCompactString(b, name)
	}
	c.journal.Write(c.shareMemberKey(m), b)
}

func (c *shareGroup) saveTopic(id topicID) {
	c.journal.Write(c.topicKey(id), kbin.AppendInt32(newValue(), c.known[id]))
}

func (c *shareGroup) saveState(p partitionID, state *inflight.Stored) {
	c.states[p] = state
	c.journal.Write(c.stateKey(p), state.AppendTo(newValue()))
}

// replayShare applies a record of one of the kinds above. key and value are past the group's ID and the version.
func (g *group) replayShare(kind int16, key, value *kbin.Reader, deleted bool) error {
	c := g.share
	if c == nil {
		c = newShareGroup(g)
	}
	if deleted {
		c.replayDeletion(kind, key)
		return nil
	}
	g.share = c
	switch kind {
	case kindShareGroup:
		c.epoch, c.topicsHash = value.Int32(), value.Int64()
	case kindShareMember:
		m := &shareMember{id: key.String(), epoch: value.Int32(), previousEpoch: value.Int32(), rack: value.CompactString()}
		m.caller = Caller{ClientID: value.CompactString(), Host: value.CompactString()}
		for range value.CompactArrayLen() {
			m.topicNames = append(m.topicNames, value.CompactString())
		}
		c.members[m.id] = m
	case kindShareTopic:
		c.known[key.Uuid()] = value.Int32()
	case kindShareState:
		state, err := inflight.Decode(value.Src)
		c.states[partitionID{key.Uuid(), key.Int32()}] = state
		return err
	}
	return value.Complete()
}

func (c *shareGroup) replayDeletion(kind int16, key *kbin.Reader) {
	switch kind {
	case kindShareGroup:
		c.share = nil
	case kindShareMember:
		delete(c.members, key.String())
	case kindShareTopic:
		delete(c.known, key.Uuid())
	case kindShareState:
		delete(c.states, partitionID{key.Uuid(), key.Int32()})
	}
}

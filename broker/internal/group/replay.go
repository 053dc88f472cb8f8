package group

import (
	"bytes"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
)

// newestVersion has the newest version of each kind of record that can be read.
var newestVersion = map[int16]int16{
	kindOffset: offsetVersion, kindClassic: classicVersion,
	kindEpoch: 0, kindMetadata: 0, kindTargetEpoch: 0, kindTarget: 0, kindAssignment: 0,
	kindShareGroup: 0, kindShareMember: 0, kindShareTopic: 0, kindShareState: 0,
}

// Replay implements coord.Machine. Compaction keeps only each key's last record, so none may depend on another.
func (s *shard) Replay(producerID int64, r coord.Record) error {
	key, value := kbin.Reader{Src: r.Key}, kbin.Reader{Src: r.Value}
	kind := key.Int16()
	newest, known := newestVersion[kind]
	if version := value.Int16(); !known || version < 0 || version > newest {
		return fmt.Errorf("kind %d, version %d is not a format that this release reads; run the release that wrote it", kind, version)
	}
	g := s.groups[string(key.Span(int(key.Int16())))]
	if g == nil {
		key = kbin.Reader{Src: r.Key[min(2, len(r.Key)):]}
		g = s.ensure(key.String())
	}
	defer g.forgetIfUnused()

	var err error
	switch deleted := r.Value == nil; {
	case kind == kindOffset:
		err = g.replayOffset(producerID, offsetKey{topic: key.String(), partition: key.Int32()}, r.Value)
	case kind >= kindShareGroup:
		err = g.replayShare(kind, &key, &value, deleted)
	case kind == kindClassic:
		err = g.replayClassic(r.Value)
	case deleted && kind == kindEpoch:
		g.consumer = nil
	case deleted && kind == kindMetadata && g.consumer != nil:
		delete(g.consumer.members, key.String())
	case !deleted: // the other deletions always come with one of the two above
		if g.consumer == nil {
			g.consumer = newConsumerGroup(g)
		}
		err = g.consumer.replay(kind, &key, &value)
	}
	if err == nil {
		err = key.Complete()
	}
	if err != nil {
		return fmt.Errorf("it is not a valid record of kind %d: %w", kind, err)
	}
	return nil
}

func (g *group) replayOffset(producerID int64, key offsetKey, encoded []byte) error {
	if encoded == nil {
		g.removeOffset(key)
		return nil
	}
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(encoded); err != nil {
		return err
	}
	if value.Version < 3 {
		value.LeaderEpoch = -1
	}
	value.UnknownTags.Each(func(tag uint32, content []byte) {
		if tag == expiryTag {
			value.ExpireTimestamp = (&kbin.Reader{Src: content}).Int64()
		}
	})
	g.putOffset(producerID, key, committedOffset{
		offset:      value.Offset,
		leaderEpoch: value.LeaderEpoch,
		metadata:    value.Metadata,
		committedAt: value.CommitTimestamp,
		expiresAt:   value.ExpireTimestamp,
		topicID:     value.TopicID,
	})
	return nil
}

func (g *group) replayClassic(encoded []byte) error {
	g.classic = nil
	if encoded == nil {
		return nil
	}
	var value kmsg.GroupMetadataValue
	if err := value.ReadFrom(bytes.Clone(encoded)); err != nil {
		return err
	}
	c := newClassicGroup(g)
	c.generation, c.stateSince = value.Generation, time.UnixMilli(value.CurrentStateTimestamp)
	c.protocolType, c.protocol, c.leader = value.ProtocolType, text(value.Protocol), text(value.Leader)
	for _, m := range value.Members {
		c.state = stateStable
		c.add(&classicMember{
			id:               m.MemberID,
			instanceID:       text(m.InstanceID),
			caller:           Caller{ClientID: m.ClientID, Host: m.ClientHost},
			sessionTimeout:   millis(m.SessionTimeoutMillis),
			rebalanceTimeout: millis(m.RebalanceTimeoutMillis),
			protocols:        protocols{{Name: c.protocol, Metadata: m.Subscription}},
			assignment:       m.Assignment,
		})
	}
	g.classic = c
	return nil
}

func (c *consumerGroup) replay(kind int16, key, value *kbin.Reader) error {
	member := func() *consumerMember {
		id := key.String()
		if c.members[id] == nil {
			c.members[id] = &consumerMember{id: id}
		}
		return c.members[id]
	}
	switch kind {
	case kindEpoch:
		c.epoch = value.Int32()
		c.topicsHash = readTags(value).Int64()
	case kindMetadata:
		return member().readMetadata(value)
	case kindTarget:
		member().target = readPartitions(value, map[partitionID]int32{})
	case kindAssignment:
		since := map[partitionID]int32{}
		member().currentAssignment = currentAssignment{
			epoch:         value.Int32(),
			previousEpoch: value.Int32(),
			state:         memberState(value.Int8()),
			assigned:      readPartitions(value, since),
			revoked:       readPartitions(value, since),
			since:         since,
		}
	}
	return value.Complete()
}

func (p *memberMetadata) readMetadata(value *kbin.Reader) error {
	*p = memberMetadata{
		instanceID: text(value.CompactNullableString()),
		rack:       text(value.CompactNullableString()),
		caller:     Caller{ClientID: value.CompactString(), Host: value.CompactString()},
	}
	for range value.CompactArrayLen() {
		p.topicNames = append(p.topicNames, value.CompactString())
	}
	p.pattern = text(value.CompactNullableString())
	p.rebalanceTimeout = millis(value.Int32())
	p.assignor = text(value.CompactNullableString())
	if classic := readTags(value); classic.Int8() > 0 {
		p.sessionTimeout = millis(classic.Int32())
		for range classic.CompactArrayLen() {
			p.protocols = append(p.protocols, kmsg.JoinGroupRequestProtocol{Name: classic.CompactString(), Metadata: bytes.Clone(classic.CompactBytes())})
			readTags(classic)
		}
		if err := classic.Complete(); err != nil {
			return err
		}
	}
	return value.Complete()
}

// readPartitions adds to since the epochs that the record gives.
func readPartitions(value *kbin.Reader, since map[partitionID]int32) partitionSet {
	set := partitionSet{}
	for range value.CompactArrayLen() {
		id := value.Uuid()
		var indexes []int32
		for range value.CompactArrayLen() {
			indexes = append(indexes, value.Int32())
		}
		set.addAll(id, indexes)
		if epochs := readTags(value); int(epochs.CompactArrayLen()) == len(indexes) {
			for _, index := range indexes {
				since[partitionID{id, index}] = epochs.Int32()
			}
		}
	}
	return set
}

// readTags reads past a struct's tags and returns the content of tag 0, which is empty if there is none.
func readTags(value *kbin.Reader) *kbin.Reader {
	var zero kbin.Reader
	for n := value.Uvarint(); n > 0 && value.Ok(); n-- {
		if tag, content := value.Uvarint(), value.Span(int(value.Uvarint())); tag == 0 {
			zero.Src = content
		}
	}
	return &zero
}

package group

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
)

// commit is an OffsetCommit or TxnOffsetCommit request.
type commit struct {
	group      string
	memberID   string
	instanceID *string
	generation int32
	version    int16

	transactional bool
	retention     int64 // milliseconds, or -1 for the broker's
	entries       []commitEntry
}

// commitEntry is one partition of a commit, and its outcome.
type commitEntry struct {
	key   offsetKey
	value committedOffset
	err   *kerr.Error
}

// Guard returns the error code with which a client is refused a topic, or 0.
type Guard func(topic string) int16

func (g Guard) refusal(topic string) *kerr.Error { return kerr.TypedErrorForCode(g(topic)) }

// add checks a partition against the catalog, unless its topic is refused. The zero topic is one that does not exist.
func (c *commit) add(t topic, refusal *kerr.Error, partition int32, offset int64, leaderEpoch int32, metadata *string) {
	entry := commitEntry{
		key:   offsetKey{t.name, partition},
		value: committedOffset{offset: offset, leaderEpoch: leaderEpoch, metadata: text(metadata), topicID: t.id},
		err:   refusal,
	}
	if refusal == nil && (partition < 0 || partition >= t.partitions) {
		entry.err = kerr.UnknownTopicOrPartition
	}
	c.entries = append(c.entries, entry)
}

// allFailed reports whether every partition has failed already. Such a request must not touch its group.
func (c *commit) allFailed() bool {
	return !slices.ContainsFunc(c.entries, func(entry commitEntry) bool { return entry.err == nil })
}

func readCommit(req *kmsg.OffsetCommitRequest, topics *catalog, guard Guard) *commit {
	c := &commit{
		group: req.Group, memberID: req.MemberID, instanceID: req.InstanceID, generation: req.Generation,
		version: req.Version, retention: req.RetentionTimeMillis,
	}
	for _, t := range req.Topics {
		found, name, refusal := topics.byName[t.Topic], t.Topic, kerr.UnknownTopicID
		if req.Version >= 10 {
			found = topics.byID[t.TopicID]
			name = found.name
		}
		if req.Version < 10 || name != "" {
			refusal = guard.refusal(name)
		}
		for _, p := range t.Partitions {
			c.add(found, refusal, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	return c
}

func readTxnCommit(req *kmsg.TxnOffsetCommitRequest, topics *catalog, guard Guard) *commit {
	c := &commit{
		group: req.Group, memberID: req.MemberID, instanceID: req.InstanceID, generation: req.Generation,
		version: req.Version, retention: -1, transactional: true,
	}
	for _, t := range req.Topics {
		refusal := guard.refusal(t.Topic)
		for _, p := range t.Partitions {
			c.add(topics.byName[t.Topic], refusal, p.Partition, p.Offset, p.LeaderEpoch, p.Metadata)
		}
	}
	return c
}

// size is about how large the commit's records are.
func (c *commit) size() (bytes int) {
	const framing = 64
	for _, entry := range c.entries {
		bytes += framing + len(c.group) + len(entry.key.topic) + len(entry.value.metadata)
	}
	return bytes
}

// fail gives err, if there is one, to every partition that has no error of its own.
func (c *commit) fail(err *kerr.Error) {
	for i := range c.entries {
		if c.entries[i].err == nil {
			c.entries[i].err = err
		}
	}
}

func (c *commit) response(req *kmsg.OffsetCommitRequest) *kmsg.OffsetCommitResponse {
	resp, entries := kmsg.NewPtrOffsetCommitResponse(), c.entries
	for _, t := range req.Topics {
		response := kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		for i, p := range t.Partitions {
			response.Partitions = append(response.Partitions, kmsg.OffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code(entries[i].err)})
		}
		resp.Topics, entries = append(resp.Topics, response), entries[len(t.Partitions):]
	}
	return resp
}

func (c *commit) txnResponse(req *kmsg.TxnOffsetCommitRequest) *kmsg.TxnOffsetCommitResponse {
	resp, entries := kmsg.NewPtrTxnOffsetCommitResponse(), c.entries
	for _, t := range req.Topics {
		response := kmsg.TxnOffsetCommitResponseTopic{Topic: t.Topic}
		for i, p := range t.Partitions {
			response.Partitions = append(response.Partitions, kmsg.TxnOffsetCommitResponseTopicPartition{Partition: p.Partition, ErrorCode: code(entries[i].err)})
		}
		resp.Topics, entries = append(resp.Topics, response), entries[len(t.Partitions):]
	}
	return resp
}

// validateCommit decides each entry's outcome and returns the records of those that pass. It stores nothing.
func (s *shard) validateCommit(c *commit) (records []coord.Record) {
	c.fail(s.fence(c))
	if c.size() > maxCommitBytes {
		c.fail(kerr.InvalidCommitOffsetSize)
	}
	for i := range c.entries {
		entry := &c.entries[i]
		if entry.err == nil && len(entry.value.metadata) > s.config.MaxOffsetMetadata {
			entry.err = kerr.OffsetMetadataTooLarge
		}
		if entry.err != nil {
			continue
		}
		entry.value.committedAt = s.now().UnixMilli()
		if c.retention != -1 {
			const century = 100 * 365 * 24 * 3600 * 1000 // keeps the sum from overflowing
			entry.value.expiresAt = entry.value.committedAt + min(max(c.retention, 0), century)
		}
		records = append(records, coord.Record{Key: encodeOffsetKey(c.group, entry.key), Value: encodeOffset(entry.value)})
	}
	return records
}

// commit stores the offsets of a commit outside a transaction.
func (s *shard) commit(c *commit) {
	for _, r := range s.validateCommit(c) {
		s.journal.Write(r.Key, r.Value)
	}
	for _, entry := range c.entries {
		if entry.err == nil {
			s.ensure(c.group).putOffset(coord.NoProducer, entry.key, entry.value)
		}
	}
}

// fence refuses a commit from anybody but a member of the current generation. A group without members takes commits
// from outside: those of tools, and of consumers that choose their own partitions.
func (s *shard) fence(c *commit) *kerr.Error {
	g := s.groups[c.group]
	switch {
	case len(c.group) > maxNameBytes:
		return kerr.InvalidGroupID
	case g != nil && g.share != nil:
		return kerr.GroupIDNotFound
	case c.generation < 0 && (g == nil || g.memberCount() == 0):
		return nil
	case g == nil && c.version >= 9 && !c.transactional:
		return kerr.GroupIDNotFound
	case g == nil:
		return kerr.IllegalGeneration
	case c.transactional && c.generation < 0 && c.memberID == "" && c.instanceID == nil:
		return nil // before version 3 a transaction could not name its member
	case g.consumer != nil:
		return g.consumer.fence(c)
	case g.classic != nil:
		return g.classic.fence(c)
	}
	return kerr.UnknownMemberID
}

func (c *classicGroup) fence(from *commit) *kerr.Error {
	m, err := c.authenticate(from.memberID, from.instanceID, from.generation)
	switch {
	case err != nil || from.transactional:
		return err
	case c.state == stateCompleting:
		return kerr.RebalanceInProgress
	}
	c.renewSession(m)
	return nil
}

func (c *consumerGroup) fence(from *commit) *kerr.Error {
	m := c.members[from.memberID]
	switch {
	case m == nil:
		return kerr.UnknownMemberID
	case !from.transactional && !m.speaksClassic() && from.version < 9:
		return kerr.UnsupportedVersion
	case from.generation == m.epoch || from.generation < m.epoch && m.heldThroughout(from):
		return nil
	case from.transactional:
		return kerr.IllegalGeneration
	}
	return m.checkEpoch(from.generation)
}

// heldThroughout reports whether the member has had every partition of a commit since the commit's epoch. A heartbeat
// may raise the epoch while a commit is on its way, and nobody else can have moved such an offset (KIP-1251).
func (m *consumerMember) heldThroughout(c *commit) bool {
	for _, entry := range c.entries {
		if since, held := m.heldSince(partitionID{entry.value.topicID, entry.key.partition}); entry.err == nil && (!held || c.generation < since) {
			return false
		}
	}
	return true
}

func (m *consumerMember) checkEpoch(epoch int32) *kerr.Error {
	switch {
	case epoch == m.epoch:
		return nil
	case m.speaksClassic():
		return kerr.IllegalGeneration
	}
	return kerr.StaleMemberEpoch
}

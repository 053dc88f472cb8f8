package upstream

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// change says how much an update mattered.
type change int

const (
	unchanged change = iota
	moved            // leaders only: a stale copy still serves in an outage
	reshaped         // brokers, topics or versions: must be on disk before a client relies on it
)

func (m *memory) markChanged(ch change) change {
	if ch != unchanged {
		m.revision++
	}
	if ch == reshaped {
		m.reshapedAt.Store(m.revision)
	}
	return ch
}

// learn takes in a Metadata response. If the response lists every topic,
// before holds the topics known when it was asked for, and only those are
// forgotten for being absent, since others may be newer than the response.
func (m *memory) learn(resp *kmsg.MetadataResponse, before []*Topic) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	ch := unchanged
	if id := clusterIDOf(resp); id != "" && id != m.clusterID {
		m.reset(id)
		ch = reshaped
	}
	m.controller, m.unconfirmed, m.heard = resp.ControllerID, false, time.Now().UnixMilli()
	if len(before) > 0 {
		m.surveyed = m.heard
	}
	ch = max(ch, m.learnBrokers(resp.Brokers))
	listed := make(map[string]bool, len(before))
	for i := range resp.Topics {
		t := &resp.Topics[i]
		ch = max(ch, m.learnTopic(t))
		if m.root != nil {
			ch = max(ch, m.learnRights(t))
		}
		if len(before) > 0 && t.Topic != nil {
			listed[*t.Topic] = true
		}
	}
	for _, t := range before {
		if !listed[t.Name] && m.topics[t.Name] == t {
			ch = max(ch, m.forget(t))
		}
	}
	return m.markChanged(ch)
}

func clusterIDOf(resp *kmsg.MetadataResponse) string {
	if resp.ClusterID == nil {
		return ""
	}
	return *resp.ClusterID
}

func (m *memory) learnBrokers(listed []kmsg.MetadataResponseBroker) change {
	ch := unchanged
	live := make(map[int32]bool, len(listed))
	for _, b := range listed {
		live[b.NodeID] = true
		ch = max(ch, m.learnBroker(b.NodeID, b.Host, b.Port, b.Rack))
	}
	for id, b := range m.brokers {
		if b.Live && !live[id] {
			b.Live = false
			m.brokers[id] = b
			ch = max(ch, moved)
		}
	}
	return ch
}

func (m *memory) learnBroker(id int32, host string, port int32, rack *string) change {
	b := Broker{ID: id, Host: host, Port: port, Live: true}
	if rack != nil {
		b.Rack = *rack
	}
	old := m.brokers[id]
	if id < 0 || old == b {
		return unchanged
	}
	m.brokers[id] = b
	old.Live = true
	if old == b { // it has only come back
		return moved
	}
	return reshaped
}

func (m *memory) learnTopic(t *kmsg.MetadataResponseTopic) change {
	old := m.topicsByID[t.TopicID]
	if t.Topic != nil && *t.Topic != "" {
		old = m.topics[*t.Topic]
	}
	if t.ErrorCode == kerr.UnknownTopicOrPartition.Code || t.ErrorCode == kerr.UnknownTopicID.Code {
		return m.forget(old)
	}
	if t.ErrorCode != 0 || t.Topic == nil || len(t.Partitions) == 0 {
		return unchanged
	}
	var known []Partition
	if old != nil && old.ID == t.TopicID {
		known = old.Partitions
	}
	// A topic never loses partitions, so a shorter list is from a broker that lags.
	// Without IDs that cannot be told from a topic made again, and the news win.
	hasID := t.TopicID != [16]byte{}
	partitions := make([]Partition, len(t.Partitions))
	for i := range partitions {
		partitions[i] = Partition{Leader: NoLeader, LeaderEpoch: -1, LastLeader: NoLeader}
	}
	copy(partitions, known)
	if hasID && len(known) > len(partitions) {
		partitions = slices.Clone(known)
	}
	for _, p := range t.Partitions {
		if p.Partition >= 0 && int(p.Partition) < len(partitions) {
			partitions[p.Partition].update(p.Leader, p.LeaderEpoch, hasID)
			partitions[p.Partition].Replicas = p.Replicas
		}
	}
	if slices.EqualFunc(known, partitions, Partition.equal) {
		return unchanged
	}
	if known == nil {
		m.forget(old)
	}
	m.put(&Topic{ClusterID: m.clusterID, Name: *t.Topic, ID: t.TopicID, Internal: t.IsInternal, Partitions: partitions})
	if len(known) != len(partitions) {
		return reshaped
	}
	return moved
}

func (p *Partition) update(leader, epoch int32, epochsOnlyRise bool) {
	if epochsOnlyRise && epoch >= 0 && epoch < p.LeaderEpoch {
		return
	}
	p.Leader = max(leader, NoLeader)
	if leader >= 0 {
		p.LastLeader, p.LeaderEpoch = leader, epoch
	}
	p.LeaderEpoch = max(p.LeaderEpoch, epoch)
}

func (p Partition) equal(q Partition) bool {
	return p.Leader == q.Leader && p.LeaderEpoch == q.LeaderEpoch && slices.Equal(p.Replicas, q.Replicas)
}

func (t *Topic) equal(other *Topic) bool {
	same := func(p, q Partition) bool { return p.equal(q) && p.LastLeader == q.LastLeader }
	return t.ClusterID == other.ClusterID && t.ID == other.ID && slices.EqualFunc(t.Partitions, other.Partitions, same)
}

func (m *memory) put(t *Topic) {
	t = m.rootsCopy(t)
	m.topics[t.Name] = t
	m.learnt[t.Name] = learnt{time.Now().UnixMilli(), m.learnt[t.Name].SettingsLearnt}
	if t.ID != [16]byte{} {
		m.topicsByID[t.ID] = t
	}
}

func (m *memory) forget(t *Topic) change {
	if t == nil {
		return unchanged
	}
	delete(m.topics, t.Name)
	delete(m.topicsByID, t.ID)
	delete(m.settings, t.Name)
	delete(m.learnt, t.Name)
	delete(m.writable, t.Name)
	return reshaped
}

// learnLeader takes in the hint in a Produce response.
func (m *memory) learnLeader(t *Topic, partition int32, hint kmsg.ProduceResponseTopicPartitionCurrentLeader, brokers []kmsg.ProduceResponseBroker) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.topics[t.Name]
	if now == nil || now.ID != t.ID || int(partition) >= len(now.Partitions) ||
		hint.LeaderID < 0 || hint.LeaderEpoch <= now.Partitions[partition].LeaderEpoch {
		return unchanged
	}
	ch := moved
	for _, b := range brokers {
		ch = max(ch, m.learnBroker(b.NodeID, b.Host, b.Port, b.Rack))
	}
	next := *now
	next.Partitions = slices.Clone(now.Partitions)
	next.Partitions[partition].update(hint.LeaderID, hint.LeaderEpoch, true)
	m.put(&next)
	return m.markChanged(ch)
}

func (m *memory) learnVersions(v *kmsg.ApiVersionsResponse) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.versions != nil && slices.Equal(m.versions.AppendTo(nil), v.AppendTo(nil)) {
		return unchanged
	}
	first := m.versions == nil
	m.versions = v
	if first {
		return m.markChanged(reshaped)
	}
	return m.markChanged(moved)
}

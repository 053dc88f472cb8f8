package upstream

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// NoLeader is the leader of a partition that has none.
const NoLeader int32 = -1

// Topic is what was last learnt of a topic. It never changes; news make a new one.
type Topic struct {
	ClusterID  string
	Name       string
	ID         [16]byte // zero if the cluster is too old to have topic IDs
	Internal   bool
	Partitions []Partition // by partition number
}

// Partition is what was last learnt of a partition.
type Partition struct {
	Leader      int32 // or NoLeader
	LeaderEpoch int32 // the highest seen
	LastLeader  int32 // Leader, or the last one seen
	Replicas    []int32
}

// Broker is a broker that is, or once was, in the cluster.
type Broker struct {
	ID   int32
	Host string
	Port int32
	Rack string
	Live bool // listed in the latest metadata
}

// Addr returns the broker's real address.
func (b Broker) Addr() string { return net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))) }

// change says how much an update mattered.
type change int

const (
	unchanged change = iota
	moved            // leaders only: a stale copy still serves in an outage
	reshaped         // brokers, topics or versions: must be on disk before a client relies on it
)

// memory is everything known of the cluster. It does no I/O.
type memory struct {
	mu         sync.RWMutex
	revision   uint64        // counts changes
	reshapedAt atomic.Uint64 // the revision of the last change of that kind
	clusterID  string
	controller int32
	versions   *kmsg.ApiVersionsResponse
	brokers    map[int32]Broker
	topics     map[string]*Topic
	topicsByID map[[16]byte]*Topic
	settings   map[string]Settings
	// These are as in saved.
	heard, surveyed int64
	learnt          map[string]learnt
	// unconfirmed is set while the brokers' addresses were learnt through other
	// seeds than today's. They may be another cluster's, and are not dialled.
	unconfirmed bool
}

func newMemory() *memory {
	m := &memory{}
	m.reset("")
	return m
}

func (m *memory) reset(clusterID string) {
	m.clusterID, m.controller = clusterID, -1
	m.brokers = map[int32]Broker{}
	m.topics = map[string]*Topic{}
	m.topicsByID = map[[16]byte]*Topic{}
	m.settings = map[string]Settings{}
	m.learnt = map[string]learnt{}
}

// ID returns the cluster's ID, or "" if it was never seen.
func (c *Cluster) ID() string {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return c.memory.clusterID
}

// Controller returns the broker last named as the controller, or -1.
func (c *Cluster) Controller() int32 {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return c.memory.controller
}

// Topic returns a remembered topic. It never waits.
func (c *Cluster) Topic(name string) (*Topic, bool) {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	t, ok := c.memory.topics[name]
	return t, ok
}

// TopicByID returns a remembered topic. It never waits.
func (c *Cluster) TopicByID(id [16]byte) (*Topic, bool) {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	t, ok := c.memory.topicsByID[id]
	return t, ok
}

// Topics returns all remembered topics, by name.
func (c *Cluster) Topics() []*Topic {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.memory.topics), func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
}

// Broker returns a remembered broker.
func (c *Cluster) Broker(id int32) (Broker, bool) {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	b, ok := c.memory.brokers[id]
	return b, ok
}

// Brokers returns all remembered brokers, lost ones too, by ID.
func (c *Cluster) Brokers() []Broker {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return slices.SortedFunc(maps.Values(c.memory.brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
}

// Versions returns the cluster's last ApiVersions answer, or nil if it was never
// seen. The caller must not change it.
func (c *Cluster) Versions() *kmsg.ApiVersionsResponse {
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	return c.memory.versions
}

// address returns where a broker may be dialled.
func (m *memory) address(id int32) (string, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	b, ok := m.brokers[id]
	return b.Addr(), ok && !m.unconfirmed
}

// leader returns the present leader of a partition of t, which may be an older copy.
func (m *memory) leader(t *Topic, partition int32) (int32, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	now := m.topics[t.Name]
	switch {
	case now == nil || now.ID != t.ID || now.ClusterID != t.ClusterID:
		return NoLeader, errTopicGone
	case partition < 0 || int(partition) >= len(now.Partitions) || now.Partitions[partition].Leader < 0:
		return NoLeader, ErrNoLeader
	}
	return now.Partitions[partition].Leader, nil
}

func (m *memory) note(ch change) change {
	if ch != unchanged {
		m.revision++
	}
	if ch == reshaped {
		m.reshapedAt.Store(m.revision)
	}
	return ch
}

// learn takes in a Metadata answer. If the answer lists every topic,
// before holds the topics known when it was asked for, and only those are
// forgotten for being absent, since others may be newer than the answer.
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
		if len(before) > 0 && t.Topic != nil {
			listed[*t.Topic] = true
		}
	}
	for _, t := range before {
		if !listed[t.Name] && m.topics[t.Name] == t {
			ch = max(ch, m.forget(t))
		}
	}
	return m.note(ch)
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
	if old.Live = true; old == b { // it has only come back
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

func (m *memory) put(t *Topic) {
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
	return reshaped
}

// learnLeader takes in the hint in a Produce answer.
func (m *memory) learnLeader(t *Topic, partition int32, hint kmsg.ProduceResponseTopicPartitionCurrentLeader, brokers []kmsg.ProduceResponseBroker) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.topics[t.Name]
	if now == nil || now.ID != t.ID || int(partition) >= len(now.Partitions) ||
		hint.LeaderID < 0 || hint.LeaderEpoch <= now.Partitions[partition].LeaderEpoch {
		return unchanged
	}
	for _, b := range brokers {
		m.learnBroker(b.NodeID, b.Host, b.Port, b.Rack)
	}
	next := *now
	next.Partitions = slices.Clone(now.Partitions)
	next.Partitions[partition].update(hint.LeaderID, hint.LeaderEpoch, true)
	m.put(&next)
	return m.note(moved)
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
		return m.note(reshaped)
	}
	return m.note(moved)
}

package upstream

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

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
	settings   map[string]savedSettings
	writable   map[string]bool // a principal's topics, as far as the cluster has said
	revoked    atomic.Bool
	root       *memory // nil in a root's own; its lock is taken after this one's
	// These are as in saved.
	heard, surveyed int64
	learnt          map[string]learnt
	// unconfirmed is set while the brokers' addresses were learnt through other
	// seeds than today's. They may be another cluster's, and are not dialled.
	unconfirmed bool
	// recalledSeeds are those through which it was learnt, if it was read at the start.
	recalledSeeds []string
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
	m.settings = map[string]savedSettings{}
	m.learnt = map[string]learnt{}
	m.writable = map[string]bool{}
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

// Versions returns the cluster's last ApiVersions response, or nil if it was never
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

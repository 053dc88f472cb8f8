// Package meta describes a cluster: its brokers, topics, partitions and settings.
//
// An Image is one version of that description, and a Delta leads from one version to
// the next. Nothing reachable from an Image ever changes, and what a Delta leaves alone
// is shared, so equal pointers in two Images mean "unchanged".
package meta

import (
	"maps"
	"slices"
)

// NoBroker stands for "no leader" and "no controller".
const NoBroker int32 = -1

// Image is the cluster's metadata at one version, as one broker sees it.
type Image struct {
	Version   int64
	ClusterID string
	Format    Format
	// Voters are the brokers that should vote in the controller's Raft group, sorted.
	Voters  []int32
	Brokers map[int32]*Broker
	Topics  map[string]*Topic
	// NextProducerID starts the next block of producer IDs.
	NextProducerID int64
	Settings       Settings
	ACLs           ACLs
	Users          map[string]User
	Quotas         Quotas
	// Groups has those with settings of their own.
	Groups map[string]*Group

	// Config holds the settings in force on this broker.
	Config *BrokerConfig

	self          int32
	static        Values
	topicsByID    map[UUID]*Topic
	groupDefaults GroupConfig
}

// Empty returns version 0 as the given broker sees it. static comes from ParseStatic.
func Empty(self int32, static Values) *Image {
	img := &Image{Format: Format1, self: self, static: static}
	img.Config = img.resolveBroker()
	img.groupDefaults = img.resolveGroup(nil)
	return img
}

// Broker is a registered broker. It stays registered, alive or not, until it is retired.
type Broker struct {
	ID int32 `json:"id"`
	// Epoch is new for each start of the broker, and only grows.
	Epoch int64 `json:"epoch"`
	// Run identifies the process, and Folder its data folder.
	Run    UUID `json:"run"`
	Folder UUID `json:"folder"`
	// Ticket was in the folder before this run registered, and stays there until the folder has the run's Epoch.
	// A folder with neither is a copy from before the run. It is zero if the run could not or did not write one.
	Ticket UUID `json:"ticket,omitzero"`
	// Revoked is a folder whose Raft state dates from before a recovery.
	Revoked UUID `json:"revoked,omitzero"`

	Host     string `json:"host"`
	Port     int32  `json:"port"`
	Rack     string `json:"rack,omitempty"`
	PeerAddr string `json:"peer_addr,omitempty"`

	// Release names the run's release for operators. Both are empty for the first release; use Knows.
	Release string `json:"release,omitempty"`
	Format  Format `json:"format,omitempty"`

	// A fenced broker neither leads nor joins an ISR, and clients are not told of it.
	Fenced bool `json:"fenced,omitempty"`
	// Stopped keeps a broker that handed over fenced until it starts again.
	Stopped bool `json:"stopped,omitempty"`
}

// Topic is a topic with its partitions, indexed by number.
type Topic struct {
	Name       string
	ID         UUID
	Partitions []*Partition
	// Overrides are the settings made on this topic; Config adds the defaults.
	Overrides Values
	Config    *TopicConfig
}

// PartitionID names a partition. A topic made again under one name has another ID.
type PartitionID struct {
	Topic UUID  `json:"topic"`
	Index int32 `json:"index"`
}

// Partition is a partition's placement and leadership.
type Partition struct {
	// Replicas starts with the preferred leader. During a move it holds old and new.
	Replicas []int32 `json:"replicas"`
	// ISR is empty exactly when there is no leader.
	ISR []int32 `json:"isr,omitempty"`
	// Eligible replicas left the ISR while it was below its minimum. The high
	// watermark has stood still since, so they hold everything acknowledged.
	Eligible []int32 `json:"eligible,omitempty"`
	// LastKnown replicas were eligible but stopped uncleanly, and may have lost a tail.
	LastKnown []int32 `json:"last_known,omitempty"`

	Leader int32 `json:"leader"`
	// LeaderEpoch grows when the leader changes, a replica is taken away, or a follower that may have consumers is fenced.
	LeaderEpoch int32 `json:"leader_epoch"`
	// Epoch grows with every change.
	Epoch int32 `json:"epoch"`

	// Target is the replica list that a move ends with; nil without a move.
	// Adding is the part of it that the move brought in.
	Target []int32 `json:"target,omitempty"`
	Adding []int32 `json:"adding,omitempty"`

	// Acknowledged is the last high watermark that the controller heard of before the
	// partition lost its leader. It tells what an unclean election gives up.
	Acknowledged int64 `json:"acknowledged,omitempty"`
}

// Removing returns the replicas that the move in progress will drop.
func (p *Partition) Removing() []int32 {
	if p.Target == nil {
		return nil
	}
	return Without(p.Replicas, p.Target...)
}

// ReplicationFactor counts the replicas, leaving out those that a move is still adding.
func (p *Partition) ReplicationFactor() int { return len(p.Replicas) - len(p.Adding) }

// MinISR is the size of ISR below which p's high watermark must stand still.
func (t *Topic) MinISR(p *Partition) int { return t.MinISRAt(p.ReplicationFactor()) }

// MinISRAt is MinISR for a partition with the given replication factor.
func (t *Topic) MinISRAt(factor int) int {
	switch configured := int(t.Config.MinInsyncReplicas); {
	case configured > 0:
		return min(configured, factor)
	case factor >= 3:
		return 2
	}
	return 1
}

// RequiredISR is the size of ISR that an acks=all write to p needs. It exceeds MinISR
// only if the topic's own setting asks for more copies than p has replicas: the
// cluster's default bends to a small topic, but a topic's own demand is never waived.
func (t *Topic) RequiredISR(p *Partition) int {
	if _, own := t.Overrides[MinInsyncReplicas]; own {
		return int(t.Config.MinInsyncReplicas)
	}
	return t.MinISR(p)
}

// Partition returns nil if t is nil or has no such partition.
func (t *Topic) Partition(index int32) *Partition {
	if t == nil || index < 0 || int(index) >= len(t.Partitions) {
		return nil
	}
	return t.Partitions[index]
}

// TopicByID returns nil if there is no such topic.
func (img *Image) TopicByID(id UUID) *Topic { return img.topicsByID[id] }

// SortedTopics returns every topic, by name.
func (img *Image) SortedTopics() []*Topic {
	topics := make([]*Topic, 0, len(img.Topics))
	for _, name := range slices.Sorted(maps.Keys(img.Topics)) {
		topics = append(topics, img.Topics[name])
	}
	return topics
}

// SortedBrokers returns every registered broker, by ID.
func (img *Image) SortedBrokers() []*Broker {
	brokers := make([]*Broker, 0, len(img.Brokers))
	for _, id := range slices.Sorted(maps.Keys(img.Brokers)) {
		brokers = append(brokers, img.Brokers[id])
	}
	return brokers
}

// Live reports whether a broker is registered and not fenced.
func (img *Image) Live(id int32) bool {
	b := img.Brokers[id]
	return b != nil && !b.Fenced
}

// ReadsFromFollowers reports whether a topic's consumers may be sent to a follower in their rack. A follower of the
// first release would refuse them, and a new leader epoch of an internal topic makes its coordinator load again.
func (img *Image) ReadsFromFollowers(topic string) bool {
	return img.Config.ReplicaSelector == rackAwareSelector && img.Format >= Format2 && !IsInternal(topic)
}

// Without returns a copy of ids that lacks the given ones; nil if none remain.
func Without(ids []int32, drop ...int32) []int32 {
	var kept []int32
	for _, id := range ids {
		if !slices.Contains(drop, id) {
			kept = append(kept, id)
		}
	}
	return kept
}

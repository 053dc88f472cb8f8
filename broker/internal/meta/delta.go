package meta

import (
	"fmt"
	"maps"
	"slices"
)

// Delta is one decision of the controller: the new value of everything it changed.
// Brokers replay outcomes, not requests, so they agree whatever their release.
type Delta struct {
	// Version is the version that the Delta leads to, from the one before.
	Version int64 `json:"version"`
	// Full marks a Delta that leads to Version from nothing.
	Full bool `json:"full,omitempty"`
	// Format raises the cluster's format.
	Format Format `json:"format,omitempty"`

	ClusterID      string    `json:"cluster_id,omitempty"`
	Voters         []int32   `json:"voters,omitempty"`
	NextProducerID int64     `json:"next_producer_id,omitempty"`
	Settings       *Settings `json:"settings,omitempty"`

	AddedACLs   []ACL `json:"added_acls,omitempty"`
	RemovedACLs []ACL `json:"removed_acls,omitempty"`

	Quotas []EntityQuotas `json:"quotas,omitempty"`

	// A nil value removes the user, broker or topic.
	Users   map[string]User      `json:"users,omitempty"`
	Brokers map[int32]*Broker    `json:"brokers,omitempty"`
	Topics  map[UUID]*TopicDelta `json:"topics,omitempty"`
	// Groups holds all the settings of each group that changed.
	Groups map[string]Values `json:"groups,omitempty"`
}

// TopicDelta makes or changes a topic.
type TopicDelta struct {
	Name      string `json:"name"`
	Overrides Values `json:"overrides,omitempty"`
	// Partitions holds the changed and the new ones. New ones leave no gap.
	Partitions map[int32]*Partition `json:"partitions,omitempty"`
}

// Apply returns the Image that d leads to. img stays as it is.
func (img *Image) Apply(d *Delta) (*Image, error) {
	next := *img
	if d.Full {
		next = *Empty(img.self, img.static)
	} else if d.Version != img.Version+1 {
		return nil, fmt.Errorf("metadata version %d does not follow %d", d.Version, img.Version)
	}
	next.Version = d.Version
	next.Format = max(next.Format, d.Format)
	next.NextProducerID = max(next.NextProducerID, d.NextProducerID)
	if d.ClusterID != "" {
		next.ClusterID = d.ClusterID
	}
	if d.Voters != nil {
		next.Voters = d.Voters
	}
	if len(d.AddedACLs)+len(d.RemovedACLs) > 0 {
		next.ACLs = next.ACLs.with(d.AddedACLs, d.RemovedACLs)
	}
	if len(d.Quotas) > 0 {
		next.Quotas = next.Quotas.with(d.Quotas)
	}
	if len(d.Users) > 0 {
		next.Users = cloned(next.Users)
		maps.Copy(next.Users, d.Users)
		maps.DeleteFunc(next.Users, func(_ string, u User) bool { return len(u) == 0 })
	}
	next.applyGroups(d.Groups)
	if len(d.Brokers) > 0 {
		next.Brokers = cloned(next.Brokers)
		maps.Copy(next.Brokers, d.Brokers)
		maps.DeleteFunc(next.Brokers, func(_ int32, b *Broker) bool { return b == nil })
	}
	if len(d.Topics) > 0 || d.Settings != nil {
		next.Topics, next.topicsByID = cloned(next.Topics), cloned(next.topicsByID)
	}
	if d.Settings != nil {
		next.Settings = *d.Settings
		next.Config = next.resolveBroker()
		for _, old := range next.Topics {
			t := *old
			t.Config = next.ResolveTopic(t.Overrides)
			next.put(&t)
		}
	}
	// Removals come first, since a name may pass to a new topic.
	for id, change := range d.Topics {
		if old := next.topicsByID[id]; change == nil && old != nil {
			delete(next.Topics, old.Name)
			delete(next.topicsByID, id)
		}
	}
	for id, change := range d.Topics {
		if change == nil {
			continue
		}
		if err := next.applyTopic(id, change); err != nil {
			return nil, err
		}
	}
	return &next, nil
}

func (img *Image) applyTopic(id UUID, change *TopicDelta) error {
	t := Topic{Name: change.Name, ID: id}
	if old := img.topicsByID[id]; old != nil {
		t = *old
	}
	if t.Config == nil || !maps.Equal(t.Overrides, change.Overrides) {
		t.Overrides, t.Config = change.Overrides, img.ResolveTopic(change.Overrides)
	}
	t.Partitions = slices.Clone(t.Partitions)
	for _, index := range slices.Sorted(maps.Keys(change.Partitions)) {
		switch p := change.Partitions[index]; {
		case p == nil || index < 0 || int(index) > len(t.Partitions):
			return fmt.Errorf("metadata version %d leaves a gap at partition %d of %q", img.Version, index, t.Name)
		case int(index) == len(t.Partitions):
			t.Partitions = append(t.Partitions, p)
		default:
			t.Partitions[index] = p
		}
	}
	img.put(&t)
	return nil
}

func (img *Image) put(t *Topic) { img.Topics[t.Name], img.topicsByID[t.ID] = t, t }

// Snapshot returns the Delta that leads to img from nothing.
func (img *Image) Snapshot() *Delta {
	d := &Delta{
		Version: img.Version, Full: true, Format: img.Format, ClusterID: img.ClusterID, Voters: img.Voters,
		NextProducerID: img.NextProducerID, Settings: &img.Settings, Brokers: img.Brokers,
		AddedACLs: img.ACLs.all, Users: img.Users, Topics: make(map[UUID]*TopicDelta, len(img.Topics)),
	}
	d.Quotas = img.Quotas.Sorted()
	d.Groups = img.groupOverrides()
	for _, t := range img.Topics {
		partitions := make(map[int32]*Partition, len(t.Partitions))
		for index, p := range t.Partitions {
			partitions[int32(index)] = p
		}
		d.Topics[t.ID] = &TopicDelta{Name: t.Name, Overrides: t.Overrides, Partitions: partitions}
	}
	return d
}

// cloned is maps.Clone, except that the result can always be written to.
func cloned[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return M{}
	}
	return maps.Clone(m)
}

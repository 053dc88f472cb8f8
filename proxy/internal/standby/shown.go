package standby

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/weirmq/weir/internal/kafka/upstream"
)

// unknownCluster is shown by a sidecar that has to name the cluster before it has heard of the primary.
const unknownCluster = "weir-primary"

// shown is the one cluster that this sidecar's clients see. Until the first decision that is the primary, and nothing is kept.
// After it, a topic keeps the ID under which it was first shown, unless it is made again while its cluster is active.
type shown struct {
	mu sync.RWMutex
	savedShown
	names map[[16]byte]string // by shown ID
	dirty bool

	saving sync.Mutex
}

type savedShown struct {
	Format    int                   `json:"format"`
	ClusterID string                `json:"cluster_id,omitempty"`
	Topics    map[string]shownTopic `json:"topics"`
}

type shownTopic struct {
	ID         topicID `json:"id"`
	Partitions int     `json:"partitions"`
	// Real is its ID on the cluster that was active under decision Number, which is the last that had it.
	Real   topicID `json:"real"`
	Number int64   `json:"number"`
}

type topicID [16]byte

func (id topicID) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%x", id[:]), nil }

func (id *topicID) UnmarshalText(text []byte) error {
	var raw []byte
	_, err := fmt.Sscanf(string(text), "%x", &raw)
	copy(id[:], raw)
	return err
}

// load discards what was shown unless the sidecar has switched between these clusters.
func (s *shown) load(ctx context.Context, from upstream.Shared, switched bool) (err error) {
	s.Format, s.Topics, s.names = savedFormat, map[string]shownTopic{}, map[[16]byte]string{}
	var data []byte
	if from != nil {
		data, err = from.Load(ctx)
	}
	s.dirty = data != nil && !switched
	if err == nil && data != nil && switched {
		err = json.Unmarshal(data, &s.savedShown)
	}
	if err == nil && (s.Format != savedFormat || s.Topics == nil) {
		err = fmt.Errorf("it is not in format %d", savedFormat)
	}
	if err != nil {
		return fmt.Errorf("cannot read the IDs that clients have seen: %w; remove shown.json from data_dir, and restart the clients too", err)
	}
	for name, t := range s.Topics {
		s.names[t.ID] = name
	}
	return nil
}

// ShownClusterID returns the cluster ID that clients see.
func (s *Switch) ShownClusterID(state *State) string {
	s.shown.mu.RLock()
	id := s.shown.ClusterID
	s.shown.mu.RUnlock()
	if id != "" || state.Number == 0 {
		return cmp.Or(id, s.Cluster(Primary).ID())
	}
	s.shown.mu.Lock()
	defer s.shown.mu.Unlock()
	s.shown.ClusterID, s.shown.dirty = cmp.Or(s.shown.ClusterID, s.Cluster(Primary).ID(), state.PrimaryID, unknownCluster), true
	return s.shown.ClusterID
}

// ShowTopic returns the ID under which clients see a topic of the active cluster.
func (s *Switch) ShowTopic(state *State, t *upstream.Topic) [16]byte {
	if state.Number == 0 {
		return t.ID
	}
	s.shown.mu.RLock()
	was, known := s.shown.Topics[t.Name]
	s.shown.mu.RUnlock()
	if known && (was.Number > state.Number || was.Number == state.Number && was.Real == t.ID && was.Partitions >= len(t.Partitions)) {
		return was.ID
	}
	s.shown.mu.Lock()
	defer s.shown.mu.Unlock()
	now, known := s.asFirstShown(t.Name)
	if !known || now.Number == state.Number && now.Real != t.ID {
		delete(s.shown.names, now.ID)
		now = shownTopic{ID: t.ID}
	}
	if now.Number <= state.Number {
		now.Real, now.Number, now.Partitions = t.ID, state.Number, max(now.Partitions, len(t.Partitions))
	}
	s.shown.Topics[t.Name], s.shown.names[now.ID], s.shown.dirty = now, t.Name, true
	return now.ID
}

// asFirstShown falls back on the primary, which is what clients saw before the first decision. It needs the lock.
func (s *Switch) asFirstShown(name string) (shownTopic, bool) {
	if t, ok := s.shown.Topics[name]; ok {
		return t, true
	}
	if t, ok := s.Cluster(Primary).Topic(name); ok {
		return shownTopic{ID: t.ID, Real: t.ID, Partitions: len(t.Partitions)}, true
	}
	return shownTopic{}, false
}

// Shown returns the ID and the partition count with which clients have seen a topic, which the active cluster may lack.
// ok is false before the first decision, and for a topic that was deleted from the active cluster while it was active.
func (s *Switch) Shown(state *State, name string) (id [16]byte, partitions int, ok bool) {
	if state.Number == 0 {
		return id, 0, false
	}
	_, exists := s.Cluster(state.Active()).Topic(name)
	s.shown.mu.RLock()
	defer s.shown.mu.RUnlock()
	t, known := s.asFirstShown(name)
	return t.ID, t.Partitions, known && (exists || t.Number != state.Number)
}

// TopicName returns the topic that clients know by an ID.
func (s *Switch) TopicName(shownID [16]byte) (string, bool) {
	s.shown.mu.RLock()
	defer s.shown.mu.RUnlock()
	if name, ok := s.shown.names[shownID]; ok {
		return name, true
	}
	t, ok := s.Cluster(Primary).TopicByID(shownID)
	if !ok {
		return "", false
	}
	_, shownOtherwise := s.shown.Topics[t.Name]
	return t.Name, !shownOtherwise
}

// KeepShown saves what has been shown, so that clients see the same after a restart. It is called before they see it.
func (s *Switch) KeepShown() {
	s.shown.saving.Lock()
	defer s.shown.saving.Unlock()
	s.shown.mu.Lock()
	var data []byte
	if s.shown.dirty && s.opts.Shown != nil {
		data, _ = json.Marshal(s.shown.savedShown) // it has no value that cannot be encoded
	}
	s.shown.dirty = false
	s.shown.mu.Unlock()
	if data == nil {
		return
	}
	if err := s.opts.Shown.Save(s.ctx, data); err != nil {
		s.noisy.Warn("cannot save the IDs that clients have seen; after a restart they may differ", "error", err)
	}
}

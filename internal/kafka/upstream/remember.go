package upstream

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/fsutil"
)

const (
	memoryFile     = "cluster.json"
	memoryFormat   = 1
	savePause      = 100 * time.Millisecond
	saveRetryPause = 2 * time.Second
	sharedTimeout  = 2 * time.Second
)

var errFutureFormat = errors.New("it was written by a newer release of Weir: run that release, or remove it")

// saved is the memory as it is kept on disk and shared: one JSON object whose
// first member is the format. Times are milliseconds since 1970, and serve to merge copies.
type saved struct {
	Format     int           `json:"format"`
	Seeds      []string      `json:"seeds"`
	ClusterID  string        `json:"cluster_id"`
	Controller int32         `json:"controller"`
	Versions   []byte        `json:"api_versions"` // the body of an ApiVersions response
	VersionsAt int16         `json:"api_versions_version"`
	Brokers    []savedBroker `json:"brokers"`
	Topics     []savedTopic  `json:"topics"`
	Heard      int64         `json:"heard,omitempty"`    // when the cluster last listed its brokers
	Surveyed   int64         `json:"surveyed,omitempty"` // and all of its topics
	Revoked    bool          `json:"revoked,omitempty"`  // the cluster rejects the credential
}

type savedBroker struct {
	ID   int32  `json:"id"`
	Host string `json:"host"`
	Port int32  `json:"port"`
	Rack string `json:"rack,omitempty"`
	Live bool   `json:"live"`
}

type savedTopic struct {
	Name       string           `json:"name"`
	ID         string           `json:"id"` // in hex
	Internal   bool             `json:"internal,omitempty"`
	Settings   *savedSettings   `json:"settings,omitempty"`
	Writable   *bool            `json:"writable,omitempty"` // for a principal
	Partitions []savedPartition `json:"partitions"`
	learnt
}

type savedPartition struct {
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"epoch"`
	LastLeader  int32   `json:"last_leader"`
	Replicas    []int32 `json:"replicas"`
}

// snapshot returns nil if nothing has changed since the given revision.
func (m *memory) snapshot(seeds []string, since uint64) (*saved, uint64) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	revision := m.revision
	if revision == since || m.versions == nil || m.unconfirmed {
		return nil, since
	}
	s := &saved{
		Format: memoryFormat, Seeds: seeds, ClusterID: m.clusterID, Controller: m.controller,
		Versions: m.versions.AppendTo(nil), VersionsAt: m.versions.Version, Heard: m.heard, Surveyed: m.surveyed,
		Revoked: m.revoked.Load(),
	}
	for _, b := range m.brokers {
		s.Brokers = append(s.Brokers, savedBroker(b))
	}
	for _, t := range m.topics {
		topic := savedTopic{Name: t.Name, ID: hex.EncodeToString(t.ID[:]), Internal: t.Internal, learnt: m.learnt[t.Name]}
		if settings, ok := m.settings[t.Name]; ok {
			topic.Settings = &settings
		}
		if writable, known := m.writable[t.Name]; known {
			topic.Writable = &writable
		}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, savedPartition(p))
		}
		s.Topics = append(s.Topics, topic)
	}
	return s, revision
}

func (s *saved) encode() []byte {
	data, err := json.Marshal(s)
	if err != nil {
		panic(err) // saved holds only plain values
	}
	return data
}

func decodeSaved(data []byte) (*saved, error) {
	var s saved
	err := json.Unmarshal(data, &s)
	switch {
	case s.Format > memoryFormat:
		return nil, errFutureFormat
	case err != nil:
		return nil, err
	case s.Format != memoryFormat:
		return nil, errors.New("it names no format")
	}
	return &s, nil
}

func decodeMemory(data []byte, seeds []string) (*memory, error) {
	s, err := decodeSaved(data)
	if err != nil {
		return nil, err
	}
	m := newMemory()
	m.clusterID, m.controller, m.heard, m.surveyed = s.ClusterID, s.Controller, s.Heard, s.Surveyed
	m.recalledSeeds = s.Seeds
	m.revoked.Store(s.Revoked)
	m.unconfirmed = !slices.ContainsFunc(seeds, func(seed string) bool { return slices.Contains(s.Seeds, seed) })
	m.versions = &kmsg.ApiVersionsResponse{Version: s.VersionsAt}
	if err := m.versions.ReadFrom(s.Versions); err != nil {
		return nil, fmt.Errorf("api_versions: %w", err)
	}
	for _, b := range s.Brokers {
		m.brokers[b.ID] = Broker(b)
	}
	for _, t := range s.Topics {
		id, err := hex.DecodeString(t.ID)
		if err != nil || len(id) != 16 || len(t.Partitions) == 0 {
			return nil, fmt.Errorf("topic %q has no valid ID or no partitions", t.Name)
		}
		topic := &Topic{ClusterID: s.ClusterID, Name: t.Name, ID: [16]byte(id), Internal: t.Internal}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, Partition(p))
		}
		m.put(topic)
		m.learnt[t.Name] = t.learnt
		if t.Settings != nil {
			m.settings[t.Name] = *t.Settings
		}
		if t.Writable != nil {
			m.writable[t.Name] = *t.Writable
		}
	}
	return m, nil
}

// CheckFormat refuses a data folder with a newer release's memory. It changes nothing.
func CheckFormat(dataDir string) error {
	path := filepath.Join(dataDir, memoryFile)
	data, _ := os.ReadFile(path) // New reports any other fault
	if _, err := decodeSaved(data); errors.Is(err, errFutureFormat) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// saver tracks which revision of the memory is where.
type saver struct {
	wanted chan struct{}
	tried  atomic.Uint64 // the last revision whose write has ended, well or not

	mu     sync.Mutex // held while writing the file
	onDisk uint64
	failed bool
}

// changed returns once the memory's shape is on disk. Another caller may have learnt
// the same news first, and still be writing it.
func (c *Cluster) changed(ch change) {
	if c.memory.reshapedAt.Load() > c.saver.tried.Load() {
		c.saveToDisk()
	}
	if ch != unchanged {
		signal(c.saver.wanted)
	}
}

// saveToDisk reports whether the file is up to date. A failure stops nothing.
func (c *Cluster) saveToDisk() bool {
	if c.opts.DataDir == "" {
		return true
	}
	s := &c.saver
	s.mu.Lock()
	defer s.mu.Unlock()
	now, revision := c.memory.snapshot(c.opts.Seeds, s.onDisk)
	if now == nil {
		return true
	}
	err := os.MkdirAll(c.opts.DataDir, 0o700)
	if err == nil {
		err = fsutil.WriteFile(filepath.Join(c.opts.DataDir, memoryFile), now.encode())
	}
	if err == nil {
		s.onDisk = revision
	} else if !s.failed {
		c.log.Warn("cannot save the cluster's metadata; a restart during an outage would use an older copy", "error", err)
	}
	s.failed = err != nil
	s.tried.Store(revision)
	return err == nil
}

func (c *Cluster) keepSaved() {
	var shared lastShare
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-c.saver.wanted:
		}
		start, pause := time.Now(), savePause
		if onDisk := c.saveToDisk(); !c.share(&shared) || !onDisk {
			signal(c.saver.wanted)
			pause = saveRetryPause
		}
		// The memory of a large cluster is saved less often.
		sleep(c.ctx, max(pause, min(10*time.Since(start), refreshInterval)), nil)
	}
}

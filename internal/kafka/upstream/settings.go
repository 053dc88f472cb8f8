package upstream

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minISRConfig        = "min.insync.replicas"
	uncleanConfig       = "unclean.leader.election.enable"
	cleanupConfig       = "cleanup.policy"
	maxBatchConfig      = "max.message.bytes"
	retentionConfig     = "retention.ms"
	timestampTypeConfig = "message.timestamp.type"
	// Only Redpanda lists these two: the first for every topic, the second in releases that have write caching.
	redpandaConfig     = "redpanda.remote.write"
	writeCachingConfig = "write.caching"
)

// Reasons why a topic's settings are not known.
var (
	ErrSettingsDenied      = errors.New("the sidecar may not read the topic's settings")
	ErrSettingsUnsupported = errors.New("the cluster does not serve DescribeConfigs")
	ErrSettingsUnknown     = errors.New("the cluster has not yet told the topic's settings")
)

// Settings are the properties of a topic that decide how durable a write is, and whether it is state.
type Settings struct {
	ReplicationFactor int // of the partition with the fewest replicas
	MinInsyncReplicas int // the replicas that have a record when acks=all is acknowledged; 0 if the cluster does not say
	UncleanElection   bool
	WriteCaching      bool   // Redpanda acknowledges before it has synced
	CleanupPolicy     string // as the cluster lists it; "" if it does not
}

// Compacted reports whether the topic is known to be compacted.
func (s Settings) Compacted() bool { return strings.Contains(s.CleanupPolicy, "compact") }

// reading is how the cluster last responded when it was asked for a topic's settings.
type reading string

const (
	// withoutCleanup marks settings from a release that did not ask for cleanup.policy.
	withoutCleanup reading = ""
	told           reading = "told"
	denied         reading = "denied"
	unsupported    reading = "unsupported"
)

// savedSettings is what is remembered of a topic's settings. A denial keeps the values from before it.
type savedSettings struct {
	ReplicationFactor int     `json:"replication_factor"`
	MinInsyncReplicas int     `json:"min_insync_replicas"`
	UncleanElection   bool    `json:"unclean_election"`
	WriteCaching      bool    `json:"write_caching,omitempty"`
	CleanupPolicy     string  `json:"cleanup_policy,omitempty"`
	RetentionMillis   int64   `json:"retention_ms,omitempty"`
	MaxBatchBytes     int     `json:"max_message_bytes,omitempty"`
	Reading           reading `json:"reading,omitempty"`
}

// parseSettings reads one topic's part of a DescribeConfigs response.
func parseSettings(resource kmsg.DescribeConfigsResponseResource, replicas int) (savedSettings, error) {
	err := kerr.ErrorForCode(resource.ErrorCode)
	if errors.Is(err, kerr.TopicAuthorizationFailed) || errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return savedSettings{Reading: denied}, nil
	}
	settings, raft := savedSettings{ReplicationFactor: replicas, RetentionMillis: parseRetention(resource.Configs), Reading: told}, false
	for _, config := range resource.Configs {
		switch {
		case err != nil || config.Value == nil:
		case config.Name == minISRConfig:
			settings.MinInsyncReplicas, err = strconv.Atoi(*config.Value)
		case config.Name == uncleanConfig:
			settings.UncleanElection, err = strconv.ParseBool(*config.Value)
		case config.Name == cleanupConfig:
			settings.CleanupPolicy = *config.Value
		case config.Name == maxBatchConfig:
			settings.MaxBatchBytes, _ = strconv.Atoi(*config.Value) // only a hint
		case config.Name == redpandaConfig:
			raft = true
		case config.Name == writeCachingConfig:
			raft, settings.WriteCaching = true, *config.Value == "true"
		}
	}
	if err != nil {
		return savedSettings{}, fmt.Errorf("DescribeConfigs: %w", err)
	}
	if raft {
		// Redpanda ignores both settings. A majority has each acknowledged record, and only one of those can be elected.
		settings.MinInsyncReplicas, settings.UncleanElection = replicas/2+1, false
	}
	return settings, nil
}

// parseRetention returns what KnownRetention will, in milliseconds.
func parseRetention(configs []kmsg.DescribeConfigsResponseResourceConfig) (millis int64) {
	for _, config := range configs {
		switch {
		case config.Value == nil:
		case config.Name == cleanupConfig && !strings.Contains(*config.Value, "delete"):
			return 0
		case config.Name == timestampTypeConfig && *config.Value == "LogAppendTime":
			return 0
		case config.Name == retentionConfig:
			millis, _ = strconv.ParseInt(*config.Value, 10, 64)
		}
	}
	if millis < 0 || millis > math.MaxInt64/int64(time.Millisecond) {
		return 0
	}
	return millis
}

// replicationFactor is that of the partition with the fewest replicas.
func (t *Topic) replicationFactor() int {
	fewest := len(t.Partitions[0].Replicas)
	for _, p := range t.Partitions {
		fewest = min(fewest, len(p.Replicas))
	}
	return fewest
}

// learnSettings takes in news of a topic, unless it has been made again since it was asked about.
func (m *memory) learnSettings(asked *Topic, news savedSettings) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := asked.Name
	if now := m.topics[name]; now == nil || now.ID != asked.ID {
		return unchanged
	}
	settings := news
	if news.Reading != told {
		settings = m.settings[name]
		settings.Reading = news.Reading
	}
	if m.settings[name] == settings {
		return unchanged
	}
	m.settings[name] = settings
	m.learnt[name] = learnt{m.learnt[name].Learnt, time.Now().UnixMilli()}
	return m.markChanged(reshaped)
}

// knownSettings is zero for a topic of which nothing is known.
func (m *memory) knownSettings(name string) savedSettings {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.settings[name]
}

// lastReading returns withoutCleanup for a topic of which nothing is known, too.
func (m *memory) lastReading(name string) reading { return m.knownSettings(name).Reading }

// topicSettings returns what is known. With an error that is the values from before a denial, or else only the replication factor.
func (m *memory) topicSettings(topic *Topic) (Settings, reading, error) {
	m.mu.RLock()
	s, known := m.settings[topic.Name]
	m.mu.RUnlock()
	settings := Settings{s.ReplicationFactor, s.MinInsyncReplicas, s.UncleanElection, s.WriteCaching, s.CleanupPolicy}
	switch {
	case !known:
		return Settings{ReplicationFactor: topic.replicationFactor()}, s.Reading, ErrSettingsUnknown
	case s.Reading == denied:
		return settings, s.Reading, ErrSettingsDenied
	case s.Reading == unsupported:
		return settings, s.Reading, ErrSettingsUnsupported
	}
	return settings, s.Reading, nil
}

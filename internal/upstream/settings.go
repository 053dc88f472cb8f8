package upstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	settingsInterval = 5 * time.Second
	settingsWait     = 2 * time.Second // the first time that a topic's settings are needed
	settingsIdle     = 10 * time.Minute

	minISRConfig  = "min.insync.replicas"
	uncleanConfig = "unclean.leader.election.enable"
)

// Reasons why a topic's settings are not known.
var (
	ErrSettingsDenied  = errors.New("the sidecar may not read the topic's settings: grant it DescribeConfigs on the topic")
	ErrSettingsUnknown = errors.New("the cluster has not yet told the topic's settings")
)

// Settings are the properties of a topic that decide how durable a write is.
type Settings struct {
	ReplicationFactor int // of the partition with the fewest replicas
	MinInsyncReplicas int
	UncleanElection   bool
}

// settingsWatch lists the topics whose settings somebody needs.
type settingsWatch struct {
	mu     sync.Mutex
	topics map[string]*watchedTopic
}

type watchedTopic struct {
	asked chan struct{} // closed once the first attempt has ended
	id    [16]byte
	used  time.Time
	err   error // of the latest attempt
}

// TopicSettings returns a topic's settings, at most a few seconds old, or the last
// known ones in an outage. Only the first call for a topic waits, for two seconds at
// most. The error is ErrSettingsDenied or ErrSettingsUnknown.
func (c *Cluster) TopicSettings(name string) (Settings, error) {
	topic, ok := c.Topic(name)
	if !ok {
		return Settings{}, ErrSettingsUnknown
	}
	w := &c.settings
	w.mu.Lock()
	watched := w.topics[name]
	first := watched == nil || watched.id != topic.ID
	if first {
		watched = &watchedTopic{asked: make(chan struct{}), id: topic.ID}
		if w.topics == nil {
			w.topics = map[string]*watchedTopic{}
		}
		w.topics[name] = watched
	}
	watched.used = time.Now()
	w.mu.Unlock()
	if first {
		if c.Health() == nil {
			c.fetchSettings(settingsWait, []string{name})
		}
		close(watched.asked)
	}
	<-watched.asked

	w.mu.Lock()
	err := watched.err
	w.mu.Unlock()
	if err != nil {
		return Settings{}, err
	}
	c.memory.mu.RLock()
	defer c.memory.mu.RUnlock()
	settings, ok := c.memory.settings[name]
	if !ok {
		return Settings{}, ErrSettingsUnknown
	}
	return settings, nil
}

func (c *Cluster) keepSettingsFresh() {
	for sleep(c.ctx, settingsInterval, nil) {
		var names []string
		c.settings.mu.Lock()
		for name, watched := range c.settings.topics {
			if time.Since(watched.used) > settingsIdle && c.Health() == nil {
				delete(c.settings.topics, name)
			} else {
				names = append(names, name)
			}
		}
		c.settings.mu.Unlock()
		if len(names) > 0 {
			c.fetchSettings(refreshTimeout, names)
		}
	}
}

// fetchSettings leaves the last known settings in force if the cluster does not answer.
func (c *Cluster) fetchSettings(limit time.Duration, names []string) {
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	replicas := kmsg.NewPtrMetadataRequest()
	replicas.AllowAutoTopicCreation = false
	configs := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range names {
		replicas.Topics = append(replicas.Topics, kmsg.MetadataRequestTopic{Topic: &name})
		configs.Resources = append(configs.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: []string{minISRConfig, uncleanConfig},
		})
	}
	if _, err := c.Metadata(ctx, replicas); err != nil {
		return
	}
	answer, err := c.Request(ctx, AnyBroker, configs)
	if err != nil {
		return
	}
	ch := unchanged
	for _, resource := range answer.(*kmsg.DescribeConfigsResponse).Resources {
		settings, err := parseSettings(resource)
		var verdict error
		switch {
		case err == nil:
			ch = max(ch, c.memory.learnSettings(resource.ResourceName, settings))
		case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
			verdict = ErrSettingsDenied
		default:
			c.log.Debug("cannot read a topic's settings", "topic", resource.ResourceName, "error", err)
			continue
		}
		c.settings.mu.Lock()
		if watched := c.settings.topics[resource.ResourceName]; watched != nil {
			watched.err = verdict
		}
		c.settings.mu.Unlock()
	}
	c.changed(ch)
}

// parseSettings takes Kafka's default for a setting that the cluster does not list.
func parseSettings(resource kmsg.DescribeConfigsResponseResource) (Settings, error) {
	settings := Settings{MinInsyncReplicas: 1}
	err := kerr.ErrorForCode(resource.ErrorCode)
	for _, config := range resource.Configs {
		switch {
		case err != nil || config.Value == nil:
		case config.Name == minISRConfig:
			settings.MinInsyncReplicas, err = strconv.Atoi(*config.Value)
		case config.Name == uncleanConfig:
			settings.UncleanElection, err = strconv.ParseBool(*config.Value)
		}
	}
	if err != nil {
		return Settings{}, fmt.Errorf("DescribeConfigs: %w", err)
	}
	return settings, nil
}

func (m *memory) learnSettings(name string, settings Settings) change {
	m.mu.Lock()
	defer m.mu.Unlock()
	topic := m.topics[name]
	if topic == nil {
		return unchanged
	}
	settings.ReplicationFactor = len(topic.Partitions[0].Replicas)
	for _, p := range topic.Partitions {
		settings.ReplicationFactor = min(settings.ReplicationFactor, len(p.Replicas))
	}
	if m.settings[name] == settings {
		return unchanged
	}
	m.settings[name] = settings
	m.learnt[name] = learnt{m.learnt[name].Learnt, time.Now().UnixMilli()}
	return m.note(reshaped)
}

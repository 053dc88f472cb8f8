package upstream

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	settingsInterval = 5 * time.Second
	settingsWait     = 2 * time.Second // the first time that a topic's settings are needed
	settingsIdle     = 10 * time.Minute
	// deniedInterval is the longest between two requests that are denied. Brokers log each one.
	deniedInterval = time.Minute
	// settingsPerRequest bounds the topics in one DescribeConfigs request.
	settingsPerRequest = 1000
)

// settingsWatch keeps topics' settings fresh. An outage must find them known, so those of a topic that
// Options.FollowsSettings names are read as soon as it is seen, and again with each survey. Those of a topic in use
// are read every few seconds.
type settingsWatch struct {
	wanted chan struct{} // a topic has come into use
	// readingNew is held while new topics are read, so that whoever else has seen them waits for that. It guards failed.
	readingNew chan struct{}
	failed     time.Time

	mu    sync.Mutex
	inUse map[string]*watchedTopic
}

type watchedTopic struct {
	id        [16]byte
	firstRead sync.Once
	used      time.Time
	// While the topic's settings are denied, the pause between two requests doubles.
	pause time.Duration
	due   time.Time
}

func (w *settingsWatch) init() {
	w.wanted, w.readingNew, w.inUse = make(chan struct{}, 1), make(chan struct{}, 1), map[string]*watchedTopic{}
}

func (w *settingsWatch) use(topic *Topic) *watchedTopic {
	w.mu.Lock()
	defer w.mu.Unlock()
	watched := w.inUse[topic.Name]
	if watched == nil || watched.id != topic.ID {
		watched = &watchedTopic{id: topic.ID}
		w.inUse[topic.Name] = watched
		signal(w.wanted)
	}
	watched.used = time.Now()
	return watched
}

// TopicSettings returns a topic's settings, at most a few seconds old, or the last known ones in an outage. Only the
// first call for a topic waits, for two seconds at most. The error is one of the three ErrSettings.
func (c *Cluster) TopicSettings(name string) (Settings, error) {
	topic, ok := c.Topic(name)
	if !ok {
		return Settings{}, ErrSettingsUnknown
	}
	c.readOnce(name, c.settings.use(topic))
	settings, _, err := c.memory.topicSettings(topic)
	return settings, err
}

// Compacted reports whether a topic was compacted when the cluster last told. It waits as TopicSettings does, but only if
// the cluster has never responded about that. The error is one of the three ErrSettings.
func (c *Cluster) Compacted(name string) (bool, error) {
	topic, ok := c.Topic(name)
	if !ok {
		return false, ErrSettingsUnknown
	}
	watched := c.settings.use(topic)
	if c.memory.lastReading(name) == withoutCleanup {
		c.readOnce(name, watched)
	}
	settings, last, err := c.memory.topicSettings(topic)
	if last == withoutCleanup {
		return false, ErrSettingsUnknown
	}
	return settings.Compacted() || err != nil && c.root.KnownCompacted(name), err // another principal may have been told
}

// KnownCompacted is Compacted for a topic that may never be written to. It neither waits nor keeps the topic fresh.
func (c *Cluster) KnownCompacted(name string) bool {
	return Settings{CleanupPolicy: c.memory.knownSettings(name).CleanupPolicy}.Compacted()
}

// KnownBatchLimit returns the size of the largest batch that a topic takes, or 0 if the cluster has not told. It never waits.
func (c *Cluster) KnownBatchLimit(name string) int { return c.memory.knownSettings(name).MaxBatchBytes }

// KnownRetention returns for how long after its producer's timestamp a topic keeps a record. It is 0 if that
// timestamp limits nothing, or the cluster has not told. It never waits.
func (c *Cluster) KnownRetention(name string) time.Duration {
	return time.Duration(c.memory.knownSettings(name).RetentionMillis) * time.Millisecond
}

func (c *Cluster) readOnce(name string, watched *watchedTopic) {
	watched.firstRead.Do(func() {
		if c.Health() == nil {
			c.refreshSettings(settingsWait, []string{name})
		}
	})
}

func (c *Cluster) follows(name string) bool {
	return c.opts.FollowsSettings != nil && c.opts.FollowsSettings(name)
}

// readNewSettings reads the settings of the followed topics that resp is the first to name, before a client hears of them.
// After a failure it leaves that to keepSettingsFresh for a while, so that Metadata is not held up again and again.
func (c *Cluster) readNewSettings(ctx context.Context, resp *kmsg.MetadataResponse) {
	read := func(name string) bool { return c.memory.lastReading(name) != withoutCleanup }
	var names []string
	for _, t := range resp.Topics {
		if t.ErrorCode == 0 && t.Topic != nil && !read(*t.Topic) && c.follows(*t.Topic) {
			names = append(names, *t.Topic)
		}
	}
	if len(names) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settingsWait)
	defer cancel()
	w := &c.settings
	select {
	case w.readingNew <- struct{}{}:
		defer func() { <-w.readingNew }()
	case <-ctx.Done():
		return
	}
	if time.Since(w.failed) < refreshInterval {
		return
	}
	err := c.readSettings(ctx, slices.DeleteFunc(names, read))
	if err != nil && ctx.Err() != nil {
		w.failed = time.Now()
	}
}

func (c *Cluster) keepSettingsFresh() {
	var surveyed time.Time
	for sleep(c.ctx, refreshPause, nil) && sleep(c.ctx, settingsInterval, c.settings.wanted) {
		if c.Health() != nil {
			continue
		}
		if names := c.dueSettings(); len(names) > 0 {
			c.refreshSettings(refreshTimeout, names)
		}
		survey := time.Since(surveyed) > surveyInterval
		var names []string
		for _, topic := range c.Topics() {
			if (survey || c.memory.lastReading(topic.Name) == withoutCleanup) && c.follows(topic.Name) {
				names = append(names, topic.Name)
			}
		}
		ctx, cancel := context.WithTimeout(c.ctx, refreshTimeout)
		err := c.readSettings(ctx, names)
		cancel()
		if survey && err == nil {
			surveyed = time.Now()
		}
	}
}

// dueSettings lists the topics in use that are to be read now, and forgets those that are no longer used.
func (c *Cluster) dueSettings() (names []string) {
	w, now := &c.settings, time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	for name, watched := range w.inUse {
		switch {
		case now.Sub(watched.used) > settingsIdle:
			delete(w.inUse, name)
		case c.memory.lastReading(name) != denied:
			names, watched.pause = append(names, name), 0
		case now.After(watched.due):
			names, watched.due = append(names, name), now.Add(watched.pause)
			watched.pause = min(max(2*watched.pause, settingsInterval), deniedInterval)
		}
	}
	return names
}

// refreshSettings reads the topics' replicas too. It leaves the last known settings in force if the cluster does not respond.
func (c *Cluster) refreshSettings(limit time.Duration, names []string) {
	ctx, cancel := context.WithTimeout(c.ctx, limit)
	defer cancel()
	replicas := kmsg.NewPtrMetadataRequest()
	replicas.AllowAutoTopicCreation = false
	for _, name := range names {
		replicas.Topics = append(replicas.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	_, err := c.Metadata(ctx, replicas)
	if err == nil {
		err = c.readSettings(ctx, names)
	}
	if err != nil {
		c.log.Debug("cannot read the topics' settings", "error", err)
	}
}

func (c *Cluster) readSettings(ctx context.Context, names []string) error {
	ch := unchanged
	defer func() { c.changed(ch) }()
	for some := range slices.Chunk(names, settingsPerRequest) {
		asked, req := map[string]*Topic{}, kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range some {
			topic, ok := c.Topic(name)
			switch {
			case !ok:
			case !c.servesDescribeConfigs():
				ch = max(ch, c.memory.learnSettings(topic, savedSettings{Reading: unsupported}))
			default:
				asked[name] = topic
				req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
					ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name,
					ConfigNames: []string{minISRConfig, uncleanConfig, cleanupConfig, redpandaConfig, writeCachingConfig, retentionConfig, timestampTypeConfig, maxBatchConfig},
				})
			}
		}
		if len(asked) == 0 {
			continue
		}
		resp, err := c.Request(ctx, AnyBroker, req)
		if err != nil {
			return err
		}
		for _, resource := range resp.(*kmsg.DescribeConfigsResponse).Resources {
			ch = max(ch, c.learnResource(asked[resource.ResourceName], resource))
		}
	}
	return nil
}

func (c *Cluster) learnResource(topic *Topic, resource kmsg.DescribeConfigsResponseResource) change {
	if topic == nil {
		return unchanged
	}
	settings, err := parseSettings(resource, topic.replicationFactor())
	if err != nil {
		c.log.Debug("cannot read a topic's settings", "topic", topic.Name, "error", err)
		return unchanged
	}
	if !c.isRoot() && settings.Reading == told {
		c.root.memory.learnSettings(topic, settings)
		signal(c.root.saver.wanted)
	}
	return c.memory.learnSettings(topic, settings)
}

func (c *Cluster) servesDescribeConfigs() bool {
	versions := c.Versions()
	_, newest := supported(versions, kmsg.DescribeConfigs.Int16())
	return versions == nil || newest >= 0
}

package replica

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// Observer hears which partitions of a topic this broker leads. Its functions must not block. For one partition
// the calls alternate and never overlap: a new leader epoch brings a Resign and then a Lead.
type Observer struct {
	Lead   func(partition, leaderEpoch int32)
	Resign func(partition int32)
}

// Watch registers the observer of a topic. It must be called before the first image is applied.
func (m *Manager) Watch(topic string, o Observer) {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	m.observers[topic] = o
}

// Apply makes, removes, promotes and demotes replicas as an image says. The image must show this run's
// registration: an older one could make this broker lead with a log that has since lost its tail.
// It may go on to the image that Options.Newest gives, so the next call must bring none older than that.
func (m *Manager) Apply(image *meta.Image) {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	for image != nil {
		image = m.apply(image, m.newest)
	}
}

// apply returns nil when it has finished. Making many logs takes seconds, for which no election should wait, so it
// breaks that off once newest, if there is one, gives a later image. It returns that, to be applied next.
func (m *Manager) apply(image *meta.Image, newest func() *meta.Image) (later *meta.Image) {
	done := make(chan struct{})
	m.applying.Store(&done)
	defer close(done)
	defer m.applying.Store(nil)

	old := m.state.Load()
	next := m.stateFor(image, old)
	m.leaderThrottle.SetRate(image.Config.LeaderThrottledRate)
	m.followerThrottle.SetRate(image.Config.FollowerThrottledRate)
	m.state.Store(next)
	defer close(old.superseded)

	// Changes of role come first: they are quick, and clients are waiting for them.
	var gone, missing []*partition
	for _, p := range old.partitions {
		if next.byName[p.name] != p {
			p.retire()
			gone = append(gone, p)
		}
	}
	now := m.now()
	for _, p := range next.partitions {
		if p.log == nil {
			missing = append(missing, p)
		} else {
			p.applyRole(now, m.roleOf(image, p.name))
		}
	}
	m.assignFetchers(next)
	m.notifyObservers(gone, next.partitions)

	m.remove(gone)
	m.each(len(missing), func(i int) {
		// The first few are always tried, so that no stream of images can keep every log from being made.
		if i < diskWorkers || laterThan(image, newest) == nil {
			m.create(missing[i], m.roleOf(image, missing[i].name))
		}
	})
	if len(missing) > 0 {
		m.assignFetchers(next)
		m.notifyObservers(nil, missing)
	}
	incomplete := slices.ContainsFunc(missing, func(p *partition) bool { return p.log == nil })
	m.incomplete.Store(incomplete)
	if incomplete {
		return laterThan(image, newest)
	}
	return nil
}

func laterThan(image *meta.Image, newest func() *meta.Image) *meta.Image {
	if newest == nil {
		return nil
	}
	if latest := newest(); latest.Version > image.Version {
		return latest
	}
	return nil
}

func (m *Manager) stateFor(image *meta.Image, old *state) *state {
	s := newState()
	s.image, s.settings, s.fetchers = image, settingsOf(image, m.id), slices.Clone(old.fetchers)
	for _, topic := range image.SortedTopics() {
		if t := old.traffic[topic.ID]; t != nil {
			s.traffic[topic.ID] = t
		}
		for index, placed := range topic.Partitions {
			if !slices.Contains(placed.Replicas, m.id) {
				continue
			}
			name := TopicPartition{topic.Name, int32(index)}
			p := old.byName[name]
			if p == nil || p.topicID != topic.ID {
				p = m.newPartition(s, name, topic.ID)
			}
			s.add(p)
			s.settings.maintainEvery = min(s.settings.maintainEvery, max(topic.Config.FlushInterval, minMaintainInterval))
			leader := placed.Leader
			if leader != m.id && leader != meta.NoBroker && s.fetcherOf(leader) == nil {
				s.fetchers = append(s.fetchers, &Fetcher{Leader: leader, manager: m, changed: make(chan struct{}, 1)})
			}
		}
	}
	return s
}

func (m *Manager) newPartition(s *state, name TopicPartition, topicID [16]byte) *partition {
	if s.traffic[topicID] == nil {
		s.traffic[topicID] = new(traffic)
	}
	return &partition{manager: m, name: name, topicID: topicID, traffic: s.traffic[topicID], leader: meta.NoBroker, leaderEpoch: -1}
}

func (s *state) add(p *partition) {
	s.partitions, s.byName[p.name] = append(s.partitions, p), p
}

// Fetchers returns a Fetcher for each broker that this one has followed, in the order they were made, and a
// channel that is closed when there may be more.
func (m *Manager) Fetchers() ([]*Fetcher, <-chan struct{}) {
	s := m.state.Load()
	return s.fetchers, s.superseded
}

func (m *Manager) assignFetchers(s *state) {
	byLeader := map[int32][]following{}
	for _, p := range s.partitions {
		topic := s.image.Topics[p.name.Topic]
		if placed := topic.Partitions[p.name.Partition]; p.log != nil && !p.shouldNotFetch(topic, placed) {
			limited := topic.Config.FollowerThrottled.Has(p.name.Partition, m.id) && !slices.Contains(placed.ISR, m.id)
			byLeader[placed.Leader] = append(byLeader[placed.Leader], following{p, placed.LeaderEpoch, limited})
		}
	}
	for _, f := range s.fetchers {
		f.assign(s.settings.brokerEpoch, byLeader[f.Leader])
	}
}

// notifyObservers tells observers what has changed. Only Apply changes a role, so it needs no partition's lock to read one.
func (m *Manager) notifyObservers(gone, present []*partition) {
	for _, p := range slices.Concat(gone, present) {
		observer, watched := m.observers[p.name.Topic]
		if !watched {
			continue
		}
		epoch, led := m.observedEpochs[p]
		if led && (p.state() != stateLeader || epoch != p.leaderEpoch) {
			delete(m.observedEpochs, p)
			observer.Resign(p.name.Partition)
			led = false
		}
		if !led && p.state() == stateLeader {
			m.observedEpochs[p] = p.leaderEpoch
			observer.Lead(p.name.Partition, p.leaderEpoch)
		}
	}
}

func (m *Manager) folder(p *partition) string {
	return filepath.Join(m.dir, log.DirName(p.name.Topic, p.name.Partition))
}

func (m *Manager) open(p *partition, config log.Config) {
	l, err := log.Open(log.Options{FS: m.fs, Dir: m.folder(p), TopicID: p.topicID, Config: config, Logger: m.log, Writers: m.writers}, m.now())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log, p.openErr = l, err
	if err == nil {
		p.resignation = nil
	}
}

// create makes the log of a replica that is new here. If that fails, Maintain tries again.
func (m *Manager) create(p *partition, r *role) {
	m.open(p, r.config)
	if errors.Is(p.openErr, log.ErrOtherTopic) && log.Remove(m.fs, m.folder(p)) == nil {
		m.open(p, r.config)
	}
	if p.openErr != nil {
		m.metrics.storageErrors.Inc()
		m.noisy.Error("cannot make a log", "partition", p.name, "error", p.openErr)
		if r.leader == m.id {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.diskRefused(m.now(), r.leaderEpoch)
		}
		return
	}
	p.applyRole(m.now(), r)
}

// remove deletes the logs of retired replicas. A folder that resists is removed at the next start at the latest.
func (m *Manager) remove(gone []*partition) {
	m.each(len(gone), func(i int) {
		p := gone[i]
		if p.log != nil {
			p.log.Discard()
		}
		if err := m.removeFolder(p); err != nil {
			m.metrics.storageErrors.Inc()
			m.noisy.Error("cannot remove a log", "partition", p.name, "error", err)
			return
		}
		m.noisy.Info("removed a replica that no longer belongs here", "partition", p.name)
	})
}

// Package share serves ShareFetch and ShareAcknowledge (KIP-932) for the partitions that this broker leads.
//
// Package inflight makes the decisions about records. This package has the share sessions, reads the logs, runs the
// timers, and exchanges each share-partition's state with its group's coordinator.
//
// A request changes the windows in memory, and then saves all that it changed in one write, from its own goroutine.
// It responds only once that is committed, also if it has only acquired records: a leader that has been replaced, or
// whose group was reset, learns so from the refusal and delivers nothing.
//
// Locks are taken in this order: session.mu, Manager.mu, partition.mu. None is held while the coordinator is asked.
package share

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/interbroker"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share/inflight"
	"github.com/weirmq/weir/internal/logx"
)

// Options are the parts of the broker that a Manager uses.
type Options struct {
	BrokerID int32
	Image    func() *meta.Image
	Replicas *replica.Manager
	Groups   *group.Coordinator
	Peers    *interbroker.Client
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// Manager is what Kafka calls the SharePartitionManager. It is safe for concurrent use.
type Manager struct {
	options Options
	log     *slog.Logger
	metrics *metrics
	ctx     context.Context
	cancel  context.CancelFunc

	mu       sync.Mutex
	sessions map[sessionKey]*session
	// partitions has, by group, the share-partitions that are in a session or have locks.
	partitions map[string]map[meta.PartitionID]*partition
}

// New returns a Manager without sessions.
func New(o Options) *Manager {
	m := &Manager{
		options: o, log: logx.Limited(o.Logger),
		sessions: map[sessionKey]*session{}, partitions: map[string]map[meta.PartitionID]*partition{},
	}
	m.metrics = newMetrics(o.Metrics, m)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Close ends all waiting, and stops the timers. What is locked becomes available under the next leader.
func (m *Manager) Close() {
	m.cancel()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, partitions := range m.partitions {
		for _, p := range partitions {
			p.stopTimer()
		}
	}
}

func (m *Manager) settings(group string) meta.GroupConfig {
	return m.options.Image().GroupConfig(group)
}

func windowConfig(settings meta.GroupConfig) inflight.Config {
	return inflight.Config{
		LockDuration:  settings.ShareLockDuration,
		DeliveryLimit: int16(settings.ShareDeliveryLimit),
		MaxLocks:      int64(settings.ShareMaxLocks),
	}
}

// watch returns a share-partition that this broker leads, and has it wake a session until unwatch is called.
func (m *Manager) watch(s *session, id meta.PartitionID) (*partition, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.partitions[s.group][id]
	if p == nil || p.reader.Err() != nil {
		reader, err := m.options.Replicas.NewReader(id)
		if err != nil {
			return nil, err
		}
		if m.partitions[s.group] == nil {
			m.partitions[s.group] = map[meta.PartitionID]*partition{}
		}
		p = &partition{manager: m, group: s.group, id: id, reader: reader, watchers: map[*session]func(){}}
		m.partitions[s.group][id] = p
	}
	p.addWatcher(s)
	return p, nil
}

func (m *Manager) unwatch(s *session, p *partition) {
	p.removeWatcher(s)
	m.dropIfUnused(p)
}

func (m *Manager) dropIfUnused(p *partition) {
	m.mu.Lock()
	defer m.mu.Unlock()
	partitions := m.partitions[p.group]
	if partitions[p.id] != p || p.inUse() {
		return
	}
	p.stopTimer()
	delete(partitions, p.id)
	if len(partitions) == 0 {
		delete(m.partitions, p.group)
	}
}

// find returns nil if no member holds records of the share-partition or waits for them.
func (m *Manager) find(group string, id meta.PartitionID) *partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.partitions[group][id]
}

func (m *Manager) partitionsOf(group string) []*partition {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.partitions[group]))
}

package replica

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// Tick times out writes and finds lagging followers. It returns the ISR changes
// to put to the controller; they may be lost, repeated or delayed, since only an image changes an ISR here.
func (m *Manager) Tick() []meta.ISRChange {
	s, now := m.state.Load(), m.now()
	away := m.followerConnections.absent(now, s.settings.maxLag)
	absent := func(id int32) bool { return slices.Contains(away, id) }
	tickAll := slices.ContainsFunc(away, s.image.Live)
	self := meta.Member{ID: m.id, Epoch: s.settings.brokerEpoch}
	changes := m.resignations(now, s)
	for _, p := range s.partitions {
		if !tickAll && !p.needsTick.Load() {
			continue
		}
		if change, due := p.tick(now, self, absent); due {
			changes = append(changes, change)
		}
	}
	return changes
}

// Maintain applies retention if that is due, syncs by time, saves high watermarks, and tries again what the disk
// refused before. Calls must not overlap.
func (m *Manager) Maintain() {
	var healed atomic.Bool
	maintain := (*log.Log).MaintainWithoutRetention
	if m.retentionDue() {
		maintain = (*log.Log).Maintain
	}
	job := func(p *partition, l *log.Log) error {
		if p.readsAgain(m.now()) {
			healed.Store(true)
		}
		start := l.Offsets().Start
		err := maintain(l, m.now())
		if l.Offsets().Start != start {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.notify(true, true)
			p.announceStart()
		}
		return err
	}
	// Side by side, since thousands of checkpoints may fall due together, and flush.ms and retention wait behind them.
	partitions := m.state.Load().partitions
	m.each(len(partitions), func(i int) { m.withLog(partitions[i], job) })
	m.removeDueFolders()
	if healed.Load() || m.incomplete.Load() {
		m.applyMu.Lock()
		defer m.applyMu.Unlock()
		m.apply(m.Image(), nil)
	}
}

func (m *Manager) retentionDue() bool {
	now, interval := m.now(), m.settings().retainEvery
	if m.retainAt.IsZero() {
		m.retainAt = now.Add(min(interval, firstRetentionCheck))
	}
	if now.Before(m.retainAt) {
		return false
	}
	m.retainAt = now.Add(interval)
	return true
}

// Compact compacts the logs that are due, one after the other: those of the internal topics, or all others.
func (m *Manager) Compact(ctx context.Context, internal bool) {
	compact := func(_ *partition, l *log.Log) error {
		did, err := l.Compact(ctx, m.now())
		if did {
			m.metrics.compactions.Inc()
		}
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	for _, p := range m.state.Load().partitions {
		if meta.IsInternal(p.name.Topic) == internal && ctx.Err() == nil {
			m.withLog(p, compact)
		}
	}
}

// withLog skips a log that has not been given its topic's settings: the defaults could delete its records.
func (m *Manager) withLog(p *partition, job func(*partition, *log.Log) error) {
	l := p.servingLog()
	if l == nil {
		return
	}
	if err := job(p, l); err != nil && p.servingLog() != nil {
		m.noisy.Warn("cannot tidy a log", "partition", p.name, "error", err)
		m.storageFailed(p, l, err)
	}
}

// Size is the size of one replica on disk.
type Size struct {
	TopicPartition
	Bytes int64
	Lag   int64 // how far its end is behind its leader's high watermark
}

// Disk describes the data folder.
type Disk struct {
	Dir         string
	Total, Free int64 // of its volume; -1 if unknown
	Replicas    []Size
}

// Disk returns the use of the data folder, with replicas by topic and number.
func (m *Manager) Disk() Disk {
	d := Disk{Dir: m.dir}
	var err error
	d.Total, d.Free, err = m.fs.Usage(m.dir)
	if err != nil {
		d.Total, d.Free = -1, -1
	}
	for _, p := range m.state.Load().partitions {
		if l := p.servingLog(); l != nil {
			p.mu.Lock()
			d.Replicas = append(d.Replicas, Size{p.name, l.Size(), max(0, p.leaderWatermark-l.Offsets().End)})
			p.mu.Unlock()
		}
	}
	return d
}

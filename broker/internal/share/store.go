package share

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/group"
	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	// exchangeTimeout is how long a request tries to reach the coordinator. Clients wait at least twice as long.
	exchangeTimeout = 5 * time.Second
	exchangePause   = 50 * time.Millisecond
	// maxExchanged bounds the share-partitions in one exchange, and so the size of the coordinator's batch.
	maxExchanged = 128
)

// operation is what a leader asks of a coordinator. Either may be repeated, and may arrive late.
type operation int8

const (
	claiming operation = iota
	writing
)

// save writes snapshots, of which some may be nil, and gives each its outcome.
func (m *Manager) save(ctx context.Context, groupID string, snapshots []*snapshot) {
	snapshots = slices.DeleteFunc(slices.Clone(snapshots), func(s *snapshot) bool { return s == nil })
	if len(snapshots) == 0 {
		return
	}
	states := make([]group.ShareState, len(snapshots))
	for i, s := range snapshots {
		states[i] = group.ShareState{ID: s.partition.id, Stored: s.stored}
	}
	began := time.Now()
	m.exchange(ctx, writing, groupID, states)
	m.metrics.writes.Observe(time.Since(began).Seconds())
	for i, s := range snapshots {
		s.err = states[i].Err
		if s.err != nil {
			s.partition.failed(s)
		}
	}
}

// saveAndDrop saves changes that no response waits for, and forgets the partitions that nobody uses.
func (m *Manager) saveAndDrop(groupID string, partitions []*partition) {
	snapshots := make([]*snapshot, len(partitions))
	for i, p := range partitions {
		snapshots[i] = p.snapshot(false)
	}
	m.save(m.ctx, groupID, snapshots)
	for _, p := range partitions {
		m.dropIfUnused(p)
	}
}

// exchange follows the coordinator through changes of leader. If it reports false, it has run out of time, and the
// states that it did not get through have COORDINATOR_NOT_AVAILABLE.
func (m *Manager) exchange(ctx context.Context, op operation, groupID string, states []group.ShareState) bool {
	if len(states) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	for len(states) > 0 {
		n := min(len(states), maxExchanged)
		attempt := slices.Clone(states[:n])
		err := m.ask(ctx, op, groupID, attempt)
		if err == nil {
			states = states[copy(states, attempt):]
			continue
		}
		if pause(ctx, exchangePause) {
			continue
		}
		if m.ctx.Err() == nil {
			m.log.Warn("cannot reach a share group's coordinator; its members get no records until it is back", "group", groupID, "error", err)
		}
		for i := range states {
			states[i].Err = kerr.CoordinatorNotAvailable
		}
		return false
	}
	return true
}

// ask makes one attempt.
func (m *Manager) ask(ctx context.Context, op operation, groupID string, states []group.ShareState) error {
	image := m.options.Image()
	switch coordinator := coord.Offsets.Leader(image, coord.Offsets.PartitionFor(image, groupID)); coordinator {
	case meta.NoBroker:
		return kerr.CoordinatorNotAvailable
	case m.options.BrokerID:
		return m.askLocal(ctx, op, groupID, states)
	default:
		return m.askRemote(ctx, coordinator, op, groupID, states)
	}
}

func (m *Manager) askLocal(ctx context.Context, op operation, groupID string, states []group.ShareState) error {
	serve := m.options.Groups.WriteShareStates
	if op == claiming {
		serve = m.options.Groups.ClaimShareStates
	}
	if err := serve(ctx, groupID, states); err != nil {
		return err
	}
	return nil
}

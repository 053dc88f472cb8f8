package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/position"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	positionsFile = "positions.json"
	// consumersTick is how soon a hold is announced, a release is applied and a new position is saved.
	consumersTick = time.Second
	sweepEvery    = time.Minute
	// coordinatorPatience is how long a consumer waits while the sidecar asks a coordinator about its group.
	coordinatorPatience = 2 * time.Second

	releasesNote = "releases"
	maxReleases  = 1000
)

// consumers does the I/O of package position, for a sidecar that has a standby. Its steps are in step_members.go,
// step_commits.go and step_positions.go.
type consumers struct {
	server *Server
	keeper *position.Keeper

	releasing sync.Mutex
}

// releases is the fleet's note of what operators have released under a decision.
type releases struct {
	Number   int64              `json:"decision"`
	Releases []position.Release `json:"releases"`
}

func newConsumers(s *Server) *consumers {
	state := s.opts.Standby.State()
	keeper, err := position.Open(time.Now(), filepath.Join(s.opts.Config.DataDir, positionsFile), decisionOf(state))
	if err != nil {
		s.log.Warn("cannot read where consumers were, so those that keep their own offsets may be held", "error", err)
	}
	c := &consumers{server: s, keeper: keeper}
	c.applyReleases(state)
	return c
}

func decisionOf(state *standby.State) position.Decision {
	return position.Decision{Number: state.Number, Time: state.Time, Ends: state.Ends, SameOffsets: state.SameOffsets}
}

func (c *consumers) ledger(state *standby.State) *position.Ledger {
	return c.keeper.Under(time.Now(), decisionOf(state))
}

func (r request) consumer() position.Client {
	return position.Client{ID: r.ClientID, Principal: r.conn.producer.Principal}
}

// run saves the positions, announces the holds and clears up after each switch, until ctx ends.
func (c *consumers) run(ctx context.Context) {
	defer c.save()
	var leaving sync.WaitGroup
	defer leaving.Wait()
	var announced []position.Held
	for left, swept := int64(0), time.Now(); ; {
		state := c.server.opts.Standby.State()
		ledger := c.ledger(state)
		ledger.SetEnds(state.Ends)
		c.applyReleases(state)
		if left != state.Number {
			left = state.Number
			leaving.Go(func() { c.leaveOtherCluster(ctx, state, ledger) })
		}
		if time.Since(swept) > sweepEvery {
			swept = time.Now()
			ledger.Sweep(swept)
		}
		announced = c.announce(announced, ledger.Held(time.Now()))
		c.save()
		select {
		case <-ctx.Done():
			return
		case <-state.Changed():
		case <-time.After(consumersTick):
		}
	}
}

func (c *consumers) save() {
	if err := c.keeper.Save(); err != nil {
		c.server.noisy.Warn("cannot save where consumers are, so those that keep their own offsets may be held after a restart", "error", err)
	}
}

// announce tells of each consumer once, however many of its partitions are held, and returns those that it has told of.
func (c *consumers) announce(before, held []position.Held) (announced []position.Held) {
	known := map[position.Held]bool{}
	for _, h := range before {
		known[h] = true
	}
	for _, h := range held {
		consumer := position.Held{Reason: h.Reason, Group: h.Group, ClientID: h.ClientID, Principal: h.Principal, Topic: h.Topic}
		if h.Topic == "" {
			consumer = position.Held{Group: h.Group} // its members take turns
		}
		if n := len(announced); n > 0 && announced[n-1] == consumer {
			continue
		}
		announced = append(announced, consumer)
		if known[consumer] {
			continue
		}
		c.server.log.Error("holding a consumer that might skip records on the active cluster", "reason", h.Reason, "group", h.Group,
			"client", h.ClientID, "topic", h.Topic, "partition", h.Partition, "offset", h.Offset, "mend", h.Remedy())
		if c.server.opts.OnHeld != nil {
			c.server.opts.OnHeld(h)
		}
	}
	return announced
}

func (c *consumers) releasesUnder(state *standby.State) []position.Release {
	var note releases
	if json.Unmarshal(c.server.opts.Standby.Note(releasesNote), &note) != nil || note.Number != state.Number {
		return nil
	}
	return note.Releases
}

func (c *consumers) applyReleases(state *standby.State) {
	for _, release := range c.releasesUnder(state) {
		c.ledger(state).Release(release)
	}
}

// leaveOtherCluster takes this sidecar's members out of their groups on the cluster that has been left.
// A mirror writes a group's offsets only while it is empty, and the way back needs them.
func (c *consumers) leaveOtherCluster(ctx context.Context, state *standby.State, ledger *position.Ledger) {
	ctx, cancel := state.Within(ctx)
	defer cancel()
	for _, m := range ledger.FormerThere() {
		if removeMember(ctx, c.server.opts.Principals.On(state.Active().Other(), m.Principal), m) {
			ledger.Removed(m, false)
		}
	}
}

// removeMember reports whether the coordinator has heard that a member is gone. If not, its session will run out.
func removeMember(ctx context.Context, cluster *upstream.Cluster, m position.Member) bool {
	if cluster.Health() != nil {
		return false
	}
	const leavingEpoch = -1
	var req kmsg.Request
	switch m.Protocol {
	case position.Consumer:
		req = &kmsg.ConsumerGroupHeartbeatRequest{Group: m.Group, MemberID: m.MemberID, MemberEpoch: leavingEpoch, RebalanceTimeoutMillis: -1}
	case position.Streams:
		req = &kmsg.StreamsGroupHeartbeatRequest{Group: m.Group, MemberID: m.MemberID, MemberEpoch: leavingEpoch, RebalanceTimeoutMillis: -1}
	default:
		req = &kmsg.LeaveGroupRequest{Group: m.Group, MemberID: m.MemberID, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.MemberID}}}
	}
	ctx, cancel := context.WithTimeout(upstream.WithClientID(ctx, m.ID), coordinatorPatience)
	defer cancel()
	resp, err := cluster.RequestCoordinator(ctx, m.Group, req)
	return err == nil && !kerr.IsRetriable(kerr.ErrorForCode(*errorCodeOf(resp)))
}

// presenceOn asks a cluster whether it has any offset of a group. refused is set if asking again is of no use.
func presenceOn(ctx context.Context, cluster *upstream.Cluster, group string) (presence position.Presence, refused bool) {
	if cluster.Health() != nil {
		return position.Unknown, false
	}
	ctx, cancel := context.WithTimeout(ctx, coordinatorPatience)
	defer cancel()
	offsets, err := cluster.GroupOffsets(ctx, group)
	if refusal, ok := errors.AsType[*kerr.Error](err); err != nil {
		return position.Unknown, ok && !refusal.Retriable
	}
	if len(offsets) == 0 {
		return position.Absent, false
	}
	return position.Present, false
}

// checkServed refuses a report about a record that the service may have read on the other cluster.
func (c *consumers) checkServed(f dlq.Failure) error {
	if c == nil || c.ledger(c.server.opts.Standby.State()).WasServed(position.Partition{Topic: f.Topic, Index: f.Partition}, f.Offset) {
		return nil
	}
	return fmt.Errorf("%w at offset %d that this sidecar has served since the switch of clusters: report the record when it is delivered again",
		dlq.ErrNoRecord, f.Offset)
}

// Held lists the consumers that wait for an operator after a switch.
func (s *Server) Held() []position.Held {
	if s.consumers == nil {
		return nil
	}
	return s.consumers.ledger(s.opts.Standby.State()).Held(time.Now())
}

// ChecksPositions reports whether consumers' positions are still checked after a switch. It needs a standby.
func (s *Server) ChecksPositions() bool { return s.consumers.ledger(s.opts.Standby.State()).Checking() }

// Release lets held consumers go on from where they are, behind every sidecar of the fleet, until the next switch.
// It needs a standby.
func (s *Server) Release(ctx context.Context, release position.Release) error {
	c := s.consumers
	c.releasing.Lock()
	defer c.releasing.Unlock()
	state := s.opts.Standby.State()
	note := releases{state.Number, c.releasesUnder(state)}
	for _, each := range []position.Release{{Group: release.Group}, {ClientID: release.ClientID}, {All: release.All}} {
		if each != (position.Release{}) && !slices.Contains(note.Releases, each) {
			note.Releases = append(note.Releases, each)
		}
	}
	switch {
	case release == position.Release{}:
		return fmt.Errorf("%w: name a group or a client ID to release, or all", dlq.ErrBadRequest)
	case len(note.Releases) > maxReleases && !release.All:
		return fmt.Errorf("%w: %d groups and clients have been released since the switch, which is the limit: release all", dlq.ErrBadRequest, maxReleases)
	}
	value, err := json.Marshal(note)
	if err != nil {
		return err
	}
	if err := s.opts.Standby.PutNote(ctx, releasesNote, value); err != nil {
		return fmt.Errorf("neither cluster takes the release: %w", err)
	}
	c.applyReleases(state)
	return nil
}

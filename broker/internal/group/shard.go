package group

import (
	"container/heap"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/meta"
)

// Caller identifies the client behind a request.
type Caller struct{ ClientID, Host string }

// environment is all that a shard learns from outside, besides its events.
type environment struct {
	config config
	topics func() *catalog
	// settings returns those in force for one group.
	settings func(group string) meta.GroupConfig
	// newID returns a string that has never been returned before, by any broker.
	newID func() string
	// rebalanced reports that a group has started a new generation or epoch.
	rebalanced func(group, protocol string, generation int32, members int)
	logger     *slog.Logger
}

// shard is the state of all groups that live in one partition of the offsets topic.
type shard struct {
	*environment
	journal *coord.Journal

	groups map[string]*group
	// inTransaction lists, by producer ID, the groups in which that producer has offsets pending.
	inTransaction map[int64]map[*group]struct{}
	// commits counts offset records in log order, to tell which of two is the later.
	commits uint64

	alarms    alarmHeap
	nextSweep time.Time
}

// group is a group ID with its offsets and, unless it only stores offsets, its members under one of three protocols.
type group struct {
	*shard
	id string

	// At most one of these is set, except midway through a replay.
	classic  *classicGroup
	consumer *consumerGroup
	share    *shareGroup

	offsets map[offsetKey]committedOffset
	// pending holds the offsets of open transactions, by producer ID.
	pending map[int64]map[offsetKey]committedOffset

	// alarm is no later than the earliest of the group's deadlines. While it is set, the group is in shard.alarms.
	alarm      time.Time
	alarmIndex int
}

func newShard(env *environment, journal *coord.Journal) *shard {
	return &shard{
		environment:   env,
		journal:       journal,
		groups:        map[string]*group{},
		inTransaction: map[int64]map[*group]struct{}{},
	}
}

func (s *shard) now() time.Time { return s.journal.Now }

// ensure returns the group, which it makes if need be.
func (s *shard) ensure(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{shard: s, id: id, offsets: map[offsetKey]committedOffset{}}
		s.groups[id] = g
	}
	return g
}

func (g *group) memberCount() int {
	switch {
	case g.share != nil:
		return len(g.share.members)
	case g.consumer != nil:
		return len(g.consumer.members)
	case g.classic != nil:
		return len(g.classic.members)
	}
	return 0
}

// forgetIfUnused frees a group of which nothing is left in the log.
func (g *group) forgetIfUnused() {
	if g.classic != nil || g.consumer != nil || g.share != nil || len(g.offsets) > 0 || len(g.pending) > 0 {
		return
	}
	if !g.alarm.IsZero() {
		heap.Remove(&g.alarms, g.alarmIndex)
		g.alarm = time.Time{}
	}
	delete(g.groups, g.id)
}

// Start gives every member a fresh session, since none could send a heartbeat during the load.
func (s *shard) Start() {
	for _, g := range inOrder(s.groups) {
		switch {
		case g.share != nil:
			g.share.resume()
		case g.consumer != nil:
			g.consumer.resume()
		case g.classic != nil:
			g.classic.resume()
		}
	}
	s.nextSweep = s.now().Add(s.config.RetentionCheckInterval)
}

// Deadline implements coord.Machine.
func (s *shard) Deadline() time.Time {
	if len(s.alarms) > 0 && s.alarms[0].alarm.Before(s.nextSweep) {
		return s.alarms[0].alarm
	}
	return s.nextSweep
}

// Tick implements coord.Machine.
func (s *shard) Tick() {
	for len(s.alarms) > 0 && !s.alarms[0].alarm.After(s.now()) {
		g := s.alarms[0]
		heap.Pop(&s.alarms)
		g.alarm = time.Time{}
		switch {
		case g.share != nil:
			g.share.tick()
		case g.consumer != nil:
			g.consumer.tick()
		case g.classic != nil:
			g.classic.tick()
		}
	}
	if !s.nextSweep.After(s.now()) && s.sweep() {
		s.nextSweep = s.now().Add(s.config.RetentionCheckInterval)
	}
}

// code is the wire form of an error, or of none.
func code(err *kerr.Error) int16 {
	if err == nil {
		return 0
	}
	return err.Code
}

func validGroupID(id string) bool { return id != "" && len(id) <= maxNameBytes }

// optional maps the empty string to a null on the wire.
func optional(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}

// text maps a null on the wire to the empty string.
func text(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

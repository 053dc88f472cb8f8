package decide

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// ElectionKind says on what grounds a leader was chosen.
type ElectionKind string

// The kinds, from the safest down.
const (
	// Preferred returns leadership to the first replica.
	Preferred ElectionKind = "preferred"
	// Clean chooses from the ISR, and Eligible from the eligible replicas.
	Clean    ElectionKind = "clean"
	Eligible ElectionKind = "eligible"
	// LongestLog follows an unclean stop of every replica that could have led.
	LongestLog ElectionKind = "longest_log"
	// Unclean may give up acknowledged records.
	Unclean ElectionKind = "unclean"
	// Offline leaves the partition without a leader.
	Offline ElectionKind = "offline"
)

// Election is a change of leader.
type Election struct {
	Topic       string
	Partition   int32
	Leader      int32
	LeaderEpoch int32
	Kind        ElectionKind
	// After an election by logs, End is where the new leader's log ends, and offsets
	// below Acknowledged are known to have been acknowledged.
	End, Acknowledged int64
}

// keepEligible remembers who left an ISR that is now too small for the high watermark
// to move, and forgets them all once it can move again.
func (e *edit) keepEligible(formerISR []int32) {
	if len(e.ISR) >= e.topic.MinISR(&e.Partition) {
		e.Eligible, e.LastKnown = nil, nil
		return
	}
	e.Eligible = within(meta.Without(union(e.Eligible, formerISR), e.ISR...), e.Replicas)
	e.LastKnown = within(meta.Without(e.LastKnown, e.ISR...), e.Replicas)
}

// ensureLeader replaces a leader that left the ISR, if that can lose nothing.
func (e *edit) ensureLeader() {
	if slices.Contains(e.ISR, e.Leader) {
		return
	}
	e.Leader = meta.NoBroker
	if inSync := within(e.Replicas, e.ISR); len(inSync) > 0 {
		e.Leader = inSync[0]
	} else if eligible := filter(within(e.Replicas, e.Eligible), e.img.Live); len(eligible) > 0 {
		e.Leader, e.ISR, e.kind = eligible[0], eligible[:1], Eligible
	}
}

func (e *edit) prefer() bool {
	if !slices.Contains(e.ISR, e.Replicas[0]) {
		return false
	}
	e.Leader, e.kind = e.Replicas[0], Preferred
	return true
}

// PreferLeaders returns leadership to each first replica that is in sync. One that was queried must also have
// reported that it can read its log.
func (d *Draft) PreferLeaders(queries []LogEndQuery) {
	unfit := map[meta.PartitionID]bool{}
	for _, query := range queries {
		unfit[query.Partition] = len(query.Reports) == 0 || query.Reports[0].Log.Unreadable
	}
	d.editAll(func(e *edit) {
		if !unfit[meta.PartitionID{Topic: e.topic.ID, Index: e.index}] {
			e.prefer()
		}
	})
}

// PreferredLeaderQueries asks each first replica that PreferLeaders would make leader.
func PreferredLeaderQueries(img *meta.Image) []LogEndQuery {
	var queries []LogEndQuery
	for _, t := range img.SortedTopics() {
		for index, p := range t.Partitions {
			if first := p.Replicas[0]; p.Leader != first && slices.Contains(p.ISR, first) {
				queries = append(queries, LogEndQuery{Partition: meta.PartitionID{Topic: t.ID, Index: int32(index)}, Ask: []int32{first}})
			}
		}
	}
	return queries
}

// LogEndQuery asks how far a leaderless partition's logs reach.
type LogEndQuery struct {
	Partition      meta.PartitionID `json:"partition"`
	PartitionEpoch int32            `json:"partition_epoch"`
	// Ask lists the replicas to ask, and the caller fills in the Reports it gets.
	// A replica must respond only after it has applied the Image that led to the LogEndQuery.
	Ask     []int32        `json:"ask"`
	Reports []LogEndReport `json:"answers"`
}

// LogEndReport is one replica's log end, and the broker epoch under which it was given.
type LogEndReport struct {
	Replica meta.Member `json:"replica"`
	Log     meta.LogEnd `json:"log"`
}

// LogEndQueries lists the partitions that can get a leader only by comparing logs.
func LogEndQueries(img *meta.Image) []LogEndQuery {
	var queries []LogEndQuery
	for _, t := range img.SortedTopics() {
		for index, p := range t.Partitions {
			if p.Leader != meta.NoBroker {
				continue
			}
			recoverable := len(p.Eligible) == 0 && len(p.LastKnown) > 0 && len(filter(p.LastKnown, img.Live)) == len(p.LastKnown)
			if query, ok := QueryFor(img, meta.PartitionID{Topic: t.ID, Index: int32(index)}); ok && (recoverable || t.Config.UncleanElection) {
				queries = append(queries, query)
			}
		}
	}
	return queries
}

// QueryFor returns the LogEndQuery for a partition that has live replicas and no leader.
func QueryFor(img *meta.Image, id meta.PartitionID) (LogEndQuery, bool) {
	p := img.TopicByID(id.Topic).Partition(id.Index)
	if p == nil || p.Leader != meta.NoBroker {
		return LogEndQuery{}, false
	}
	live := filter(p.Replicas, img.Live)
	return LogEndQuery{Partition: id, PartitionEpoch: p.Epoch, Ask: live}, len(live) > 0
}

// Recover elects leaders from the reports on LogEndQueries.
func (d *Draft) Recover(queries []LogEndQuery) {
	for _, query := range queries {
		d.recover(query, false)
	}
}

func (d *Draft) recover(query LogEndQuery, force bool) {
	t := d.img.TopicByID(query.Partition.Topic)
	p := d.partition(t, query.Partition.Index)
	if p == nil || p.Leader != meta.NoBroker || p.Epoch != query.PartitionEpoch {
		return
	}
	reports := slices.DeleteFunc(slices.Clone(query.Reports), func(a LogEndReport) bool { return !d.current(a.Replica) })
	// Any one of the last known replicas may be the only one that kept its tail, so all
	// must have responded. Others are left out: they may hold a later epoch that was cut off.
	trusted := slices.DeleteFunc(slices.Clone(reports), func(a LogEndReport) bool { return !slices.Contains(p.LastKnown, a.Replica.ID) })
	kind := Unclean
	switch {
	case len(p.Eligible) == 0 && len(trusted) > 0 && len(trusted) == len(p.LastKnown):
		kind, reports = LongestLog, trusted
	case len(reports) == 0 || !force && !t.Config.UncleanElection:
		return
	}
	best := slices.MaxFunc(reports, func(a, b LogEndReport) int {
		return cmp.Or(cmp.Compare(a.Log.Epoch, b.Log.Epoch), cmp.Compare(a.Log.End, b.Log.End),
			cmp.Compare(slices.Index(p.Replicas, b.Replica.ID), slices.Index(p.Replicas, a.Replica.ID)))
	})
	d.edit(t, query.Partition.Index, func(e *edit) {
		e.Leader, e.ISR, e.kind, e.end = best.Replica.ID, []int32{best.Replica.ID}, kind, best.Log.End
		if kind == Unclean {
			e.Eligible, e.LastKnown = nil, nil
		}
	})
}

// Elect is an operator's request for elections.
type Elect struct {
	Partitions []meta.PartitionID `json:"partitions"`
	Unclean    bool               `json:"unclean,omitempty"`
	// LogEndQueries are filled in by the controller, for an unclean election.
	LogEndQueries []LogEndQuery `json:"-"`
}

func (d *Draft) elect(request *Elect) []*meta.Error {
	queries := make(map[meta.PartitionID]LogEndQuery, len(request.LogEndQueries))
	for _, query := range request.LogEndQueries {
		queries[query.Partition] = query
	}
	return each(request.Partitions, func(id meta.PartitionID) *meta.Error {
		t := d.img.TopicByID(id.Topic)
		p := d.partition(t, id.Index)
		switch {
		case p == nil:
			return unknownPartition(t, id.Index)
		case p.Leader == p.Replicas[0], request.Unclean && p.Leader != meta.NoBroker:
			return meta.Errorf(kerr.ElectionNotNeeded, "%s-%d is led by broker %d already", t.Name, id.Index, p.Leader)
		case request.Unclean:
			d.recover(queries[id], true)
			if d.partition(t, id.Index).Leader == meta.NoBroker {
				return meta.Errorf(kerr.EligibleLeadersNotAvailable, "no replica of %s-%d is alive and able to read its log", t.Name, id.Index)
			}
			return nil
		}
		elected := false
		d.edit(t, id.Index, func(e *edit) { elected = e.prefer() })
		if !elected {
			return meta.Errorf(kerr.PreferredLeaderNotAvailable, "broker %d is not in sync for %s-%d", p.Replicas[0], t.Name, id.Index)
		}
		return nil
	})
}

func unknownPartition(t *meta.Topic, index int32) *meta.Error {
	if t == nil {
		return meta.Errorf(kerr.UnknownTopicOrPartition, "the topic does not exist")
	}
	return meta.Errorf(kerr.UnknownTopicOrPartition, "topic %q has no partition %d", t.Name, index)
}

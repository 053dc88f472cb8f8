// Package decide holds the controller's decisions, without clocks, sockets or chance.
//
// A decision reads one Image and drafts the Delta to the next. The caller commits that
// Delta before it responds to anybody or starts another decision.
package decide

import (
	"reflect"
	"slices"

	"github.com/weirmq/weir/broker/internal/meta"
)

// Draft is a decision in the making.
type Draft struct {
	base *meta.Image
	// img is base with the changes up to the last refresh. Edits of partitions do not
	// refresh it, so partitions are read through d.partition.
	img      *meta.Image
	delta    meta.Delta
	repeated bool

	// Elections tells of each change of leader, for logs and metrics.
	Elections []Election
}

// On starts a decision.
func On(img *meta.Image) *Draft {
	return &Draft{base: img, img: img, delta: meta.Delta{Version: img.Version + 1}}
}

// Delta returns what was decided; nil if nothing changes.
func (d *Draft) Delta() *meta.Delta {
	if reflect.DeepEqual(d.delta, meta.Delta{Version: d.delta.Version}) {
		return nil
	}
	return &d.delta
}

func (d *Draft) refresh() {
	img, err := d.base.Apply(&d.delta)
	if err != nil {
		panic("decide: drafted a delta that does not apply: " + err.Error())
	}
	d.img = img
}

func (d *Draft) putBroker(id int32, b *meta.Broker) {
	if d.delta.Brokers == nil {
		d.delta.Brokers = map[int32]*meta.Broker{}
	}
	d.delta.Brokers[id] = b
	d.refresh()
}

func (d *Draft) putTopic(id meta.UUID, change *meta.TopicDelta) {
	if d.delta.Topics == nil {
		d.delta.Topics = map[meta.UUID]*meta.TopicDelta{}
	}
	d.delta.Topics[id] = change
}

// topicDelta returns the place for t's changes.
func (d *Draft) topicDelta(t *meta.Topic) *meta.TopicDelta {
	if d.delta.Topics[t.ID] == nil {
		d.putTopic(t.ID, &meta.TopicDelta{Name: t.Name, Overrides: t.Overrides, Partitions: map[int32]*meta.Partition{}})
	}
	return d.delta.Topics[t.ID]
}

// partition returns nil if t is nil or has no such partition.
func (d *Draft) partition(t *meta.Topic, index int32) *meta.Partition {
	if t == nil {
		return nil
	}
	if change := d.delta.Topics[t.ID]; change != nil && change.Partitions[index] != nil {
		return change.Partitions[index]
	}
	return t.Partition(index)
}

// editAll edits every partition, in an order that does not depend on a map's.
func (d *Draft) editAll(change func(*edit)) {
	for _, t := range d.img.SortedTopics() {
		for index := range t.Partitions {
			d.edit(t, int32(index), change)
		}
	}
}

// edit is a partition being changed. Its slices are shared: replace them, never write to them.
type edit struct {
	meta.Partition
	img   *meta.Image
	topic *meta.Topic
	index int32
	// kind says why the leader changes, if it does.
	kind ElectionKind
	// end is the new leader's log end, after an election by logs.
	end int64
}

// edit applies change, restores the partition's invariants and raises its epochs.
// It is the only way in which a partition changes.
func (d *Draft) edit(t *meta.Topic, index int32, change func(*edit)) {
	old := d.partition(t, index)
	e := edit{Partition: *old, img: d.img, topic: t, index: index, kind: Clean}
	change(&e)
	e.keepEligible(old.ISR)
	e.ensureLeader()
	e.finishMove()
	e.keepEligible(nil)
	if e.Leader != meta.NoBroker && old.Leader == meta.NoBroker {
		e.Acknowledged = 0
	}
	if e.same(old) {
		return
	}
	p := e.Partition
	p.Epoch = old.Epoch + 1
	if p.Leader != old.Leader || len(meta.Without(old.Replicas, p.Replicas...)) > 0 || e.strandsConsumers(old) {
		p.LeaderEpoch++
	}
	if p.Leader != old.Leader {
		election := Election{Topic: t.Name, Partition: index, Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, Kind: e.kind}
		if p.Leader == meta.NoBroker {
			election.Kind = Offline
		} else if e.kind == Unclean || e.kind == LongestLog {
			election.End, election.Acknowledged = e.end, old.Acknowledged
		}
		d.Elections = append(d.Elections, election)
	}
	d.topicDelta(t).Partitions[index] = &p
}

// strandsConsumers reports that a follower which consumers may be reading has been fenced. It cannot send them back,
// and only a new leader epoch makes franz-go return to the leader before half an hour has passed.
func (e *edit) strandsConsumers(old *meta.Partition) bool {
	return e.img.ReadsFromFollowers(e.topic.Name) && slices.ContainsFunc(meta.Without(old.ISR, e.ISR...), func(id int32) bool {
		b := e.img.Brokers[id]
		return b != nil && b.Fenced && b.Rack != ""
	})
}

func (e *edit) same(p *meta.Partition) bool {
	return e.Leader == p.Leader && e.Epoch == p.Epoch && e.Acknowledged == p.Acknowledged &&
		slices.Equal(e.Replicas, p.Replicas) && slices.Equal(e.ISR, p.ISR) &&
		slices.Equal(e.Eligible, p.Eligible) && slices.Equal(e.LastKnown, p.LastKnown) &&
		slices.Equal(e.Target, p.Target) && slices.Equal(e.Adding, p.Adding)
}

// filter returns the ids that keep accepts; nil if there are none.
func filter(ids []int32, keep func(int32) bool) []int32 {
	var kept []int32
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

// within returns those of ids that are in set.
func within(ids, set []int32) []int32 {
	return filter(ids, func(id int32) bool { return slices.Contains(set, id) })
}

// union returns a, followed by what b adds to it.
func union(a, b []int32) []int32 { return slices.Concat(a, meta.Without(b, a...)) }

package history

import (
	"cmp"
	"slices"
	"strings"
)

type groupPartition struct {
	group string
	partition
}

type actorPartition struct {
	actor string
	groupPartition
}

// progress is what a group may have committed for a partition, at one point of a history.
type progress struct {
	// open holds each member's last offer, until it is accepted: one with no answer may land at any time.
	open     map[string]int64
	accepted *Event
	highest  map[string]int64 // of all offers, by cluster
}

// lowest is the least that the committed offset can be at an event. Kafka lets a commit lower it, and a switch may too.
func (c *checker) lowest(p *progress, at *Event) int64 {
	if p.accepted == nil || c.switches.between(p.accepted, at) {
		return 0
	}
	low := p.accepted.Offset
	for _, offset := range p.open {
		low = min(low, offset)
	}
	return low
}

// position is where a consumer must go on: at next once it has read, and else no lower than floor.
type position struct {
	reading     bool
	next, floor int64
	cluster     string // of its last read
	since       *Event // its last read or assignment
}

// checkConsumers follows each consumer through each partition, and each group's commits.
func (c *checker) checkConsumers() {
	groups, positions := map[groupPartition]*progress{}, map[actorPartition]position{}
	for i := range c.events {
		e := &c.events[i]
		if !slices.Contains([]Kind{Assign, Read, Acquired, Offer, Accept, Resting, Finished}, e.Kind) {
			continue
		}
		key := actorPartition{e.Actor, groupPartition{e.Group, e.partition()}}
		group := groups[key.groupPartition]
		if group == nil {
			group = &progress{open: map[string]int64{}, highest: map[string]int64{}}
			groups[key.groupPartition] = group
		}
		switch e.Kind {
		case Assign:
			positions[key] = position{floor: c.lowest(group, e), cluster: positions[key].cluster, since: e}
		case Offer:
			if earlier, unanswered := group.open[e.Actor]; !unanswered || e.Offset < earlier {
				group.open[e.Actor] = e.Offset
			}
			cluster := positions[key].cluster
			group.highest[cluster] = max(group.highest[cluster], e.Offset)
			for other, p := range positions { // it may land before a new owner has fetched its offset
				if !p.reading && other.groupPartition == key.groupPartition && e.Offset < p.floor {
					p.floor = e.Offset
					positions[other] = p
				}
			}
		case Accept:
			delete(group.open, e.Actor)
			group.accepted = e
		case Resting:
			if e.Offset < c.lowest(group, e) && group.accepted != nil {
				c.report(OffsetLost, e, "offset %d was committed %v into the run", group.accepted.Offset, group.accepted.At)
			}
		case Read:
			cluster := c.clusterOf(e)
			c.checkRead(e, cluster, positions[key], group)
			positions[key] = position{reading: true, next: e.Offset + 1, cluster: cluster, since: e}
			c.write(e.Value).handed |= c.bit(e.Group)
		case Acquired:
			c.write(e.Value).handed |= c.bit(e.Group)
		case Finished:
			c.checkFinished(e)
		}
	}
}

// bit stands for a group in [write.handed].
func (c *checker) bit(group string) uint64 {
	i := slices.Index(c.groups, group)
	if i < 0 {
		i = len(c.groups)
		c.groups = append(c.groups, strings.Clone(group))
	}
	return 1 << i
}

func (c *checker) clusterOf(read *Event) string {
	if logged := c.write(read.Value).find(read); logged != nil {
		return logged.Cluster
	}
	return ""
}

// checkRead lets a consumer repeat records across a switch, and pass over those that its group has had from either cluster.
func (c *checker) checkRead(e *Event, cluster string, at position, group *progress) {
	if at.since != nil && c.switches.between(at.since, e) || at.reading && at.cluster != cluster {
		at = position{}
	}
	from := at.next
	switch {
	case at.reading && e.Offset < at.next:
		c.report(WentBack, e, "it had read offset %d", at.next-1)
		return
	case !at.reading && e.Offset < at.floor:
		c.report(OffsetLost, e, "its group had committed offset %d", at.floor)
		return
	case !at.reading:
		from = group.highest[cluster]
	}
	var excused uint64
	if !at.reading && len(c.switches) > 0 {
		excused = c.bit(e.Group)
	}
	records := c.logs[log{e.partition(), cluster}]
	i, _ := slices.BinarySearchFunc(records, from, func(logged *Event, offset int64) int { return cmp.Compare(logged.Offset, offset) })
	for ; i < len(records) && records[i].Offset < e.Offset; i++ {
		if passed := records[i]; c.writes[passed.Value].handed&excused == 0 {
			c.report(Skipped, e, "it passed over %q at offset %d", passed.Value, passed.Offset)
			return
		}
	}
}

func (c *checker) checkFinished(e *Event) {
	bit := c.bit(e.Group)
	for _, w := range c.sends {
		if w.send.partition() == e.partition() && w.ack != nil && len(w.logged) > 0 && w.handed&bit == 0 {
			c.report(Unread, w.logged[0], "%s never had it", e.Group)
		}
	}
}

package history

import (
	"cmp"
	"slices"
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
	highest  int64 // of all offers
}

// lowest is the least that the committed offset can be. Kafka lets a commit lower it.
func (p *progress) lowest() int64 {
	if p.accepted == nil {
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
}

// checkConsumers follows each consumer through each partition, and each group's commits.
func (c *checker) checkConsumers() {
	groups, positions := map[groupPartition]*progress{}, map[actorPartition]position{}
	for i := range c.events {
		e := &c.events[i]
		if !slices.Contains([]Kind{Assign, Read, Offer, Accept, Resting}, e.Kind) {
			continue
		}
		key := actorPartition{e.Actor, groupPartition{e.Group, e.partition()}}
		group := groups[key.groupPartition]
		if group == nil {
			group = &progress{open: map[string]int64{}}
			groups[key.groupPartition] = group
		}
		switch e.Kind {
		case Assign:
			positions[key] = position{floor: group.lowest()}
		case Offer:
			if earlier, unanswered := group.open[e.Actor]; !unanswered || e.Offset < earlier {
				group.open[e.Actor] = e.Offset
			}
			group.highest = max(group.highest, e.Offset)
			for other, p := range positions { // it may land before a new owner has fetched its offset
				if !p.reading && other.groupPartition == key.groupPartition && e.Offset < p.floor {
					positions[other] = position{floor: e.Offset}
				}
			}
		case Accept:
			delete(group.open, e.Actor)
			group.accepted = e
		case Resting:
			if e.Offset < group.lowest() && group.accepted != nil {
				c.report(OffsetLost, e, "offset %d was committed %v into the run", group.accepted.Offset, group.accepted.At)
			}
		case Read:
			c.checkRead(e, positions[key], group)
			positions[key] = position{reading: true, next: e.Offset + 1}
		}
	}
}

func (c *checker) checkRead(e *Event, at position, group *progress) {
	from := at.next
	switch {
	case at.reading && e.Offset < at.next:
		c.report(WentBack, e, "it had read offset %d", at.next-1)
		return
	case !at.reading && e.Offset < at.floor:
		c.report(OffsetLost, e, "its group had committed offset %d", at.floor)
		return
	case !at.reading:
		from = group.highest
	}
	log := c.logs[e.partition()]
	i, _ := slices.BinarySearchFunc(log, from, func(logged *Event, offset int64) int { return cmp.Compare(logged.Offset, offset) })
	if i < len(log) && log[i].Offset < e.Offset {
		c.report(Skipped, e, "it passed over %q at offset %d", log[i].Value, log[i].Offset)
	}
}

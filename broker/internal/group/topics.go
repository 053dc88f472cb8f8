package group

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
)

type topicID = [16]byte

// topic is what groups need to know of a topic.
type topic struct {
	name       string
	id         topicID
	partitions int32
}

// catalog is an immutable list of the cluster's topics. A new pointer means that something may have changed.
type catalog struct {
	byName map[string]topic
	byID   map[topicID]topic
}

func newCatalog(topics []topic) *catalog {
	c := &catalog{byName: make(map[string]topic, len(topics)), byID: make(map[topicID]topic, len(topics))}
	for _, t := range topics {
		c.byName[t.name], c.byID[t.id] = t, t
	}
	return c
}

// partitionID names a partition across deletions of its topic's name.
type partitionID struct {
	topic topicID
	index int32
}

// partitionSet is an assignment. Once a member holds one it is replaced, never changed.
type partitionSet map[partitionID]struct{}

func (s partitionSet) has(p partitionID) bool {
	_, ok := s[p]
	return ok
}

func (s partitionSet) addAll(id topicID, indexes []int32) {
	for _, index := range indexes {
		s[partitionID{id, index}] = struct{}{}
	}
}

func (s partitionSet) intersects(other partitionSet) bool {
	for p := range s {
		if other.has(p) {
			return true
		}
	}
	return false
}

func (s partitionSet) within(other partitionSet) bool {
	for p := range s {
		if !other.has(p) {
			return false
		}
	}
	return true
}

// topicPartitions is the form that assignments take on the wire and in records.
type topicPartitions struct {
	id      topicID
	indexes []int32
}

// byTopic lists the set in a fixed order.
func (s partitionSet) byTopic() []topicPartitions {
	sorted := slices.SortedFunc(maps.Keys(s), func(a, b partitionID) int {
		return cmp.Or(bytes.Compare(a.topic[:], b.topic[:]), cmp.Compare(a.index, b.index))
	})
	var out []topicPartitions
	for _, p := range sorted {
		if len(out) == 0 || out[len(out)-1].id != p.topic {
			out = append(out, topicPartitions{id: p.topic})
		}
		last := &out[len(out)-1]
		last.indexes = append(last.indexes, p.index)
	}
	return out
}

// inOrder lists a map's values by key, so that decisions never depend on the order of a map.
func inOrder[V any](m map[string]V) []V {
	out := make([]V, 0, len(m))
	for _, key := range slices.Sorted(maps.Keys(m)) {
		out = append(out, m[key])
	}
	return out
}

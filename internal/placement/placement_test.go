package placement

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
)

func brokers(n, racks int) []Broker {
	list := make([]Broker, n)
	for i := range list {
		if list[i].ID = int32(i + 1); racks > 0 {
			list[i].Rack = fmt.Sprint(i % racks)
		}
	}
	return list
}

func place(p *Planner, topics, partitions, factor int) [][][]int32 {
	placed := make([][][]int32, topics)
	for i := range placed {
		p.StartTopic(nil)
		for range partitions {
			placed[i] = append(placed[i], p.Place(factor))
		}
	}
	return placed
}

// check demands distinct brokers and racks, and loads within slack of each other.
func check(t *testing.T, list []Broker, racks int, placed [][][]int32, slack int) {
	t.Helper()
	replicas, leaders := make([]int, len(list)), make([]int, len(list))
	for _, partition := range slices.Concat(placed...) {
		leaders[partition[0]-1]++
		ids, used := map[int32]bool{}, map[string]bool{}
		for _, id := range partition {
			replicas[id-1]++
			ids[id], used[list[id-1].Rack] = true, true
		}
		if len(ids) != len(partition) || len(used) < min(racks, len(partition)) {
			t.Fatalf("%v shares a broker or a rack", partition)
		}
	}
	if slices.Max(leaders)-slices.Min(leaders) > slack || slices.Max(replicas)-slices.Min(replicas) > 2*slack {
		t.Fatalf("uneven: leaders %v, replicas %v", leaders, replicas)
	}
}

func TestPlacementIsEvenAndUsesRacks(t *testing.T) {
	for _, c := range []struct{ brokers, racks, topics, partitions, factor int }{
		{3, 0, 1, 12, 3}, {3, 0, 30, 1, 2}, {5, 0, 7, 3, 3}, {6, 3, 4, 9, 3}, {6, 2, 1, 60, 3}, {6, 3, 60, 1, 2},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			list := brokers(c.brokers, c.racks)
			check(t, list, c.racks, place(New(list), c.topics, c.partitions, c.factor), 1)
		})
	}
}

func TestAFailedLeadersPartitionsAreShared(t *testing.T) {
	heirs := map[int32]int{}
	for _, partition := range place(New(brokers(3, 0)), 1, 12, 3)[0] {
		if partition[0] == 1 {
			heirs[partition[1]]++
		}
	}
	if heirs[2] != 2 || heirs[3] != 2 {
		t.Fatal(heirs)
	}
}

func TestResizeKeepsWhatItCanAndAvoidsBrokersThatAreDown(t *testing.T) {
	list := brokers(5, 0)[1:] // broker 1 is being emptied
	list[0].Down = true
	for _, c := range []struct {
		current []int32
		want    []int32
	}{
		{[]int32{4}, []int32{4, 3, 5}},
		{[]int32{4, 2, 5}, []int32{4, 5}},
		{[]int32{1, 5, 2}, []int32{5, 2, 3}},
	} {
		p := New(list)
		p.Count(c.current)
		p.StartTopic([][]int32{c.current})
		if got := p.Resize(c.current, len(c.want)); !slices.Equal(got, c.want) {
			t.Errorf("%v became %v, not %v", c.current, got, c.want)
		}
	}
}

func TestBalanceFillsNewBrokersWithFewMoves(t *testing.T) {
	for _, racks := range []int{0, 3} {
		before, list := place(New(brokers(3, racks)), 5, 12, 3), brokers(6, racks)
		after := Balance(list, before)
		check(t, list, racks, after, 2)
		old, copies := slices.Concat(before...), 0
		for i, partition := range slices.Concat(after...) {
			for _, id := range partition {
				copies += flag(!slices.Contains(old[i], id))
			}
		}
		if copies > 90 {
			t.Errorf("%d replicas are copied, where 90 would do", copies)
		}
		if again := Balance(list, after); !reflect.DeepEqual(again, after) {
			t.Error("a balanced cluster is moved again")
		}
	}
}

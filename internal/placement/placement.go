// Package placement chooses the brokers that hold each partition. The controller uses
// it for new partitions, and the command line to plan moves. It is deterministic.
package placement

import (
	"cmp"
	"slices"
)

// Broker is a broker that may be given replicas.
type Broker struct {
	ID   int32
	Rack string
	// Down brokers are chosen only when the others do not suffice.
	Down bool
}

// Planner keeps count of what each broker holds, over the cluster and within the topic
// being planned, since one busy topic must be spread as evenly as the whole.
type Planner struct {
	brokers        []Broker
	cluster, topic load
}

type load struct {
	replicas, leaders map[int32]int
	// heirs counts, for a preferred leader and a follower, the partitions that the
	// follower takes over when that leader fails.
	heirs map[[2]int32]int
}

func newLoad() load { return load{map[int32]int{}, map[int32]int{}, map[[2]int32]int{}} }

func (l load) add(replicas []int32, n int) {
	for _, id := range replicas {
		l.replicas[id] += n
	}
	if len(replicas) > 0 {
		l.leaders[replicas[0]] += n
	}
	if len(replicas) > 1 {
		l.heirs[[2]int32{replicas[0], replicas[1]}] += n
	}
}

// New returns a Planner for an empty cluster of the given brokers.
func New(brokers []Broker) *Planner {
	return &Planner{brokers: brokers, cluster: newLoad(), topic: newLoad()}
}

// Brokers returns the highest replication factor that can be placed.
func (p *Planner) Brokers() int { return len(p.brokers) }

// Count adds a partition that exists already.
func (p *Planner) Count(replicas []int32) { p.cluster.add(replicas, 1) }

// StartTopic begins work on a topic whose existing partitions were all counted.
func (p *Planner) StartTopic(existing [][]int32) {
	p.topic = newLoad()
	for _, replicas := range existing {
		p.topic.add(replicas, 1)
	}
}

// Place returns the replicas of a new partition, the preferred leader first.
// factor is between 1 and Brokers.
func (p *Planner) Place(factor int) []int32 { return p.Resize(nil, factor) }

// Resize returns factor replicas for a partition, keeping as many as it can of the
// current ones. Those on brokers that the Planner was not given are replaced.
func (p *Planner) Resize(current []int32, factor int) []int32 {
	p.add(current, -1)
	var chosen []Broker
	for len(chosen) < factor {
		chosen = append(chosen, p.best(chosen, func(b Broker) [2]int {
			switch at := slices.Index(current, b.ID); {
			case at < 0:
				return [2]int{2, flag(b.Down)}
			case b.Down:
				return [2]int{1, 0}
			default:
				return [2]int{0, min(at, 1)} // the preferred leader stays so
			}
		}))
	}
	return p.order(chosen)
}

// best picks the next replica: by rank, then a rack not yet used, then the least load.
func (p *Planner) best(chosen []Broker, rank func(Broker) [2]int) Broker {
	cost := func(b Broker) [7]int {
		r := rank(b)
		if len(chosen) == 0 {
			return [7]int{r[0], r[1], p.topic.leaders[b.ID], p.cluster.leaders[b.ID], p.topic.replicas[b.ID], p.cluster.replicas[b.ID], int(b.ID)}
		}
		sharing := 0
		for _, other := range chosen {
			sharing += flag(b.Rack != "" && b.Rack == other.Rack)
		}
		inherits := flag(len(chosen) == 1) * p.cluster.heirs[[2]int32{chosen[0].ID, b.ID}]
		return [7]int{r[0], r[1], sharing, p.topic.replicas[b.ID], p.cluster.replicas[b.ID], inherits, int(b.ID)}
	}
	free := slices.DeleteFunc(slices.Clone(p.brokers), func(b Broker) bool { return slices.Contains(chosen, b) })
	return slices.MinFunc(free, func(a, b Broker) int {
		x, y := cost(a), cost(b)
		return slices.Compare(x[:], y[:])
	})
}

// order sorts the followers so that a failed leader's work is shared out, and counts them.
func (p *Planner) order(chosen []Broker) []int32 {
	leader := chosen[0].ID
	slices.SortStableFunc(chosen[1:], func(a, b Broker) int {
		return cmp.Compare(p.cluster.heirs[[2]int32{leader, a.ID}], p.cluster.heirs[[2]int32{leader, b.ID}])
	})
	replicas := make([]int32, len(chosen))
	for i, b := range chosen {
		replicas[i] = b.ID
	}
	p.add(replicas, 1)
	return replicas
}

func (p *Planner) add(replicas []int32, n int) {
	p.cluster.add(replicas, n)
	p.topic.add(replicas, n)
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

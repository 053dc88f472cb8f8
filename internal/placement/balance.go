package placement

import "slices"

// Balance returns new replicas for every partition of every topic, so that the brokers
// hold and lead equal shares and racks are used, with few moves. Replicas on brokers
// that are down or not given stay where they are.
func Balance(brokers []Broker, topics [][][]int32) [][][]int32 {
	b := balancer{racks: map[int32]string{}, cluster: newLoad()}
	for _, broker := range brokers {
		b.racks[broker.ID] = broker.Rack
		if !broker.Down {
			b.live = append(b.live, broker.ID)
		}
	}
	result, loads := make([][][]int32, len(topics)), make([]load, len(topics))
	for i, partitions := range topics {
		result[i], loads[i] = slices.Clone(partitions), newLoad()
		for _, replicas := range partitions {
			b.cluster.add(replicas, 1)
			loads[i].add(replicas, 1)
		}
	}
	// Each step spreads racks or lowers the sum of squared loads, so each loop ends.
	for _, step := range []func(load, []int32) []int32{b.moveReplica, b.moveLeader} {
		for changed := true; changed; {
			changed = false
			for i, partitions := range result {
				for j, old := range partitions {
					if better := step(loads[i], old); better != nil {
						for _, l := range []load{b.cluster, loads[i]} {
							l.add(old, -1)
							l.add(better, 1)
						}
						partitions[j], changed = better, true
					}
				}
			}
		}
	}
	return result
}

type balancer struct {
	live    []int32
	racks   map[int32]string
	cluster load
}

// gain is above 0 if giving one unit from one broker to another evens out the topic or
// the cluster, and makes neither worse.
func gain(topic, cluster map[int32]int, from, to int32) int {
	inTopic, inCluster := topic[from]-topic[to], cluster[from]-cluster[to]
	if inTopic < 1 || inCluster < 1 {
		return 0
	}
	return inTopic + inCluster - 2
}

// moveReplica returns replicas with one moved, or nil if no move helps.
func (b *balancer) moveReplica(topic load, replicas []int32) (better []int32) {
	var best [2]int
	for i, from := range slices.Backward(replicas) {
		neighbours := func(id int32) (n int) {
			for _, other := range replicas {
				n += flag(other != from && b.racks[id] != "" && b.racks[id] == b.racks[other])
			}
			return n
		}
		for _, to := range b.live {
			if slices.Contains(replicas, to) || !slices.Contains(b.live, from) {
				continue
			}
			if score := [2]int{neighbours(from) - neighbours(to), gain(topic.replicas, b.cluster.replicas, from, to)}; slices.Compare(score[:], best[:]) > 0 {
				best, better = score, slices.Clone(replicas)
				better[i] = to
			}
		}
	}
	return better
}

// moveLeader returns replicas with another one first, or nil if none helps.
func (b *balancer) moveLeader(topic load, replicas []int32) (better []int32) {
	best := 0
	for i, to := range replicas {
		if score := gain(topic.leaders, b.cluster.leaders, replicas[0], to); score > best && slices.Contains(b.live, to) {
			best, better = score, slices.Clone(replicas)
			better[0], better[i] = to, replicas[0]
		}
	}
	return better
}

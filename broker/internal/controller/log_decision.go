package controller

import (
	"fmt"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

// logDecision logs and counts a committed decision.
func (a *activeController) logDecision(before *meta.Image, delta *meta.Delta, elections []decide.Election) {
	if delta.Format > before.Format && before.ClusterID != "" {
		a.log.Info("raised the cluster's format: earlier releases can no longer join", "format", delta.Format)
	}
	for id, b := range delta.Brokers {
		switch old := before.Brokers[id]; {
		case b == nil:
			a.log.Info("retired a broker", "retired", id)
		case old != nil && old.Epoch == b.Epoch && old.Fenced && !b.Fenced:
			a.log.Info("a fenced broker is back", "returned", id)
		}
	}
	for id, t := range delta.Topics {
		if old := before.TopicByID(id); t == nil {
			a.log.Info("deleted a topic", "topic", old.Name, "id", id)
		} else if old == nil {
			a.log.Info("created a topic", "topic", t.Name, "id", id, "partitions", len(t.Partitions))
		}
	}
	counts := map[decide.ElectionKind]int{}
	for _, e := range elections {
		counts[e.Kind]++
		if e.Kind == decide.Offline { // the next leader's log may end lower
			a.mu.Lock()
			delete(a.watermarks, meta.PartitionID{Topic: before.Topics[e.Topic].ID, Index: e.Partition})
			a.mu.Unlock()
		}
		lost := max(0, e.Acknowledged-e.End)
		if e.Kind != decide.Unclean && lost == 0 {
			continue
		}
		message, given := "unclean leader election: acknowledged records may be lost", fmt.Sprintf("any from %d on", e.End)
		if e.Kind != decide.Unclean {
			message = "every replica lost the end of its log: acknowledged records are lost"
		}
		if lost > 0 {
			given = fmt.Sprintf("%d to %d, and any later", e.End, e.Acknowledged-1)
		}
		a.log.Error(message, "topic", e.Topic, "partition", e.Partition, "leader", e.Leader, "leader_epoch", e.LeaderEpoch, "offsets_given_up", given)
		a.metrics.offsetsGivenUp.Add(float64(lost))
	}
	for kind, count := range counts {
		a.metrics.elections.WithLabelValues(string(kind)).Add(float64(count))
		if kind == decide.Offline && len(before.Brokers) == 1 {
			continue // a lone broker passes through this at each start
		}
		if kind == decide.Offline {
			a.log.Warn("partitions have no leader: 'weir cluster status' says what each waits for", "partitions", count)
		} else {
			a.log.Info("elected leaders", "kind", kind, "partitions", count)
		}
	}
}

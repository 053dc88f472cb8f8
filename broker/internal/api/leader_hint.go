package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
)

// leaderHint tells a client that came to the wrong broker where to go, which spares it a Metadata request.
type leaderHint struct {
	id, epoch int32
	broker    *meta.Broker // nil, and the others -1, if there is no leader
}

func leaderMoved(code int16) bool {
	return code == kerr.NotLeaderForPartition.Code || code == kerr.FencedLeaderEpoch.Code
}

func (s *Server) leaderHint(name replica.TopicPartition) leaderHint {
	image := s.replicas.Image()
	if p := image.Topics[name.Topic].Partition(name.Partition); p != nil && image.Live(p.Leader) {
		return leaderHint{p.Leader, p.LeaderEpoch, image.Brokers[p.Leader]}
	}
	return leaderHint{id: -1, epoch: -1}
}

// leaderHints collects the brokers that a response points to, each once.
type leaderHints []leaderHint

func (l *leaderHints) add(hint leaderHint) {
	if hint.broker != nil && !slices.ContainsFunc(*l, func(known leaderHint) bool { return known.id == hint.id }) {
		*l = append(*l, hint)
	}
}

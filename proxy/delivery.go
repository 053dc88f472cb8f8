package proxy

import (
	"cmp"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/server"
)

// delivery is the sidecar as a replay sees it.
type delivery struct {
	*server.Server
	cluster *upstream.Cluster
}

func (d delivery) Obstacles() func(store.OutboxKey) string {
	troubles, outage := map[store.Partition]string{}, ""
	for _, status := range d.Status() {
		troubles[status.Partition] = status.Trouble
	}
	if err := d.cluster.Health(); err != nil {
		outage = err.Error()
	}
	return func(outbox store.OutboxKey) string { return cmp.Or(troubles[outbox.Partition], outage) }
}

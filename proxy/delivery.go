package proxy

import (
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/principal"
	"github.com/weirmq/weir/proxy/internal/server"
)

// delivery is the sidecar as a replay sees it.
type delivery struct {
	*server.Server
	principals *principal.Registry
}

func (d delivery) Obstacles() func(store.OutboxKey) string {
	troubles := map[store.OutboxKey]string{}
	for _, status := range d.Status() {
		troubles[store.OutboxKey{Partition: status.Partition, Principal: status.Principal}] = status.Trouble
	}
	return func(outbox store.OutboxKey) string {
		cluster, release := d.principals.Hold(outbox.Principal)
		defer release()
		if err := cluster.MissingCredential(); err != nil {
			return err.Error()
		}
		if err := cluster.Health(); err != nil && troubles[outbox] == "" {
			return err.Error()
		}
		return troubles[outbox]
	}
}

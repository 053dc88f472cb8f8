package produce

import "github.com/weirmq/weir/internal/kafka/upstream"

// cluster returns the active cluster as the host's principal sees it.
func (h *host) cluster() *upstream.Cluster {
	if state := h.state.Load(); state != nil {
		return h.clusters[state.Active()]
	}
	return h.clusters[0]
}

func (h *host) follow() { h.state.Store(h.engine.standby.State()) }

// Settled reports whether nothing waits.
func (e *Engine) Settled() bool {
	settled := true
	e.each(func(h *host) { settled = settled && h.owner.Idle() })
	return settled
}

package partition

import (
	"github.com/weirmq/weir/internal/store"
)

// Switched says that another cluster is active, which starts with a clean bill of health.
func (o *Owner) Switched() {
	o.health.recover()
	o.health = health{breaker: o.health.breaker, working: o.host.Now()}
	for _, l := range o.lanes {
		l.Switched()
	}
	o.outbox.Switched()
	o.Step()
}

// Settled reports whether a planned switch can go on: nothing more is sent, and nothing would be left in doubt.
func (o *Owner) Settled() bool {
	for _, l := range o.lanes {
		if !l.Settled() {
			return false
		}
	}
	return o.outbox.Settled()
}

func (h *host) Suppose(id store.Identity, supposed bool) { h.owner.outbox.Suppose(id, supposed) }

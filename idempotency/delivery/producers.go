package delivery

import (
	"math"

	"github.com/weirmq/weir/internal/store"
)

// Producers supplies one sender with identities that were never used. It asks the
// cluster for one producer ID and then raises its epoch, so that a flood of holes
// spends no IDs. A higher epoch fences the lower ones: take the next only to send
// it after everything under the last has been settled.
type Producers struct {
	next         store.Producer
	scope        store.Scope
	have, asking bool
}

// Take returns an unused producer. If there is none it asks for one as client, and calls asked with the outcome.
func (p *Producers) Take(host Host, client string, asked func(Outcome)) (producer store.Producer, ok bool) {
	scope := host.Scope()
	if p.have && p.scope == scope {
		producer = p.next
		p.next.Epoch++
		p.have = p.next.Epoch < math.MaxInt16-1
		return producer, true
	}
	if !p.asking {
		p.asking = true
		host.NewProducer(client, func(producer store.Producer, o Outcome) {
			*p = Producers{next: producer, scope: scope, have: o.Kind == Delivered}
			asked(o)
		})
	}
	return store.Producer{}, false
}

// Discard gives up the producer ID, for one that the broker has objected to.
func (p *Producers) Discard() { p.have = false }

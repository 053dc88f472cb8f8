package produce

import (
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/proxy/internal/admission"
)

// routeTransactional refuses a transaction's batch or passes it on. It never enters a lane.
//
// What is pipelined behind a refused batch stays out of the log too. A broker that does not know the producer yet would take
// it, and then take a batch of the next transaction, under the same sequence, for a duplicate.
func (p part) routeTransactional(topic *upstream.Topic, batch wire.Batch, v *admission.Verdict) {
	switch {
	case v.Refusal != nil:
		p.turnAway(batch, delivery.Failure(v.Refusal.Code, v.Refusal.Message))
	case p.overtakes(batch):
		p.respond(delivery.EarlierFirst)
	case p.conn.State != nil:
		p.passOnTransactional(topic, batch, v.Acks)
	default:
		p.passOn(topic, batch, v.Acks, int(batch.Count()))
	}
}

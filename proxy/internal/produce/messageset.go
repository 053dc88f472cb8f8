package produce

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
)

// firstProduceWithBatches is the first version that carries record batches, and no message sets.
const firstProduceWithBatches = 3

// convert returns the batch that a message set goes on as, if a rule is enforced and the cluster
// takes batches. Otherwise it sees to the response itself, and returns nil.
func (p part) convert(topic *upstream.Topic, set []byte) wire.Batch {
	e := p.engine
	rule := e.gate.Rule(p.client, topic.Name)
	if rule == nil {
		p.passOn(topic, set, p.Acks, 0)
		return nil
	}
	enforced := rule.Mode == policy.Enforce && !rule.Passes(policy.Acks(p.Acks))
	batch, err := wire.ConvertMessageSet(set, p.arrived.UnixMilli(), wire.MaxDecompressed)
	switch {
	case err != nil && !enforced:
		p.passOn(topic, set, p.Acks, 0)
	case err != nil:
		e.log.Warn("refusing a malformed batch", "remote", p.conn.Remote, "client", p.client.ID, "topic", topic.Name, "error", err)
		e.metrics.malformed.Inc()
		p.respond(delivery.Failure(conversionCode(err), err.Error()))
	case !enforced || !takesBatches(p.conn.Cluster.Versions()):
		p.checkAndPassOn(topic, set, batch)
	default:
		return batch
	}
	return nil
}

// conversionCode is one that old clients know, and that they do not retry where that cannot help.
func conversionCode(err error) int16 {
	if errors.Is(err, wire.ErrTooLarge) {
		return kerr.MessageTooLarge.Code
	}
	return kerr.CorruptMessage.Code
}

func takesBatches(cluster *kmsg.ApiVersionsResponse) bool {
	if cluster == nil {
		return true
	}
	for _, api := range cluster.ApiKeys {
		if api.ApiKey == kmsg.Produce.Int16() {
			return api.MaxVersion >= firstProduceWithBatches
		}
	}
	return false
}

// checkAndPassOn gives a message set the rule's checks, and one attempt as it came. A cluster
// without batches has no producer IDs, so nothing could be retried or stored without doubling it.
func (p part) checkAndPassOn(topic *upstream.Topic, set []byte, converted wire.Batch) {
	verdict := p.admit(topic, converted)
	p.slowDown(verdict.Throttle)
	switch {
	case verdict.Refusal != nil:
		p.respond(delivery.Failure(verdict.Refusal.Code, verdict.Refusal.Message))
	case verdict.Unchecked != nil:
		p.respond(delivery.TryAgain(verdict.Unchecked.Error()))
	case len(verdict.Invalid) > 0:
		why := fmt.Sprintf("%d records break the rule, and a cluster from before Kafka 0.11 cannot be sent the rest", len(verdict.Invalid))
		p.engine.log.Warn("refusing a message set with invalid records", "client", p.client.ID, "topic", topic.Name, "error", why)
		p.respond(delivery.Failure(kerr.PolicyViolation.Code, why))
	default:
		p.passOn(topic, set, verdict.Acks, int(converted.Count()))
	}
}

package admission

import (
	"errors"
	"log/slog"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/policy"
)

// ruleForBatch returns the arrival's rule as it applies to this batch, which may be state.
func (g *Gate) ruleForBatch(a *arrival) *policy.Rule {
	if a.rule == nil || a.rule.StateCustody || a.batch.Transactional() {
		return a.rule
	}
	if a.rule.BaselineOnly {
		return g.baselineForBatch(a)
	}
	if state := policy.StateOf(a.client.ID, a.topic, false); state != policy.NoState {
		return a.rule.For(state)
	}
	compacted, err := g.opts.Compacted(a.client.Principal, a.topic)
	switch {
	case compacted:
		return a.rule.For(policy.CompactedTopic)
	case err == nil:
	case errors.Is(err, upstream.ErrSettingsUnknown):
		// This lasts only until the cluster responds, and until then the client fares as it would with Kafka alone.
		if g.allKeyed(a.batch) {
			return a.rule.For(policy.MaybeCompacted)
		}
	case a.rule.HoldsRecords() && !a.flow.warnedOfCompaction.Swap(true):
		// The cluster will never tell. To take every such topic for compacted would fail every send in every outage.
		g.logAbout(a, slog.LevelWarn, "cannot tell whether the topic is compacted, and takes it not to be; if it is, set on_exhausted: retry_later", "error", err)
	}
	return a.rule
}

// baselineForBatch spools only where that is known to be safe, since no team has asked for custody.
func (g *Gate) baselineForBatch(a *arrival) *policy.Rule {
	spooling := a.rule.Spooling(a.acks)
	if spooling == nil || g.opts.Durable == nil || !g.opts.Durable() || policy.StateOf(a.client.ID, a.topic, false) != policy.NoState {
		return a.rule
	}
	if compacted, err := g.opts.Compacted(a.client.Principal, a.topic); compacted || err != nil {
		return a.rule
	}
	return spooling
}

// allKeyed reports whether a compacted topic could take the batch.
func (g *Gate) allKeyed(batch wire.Batch) bool {
	g.decoders <- struct{}{}
	defer func() { <-g.decoders }()
	keyed := true
	err := batch.ScanRecords(wire.MaxDecompressed, func(r *wire.Record) { keyed = keyed && r.Key != nil })
	return keyed || err != nil
}

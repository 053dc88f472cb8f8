package produce

// Custody is a promise to write later. It is not given under a credential that the cluster has revoked, nor to a
// principal that is not known to have been allowed to write. Such a batch still goes to the cluster, which has the last
// word. If that is away, its client gets a retriable error, as it would without the sidecar.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/admission"
)

// limitCustody changes a rule's verdict on a batch that must not be stored. It returns an error if the client is to send
// the batch again, since its rule cannot do without the store.
func (p part) limitCustody(topic *upstream.Topic, v *admission.Verdict) error {
	why := mayHold(p.conn.Cluster, p.conn.Left, topic.Name)
	if why == nil || v.Rule == nil || v.Refusal != nil {
		return nil
	}
	needsStore := len(v.Invalid) > 0 || slices.ContainsFunc(v.MessageIDs, func(id store.MessageID) bool { return id != store.MessageID{} })
	if needsStore && (errors.Is(why, upstream.ErrWriteUnknown) || errors.Is(why, upstream.ErrWriteDenied)) {
		p.askForRight(topic)
		why = mayHold(p.conn.Cluster, p.conn.Left, topic.Name)
	}
	switch {
	case why == nil:
	case !needsStore:
		v.Rule = withoutCustody(*v.Rule, why)
	case errors.Is(why, upstream.ErrWriteDenied):
		v.Refusal = &admission.Refusal{Code: kerr.TopicAuthorizationFailed.Code, Message: why.Error()}
	case errors.Is(why, upstream.ErrPassing):
		v.Refusal = &admission.Refusal{Code: kerr.PolicyViolation.Code, Message: noCustody(why).Error()}
	default:
		return noCustody(why)
	}
	return nil
}

func noCustody(why error) error { return fmt.Errorf("the records are not taken into custody: %w", why) }

func withoutCustody(rule policy.Rule, why error) *policy.Rule {
	if !rule.OnExhausted.Fails() {
		rule.OnExhausted = policy.RetryLater
	}
	if errors.Is(why, upstream.ErrPassing) {
		rule.OnInvalid, rule.OnDenied = policy.Reject, policy.Reject
	}
	return &rule
}

// askForRight is for a batch that goes through the store before it meets a broker. Where Metadata does not tell
// what a principal may do, a probe does: a broker checks the right to write before it finds the probe invalid.
func (p part) askForRight(topic *upstream.Topic) {
	cluster := p.conn.Cluster
	if cluster.Health() != nil {
		return
	}
	ctx, cancel := context.WithDeadline(upstream.WithClientID(p.engine.ctx, p.client.ID), p.arrived.Add(askTimeout))
	defer cancel()
	if _, err := cluster.Resolve(ctx, topic.Name, [16]byte{}); err != nil || cluster.MayHold(topic.Name) == nil {
		return
	}
	conn, err := cluster.Dial(ctx, topic.Partitions[p.out.Partition].Leader)
	if err != nil {
		return
	}
	defer conn.Close()
	probe := isolatedAttempt{cluster: cluster, topic: topic, index: p.out.Partition, timeout: askTimeout}
	if o, _ := probe.produce(ctx, conn, wire.ProbeBatch()); o.Kind == delivery.Invalid || o.Kind == delivery.Denied {
		cluster.LearnWritable(topic, o.Kind == delivery.Invalid)
	}
}

// mayCommit refuses a lane's new entries if the right was lost while they waited. To the lane that is a store which
// fails. The outbox adds entries only by splitting one that it rewrites, and on_denied: dead_letter is a team's own choice.
func (h *host) mayCommit(tx *store.Tx) error {
	if len(tx.Rewrite) > 0 || !slices.ContainsFunc(tx.Add, func(e store.Entry) bool { return e.Reason != store.ReasonDenied }) {
		return nil
	}
	if why := mayHold(h.cluster(), h.left(), h.partition.Topic); why != nil {
		return noCustody(why)
	}
	return nil
}

// blameTopic returns the error that a principal's own write would have met. A cluster denies producer IDs to whoever
// may write to no topic, and a non-idempotent client has not asked for one.
func (h *host) blameTopic(ctx context.Context, err error) error {
	if h.principal == "" || !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return err
	}
	_, hidden := h.resolve(ctx, nil)
	if errors.Is(hidden, kerr.TopicAuthorizationFailed) || errors.Is(h.cluster().MayHold(h.partition.Topic), upstream.ErrWriteDenied) {
		return kerr.TopicAuthorizationFailed
	}
	return err
}

// awaitEarlierSpool keeps a principal's batch behind what was spooled for the partition before clients acted as
// themselves, which may be the same producer's. It does not wait for a spool that no credential can deliver.
func (p part) awaitEarlierSpool(where store.Partition) error {
	e := p.engine
	if p.conn.Owner == "" {
		return nil
	}
	for {
		earlier, spooled := e.find(store.OutboxKey{Partition: where}), false
		if earlier != nil && e.own.MissingCredential() == nil && !e.own.Revoked() {
			earlier.run(func() { spooled = earlier.owner.Backlog().Live > 0 })
		}
		if !spooled {
			return nil
		}
		if time.Since(p.arrived) > askTimeout || e.ctx.Err() != nil {
			return errors.New("records that were spooled under the sidecar's own credential go first")
		}
		time.Sleep(10 * time.Millisecond)
	}
}

package produce

import (
	"context"
	"errors"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/admission"
)

// lookupPatience is how long records wait for the schema registry before they go on without it, into the outbox.
const lookupPatience = 2 * time.Second

// admit asks the gate about a batch, and waits for the schemas that it needs. The connection's later batches wait with it,
// which keeps their order. A verdict that is still Unchecked lets the batch into the outbox only if it says MayDefer.
func (p part) admit(topic *upstream.Topic, batch wire.Batch) admission.Verdict {
	gate := p.engine.gate
	for {
		v := gate.Check(p.client, topic.Name, p.Acks, batch, p.arrived)
		if v.Unchecked == nil {
			return v
		}
		p.conn.Cluster.Flush()
		v.MayDefer = v.MayDefer && p.mayHoldUnchecked(topic)
		if gate.Await(v.Unchecked, p.awaitsSchemaUntil(&v)) {
			continue
		}
		if v.MayDefer {
			return gate.Defer(p.client, topic.Name, p.Acks, batch, p.arrived)
		}
		return v
	}
}

func (p part) mayHoldUnchecked(topic *upstream.Topic) bool {
	if errors.Is(p.conn.Cluster.MayHold(topic.Name), upstream.ErrWriteUnknown) {
		p.askForRight(topic)
	}
	return p.conn.Cluster.MayHold(topic.Name) == nil
}

// awaitsSchemaUntil counts from when the registry was first asked, so that its absence costs one wait and not one for each batch.
func (p part) awaitsSchemaUntil(v *admission.Verdict) time.Time {
	pending := schema.Pending(v.Unchecked)
	since, patience := pending.Since, v.Rule.Retry.Deadline
	if p.arrived.Before(since) {
		since = p.arrived
	}
	switch {
	case v.MayDefer && pending.Failed():
		return since
	case v.MayDefer:
		patience = lookupPatience
	case p.Acks == 0: // its client would never hear an error
		return delivery.Never
	}
	if timeout := time.Duration(p.TimeoutMillis) * time.Millisecond; timeout > 0 {
		patience = min(patience, p.arrived.Sub(since)+timeout/2)
	}
	return since.Add(patience)
}

// staysWithClient reports whether a batch can neither be checked nor wait in the outbox.
func staysWithClient(v *admission.Verdict) bool {
	return v.Unchecked != nil && (!v.MayDefer || v.Rule.OnExhausted.Fails())
}

func (h *host) Check(entries []store.Entry, since time.Time, done func([][]delivery.Fault, error)) {
	h.background(func(context.Context) func() {
		faults, err := h.engine.checkDeferred(entries, since)
		return func() { done(faults, err) }
	})
}

func (e *Engine) checkDeferred(entries []store.Entry, since time.Time) (faults [][]delivery.Fault, err error) {
	for until := time.Now().Add(lookupPatience); len(faults) < len(entries); {
		invalid, err := e.gate.CheckDeferred(&entries[len(faults)], since)
		if err != nil && (len(faults) > 0 || !e.gate.Await(err, until)) {
			return faults, err
		} else if err != nil {
			continue
		}
		var found []delivery.Fault
		for _, record := range invalid {
			found = append(found, delivery.Fault(record))
		}
		faults = append(faults, found)
	}
	return faults, nil
}

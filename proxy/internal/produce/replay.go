package produce

import (
	"context"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

func (h *host) logEnd() manager.KnownEnd {
	return manager.KnownEnd{Partition: h.partition, Scope: h.scope, Offset: h.knownEnd}
}

// commit saves an owner's transaction, along with what a replay will need to know of it.
func (h *host) commit(ctx context.Context, tx *store.Tx, end manager.KnownEnd) error {
	if h.replays == nil {
		return h.engine.commitWithAnnouncements(ctx, tx)
	}
	return h.replays.Commit(ctx, h.engine.commitWithAnnouncements, tx, end)
}

// commitWithAnnouncements commits tx together with the notices and copies of its dead letters and spools.
func (e *Engine) commitWithAnnouncements(ctx context.Context, tx *store.Tx) error {
	if e.announcer == nil {
		return e.store.Commit(ctx, tx)
	}
	announcements, err := e.announcer.Prepare(ctx, tx)
	if err != nil {
		return err
	}
	return announcements.CommitWith(ctx, e.store, tx)
}

// guardedHost is the host as its owner sees it: an attempt that KeepsNewer passes the replay guard on its way.
type guardedHost struct{ *host }

func (p guardedHost) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	if a.KeepsNewer == nil || p.replays == nil {
		p.host.Send(a, done)
		return
	}
	p.sendKeepingNewer(a, p.sendShared, func(o delivery.Outcome, _ bool) { done(o) })
}

func (p guardedHost) SendIsolated(a delivery.Attempt, done isolatedDone) {
	if a.KeepsNewer == nil || p.replays == nil {
		p.host.SendIsolated(a, done)
		return
	}
	p.sendKeepingNewer(a, p.host.SendIsolated, done)
}

// sendKeepingNewer makes an attempt by send only while the compacted topic has no newer value for its keys.
func (h *host) sendKeepingNewer(a delivery.Attempt, send func(delivery.Attempt, isolatedDone), done isolatedDone) {
	sent := func(o delivery.Outcome, singledOut bool) {
		if o.Kind != delivery.Delivered {
			done(o, singledOut)
			return
		}
		h.background(func(ctx context.Context) func() {
			o := h.restoreNewer(ctx, &a, o)
			return func() { done(o, false) }
		})
	}
	h.background(func(ctx context.Context) func() {
		if _, err := h.resolve(ctx, &a.Identity.Scope); err != nil {
			return func() { done(unsent(err), false) }
		}
		o := h.replays.Check(ctx, h.partition, &a)
		if o.Kind == delivery.None {
			return func() { send(a, sent) }
		}
		if o.Kind == delivery.Invalid { // an earlier attempt may have been written, behind the newer value
			o = h.restoreNewer(ctx, &a, o)
		}
		return func() { done(o, false) }
	})
}

// isolatedDone is the callback of SendIsolated.
type isolatedDone = func(o delivery.Outcome, singledOut bool)

// sendShared is Send with the callback of SendIsolated.
func (h *host) sendShared(a delivery.Attempt, done isolatedDone) {
	h.Send(a, func(o delivery.Outcome) { done(o, false) })
}

// restoreNewer returns o, or else an outcome that has the attempt made again, and with it this look at the log.
func (h *host) restoreNewer(ctx context.Context, a *delivery.Attempt, o delivery.Outcome) delivery.Outcome {
	restored, err := h.replays.Restore(ctx, h.partition, a)
	if restored {
		h.engine.Wake(h.key())
		h.engine.log.Warn("a value was written while a replay of an older one was on its way; writing it again, so that it stays its key's last",
			"topic", h.partition.Topic, "partition", h.partition.Index)
	}
	switch {
	case err == nil:
		return o
	case manager.IsFinal(err):
		h.engine.log.Error("cannot make sure that a replay has overwritten no newer value",
			"topic", h.partition.Topic, "partition", h.partition.Index, "error", err)
		return o
	}
	why := "cannot make sure that the replay has overwritten no newer value: " + err.Error()
	if o.Kind == delivery.Delivered {
		return delivery.TryAgain(why)
	}
	return delivery.NotSent(why)
}

package partition

import "github.com/weirmq/weir/internal/store"

// outboxKey names the one outbox that the world's owner reads.
func (w *world) outboxKey() store.OutboxKey {
	if w.ownCredential {
		return store.OutboxKey{Principal: w.sender}
	}
	return store.OutboxKey{}
}

// checkPrincipals demands that whatever an owner stores names its sender, and would go out under the owner's credential.
func (w *world) checkPrincipals(tx *store.Tx) {
	for e := range tx.Written {
		if e.Principal != w.sender || e.OutboxKey() != w.outboxKey() {
			w.fail("an entry of %q is stored as %q's, for the outbox of %q", w.sender, e.Principal, e.OutboxKey().Principal)
		}
	}
	for _, lane := range tx.Lanes {
		if lane.Key.Principal != w.outboxKey().Principal {
			w.fail("a lane of %q is stored as %q's", w.outboxKey().Principal, lane.Key.Principal)
		}
	}
}

package redis

import (
	"sync"

	"github.com/weirmq/weir/internal/store"
)

// maxKeptBytes bounds what keptPayloads holds, with EntryOverhead for each.
const maxKeptBytes = 8 << 20

// keptPayloads spares Redis from sending back what it has just been given. Under dedupe an outbox reads each entry
// right after its commit, and a payload's way through a script costs as much as its message IDs do.
//
// A payload is kept until the next read of its outbox, and stands in only for an entry that has not changed since it was added.
type keptPayloads struct {
	mu       sync.Mutex
	outboxes map[store.OutboxKey]map[store.EntryID]string
	bytes    int
}

// keep takes a transaction that has been committed.
func (k *keptPayloads) keep(tx *store.Tx) {
	for i := range tx.Add {
		e := &tx.Add[i]
		if e.Live() && e.Reason == store.ReasonDedupe && e.Cost() < maxKeptBytes/2 {
			k.add(e.OutboxKey(), e.ID, string(e.Payload()))
		}
	}
}

func (k *keptPayloads) add(outbox store.OutboxKey, id store.EntryID, payload string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	cost := len(payload) + store.EntryOverhead
	if k.outboxes == nil || k.bytes+cost > maxKeptBytes { // their outboxes are stuck, and in no hurry
		k.outboxes, k.bytes = map[store.OutboxKey]map[store.EntryID]string{}, 0
	}
	if k.outboxes[outbox] == nil {
		k.outboxes[outbox] = map[store.EntryID]string{}
	}
	k.outboxes[outbox][id] = payload
	k.bytes += cost
}

// take returns an outbox's payloads, and keeps them no longer.
func (k *keptPayloads) take(outbox store.OutboxKey) map[store.EntryID]string {
	k.mu.Lock()
	defer k.mu.Unlock()
	payloads := k.outboxes[outbox]
	delete(k.outboxes, outbox)
	for _, payload := range payloads {
		k.bytes -= len(payload) + store.EntryOverhead
	}
	return payloads
}

// fillIn puts payloads where a reply with entries has left them out.
func fillIn(reply []string, payloads map[store.EntryID]string) error {
	for ; len(reply) > 0; reply = reply[3:] {
		if reply[2] != "" {
			continue
		}
		m, err := decodeMeta(reply[0], reply[1])
		if err != nil {
			return err
		}
		if m.Revision == 1 {
			reply[2] = payloads[m.ID]
		}
	}
	return nil
}

package redis

import (
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// handover moves a principal's outbox to a sidecar that can authenticate as that principal. A secret that a client has
// revealed is in one sidecar's memory only, so an outbox's owner may lack it: after a restart, after an adoption, or once a
// token has expired. Such an outbox is in one of two states:
//
//	owned    its owner parks it once it has stood still for half a lease, which leaves no attempt out
//	parked   no sidecar has it. All queue behind it and none overtakes it, and the first that has the principal claims it
//
// Both moves are adoptions in lease.lua, and keep order as any other does. Neither is made before SetPrincipals.
type handover struct {
	present atomic.Pointer[func(principal string) bool]

	// As of the last renewal. These belong to whoever renews.
	owned  map[store.OutboxKey]standstill // those whose principal is absent
	parked []store.OutboxKey
}

// SetPrincipals implements store.Custody.
func (s *Store) SetPrincipals(present func(principal string) bool) {
	s.lease.handover.present.Store(&present)
}

func (h *handover) isAbsent(principal string) bool {
	present := h.present.Load()
	return present != nil && !(*present)(principal)
}

func (h *handover) isPresent(principal string) bool {
	present := h.present.Load()
	return present != nil && (*present)(principal)
}

// learn takes in a renewal's pairs of an owned outbox's key and its progress, and the keys of the parked ones.
func (h *handover) learn(now time.Time, owned, parked []any) {
	before := h.owned
	h.owned, h.parked = map[store.OutboxKey]standstill{}, nil
	for ; len(owned) >= 2; owned = owned[2:] {
		key, ok := outboxKeyOf(owned[0])
		if !ok || !h.isAbsent(key.Principal) {
			continue
		}
		still := before[key]
		if progress, _ := owned[1].(string); progress != still.progress {
			still = standstill{progress: progress, since: now}
		}
		h.owned[key] = still
	}
	for _, raw := range parked {
		if key, ok := outboxKeyOf(raw); ok {
			h.parked = append(h.parked, key)
		}
	}
}

func outboxKeyOf(reply any) (store.OutboxKey, bool) {
	raw, _ := reply.(string)
	key, err := store.DecodeOutboxKey([]byte(raw))
	return key, err == nil
}

// plan returns the partition hashes of the outboxes that the next renewal parks and claims.
func (h *handover) plan(now time.Time, lease time.Duration) (park, claim []byte) {
	for key, still := range h.owned {
		if now.Sub(still.since) > lease/2 && h.isAbsent(key.Principal) {
			park = append(park, hash(store.AppendOutboxKey(nil, key))...)
		}
	}
	for _, key := range h.parked {
		if h.isPresent(key.Principal) {
			claim = append(claim, hash(store.AppendOutboxKey(nil, key))...)
		}
	}
	return park, claim
}

// addParked shows the parked outboxes in a sidecar's backlogs, since nobody else would tell an operator of them.
func addParked(backlogs, parked []store.Backlog) []store.Backlog {
	index := map[store.OutboxKey]int{}
	for i, b := range backlogs {
		index[b.Key()] = i
	}
	for _, p := range parked {
		i, listed := index[p.Key()]
		if !listed {
			i = len(backlogs)
			backlogs = append(backlogs, emptyBacklog(p.Key()))
		}
		backlogs[i].ParkedRecords, backlogs[i].ParkedBytes = p.Records, p.Bytes
	}
	return backlogs
}

package outbox

// An identity is for one cluster. After a switch, an entry that has one of the cluster which was left is never sent
// under it. If that cluster may have the entry, it becomes a dead letter in doubt, and keeps the identity by which it can be
// looked for there. Otherwise it loses the identity and keeps its place.
//
// While a planned switch holds writes, the outbox sends only what it owes the cluster that is about to be left: what was
// stored before the hold, what is in doubt, and whatever is ahead of those.

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// stuckAfter failures in a row, an outbox leaves its entries for the next cluster.
const stuckAfter = 3

// stuck does not wait for that many where the leader is absent, as it is to a principal without a credential: tries are rare then.
func (o *Outbox) stuck() bool { return o.failures >= stuckAfter || o.failures > 0 && o.wasAbsent }

// yields reports whether the outbox leaves its entries for the next cluster, unless one is in doubt. One that has been
// stuck in a hold goes on doing so until that ends: it has counted as settled, and the decision may be on its way.
func (o *Outbox) yields() bool {
	switchover := o.host.Switchover()
	return o.stuck() || switchover.Holds() && o.stuckIn.Equal(switchover.Held)
}

// noteStuck is part of each step, so that it sees every state that Settled may.
func (o *Outbox) noteStuck() {
	if switchover := o.host.Switchover(); switchover.Holds() && o.stuck() && !o.hasDoubt() {
		o.stuckIn = switchover.Held
	}
}

// Switched says that another cluster is active. Nothing that was learnt of the last one holds.
func (o *Outbox) Switched() {
	o.failures, o.pausedUntil, o.bound, o.allHere = 0, time.Time{}, false, false
	o.absence, o.suspicion, o.packing, o.proof = absence{}, suspicion{}, packing{}, delivery.Proof{}
	o.producers.Discard()
}

// Suppose says whether the doubt about an entry that a lane is storing is only supposed. That is known for this run alone.
func (o *Outbox) Suppose(id store.Identity, supposed bool) {
	if !supposed {
		delete(o.supposed, id)
		return
	}
	if o.supposed == nil {
		o.supposed = map[store.Identity]bool{}
	}
	o.supposed[id] = true
}

// leaveCluster deals with the window's entries that were named for another cluster, and reports whether there are any.
func (o *Outbox) leaveCluster(now time.Time) bool {
	switchover := o.host.Switchover()
	if switchover == nil || o.allHere || o.stale {
		return false
	}
	var left []*store.Entry
	for e := range o.entries {
		if e.Identity == nil || !switchover.Elsewhere(e.Identity.Scope) {
			continue
		}
		if o.arrivals.isPending(e.Identity) {
			return true
		}
		switch flight := o.flightOf(*e.Identity); {
		case flight.Out || o.searching:
			return true
		case flight.Ended() != delivery.Delivered:
			left = append(left, e)
		}
	}
	if len(left) == 0 {
		o.allHere = true
		return false
	}
	c := &change{host: o.host, now: now}
	for _, e := range left {
		if o.flightOf(*e.Identity).InRealDoubt() {
			c.leaveInDoubt(e)
		} else {
			c.unname([]*store.Entry{e})
		}
	}
	o.stale, o.bound = true, false // at once: a switch back during the commit must send nothing under these identities
	o.commit(&c.tx, func() {
		c.report()
		for _, e := range left {
			delete(o.supposed, *e.Identity)
			o.arrivals.unpacked = slices.DeleteFunc(o.arrivals.unpacked, func(id store.Identity) bool { return id == *e.Identity })
		}
	})
	return true
}

func (c *change) leaveInDoubt(e *store.Entry) {
	id, updates := *e.Identity, len(c.tx.Update)
	why := fmt.Sprintf("cluster %q may have it; it is looked for there once that cluster responds", id.Scope.ClusterID)
	c.deadLetter(e, firstRecords(e, id.Records), store.ReasonInDoubt, why)
	var letter *store.Meta
	if len(c.tx.Update) > updates {
		letter = &c.tx.Update[updates]
	} else { // only its first records went out
		letter = &c.tx.Add[len(c.tx.Add)-1].Meta
	}
	letter.Cluster, letter.Identity = id.Scope.ClusterID, &id
}

// expectDoubt notes an entry in real doubt that the window does not hold.
func (o *Outbox) expectDoubt(m *store.Meta) {
	if m.Identity == nil || o.supposed[*m.Identity] || o.host.Switchover() == nil {
		return
	}
	if o.unreadDoubts == nil {
		o.unreadDoubts = map[store.EntryID]bool{}
	}
	o.unreadDoubts[m.ID] = true
}

// hasDoubt reports whether a switch would leave an entry in doubt.
func (o *Outbox) hasDoubt() bool {
	for e := range o.entries {
		if e.Identity != nil && o.flightOf(*e.Identity).InRealDoubt() {
			return true
		}
	}
	return len(o.unreadDoubts) > 0
}

// sendsThrough returns the last position that may be named or sent now. An outbox that is stuck does not
// keep a planned switch waiting, unless that would leave it in doubt.
func (o *Outbox) sendsThrough() (position uint64) {
	switchover := o.host.Switchover()
	switch {
	case !switchover.Holds() || len(o.unreadDoubts) > 0:
		return math.MaxUint64
	case o.yields() && !o.hasDoubt():
		return 0
	}
	for e := range o.entries {
		if e.Changed.Before(switchover.Held) || e.Identity != nil && !o.supposed[*e.Identity] {
			position = e.Position
		}
	}
	return position
}

// Settled reports whether a hold has taken effect: nothing more is sent, and nothing is in doubt.
func (o *Outbox) Settled() bool {
	if o.Idle() {
		return true
	}
	known := !o.committing && !o.stale && !o.unseen
	return (known || o.yields()) && !o.hasDoubt() && o.sendsThrough() == 0
}

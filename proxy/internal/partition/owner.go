// Package partition holds the one owner of each partition, which orders its lanes and
// its outbox. It is a state machine: all I/O and time come through a delivery.Host.
package partition

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/idempotency/outbox"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const (
	// maxLanes bounds a partition's producers. At the limit the idle ones are forgotten.
	maxLanes = 1 << 14
	laneLife = 15 * time.Minute
)

// Options describe a partition to its owner.
type Options struct {
	Host    delivery.Host
	Breaker Breaker
	// Backlog names the partition, and says what the store holds in its outbox.
	Backlog store.Backlog
	// Foreign reports whether a producer ID is one that the cluster never issued.
	Foreign func(producerID int64) bool
	// Fresh reports whether the producer got its ID through this run of the sidecar, and has sent nothing to the
	// partition yet. If it is nil, none is known to.
	Fresh func(store.LaneKey) bool
}

// Owner is one credential's only writer to a partition under any rule. It is not safe for concurrent use.
type Owner struct {
	host    host
	foreign func(int64) bool
	fresh   func(store.LaneKey) bool
	outbox  *outbox.Outbox
	// principal is whose credential it writes under; "" is the sidecar's own. Each has an owner of its own.
	principal string

	lanes map[laneKey]*lane
	// stamped holds the keys of the stamped lanes, in a repeatable order.
	stamped []laneKey
	// active holds every lane that is not idle, and some that have become so, in a repeatable order.
	active   []*lane
	deferred []*delivery.DeferredResponse
	health   health
	pace     pace
	blocked  bool                  // a lane waits for the outbox
	told     idempotency.Condition // what the lanes last acted on
}

// laneKey names an idempotent producer's lane, or the stamped lane of a team, client ID and principal, whose batches can be merged.
// Clients under acks=0 have one of their own, since their batches must outwait what would give the others an error.
type laneKey struct {
	producer store.LaneKey
	stamped  bool
	team     string
	client   string
	sender   string // its principal, which under a shared credential is not the owner's
	unheard  bool
}

type lane struct {
	*idempotency.Lane
	used   time.Time
	active bool
}

// New returns an owner. Call Step to start its outbox.
func New(opts Options) *Owner {
	o := &Owner{foreign: opts.Foreign, fresh: opts.Fresh, lanes: map[laneKey]*lane{}}
	o.host = host{Host: opts.Host, owner: o, partition: opts.Backlog.Partition}
	o.principal = opts.Backlog.Principal
	o.health.breaker = opts.Breaker
	o.outbox = outbox.New(&o.host, opts.Backlog)
	return o
}

// Submit hands a batch to its lane, which will respond to it.
func (o *Owner) Submit(s *delivery.Submission) {
	key := laneKey{stamped: true, team: s.Rule.Team, client: s.Client, sender: s.Principal, unheard: s.Unheard}
	if s.Batch.Idempotent() {
		key = o.keyOf(s.Batch)
	}
	l := o.lane(key)
	if l == nil {
		s.End(delivery.TryAgain("too many producers are writing to this partition at once"))
		return
	}
	l.used = s.Arrived
	if !l.active {
		l.active, o.active = true, append(o.active, l)
	}
	l.Submit(s)
	o.afterEvent()
}

// Diverts reports whether an idempotent batch that no rule covers must still go through
// its lane. If not, the lane is forgotten, since it will miss this part of the stream.
// Unless known, that depends on a record that is not cached, and the batch is safe only in its lane.
func (o *Owner) Diverts(b wire.Batch) (diverted, known bool) {
	key := o.keyOf(b)
	if o.foreign(b.ProducerID()) {
		return true, true
	}
	if o.lanes[key] == nil {
		if record, known := o.host.CachedLane(key.producer); record == nil {
			return !known, known
		}
	}
	l := o.lane(key)
	if l == nil || l.Diverted(b.ProducerEpoch()) {
		return true, true
	}
	if l.Idle() {
		delete(o.lanes, key)
	}
	return false, true
}

func (o *Owner) keyOf(b wire.Batch) laneKey {
	return laneKey{producer: store.LaneKey{Partition: o.host.partition, Scope: o.host.LaneScope(), ProducerID: b.ProducerID(), Principal: o.principal}}
}

// lane returns nil if there is no room for another.
func (o *Owner) lane(key laneKey) *lane {
	if l := o.lanes[key]; l != nil {
		return l
	}
	if l := o.takeOver(key); l != nil {
		return l
	}
	if len(o.lanes) >= maxLanes {
		o.forgetIdle(o.host.Now())
		if len(o.lanes) >= maxLanes {
			return nil
		}
	}
	l := &lane{Lane: o.newLane(key), used: o.host.Now()}
	o.lanes[key] = l
	if key.stamped {
		o.stamped = append(o.stamped, key)
	}
	return l
}

// takeOver gives a client ID that has no stamped lane the one that has been unused for longest, if any is idle. Some
// clients take a new ID for each connection. With a lane each they would wait for a producer ID, which the broker then keeps for a day.
func (o *Owner) takeOver(key laneKey) *lane {
	if !key.stamped {
		return nil
	}
	var spare *lane
	var place *laneKey
	for i, other := range o.stamped {
		l := o.lanes[other]
		other.client = key.client
		if other == key && l.Idle() && (spare == nil || l.used.Before(spare.used)) {
			spare, place = l, &o.stamped[i]
		}
	}
	if spare != nil {
		delete(o.lanes, *place)
		o.lanes[key], *place = spare, key
	}
	return spare
}

func (o *Owner) newLane(key laneKey) *idempotency.Lane {
	if key.stamped {
		return idempotency.NewStamped(&o.host, store.OutboxKey{Partition: o.host.partition, Principal: o.principal})
	}
	foreign := o.foreign(key.producer.ProducerID)
	fresh := o.fresh != nil && o.fresh(key.producer) // which it is no longer, once its record has been asked for
	record, known := o.host.CachedLane(key.producer)
	switch {
	case !known:
		return idempotency.NewUnread(&o.host, key.producer, foreign)
	case fresh && record == nil:
		return idempotency.NewFresh(&o.host, key.producer, foreign)
	}
	return idempotency.New(&o.host, key.producer, record, foreign)
}

func (o *Owner) forgetIdle(unusedSince time.Time) {
	for key, l := range o.lanes {
		if l.Idle() && !l.used.After(unusedSince) {
			delete(o.lanes, key)
		}
	}
	o.stamped = slices.DeleteFunc(o.stamped, func(key laneKey) bool { return o.lanes[key] == nil })
}

// Sweep forgets what has long been unused, and reports whether nothing at all is left.
func (o *Owner) Sweep() (empty bool) {
	o.forgetIdle(o.host.Now().Add(-laneLife))
	return len(o.lanes) == 0 && o.Idle()
}

// Idle reports whether no batch is waiting and the outbox is empty.
func (o *Owner) Idle() bool { return o.outbox.Idle() && o.Waiting() == 0 }

// Waiting counts the lanes that have batches to respond to.
func (o *Owner) Waiting() int {
	o.prune()
	return len(o.active)
}

// Backlog is what the outbox holds.
func (o *Owner) Backlog() store.Backlog { return o.outbox.Backlog() }

// Trouble is the partition's last failure, or "" if an attempt has succeeded since and the outbox awaits no check.
func (o *Owner) Trouble() string { return cmp.Or(o.health.trouble.Message, o.outbox.AwaitsCheck()) }

// OutboxChanged says that somebody else changed the outbox. moved says that it changed hands.
func (o *Owner) OutboxChanged(moved bool) {
	o.outbox.Changed(moved)
	o.outbox.Resume()
	o.afterEvent()
}

// Reachable says that a probe has reached the partition's leader.
func (o *Owner) Reachable() {
	o.health.lastNews = o.host.Now()
	o.outbox.Resume()
	o.Step()
}

// Hurry makes all batches leave their lanes now, as if their clients were about to give up.
func (o *Owner) Hurry() {
	if o.Waiting() == 0 {
		return
	}
	for _, l := range o.active {
		l.Hurry()
	}
	o.Step()
}

// Abort responds to every waiting client. The owner must not be used again.
func (o *Owner) Abort(why string) {
	for _, l := range o.active {
		l.Abort(why)
	}
	for _, r := range o.deferred {
		if r.Done != nil {
			r.Done(r.Outcome)
		}
	}
}

// Step does whatever the passing of time has made possible.
func (o *Owner) Step() {
	o.stepLanes()
	o.afterEvent()
}

func (o *Owner) prune() {
	o.active = slices.DeleteFunc(o.active, func(l *lane) bool {
		l.active = !l.Idle()
		return !l.active
	})
}

func (o *Owner) stepLanes() {
	o.prune()
	o.told, o.blocked = o.condition(0), o.blocked && o.outbox.Backlog().Live > 0
	for _, l := range o.active {
		l.Step()
	}
}

// afterEvent follows every event. The lane that it concerned has acted on it; the others
// need a step only if it changed the partition's condition.
func (o *Owner) afterEvent() {
	o.outbox.Step()
	for !same(o.condition(0), o.told) {
		o.stepLanes()
	}
	if len(o.deferred) > 0 {
		o.completeDeferred()
	}
	if o.health.troubled() {
		o.forgetOldTrouble()
	}
}

// forgetOldTrouble ends a state of trouble that no write is going to end. An open breaker stays so until its probe has reached the leader.
func (o *Owner) forgetOldTrouble() {
	h := &o.health
	if h.breaker.State() == Open || !o.Idle() {
		return
	}
	if at := h.lastNews.Add(troubleLife); o.host.Now().Before(at) {
		o.host.WakeAt(at)
		return
	}
	h.recover()
	h.violationSince = time.Time{}
}

func same(a, b idempotency.Condition) bool {
	return a.Gated == b.Gated && a.Spooling == b.Spooling && a.Contended == b.Contended && a.Open == b.Open &&
		(a.Trouble.Kind == delivery.Denied) == (b.Trouble.Kind == delivery.Denied) && a.Trouble.Failed() == b.Trouble.Failed()
}

func (o *Owner) completeDeferred() {
	now := o.host.Now()
	o.deferred = slices.DeleteFunc(o.deferred, func(r *delivery.DeferredResponse) bool {
		if r.Done == nil || r.Left > 0 && o.waitsForOutbox(r, now) {
			return false
		}
		r.Done(r.Outcome)
		return true
	})
}

// waitsForOutbox reports whether a client whose records are stored should still wait for their delivery.
func (o *Owner) waitsForOutbox(r *delivery.DeferredResponse, now time.Time) bool {
	condition := o.condition(r.Budget)
	if o.host.Switchover().Holds() || condition.Open || o.health.stalled || condition.Trouble.Kind == delivery.Denied || !now.Before(r.LeaveBy) {
		return false
	}
	deadline := o.host.Deadline(r.Arrived, r.Budget)
	switch {
	case now.Before(deadline):
		o.host.WakeAt(deadline)
		o.host.WakeAt(r.LeaveBy)
		return true
	case condition.Trouble.Failed():
		o.health.trip(r.Budget)
	default:
		o.health.stalled = true
	}
	return false
}

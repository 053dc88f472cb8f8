package idempotency

import (
	"cmp"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// Host is the partition that a lane belongs to.
type Host interface {
	delivery.Host
	// Condition describes the partition to a batch that has this long to retry.
	Condition(budget time.Duration) Condition
	// Blocked says that a lane would send, but for the outbox.
	Blocked()
	// Deadline is when a batch that arrived then will have stood still for its budget. It moves
	// on for as long as the partition works or is throttled.
	Deadline(arrived time.Time, budget time.Duration) time.Time
	// Exhausted says that failures have used up this budget.
	Exhausted(budget time.Duration)
	// Stalled says that a batch has reached its deadline with neither a response nor a failure.
	Stalled()
	Track(*delivery.DeferredResponse)
	// Suppose tells the outbox whether the doubt about a batch that is being stored is only supposed.
	Suppose(id store.Identity, supposed bool)
}

// Condition is what a lane needs to know of its partition.
type Condition struct {
	Gated     bool // the outbox holds live entries, so no lane may send
	Spooling  bool // and a batch should join it rather than wait for it to end
	Contended bool // and another lane waits for it to end
	Open      bool // the breaker is open: retrying is pointless
	// Trouble is the partition's last outcome, if nothing has succeeded since, and TroubleFor how long nothing has.
	Trouble    delivery.Outcome
	TroubleFor time.Duration
}

// maxWaiting bounds a lane's undecided batches. Clients' own limits are far below it. Batches
// under acks=0 are bounded by the memory for frames instead, which slows their clients and loses nothing.
const maxWaiting = 1 << 14

// Lane is one producer's stream into one partition. It is not safe for concurrent use.
//
// A batch moves through these states, and the oldest batch always leaves first:
//
//	inbox     it has arrived, and is not yet compared with what the lane has seen (inbox.go)
//	waiting   it is in the queue, and has no identity yet
//	in flight it has an identity, and an attempt is out or due (send.go)
//	decided   it is delivered, stored, dropped or failed (fate.go chooses, decide.go and custody.go act)
//
// The lane itself has a [position] in its client's stream, and a [binding] that is in use or retired.
//
// Invariants:
//
//   - floor ≤ mark ≤ next, in client sequences. Below floor the lane knows nothing. From there to mark all is
//     decided, and from mark to next the batches wait in the queue, without a gap.
//   - A batch that may have been written goes out again only under the same identity, so that the broker knows it.
//   - A batch that leaves unwritten is a hole, which the broker would not let later sequences pass. It retires
//     the binding: the batches behind it lose their identities, and take new ones from sequence 0.
//   - A client hears of success for a stored batch only after the commit that holds it, the mark and the binding.
//
// For example, producer 7 sends sequences 0-9, 10-19 and 20-29. The first is delivered: mark is 10, next is 30.
// The second is too large, and becomes a dead letter. One commit saves it, with mark 20 and a retired binding.
// The lane gets producer ID 512 from the cluster, saves the binding "20 is 512's sequence 0", and sends the third
// batch as 512:0-9. The client's 30-39 then goes out as 512:10-19, and a resend of 10-19 gets success with no write.
type Lane struct {
	host    Host
	key     store.LaneKey
	stamped bool // its clients are non-idempotent, and the lane numbers their batches itself
	foreign bool // the cluster never issued the client's producer ID
	epoch   int16

	inbox []*delivery.Submission // arrived, and not yet compared with the lane's state
	queue []*batch
	// busy says that a commit or a read is under way. Until it ends the lane
	// takes in, decides and sends nothing, so the state that it was planned on holds.
	busy bool
	// taking counts the oldest batches that the commit under way is about.
	taking      int
	takingSince time.Time
	// asked are old resends that were passed on to the broker.
	asked []*delivery.Submission
	// No waiting batch has to leave or get its response before nextDue, and no commit is tried again before storeRetryAt.
	nextDue, storeRetryAt time.Time
	mergeBytes            int // the most that a stamped lane merges into one batch
	gathering             gathering

	floor, mark, next int32
	position          position
	inherit           int  // how many more batches an earlier run of the sidecar may have sent
	fresh             bool // no batch has come yet, to this lane or to an earlier one
	recent            history
	returned          []returnedBatch
	uncompared        delivery.Hold // behind a batch that was refused before it could be told from a resend

	binding   binding
	producers delivery.Producers
	proof     delivery.Proof
	lookedFor *delivery.Flight // the log has not shown it since its last attempt
	probe     probe
	shortage  shortage

	saved     *store.Lane // as in the store; nil if it has none for this epoch
	refreshAt time.Time   // no refresh of saved is tried before this
}

// position says how sure a lane is of where its client is. Healthy batches leave no
// record, so a lane that starts must take its client's word for that.
type position uint8

const (
	// following: the lane knows which sequence comes next.
	following position = iota
	// unseen: no batch has come since the lane was made or loaded.
	unseen
	// unconfirmed: the first batch was not the one expected, and an earlier one may still be on its way.
	unconfirmed
	// queried: no broker could confirm that batch, so it was given back. A client resends its oldest batch first.
	queried
	// unread: the store may have a record of the lane, and no batch is looked at until that is known.
	unread
)

// confirm says that the oldest batch has left, which proves the position that it gave the lane.
func (l *Lane) confirm() {
	if l.position == unconfirmed {
		l.position = following
	}
}

// binding says that client sequence base goes out as sequence 0 of producer.
type binding struct {
	retired  bool
	scope    store.Scope
	producer store.Producer
	base     int32
}

// batch is a submission in a lane's queue.
type batch struct {
	*delivery.Submission
	sequence int32
	flight   *delivery.Flight // nil until it has an identity
	attempts int32
	// Of the attempts made as the oldest, retries counts those that had to be made again, and failures those that count against the rule.
	retries, failures int
	redirects         int // attempts that met a change of leader, and count as neither
	retryAt           time.Time
	last              delivery.Outcome // the last failure
	seen              map[store.MessageID]bool

	parts  []*batch // that were merged into it; they end with its response
	absent bool     // a search since its last attempt has shown that it is not in the log
	alone  bool     // it is not to be merged

	leaderRefused bool // it was short of replicas even with acks=1, so no last resort is left
}

func (b *batch) end() int32 { return wire.AddSequence(b.sequence, b.Batch.Count()) }

// NewStamped returns a lane for non-idempotent clients' batches.
func NewStamped(host Host, outbox store.OutboxKey) *Lane {
	key := store.LaneKey{Partition: outbox.Partition, Principal: outbox.Principal}
	return &Lane{host: host, key: key, stamped: true, binding: binding{retired: true}, mergeBytes: delivery.MergeBytes}
}

// New returns the lane of an idempotent producer. saved is its record, if it has one.
// foreign says that the cluster did not issue the producer's ID, which then is never sent.
func New(host Host, key store.LaneKey, saved *store.Lane, foreign bool) *Lane {
	l := &Lane{host: host, key: key, foreign: foreign, epoch: -1, saved: saved}
	if saved != nil {
		l.epoch = saved.Epoch
	}
	l.load()
	return l
}

// NewFresh returns the lane of a producer that is known to have sent nothing to the partition, so that none of its batches starts in doubt.
func NewFresh(host Host, key store.LaneKey, foreign bool) *Lane {
	l := New(host, key, nil, foreign)
	l.fresh = true
	return l
}

// load puts the lane into the state that a restart would.
func (l *Lane) load() {
	l.position, l.inherit = unseen, delivery.MaxOut
	l.returned, l.proof = nil, delivery.Proof{}
	l.floor, l.mark, l.next, l.recent = 0, 0, 0, history{}
	l.binding = binding{retired: l.foreign, scope: l.key.Scope, producer: store.Producer{ID: l.key.ProducerID, Epoch: l.epoch}}
	if s := l.saved; s != nil {
		l.floor, l.mark, l.next = s.Floor, s.Mark, s.Mark
		l.binding.retired, l.binding.producer, l.binding.base = s.Retired, s.Bound, s.Base
		l.binding.scope = cmp.Or(s.BoundScope, l.key.Scope)
		for _, f := range s.Recent {
			l.recent.add(f)
		}
	}
}

// Submit hands the lane a batch, to which it will respond.
func (l *Lane) Submit(s *delivery.Submission) {
	if len(l.inbox)+len(l.queue) >= maxWaiting && !s.Unheard {
		l.refuse(s, delivery.TryAgain("too many of this producer's batches are waiting"))
		return
	}
	l.inbox = append(l.inbox, s)
	l.due(s.LeaveBy)
	l.Step()
}

// Step does whatever has become possible. The host calls it when time passes or its condition changes.
func (l *Lane) Step() {
	now := l.host.Now()
	if l.position == unread && !l.busy && len(l.inbox) > 0 {
		l.readRecord()
	}
	for progress := true; progress && !l.busy; {
		l.readInbox()
		progress = l.decide(now) && len(l.inbox) > 0
	}
	l.release(now)
	if !l.busy {
		l.refresh(now)
	}
	if !l.busy {
		l.send(now)
	}
}

// Idle reports whether the lane has nothing to do. Forgetting an idle lane is as safe as a restart.
func (l *Lane) Idle() bool { return !l.busy && len(l.inbox)+len(l.queue)+len(l.asked) == 0 }

// Diverted reports whether a batch of this epoch must pass through the lane even
// with no rule, because the client's own sequences would not do at the broker.
func (l *Lane) Diverted(epoch int16) bool {
	return l.foreign || l.position == unread || epoch == l.epoch && (l.saved != nil || l.binding.retired || !l.Idle() || len(l.returned) > 0)
}

// Hurry makes all waiting batches leave now.
func (l *Lane) Hurry() {
	if l.hurryToLeader() {
		return
	}
	now := l.host.Now()
	for _, b := range l.queue {
		b.Hasten(now)
	}
	l.due(now)
}

// Abort responds to every waiting batch with a retriable error. The lane must not be used again.
func (l *Lane) Abort(why string) {
	for _, b := range l.queue {
		l.fail(b.Submission, delivery.TryAgain(why))
	}
	for _, s := range slices.Concat(l.inbox, l.asked) {
		l.fail(s, delivery.TryAgain(why))
	}
}

// retire ends the lane's identity at a hole. Nothing behind a hole can have been
// written, so later batches lose their doubt.
func (l *Lane) retire() {
	l.confirm()
	l.binding.retired, l.inherit, l.returned = true, 0, nil
	for _, b := range l.queue {
		if b.flight.Ended() != delivery.Delivered {
			b.flight = nil
		}
	}
}

// pop takes the oldest batch out of the queue and moves the mark past it.
func (l *Lane) pop() *batch {
	b := l.queue[0]
	l.queue = shift(l.queue)
	l.confirm()
	l.mark = b.end()
	l.floor = floorFor(l.floor, l.mark)
	return b
}

// shift drops the first element. A short queue moves down, so that its memory is reused.
func shift[T any](queue []*T) []*T {
	if len(queue) > 2*delivery.MaxOut {
		queue[0] = nil
		return queue[1:]
	}
	n := copy(queue, queue[1:])
	queue[n] = nil
	return queue[:n]
}

// floorFor keeps the floor close enough to the mark for their order to survive wrapping.
func floorFor(floor, mark int32) int32 {
	const span = 1 << 28
	if wire.SequenceDistance(floor, mark) > span {
		return wire.AddSequence(mark, -span)
	}
	return floor
}

// abandon gives all waiting batches this error, and forgets them.
func (l *Lane) abandon(o delivery.Outcome) {
	for _, b := range l.queue {
		l.refuse(b.Submission, o)
	}
	l.queue, l.next = nil, l.mark
}

// fail responds with an error, and counts it.
func (l *Lane) fail(s *delivery.Submission, o delivery.Outcome) {
	if s.Callback != nil {
		event := eventFor(delivery.RecordsFailed, s)
		event.Code, event.Error = o.Code, o.Message
		l.host.Emit(event)
		s.Complete(o)
	}
}

// refuse is fail for a batch that the lane lets go of.
func (l *Lane) refuse(s *delivery.Submission, o delivery.Outcome) {
	l.fail(s, o)
	s.End(o)
}

func eventFor(what delivery.What, s *delivery.Submission) delivery.Event {
	return delivery.Event{What: what, Team: s.Rule.Team, Client: s.Client, Records: int(s.Batch.Count())}
}

package idempotency

import (
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const clientID = 7

// heldHost keeps whatever a lane asks for until a test answers it. It has no outbox.
type heldHost struct {
	Host // what a test does not expect to be called
	now  time.Time
	ids  int64

	attempts  []heldAttempt
	commits   []heldCommit
	producers []func(store.Producer, delivery.Outcome)
	reads     []func(delivery.SearchResult)
	onSend    func(delivery.Attempt)
}

type heldAttempt struct {
	delivery.Attempt
	done func(delivery.Outcome)
}

type heldCommit struct {
	tx   *store.Tx
	done func(error)
}

func newHeldHost() *heldHost {
	return &heldHost{now: time.Unix(1_800_000_000, 0), ids: 100, onSend: func(delivery.Attempt) {}}
}

func (h *heldHost) Now() time.Time                  { return h.now }
func (h *heldHost) NewEntryID() store.EntryID       { return store.NewEntryID(h.now) }
func (*heldHost) WakeAt(time.Time)                  {}
func (*heldHost) Absence() delivery.Absence         { return delivery.Absence{} }
func (*heldHost) StoreRefusal() error               { return nil }
func (*heldHost) Random() float64                   { return 0.5 }
func (*heldHost) Emit(delivery.Event)               {}
func (*heldHost) Scope() store.Scope                { return store.Scope{} }
func (*heldHost) KnownEnd() int64                   { return 0 }
func (*heldHost) Condition(time.Duration) Condition { return Condition{} }
func (*heldHost) Exhausted(time.Duration)           {}
func (*heldHost) Stalled()                          {}
func (*heldHost) Track(*delivery.DeferredResponse)  {}

func (*heldHost) Deadline(arrived time.Time, budget time.Duration) time.Time {
	return arrived.Add(budget)
}

func (h *heldHost) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	h.attempts = append(h.attempts, heldAttempt{a, done})
	h.onSend(a)
}

func (h *heldHost) Commit(tx *store.Tx, done func(error)) {
	h.commits = append(h.commits, heldCommit{tx, done})
}

func (h *heldHost) NewProducer(_ string, done func(store.Producer, delivery.Outcome)) {
	h.producers = append(h.producers, done)
}

func (h *heldHost) ReadBack(_ string, _ int64, done func(delivery.SearchResult)) {
	h.reads = append(h.reads, done)
}

func (h *heldHost) Search(_ delivery.Query, done func(delivery.SearchResult)) {
	h.reads = append(h.reads, done)
}

func take[T any](held *[]T, i int) T {
	taken := (*held)[i]
	*held = slices.Delete(*held, i, i+1)
	return taken
}

// newBatch returns a batch whose records all have the value name.
func (h *heldHost) newBatch(name, records int, sequence int32) wire.Batch {
	record := wire.Record{Timestamp: h.now.UnixMilli(), Value: []byte(strconv.Itoa(name))}
	b := wire.NewBatch(wire.CodecNone, slices.Repeat([]wire.Record{record}, records))
	b.Stamp(clientID, 0, sequence)
	return b
}

func nameOf(b wire.Batch) int {
	records, err := b.Records(wire.MaxDecompressed)
	if err != nil {
		panic(err)
	}
	name, _ := strconv.Atoi(string(records[0].Value))
	return name
}

func (h *heldHost) submission(b wire.Batch, rule *policy.Rule, callback func(delivery.Outcome)) *delivery.Submission {
	deadline := h.now.Add(rule.Retry.Deadline)
	return &delivery.Submission{Batch: b, Rule: rule, Acks: -1, Arrived: h.now, LeaveBy: deadline, RespondBy: deadline.Add(time.Second), Callback: callback}
}

func (h *heldHost) Switchover() *delivery.Switchover { return nil }
func (h *heldHost) Suppose(store.Identity, bool)     {}

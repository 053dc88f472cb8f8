package idempotency

// A lane alone, under any order of any answers. proxy/internal/partition simulates it with an outbox and a broker.

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// clientBatch is what a test knows of one batch.
type clientBatch struct {
	batch     wire.Batch
	listening bool // its latest submission has no answer yet
	callback  delivery.Outcome
	offset    int64 // where the broker said that it is, or -1
	entry     *store.Entry
	// open counts its attempts under each identity that are not known to have written nothing.
	open map[store.Identity]int
}

// laneModel is an idempotent client that resends until it hears of success, and checks the rules in doc.go.
type laneModel struct {
	*heldHost
	t       *rapid.T
	lane    *Lane
	rule    *policy.Rule
	foreign bool
	saved   *store.Lane

	batches  []*clientBatch
	sequence int32
	carried  map[store.Identity]int // the batch that each identity has carried
	proven   map[store.Producer]bool
}

func (m *laneModel) start() {
	m.attempts, m.commits, m.producers, m.proven = nil, nil, nil, map[store.Producer]bool{}
	m.lane = New(m, store.LaneKey{ProducerID: clientID}, m.saved, m.foreign)
	for _, b := range m.batches {
		b.listening = false
	}
}

func (m *laneModel) unanswered() (waiting []*clientBatch) {
	first := slices.IndexFunc(m.batches, func(b *clientBatch) bool { return b.callback.Kind != delivery.Delivered })
	if first < 0 {
		return nil
	}
	return m.batches[first:]
}

func (m *laneModel) submit(b *clientBatch) {
	answered := false
	b.listening = true
	m.lane.Submit(m.submission(slices.Clone(b.batch), m.rule, func(o delivery.Outcome) {
		switch {
		case answered:
			m.t.Fatalf("batch %d was answered twice", nameOf(b.batch))
		case o.Kind != delivery.Delivered:
		case o.Offset >= 0 && o.Offset != b.offset:
			m.t.Fatalf("batch %d was answered with offset %d, and is at %d", nameOf(b.batch), o.Offset, b.offset)
		case b.offset < 0 && b.entry == nil:
			m.t.Fatalf("batch %d was acknowledged, and is neither delivered nor stored", nameOf(b.batch))
		}
		answered, b.listening, b.callback = true, false, o
	}))
}

func (m *laneModel) resend() {
	for _, b := range m.unanswered() {
		if !b.listening {
			m.submit(b)
		}
	}
}

func (m *laneModel) produce(records int) {
	if m.resend(); len(m.unanswered()) < delivery.MaxOut {
		b := &clientBatch{batch: m.newBatch(len(m.batches), records, m.sequence), offset: -1, open: map[store.Identity]int{}}
		m.batches, m.sequence = append(m.batches, b), wire.AddSequence(m.sequence, int32(records))
		m.submit(b)
	}
}

func (m *laneModel) checkAttempt(a delivery.Attempt) {
	name, id := nameOf(a.Batch), a.Identity
	out := 0
	for _, other := range m.attempts {
		if other.Identity.Producer == id.Producer && m.batches[nameOf(other.Batch)].entry == nil { // behind a stored one, the owner's gate would be shut
			out++
		}
	}
	switch carried, used := m.carried[id]; {
	case used && carried != name:
		m.t.Fatalf("batch %d goes out as %+v, which has carried batch %d", name, id, carried)
	case id.Producer.ID == clientID && (m.foreign || id.Sequence != a.Batch.BaseSequence()):
		m.t.Fatalf("batch %d goes out as %+v, which is not its own identity", name, id)
	case id.Producer.ID != clientID && (m.saved == nil || m.saved.Retired || m.saved.Bound != id.Producer):
		m.t.Fatalf("batch %d goes out as %+v, and the store has %+v", name, id, m.saved)
	case out > 1 && !m.proven[id.Producer]:
		m.t.Fatalf("%d batches are out under %+v, which the broker has not acknowledged", out, id.Producer)
	case m.batches[name].entry != nil:
		m.t.Fatalf("batch %d is sent although it is stored", name)
	}
	m.carried[id] = name
	m.batches[name].open[id]++
}

// answerAttempt acknowledges a batch only if all before it are delivered or stored, as a broker would.
func (m *laneModel) answerAttempt(i int, err *kerr.Error) {
	a := take(&m.attempts, i)
	name := nameOf(a.Batch)
	b := m.batches[name]
	if err == nil && !m.follows(name) {
		err = kerr.OutOfOrderSequenceNumber
	}
	if err != nil {
		if delivery.Classify(err.Code) != delivery.Unsure {
			b.open[a.Identity]--
		}
		a.done(delivery.Failure(err.Code, err.Message))
		return
	}
	b.offset, m.proven[a.Identity.Producer] = int64(10*name), true
	a.done(delivery.Success(b.offset))
}

func (m *laneModel) follows(name int) bool {
	return !slices.ContainsFunc(m.batches[:name], func(b *clientBatch) bool { return b.offset < 0 && b.entry == nil })
}

func (m *laneModel) apply(tx *store.Tx) {
	if err := tx.Check(); err != nil || len(tx.Lanes) != 1 {
		m.t.Fatalf("a transaction has %d lane records: %v", len(tx.Lanes), err)
	}
	before := m.saved
	m.saved = &tx.Lanes[0]
	for i, e := range tx.Add {
		name := nameOf(e.Batch)
		b := m.batches[name]
		if b.entry != nil {
			m.t.Fatalf("batch %d is stored twice", name)
		}
		afterHole := slices.ContainsFunc(tx.Add[:i], func(e store.Entry) bool { return e.Identity == nil })
		for id, open := range b.open {
			current := before == nil || !before.Retired && before.Bound == id.Producer
			if open > 0 && current && !afterHole && (e.Identity == nil || *e.Identity != id) {
				m.t.Fatalf("batch %d may have been written as %+v, and is stored as %+v", name, id, e.Identity)
			}
		}
		if e.Identity == nil && !m.saved.Retired {
			m.t.Fatalf("batch %d leaves a hole, and the lane keeps its identity", name)
		}
		b.entry = &tx.Add[i]
	}
}

func (m *laneModel) finishCommit(err error) {
	c := take(&m.commits, 0)
	if err == nil {
		m.apply(c.tx)
	}
	c.done(err)
}

func (m *laneModel) grant() {
	m.ids++
	take(&m.producers, 0)(store.Producer{ID: m.ids}, delivery.Success(0))
}

func (m *laneModel) pass(d time.Duration) {
	m.now = m.now.Add(d)
	m.lane.Step()
}

// answerAll lets everything succeed.
func (m *laneModel) answerAll() {
	for len(m.attempts)+len(m.commits)+len(m.producers) > 0 {
		switch {
		case len(m.commits) > 0:
			m.finishCommit(nil)
		case len(m.producers) > 0:
			m.grant()
		default:
			m.answerAttempt(0, nil)
		}
	}
}

func newLaneModel(t *rapid.T) *laneModel {
	m := &laneModel{heldHost: newHeldHost(), t: t, rule: policy.DefaultRule("team"), carried: map[store.Identity]int{}}
	m.rule.Retry = policy.Retry{Attempts: rapid.IntRange(1, 4).Draw(t, "attempts"), Backoff: time.Millisecond, MaxBackoff: time.Millisecond, Deadline: time.Second}
	m.rule.OnExhausted = rapid.SampledFrom([]policy.Action{policy.DeadLetter, policy.Spool}).Draw(t, "on_exhausted")
	m.sequence, m.onSend = rapid.SampledFrom([]int32{0, math.MaxInt32 - 5}).Draw(t, "first sequence"), m.checkAttempt
	return m
}

func TestLaneKeepsItsRulesUnderAnyAnswers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newLaneModel(t)
		m.foreign = m.sequence == 0 && rapid.Bool().Draw(t, "foreign")
		m.start()
		for range rapid.IntRange(20, 150).Draw(t, "steps") {
			switch step := rapid.IntRange(0, 11).Draw(t, "step"); {
			case step < 3:
				m.produce(step + 1)
			case step < 7 && len(m.attempts) > 0:
				errs := []*kerr.Error{nil, kerr.NotEnoughReplicas, nil, kerr.RequestTimedOut}
				m.answerAttempt(rapid.IntRange(0, len(m.attempts)-1).Draw(t, "attempt"), errs[step-3])
			case step < 10 && len(m.commits) > 0:
				m.finishCommit(rapid.SampledFrom([]error{nil, nil, store.ErrFull}).Draw(t, "commit"))
			case step < 10 && len(m.producers) > 0:
				m.grant()
			case step < 11:
				m.pass(rapid.SampledFrom([]time.Duration{2 * time.Millisecond, 700 * time.Millisecond}).Draw(t, "time"))
			default:
				if len(m.commits) > 0 && rapid.Bool().Draw(t, "the commit outlives the kill") {
					m.apply(m.commits[0].tx)
				}
				m.start()
			}
		}
		for round := 0; len(m.unanswered()) > 0 || !m.lane.Idle(); round++ {
			if round == 20 {
				t.Fatalf("%d batches are stuck behind %+v", len(m.unanswered()), m.unanswered()[0].callback)
			}
			m.resend()
			m.answerAll()
			m.pass(time.Second)
		}
	})
}

func TestHealthyLaneStoresNothingAndRepeatsItsAnswers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newLaneModel(t)
		m.start()
		for i, records := range rapid.SliceOfN(rapid.IntRange(1, 4), 1, 3*historyBatches).Draw(t, "batches") {
			if m.produce(records); i%records == 0 {
				m.answerAll()
			}
		}
		m.answerAll()
		b := rapid.SampledFrom(m.batches[max(0, len(m.batches)-historyBatches):]).Draw(t, "resent")
		if m.submit(b); b.listening || b.callback.Offset != b.offset || b.offset < 0 || len(m.attempts) > 0 || m.saved != nil {
			t.Fatalf("the resend of offset %d got %+v, with %d attempts out and %+v saved", b.offset, b.callback, len(m.attempts), m.saved)
		}
	})
}

// If the later batch were acknowledged, some clients would count the earlier one as delivered too.
func TestNoBatchOvertakesOneThatCouldNotBeComparedWithTheLog(t *testing.T) {
	h, rule := newHeldHost(), policy.DefaultRule("team")
	lane := New(h, store.LaneKey{ProducerID: clientID}, nil, false)
	submit := func(name int, sequence int32) *delivery.Outcome {
		callback := &delivery.Outcome{}
		lane.Submit(h.submission(h.newBatch(name, 1, sequence), rule, func(o delivery.Outcome) { *callback = o }))
		return callback
	}
	original := h.newBatch(0, 1, 0)
	submit(0, 0)
	take(&h.attempts, 0).done(delivery.Success(0))

	reused, behind := submit(1, 0), submit(2, 1)
	take(&h.reads, 0)(delivery.SearchResult{Result: delivery.Unreachable})
	if !reused.Kind.Retriable() || !behind.Kind.Retriable() || len(h.attempts) > 0 {
		t.Fatalf("answered %+v and %+v, with %d attempts out", *reused, *behind, len(h.attempts))
	}

	submit(1, 0)
	take(&h.reads, 0)(delivery.SearchResult{Result: delivery.Found, Batch: original})
	if len(h.producers) != 1 || len(h.attempts) > 0 {
		t.Errorf("other records under a used sequence did not wait for a new identity")
	}
}

// searchingHost holds searches of the log too.
type searchingHost struct {
	*heldHost
	searches []func(delivery.SearchResult)
}

func (h *searchingHost) Search(_ delivery.Query, done func(delivery.SearchResult)) {
	h.searches = append(h.searches, done)
}

func TestOldRecordsAreNotResentAfterCompactionHasThinnedThem(t *testing.T) {
	host, rule := &searchingHost{heldHost: newHeldHost()}, policy.DefaultRule("team")
	rule.OnExhausted = policy.Reject
	lane := New(host, store.LaneKey{ProducerID: clientID}, nil, false)
	sent, compacted := host.newBatch(1, 3, 0), host.newBatch(1, 1, 0)
	host.now = host.now.Add(48 * time.Hour)
	var callback delivery.Outcome
	lane.Submit(host.submission(sent, rule, func(o delivery.Outcome) { callback = o }))
	take(&host.attempts, 0).done(delivery.TryAgain("the connection was lost"))
	host.now = host.now.Add(rule.Retry.MaxBackoff)
	lane.Step()
	take(&host.searches, 0)(delivery.SearchResult{Result: delivery.Found, Batch: compacted})
	if callback.Kind != delivery.Delivered || len(host.attempts) > 0 {
		t.Errorf("the answer is %+v, after %d more attempts", callback, len(host.attempts))
	}
}

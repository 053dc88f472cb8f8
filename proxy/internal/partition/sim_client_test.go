package partition

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/test/history"
)

type flaw int

const (
	sound     flaw = iota
	oversized      // the broker refuses its batch for size
	malformed      // the broker refuses it
	unlawful       // the rule refuses it
)

type simRecord struct {
	number  int
	message int // the number of the first record with its message ID
	flaw    flaw
	// batchSize is that of the batch in which its client sent it.
	batchSize int
	// receipted is the offset in its latest receipt.
	receipted int64

	acked, dead bool
	// mayBeWritten says that even a final error leaves its fate open, as it would without a sidecar.
	mayBeWritten bool
}

// After a final error a client bumps its epoch, uses the sequence again, or skips it. A plain one never resends.
type habit int

const (
	bumps habit = iota
	reusesSequence
	skipsSequence
	plain
)

type clientBatch struct {
	records  []*simRecord
	sequence int32
	created  time.Time
	sends    int
	// As of the last send.
	rule        *policy.Rule
	forgettings int
	forgotten   bool // its lane has lost its memory between two of its sends
	// passing counts its attempts past any lane that have not ended, and passedInDoubt those that may have been written.
	passing, passedInDoubt int
	succeeded              bool // the primary has confirmed it, and the sidecar has sent that on
}

type simClient struct {
	w        *world
	number   int
	habit    habit
	restamps bool // it sets timestamps anew when it resends
	unheard  bool // it asks for acks=0
	paused   bool
	window   int // batches in flight
	starts   int

	id       int64
	epoch    int16
	sequence int32
	queue    []*clientBatch
	answers  []*delivery.Outcome // one per batch sent on this connection
	waiting  bool                // between connections
	// submitted are the batches that a sidecar is working on, also after the client has hung up.
	submitted []*clientBatch
}

func newSimClient(w *world, number int) *simClient {
	c := &simClient{w: w, number: number, habit: pick(w, bumps, bumps, bumps, reusesSequence, reusesSequence, skipsSequence, plain, plain), restamps: w.oneIn(3)}
	if c.window = delivery.MaxOut; c.habit == plain || w.manyInFlight {
		c.window = 9
	}
	if c.habit == plain {
		c.window, c.unheard = pick(w, 9, 30), w.oneIn(3)
	}
	c.restart()
	if c.habit != plain && c.id < foreignID && w.oneIn(4) { // it has been writing for a long time
		c.sequence = math.MaxInt32 - w.rand.Int32N(20)
		earlier := wire.NewBatch(wire.CodecNone, []wire.Record{{}})
		earlier.Stamp(c.id, 0, c.sequence-1)
		w.broker.producers[c.id] = &producerState{window: []wire.Batch{earlier}}
	}
	return c
}

func (c *simClient) restart() {
	c.starts++
	c.w.broker.nextID++
	c.id, c.epoch, c.sequence, c.queue, c.answers = c.w.broker.nextID, 0, 0, nil, nil
	if c.w.oneIn(6) {
		c.id += foreignID
	}
	if c.id%2 == 0 { // the others stand for IDs that another sidecar issued
		c.w.sidecar.lanes.Issued(c.id)
	}
}

func (c *simClient) produce() {
	w := c.w
	if len(c.queue) >= c.window {
		return
	}
	size := 1 + w.rand.IntN(4)
	if w.reuse && c.habit == reusesSequence && len(c.queue) > 0 && w.percent(20) {
		size = len(c.queue[0].records) // only the contents then tell the new batch from the old
		c.giveUp()
	}
	c.produceBatch(size)
}

func (c *simClient) produceBatch(size int) {
	w := c.w
	b := &clientBatch{sequence: c.sequence, created: w.now}
	for range size {
		r := &simRecord{number: len(w.records), message: len(w.records), batchSize: size}
		if w.percent(w.badRecords) {
			r.flaw = pick(w, oversized, malformed, unlawful)
		} else if earlier := w.rand.IntN(r.number + 1); w.dedupe && earlier < r.number && w.records[earlier].flaw != unlawful && w.percent(30) {
			r.message = w.records[earlier].message
		}
		b.records, w.records = append(b.records, r), append(w.records, r)
		w.recordSend(c, r)
	}
	c.queue, c.sequence = append(c.queue, b), wire.AddSequence(c.sequence, int32(len(b.records)))
	c.send()
}

func (c *simClient) send() {
	for !c.waiting && !c.paused && !c.w.sidecar.dead && !c.w.sidecar.frozen() && len(c.answers) < len(c.queue) {
		b, answer := c.queue[len(c.answers)], &delivery.Outcome{}
		c.answers = append(c.answers, answer)
		c.submit(b, answer)
	}
}

func (c *simClient) encode(b *clientBatch) wire.Batch {
	if b.sends++; c.restamps {
		b.created = c.w.now
	}
	stamp := b.created
	if c.w.oldRecords {
		stamp = stamp.Add(-72 * time.Hour)
	}
	var records []wire.Record
	for _, r := range b.records {
		records = append(records, wire.Record{Timestamp: stamp.UnixMilli(), Value: strconv.AppendInt(nil, int64(r.number), 10)})
	}
	batch := wire.NewBatch(wire.CodecNone, records)
	if c.habit != plain {
		batch.Stamp(c.id, c.epoch, b.sequence)
	}
	return batch
}

func (c *simClient) submit(b *clientBatch, answer *delivery.Outcome) {
	w, sidecar, rule := c.w, c.w.sidecar, c.w.rule
	batch := c.encode(b)
	if b.rule != nil && b.rule != rule {
		w.reached["resent under another rule"]++
	}
	// The stated limits for a resend that the lane has no memory of, if the broker has forgotten it too or now refuses
	// its size, and for old records under a rule that takes no custody, where the log may not be read.
	forgotten := b.sends > 1 && b.forgettings != w.forgettings
	if forgotten && (w.expiries || w.limitChanges && w.unreadable) || w.expiries && w.unreadable && rule.OnExhausted.Fails() {
		w.recordResent(b)
	}
	b.rule, b.forgettings, b.forgotten = rule, w.forgettings, b.forgotten || forgotten
	s := &delivery.Submission{
		Batch: batch, Client: strconv.Itoa(c.number % 3), Principal: w.sender, Rule: rule, Acks: -1,
		Arrived: w.now, LeaveBy: w.now.Add(rule.Retry.Deadline + 300*time.Millisecond), RespondBy: w.now.Add(rule.Retry.Deadline + 500*time.Millisecond),
	}
	s.Upgraded = c.habit == plain && (c.unheard || c.number%2 == 0)
	if c.unheard {
		s.Unheard, s.LeaveBy, s.RespondBy = true, delivery.Never, delivery.Never
	}
	for i, r := range b.records {
		if rule.OnExhausted == policy.Drop && !w.dedupe || rule.OnInvalid == policy.Drop && (r.flaw != sound || w.limitChanges) {
			w.record(history.Dropped, r.number)
		}
		var id store.MessageID
		switch {
		case r.flaw == unlawful && rule.OnInvalid == policy.Reject:
			s.Refusal = new(delivery.Refusal(kerr.PolicyViolation.Code, "unlawful"))
		case r.flaw == unlawful:
			s.Invalid = append(s.Invalid, delivery.Fault{Index: i, Message: "unlawful"})
		default:
			binary.BigEndian.PutUint64(id[:], uint64(r.message)+1)
		}
		if w.dedupe {
			s.MessageIDs = append(s.MessageIDs, id)
		}
	}
	w.leaveUnchecked(s)
	s.Callback = func(o delivery.Outcome) {
		if answer.Kind != delivery.None || o.Kind == delivery.None {
			w.fail("a batch was answered twice, or with nothing")
		}
		limit := rule.Retry.Deadline + 501*time.Millisecond
		if c.habit == plain && rule.OnExhausted.Fails() {
			limit += wire.ClientMargin
		}
		if !c.unheard && w.now.After(s.Arrived.Add(limit)) && !sidecar.thawsAt.After(s.Arrived) {
			w.fail("batch %s was answered after its client's timeout", describeBatch(batch))
		}
		if o.Kind == delivery.Delivered && o.Offset >= 0 && !w.remakes && !w.truncations && !c.landedAt(b, o.Offset) {
			w.fail("batch %s was answered with offset %d, where it is not", describeBatch(batch), o.Offset)
		}
		*answer = o
		sidecar.unanswered--
		at := slices.Index(c.submitted, b)
		c.submitted = slices.Delete(c.submitted, at, at+1)
		w.after(w.upTo(2*time.Millisecond), c.receive)
	}
	if w.tracing {
		w.log("client %d sends %s", c.number, describeBatch(batch))
	}
	sidecar.unanswered++
	c.submitted = append(c.submitted, b)
	if !w.fleet.passOn(c, b, s) {
		sidecar.owner.Submit(s)
	}
}

func (c *simClient) landedAt(b *clientBatch, offset int64) bool {
	for _, batch := range c.w.logs() {
		if i := offset - batch.BaseOffset(); i >= 0 && i < int64(batch.Count()) {
			return numbersOf(batch)[i] == b.records[0].number
		}
	}
	return false
}

func (c *simClient) receive() {
	for len(c.answers) > 0 && c.answers[0].Kind != delivery.None {
		o, b := c.answers[0], c.queue[0]
		c.w.log("client %d hears of %d: %d %s", c.number, b.records[0].number, o.Code, o.Message)
		if o.Kind.Retriable() && c.habit != plain {
			c.hangUp()
			return
		}
		open := o.Kind == delivery.OutOfSequence || o.Kind == delivery.Denied && b.sends > 1 || o.Kind == delivery.TooLarge && c.w.limitChanges ||
			o.Message == kerr.PolicyViolation.Message && b.forgotten // the broker's own, and not a rule's
		for i, r := range b.records {
			r.acked, r.mayBeWritten = o.Kind == delivery.Delivered, r.mayBeWritten || open
			c.w.recordAnswer(r, *o, i)
		}
		c.queue, c.answers = c.queue[1:], c.answers[1:]
		switch {
		case o.Kind == delivery.Delivered && c.id >= foreignID && c.habit != plain && o.Offset >= 0:
			c.w.reached["ID issued in an outage"]++
		case o.Kind == delivery.Delivered || c.habit == plain:
		case c.habit == skipsSequence:
			c.w.reached["sequence skipped"]++
		default:
			c.renumber(b)
		}
	}
}

// renumber sends the batches behind a failed one again, under other sequences.
func (c *simClient) renumber(failed *clientBatch) {
	if c.sequence = failed.sequence; c.habit == bumps {
		c.epoch, c.sequence = c.epoch+1, 0
	}
	for _, b := range c.queue {
		b.sequence, c.sequence = c.sequence, wire.AddSequence(c.sequence, int32(len(b.records)))
		if failed.records[0].mayBeWritten { // as without a sidecar, if the failed batch was written after all
			c.w.recordResent(b)
		}
	}
	c.hangUp()
}

func (c *simClient) hangUp() {
	if c.answers = nil; c.habit == plain {
		c.queue = nil
	}
	if !c.waiting {
		c.waiting = true
		c.w.after(c.w.upTo(100*time.Millisecond), func() {
			c.waiting = false
			c.send()
		})
	}
}

// giveUp abandons the unanswered batches, as on a delivery timeout.
func (c *simClient) giveUp() {
	switch {
	case c.habit == bumps && c.w.giveUps:
		c.epoch, c.sequence = c.epoch+1, 0
	case c.habit == reusesSequence && c.w.reuse && len(c.queue) > 0:
		c.sequence = c.queue[0].sequence
	default:
		return
	}
	c.forgetQueue()
}

func (c *simClient) forgetQueue() {
	c.w.log("client %d gives up %d batches", c.number, len(c.queue))
	c.queue, c.answers = slices.Delete(c.queue, 0, len(c.queue)), nil
}

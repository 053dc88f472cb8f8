package partition

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/test/history"
)

type outage int

const (
	up        outage = iota
	refusing         // NOT_ENOUGH_REPLICAS
	violating        // POLICY_VIOLATION, as a throttle
	gone             // connections are refused
	silent           // nothing is answered
	mute             // requests arrive, and no answer does
)

// simBroker keeps producer state as Kafka does: the last five batches, compared by sequence alone.
type simBroker struct {
	w               *world
	scope           store.Scope
	log             []wire.Batch
	end             int64
	producers       map[int64]*producerState
	erased          map[int64]int16 // for each producer that an election has cost batches, their highest epoch
	nextID          int64
	outage          outage
	outageSince     time.Time
	denied, lenient bool
	maxRecords      int32
	retention       time.Duration
	presence        delivery.Presence
	granted         int              // producer IDs
	missed          []store.Identity // by searches
}

type producerState struct {
	epoch  int16
	window []wire.Batch
}

func newSimBroker(w *world) *simBroker {
	return &simBroker{w: w, scope: store.Scope{ClusterID: "c"}, producers: map[int64]*producerState{}, erased: map[int64]int16{}, nextID: 100, maxRecords: 1000}
}

// remake deletes the topic and makes it again. The services start anew, as they would have to without a sidecar.
func (b *simBroker) remake() {
	b.w.log("the topic is made again")
	b.erase(0)
	clear(b.producers)
	clear(b.erased)
	b.scope.TopicID[0]++
	for _, c := range b.w.clients {
		c.restart()
	}
}

// erase cuts the log to its first batches, and rebuilds the producers' state from them.
func (b *simBroker) erase(keep int) {
	for _, batch := range slices.Backward(b.log[keep:]) {
		b.w.record(history.Erased, numbersOf(batch)...)
		b.end, b.erased[batch.ProducerID()] = batch.BaseOffset(), max(b.erased[batch.ProducerID()], batch.ProducerEpoch())
		delete(b.producers, batch.ProducerID())
	}
	cut := b.log[keep:]
	b.log = slices.Clip(b.log[:keep])
	for _, batch := range b.log {
		if slices.ContainsFunc(cut, func(lost wire.Batch) bool { return lost.ProducerID() == batch.ProducerID() }) {
			b.remember(batch)
		}
	}
}

func (b *simBroker) remember(batch wire.Batch) {
	state := b.producers[batch.ProducerID()]
	if state == nil || state.epoch != batch.ProducerEpoch() {
		state = &producerState{epoch: batch.ProducerEpoch()}
		b.producers[batch.ProducerID()] = state
	}
	if state.window = append(state.window, batch); len(state.window) > delivery.MaxOut {
		state.window = state.window[1:]
	}
}

// expire forgets producers a day after their last batch's own timestamp.
func (b *simBroker) expire() {
	maps.DeleteFunc(b.producers, func(_ int64, state *producerState) bool {
		return state.window[len(state.window)-1].MaxTimestamp() < b.w.now.Add(-24*time.Hour).UnixMilli()
	})
}

func (b *simBroker) has(number int) bool {
	message := b.w.records[number].message
	return slices.ContainsFunc(b.log, func(batch wire.Batch) bool {
		return slices.ContainsFunc(numbersOf(batch), func(n int) bool { return b.w.records[n].message == message })
	})
}

func (b *simBroker) unreachable() bool { return b.outage >= gone }

func refusal(err *kerr.Error) delivery.Outcome { return delivery.Response(err.Code, err.Message) }

func (b *simBroker) validate(batch wire.Batch) delivery.Outcome {
	if batch.CheckCRC() != nil {
		b.w.fail("a batch arrived corrupt")
	}
	invalid := refusal(kerr.InvalidRecord)
	for i, n := range numbersOf(batch) {
		switch flaw := b.w.records[n].flaw; {
		case flaw == unlawful && !b.w.records[n].dead:
			b.w.fail("record %d breaks its rule, and was sent though nobody replayed it", n)
		case b.lenient:
		case flaw == oversized || batch.Count() > b.maxRecords:
			if flaw != oversized && b.has(n) {
				b.w.reached["limit lowered after a write"]++
			}
			return b.tooLarge()
		case flaw == malformed:
			invalid.BadRecords = append(invalid.BadRecords, int32(i))
		}
	}
	if invalid.BadRecords == nil {
		return delivery.Outcome{}
	}
	if !b.w.namesBad {
		invalid.BadRecords = nil
	}
	return invalid
}

func (b *simBroker) produce(id store.Identity, batch wire.Batch) delivery.Outcome {
	switch {
	case id.Scope != b.scope:
		return refusal(kerr.UnknownTopicID)
	case b.denied:
		return refusal(kerr.TopicAuthorizationFailed)
	case b.outage == violating:
		return refusal(kerr.PolicyViolation)
	case b.outage != up && b.outage != mute:
		return refusal(kerr.NotEnoughReplicas)
	}
	if refused := b.validate(batch); refused.Kind != delivery.None {
		return refused
	}
	if batch.ProducerID() >= foreignID {
		b.w.fail("a producer ID that the cluster never issued was sent")
	}
	state, sequence := b.producers[batch.ProducerID()], batch.BaseSequence()
	switch {
	case state != nil && batch.ProducerEpoch() < state.epoch:
		return refusal(kerr.InvalidProducerEpoch)
	case state == nil || batch.ProducerEpoch() > state.epoch:
		if sequence != 0 && (state != nil || b.w.strict) {
			return refusal(kerr.OutOfOrderSequenceNumber)
		}
	default:
		for _, old := range state.window {
			if old.BaseSequence() == sequence && old.LastSequence() == batch.LastSequence() {
				return delivery.Success(old.BaseOffset())
			}
		}
		if sequence != wire.AddSequence(state.window[len(state.window)-1].LastSequence(), 1) {
			return refusal(kerr.OutOfOrderSequenceNumber)
		}
	}
	if batch.LastSequence() < sequence {
		b.w.reached["sequence wrap"]++
	}
	// The stated limit for unclean elections: the broker may take what it had refused, at an offset that it had passed.
	if epoch, cut := b.erased[batch.ProducerID()]; cut && batch.ProducerEpoch() <= epoch || b.end < id.From {
		b.w.record(history.Resent, numbersOf(batch)...)
	}
	batch.SetBaseOffset(b.end)
	b.log, b.end = append(b.log, batch), b.end+int64(batch.Count())
	b.remember(batch)
	b.w.fleet.appended(b)
	return delivery.Success(batch.BaseOffset())
}

func (b *simBroker) look(match func(wire.Batch) bool) delivery.SearchResult {
	switch i := slices.IndexFunc(b.log, match); {
	case b.unreachable() || b.w.percent(b.w.loss):
		return delivery.SearchResult{Result: delivery.Unreachable, Why: "no answer"}
	case b.w.unreadable:
		return delivery.SearchResult{Result: delivery.Unknowable, Why: "may not read"}
	case i >= 0:
		b.w.reached["found in the log"]++
		return delivery.SearchResult{Result: delivery.Found, Batch: b.log[i]}
	}
	b.w.reached["absent from the log"]++
	return delivery.SearchResult{Result: delivery.Absent}
}

// Send loses, delays, repeats and reorders requests, and loses answers. A zombie arrives long after its sender gave up.
func (s *simSidecar) Send(a delivery.Attempt, done func(delivery.Outcome)) {
	w, broker, id := s.w, s.broker(), a.Identity
	w.fleet.sent(s, id)
	batch := slices.Clone(a.Batch)
	batch.Stamp(id.Producer.ID, id.Producer.Epoch, id.Sequence)
	name := ""
	if w.tracing {
		name = describeBatch(batch)
	}
	w.log("sidecar sends %s", name)
	if s.knowsFenced && w.store.names(id) {
		w.fail("batch %s left the outbox of a sidecar that knows its lease to be lost", describeBatch(batch))
	}
	if slices.Contains(s.arriving, id) {
		w.fail("batch %s was sent before its commit was known to be durable", describeBatch(batch))
	}
	if w.store.overtakes(id) {
		w.reached["sent before its turn"]++
	}
	if s != w.sidecar {
		w.reached["sent by an adopter"]++
	}
	answer := func(delay time.Duration, o delivery.Outcome) {
		s.later(delay, func() {
			w.log("sidecar hears of %s: %d %s", name, o.Code, o.Message)
			done(o)
		})
	}
	arrive := func() delivery.Outcome {
		o := broker.produce(id, batch)
		w.log("  broker: %s: offset %d %s", name, o.Offset, o.Message)
		return o
	}
	lost := func() {
		if w.oneIn(2) {
			answer(w.upTo(10*time.Millisecond), delivery.TryAgain("connection lost"))
		} else {
			answer(w.upTo(min(a.Timeout, 2*time.Second)), refusal(kerr.RequestTimedOut))
		}
	}
	if w.records[numbersOf(batch)[0]].batchSize < int(batch.Count()) && !w.store.names(id) {
		w.reached["merged in a lane"]++
		if broker.validate(batch).Kind.Refused() {
			w.reached["merged batch refused"]++
		}
	}
	switch {
	case broker.outage == gone || broker.presence != delivery.MayExist:
		answer(w.upTo(time.Millisecond), delivery.NotSent("refused"))
	case id.Scope != broker.scope:
		answer(w.upTo(time.Millisecond), delivery.Outcome{Kind: delivery.Remade})
	case broker.outage == silent:
		lost()
	case broker.outage == mute:
		w.reached["one-way partition"]++
		w.after(w.upTo(3*time.Millisecond), func() { arrive(); lost() })
	case !w.percent(w.loss):
		w.after(w.upTo(3*time.Millisecond), func() { answer(w.upTo(3*time.Millisecond), arrive()) })
	case w.oneIn(4):
		answer(w.upTo(3*time.Millisecond), refusal(kerr.NotEnoughReplicas))
	case w.oneIn(3):
		lost()
	case w.oneIn(2) || w.limitChanges || w.expiries: // a zombie that outlives a limit, or its producer's state, can pass where its resend did not
		w.after(w.upTo(3*time.Millisecond), func() {
			if arrive(); w.limitChanges && w.percent(10) {
				w.changeLimit()
			}
			lost()
		})
	case w.oneIn(3):
		w.after(w.upTo(3*time.Millisecond), func() {
			o := arrive()
			if answer(w.upTo(3*time.Millisecond), o); o.Kind == delivery.Delivered {
				w.reached["repeated request"]++
				w.after(w.upTo(time.Second), func() { w.log("  once more:"); arrive() })
			}
		})
	default:
		w.reached["late request"]++
		w.after(w.upTo(pick(w, 100*time.Millisecond, time.Second, 10*time.Second)), func() {
			w.log("  a zombie:")
			// The stated limit for a request that lands after the search for it. That takes the hole which a switch
			// leaves for a letter in doubt, and a late request that fills it.
			if o := arrive(); o.Kind == delivery.Delivered && w.fleet != nil && slices.Contains(broker.missed, id) {
				w.record(history.Resent, numbersOf(batch)...)
			}
		})
		lost()
	}
}

func (s *simSidecar) NewProducer(_ string, done func(store.Producer, delivery.Outcome)) {
	b := s.broker()
	s.later(s.w.upTo(5*time.Millisecond), func() {
		if b.nextID++; b.unreachable() || b.presence != delivery.MayExist {
			done(store.Producer{}, delivery.NotSent("refused"))
		} else {
			b.granted++
			done(store.Producer{ID: b.nextID}, delivery.Success(0))
		}
	})
}

func (s *simSidecar) Search(query delivery.Query, done func(delivery.SearchResult)) {
	id, broker := query.Identity, s.broker()
	shows := func(finding delivery.Finding) func(wire.Batch) bool {
		return func(b wire.Batch) bool {
			return id.Scope == broker.scope && b.BaseOffset() >= id.From && query.Compare(b) == finding
		}
	}
	s.later(s.w.upTo(10*time.Millisecond), func() {
		seen := broker.look(shows(delivery.Found))
		if seen.Result == delivery.Absent && slices.ContainsFunc(broker.log, shows(delivery.Displaced)) {
			seen.Result = delivery.Displaced
		}
		if seen.Result == delivery.Absent {
			broker.missed = append(broker.missed, id)
		}
		if seen.Result == delivery.Found && broker.producers[id.Producer.ID] == nil {
			s.w.reached["forgotten producer's batch in doubt"]++
		}
		s.w.log("sidecar searches for %+v: %d", id, seen.Result)
		s.later(s.w.upTo(3*time.Millisecond), func() { done(seen) })
	})
}

func (s *simSidecar) ReadBack(_ string, offset int64, done func(delivery.SearchResult)) {
	s.later(s.w.upTo(10*time.Millisecond), func() {
		done(s.broker().look(func(b wire.Batch) bool { return b.BaseOffset() == offset }))
	})
}

func (s *simSidecar) Scope() store.Scope { return s.broker().scope }

func (s *simSidecar) Queue() delivery.Queue { return s.queue }
func (s *simSidecar) KnownEnd() int64       { return s.broker().end }

// numbersOf returns the numbers of a batch's records, which are their values.
func numbersOf(b wire.Batch) (numbers []int) {
	err := b.EachRecord(wire.MaxDecompressed, func(r *wire.Record) error {
		n, err := strconv.Atoi(string(r.Value))
		numbers = append(numbers, n)
		return err
	})
	if err != nil {
		panic(err)
	}
	return numbers
}

package outbox

import (
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const attemptTimeout = 5 * time.Second

// send starts attempts in order, for one producer at a time. Delivered batches count
// against the window until their confirmation is durable: a restart sends them again,
// and the broker must still know them then.
func (o *Outbox) send(now time.Time) {
	if o.stale || o.searching || now.Before(o.pausedUntil) {
		return
	}
	through := o.sendsThrough()
	for i, p := range o.batches[:min(len(o.batches), delivery.MaxOut)] {
		if p.batch == nil || p.entries[0].Position > through || o.host.Switchover().Elsewhere(p.identity().Scope) {
			return
		}
		if i > 0 {
			before, producer := o.batches[i-1], p.identity().Producer
			// Such a batch goes alone: the log is read before it leaves, and must show all that was sent earlier.
			if p.entries[0].KeepsNewer || before.entries[0].KeepsNewer {
				return
			}
			if before.identity().Producer != producer || !o.proof.Allows(producer, before.batch, p.batch, now) {
				return
			}
		}
		switch ended := p.flight.Ended(); {
		case ended == delivery.Delivered || p.flight.Out:
		case ended != delivery.None:
			return
		case p.flight.InDoubt() && delivery.Forgettable(p.batch, now) && p.searched.Result != delivery.Absent:
			if i == 0 && p.searched.Result == 0 {
				o.search(p)
			}
			return
		default:
			o.start(p, i == 0, now)
		}
	}
}

func (o *Outbox) start(p *outgoing, oldest bool, now time.Time) {
	first, flight, forgettable := p.entries[0], p.flight, delivery.Forgettable(p.batch, now)
	flight.Start()
	delete(o.supposed, flight.Identity)
	p.searched = delivery.SearchResult{}
	attempt := delivery.Attempt{Batch: p.batch, Identity: p.identity(), Acks: -1, Timeout: attemptTimeout, Client: first.Client}
	if first.KeepsNewer {
		for _, e := range p.entries {
			attempt.KeepsNewer = append(attempt.KeepsNewer, *e)
		}
	}
	finish := func(outcome delivery.Outcome, singledOut bool) {
		flight.Finish(outcome, oldest)
		left := o.host.Switchover().Elsewhere(flight.Identity.Scope)
		if left && outcome.Kind != delivery.Delivered {
			o.Step()
			return
		}
		o.proof.Learn(flight.Identity.Producer, outcome.Kind == delivery.Delivered && !forgettable && !left, o.host.Now())
		if oldest {
			o.suspicion.learn(flight.Identity, outcome, singledOut, o.host.Now())
		}
		switch {
		case outcome.Kind == delivery.Delivered:
			o.delivered(p)
		case oldest && outcome.Kind.Retriable():
			o.failed(p, outcome, singledOut)
		}
		o.Step()
	}
	if oldest && o.suspicion.isolates(flight.Identity) {
		o.host.SendIsolated(attempt, finish)
		return
	}
	o.host.Send(attempt, func(outcome delivery.Outcome) { finish(outcome, false) })
}

// failed follows an attempt at the oldest batch that may be worth repeating.
func (o *Outbox) failed(p *outgoing, outcome delivery.Outcome, singledOut bool) {
	if singledOut && o.suspicion.giveUp(p, outcome) {
		return
	}
	event := delivery.About(delivery.RecordsRetried, &p.entries[0].Meta)
	event.Records, event.Code = int(p.identity().Records), outcome.Code
	o.host.Emit(event)
	if o.suspicion.lasted(splitAfter) && o.suspicion.rounds < singledOutRounds {
		o.failures = 0 // the leader is well, and only rounds are lacking
	}
	o.stall(p.entries[0], outcome.Message)
}

func (o *Outbox) stall(e *store.Entry, why string) {
	event := delivery.About(delivery.OutboxStalled, &e.Meta)
	event.Error = why
	o.host.Emit(event)
	o.pause()
	if !o.host.Absence().Since.IsZero() {
		o.wasAbsent = true
		o.pausedUntil = o.host.Now().Add(delivery.Backoff(1, absentPause, 2*absentPause, o.host.Random()))
	}
}

// delivered tells those who wait. They need not wait for the confirmation, since the records are stored either way.
func (o *Outbox) delivered(p *outgoing) {
	o.failures, o.pausedUntil, o.absence = 0, time.Time{}, absence{}
	o.early.allowed, o.early.due = true, true
	outcome := p.flight.Verdict
	for _, s := range p.stretches() {
		outcome.Offset = s.offset
		for _, e := range s.entries {
			o.host.Dealt(e.Source(), min(e.Records, s.identity.Records), outcome)
			if outcome.Offset >= 0 {
				outcome.Offset += int64(e.Records)
			}
		}
	}
}

// search looks in the log for a batch in doubt that the broker cannot be asked about.
func (o *Outbox) search(p *outgoing) {
	since := p.entries[0].Time
	for _, e := range p.entries {
		if written := time.UnixMilli(e.Batch.FirstTimestamp()); written.Before(since) {
			since = written
		}
	}
	o.searching = true
	query := delivery.NewQuery(p.identity(), p.batch, since)
	query.Client = p.entries[0].Client
	o.host.Search(query, func(seen delivery.SearchResult) {
		o.searching = false
		p.flight.ApplySearch(seen)
		switch seen.Result {
		case delivery.Found:
			o.delivered(p)
		case delivery.Unreachable:
			o.stall(p.entries[0], seen.Why)
		default:
			p.searched = seen
		}
		o.Step()
	})
}

// advance makes the next durable step: it deals with a refusal of the oldest batch,
// or else confirms what was delivered and gives identities to what comes next.
func (o *Outbox) advance(now time.Time) {
	if o.stale {
		return
	}
	confirmed := 0
	for confirmed < len(o.batches) && o.batches[confirmed].flight.Ended() == delivery.Delivered {
		confirmed++
	}
	if confirmed == 0 && len(o.batches) > 0 {
		if p := o.batches[0]; p.flight.Ended() != delivery.None || p.searched.Result == delivery.Unknowable {
			o.refused(p, now)
			return
		}
	}
	if confirmed > 0 && o.postponesConfirmation(confirmed, now) {
		return
	}
	o.confirmBy = time.Time{}
	c, deliveredEarly := &change{host: o.host, now: now}, o.deliveredEarly()
	for _, p := range slices.Concat(o.batches[:confirmed], deliveredEarly) {
		c.confirm(p)
	}
	named, next := o.name(&c.tx, confirmed)
	if confirmed+len(deliveredEarly)+len(named) == 0 {
		return
	}
	o.onlyConfirming = len(deliveredEarly)+len(named) == 0 && !o.batches[confirmed-1].partial()
	o.commit(&c.tx, func() {
		c.report()
		o.forget(confirmed)
		for i, id := range named {
			o.loaded[i].Identity, o.loaded[i].Revision = id, o.loaded[i].Revision+1
			o.flights[*id] = &delivery.Flight{Identity: *id}
		}
		if len(named) > 0 { // otherwise a lane may have been given identities meanwhile
			o.identity.Sequence = next
		}
		o.forgetEarly(deliveredEarly)
		if o.stale { // keep the new flights, which are known to be unwritten
			o.pack()
		}
	})
}

// name adds identities for the first loaded entries to tx. It returns one for each entry, and the sequence after them.
func (o *Outbox) name(tx *store.Tx, confirmed int) (named []*store.Identity, next int32) {
	room := namedAhead - len(o.batches) + confirmed
	if len(o.loaded) > 0 && o.loaded[0].Identity == nil {
		o.overtaken()
	}
	through := o.sendsThrough()
	if len(o.arrivals.pending) > 0 || !o.mayName(confirmed) || o.loaded[0].Position > through || !o.bind() {
		return nil, o.identity.Sequence
	}
	id := o.identity
	id.From = o.host.KnownEnd()
	for ; room > 0 && len(named) < len(o.loaded) && o.loaded[len(named)].Identity == nil; room-- {
		rest := o.loaded[len(named):]
		if unchecked(rest[0]) || rest[0].Position > through {
			break
		}
		n, records := o.nextBatch(rest)
		id.Records = records
		shared := new(id)
		tx.Update = slices.Grow(tx.Update, n)
		for _, e := range rest[:n] {
			update := e.Meta
			update.Identity = shared
			tx.Update, named = append(tx.Update, update), append(named, shared)
		}
		id.Sequence = wire.AddSequence(id.Sequence, records)
		if records < rest[0].Records {
			break
		}
	}
	return named, id.Sequence
}

// mayName reports whether the first loaded entry should get an identity now.
func (o *Outbox) mayName(confirmed int) bool {
	n := len(o.batches)
	switch {
	case len(o.loaded) == 0 || o.loaded[0].Identity != nil || unchecked(o.loaded[0]) || n > 0 && o.batches[n-1].partial():
		return false
	case n == confirmed:
		return true
	case o.failures > 0 || confirmed == 0 && n >= delivery.MaxOut: // not worth a sync yet
		return false
	}
	// Sequences must ascend along the outbox, and a batch of another producer may yet need one.
	return o.bound && !slices.ContainsFunc(o.batches[confirmed:], func(p *outgoing) bool { return p.identity().Producer != o.identity.Producer })
}

// bind reports whether the outbox has a producer to give out identities from.
func (o *Outbox) bind() bool {
	if o.bound && o.identity.Scope == o.host.Scope() {
		return true
	}
	first := o.loaded[0]
	producer, ok := o.producers.Take(o.host, first.Client, func(outcome delivery.Outcome) {
		if outcome.Kind != delivery.Delivered {
			o.stall(first, outcome.Message)
		}
		o.Step()
	})
	o.identity, o.bound = store.Identity{Scope: o.host.Scope(), Producer: producer}, ok
	return ok
}

// forget drops the oldest batches, whose confirmation is durable.
func (o *Outbox) forget(confirmed int) {
	for _, p := range o.batches[:confirmed] {
		o.release(p)
		if p.partial() { // its entry was rewritten
			o.packing.span, o.packing.strikes, o.stale = 2*p.identity().Records, 0, true
		}
	}
	clear(o.batches[:confirmed])
	o.batches = o.batches[confirmed:]
}

// release lets go of a confirmed batch, which may have held back its producer's next.
func (o *Outbox) release(p *outgoing) {
	delete(o.flights, p.identity())
	delete(o.places, p.identity())
	delete(o.early.tries, p.identity())
	o.early.due = true
	for _, e := range p.entries {
		o.held -= int(e.Cost())
	}
}

package partition

// Spools that many producers have added to.

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/test/history"
)

// checkOrderAcrossProducers demands that no record is in the log before one that had been acknowledged when it was sent.
// Records that were dead letters, or are outside the promise against duplicates, are excepted.
func (w *world) checkOrderAcrossProducers() {
	sent, acked, excepted := map[string]int{}, map[string]int{}, map[string]bool{}
	latest := "" // of the records in the log so far, the one that was sent last
	for i, e := range w.history {
		switch e.Kind {
		case history.Send:
			sent[e.Value] = i
		case history.Ack:
			acked[e.Value] = i
		case history.Buried, history.Resent, history.Erased:
			excepted[e.Value] = true
		case history.Logged:
			if excepted[e.Value] {
				continue
			}
			if at, ok := acked[e.Value]; ok && at < sent[latest] {
				w.fail("record %s overtook %s, which had been acknowledged before it was sent", latest, e.Value)
			}
			if sent[e.Value] > sent[latest] {
				latest = e.Value
			}
		}
	}
}

// overtakes reports whether the outbox has this identity behind another producer's.
func (s *simStore) overtakes(id store.Identity) bool {
	var first *store.Entry
	for _, e := range s.entries {
		if e.State == store.Outbox && (first == nil || e.Position < first.Position) {
			first = e
		}
	}
	return first != nil && (first.Identity == nil || first.Identity.Producer != id.Producer) && s.names(id)
}

const crowdRoundTrip = 40 * time.Millisecond

// crowd is a scenario whose cluster is gone. Each of its producers has a client ID of its own.
type crowd struct {
	*scenario
	sequences map[int64]int32
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{scenario: newScenario(t), sequences: map[int64]int32{}}
	c.owner = New(Options{Host: c.scenario, Breaker: c.scenario, Foreign: func(int64) bool { return false }, Fresh: c.lanes.Fresh})
	c.w.broker.outage, c.w.broker.nextID = gone, 1<<20
	return c
}

// produce returns the number of the record that it sends.
func (c *crowd) produce(producerID int64) int {
	b, now := c.batch(0, sound), c.w.now
	b.Stamp(producerID, 0, c.sequences[producerID])
	c.sequences[producerID]++
	c.owner.Submit(&delivery.Submission{
		Batch: b, Rule: c.w.rule, Client: fmt.Sprint("producer-", producerID), Acks: -1,
		Arrived: now, LeaveBy: now.Add(29 * time.Second), RespondBy: now.Add(30 * time.Second), Callback: ignore,
	})
	return len(c.w.records) - 1
}

// drain ends the outage, and demands that the spool ends within so many round trips of its first write. It returns the log.
func (c *crowd) drain(roundTrips int) (log []int) {
	c.t.Helper()
	w := c.w
	w.pass(10 * time.Second)
	if stored := w.store.backlog().Records; stored != int64(len(w.records)) {
		c.t.Fatalf("%d of %d records were stored", stored, len(w.records))
	}
	w.broker.outage, c.send = up, (&slowLink{scenario: c.scenario, roundTrip: crowdRoundTrip}).send
	for until := w.now.Add(time.Minute); len(w.broker.log) == 0 && w.now.Before(until); {
		w.pass(time.Millisecond)
	}
	w.pass(time.Duration(roundTrips) * crowdRoundTrip)
	if left := len(w.store.entries); left > 0 {
		c.t.Fatalf("%d entries are left after %d round trips", left, roundTrips)
	}
	for _, b := range w.broker.log {
		log = append(log, numbersOf(b)...)
	}
	return log
}

func TestProducersThatSpoolOneAfterAnotherDrainTogether(t *testing.T) {
	c := newCrowd(t)
	var want []int
	for id := range int64(300) {
		c.lanes.Issued(id)
		want = append(want, c.produce(id))
		for len(c.w.store.entries) < len(want) {
			c.w.pass(10 * time.Millisecond)
		}
	}
	c.drain(5)
	c.checkLog(want...)
}

func TestProducersInDoubtDrainTogether(t *testing.T) {
	const producers = 300
	c := newCrowd(t)
	for id := range int64(producers) {
		c.produce(id)
	}
	c.w.pass(10 * time.Second)
	c.lanes.Issued(producers)
	last := c.produce(producers)

	log := c.drain(10)
	if len(log) != last+1 || log[last] != last {
		t.Errorf("the log has %d records, and %d last; want %d last", len(log), log[len(log)-1], last)
	}
	if slices.Sort(log); len(slices.Compact(log)) != last+1 {
		t.Error("a record is in the log twice")
	}
}

// Their doubt is only that of a restart, and each was acknowledged before the next was sent.
func TestProducersInDoubtKeepTheOrderThatTheyAreOwed(t *testing.T) {
	c := newCrowd(t)
	var want []int
	for id := range int64(30) {
		want = append(want, c.produce(id))
		c.w.pass(10 * time.Second)
	}
	c.drain(40)
	c.checkLog(want...)
}

// The broker has lost the producer, and so would take its second batch for a first.
func TestProducersSecondBatchInDoubtWaitsForItsFirst(t *testing.T) {
	s := newScenario(t)
	for _, id := range []store.Identity{{Producer: store.Producer{ID: 1}}, {Producer: store.Producer{ID: 2}, Sequence: 10}, {Producer: store.Producer{ID: 2}, Sequence: 11}} {
		b := s.batch(0, sound)
		b.Stamp(id.Producer.ID, 0, id.Sequence)
		id.Scope, id.Records = s.Scope(), 1
		e := s.w.store.entries[s.spool(b, false)]
		e.Identity, e.Attempts = &id, 1
	}
	refused := false
	s.send = func(a delivery.Attempt, done func(delivery.Outcome)) {
		if a.Identity.Sequence == 10 && !refused {
			refused = true
			s.later(time.Millisecond, func() { done(refusal(kerr.NotEnoughReplicas)) })
			return
		}
		s.simSidecar.Send(a, done)
	}
	s.owner.OutboxChanged(false)
	s.w.pass(time.Minute)
	s.checkLog(0, 1, 2)
}

func TestAProducerWhoseLaneWasForgottenIsInDoubtAgain(t *testing.T) {
	c := newCrowd(t)
	c.lanes.Issued(7)
	c.w.broker.outage = up
	b := c.batch(0, sound)
	b.Stamp(7, 0, 0)
	c.submit(b, c.w.rule)
	c.w.pass(laneLife + time.Second)
	c.owner.Sweep()

	c.w.broker.outage = gone
	c.submit(b, c.w.rule) // the response had been lost
	c.w.pass(time.Minute)
	c.w.broker.outage = up
	c.w.pass(time.Minute)
	c.checkLog(0)
}

package partition

import (
	"strconv"
	"testing"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const farRoundTrip = 40 * time.Millisecond

// farClient is non-idempotent, and sends a batch soon after each response.
type farClient struct {
	*scenario
	id        string
	left      int // batches to send
	sendsNext time.Time
	slowest   time.Duration
	dedupe    bool // its records have message IDs
}

func newFarScenario(t *testing.T) *scenario {
	s := newScenario(t)
	s.send = (&slowLink{scenario: s, roundTrip: farRoundTrip}).send
	return s
}

// run starts to send so many batches, with inFlight of them out.
func (c *farClient) run(batches, inFlight int) {
	c.left, c.slowest = batches, 0
	for range inFlight {
		c.sendOne()
	}
}

func (c *farClient) sendOne() {
	if c.left == 0 {
		return
	}
	c.left--
	c.sendsNext = latest(c.sendsNext, c.w.now).Add(10 * time.Microsecond)
	c.w.after(c.sendsNext.Sub(c.w.now), func() {
		sent := c.w.now
		var ids []store.MessageID
		if c.dedupe {
			ids = []store.MessageID{{1, byte(len(c.w.records))}}
		}
		c.owner.Submit(&delivery.Submission{
			Batch: c.batch(0, sound), Client: c.id, Rule: c.w.rule, Acks: -1, Arrived: sent, LeaveBy: delivery.Never, RespondBy: delivery.Never,
			MessageIDs: ids,
			Callback: func(delivery.Outcome) {
				c.slowest = max(c.slowest, c.w.now.Sub(sent))
				c.sendOne()
			},
		})
	})
}

func (c *farClient) check(t *testing.T, limit time.Duration) {
	t.Helper()
	if c.left > 0 || c.slowest == 0 || c.slowest > limit {
		t.Errorf("%d batches are left, and one took %v; want none, and at most %v", c.left, c.slowest, limit)
	}
}

func TestAClientWithManyInFlightWaitsOneRoundTripForEach(t *testing.T) {
	for _, inFlight := range []int{1, 5, 6, 13, 100} {
		c := &farClient{scenario: newFarScenario(t)}
		c.run(20*inFlight, inFlight)
		c.w.pass(10 * farRoundTrip)
		c.slowest = 0 // the lane has learnt what to expect
		c.w.pass(3 * farRoundTrip)
		if limit := farRoundTrip + time.Duration(inFlight)*10*time.Microsecond; c.slowest == 0 || c.slowest > limit {
			t.Errorf("with %d in flight, a batch took %v; want at most %v", inFlight, c.slowest, limit)
		}
	}
}

func TestALaneStopsWaitingForBatchesThatNoLongerCome(t *testing.T) {
	c := &farClient{scenario: newFarScenario(t)}
	for _, step := range []struct {
		batches, inFlight int
		limit             time.Duration
	}{
		{100, 100, time.Second},
		{100, 100, farRoundTrip + time.Millisecond}, // the next burst is expected
		{1, 1, farRoundTrip * 6 / 5},
		{10, 1, farRoundTrip},
	} {
		c.run(step.batches, step.inFlight)
		c.w.pass(time.Second)
		c.check(t, step.limit)
	}
}

func TestClientsWhoseBatchesCannotBeMergedDoNotWaitForEachOther(t *testing.T) {
	s := newFarScenario(t)
	clients := make([]*farClient, 20)
	for i := range clients {
		clients[i] = &farClient{scenario: s, id: strconv.Itoa(i)}
	}
	for range 2 { // the first time, the lanes get their producer IDs
		for _, c := range clients {
			c.run(5, 1)
		}
		s.w.pass(time.Second)
	}
	for _, c := range clients {
		c.check(t, farRoundTrip)
	}
}

func TestClientIDsThatComeAndGoShareAProducerID(t *testing.T) {
	s := newFarScenario(t)
	before := s.w.broker.nextID
	for i := range 20 {
		c := &farClient{scenario: s, id: strconv.Itoa(i)}
		c.run(1, 1)
		s.w.pass(time.Second)
		if i > 0 {
			c.check(t, farRoundTrip)
		}
	}
	if taken := s.w.broker.nextID - before; taken != 1 {
		t.Errorf("they took %d producer IDs, want 1", taken)
	}
}

func TestUnderDedupeAConfirmationSharesTheNextSyncAndHoldsUpNobody(t *testing.T) {
	c := &farClient{scenario: newFarScenario(t), dedupe: true}
	c.w.rule.Dedupe = &policy.Dedupe{Window: time.Hour}
	const batches = 20
	c.run(batches, 1)
	for c.w.broker.end < batches {
		c.w.pass(time.Millisecond)
	}
	c.w.pass(farRoundTrip + 100*time.Millisecond)
	if commits := c.w.store.commits; commits != 2*batches+1 || len(c.w.store.entries) > 0 {
		t.Errorf("%d batches took %d commits, and left %d entries", batches, commits, len(c.w.store.entries))
	}

	other := &farClient{scenario: c.scenario, id: "without message IDs"}
	other.run(1, 1) // its lane gets a producer ID
	c.w.pass(time.Second)
	c.run(1, 1)
	for c.slowest == 0 {
		c.w.pass(time.Millisecond)
	}
	other.run(1, 1)
	c.w.pass(time.Second)
	other.check(t, farRoundTrip+20*time.Millisecond)
}

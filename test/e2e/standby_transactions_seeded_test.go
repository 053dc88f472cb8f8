package e2e

// Transactional producers that send one request at a time, through real sidecars and brokers, with a switch or a restart
// between any two requests.
//
//	WEIR_SIM_SEEDS=200 go test -run TestStandbySeededTransactions ./test/e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// txnStage is what an instance sends next.
type txnStage int

const (
	toInit txnStage = iota
	toAdd
	toWriteFirst
	toWriteSecond
	toCommit
	toAbort
	isFenced
)

const steppedTopic = "stepped"

// txnInstance recovers from errors as Java's producer does.
type txnInstance struct {
	t          *testing.T
	sidecar    *harness.Sidecar
	conn       *harness.Conn
	id, name   string
	producerID int64
	epoch      int16
	sequence   int32
	stage      txnStage
	// told has, for each transaction, whether the client has heard that it committed. The last one may have no answer.
	told []bool
}

func (c *txnClusters) instance(sidecar int, id, name string) *txnInstance {
	return &txnInstance{t: c.t, sidecar: c.sidecars[sidecar], id: id, name: id + name, producerID: -1, epoch: -1}
}

func (p *txnInstance) value(transaction int, half txnStage) string {
	return fmt.Sprintf("%s/%d/%d", p.name, transaction, half-toWriteFirst)
}

func (p *txnInstance) request() kmsg.Request {
	switch p.stage {
	case toInit:
		return &kmsg.InitProducerIDRequest{Version: 4, TransactionalID: &p.id, TransactionTimeoutMillis: 600_000, ProducerID: p.producerID, ProducerEpoch: p.epoch}
	case toAdd:
		return &kmsg.AddPartitionsToTxnRequest{
			Version: 3, TransactionalID: p.id, ProducerID: p.producerID, ProducerEpoch: p.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: steppedTopic, Partitions: []int32{0}}},
		}
	case toWriteFirst, toWriteSecond:
		records := harness.Records("", p.value(len(p.told), p.stage))
		batch := harness.Batch{ProducerID: p.producerID, Epoch: p.epoch, Sequence: p.sequence, Transactional: true, Records: records}
		request := harness.ProduceRequest(steppedTopic, 0, -1, batch.Bytes())
		request.TransactionID = &p.id
		return request
	}
	return &kmsg.EndTxnRequest{Version: 3, TransactionalID: p.id, ProducerID: p.producerID, ProducerEpoch: p.epoch, Commit: p.stage == toCommit}
}

// step sends the next request. A client that does not hear the response stays where it is.
func (p *txnInstance) step(hears bool) {
	if p.stage == isFenced {
		return
	}
	if p.conn == nil {
		p.conn = harness.Dial(p.t, p.sidecar.Addr)
	}
	if p.producerID < 0 { // which has the cluster make its coordinators' topic
		_, _ = p.conn.Try(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: p.id, CoordinatorType: 1})
	}
	response, err := p.conn.Try(p.request())
	if err != nil || !hears {
		p.conn.Close()
		p.conn = nil
		return
	}
	var code int16
	switch response := response.(type) {
	case *kmsg.InitProducerIDResponse:
		if code = response.ErrorCode; code == 0 {
			p.producerID, p.epoch, p.sequence = response.ProducerID, response.ProducerEpoch, 0
		}
	case *kmsg.AddPartitionsToTxnResponse:
		code = response.Topics[0].Partitions[0].ErrorCode
	case *kmsg.ProduceResponse:
		if code = response.Topics[0].Partitions[0].ErrorCode; code == 0 {
			p.sequence++
		}
	case *kmsg.EndTxnResponse:
		code = response.ErrorCode
	}
	p.advance(kerr.ErrorForCode(code))
}

func (p *txnInstance) advance(err error) {
	switch {
	case err == nil && p.stage == toCommit:
		p.told, p.stage = append(p.told, true), toAdd
	case err == nil && p.stage == toAbort:
		p.told, p.stage = append(p.told, false), toInit
	case err == nil:
		p.stage++
	case errors.Is(err, kerr.UnknownProducerID) && p.stage == toAdd:
		p.stage = toInit
	case errors.Is(err, kerr.UnknownProducerID):
		p.stage = toAbort
	case errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch):
		p.stage = isFenced
	case !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions):
		p.t.Errorf("%s got %v at stage %d", p.name, err, p.stage)
		p.stage = isFenced
	}
}

// runTo steps until the instance is at a stage, or fenced.
func (p *txnInstance) runTo(stage txnStage) *txnInstance {
	harness.Eventually(p.t, p.name+" to go on", func() bool {
		for range isFenced {
			if p.stage != stage {
				p.step(true)
			}
		}
		return p.stage == stage || p.stage == isFenced
	})
	return p
}

// commitOne ends what is under way, and reports whether a further transaction commits.
func (p *txnInstance) commitOne() bool {
	return p.runTo(toAdd).runTo(toCommit).runTo(toAdd).stage == toAdd && p.told[len(p.told)-1]
}

// register has an instance get its ID, and waits for its reservation on the other cluster.
func (c *txnClusters) register(p *txnInstance, other int) *txnInstance {
	admin := harness.NewAdmin(c.t, c.sides[other])
	defer admin.Close()
	epoch := func() int16 {
		described, err := admin.DescribeTransactions(harness.Context(c.t), p.id)
		if err != nil || described[p.id].Err != nil {
			return -1
		}
		return described[p.id].ProducerEpoch
	}
	before := epoch()
	p.runTo(toAdd)
	harness.Eventually(c.t, "a reservation for "+p.name, func() bool {
		described, _ := admin.DescribeTransactions(harness.Context(c.t), p.id) // an error leaves no state
		return described[p.id].State == "Empty" && described[p.id].ProducerEpoch > before
	})
	return p
}

// checkTold ends all transactions, and demands that the logs agree with what the clients have heard.
func (c *txnClusters) checkTold(instances ...*txnInstance) {
	copies := map[string][]int{}
	for side, cluster := range c.sides {
		for _, p := range instances {
			direct := c.instance(0, p.id, "-last")
			direct.conn = harness.Dial(c.t, cluster.Bootstrap()[0])
			direct.runTo(toAdd)
		}
		for _, value := range harness.Values(harness.ReadCommitted(c.t, cluster, steppedTopic)) {
			copies[value] = append(copies[value], side)
		}
	}
	for _, p := range instances {
		for n := range len(p.told) + 1 {
			first, second := copies[p.value(n, toWriteFirst)], copies[p.value(n, toWriteSecond)]
			if !slices.Equal(first, second) || len(first) > 1 {
				c.t.Errorf("transaction %d of %s has its halves on sides %v and %v", n, p.name, first, second)
			} else if n < len(p.told) && p.told[n] != (len(first) == 1) {
				c.t.Errorf("transaction %d of %s is on sides %v, and its client was told committed=%v", n, p.name, first, p.told[n])
			}
		}
	}
}

// txnStory is one transactional ID. Only the second sidecar restarts.
type txnStory struct {
	random    *rand.Rand
	sidecar   int
	instances []*txnInstance
	// atFencing is how many transactions the first instance had ended or begun when the second came.
	atFencing int
}

func TestStandbySeededTransactions(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(os.Getenv("WEIR_SIM_SEEDS"))
	if err != nil {
		seeds = 24
	}
	c := startTxnClusters(t, steppedTopic)
	var faults sync.Map // by transactional ID, for its next request to the primary
	c.relay.Intercept(func(r harness.Request) (fault harness.Fault) {
		faults.Range(func(id, planned any) bool {
			if r.Contains(id.(string)) && r.Key != kmsg.FindCoordinator && r.Key != kmsg.DescribeTransactions {
				faults.Delete(id)
				fault = planned.(harness.Fault)
			}
			return true
		})
		return fault
	})
	stories := make([]*txnStory, seeds)
	each := func(do func(*txnStory)) {
		var running sync.WaitGroup
		for _, s := range stories {
			running.Go(func() { do(s) })
		}
		running.Wait()
	}
	for seed := range stories {
		s := &txnStory{random: rand.New(rand.NewPCG(uint64(seed), 0)), sidecar: seed % 3 / 2}
		s.instances = []*txnInstance{c.instance(s.sidecar, fmt.Sprintf("seed-%d.", seed), "first")}
		stories[seed] = s
	}
	each(func(s *txnStory) { c.register(s.instances[0], 1) })

	number := 0
	for _, event := range []string{"switch", "switch", "restart", "switch", "restart", "switch", "there and back", "switch"} {
		each(func(s *txnStory) {
			first := s.instances[0]
			if len(s.instances) == 1 && s.sidecar == 0 && s.random.IntN(8) == 0 {
				s.instances = append(s.instances, c.register(c.instance(0, first.id, "second"), 1-number%2))
				s.atFencing = len(first.told) + 1
			}
			for range s.random.IntN(9) {
				p, fate := s.instances[s.random.IntN(len(s.instances))], s.random.IntN(8)
				if fate < 2 {
					faults.Store(p.id, []harness.Fault{harness.LoseRequest, harness.LoseResponse}[fate])
				}
				p.step(fate > 3)
				faults.Delete(p.id)
			}
		})
		switch event {
		case "restart":
			c.sidecars[1].Kill()
			c.sidecars[1].Restart()
		case "there and back":
			number += 2
			c.decide(number - 1)
			c.decide(number)
		default:
			number++
			c.decide(number)
		}
	}

	each(func(s *txnStory) {
		first, latest := s.instances[0], s.instances[len(s.instances)-1]
		if first != latest && (first.commitOne() || slices.Contains(first.told[min(s.atFencing, len(first.told)):], true)) {
			t.Errorf("%s has committed after it was fenced", first.name)
		}
		if !latest.commitOne() && s.sidecar == 0 {
			t.Errorf("%s was fenced, and has no successor", latest.name)
		}
	})
	var all []*txnInstance
	for _, s := range stories {
		all = append(all, s.instances...)
	}
	c.checkTold(all...)
}

func TestStandbyAnswersTheRepeatOfACommit(t *testing.T) {
	t.Parallel()
	c := startTxnClusters(t, steppedTopic)
	missed, lost, unsent, forgotten := c.instance(0, "missed", ""), c.instance(0, "lost", ""), c.instance(0, "unsent", ""), c.instance(1, "forgotten", "")
	all := []*txnInstance{missed, lost, unsent, forgotten}
	for _, p := range all {
		c.register(p, 1).runTo(toCommit)
	}
	c.relay.Intercept(func(r harness.Request) harness.Fault {
		switch {
		case r.Key == kmsg.EndTxn && r.Contains("lost"):
			return harness.LoseResponse
		case r.Key == kmsg.EndTxn && r.Contains("unsent"):
			return harness.LoseRequest
		}
		return harness.Pass
	})
	for _, p := range []*txnInstance{missed, forgotten, lost, unsent} {
		p.step(false)
	}
	c.relay.Intercept(nil)
	c.sidecars[1].Kill()
	c.sidecars[1].Restart()
	c.decide(1)
	for _, p := range all {
		if goesOn := p.commitOne(); goesOn == (p == forgotten) {
			t.Errorf("%s goes on: %v", p.name, goesOn)
		}
	}
	c.checkTold(all...)
}

// Each producer leaves something outstanding on the primary, and is carried over without asking for a new ID.
func TestStandbyFencesNoCarriedProducerAfterARestart(t *testing.T) {
	t.Parallel()
	c := startTxnClusters(t, steppedTopic)
	lost, unsent, aborted := c.instance(1, "lost", ""), c.instance(1, "unsent", ""), c.instance(1, "aborted", "")
	all := []*txnInstance{lost, unsent, aborted}
	for _, p := range all {
		c.register(p, 1)
	}
	aborted.runTo(toCommit).stage = toAbort
	c.relay.Intercept(func(r harness.Request) harness.Fault {
		switch {
		case r.Key == kmsg.AddPartitionsToTxn && r.Contains("lost"):
			return harness.LoseResponse
		case r.Key == kmsg.AddPartitionsToTxn && r.Contains("unsent"):
			return harness.LoseRequest
		}
		return harness.Pass
	})
	lost.step(false)
	unsent.step(false)
	c.relay.Intercept(nil)
	c.decide(1)
	aborted.runTo(toInit).stage = toAdd
	commitAll := func(when string) {
		for _, p := range all {
			if !p.commitOne() {
				t.Errorf("%s is fenced %s", p.name, when)
			}
		}
	}
	commitAll("after the switch")
	c.sidecars[1].Kill()
	c.sidecars[1].Restart()
	commitAll("after the restart")
	c.checkTold(all...)
}

func TestStandbyFencesWithoutAReservation(t *testing.T) {
	t.Parallel()
	c := startTxnClusters(t, steppedTopic)
	forgotten := c.register(c.instance(1, "forgotten", "-old"), 1)
	successors := []*txnInstance{c.register(c.instance(0, "forgotten", "-new"), 1)}
	c.sidecars[1].Kill()
	c.sidecars[1].Restart()
	c.decide(1)
	if forgotten.commitOne() {
		t.Error("a fenced producer has taken its ID back from a sidecar that has restarted")
	}

	old := c.register(c.instance(1, "left-open", "-old"), 0).runTo(toCommit)
	c.decide(2)
	successors = append(successors, c.register(c.instance(0, "left-open", "-new"), 1))
	c.relay.Down()
	c.decide(3)
	if old.commitOne() {
		t.Error("a fenced producer has taken its ID back on the cluster where it had left a transaction open")
	}
	for _, p := range successors {
		if !p.commitOne() {
			t.Errorf("%s is fenced", p.name)
		}
	}
}

// The wait for the mirror leaves out open transactions, so one that commits later would be missing from the standby.
func TestStandbyCommitsNothingOnceAHoldHasSettled(t *testing.T) {
	t.Parallel()
	f := startFailoverFleet(t, "")
	first, second := f.sidecars[0], f.sidecars[1]
	client := harness.NewClient(t, first, kgo.TransactionalID("payments"))
	txnOpen(t, client, harness.Records(f.topic, "late")...)

	second.Pause() // which keeps the switch in its hold
	command := first.StartFailover("to", "standby", "--yes")
	waitForStep(t, first, true, "waiting for the sidecars")
	harness.Eventually(t, "the first sidecar has settled", func() bool {
		return slices.ContainsFunc(harness.ReadTopic(t, f.Standby, "__weir_failover_sidecars"), func(r *kgo.Record) bool {
			return strings.Contains(string(r.Value), `"settled"`)
		})
	})
	asked := func() float64 { return first.Metrics().Sum("weir_client_requests_total", "api=EndTxn") }
	before, committed := asked(), make(chan error, 1)
	go func() { committed <- client.EndTransaction(harness.Context(t), kgo.TryCommit) }()
	harness.Eventually(t, "the commit has been asked for", func() bool { return asked() > before })
	second.Resume()
	wantOutput(t, ended(command), 0, "Decision 1")
	if err := <-committed; !errors.Is(err, kerr.UnknownProducerID) {
		t.Errorf("a commit after its sidecar had settled got %v", err)
	}
}

//go:build chaos && linux

package chaos

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

const (
	fleetSize       = 4
	fleetPartitions = 4
	fleetRoundTrip  = 10 * time.Millisecond
	fleetPace       = 20 * time.Millisecond
)

var sideNames = [2]string{"primary", "standby"}

// fleet is sidecars that move between two clusters of Weir's brokers, which mirror each other.
// Each sidecar has its own way to each cluster.
type fleet struct {
	t        *testing.T
	random   *rand.Rand
	history  *history.Recorder
	clusters [2]*harness.Cluster
	sidecars []*harness.Sidecar
	ways     [][2]*harness.Relay
	decision int64

	mu           sync.Mutex
	acknowledged []int           // by sidecar
	unread       map[string]bool // acknowledged, and not handed to the group
	read         map[string]bool
}

// TestSwitches goes through every kind of switch in the seed's order, and again while a quarter of TIME lasts.
func TestSwitches(t *testing.T) {
	if os.Getenv("WEIR_CHAOS_NET") == "namespaces" {
		t.Skip("switches run behind relays")
	}
	plan := readPlan(t)
	f := startFleet(t, plan)
	producers := newCrew(t, fleetPace)
	for i := range f.sidecars {
		f.produce(producers, harness.FranzIdempotent, i)
		f.produce(producers, harness.Sarama, i)
	}
	f.consume()
	f.awaitProgress()

	kinds := []struct {
		name string
		run  func()
	}{
		{"a planned switch", f.planned}, {"the active cluster is lost", f.clusterLost}, {"half of the fleet reaches only the old cluster", f.split},
		{"a sidecar is killed in mid-switch", f.killed}, {"two operators disagree", f.disagreement},
	}
	for began := time.Now(); ; {
		for _, i := range f.random.Perm(len(kinds)) {
			t.Logf("%v: %s", f.history.Elapsed().Round(time.Millisecond), kinds[i].name)
			f.history.Add(history.Event{Kind: history.Fault, Actor: kinds[i].name})
			kinds[i].run()
			f.awaitAgreement()
			f.awaitProgress()
		}
		if time.Since(began) > plan.duration/4 {
			break
		}
	}
	producers.stop()
	f.judge()
}

func startFleet(t *testing.T, plan plan) *fleet {
	f := &fleet{
		t: t, random: rand.New(rand.NewPCG(plan.seed, 0)), history: newHistory(t, plan.dir),
		acknowledged: make([]int, fleetSize), unread: map[string]bool{}, read: map[string]bool{},
	}
	options := harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=2"}}
	f.clusters = [2]*harness.Cluster{harness.StartBrokers(t, 3, options), harness.StartBrokers(t, 1, options)}
	harness.CreateNamedTopic(t, f.clusters[0], spoolTopic, fleetPartitions, 3)
	for side := range f.clusters {
		harness.StartMirror(t, f.clusters[side], f.clusters[1-side], harness.MirrorOptions{Topics: []string{spoolTopic}, Shift: 50})
	}
	for i := range fleetSize {
		ways := [2]*harness.Relay{harness.StartRelay(t, f.clusters[0]), harness.StartRelay(t, f.clusters[1])}
		for _, way := range ways {
			way.Delay(fleetRoundTrip)
		}
		sidecar := harness.NewSidecar(t, ways[0], harness.SidecarOptions{
			Rule: "retry: {backoff: 50ms, deadline: 500ms}", Upstream: harness.StandbyConfig(ways[1]), Config: "shutdown_grace: 1s",
		})
		sidecar.Name = fmt.Sprint("sidecar ", i+1)
		sidecar.Restart()
		f.sidecars, f.ways = append(f.sidecars, sidecar), append(f.ways, ways)
	}
	f.awaitAgreement()
	return f
}

// produce demands that an idempotent client never sees an error. The others make no retries, which would be their own duplicates.
func (f *fleet) produce(producers *crew, client harness.Client, sidecar int) {
	actor, sent := fmt.Sprintf("%s@%d", client, sidecar+1), 0
	producer := client.Producer(f.t, f.sidecars[sidecar], harness.ProducerOptions{NoRetries: !client.Idempotent})
	producers.repeat(func() {
		records := make([]*kgo.Record, 1+rand.IntN(8))
		for i := range records {
			sent++
			r := &kgo.Record{Topic: spoolTopic, Partition: rand.Int32N(fleetPartitions), Value: fmt.Appendf(nil, "%s-%d", actor, sent)}
			f.history.Add(history.Event{Kind: history.Send, Actor: actor, Topic: r.Topic, Partition: r.Partition, Value: string(r.Value)})
			records[i] = r
		}
		for i, ack := range producer.Send(records...) {
			if r := records[i]; ack.Err == nil {
				f.acknowledge(sidecar, r, ack.Offset)
			} else if client.Idempotent {
				f.t.Errorf("%s failed: %v", r.Value, ack.Err)
			}
		}
	})
}

func (f *fleet) acknowledge(sidecar int, r *kgo.Record, offset int64) {
	f.history.Add(history.Event{Kind: history.Ack, Topic: r.Topic, Partition: r.Partition, Offset: offset, Value: string(r.Value)})
	f.mu.Lock()
	defer f.mu.Unlock()
	if offset >= 0 {
		f.acknowledged[sidecar]++
	}
	if !f.read[string(r.Value)] {
		f.unread[string(r.Value)] = true
	}
}

// consume has a group with a member at each half of the fleet. It may repeat records, and must be handed all in the end.
func (f *fleet) consume() {
	var members sync.WaitGroup
	f.t.Cleanup(members.Wait)
	for _, sidecar := range []*harness.Sidecar{f.sidecars[0], f.sidecars[fleetSize-1]} {
		client := harness.NewClient(f.t, sidecar, kgo.ConsumerGroup(franzGroup), kgo.ConsumeTopics(spoolTopic), kgo.AutoCommitInterval(200*time.Millisecond),
			kgo.SessionTimeout(6*time.Second), kgo.RebalanceTimeout(6*time.Second), kgo.HeartbeatInterval(500*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))
		members.Go(func() {
			for f.t.Context().Err() == nil {
				records := client.PollFetches(f.t.Context()).Records()
				f.mu.Lock()
				for _, r := range records {
					f.read[string(r.Value)] = true
					delete(f.unread, string(r.Value))
				}
				f.mu.Unlock()
			}
		})
	}
	standby := harness.NewAdmin(f.t, f.clusters[1])
	harness.Eventually(f.t, "the group has offsets on the standby", func() bool {
		offsets, _ := standby.FetchOffsets(context.Background(), franzGroup)
		return len(offsets[spoolTopic]) == fleetPartitions
	})
}

func (f *fleet) active() int    { return int(f.decision % 2) }
func (f *fleet) target() string { return sideNames[1-f.active()] }

func (f *fleet) mustMove(sidecar int, flags ...string) {
	f.t.Helper()
	if result := f.sidecars[sidecar].Failover(append([]string{"to", f.target(), "--yes", "--json"}, flags...)...); result.Code != 0 {
		f.t.Fatalf("the switch failed: %s", result.Stderr)
	}
}

func (f *fleet) inDoubt() (records int64) {
	for _, s := range f.sidecars[0].FailoverStatus().Sidecars {
		records += s.InDoubt
	}
	return records
}

func (f *fleet) planned() {
	harness.Eventually(f.t, "earlier doubts have ended", func() bool { return f.inDoubt() == 0 })
	f.mustMove(f.random.IntN(fleetSize))
	f.awaitAgreement()
	if n := f.inDoubt(); n > 0 {
		f.t.Errorf("a planned switch left %d records in doubt", n)
	}
}

// cutOff loses requests and responses on a sidecar's way to the active cluster, so that batches of both kinds are in doubt.
func (f *fleet) cutOff(sidecar int) (cure func()) {
	way, lost := f.ways[sidecar][f.active()], make(chan struct{})
	random, left := rand.New(rand.NewPCG(f.random.Uint64(), 0)), 3
	way.OnProduce(func(harness.Request) harness.Fault {
		if left--; left == 0 {
			close(lost)
		}
		return []harness.Fault{harness.LoseRequest, harness.LoseResponse}[random.IntN(2)]
	})
	select {
	case <-lost:
	case <-harness.Context(f.t).Done():
		f.t.Fatalf("%s writes nothing", f.sidecars[sidecar].Name)
	}
	way.Down()
	way.OnProduce(nil)
	return way.Up
}

func (f *fleet) clusterLost() {
	for i := range f.sidecars {
		defer f.cutOff(i)()
	}
	f.mustMove(f.random.IntN(fleetSize))
	f.awaitAgreement()
	f.awaitProgress()
}

// split has both clusters take writes at once.
func (f *fleet) split() {
	for i := range f.sidecars {
		if i < fleetSize/2 {
			defer f.cutOff(i)()
			continue
		}
		way := f.ways[i][1-f.active()]
		way.Down()
		defer way.Up()
	}
	f.mustMove(0)
	f.awaitProgress()
	harness.Eventually(f.t, "the status names the half that has not followed", func() bool {
		followed := slices.DeleteFunc(f.sidecars[0].FailoverStatus().Sidecars, func(s httpapi.FleetSidecar) bool { return s.State == httpapi.NotFollowed })
		return len(followed) == fleetSize/2
	})
}

// killed has one sidecar stand still, so that the switch is in its pause at the kill of that one or of the one that conducts it.
func (f *fleet) killed() {
	conductor, slow := f.sidecars[1], f.sidecars[2]
	victim := []*harness.Sidecar{conductor, slow}[f.random.IntN(2)]
	slow.Pause()
	command := conductor.StartFailover("to", f.target(), "--yes", "--json")
	harness.Eventually(f.t, "the fleet spools", func() bool { return f.sidecars[0].FailoverStatus().Pause != nil })
	victim.Restart()
	if victim != slow {
		slow.Resume()
	}
	if finished := command.Wait() == 0; finished != (victim == slow) {
		f.t.Fatalf("after the kill of %s the command says: %s", victim.Name, command.Log())
	}
	if victim == conductor {
		f.mustMove(0, "--no-wait")
	}
}

// disagreement has one operator send the fleet away while another calls it back. Either may win, and all must follow.
func (f *fleet) disagreement() {
	away := f.sidecars[0].StartFailover("to", f.target(), "--yes", "--json", "--no-wait="+fmt.Sprint(f.random.IntN(2) == 0))
	for again := true; again; {
		again = away.Running()
		back := f.sidecars[fleetSize-1].Failover("to", sideNames[f.active()], "--yes", "--json", "--no-wait")
		if back.Code > 1 {
			f.t.Fatal(back.Stderr)
		}
	}
	if away.Wait() > 1 {
		f.t.Fatal(away.Log())
	}
}

func (f *fleet) awaitAgreement() {
	f.t.Helper()
	harness.Retry(f.t, "the fleet to agree", func() error {
		status := f.sidecars[0].FailoverStatus()
		f.decision = status.Decision.Number
		behind := func(s httpapi.FleetSidecar) bool { return s.Decision != f.decision }
		if len(status.Sidecars) != fleetSize || slices.ContainsFunc(status.Sidecars, behind) || status.Pause != nil {
			return fmt.Errorf("the status is %+v", status)
		}
		return nil
	})
}

// awaitProgress waits until each sidecar has delivered records while their clients waited.
func (f *fleet) awaitProgress() {
	f.t.Helper()
	counts := func() []int {
		f.mu.Lock()
		defer f.mu.Unlock()
		return slices.Clone(f.acknowledged)
	}
	for i, before := range counts() {
		harness.Eventually(f.t, f.sidecars[i].Name+" delivers", func() bool { return counts()[i] > before+100 })
	}
}

// judge leaves the mirrors' copies out, so that a record which Weir wrote to both clusters is a duplicate.
func (f *fleet) judge() {
	for _, sidecar := range f.sidecars {
		harness.Retry(f.t, "the store of "+sidecar.Name+" to empty", func() error {
			if lines := sidecar.DLQ("export").Lines(); len(lines) > 0 {
				return fmt.Errorf("it has %d records, such as %s", len(lines), lines[0])
			}
			return nil
		})
		// A record that a switch has left in doubt comes late.
		for _, line := range sidecar.DLQ("export", "--state", "replayed").Lines() {
			var record pendingRecord
			if err := json.Unmarshal([]byte(line), &record); err != nil {
				f.t.Fatal(err)
			}
			f.history.Add(history.Event{Kind: history.Buried, Topic: record.Topic, Partition: record.Partition, Value: record.Value})
		}
	}
	var written [2]int
	for side, cluster := range f.clusters {
		for _, r := range harness.ReadTopic(f.t, cluster, spoolTopic) {
			if !harness.IsCopy(r) {
				written[side]++
				f.history.Add(history.Event{Kind: history.Logged, Cluster: sideNames[side], Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Value: string(r.Value)})
			}
		}
	}
	breaches, total, err := f.history.Check()
	if err != nil {
		f.t.Fatal(err)
	}
	for _, breach := range breaches[:min(len(breaches), shownOfEachFlaw)] {
		f.t.Error(breach)
	}
	f.t.Logf("%d breaches after %d decisions: %d records acknowledged, %d of them sent late, %d written to the primary and %d to the standby",
		total, f.decision, f.history.Count(history.Ack), f.history.Count(history.Buried), written[0], written[1])
	harness.Retry(f.t, "the group to be handed every record", func() error {
		f.mu.Lock()
		defer f.mu.Unlock()
		for value := range f.unread {
			held, _ := json.Marshal([][]httpapi.HeldConsumer{f.sidecars[0].FailoverStatus().Held, f.sidecars[fleetSize-1].FailoverStatus().Held})
			return fmt.Errorf("it lacks %d, such as %s; held: %s", len(f.unread), value, held)
		}
		return nil
	})
}

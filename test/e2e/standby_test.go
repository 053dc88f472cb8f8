package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// twoClusters is a sidecar that reaches each of its clusters through a relay.
type twoClusters struct {
	harness.Pair
	t                    *testing.T
	toPrimary, toStandby *harness.Relay
	sidecar              *harness.Sidecar
}

// startTwoClusters makes topics with one partition on both.
func startTwoClusters(t *testing.T, rule string, topics ...string) *twoClusters {
	c := &twoClusters{Pair: harness.StartPair(t), t: t}
	for _, topic := range topics {
		harness.CreateNamedTopic(t, c.Primary, topic, 1, 1)
		harness.CreateNamedTopic(t, c.Standby, topic, 1, 1)
	}
	c.toPrimary, c.toStandby = harness.StartRelay(t, c.Primary), harness.StartRelay(t, c.Standby)
	c.sidecar = c.newSidecar(rule)
	return c
}

// newSidecar has the rule cover the topics that begin with "ruled".
func (c *twoClusters) newSidecar(rule string) *harness.Sidecar {
	return harness.StartSidecar(c.t, c.toPrimary, harness.SidecarOptions{
		Upstream: harness.StandbyConfig(c.toStandby),
		Policies: map[string]string{"test.yaml": "team: test\nrules:\n  - {topics: ['ruled*'], " + rule + "}\n"},
	})
}

// decide writes to the cluster that becomes active, and waits until the sidecar has followed.
func (c *twoClusters) decide(number int) {
	c.t.Helper()
	harness.Decide(c.t, number, []*harness.Cluster{c.Primary, c.Standby}[number%2])
	awaitDecision(c.t, c.sidecar, number)
}

func awaitDecision(t *testing.T, sidecar *harness.Sidecar, number int) {
	t.Helper()
	harness.Eventually(t, "the sidecar follows", func() bool { return strings.Contains(sidecar.Log(), fmt.Sprintf("decision=%d ", number)) })
}

func (c *twoClusters) both(topic string) []*kgo.Record {
	return slices.Concat(harness.ReadTopic(c.t, c.Primary, topic), harness.ReadTopic(c.t, c.Standby, topic))
}

// keepSending sends numbered values, several at a time, until the function that it returns is called. That returns them.
func keepSending(t *testing.T, producer harness.Producer, topic string) (sent *atomic.Int64, stop func() []string) {
	var values []string
	var stopped atomic.Bool
	var sending sync.WaitGroup
	sent = new(atomic.Int64)
	sending.Go(func() {
		for !stopped.Load() {
			some := harness.Numbered(fmt.Sprint("v", len(values), "-"), 3)
			values = append(values, some...)
			for _, ack := range producer.Send(harness.Records(topic, some...)...) {
				if ack.Err != nil {
					t.Errorf("a send to %s failed: %v", topic, ack.Err)
				}
			}
			sent.Add(1)
			time.Sleep(5 * time.Millisecond) // paces the load
		}
	})
	stop = func() []string {
		stopped.Store(true)
		sending.Wait()
		return values
	}
	t.Cleanup(func() { stop() })
	return sent, stop
}

func TestStandbyProducersGoThereAndBack(t *testing.T) {
	t.Parallel()
	producers := map[string]harness.Client{}
	var topics []string
	for _, client := range []harness.Client{harness.Franz, harness.FranzIdempotent, harness.Sarama, harness.SaramaIdempotent} {
		for _, kind := range []string{"ruled", "free"} {
			topic := kind + "-" + client.String()
			producers[topic], topics = client, append(topics, topic)
		}
	}
	c := startTwoClusters(t, "on_exhausted: spool", topics...)
	counts, stops := map[string]*atomic.Int64{}, map[string]func() []string{}
	for topic, client := range producers {
		counts[topic], stops[topic] = keepSending(t, client.Producer(t, c.sidecar, harness.ProducerOptions{}), topic)
	}
	goOn := func() {
		for topic, count := range counts {
			from := count.Load()
			harness.Eventually(t, topic+" is written", func() bool { return count.Load() > from+5 })
		}
	}
	goOn()
	c.decide(1)
	goOn()
	c.decide(2)
	goOn()
	for _, topic := range topics {
		values := stops[topic]()
		harness.CheckOnce(t, c.both(topic), values)
		if len(harness.ReadTopic(t, c.Standby, topic)) == 0 {
			t.Errorf("the standby has nothing of %s", topic)
		}
	}
}

func TestStandbyClientsSeeOneCluster(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "on_exhausted: spool", "ruled")
	describe := func(sidecar *harness.Sidecar, topic kmsg.MetadataRequestTopic) (string, kmsg.MetadataResponseTopic) {
		resp := harness.Call[*kmsg.MetadataResponse](harness.Dial(t, sidecar.Addr), &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{topic}})
		return *resp.ClusterID, resp.Topics[0]
	}
	byName := kmsg.MetadataRequestTopic{Topic: new("ruled")}
	cluster, first := describe(c.sidecar, byName)
	epoch := first.Partitions[0].LeaderEpoch
	check := func(when string, sidecar *harness.Sidecar, rises bool) {
		t.Helper()
		for _, asked := range []kmsg.MetadataRequestTopic{byName, {TopicID: first.TopicID}} {
			id, topic := describe(sidecar, asked)
			if id != cluster || topic.TopicID != first.TopicID || topic.ErrorCode != 0 {
				t.Fatalf("%s: cluster %q and %+v, where clients saw %q and %x", when, id, topic, cluster, first.TopicID)
			}
			now := topic.Partitions[0].LeaderEpoch
			if now < epoch || rises && now == epoch {
				t.Fatalf("%s: leader epoch %d after %d", when, now, epoch)
			}
			epoch, rises = now, false
		}
	}
	c.decide(1)
	check("on the standby", c.sidecar, true)
	harness.WaitRecords(t, c.Primary, "__weir_failover", 1)

	c.toPrimary.Down()
	c.toStandby.Down()
	c.sidecar.Kill()
	c.sidecar.Restart()
	check("after a restart that reaches no cluster", c.sidecar, false)
	c.toPrimary.Up()
	harness.MustSend(t, harness.Franz.Producer(t, c.newSidecarThenStandby(), harness.ProducerOptions{}), "ruled", "later")
	harness.CheckOnce(t, harness.WaitRecords(t, c.Standby, "ruled", 1), []string{"later"})

	c.decide(2)
	check("back on the primary", c.sidecar, true)
}

// newSidecarThenStandby starts a sidecar that can learn of the decision only from the primary.
func (c *twoClusters) newSidecarThenStandby() *harness.Sidecar {
	later := c.newSidecar("on_exhausted: spool")
	awaitDecision(c.t, later, 1)
	c.toStandby.Up()
	return later
}

func TestStandbySettlesDoubtWhenThePrimaryReturns(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "retry: {deadline: 300ms}", "ruled-written", "ruled-lost", "ruled-spooled")
	harness.CreateNamedTopic(t, c.Primary, "ruled-compacted", 1, 1, "cleanup.policy=compact")
	harness.CreateNamedTopic(t, c.Standby, "ruled-compacted", 1, 1, "cleanup.policy=compact")
	harness.CreateNamedTopic(t, c.Primary, "ruled-lacking", 2, 1)
	c.sidecar.Kill()
	c.sidecar = c.newSidecar("retry: {deadline: 300ms}, state_custody: true")
	topics := []string{"ruled-written", "ruled-lost", "ruled-compacted", "ruled-spooled", "ruled-lacking"}
	producers := map[string]harness.Producer{}
	send := func(topic, value string) {
		t.Helper()
		if err := producers[topic].Send(&kgo.Record{Topic: topic, Key: []byte("key"), Value: []byte(value)})[0].Err; err != nil {
			t.Fatal(err)
		}
	}
	for _, topic := range topics {
		producers[topic] = harness.FranzIdempotent.Producer(t, c.sidecar, harness.ProducerOptions{})
		send(topic, "before")
	}
	c.toPrimary.OnProduce(func(r harness.Request) harness.Fault {
		if r.Contains("doubt-written") {
			return harness.LoseResponse
		}
		return harness.LoseRequest
	})
	send("ruled-written", "doubt-written")
	send("ruled-lost", "doubt-lost")
	send("ruled-compacted", "doubt-older")
	c.toPrimary.Down()
	c.sidecar.WaitLog("the cluster is unreachable") // or the next could go out on a connection that is closing, and be in doubt
	send("ruled-spooled", "spooled")
	c.decide(1)

	for _, topic := range topics {
		send(topic, "after")
	}
	for topic, want := range map[string][]string{
		"ruled-written": {"after"}, "ruled-lost": {"after"}, "ruled-compacted": {"after"}, "ruled-spooled": {"spooled", "after"},
	} {
		harness.CheckInOrder(t, harness.WaitRecords(t, c.Standby, topic, len(want)), want)
	}
	// A producer that starts now is shown the topic too, and its Metadata does not make it.
	harness.MustSend(t, harness.Sarama.Producer(t, c.sidecar, harness.ProducerOptions{}), "ruled-lacking", "new producer")
	if topics, _ := harness.NewAdmin(t, c.Standby).ListTopics(harness.Context(t)); topics.Has("ruled-lacking") {
		t.Fatal("a client has made the topic that the standby lacked")
	}
	if pending := c.sidecar.Pending(); pending != 5 {
		t.Fatalf("%d records are stored, want three in doubt and two spooled:\n%s", pending, c.sidecar.DLQ("list").Stdout)
	}

	c.toPrimary.OnProduce(func(harness.Request) harness.Fault { return harness.Pass })
	c.toPrimary.Up()
	harness.CreateNamedTopic(t, c.Standby, "ruled-lacking", 2, 1)
	harness.CheckInOrder(t, harness.WaitRecords(t, c.Standby, "ruled-lost", 2), []string{"after", "doubt-lost"})
	harness.WaitRecords(t, c.Standby, "ruled-lacking", 2)
	harness.Eventually(t, "only the older value is left", func() bool {
		left := c.sidecar.DLQ("list", "--json").Lines()
		return len(left) == 1 && strings.Contains(left[0], "superseded")
	})
	harness.CheckOnce(t, c.both("ruled-written"), []string{"before", "doubt-written", "after"})
	harness.CheckOnce(t, c.both("ruled-compacted"), []string{"before", "after"})
}

// Each replay takes several syncs and round trips, and a switch under load can leave tens of thousands in doubt.
func TestStandbySendsWhatWasInDoubtInOneReplay(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "retry: {deadline: 300ms}", "ruled")
	client := harness.NewClient(t, c.sidecar, kgo.ManualFlushing())
	c.toPrimary.OnProduce(func(harness.Request) harness.Fault { return harness.LoseRequest })
	values := harness.Numbered("payment", 1000)
	for _, r := range harness.Records("ruled", values...) {
		client.Produce(harness.Context(t), r, nil)
	}
	txnMust(t, client.Flush(harness.Context(t)))
	c.decide(1)
	c.toPrimary.OnProduce(nil)
	harness.CheckOnce(t, harness.WaitRecords(t, c.Standby, "ruled", len(values)), values)
	c.sidecar.WaitLog("delivered=1000 ")
}

func TestStandbyAbortsAnOpenTransaction(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, "on_exhausted: spool", "ruled")
	client, ctx := harness.NewClient(t, c.sidecar, kgo.TransactionalID("payments")), harness.Context(t)
	begin := func(value string) error {
		if err := client.BeginTransaction(); err != nil {
			t.Fatal(err)
		}
		return client.ProduceSync(ctx, harness.Records("ruled", value)...).FirstErr()
	}
	commit := func(value string) {
		t.Helper()
		if err := errors.Join(begin(value), client.EndTransaction(ctx, kgo.TryCommit)); err != nil {
			t.Fatalf("the transaction of %s: %v", value, err)
		}
	}
	for number, on := range []*harness.Cluster{c.Primary, c.Standby, c.Primary} {
		kept := fmt.Sprint("kept", number)
		commit(kept)
		if number < 2 && !slices.Contains(harness.Values(harness.ReadCommitted(t, on, "ruled")), kept) {
			t.Fatalf("%s is not committed on its cluster", kept)
		}
		if err := begin("open"); err != nil {
			t.Fatal(err)
		}
		c.decide(number + 1)
		if err := client.ProduceSync(ctx, harness.Records("ruled", "open too")...).FirstErr(); !errors.Is(err, kerr.UnknownProducerID) {
			t.Fatalf("a write of the open transaction got %v", err)
		}
		if err := client.EndTransaction(ctx, kgo.TryAbort); err != nil {
			t.Fatalf("the abort: %v", err)
		}
	}
	commit("kept3")
	harness.CheckInOrder(t, harness.ReadCommitted(t, c.Standby, "ruled"), []string{"kept1", "kept3"})
}

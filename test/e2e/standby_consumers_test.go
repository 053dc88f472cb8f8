package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/test/harness"
)

// consumersPair is a sidecar in front of two brokers, each with ten records in a topic: p-0 to p-9, and s-0 to s-9.
// Nothing mirrors them, so a record's value tells which cluster served it.
type consumersPair struct {
	t                *testing.T
	primary, standby *harness.Cluster
	relay            *harness.Relay // to the primary
	sidecar          *harness.Sidecar
	options          harness.SidecarOptions
	decisions        int
}

const consumedTopic = "payments"

func startConsumersPair(t *testing.T, standbyConfig ...string) *consumersPair {
	options := harness.BrokerOptions{Set: []string{"group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1"}}
	p := &consumersPair{t: t, primary: harness.StartBrokers(t, 1, options), standby: harness.StartBrokers(t, 1, options)}
	for prefix, cluster := range map[string]*harness.Cluster{"p": p.primary, "s": p.standby} {
		harness.CreateNamedTopic(t, cluster, consumedTopic, 1, 1)
		p.write(cluster, harness.Numbered(prefix, 10)...)
	}
	p.relay = harness.StartRelay(t, p.primary)
	p.options = harness.SidecarOptions{Upstream: harness.StandbyConfig(p.standby, standbyConfig...)}
	p.sidecar = harness.StartSidecar(t, p.relay, p.options)
	return p
}

func (p *consumersPair) write(to *harness.Cluster, values ...string) {
	for _, value := range values { // a batch each
		harness.Dial(p.t, to.Bootstrap()[0]).Produce(consumedTopic, 0, harness.PlainBatch(value))
	}
}

func (p *consumersPair) switchTo(to *harness.Cluster) {
	p.t.Helper()
	p.decisions++
	harness.WaitRecords(p.t, to, "__weir_failover_sidecars", 1)
	harness.Decide(p.t, p.decisions, to)
	p.sidecar.WaitLog("following a decision", fmt.Sprintf("decision=%d", p.decisions))
}

func (p *consumersPair) release(args ...string) {
	p.t.Helper()
	harness.MustWeir(p.t, append([]string{"failover", "release", "--admin", p.sidecar.Admin}, args...)...)
}

func (p *consumersPair) commitDirectly(on *harness.Cluster, group string, offset int64) {
	p.t.Helper()
	var at kadm.Offsets
	at.AddOffset(consumedTopic, 0, offset, -1)
	admin := harness.NewAdmin(p.t, on)
	harness.Retry(p.t, "a commit", func() error { return admin.CommitAllOffsets(p.t.Context(), group, at) })
}

func (p *consumersPair) committed(on *harness.Cluster, group string) int64 {
	offsets, _ := harness.NewAdmin(p.t, on).FetchOffsets(p.t.Context(), group)
	if at, ok := offsets.Lookup(consumedTopic, 0); ok {
		return at.At
	}
	return -1
}

// consume runs a franz-go consumer until the test ends. The function waits until it has read these values and no others.
func (p *consumersPair) consume(clientID string, options ...kgo.Opt) (expect func(values ...string)) {
	client := harness.NewClient(p.t, p.sidecar, append(options, kgo.ClientID(clientID), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond))...)
	var mu sync.Mutex
	var read []string
	go func() {
		for p.t.Context().Err() == nil {
			values := harness.Values(client.PollFetches(p.t.Context()).Records())
			mu.Lock()
			read = append(read, values...)
			mu.Unlock()
		}
	}()
	return func(want ...string) {
		p.t.Helper()
		var got []string
		harness.Eventually(p.t, fmt.Sprintf("%s to read %v", clientID, want), func() bool {
			mu.Lock()
			defer mu.Unlock()
			got = slices.Clone(read)
			return len(got) >= len(want)
		})
		if !slices.Equal(got, want) {
			p.t.Fatalf("%s read %v, want %v", clientID, got, want)
		}
	}
}

func inGroup(group string) []kgo.Opt {
	return []kgo.Opt{kgo.ConsumerGroup(group), kgo.ConsumeTopics(consumedTopic), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()), kgo.DisableAutoCommit()}
}

func seekingTo(offset int64) kgo.Opt {
	return kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{consumedTopic: {0: kgo.NewOffset().At(offset)}})
}

// rawConsumer speaks for a group in single requests, as a client that keeps its position whatever happens.
type rawConsumer struct {
	*harness.Conn
	t               *testing.T
	group, memberID string
	generation      int32
	epoch           int32 // of its commits
}

func dialConsumer(t *testing.T, sidecar *harness.Sidecar, name string) *rawConsumer {
	c := &rawConsumer{Conn: harness.Dial(t, sidecar.Addr), t: t, group: name, generation: -1, epoch: -1}
	c.ClientID = name
	return c
}

// join returns whether the member has been given the partition.
func (c *rawConsumer) join() (assigned bool) {
	c.t.Helper()
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{consumedTopic}}
	harness.Retry(c.t, "a join", func() error {
		harness.Call[*kmsg.FindCoordinatorResponse](c.Conn, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: c.group})
		joined := harness.Call[*kmsg.JoinGroupResponse](c.Conn, &kmsg.JoinGroupRequest{
			Version: 5, Group: c.group, MemberID: c.memberID, InstanceID: new("static"), ProtocolType: "consumer",
			SessionTimeoutMillis: 300_000, RebalanceTimeoutMillis: 300_000,
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
		})
		c.memberID, c.generation = joined.MemberID, joined.Generation
		if joined.ErrorCode == kerr.FencedInstanceID.Code {
			c.t.Fatal("the static member has been fenced for good")
		}
		return kerr.ErrorForCode(joined.ErrorCode)
	})
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: consumedTopic, Partitions: []int32{0}}}}
	synced := harness.Call[*kmsg.SyncGroupResponse](c.Conn, &kmsg.SyncGroupRequest{
		Version: 3, Group: c.group, MemberID: c.memberID, InstanceID: new("static"), Generation: c.generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: c.memberID, MemberAssignment: assignment.AppendTo(nil)}},
	})
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		c.t.Fatalf("the assignment: %v, with error code %d", err, synced.ErrorCode)
	}
	return len(assignment.Topics) > 0
}

func (c *rawConsumer) heartbeat() error {
	req := &kmsg.HeartbeatRequest{Version: 3, Group: c.group, MemberID: c.memberID, InstanceID: new("static"), Generation: c.generation}
	return kerr.ErrorForCode(harness.Call[*kmsg.HeartbeatResponse](c.Conn, req).ErrorCode)
}

func (c *rawConsumer) offset() int64 {
	req := &kmsg.OffsetFetchRequest{Version: 5, Group: c.group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: consumedTopic, Partitions: []int32{0}}}}
	return harness.Call[*kmsg.OffsetFetchResponse](c.Conn, req).Topics[0].Partitions[0].Offset
}

// serves fetches one record, and reports whether it came.
func (c *rawConsumer) serves(offset int64) bool {
	c.t.Helper()
	req := harness.FetchRequest(consumedTopic, 1, 1)
	req.Version, req.MaxWaitMillis, req.SessionEpoch = 11, 10, -1
	req.Topics[0].Partitions[0].FetchOffset = offset
	served := harness.Call[*kmsg.FetchResponse](c.Conn, req).Topics[0].Partitions[0]
	if served.ErrorCode != 0 {
		c.t.Fatalf("fetching from %d: %v", offset, kerr.ErrorForCode(served.ErrorCode))
	}
	return len(served.RecordBatches) > 0
}

func (c *rawConsumer) commit(offset int64) error {
	req := &kmsg.OffsetCommitRequest{Version: 7, Group: c.group, MemberID: c.memberID, Generation: c.generation, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: consumedTopic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: c.epoch}}},
	}}
	return kerr.ErrorForCode(harness.Call[*kmsg.OffsetCommitResponse](c.Conn, req).Topics[0].Partitions[0].ErrorCode)
}

func (c *rawConsumer) commitInTransaction(offset int64) error {
	producer := harness.Dial(c.t, c.RemoteAddr().String())
	var id *kmsg.InitProducerIDResponse
	harness.Retry(c.t, "a transaction", func() error {
		harness.Call[*kmsg.FindCoordinatorResponse](producer, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: c.group, CoordinatorType: 1})
		id = harness.Call[*kmsg.InitProducerIDResponse](producer, &kmsg.InitProducerIDRequest{Version: 2, TransactionalID: &c.group, TransactionTimeoutMillis: 60_000})
		return kerr.ErrorForCode(id.ErrorCode)
	})
	harness.Call[*kmsg.AddOffsetsToTxnResponse](producer, &kmsg.AddOffsetsToTxnRequest{Version: 2, TransactionalID: c.group, Group: c.group, ProducerID: id.ProducerID, ProducerEpoch: id.ProducerEpoch})
	resp := harness.Call[*kmsg.TxnOffsetCommitResponse](producer, &kmsg.TxnOffsetCommitRequest{
		Version: 3, TransactionalID: c.group, Group: c.group, ProducerID: id.ProducerID, ProducerEpoch: id.ProducerEpoch,
		MemberID: c.memberID, Generation: c.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: consumedTopic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	})
	harness.Call[*kmsg.EndTxnResponse](producer, &kmsg.EndTxnRequest{Version: 2, TransactionalID: c.group, ProducerID: id.ProducerID, ProducerEpoch: id.ProducerEpoch})
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func expectAt[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestAMemberThatKeepsItsPositionIsBroughtToItsGroupsOffset(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t)
	p.commitDirectly(p.standby, "ledger", 3)
	c := dialConsumer(t, p.sidecar, "ledger")
	c.join()
	expectAt(t, "a fetch on the primary", c.serves(8), true)
	expectAt(t, "a commit on the primary", c.commit(8), nil)

	p.relay.Down()
	p.switchTo(p.standby)
	expectAt(t, "a fetch from the primary's position", c.serves(8), false)
	expectAt[error](t, "the old member's commit", c.commit(8), kerr.UnknownMemberID)
	expectAt[error](t, "the old member's heartbeat", c.heartbeat(), kerr.UnknownMemberID)
	c.join()
	expectAt(t, "the same fetch after a rebalance", c.serves(8), false)
	expectAt[error](t, "the next heartbeat", c.heartbeat(), kerr.UnknownMemberID)
	expectAt(t, "whether it has the partition", c.join(), false)
	expectAt[error](t, "the heartbeat without it", c.heartbeat(), kerr.RebalanceInProgress)
	expectAt(t, "whether it has the partition again", c.join(), true)
	expectAt(t, "the group's offset", c.offset(), 3)
	expectAt(t, "a fetch from there", c.serves(3), true)
	expectAt[error](t, "a late commit", c.commit(8), kerr.IllegalGeneration)
	expectAt[error](t, "a late commit in a transaction", c.commitInTransaction(8), kerr.IllegalGeneration)
	expectAt(t, "the standby's offset", p.committed(p.standby, "ledger"), 3)
	expectAt(t, "a new commit in a transaction", c.commitInTransaction(4), nil)
	expectAt(t, "a new commit", c.commit(4), nil)

	// The primary still has the member, under its first ID.
	p.relay.Up()
	p.switchTo(p.primary)
	expectAt[error](t, "a heartbeat on the way back", c.heartbeat(), kerr.UnknownMemberID)
	c.join()
	expectAt(t, "the group's offset on the primary", c.offset(), 8)
	harness.Eventually(t, "the group to be empty on the standby", func() bool {
		described, err := harness.NewAdmin(t, p.standby).DescribeGroups(t.Context(), "ledger")
		return err == nil && described["ledger"].State == "Empty"
	})
}

func TestConsumersWithoutAPositionOnTheStandbyAreHeldUntilTheirRemedy(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t)
	p.commitDirectly(p.primary, "unmirrored", 8)
	unmirrored := p.consume("unmirrored", inGroup("unmirrored")...)
	flink, returning := p.consume("flink", seekingTo(8)), p.consume("returning", seekingTo(8))
	for _, expect := range []func(...string){unmirrored, flink, returning} {
		expect("p-8", "p-9")
	}
	p.write(p.standby, "s-10", "s-11")
	p.relay.Down()
	p.switchTo(p.standby)
	unknown := p.consume("unknown", inGroup("unknown")...) // only the primary could tell that it is new
	p.consume("from-the-start", kgo.ConsumeTopics(consumedTopic))(harness.Numbered("s", 12)...)
	for _, name := range []string{"unmirrored", "flink", "returning", "unknown"} {
		p.sidecar.WaitLog("holding a consumer", name, "weir ")
		if status := harness.Weir(t, "failover", "status", "--admin", p.sidecar.Admin); !strings.Contains(status.Stdout, name) {
			t.Errorf("the status does not name %s:\n%s", name, status.Stdout)
		}
	}

	harness.MustWeir(t, "group", "reset", "unmirrored", "--topic", consumedTopic, "--to", "11", "--bootstrap", p.sidecar.Addr)
	unmirrored("p-8", "p-9", "s-11")
	p.release("--client", "flink")
	flink("p-8", "p-9", "s-10", "s-11")
	p.write(p.standby, "s-12")
	p.release("--group", "unknown")
	unknown("s-12")

	// A sidecar that starts later knows the releases, and takes no other position on trust.
	later := harness.StartSidecar(t, p.relay, p.options)
	expectAt(t, "a released client's fetch", dialConsumer(t, later, "flink").serves(5), true)
	expectAt(t, "another client's fetch", dialConsumer(t, later, "other").serves(5), false)
	expectAt[error](t, "another client's commit", dialConsumer(t, later, "other").commit(5), kerr.IllegalGeneration)

	p.relay.Up()
	p.write(p.primary, "p-10")
	p.switchTo(p.primary)
	returning("p-8", "p-9", "p-10")
}

func TestPositionsOutliveARestartOfTheSidecar(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t)
	p.switchTo(p.standby)
	fresh, stale := p.consume("fresh", kgo.ConsumeTopics(consumedTopic)), dialConsumer(t, p.sidecar, "stale")
	fresh(harness.Numbered("s", 10)...)
	expectAt(t, "a fetch from the primary's position", stale.serves(5), false)
	p.sidecar.Terminate()
	p.sidecar.Restart()
	p.write(p.standby, "s-10")
	fresh(harness.Numbered("s", 11)...)
	expectAt(t, "that fetch after the restart", dialConsumer(t, p.sidecar, "stale").serves(5), false)

	// The primary is up and has never heard of this group, so it begins where it likes.
	newcomer := dialConsumer(t, p.sidecar, "newcomer")
	newcomer.join()
	expectAt(t, "a new group's offset", newcomer.offset(), -1)
	list := kmsg.NewPtrListOffsetsRequest()
	list.Version, list.Topics = 2, []kmsg.ListOffsetsRequestTopic{{Topic: consumedTopic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: -1}}}}
	expectAt(t, "the latest offset", harness.Call[*kmsg.ListOffsetsResponse](newcomer.Conn, list).Topics[0].Partitions[0].Offset, 11)
	p.write(p.standby, "s-11")
	expectAt(t, "a fetch from there", newcomer.serves(11), true)
}

func TestSameOffsetsCarryOverUpToWhereTheCopyEnded(t *testing.T) {
	t.Parallel()
	p := startConsumersPair(t, "same_offsets: true")
	p.write(p.primary, "p-10", "p-11")
	p.commitDirectly(p.standby, "stopped", 12)
	ahead := p.consume("ahead", seekingTo(11))
	ahead("p-11")
	harness.MustWeir(t, "failover", "to", "standby", "--no-wait", "--force", "--yes", "--admin", p.sidecar.Admin)
	p.write(p.standby, "s-10", "s-11", "s-12")

	expectAt(t, "the offset of a group that was ahead of the copy", p.committed(p.standby, "stopped"), 10)
	expectAt(t, "a fetch within the copy", dialConsumer(t, p.sidecar, "within").serves(7), true)
	expectAt(t, "a fetch beyond it", dialConsumer(t, p.sidecar, "beyond").serves(12), false)
	ahead("p-11", "s-10", "s-11", "s-12") // it checks for truncation
}

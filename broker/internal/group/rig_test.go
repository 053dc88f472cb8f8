package group

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	testGroup     = "ledger"
	testSession   = 10 * time.Second
	testRebalance = 30 * time.Second
	testDelay     = time.Second
	testRetention = 24 * time.Hour
)

// fataler is what the rig needs of a test or a property check.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// entry is a record or a marker in the rig's log.
type entry struct {
	producerID int64
	coord.Record
	marker, commit bool
}

// rig drives one shard by hand, with its own clock, topics and log.
type rig struct {
	own meta.GroupConfig // every group's settings
	*shard
	t       fataler
	log     []entry
	catalog *catalog
}

func newRig(t fataler) *rig {
	r := &rig{t: t}
	r.setTopics(map[string]int32{"a": 6, "b": 2})
	r.own = meta.GroupConfig{
		ConsumerSessionTimeout: testSession, ConsumerHeartbeatInterval: time.Second,
		ShareSessionTimeout: testSession, ShareHeartbeatInterval: time.Second,
	}
	ids := 0
	env := &environment{
		config: config{
			InitialRebalanceDelay: testDelay, MinSessionTimeout: time.Second, MaxSessionTimeout: time.Hour,
			MaxSize: 100, MaxShareSize: 5, MaxOffsetMetadata: 10, OffsetRetention: testRetention, RetentionCheckInterval: time.Hour,
		},
		topics:     func() *catalog { return r.catalog },
		settings:   func(string) meta.GroupConfig { return r.own },
		newID:      func() string { ids++; return fmt.Sprintf("%04d", ids) },
		rebalanced: func(string, string, int32, int) {},
		logger:     slog.New(slog.DiscardHandler),
	}
	r.shard = newShard(env, &coord.Journal{Now: time.Unix(1_700_000_000, 0)})
	r.Start()
	return r
}

func allowAll(string) int16 { return 0 }

func idOf(name string) (id topicID) {
	copy(id[:], name)
	return id
}

func (r *rig) setTopics(counts map[string]int32) {
	var topics []topic
	for name, count := range counts {
		topics = append(topics, topic{name, idOf(name), count})
	}
	r.catalog = newCatalog(topics)
}

func (r *rig) flush() {
	records, _ := r.journal.Take()
	for _, record := range records {
		r.log = append(r.log, entry{producerID: coord.NoProducer, Record: record})
	}
}

// pass moves the clock, ticking only when the shard has asked for it.
func (r *rig) pass(d time.Duration) {
	end := r.now().Add(d)
	for due := r.Deadline(); !due.After(end); due = r.Deadline() {
		r.journal.Now = due
		r.Tick()
	}
	r.journal.Now = end
}

// compact keeps the last record of each key, without tombstones. It serves logs without transactions.
func (r *rig) compact() {
	r.flush()
	last := map[string]int{}
	for i, e := range r.log {
		last[string(e.Key)] = i
	}
	var kept []entry
	for i, e := range r.log {
		if last[string(e.Key)] == i && e.Value != nil {
			kept = append(kept, e)
		}
	}
	r.log = kept
}

// failOver replaces the shard with one loaded from the log.
func (r *rig) failOver() {
	r.t.Helper()
	r.flush()
	r.shard = newShard(r.environment, &coord.Journal{Now: r.now()})
	for _, e := range r.log {
		r.apply(e)
	}
	r.Start()
}

func (r *rig) apply(e entry) {
	r.t.Helper()
	if e.marker {
		r.ReplayMarker(e.producerID, e.commit)
	} else if err := r.Replay(e.producerID, e.Record); err != nil {
		r.t.Fatalf("replay: %v", err)
	}
}

func (r *rig) offer(e entry) {
	r.flush()
	r.log = append(r.log, e)
	r.apply(e)
}

func (r *rig) wantCode(what string, got int16, want *kerr.Error) {
	r.t.Helper()
	if got != code(want) {
		r.t.Fatalf("%s: got %v, want %v", what, kerr.ErrorForCode(got), kerr.ErrorForCode(code(want)))
	}
}

func (r *rig) wantGroup(kind, state string, members int) {
	r.t.Helper()
	g := r.groups[testGroup]
	if listed := g.listing(); listed.GroupType != kind || listed.GroupState != state || g.memberCount() != members {
		r.t.Fatalf("the group is %s and %s with %d members, want %s and %s with %d", listed.GroupType, listed.GroupState, g.memberCount(), kind, state, members)
	}
}

func (r *rig) commitRequest(memberID string, generation int32, topic string, offset int64) *commit {
	c := &commit{group: testGroup, memberID: memberID, generation: generation, version: 9, retention: -1}
	c.add(r.catalog.byName[topic], nil, 0, offset, 3, nil)
	return c
}

// commitAs commits to partition 0 and returns the error code.
func (r *rig) commitAs(memberID string, generation int32, topic string, offset int64) int16 {
	c := r.commitRequest(memberID, generation, topic, offset)
	r.commit(c)
	return code(c.entries[0].err)
}

func (r *rig) commitIn(producerID int64, memberID string, generation int32, offset int64) int16 {
	c := r.commitRequest(memberID, generation, "a", offset)
	c.transactional = true
	for _, record := range r.validateCommit(c) {
		r.offer(entry{producerID: producerID, Record: record})
	}
	return code(c.entries[0].err)
}

func (r *rig) fetch(topic string, stable bool) fetchedPartition {
	req := kmsg.OffsetFetchRequestGroup{Group: testGroup, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: topic, Partitions: []int32{0}}}}
	return r.fetchOffsets(req, false, stable).Topics[0].Partitions[0]
}

func (r *rig) wantOffset(topic string, want int64) {
	r.t.Helper()
	if got := r.fetch(topic, false).Offset; got != want {
		r.t.Fatalf("the offset of %s is %d, want %d", topic, got, want)
	}
}

// classicClient speaks the classic protocol. Its joined and synced are nil while it waits for them.
type classicClient struct {
	*rig
	id, instance string
	generation   int32
	topics       []string
	strategies   []string
	owned        partitionSet
	joined       *kmsg.JoinGroupResponse
	synced       *kmsg.SyncGroupResponse
}

func (r *rig) classicClient(instance string) *classicClient {
	return &classicClient{rig: r, instance: instance, topics: []string{"a"}, strategies: []string{"sticky"}}
}

func (c *classicClient) joinRequest() *kmsg.JoinGroupRequest {
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: c.topics}
	for _, t := range describePartitions(c.owned, c.catalog).TopicPartitions {
		subscription.OwnedPartitions = append(subscription.OwnedPartitions, kmsg.ConsumerMemberMetadataOwnedPartition{Topic: t.Topic, Partitions: t.Partitions})
	}
	req := &kmsg.JoinGroupRequest{
		Version: 9, Group: testGroup, MemberID: c.id, InstanceID: optional(c.instance), ProtocolType: consumerProtocolType,
		SessionTimeoutMillis: toMillis(testSession), RebalanceTimeoutMillis: toMillis(testRebalance),
	}
	for _, name := range c.strategies {
		req.Protocols = append(req.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription.AppendTo(nil)})
	}
	return req
}

// sendJoin comes back at once with an ID that it is given.
func (c *classicClient) sendJoin() {
	c.joined, c.synced = nil, nil
	c.join(Caller{ClientID: "client"}, c.joinRequest(), func(resp *kmsg.JoinGroupResponse) {
		c.joined = resp
		if resp.ErrorCode == 0 {
			c.id, c.generation = resp.MemberID, resp.Generation
		}
	})
	if c.joined != nil && c.joined.ErrorCode == kerr.MemberIDRequired.Code {
		c.id = c.joined.MemberID
		c.sendJoin()
	}
}

// sendSync has a leader deal out topic a in turn, holding back what somebody else still owns, as cooperative
// assignors do.
func (c *classicClient) sendSync() {
	req := &kmsg.SyncGroupRequest{Group: testGroup, MemberID: c.id, InstanceID: optional(c.instance), Generation: c.generation}
	members, owners := c.joined.Members, map[partitionID]string{}
	for _, m := range members {
		subscription, _ := readSubscription(m.ProtocolMetadata)
		for p := range ownedIn(subscription, c.catalog) {
			owners[p] = m.MemberID
		}
	}
	for i, m := range members {
		assigned := partitionSet{}
		for index := int32(i); index < c.catalog.byName["a"].partitions; index += int32(len(members)) {
			if p := (partitionID{idOf("a"), index}); owners[p] == "" || owners[p] == m.MemberID {
				assigned[p] = struct{}{}
			}
		}
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: m.MemberID, MemberAssignment: writeAssignment(assigned, m.ProtocolMetadata, c.catalog),
		})
	}
	c.synced = nil
	c.sync(req, func(resp *kmsg.SyncGroupResponse) { c.synced = resp })
}

func (c *classicClient) assignment() partitionSet {
	assigned, _ := readAssignment(c.synced.MemberAssignment, c.catalog)
	return assigned
}

func (c *classicClient) beat() int16 {
	return code(c.heartbeat(&kmsg.HeartbeatRequest{Group: testGroup, MemberID: c.id, InstanceID: optional(c.instance), Generation: c.generation}))
}

func (c *classicClient) sendLeave() int16 {
	return c.leave(testGroup, []kmsg.LeaveGroupRequestMember{{MemberID: c.id, InstanceID: optional(c.instance)}})[0].ErrorCode
}

// rebalance takes classic clients through one whole rebalance.
func (r *rig) rebalance(clients ...*classicClient) {
	r.t.Helper()
	for _, c := range clients {
		c.sendJoin()
	}
	r.pass(testDelay)
	for _, c := range slices.Backward(clients) {
		r.wantCode("join", c.joined.ErrorCode, nil)
		c.sendSync()
	}
	r.wantGroup(typeClassic, stateStable, len(clients))
}

// consumerClient speaks the consumer protocol.
type consumerClient struct {
	*rig
	id, instance string
	epoch        int32
	topics       []string
	pattern      string
	owned        partitionSet
}

func (r *rig) consumerClient(instance string) *consumerClient {
	return &consumerClient{rig: r, id: r.newID(), instance: instance, topics: []string{"a"}}
}

func (c *consumerClient) request() *beatRequest {
	req := &beatRequest{
		Version: 1, Group: testGroup, MemberID: c.id, MemberEpoch: c.epoch, InstanceID: optional(c.instance),
		RebalanceTimeoutMillis: toMillis(testRebalance), SubscribedTopicNames: c.topics, SubscribedTopicRegex: &c.pattern,
		Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	for _, t := range c.owned.byTopic() {
		req.Topics = append(req.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: t.id, Partitions: t.indexes})
	}
	return req
}

// send sends a heartbeat and does not act on the response, as if that were lost.
func (c *consumerClient) send() *beatResponse {
	req := c.request()
	if refusal := checkBeat(req); refusal != nil {
		return refusal
	}
	return c.consumerHeartbeat(Caller{ClientID: "client"}, func(topic string) bool { return topic != "secret" }, req)
}

// beat sends a heartbeat and takes up the assignment in the response.
func (c *consumerClient) beat() int16 {
	resp := c.send()
	if resp.ErrorCode == 0 {
		c.epoch, c.owned = resp.MemberEpoch, partitionSet{}
		if resp.Assignment != nil {
			for _, t := range resp.Assignment.Topics {
				c.owned.addAll(t.TopicID, t.Partitions)
			}
		}
	}
	return resp.ErrorCode
}

func (c *consumerClient) wantOwned(want string) {
	c.t.Helper()
	if got := show(c.owned); got != want {
		c.t.Fatalf("member %s owns %q, want %q", c.id, got, want)
	}
}

func show(set partitionSet) string {
	var names []string
	for p := range maps.Keys(set) {
		names = append(names, fmt.Sprint(strings.TrimRight(string(p.topic[:]), "\x00"), p.index))
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

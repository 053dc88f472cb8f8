package group

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"regexp"
	"slices"
	"time"
)

// The member epochs with a meaning of their own.
const (
	epochJoining = 0
	epochLeaving = -1
	// epochAway is a static member that has stopped, and keeps its partitions until its session ends.
	epochAway = -2
)

// memberState is how far a member is on the way to its target. The values are those of Kafka's records.
type memberState int8

const (
	reconciled memberState = iota
	revoking               // it must give up partitions before it may move to the group's epoch
	awaiting               // it is at that epoch, but another member still has some of its partitions
)

// consumerGroup is a group under the consumer protocol of KIP-848. Any change of members, subscriptions or topics
// raises the group's epoch and yields a target assignment. Each member then moves towards its target by itself, one
// heartbeat at a time, and a partition is handed over only after its holder has let go of it.
type consumerGroup struct {
	*group

	epoch int32
	// topicsHash sums up the topics that the target was computed for.
	topicsHash int64
	// checked is the catalog that topicsHash was last compared with.
	checked *catalog

	members    map[string]*consumerMember
	byInstance map[string]*consumerMember
	// holders has every partition that a member is assigned or has yet to give up. It is what keeps owners unique.
	holders map[partitionID]*consumerMember
	// matches holds, for each regular expression in use, the topics of checked that it matches.
	matches map[string][]topic
	// emptySince is when the last member left, if that was since the load.
	emptySince time.Time
}

// memberMetadata is what a member says about itself.
type memberMetadata struct {
	instanceID, rack string
	caller           Caller
	topicNames       []string // sorted, each once
	pattern          string
	assignor         string
	rebalanceTimeout time.Duration

	// These are set for a member that speaks the classic protocol.
	protocols      protocols
	sessionTimeout time.Duration
}

func (p *memberMetadata) speaksClassic() bool { return len(p.protocols) > 0 }

// sameSubscription reports whether the two would be given the same target.
func (p *memberMetadata) sameSubscription(other *memberMetadata) bool {
	return slices.Equal(p.topicNames, other.topicNames) && p.pattern == other.pattern && p.assignor == other.assignor
}

func (p *memberMetadata) equal(other *memberMetadata) bool {
	return p.sameSubscription(other) && p.instanceID == other.instanceID && p.rack == other.rack && p.caller == other.caller &&
		p.rebalanceTimeout == other.rebalanceTimeout && p.sessionTimeout == other.sessionTimeout && p.protocols.equal(other.protocols)
}

// currentAssignment is what a member has been told.
type currentAssignment struct {
	epoch, previousEpoch int32
	state                memberState
	assigned, revoked    partitionSet
	// since has the epoch at which the member got each of those. One that is missing counts from the present epoch.
	since map[partitionID]int32
}

// heldSince returns the epoch from which the member has had a partition without a break.
func (s *currentAssignment) heldSince(p partitionID) (epoch int32, held bool) {
	epoch, held = s.since[p]
	if held {
		return epoch, true
	}
	return max(s.epoch, 0), s.assigned.has(p) || s.revoked.has(p)
}

type consumerMember struct {
	id string
	memberMetadata
	currentAssignment
	target partitionSet
	// visible tells which topics the member's expression may match. It is nil from a load until the member is heard.
	visible func(topic string) bool

	sessionDeadline time.Time
	// rebalanceDeadline is set while the group waits for the member to give up partitions, or to join or sync.
	rebalanceDeadline time.Time
}

func newConsumerGroup(g *group) *consumerGroup {
	return &consumerGroup{
		group:      g,
		epoch:      1, // as in Kafka, where this is the epoch of the empty assignment
		members:    map[string]*consumerMember{},
		byInstance: map[string]*consumerMember{},
		holders:    map[partitionID]*consumerMember{},
		matches:    map[string][]topic{},
	}
}

func (c *consumerGroup) state() string {
	if len(c.members) == 0 {
		return stateEmpty
	}
	for _, m := range c.members {
		if m.state != reconciled || m.epoch != c.epoch {
			return stateReconciling
		}
	}
	return stateStable
}

// add enters a member with all that it holds.
func (c *consumerGroup) add(m *consumerMember) {
	c.members[m.id] = m
	if m.instanceID != "" {
		c.byInstance[m.instanceID] = m
	}
	c.hold(m)
}

func (c *consumerGroup) remove(m *consumerMember) {
	delete(c.members, m.id)
	delete(c.byInstance, m.instanceID)
	c.release(m)
	c.eraseMember(m)
}

func (c *consumerGroup) hold(m *consumerMember) {
	for _, set := range []partitionSet{m.assigned, m.revoked} {
		for p := range set {
			c.holders[p] = m
		}
	}
}

func (c *consumerGroup) release(m *consumerMember) {
	for _, set := range []partitionSet{m.assigned, m.revoked} {
		for p := range set {
			delete(c.holders, p)
		}
	}
}

// membersLeft shares out the partitions of members that were removed.
func (c *consumerGroup) membersLeft() {
	if len(c.members) == 0 {
		c.emptySince = c.now()
	}
	if c.onlyClassicMembers() {
		c.downgrade()
		return
	}
	c.updateTarget(true)
}

// compilePattern reads a subscription's RE2 expression, which must match a topic's whole name.
func compilePattern(pattern string) (*regexp.Regexp, error) {
	re, err := regexp.Compile(pattern)
	if err == nil {
		re.Longest()
	}
	return re, err
}

// subscribedTopics lists the topics that exist and that the member wants, by name.
func (c *consumerGroup) subscribedTopics(m *consumerMember) []topic {
	found := map[string]topic{}
	for _, name := range m.topicNames {
		if t, ok := c.checked.byName[name]; ok {
			found[name] = t
		}
	}
	for _, t := range c.matching(m.pattern) {
		if m.sees(t) {
			found[t.name] = t
		}
	}
	return inOrder(found)
}

// sees lets a member whose permissions are not known yet keep the topics that it has.
func (m *consumerMember) sees(t topic) bool {
	if m.visible != nil {
		return m.visible(t.name)
	}
	for index := range t.partitions {
		if m.target.has(partitionID{t.id, index}) {
			return true
		}
	}
	return false
}

func (c *consumerGroup) matching(pattern string) []topic {
	matched, known := c.matches[pattern]
	if known || pattern == "" {
		return matched
	}
	if re, err := compilePattern(pattern); err == nil {
		for name, t := range c.checked.byName {
			if at := re.FindStringIndex(name); at != nil && at[0] == 0 && at[1] == len(name) {
				matched = append(matched, t)
			}
		}
	}
	c.matches[pattern] = matched
	return matched
}

func (c *consumerGroup) subscribedTo() func(topic string) bool {
	c.updateTarget(false)
	topics := map[string]bool{}
	for _, m := range c.members {
		for _, t := range c.subscribedTopics(m) {
			topics[t.name] = true
		}
	}
	return func(topic string) bool { return topics[topic] }
}

// updateTarget raises the epoch and computes a new target if the members' subscriptions changed, or their topics did.
func (c *consumerGroup) updateTarget(subscriptionChanged bool) {
	topics := c.topics()
	if topics == c.checked && !subscriptionChanged {
		return
	}
	if topics != c.checked || len(c.matches) > len(c.members) {
		c.checked = topics
		clear(c.matches)
	}
	members := inOrder(c.members)
	specs := make([]*memberSpec, len(members))
	for i, m := range members {
		specs[i] = &memberSpec{instanceID: m.instanceID, topics: c.subscribedTopics(m), previous: m.target}
	}
	hash := hashTopics(topicsOf(specs))
	if hash == c.topicsHash && !subscriptionChanged {
		return
	}
	c.epoch++
	c.topicsHash = hash
	assignors[c.assignor()](specs)
	for i, m := range members {
		if m.target == nil || !maps.Equal(m.target, specs[i].target) {
			m.target = specs[i].target
			c.saveTarget(m)
		}
	}
	c.saveEpoch()
	c.rebalanced(c.id, typeConsumer, c.epoch, len(members))
}

func hashTopics(topics []topic) int64 {
	hash := fnv.New64a()
	for _, t := range topics {
		_, _ = hash.Write(binary.BigEndian.AppendUint32(t.id[:], uint32(t.partitions)))
	}
	return int64(hash.Sum64())
}

// assignor is the one that most members ask for.
func (c *consumerGroup) assignor() string {
	votes := map[string]int{}
	for _, m := range c.members {
		votes[m.assignor]++
	}
	if votes[assignorRange] > votes[assignorUniform] {
		return assignorRange
	}
	return assignorUniform
}

// reconcile moves a member one step towards its target. Owned is what the member says it has; nil if it did not say.
func (c *consumerGroup) reconcile(m *consumerMember, owned partitionSet) {
	mayOwn := func(set partitionSet) bool { return len(set) > 0 && (owned == nil || owned.intersects(set)) }
	if m.state == reconciled && m.epoch == c.epoch || m.state == revoking && mayOwn(m.revoked) {
		return
	}
	next := currentAssignment{epoch: m.epoch, previousEpoch: m.epoch, assigned: partitionSet{}, revoked: partitionSet{}}
	for p := range m.assigned {
		if m.target.has(p) {
			next.assigned[p] = struct{}{}
		} else {
			next.revoked[p] = struct{}{}
		}
	}
	if mayOwn(next.revoked) {
		next.state = revoking
		m.rebalanceDeadline = c.deadlineIn(m.rebalanceTimeout)
	} else {
		next.epoch, next.revoked = c.epoch, nil
		m.rebalanceDeadline = time.Time{}
		for p := range m.target {
			if holder := c.holders[p]; holder == nil || holder == m {
				next.assigned[p] = struct{}{}
			} else {
				next.state = awaiting
			}
		}
	}
	if next.epoch != m.epoch || next.state != m.state || !maps.Equal(next.assigned, m.assigned) {
		c.setAssignment(m, next)
	}
}

func (c *consumerGroup) setAssignment(m *consumerMember, next currentAssignment) {
	next.since = map[partitionID]int32{}
	for _, set := range []partitionSet{next.assigned, next.revoked} {
		for p := range set {
			if epoch, held := m.heldSince(p); held {
				next.since[p] = epoch
			}
		}
	}
	c.release(m)
	m.currentAssignment = next
	c.hold(m)
	c.saveAssignment(m)
}

func (c *consumerGroup) renewSession(m *consumerMember) {
	timeout := c.settings(c.id).ConsumerSessionTimeout
	if m.speaksClassic() {
		timeout = m.sessionTimeout
	}
	m.sessionDeadline = c.deadlineIn(timeout)
}

// resume rebuilds what follows from the members' records, which compaction may have left in any order.
func (c *consumerGroup) resume() {
	c.emptySince = c.now()
	for _, m := range c.members {
		c.add(m)
		c.renewSession(m)
		if m.state == revoking {
			m.rebalanceDeadline = c.deadlineIn(m.rebalanceTimeout)
		}
	}
}

func (c *consumerGroup) tick() {
	before := len(c.members)
	for _, m := range inOrder(c.members) {
		switch {
		case c.passed(m.sessionDeadline):
			c.logEviction(m.id, "its session timed out")
			c.remove(m)
		case c.passed(m.rebalanceDeadline):
			c.logEviction(m.id, "it did not play its part in a rebalance within the rebalance timeout")
			c.remove(m)
		}
	}
	if len(c.members) < before {
		c.membersLeft()
	}
}

package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/replica"
)

func rackOf(broker int32) string { return fmt.Sprint("rack ", broker) }

// fetchFrom begins a fetch of partition 0 for a consumer in home's rack. With wait, it stays until there are records.
func (n *node) fetchFrom(home *node, offset int64, wait bool) *connection {
	request := consumerFetch(readUncommitted, 0, offset, replica.AnyEpoch)
	request.Rack = rackOf(home.id)
	if wait {
		request.MinBytes, request.MaxWaitMillis = 1, 1<<30
	}
	c := n.beginFetch(request)
	n.t.Cleanup(c.session.Close)
	return c
}

func (c *connection) want(err error, preferred int32, values ...string) {
	c.leader.t.Helper()
	if c.response == nil {
		c.leader.t.Fatal("the fetch still waits")
	}
	response, records := c.fetched()
	c.leader.wantError("the fetch", kerr.ErrorForCode(response.ErrorCode), err)
	c.leader.wantValues("the fetch gets", records, values)
	if response.PreferredReadReplica != preferred {
		c.leader.t.Fatalf("the preferred replica is %d, want %d", response.PreferredReadReplica, preferred)
	}
}

func TestLeaderSendsAConsumerOnlyToAFollowerThatCanServeIt(t *testing.T) {
	c, one, two, three := trio(t)
	one.write("a")
	one.replicate(two, three)
	one.fetchFrom(one, 0, true).want(nil, -1, "a")
	one.fetchFrom(two, 0, true).want(nil, 2)
	two.fetchFrom(two, 0, true).want(nil, -1, "a")
	if response, _ := two.consume(0, 0, replica.AnyEpoch); response.ErrorCode != kerr.NotLeaderForPartition.Code {
		t.Errorf("a consumer without a rack gets error %d from a follower", response.ErrorCode)
	}
	one.write("b")
	one.fetchFrom(two, 2, false).want(nil, -1)

	waiting := two.fetchFrom(two, 1, true)
	c.pass(2 * maxLag)
	one.replicate(three)
	one.syncISR()
	l, _ := two.report(one) // it hears from its leader, but not of the commit
	l.wire.response.Topics = nil
	l.receive()
	two.manager.Tick()
	waiting.poll()
	waiting.want(kerr.NotLeaderForPartition, 1)
	one.fetchFrom(two, 0, false).want(nil, -1, "a", "b")
}

func TestFollowerServesOnlyWhatIsCommittedAndHearsOfItAtOnce(t *testing.T) {
	_, one, two, three := trio(t)
	one.replicate(two, three)
	waiting := two.fetchFrom(two, 0, true)
	one.write("a")
	two.fetch(one)
	two.fetchFrom(two, 0, false).want(nil, -1)
	two.fetchFrom(two, 1, false).want(nil, -1)
	two.fetchFrom(two, 2, false).want(kerr.OffsetOutOfRange, 1)

	three.fetch(one)
	withConsumer, without := two.link(one.id), three.link(one.id)
	for _, l := range []*link{withConsumer, without} {
		l.ask()
		l.wire.arrive()
	}
	withConsumer.wire.poll()
	if withConsumer.wire.response == nil || without.wire.response != nil {
		t.Fatal("the commit must be sent to the follower that has a consumer, and to no other")
	}
	withConsumer.receive()
	waiting.poll()
	waiting.want(nil, -1, "a")
	withConsumer.ask()
	if withConsumer.wire.arrive(); withConsumer.wire.response != nil {
		t.Fatal("the same watermark is sent again")
	}
}

func TestFollowerDoesNotCallACommittedOffsetOutOfRange(t *testing.T) {
	c, one, two, three := trio(t)
	for range 3 {
		one.write(strings.Repeat("x", 600<<10))
	}
	one.replicate(three)
	c.pass(2 * maxLag)
	three.fetch(one)
	one.command(decide.Command{AlterISR: &decide.AlterISR{Leader: one.member(), Changes: one.manager.Tick()}})
	one.hearAll() // two has not heard, and takes itself to be in sync
	two.fetch(one)
	two.fetchFrom(two, 3, false).want(kerr.OffsetNotAvailable, 1)
}

func TestFollowerThatIsCutOffSendsItsConsumersBack(t *testing.T) {
	c, one, two, three := trio(t)
	one.replicate(two, three)
	waiting := two.fetchFrom(two, 0, true)
	for round := range 4 {
		c.pass(maxLag / 2)
		if two.manager.Tick(); round < 3 {
			two.fetch(one)
		}
	}
	if waiting.poll(); waiting.response != nil {
		t.Fatal("a follower of an idle leader gave up")
	}
	c.pass(maxLag)
	two.manager.Tick()
	waiting.poll()
	waiting.want(kerr.NotLeaderForPartition, 1)
}

func TestLeaderHearsThatAnIdleFollowerHasDeletedRecords(t *testing.T) {
	c, one, two, three := trio(t, "retention.ms=1000")
	one.write("a")
	one.replicate(two, three)
	for slices.ContainsFunc(two.stored(0), func(r record) bool { return r.value == "a" }) {
		c.pass(maxLag / 2)
		two.fetch(one)
		two.manager.Maintain()
	}
	two.fetchFrom(two, 0, false).want(kerr.OffsetOutOfRange, 1)
	two.fetch(one)
	one.fetchFrom(two, 0, false).want(nil, -1, "a")
}

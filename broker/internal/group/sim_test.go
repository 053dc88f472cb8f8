package group

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/test/seeds"
)

// simMember is a well-behaved client of one of the two protocols.
type simMember struct {
	classic  *classicClient
	consumer *consumerClient
	// waiting is set while a classic client's request is parked at the coordinator.
	waiting, active bool
}

func (m *simMember) identity() (id string, generation int32, owned partitionSet) {
	if m.classic != nil {
		return m.classic.id, m.classic.generation, m.classic.owned
	}
	return m.consumer.id, m.consumer.epoch, m.consumer.owned
}

// act sends the member's next request. If lose is set, it does not hear the response to a heartbeat.
func (m *simMember) act(lose bool) {
	if c := m.consumer; c != nil {
		if lose {
			c.send()
		} else if c.beat() != 0 {
			c.epoch, c.owned = epochJoining, nil
		}
		return
	}
	c, result := m.classic, kerr.RebalanceInProgress.Code
	switch {
	case m.active:
		result = c.beat()
	case !m.waiting:
	case c.joined == nil:
		return
	case c.joined.ErrorCode != 0:
		result = c.joined.ErrorCode
	case c.joined.MemberID != "":
		c.sendSync()
		c.joined.MemberID = "" // the sync has been sent
		return
	case c.synced == nil:
		return
	case c.synced.ErrorCode != 0:
		result = c.synced.ErrorCode
	default:
		// A cooperative member that has given something up joins again, so that it can be handed on.
		had := c.owned
		c.owned = c.assignment()
		if had.within(c.owned) {
			result = 0
		}
	}
	m.active, m.waiting = result == 0, result != 0
	if result == 0 {
		return
	}
	if result != kerr.RebalanceInProgress.Code {
		c.owned = nil
	}
	if result == kerr.UnknownMemberID.Code {
		c.id = ""
	}
	c.sendJoin()
}

// TestSimOwnersAreUnique runs members of both protocols through joins, leaves, crashes, lost responses, new partitions,
// compaction and changes of coordinator. No two members whose commits would be accepted may own one partition, no
// accepted commit may be lost, and in the end every partition must have an owner.
func TestSimOwnersAreUnique(t *testing.T) {
	for seed := range seeds.Chosen(t, 60).All() {
		simulate(seededTest{t, seed}, rand.New(rand.NewPCG(seed, 0)), float64(seed%3)/2)
	}
}

type seededTest struct {
	*testing.T
	seed uint64
}

func (t seededTest) Fatalf(format string, args ...any) {
	t.Helper()
	t.T.Fatalf("seed %d: %s", t.seed, fmt.Sprintf(format, args...))
}

func simulate(t fataler, random *rand.Rand, classicShare float64) {
	r := newRig(t)
	var members []*simMember
	partitions, committed := int32(6), int64(-1)
	add := func() {
		if random.Float64() < classicShare {
			members = append(members, &simMember{classic: r.classicClient("")})
		} else {
			members = append(members, &simMember{consumer: r.consumerClient("")})
		}
	}
	owners := func() map[partitionID]string {
		owners := map[partitionID]string{}
		for _, m := range members {
			id, generation, owned := m.identity()
			probe := r.commitRequest(id, generation, "a", 0)
			probe.transactional = true
			if len(owned) == 0 || r.fence(probe) != nil { // such a probe renews no session
				continue
			}
			for p := range owned {
				if owners[p] != "" {
					t.Fatalf("%s and %s both own partition %d", owners[p], id, p.index)
				}
				owners[p] = id
			}
		}
		return owners
	}

	for step := range int64(400) {
		if len(members) == 0 {
			add()
		}
		i := random.IntN(len(members))
		switch m, n := members[i], random.IntN(100); {
		case n < 4 && len(members) < 6:
			add()
		case n < 6:
			if m.classic != nil {
				m.classic.sendLeave()
			} else {
				m.consumer.epoch = epochLeaving
				m.consumer.send()
			}
			fallthrough
		case n < 7:
			members = slices.Delete(members, i, i+1)
		case n < 8:
			partitions++
			r.setTopics(map[string]int32{"a": partitions})
			for _, m := range members { // a classic leader notices, and joins again
				m.active = false
			}
		case n < 9:
			r.compact()
			fallthrough
		case n < 11:
			r.failOver()
			for _, m := range members {
				m.waiting = false
			}
		case n < 22:
			r.pass(time.Duration(random.Int64N(int64(testSession / 4))))
		case n < 27:
			if id, generation, _ := m.identity(); r.commitAs(id, generation, "a", step) == 0 {
				committed = step
			}
		default:
			m.act(n < 32)
		}
		owners()
		r.wantOffset("a", committed)
	}

	add()
	for range 3 * testRebalance / time.Second {
		for _, m := range members {
			m.act(false)
			owners()
		}
		r.pass(time.Second)
	}
	if state, owned := r.groups[testGroup].listing().GroupState, owners(); state != stateStable || len(owned) != int(partitions) {
		t.Fatalf("in the end the group is %s, and %d of %d partitions have an owner", state, len(owned), partitions)
	}
}

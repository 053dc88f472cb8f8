package decide

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// The controller's side of the replication rules in docs/change/broker.md.

var all = []int32{1, 2, 3}

func TestRule6ISRChangesOnlyAtTheCurrentPartitionEpoch(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	delayed := c.proposal(1, 2, 3)
	c.must(c.proposal(1, 2))
	c.refused(delayed, kerr.InvalidUpdateVersion)
	c.expect("leader 1 isr [1 2]")
}

func TestRule6DeposedLeaderCannotChangeTheISR(t *testing.T) {
	c := newCluster(t, 3, []int32{2, 1, 3}, nil)
	stale := c.proposal(2)
	c.must(c.move(1, 2, 3))
	c.decide(func(d *Draft) { d.PreferLeaders(nil) })
	stale.AlterISR.Changes[0].PartitionEpoch = c.partition().Epoch
	c.refused(stale, kerr.FencedLeaderEpoch)

	// Nor once it leads again, with what it proposed under its earlier epoch.
	c.must(c.move(2, 1, 3))
	c.decide(func(d *Draft) { d.PreferLeaders(nil) })
	stale.AlterISR.Changes[0].PartitionEpoch = c.partition().Epoch
	c.refused(stale, kerr.FencedLeaderEpoch)
	c.expect("leader 2 isr [2 1 3]")
}

func TestRule6RefusedProposalCannotPassLater(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.fence(3)
	proposal := c.proposal(1, 2, 3)
	c.refused(proposal, kerr.IneligibleReplica)
	c.decide(func(d *Draft) { d.Unfence(c.member(3)) })
	c.refused(proposal, kerr.InvalidUpdateVersion) // the leader has stopped counting broker 3
	c.expect("leader 1 isr [1 2]")
}

func TestRule6UnchangedProposalUsesUpTheEpoch(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	delayed := c.proposal(1)
	c.must(c.proposal(1, 2, 3))
	c.refused(delayed, kerr.InvalidUpdateVersion)
}

func TestRule6MalformedISRIsRefused(t *testing.T) {
	c := newCluster(t, 4, all, nil)
	for _, isr := range [][]int32{{1, 1}, {1, 4}, {}} {
		c.refused(c.proposal(isr...), kerr.InvalidRequest)
	}
	c.expect("leader 1 isr [1 2 3]")
}

func TestRule7EachStartHasANewEpoch(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	before := c.member(3)
	registration := c.registration(3, intact)
	c.refused(registration, kerr.DuplicateBrokerRegistration)
	c.fence(3)
	epoch := c.must(registration).BrokerEpoch
	if epoch <= before.Epoch {
		t.Fatalf("epoch %d after %d", epoch, before.Epoch)
	}
	if again := c.must(registration).BrokerEpoch; again != epoch {
		t.Fatalf("a repeated registration got epoch %d, not %d", again, epoch)
	}
}

func TestRule7ReplicaThatRestartedSinceItCaughtUpDoesNotJoin(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.must(c.proposal(1, 2))
	delayed := c.proposal(1, 2, 3)
	c.fence(3)
	c.start(3, wiped)
	c.refused(delayed, kerr.IneligibleReplica)
	c.expect("leader 1 isr [1 2]")
}

func TestRule7StaleRunCannotProposeUnfenceOrStop(t *testing.T) {
	c := newCluster(t, 1, []int32{1}, nil)
	old := c.member(1)
	c.fence(1)
	c.start(1, intact)
	proposal := c.proposal(1)
	proposal.AlterISR.Leader = old
	c.refused(proposal, kerr.StaleBrokerEpoch)
	c.must(&Command{Stop: &Stop{Broker: old}})
	c.expect("leader 1 isr [1]")
	c.fence(1)
	c.decide(func(d *Draft) { d.Unfence(old) })
	c.expect("leader -1 isr [] eligible [1]")
}

func TestRule7FencedBrokerDoesNotLead(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.fence(1)
	c.expect("leader 2 isr [2 3]")
	c.decide(func(d *Draft) { d.PreferLeaders(nil) })
	c.refused(&Command{Elect: &Elect{Partitions: []meta.PartitionID{c.id()}}}, kerr.PreferredLeaderNotAvailable)
	c.fence(3)
	c.fence(2)
	c.expect("leader -1 isr [] eligible [3 2]")
	c.decide(func(d *Draft) { d.Unfence(c.member(3)) })
	c.expect("leader 3 isr [3] eligible [2]")
}

func TestRule7StoppedBrokerStaysFenced(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.must(&Command{Stop: &Stop{Broker: c.member(1)}})
	c.decide(func(d *Draft) { d.Unfence(c.member(1)) })
	c.refused(c.proposal(1, 2, 3), kerr.IneligibleReplica)
	c.expect("leader 2 isr [2 3]")
}

func TestRule8CrashedLeaderYieldsToAnEligibleReplica(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.must(c.proposal(1, 2))
	c.fence(2)
	c.fence(1)
	c.start(1, crashed)
	c.compareLogs(map[int32]meta.LogEnd{1: {End: 5}, 3: {End: 9}})
	c.expect("leader -1 isr [] eligible [2] last known [1]")
	c.start(2, intact)
	c.expect("leader 2 isr [2] last known [1]")
	c.must(c.proposal(1, 2))
	c.expect("leader 2 isr [1 2]")
}

func TestRule8ReplicaThatLeftAboveTheMinimumIsNotEligible(t *testing.T) {
	c := newCluster(t, 3, all, nil)
	c.must(c.proposal(1, 2))
	c.fence(1, 2)
	c.compareLogs(map[int32]meta.LogEnd{3: {End: 9}})
	c.expect("leader -1 isr [] eligible [1 2]")
}

func TestRule8LoweringTheMinimumEndsEligibility(t *testing.T) {
	for name, lower := range map[string]func(*cluster){
		"topic": func(c *cluster) { c.configure(meta.Values{"min.insync.replicas": "1"}) },
		"cluster": func(c *cluster) {
			c.must(&Command{Configure: []ConfigChange{{Edits: setAll(meta.Values{"min.insync.replicas": "1"})}}})
		},
		"controller": func(c *cluster) {
			c.decide(func(d *Draft) { d.Activate(meta.UUID{}, nil, meta.Values{"min.insync.replicas": "1"}) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 3, all, nil)
			c.must(c.proposal(1))
			c.expect("leader 1 isr [1] eligible [2 3]")
			lower(c) // the high watermark moves again
			c.expect("leader 1 isr [1]")
		})
	}
}

func TestRule8AfterEveryoneCrashedTheLongestLogOfTheLatestEpochWins(t *testing.T) {
	c := newCluster(t, 4, []int32{1, 2, 3, 4}, nil)
	c.must(c.proposal(1, 2, 3))
	c.fence(1, 2, 3)
	logs := map[int32]meta.LogEnd{1: {Epoch: 1, End: 90}, 2: {Epoch: 2, End: 50}, 3: {Epoch: 2, End: 60}, 4: {Epoch: 3, End: 10}}
	c.start(1, crashed)
	c.start(2, crashed)
	c.compareLogs(logs)
	c.expect("leader -1 isr [] eligible [3] last known [1 2]")
	c.start(3, crashed)

	// Whoever has not responded may be the one that kept its tail.
	c.compareLogs(map[int32]meta.LogEnd{1: logs[1], 2: logs[2]})
	c.expect("leader -1 isr [] last known [1 2 3]")
	c.compareLogs(logs)
	c.expect("leader 3 isr [3] last known [1 2]")
	if kind := c.lastElection().Kind; kind != LongestLog {
		t.Fatalf("the election was %s", kind)
	}
}

func TestRule8LogEndOfAnEarlierRunDoesNotCount(t *testing.T) {
	c := newCluster(t, 1, []int32{1}, nil)
	c.fence(1)
	c.start(1, crashed)
	queries := LogEndQueries(c.img)
	queries[0].Reports = []LogEndReport{{c.member(1), meta.LogEnd{End: 7}}}
	c.fence(1)
	c.start(1, crashed)
	c.decide(func(d *Draft) { d.Recover(queries) })
	c.expect("leader -1 isr [] last known [1]")
}

func TestRule8WipedReplicaIsNeverTrusted(t *testing.T) {
	c := newCluster(t, 2, []int32{1, 2}, nil)
	c.fence(1, 2)
	c.start(1, wiped)
	c.compareLogs(map[int32]meta.LogEnd{1: {Epoch: -1}})
	c.expect("leader -1 isr [] eligible [2]")
	c.start(2, crashed)
	c.compareLogs(map[int32]meta.LogEnd{1: {Epoch: -1}, 2: {End: 3}})
	c.expect("leader 2 isr [2]")

	// The only copy is gone: serving an empty log is the operator's decision.
	c.fence(2)
	c.start(2, wiped)
	c.compareLogs(map[int32]meta.LogEnd{1: {Epoch: -1}, 2: {Epoch: -1}})
	c.expect("leader -1 isr []")
}

func TestRule8CleanStopOfAnEarlierRunProvesNothing(t *testing.T) {
	c := newCluster(t, 1, []int32{1}, nil)
	first := c.member(1).Epoch
	c.fence(1)
	c.start(1, intact)
	c.expect("leader 1 isr [1]")
	c.fence(1)
	registration := c.registration(1, crashed)
	registration.Register.CleanEpoch = first
	c.must(registration)
	c.expect("leader -1 isr [] last known [1]")
}

func TestUncleanElectionTellsWhatItGivesUp(t *testing.T) {
	c := newCluster(t, 3, all, meta.Values{"min.insync.replicas": "1"})
	c.must(c.proposal(1))
	c.decide(func(d *Draft) { d.Fence([]int32{1}, map[meta.PartitionID]int64{c.id(): 100}) })
	logs := map[int32]meta.LogEnd{2: {End: 40}, 3: {End: 70}}
	c.compareLogs(logs)
	c.expect("leader -1 isr [] eligible [1]")
	c.configure(meta.Values{"unclean.leader.election.enable": "true"})
	c.compareLogs(logs)
	c.expect("leader 3 isr [3]")
	if e := c.lastElection(); e.Kind != Unclean || e.End != 70 || e.Acknowledged != 100 {
		t.Fatalf("%+v", e)
	}
}

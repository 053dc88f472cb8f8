package group

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/share/inflight"
)

func (r *rig) shareBeat(member string, epoch int32, topics ...string) *shareBeatResponse {
	return r.shareHeartbeat(Caller{}, &shareBeatRequest{GroupID: testGroup, MemberID: member, MemberEpoch: epoch, SubscribedTopicNames: topics})
}

func (r *rig) claim(topic string, index, leaderEpoch int32) ShareState {
	claims := []ShareState{{ID: meta.PartitionID{Topic: idOf(topic), Index: index}, Stored: &inflight.Stored{LeaderEpoch: leaderEpoch}}}
	r.claimShareStates(testGroup, claims)
	return claims[0]
}

func (r *rig) writeStart(claim ShareState, sequence, start int64) int16 {
	writes := []ShareState{{ID: claim.ID, Stored: &inflight.Stored{Owner: claim.Stored.Owner, Sequence: sequence, State: inflight.State{Start: start}}}}
	r.writeShareStates(testGroup, writes)
	return code(writes[0].Err)
}

func TestSharedAssignmentLeavesNoPartitionOrMemberOut(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		var topics []topic
		for _, name := range []string{"a", "b", "c"} {
			topics = append(topics, topic{name, idOf(name), rapid.Int32Range(1, 9).Draw(t, "partitions")})
		}
		specs := make([]*memberSpec, rapid.IntRange(1, 12).Draw(t, "members"))
		for i := range specs {
			specs[i] = &memberSpec{topics: topics[rapid.IntRange(0, 2).Draw(t, "first topic"):]}
		}
		assignShared(specs)
		all, wanted := partitionSet{}, 0
		for _, s := range specs {
			if len(s.target.byTopic()) != len(s.topics) {
				t.Fatalf("a member of %v has %v", s.topics, s.target)
			}
			for p := range s.target {
				all[p] = struct{}{}
			}
		}
		for _, each := range topicsOf(specs) {
			wanted += int(each.partitions)
		}
		if len(all) != wanted {
			t.Fatalf("%d of %d partitions are assigned", len(all), wanted)
		}
	})
}

func TestShareMembersOutliveTheirCoordinatorButNotTheirSessions(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.shareBeat("one", 0, "b")
	two := r.shareBeat("two", 0, "b")
	r.compact()
	r.failOver()
	if again := r.shareBeat("two", two.MemberEpoch); again.ErrorCode != 0 || again.MemberEpoch != two.MemberEpoch || again.Assignment != nil {
		t.Fatalf("after a load the member got %+v", again)
	}

	r.pass(testSession / 2)
	r.shareBeat("two", two.MemberEpoch)
	r.pass(testSession / 2)
	r.wantGroup(typeShare, stateStable, 1)
	r.setTopics(map[string]int32{"b": 3})
	for range 2 { // the first response is lost
		if got := fmt.Sprint(r.shareBeat("two", two.MemberEpoch).Assignment.TopicPartitions[0].Partitions); got != "[0 1 2]" {
			t.Fatalf("the last member has %s", got)
		}
	}
	for i := range r.config.MaxShareSize - 1 {
		r.wantCode("a join", r.shareBeat(strconv.Itoa(i), 0, "b").ErrorCode, nil)
	}
	r.wantCode("one too many", r.shareBeat("late", 0, "b").ErrorCode, kerr.GroupMaxSizeReached)
}

func TestShareStateTakesWritesOnlyFromItsOwner(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.wantCode("a claim for no group", code(r.claim("a", 0, 1).Err), kerr.UnknownTopicOrPartition)
	r.shareBeat("one", 0, "a")
	r.wantCode("a claim for another topic", code(r.claim("b", 0, 1).Err), kerr.UnknownTopicOrPartition)
	old := r.claim("a", 0, 1)
	r.wantCode("a write", r.writeStart(old, 2, 20), nil)
	r.compact()
	r.failOver()
	r.wantCode("an overtaken write", r.writeStart(old, 1, 10), nil)
	next := r.claim("a", 0, 2)
	if next.Stored.Start != 20 {
		t.Fatalf("the next leader starts at %d", next.Stored.Start)
	}
	r.wantCode("the old leader's write", r.writeStart(old, 3, 30), kerr.FencedStateEpoch)
	r.wantCode("its claim", code(r.claim("a", 0, 1).Err), kerr.FencedLeaderEpoch)

	r.shareBeat("one", epochLeaving)
	r.wantCode("the deletion", code(r.deleteGroup(testGroup)), nil)
	r.failOver()
	if r.compact(); len(r.log) > 0 || len(r.groups) > 0 {
		t.Fatalf("%d records and %d groups are left", len(r.log), len(r.groups))
	}
	r.shareBeat("one", 0, "a")
	r.claim("a", 0, 2)
	r.wantCode("a write to the group's namesake", r.writeStart(next, 1, 40), kerr.FencedStateEpoch)
}

func TestShareOffsetsGoOnlyWithTheirTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.shareBeat("one", 0, "a", "b")
	r.writeStart(r.claim("a", 0, 0), 1, 7)
	r.writeStart(r.claim("b", 0, 0), 1, 8)
	r.setTopics(map[string]int32{"b": 2})
	r.pass(2 * testRetention)
	r.failOver()
	described := r.describeShareOffsets(kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: testGroup}, allowAll)
	if len(described) != 1 || described[0].Partitions[0].StartOffset != 8 || len(r.groups[testGroup].share.states) != 1 {
		t.Fatalf("the group has %+v", described)
	}
	r.setTopics(nil)
	r.pass(testRetention)
	if r.compact(); len(r.log) > 0 {
		t.Fatalf("%d records are left", len(r.log))
	}
}

package group

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/coord"
)

func TestEachPartitionOfACommitHasItsOwnOutcome(t *testing.T) {
	r := newRig(t)
	req := &kmsg.OffsetCommitRequest{Version: 10, Group: testGroup, Generation: -1, RetentionTimeMillis: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{TopicID: idOf("gone"), Partitions: []kmsg.OffsetCommitRequestTopicPartition{{}}},
		{TopicID: idOf("a"), Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: 6},
			{Partition: 1, Metadata: new("eleven byte")},
			{Partition: 0, Offset: 7, LeaderEpoch: 2, Metadata: new("note")},
		}},
	}}
	c := readCommit(req, r.catalog, allowAll)
	r.commit(c)
	resp := c.response(req)
	r.wantCode("unknown topic", resp.Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	for i, want := range []*kerr.Error{kerr.UnknownTopicOrPartition, kerr.OffsetMetadataTooLarge, nil} {
		r.wantCode("partition", resp.Topics[1].Partitions[i].ErrorCode, want)
	}
	r.failOver()
	all := r.fetchOffsets(kmsg.OffsetFetchRequestGroup{Group: testGroup, MemberEpoch: -1}, true, false).Topics
	if got := all[0].Partitions; len(all) != 1 || len(got) != 1 || got[0].Offset != 7 || got[0].LeaderEpoch != 2 || *got[0].Metadata != "note" {
		t.Fatalf("fetched %+v", all)
	}
}

func TestOffsetsInATransactionWaitForItsMarker(t *testing.T) {
	for _, failOver := range []bool{false, true} {
		r := newRig(t)
		end := func(producerID int64, commit bool) {
			r.offer(entry{producerID: producerID, marker: true, commit: commit})
			if failOver {
				r.failOver()
			}
		}
		r.commitAs("", -1, "a", 1)
		r.commitIn(8, "", -1, 2)
		r.commitIn(9, "", -1, 3)
		end(9, false)
		r.wantOffset("a", 1)
		r.wantCode("stable fetch", r.fetch("a", true).ErrorCode, kerr.UnstableOffsetCommit)
		end(8, true)
		r.wantCode("stable fetch", r.fetch("a", true).ErrorCode, nil)
		r.wantOffset("a", 2)

		r.commitIn(8, "", -1, 4)
		r.commitAs("", -1, "a", 5)
		end(8, true)
		r.wantOffset("a", 5) // the later record wins, whenever the marker comes

		r.commitIn(8, "", -1, 6)
		r.wantCode("delete", code(r.deleteGroup(testGroup)), nil)
		end(8, true)
		if len(r.groups)+len(r.inTransaction) != 0 {
			t.Fatalf("left over: %v, %v", r.groups, r.inTransaction)
		}
	}
}

func TestOffsetsExpireOnceUnused(t *testing.T) {
	r := newRig(t)
	r.own.ConsumerSessionTimeout = 10 * testRetention
	member := r.consumerClient("")
	member.beat()
	r.commitAs(member.id, member.epoch, "a", 1)
	r.commitAs(member.id, member.epoch, "b", 2)
	r.pass(2 * testRetention)
	r.wantOffset("a", 1)
	r.wantOffset("b", -1) // nobody subscribes to it

	member.epoch = epochLeaving
	member.send()
	r.pass(testRetention - time.Hour)
	r.wantOffset("a", 1)
	r.pass(time.Hour)
	r.compact()
	if len(r.groups) != 0 || len(r.log) != 0 {
		t.Fatalf("left over: %d groups, %d records", len(r.groups), len(r.log))
	}
}

func TestAnOffsetDoesNotApplyToALaterTopicOfTheSameName(t *testing.T) {
	r := newRig(t)
	r.commitAs("", -1, "a", 100)
	r.catalog = newCatalog([]topic{{"a", idOf("new"), 1}})
	r.failOver()
	r.wantOffset("a", -1)
	r.pass(time.Hour)
	if len(r.groups) != 0 {
		t.Fatal("the offset was kept")
	}
}

func TestAnOffsetWithItsOwnRetentionKeepsItAndItsTopic(t *testing.T) {
	for name, commit := range map[string]func(*rig){
		"committed": func(r *rig) {
			c := r.commitRequest("", -1, "a", 100)
			c.retention = (3 * testRetention).Milliseconds()
			r.commit(c)
		},
		"stored in version 1": func(r *rig) {
			now := r.now().UnixMilli()
			value := kmsg.OffsetCommitValue{Version: 1, Offset: 100, CommitTimestamp: now, ExpireTimestamp: now + (3 * testRetention).Milliseconds()}
			r.offer(entry{producerID: coord.NoProducer, Record: coord.Record{Key: encodeOffsetKey(testGroup, offsetKey{"a", 0}), Value: value.AppendTo(nil)}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, remade := range []bool{false, true} {
				r := newRig(t)
				commit(r)
				r.pass(time.Hour)
				r.failOver()
				r.pass(2 * testRetention)
				r.wantOffset("a", 100)
				if remade {
					r.catalog = newCatalog([]topic{{"a", idOf("new"), 1}})
				} else {
					r.pass(testRetention)
				}
				r.wantOffset("a", -1)
			}
		})
	}
}

func TestOffsetsInUseCannotBeDeleted(t *testing.T) {
	r := newRig(t)
	member := r.classicClient("")
	r.rebalance(member)
	req := &kmsg.OffsetDeleteRequest{Group: testGroup}
	for _, name := range []string{"a", "b"} {
		r.commitAs(member.id, member.generation, name, 1)
		req.Topics = append(req.Topics, kmsg.OffsetDeleteRequestTopic{Topic: name, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)})
	}
	r.wantCode("subscribed", r.deleteOffsets(req, allowAll).Topics[0].Partitions[0].ErrorCode, kerr.GroupSubscribedToTopic)
	r.failOver()
	r.wantOffset("a", 1)
	r.wantOffset("b", -1)
}

func TestARecordFromTheFutureStopsTheLoad(t *testing.T) {
	r := newRig(t)
	for _, record := range []coord.Record{
		{Key: []byte{0, 99, 0, 1, 'g'}, Value: []byte{0, 0}},
		{Key: encodeOffsetKey("g", offsetKey{"a", 0}), Value: []byte{0, offsetVersion + 1}},
	} {
		if err := r.Replay(coord.NoProducer, record); err == nil || !strings.Contains(err.Error(), "release") {
			t.Errorf("replaying %v: %v", record, err)
		}
	}
}

func FuzzReplay(f *testing.F) {
	r := newRig(f)
	r.rebalance(r.classicClient("pod-0"))
	r.commitIn(9, "", -1, 1)
	r.consumerClient("").beat()
	r.flush()
	for _, e := range r.log {
		f.Add(e.Key, e.Value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		r := newRig(t)
		if r.Replay(coord.NoProducer, coord.Record{Key: key, Value: value}) == nil {
			r.Start()
			r.pass(2 * time.Hour)
		}
	})
}

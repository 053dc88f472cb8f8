//go:build chaos && linux

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// stores returns a sidecar of each store.
func (s *system) stores() []*sidecar { return s.sidecars[:2] }

func (s *system) export(own *sidecar, filter ...string) (records []dlq.Record) {
	for _, line := range own.DLQ(append([]string{"export"}, filter...)...).Lines() {
		var record dlq.Record
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			s.t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

// hope is [harness.Retry] for a wait after whose failure the history is still worth checking.
func (s *system) hope(what string, try func() error) {
	err := try()
	for deadline := time.Now().Add(harness.Patience); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(200 * time.Millisecond)
	}
	if err != nil {
		s.t.Errorf("gave up waiting for %s: %v", what, err)
	}
}

// finish stops the producers, empties the stores, and stops the consumers once they have had everything.
func (l *load) finish() {
	l.producers.stop()
	l.reporting.Lock()
	for _, own := range l.stores() {
		l.hope("the store of "+own.Name+" to keep only invalid records", func() error {
			harness.Weir(l.t, "dlq", "replay", "--all", "--yes", "--admin", own.Admin)
			for _, record := range l.export(own, "--state", "dead,outbox,delayed") {
				if record.Reason != "invalid" {
					return fmt.Errorf("%s is pending: %+v", text(record.Value), record.Details)
				}
			}
			return nil
		})
	}
	l.catchUp()
	l.actor("closer").closePartitions()
	l.hope("the groups to have every record", l.unread.check)
	l.consumers.stop()
	for group, topics := range subscriptions {
		for _, topic := range topics {
			for partition := range l.partitions(topic) {
				l.history.Add(history.Event{Kind: history.Finished, Group: group, Topic: topic, Partition: partition})
			}
		}
	}
}

func (s *system) catchUp() {
	for side, mirror := range s.mirrors {
		s.awaitTransactions(side)
		mirror.CatchUp()
	}
}

// closePartitions writes a last record to each, for the groups to reach.
func (a *actor) closePartitions() {
	var records []*kgo.Record
	for _, topic := range topics {
		for partition := range a.partitions(topic) {
			if topic == keyedTopic {
				continue
			}
			r := a.record(history.Event{Topic: topic, Partition: partition})
			for group, subscribed := range subscriptions {
				if slices.Contains(subscribed, topic) {
					a.unread.add(group, text(r.Value))
				}
			}
			if topic == typedTopic {
				frame(r, a.register(), 0)
			}
			records = append(records, r)
		}
	}
	a.sender(harness.FranzIdempotent, 2, harness.ProducerOptions{})(records...)
}

func (s *system) awaitTransactions(side int) {
	admin := harness.NewAdmin(s.t, s.asAdmin(side))
	harness.Retry(s.t, "every transaction to end", func() error {
		stable, errStable := admin.ListCommittedOffsets(harness.Context(s.t), txnTopic)
		ends, err := admin.ListEndOffsets(harness.Context(s.t), txnTopic)
		err = cmp.Or(err, errStable, ends.Error(), stable.Error())
		ends.Each(func(end kadm.ListedOffset) {
			if at, _ := stable.Lookup(txnTopic, end.Partition); at.Offset != end.Offset {
				err = fmt.Errorf("partition %d is stable up to %d of %d", end.Partition, at.Offset, end.Offset)
			}
		})
		return err
	})
}

// recordEnd adds what the topics, the stores and the groups hold now.
func (s *system) recordEnd() {
	note := func(kind history.Kind, records []dlq.Record) {
		for _, r := range records {
			s.history.Add(history.Event{Kind: kind, Topic: cmp.Or(r.SentTo, r.Topic), Partition: r.Partition, Value: text(r.Value)})
		}
	}
	for _, own := range s.stores() {
		note(history.Stored, s.export(own))
		note(history.Buried, s.export(own, "--state", "replayed", "--reason", "in_doubt")) // a switch has made them late
	}
	s.catchUp()
	for side := range s.clusters {
		for _, topic := range topics {
			s.recordLog(side, topic)
		}
	}
	admin := harness.NewAdmin(s.t, s.asAdmin(primary))
	committed, err := admin.FetchOffsets(harness.Context(s.t), franzGroup)
	if err = cmp.Or(err, committed.Error()); err != nil {
		s.t.Fatal(err)
	}
	for _, topic := range subscriptions[franzGroup] {
		for partition := range s.partitions(topic) {
			at, _ := committed.Lookup(topic, partition)
			s.history.Add(history.Event{Kind: history.Resting, Group: franzGroup, Topic: topic, Partition: partition, Offset: at.At})
		}
	}
}

// recordLog reads a topic up to its last stable offsets, and holds one fetch at a time.
func (s *system) recordLog(side int, topic string) {
	admin := harness.NewAdmin(s.t, s.asAdmin(side))
	defer admin.Close()
	var starts, ends kadm.ListedOffsets
	harness.Retry(s.t, "the offsets of "+topic, func() (err error) {
		if starts, err = admin.ListStartOffsets(harness.Context(s.t), topic); err == nil {
			ends, err = admin.ListCommittedOffsets(harness.Context(s.t), topic)
		}
		return cmp.Or(err, starts.Error(), ends.Error())
	})
	unread := map[int32]bool{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > starts[topic][end.Partition].Offset {
			unread[end.Partition] = true
		}
	})
	// Markers are kept so that the last offset is seen even where it is one.
	client := harness.NewClient(s.t, s.asAdmin(side), kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(1<<20), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	for len(unread) > 0 {
		ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
		fetches := client.PollFetches(ctx)
		cancel()
		if err := fetches.Err(); err != nil {
			s.t.Fatalf("reading %s, with %d partitions to go: %v", topic, len(unread), err)
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				s.history.Add(history.Event{
					Kind: history.Logged, Cluster: sideNames[side], Topic: topic, Partition: r.Partition, Offset: r.Offset, Value: text(r.Value), Copy: harness.IsCopy(r),
				})
			}
			if r.Offset >= ends[topic][r.Partition].Offset-1 {
				delete(unread, r.Partition)
			}
		}
	}
}

//go:build chaos && linux

package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/harness"
	"github.com/weirmq/weir/test/history"
)

// replay sends every dead letter back. In mid-fault that may fail; at the end it must not.
func (s *system) replay(final bool) {
	for _, sidecar := range s.sidecars[:2] { // the third shares the second's store
		args := []string{"dlq", "replay", "--all", "--yes", "--admin", sidecar.Admin}
		if !final {
			harness.StartWeir(s.t, args...)
			continue
		}
		harness.Retry(s.t, "the replay of "+sidecar.Name, func() error {
			harness.Weir(s.t, args...)
			for _, record := range s.pending(sidecar) {
				if !record.InDoubt {
					return fmt.Errorf("%s is still pending: %s", record.Value, record.Error)
				}
			}
			return nil
		})
	}
}

type pendingRecord struct {
	Topic, Value, Error string
	Partition           int32
	InDoubt             bool `json:"in_doubt"`
}

func (s *system) pending(sidecar *harness.Sidecar) (records []pendingRecord) {
	for _, line := range sidecar.DLQ("export").Lines() {
		var record pendingRecord
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			s.t.Fatal(err)
		}
		records = append(records, record)
	}
	return records
}

// recordEnd adds what the topics, the stores and the groups hold now.
func (s *system) recordEnd() {
	for _, sidecar := range s.sidecars[:2] {
		for _, record := range s.pending(sidecar) {
			s.history.Add(history.Event{Kind: history.Stored, Topic: record.Topic, Partition: record.Partition, Value: record.Value})
		}
	}
	admin := harness.NewAdmin(s.t, s)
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
	for _, topic := range topics {
		s.recordLog(admin, topic)
	}
	committed, err := admin.FetchOffsets(harness.Context(s.t), franzGroup)
	if err = cmp.Or(err, committed.Error()); err != nil {
		s.t.Fatal(err)
	}
	for _, topic := range topics {
		for partition := range s.partitions(topic) {
			at, _ := committed.Lookup(topic, partition)
			s.history.Add(history.Event{Kind: history.Resting, Group: franzGroup, Topic: topic, Partition: partition, Offset: at.At})
		}
	}
}

// recordLog reads a topic up to its last stable offsets, and holds one fetch at a time.
func (s *system) recordLog(admin *kadm.Client, topic string) {
	var ends kadm.ListedOffsets
	harness.Retry(s.t, "the offsets of "+topic, func() (err error) {
		ends, err = admin.ListCommittedOffsets(harness.Context(s.t), topic)
		return cmp.Or(err, ends.Error())
	})
	unread := map[int32]bool{}
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unread[end.Partition] = true
		}
	})
	// Markers are kept so that the last offset is seen even where it is one.
	client := harness.NewClient(s.t, s, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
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
				s.history.Add(history.Event{Kind: history.Logged, Topic: topic, Partition: r.Partition, Offset: r.Offset, Value: string(r.Value)})
			}
			if r.Offset >= ends[topic][r.Partition].Offset-1 {
				delete(unread, r.Partition)
			}
		}
	}
}

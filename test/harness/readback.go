package harness

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/test/history"
)

// ReadTopic returns all that a topic holds now, by partition and offset.
func ReadTopic(t testing.TB, from Endpoint, topic string) []*kgo.Record {
	t.Helper()
	return readTopic(t, from, topic, false)
}

// ReadCommitted is [ReadTopic] up to the last stable offset, without aborted records.
func ReadCommitted(t testing.TB, from Endpoint, topic string) []*kgo.Record {
	t.Helper()
	return readTopic(t, from, topic, true)
}

// WaitRecords waits until a topic holds at least n records, and returns all of them.
func WaitRecords(t testing.TB, from Endpoint, topic string, n int) []*kgo.Record {
	t.Helper()
	var records []*kgo.Record
	Retry(t, fmt.Sprintf("%d records in %s", n, topic), func() error {
		if records = ReadTopic(t, from, topic); len(records) < n {
			return fmt.Errorf("it holds %d", len(records))
		}
		return nil
	})
	return records
}

func readTopic(t testing.TB, from Endpoint, topic string, committed bool) []*kgo.Record {
	t.Helper()
	// Markers are kept so that the last offset is seen even where it is one.
	options := []kgo.Opt{kgo.KeepControlRecords()}
	if committed {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	client := NewClient(t, from, options...)
	defer client.Close()
	admin, ctx := kadm.NewClient(client), Context(t)
	listEnds := admin.ListEndOffsets
	if committed {
		listEnds = admin.ListCommittedOffsets
	}

	var starts, ends map[int32]kadm.ListedOffset
	Retry(t, "the offsets of "+topic, func() (err error) {
		if starts, err = offsets(ctx, admin.ListStartOffsets, topic); err == nil {
			ends, err = offsets(ctx, listEnds, topic)
		}
		return err
	})
	unread := map[int32]kgo.Offset{}
	for partition, end := range ends {
		if start := starts[partition].Offset; start < end.Offset {
			unread[partition] = kgo.NewOffset().At(start)
		}
	}
	client.AddConsumePartitions(map[string]map[int32]kgo.Offset{topic: unread})

	var records []*kgo.Record
	for finished := map[int32]bool{}; len(finished) < len(unread); {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("reading %s, after %d records: %v", topic, len(records), err)
		}
		for record := range fetches.RecordsAll() {
			end := ends[record.Partition].Offset
			if record.Offset < end && !record.Attrs.IsControl() {
				records = append(records, record)
			}
			if record.Offset >= end-1 {
				finished[record.Partition] = true
			}
		}
	}
	slices.SortStableFunc(records, func(a, b *kgo.Record) int { return cmp.Compare(a.Partition, b.Partition) })
	return records
}

// Numbered returns n distinct values: prefix-0, prefix-1 and so on.
func Numbered(prefix string, n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return values
}

// Values returns the records' values as text.
func Values(records []*kgo.Record) []string {
	values := make([]string, len(records))
	for i, record := range records {
		values[i] = string(record.Value)
	}
	return values
}

// CheckOnce demands that records hold each of the distinct values in want once, and nothing else.
func CheckOnce(t testing.TB, records []*kgo.Record, want []string) {
	t.Helper()
	reportBreaches(t, slices.DeleteFunc(audit(records, want), func(b history.Breach) bool { return b.Flaw == history.Reordered }))
}

// CheckInOrder is [CheckOnce], and demands that each partition keeps want's order.
func CheckInOrder(t testing.TB, records []*kgo.Record, want []string) {
	t.Helper()
	reportBreaches(t, audit(records, want))
}

// audit judges a history in which one producer had want acknowledged, and the log holds records in their order.
func audit(records []*kgo.Record, want []string) []history.Breach {
	var events []history.Event
	found := make(map[string]history.Event, len(records))
	for i, record := range records {
		logged := history.Event{Kind: history.Logged, Partition: record.Partition, Offset: int64(i), Value: string(record.Value)}
		events, found[logged.Value] = append(events, logged), cmp.Or(found[logged.Value], logged)
	}
	for i, value := range want {
		send := cmp.Or(found[value], history.Event{Offset: int64(len(records) + i), Value: value})
		ack := send
		send.Kind, ack.Kind = history.Send, history.Ack
		events = append(events, send, ack)
	}
	return history.Check(events)
}

func reportBreaches(t testing.TB, breaches []history.Breach) {
	t.Helper()
	values := map[history.Flaw][]string{}
	for _, b := range breaches {
		values[b.Flaw] = append(values[b.Flaw], b.Event.Value)
	}
	for flaw, all := range values {
		t.Errorf("%s: %d times, starting with %.40q", flaw, len(all), all[:min(len(all), 8)])
	}
}

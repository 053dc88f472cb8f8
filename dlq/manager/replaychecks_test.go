package manager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

func TestPartitionerIsToldOnlyBeyondChance(t *testing.T) {
	t.Parallel()
	sample := func(partitions, keys int, place func(key []byte, n int) int) *keySample {
		found := map[string][]int{}
		for n := range keys {
			key := fmt.Sprint("customer-", n)
			found[key] = []int{place([]byte(key), n)}
		}
		return newKeySample(partitions, found)
	}
	murmur2, random := partitioners["murmur2"], rand.New(rand.NewPCG(1, 2))
	under := func(partitions int) func([]byte, int) int {
		return func(key []byte, _ int) int { return murmur2(key, partitions) }
	}
	for name, c := range map[string]struct {
		sample *keySample
		told   bool
	}{
		"seven keys":           {sample(3, 7, under(3)), true},
		"six keys":             {sample(3, 6, under(3)), false},
		"before it grew":       {sample(12, 40, under(4)), true},
		"before and after":     {sample(12, 40, func(key []byte, n int) int { return murmur2(key, 4+8*(n%2)) }), true},
		"all on one partition": {sample(3, 500, under(1)), false},
		"at random":            {sample(3, 500, func([]byte, int) int { return random.IntN(3) }), false},
		"one key astray":       {sample(3, 500, func(key []byte, n int) int { return (murmur2(key, 3) + n/499) % 3 }), false},
	} {
		key := []byte("another")
		partition, told := c.sample.hashed(key)
		if told != c.told || told && int(partition) != murmur2(key, c.sample.partitions) {
			t.Errorf("%s: got partition %d, told %v", name, partition, told)
		}
	}
}

func TestKeyWithoutAValueMayHaveLostATombstone(t *testing.T) {
	t.Parallel()
	now, topic := time.Now(), TopicFacts{TopicSettings: ParseTopicSettings(map[string]string{"cleanup.policy": "compact"})}
	record := wire.Record{Key: []byte("a"), Value: []byte("50")}
	batchAt := func(offset int64) wire.Batch {
		b := wire.NewBatch(wire.CodecNone, []wire.Record{record})
		b.SetBaseOffset(offset)
		return b
	}
	// The record was stored when the log ended at 5.
	for name, c := range map[string]struct {
		age        time.Duration
		start      int64
		offsets    []int64
		olderValue bool
		want       finding
	}{
		"nothing removed since":     {age: 48 * time.Hour, offsets: []int64{4, 5, 6}},
		"compacted since":           {age: 48 * time.Hour, offsets: []int64{4, 7}, want: valueMayBeGone},
		"too soon for a tombstone":  {age: time.Hour, offsets: []int64{4, 7}},
		"its older value is there":  {age: 48 * time.Hour, offsets: []int64{4, 7}, olderValue: true},
		"deleted past its position": {age: time.Hour, start: 6, offsets: []int64{6}, want: valueMayBeGone},
	} {
		keyed := newKeyedRecord(&store.Meta{Time: now.Add(-c.age)}, 0, &record, store.Partition{})
		keyed.end = 5
		log := newKeyLog(nil, store.Partition{}, topic)
		log.follow(&keyed, now)
		log.start, log.reader.next = c.start, c.start
		for _, offset := range c.offsets {
			log.reader.pass(batchAt(offset))
		}
		if c.olderValue {
			log.see(batchAt(4), 4, &wire.Record{Key: record.Key, Value: []byte("100")})
		}
		if got := log.compare(&keyed, now); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// keyedLog is a compacted topic with one partition. Each of its records is a letter for the key, and then the value.
type keyedLog struct {
	Cluster
	records []string
}

func (keyedLog) Topic(context.Context, string) (TopicFacts, error) {
	return TopicFacts{Partitions: 1, TopicSettings: ParseTopicSettings(map[string]string{"cleanup.policy": "compact"})}, nil
}

func (l keyedLog) ListOffset(_ context.Context, _ store.Partition, timestamp int64) (int64, error) {
	if timestamp == latestOffset {
		return int64(len(l.records)), nil
	}
	return 0, nil
}

func (l keyedLog) Fetch(_ context.Context, _ store.Partition, offset int64, _ bool) (*kmsg.FetchResponseTopicPartition, error) {
	b := keyedBatch(l.records[offset])
	b.SetBaseOffset(offset)
	return &kmsg.FetchResponseTopicPartition{RecordBatches: b}, nil
}

func keyedBatch(record string) wire.Batch {
	return wire.NewBatch(wire.CodecNone, []wire.Record{{Key: []byte(record[:1]), Value: []byte(record[1:])}})
}

// A consumer failed on a50 at offset 2. A mirror's log has other offsets, and so has a topic that was made again.
func TestConsumersOffsetCountsOnlyInTheLogThatHasItsRecord(t *testing.T) {
	for log, want := range map[string]string{
		"a100 b1 a50 b2": "1 done, 0 left",
		"a100 b1 a50 a0": "0 done, 1 left",
		"a50 a0":         "0 done, 1 left",
		"a50 a0 b1 b2":   "0 done, 1 left",
	} {
		t.Run(log, func(t *testing.T) {
			f := newFixture(t, 0)
			f.guard = NewReplayGuard(f.store, keyedLog{f, strings.Fields(log)})
			poison := deadLetter(clicks, "")
			poison.Batch, poison.Consumed = keyedBatch("a50"), &store.Consumed{Group: "ledger", Offset: 2}
			poison.Bytes = int32(len(poison.Batch))
			f.add(poison)
			f.expect("the replay", tally(f.replay("", dlq.ReplayOptions{ToSource: true})), want)
		})
	}
}

func TestWhatReplaysAndImportsKeepExpires(t *testing.T) {
	f := newFixture(t, 0)
	kept, gone := deadLetter(orders, "kept"), deadLetter(orders, "gone")
	tx := store.Tx{Add: []store.Entry{kept}}
	for _, e := range []store.Entry{kept, gone} {
		note, err := store.NewNote(logPositionPrefix+e.ID.String(), logPosition{End: 5})
		f.must(err)
		tx.Notes = append(tx.Notes, note)
	}
	replayedLedger.record(&tx, gone.AppendRuns(nil, gone.Records))
	f.must(f.store.Commit(t.Context(), &tx))
	f.importText(`{"topic":"orders","partition":0,"value":"unnamed"}`)
	notesAfter := func(days int) string {
		f.must(f.expireReplayState(t.Context(), time.Now().AddDate(0, 0, days)))
		var counts []int
		for _, prefix := range []string{logPositionPrefix, replayedLedger.prefix, importedFilePrefix} {
			notes, err := f.store.Notes(t.Context(), prefix, "", 9)
			f.must(err)
			counts = append(counts, len(notes))
		}
		return fmt.Sprint(counts)
	}
	f.expect("after 89 days", notesAfter(89), "[1 1 1]")
	f.expect("after 91 days", notesAfter(91), "[1 0 0]")
}

// threePartitions remembers every topic with fewer partitions than the fixture's cluster has now.
type threePartitions struct{ Cluster }

func (threePartitions) Remembered(string) (TopicFacts, bool) { return TopicFacts{Partitions: 3}, true }

// Each partition commits by itself, so a topic's first dead letters need not reach the store in the order of their IDs.
func TestPartitionCountCoversADeadLetterThatWasCommittedLate(t *testing.T) {
	f := newFixture(t, 0)
	guard := NewReplayGuard(f.store, threePartitions{f})
	older, newer := deadLetter(store.Partition{Topic: "orders"}, "older"), deadLetter(store.Partition{Topic: "orders", Index: 1}, "newer")
	for _, e := range []store.Entry{newer, older} {
		f.must(guard.Commit(t.Context(), f.store.Commit, &store.Tx{Add: []store.Entry{e}}, KnownEnd{Partition: e.Partition}))
	}
	f.expect("a replay to the grown topic, whose partitioner is unknown", tally(f.replay("", dlq.ReplayOptions{})), "0 done, 2 left")
}

// deletedTopics is a cluster that works, and has no topic whose name begins with "deleted".
type deletedTopics struct{ Cluster }

func (c deletedTopics) Topic(ctx context.Context, name string) (TopicFacts, error) {
	if strings.HasPrefix(name, "deleted") {
		return TopicFacts{}, kerr.UnknownTopicOrPartition
	}
	topic, err := c.Cluster.Topic(ctx, name)
	return topic, cmp.Or(err, ctx.Err())
}

func TestDeletedTopicsDoNotHoldUpAReplay(t *testing.T) {
	f := newFixture(t, 0)
	f.guard = NewReplayGuard(f.store, deletedTopics{f})
	for i := range 100 {
		f.add(deadLetter(store.Partition{Topic: fmt.Sprint("deleted-", i)}, "stays"))
	}
	f.add(deadLetter(orders, "goes"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	result, err := f.Replay(ctx, dlq.Filter{}, dlq.ReplayOptions{Timeout: time.Hour}, nil)
	f.must(err)
	f.expect("the replay", tally(result), "1 done, 100 left")
}

func TestEveryPartitionerThatCanBeNamedHasAHash(t *testing.T) {
	t.Parallel()
	if have := append(slices.Sorted(maps.Keys(partitioners)), dlq.StoredPartitioner); !slices.Equal(have, dlq.Partitioners()) {
		t.Errorf("there are %v, and the options offer %v", have, dlq.Partitioners())
	}
}

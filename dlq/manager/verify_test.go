package manager

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// givenLog is a partition in a state that a sound broker cannot be brought to on demand. Each word is a
// batch of one record: its value, and then its producer's ID. "-" is an offset without a record.
type givenLog struct {
	Cluster
	facts TopicFacts
	start int64
	words []string
}

func (l givenLog) Topic(context.Context, string) (TopicFacts, error) { return l.facts, nil }

func (l givenLog) ListOffset(_ context.Context, _ store.Partition, timestamp int64) (int64, error) {
	if timestamp == latestOffset {
		return int64(len(l.words)), nil
	}
	return l.start, nil
}

func (l givenLog) Fetch(_ context.Context, _ store.Partition, offset int64, _ bool) (*kmsg.FetchResponseTopicPartition, error) {
	for l.words[offset] == "-" {
		offset++
	}
	b := wire.NewBatch(wire.CodecNone, []wire.Record{{Value: []byte(l.words[offset][:1])}})
	b.Stamp(int64(l.words[offset][1]-'0'), 0, 0)
	b.SetBaseOffset(offset)
	return &kmsg.FetchResponseTopicPartition{RecordBatches: b}, nil
}

// deliver leaves the receipt of a batch that holds one record.
func (f *fixture) deliver(m *store.Meta, producer, offset int64, at time.Time) {
	d := store.Delivery{
		Receipt:  store.Receipt{Partition: clicks, Offset: offset, Time: at},
		Identity: store.Identity{Scope: store.Scope{ClusterID: "one", TopicID: [16]byte{1}}, Producer: store.Producer{ID: producer}, Records: 1},
	}
	d.Add(m, 1)
	note := store.NewReceiptNote(at, store.Ref{ID: store.NewEntryID(at)})
	note.AddDelivery(&d)
	f.must(f.store.Commit(f.Context(), &store.Tx{Notes: []store.Note{note}}))
}

func TestVerifyTakesNoPurgedNeighbourForARecord(t *testing.T) {
	t.Parallel()
	d := store.Delivery{Receipt: store.Receipt{Offset: -1}, Identity: store.Identity{Producer: store.Producer{ID: 1}, Records: 2}}
	d.Add(&store.Meta{}, 1)
	check := logCheck{cluster: givenLog{words: []string{"x1"}}, records: []expected{{batch: &d}}}
	if err := check.read(t.Context()); err != nil || check.records[0].result != dlq.FoundUnknown {
		t.Errorf("got %+v, %v", check.records[0], err)
	}
}

func TestVerifyTellsWhatTheLogShows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		log       string
		start     int64
		offset    int64 // in the receipt of producer 1's record
		compacted bool
		cluster   string
		topicID   byte
		second    string // producer 2's record at offset 2 has a receipt, as the "same" record or an "other"
		want      string
	}{
		"there":                       {log: "x9 a1 y9", offset: 1, want: "once[1]"},
		"written in doubt before":     {log: "a9 a1", offset: 1, want: "doubled[1 0]"},
		"doubled by the broker":       {log: "x9 a1 a1", offset: 1, want: "doubled[1 2]"},
		"delivered twice":             {log: "x9 a1 a2", offset: 1, second: "same", want: "doubled[1 2]"},
		"equal to another record":     {log: "x9 a1 a2", offset: 1, second: "other", want: "once[1]"},
		"truncated":                   {log: "x9", offset: 1, want: "missing[]"},
		"truncated and written again": {log: "x9 a9", offset: 1, want: "missing[]"},
		"past retention":              {log: "- - y9", start: 2, offset: 1, want: "removed[]"},
		"compacted away":              {log: "x9 - y9", offset: 1, compacted: true, want: "removed[]"},
		"a gap without a reason":      {log: "x9 - y9", offset: 1, want: "unknown[]"},
		"no offset, there":            {log: "x9 y9 a1", offset: -1, want: "once[2]"},
		"no offset, absent":           {log: "x9 y9", offset: -1, want: "missing[]"},
		"no offset, perhaps removed":  {log: "- y9", start: 1, offset: -1, want: "unknown[]"},
		"another cluster":             {log: "x9 y9", offset: 1, cluster: "two", want: "unknown[]"},
		"the topic was made again":    {log: "x9 y9", offset: 1, topicID: 1, want: "removed[]"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 0)
			facts := TopicFacts{Scope: store.Scope{ClusterID: "one" + c.cluster, TopicID: [16]byte{1, c.topicID}}, Partitions: 1}
			facts.Compacted = c.compacted
			f.guard = NewReplayGuard(f.store, givenLog{facts: facts, start: c.start, words: strings.Fields(c.log)})
			records := map[string]store.Entry{"same": deadLetter(clicks, "a"), "other": deadLetter(clicks, "a")}
			f.deliver(new(records["same"].Meta), 1, c.offset, time.Now())
			if c.second != "" {
				f.deliver(new(records[c.second].Meta), 2, 2, time.Now())
			}
			var got string
			_, err := f.Verify(t.Context(), f.filter("id="+records["same"].ID.String()+"-0"), func(found dlq.Finding) error {
				got += fmt.Sprint(found.Result, found.Offsets)
				return nil
			})
			f.must(err)
			f.expect("finding", got, c.want)
		})
	}
}

func TestReceiptsGiveWayToAgeSizeAndCustody(t *testing.T) {
	const limit = 256 << 10
	f := newFixture(t, limit)
	now := time.Now()
	kept := func() (count, bytes int) {
		f.must(f.expireReceipts(t.Context(), now.Add(time.Second)))
		notes, err := f.store.Notes(t.Context(), store.ReceiptPrefix, "", 1000)
		f.must(err)
		for _, note := range notes {
			bytes += len(note.Key) + len(note.Body) + noteOverhead
		}
		return len(notes), bytes
	}
	record := deadLetter(clicks, "a")
	f.deliver(&record.Meta, 1, 0, now.Add(-receiptRetention-time.Hour))
	f.deliver(&record.Meta, 1, 0, now.Add(-receiptRetention+48*time.Hour))
	if count, _ := kept(); count != 1 {
		t.Errorf("%d receipts are kept of an old and a younger one", count)
	}
	for range 2 {
		for range 15 {
			f.deliver(&record.Meta, 1, 0, now)
		}
		kept()
	}
	if _, bytes := kept(); bytes > limit/receiptShare || bytes < limit/receiptShare*3/4 {
		t.Errorf("receipts take %d bytes", bytes)
	}
	f.add(deadLetter(clicks, strings.Repeat("x", limit-500)))
	if count, _ := kept(); count != 0 {
		t.Errorf("a full store keeps %d receipts", count)
	}
	result, err := f.Verify(t.Context(), dlq.Filter{}, nil)
	if err != nil || len(result.Warnings) != 1 {
		t.Errorf("verify does not say that receipts are gone: %+v, %v", result, err)
	}
}

func TestAuditLogNamesAllRecordsOfALargeChange(t *testing.T) {
	f := newFixture(t, 0)
	var want strings.Builder
	entries := make([]store.Entry, stepEntries+1)
	for i := range entries {
		entries[i] = deadLetter(orders, "a", "b")
		fmt.Fprintf(&want, "%[1]s-0\n%[1]s-1\n", entries[i].ID)
	}
	f.add(entries...)
	_, err := f.Purge(t.Context(), dlq.Filter{All: true}, dlq.PurgeOptions{}, nil)
	f.must(err)
	log, err := f.Audit(t.Context(), time.Time{}, 1)
	f.must(err)
	var got strings.Builder
	f.must(f.AuditedRecords(t.Context(), log[0].ID, &got))
	if got.String() != want.String() || len(log[0].Records) != dlq.MaxAuditedRecords || !log[0].MoreRecords {
		t.Errorf("the log lists %d records, and names %d", len(log[0].Records), strings.Count(got.String(), "\n"))
	}
	f.must(f.expireAuditedRecords(t.Context(), time.Now().Add(auditRetention+time.Hour)))
	if notes, _ := f.store.Notes(t.Context(), auditedPrefix, "", 1); len(notes) > 0 {
		t.Error("the names outlast the log")
	}
}

func TestARepeatedLookIsAuditedOnceForEachCaller(t *testing.T) {
	f := newFixture(t, 0)
	f.add(deadLetter(orders, "a", "b"))
	for _, look := range []struct {
		user  string
		limit int
	}{{"first", 1}, {"first", 1}, {"second", 1}, {"first", 2}} {
		_, err := f.List(WithActor(t.Context(), Actor{User: look.user}), dlq.Filter{}, dlq.RecordID{}, look.limit)
		f.must(err)
	}
	log, err := f.Audit(t.Context(), time.Time{}, 9)
	f.must(err)
	var got []string
	for _, entry := range log {
		got = append(got, fmt.Sprint(entry.User, len(entry.Records)))
	}
	f.expect("looks", strings.Join(got, " "), "first2 second1 first1")
}

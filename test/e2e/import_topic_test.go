package e2e

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

// failedWith makes a record with a header of its own, followed by names and values under a prefix.
func failedWith(topic, value, prefix string, pairs ...string) *kgo.Record {
	r := &kgo.Record{Topic: topic, Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t")}}}
	for pair := range slices.Chunk(pairs, 2) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: prefix + pair[0], Value: []byte(pair[1])})
	}
	return r
}

func TestImportOfADeadLetterTopic(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	source, letters := harness.CreateTopic(t, cluster, 2), harness.CreateTopic(t, cluster, 2)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Policies: map[string]string{}})
	original := failedWith(source, "share", "")
	original.Partition = 1
	produceRecords(t, cluster, original)

	written := time.Now().Add(-time.Minute).UnixMilli()
	int32Of := func(n uint32) string { return string(binary.BigEndian.AppendUint32(nil, n)) }
	int64Of := func(n int64) string { return string(binary.BigEndian.AppendUint64(nil, uint64(n))) }
	share := func(offset string) *kgo.Record {
		r := failedWith(letters, "", "__dlq.errors.", "topic", source, "partition", "1", "offset", offset, "group", "workers", "delivery.count", "5", "message", "rejected")
		r.Value, r.Headers, r.Partition = nil, r.Headers[1:], 1
		return r
	}
	produceRecords(t, cluster,
		failedWith(letters, "spring", "kafka_dlt-", "exception-fqcn", "a.Boom", "exception-message", "no rate", "exception-stacktrace", "at a.B",
			"original-topic", source, "original-partition", int32Of(1), "original-offset", int64Of(300), "original-timestamp", int64Of(written),
			"original-consumer-group", "ledger", "original-topic", "a-retry-topic", "original-partition", int32Of(0), "original-offset", int64Of(2)),
		failedWith(letters, "retryable", "kafka_", "original-topic", source, "original-partition", int32Of(1), "original-offset", int64Of(6), "exception-message", "late"),
		failedWith(letters, "connect", "__connect.errors.", "topic", source, "partition", "1", "offset", "7", "exception.class.name", "DataException", "exception.message", "bad"),
		failedWith(letters, "streams", "__streams.errors.", "exception", "NPE", "topic", source, "partition", "1", "offset", "8"),
		failedWith(letters, "bare", "__streams.errors.", "topic", "", "partition", "-1"),
		share("0"), share("99"),
	)
	run := func(want string, flags ...string) {
		t.Helper()
		if r := sidecar.DLQ(append([]string{"import", "--from-topic", letters}, flags...)...); !strings.Contains(r.Stdout, want) {
			t.Fatalf("the import gave %+v, want %q", r, want)
		}
	}
	run(`{"added":6,"without_origin":1,"gone":1}`, "--dry-run", "--json")
	run("6 added")
	run(" 0 added")

	var got []string
	for _, r := range exportedRecords(t, sidecar, "--topic", source) {
		summary, _, _ := strings.Cut(r.Error, "\n")
		got = append(got, fmt.Sprintf("%s %d/%d %q %d %s", []byte(r.Value), r.Partition, *r.Offset, r.Group, r.Attempts, summary))
	}
	want := []string{
		`spring 1/300 "ledger" 1 a.Boom: no rate`, `retryable 1/6 "" 1 late`, `connect 1/7 "" 1 DataException: bad`, `streams 1/8 "" 1 NPE`, `share 1/0 "workers" 5 rejected`,
	}
	if !slices.Equal(got, want) {
		t.Errorf("the dead letters are\n%q, want\n%q", got, want)
	}

	mended := strings.Replace(sidecar.DLQ("export").Stdout, `"value":"connect"`, `"value":"mended"`, 1)
	sidecar.DLQ("import", doorFile(t, mended))
	sidecar.DLQ("replay", "--topic", source, "--to-source", "--yes")
	replayed := harness.ReadTopic(t, cluster, source)[1:]
	harness.CheckOnce(t, replayed, []string{"spring", "retryable", "mended", "streams", "share"})
	for _, r := range replayed {
		if spellHeaders(r) != "trace=t" || r.Partition != 1 || string(r.Value) == "spring" && r.Timestamp.UnixMilli() != written {
			t.Errorf("replayed %s to partition %d at %s with %s", r.Value, r.Partition, r.Timestamp, spellHeaders(r))
		}
	}
	sidecar.DLQ("purge", "--state", "dead,replayed", "--yes")
	sidecar.Restart()
	produceRecords(t, cluster, failedWith(letters, "new", "__connect.errors.", "topic", source))
	sidecar.Terminate()
	if r := harness.MustWeir(t, "dlq", "import", "--from-topic", letters, "--config", sidecar.ConfigFile); !strings.Contains(r.Stdout, " 1 added") {
		t.Errorf("after a replay and a purge, the import gave %+v", r)
	}
	sidecar.Restart()
	if r := harness.Weir(t, "dlq", "import", "--from-topic", "absent", "--admin", sidecar.Admin); !strings.Contains(r.Stderr, "has no topic absent") {
		t.Errorf("a missing topic gave %+v", r)
	}
}

func TestARecordThatReturnsToItsSourceIsWholeAndThereOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	source, letters := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	original := failedWith(source, "payment", "")
	produceRecords(t, cluster, original)
	empty := failedWith(letters, "", "__streams.errors.", "topic", source, "partition", "0", "offset", "0")
	empty.Value, empty.Headers, empty.Timestamp = nil, empty.Headers[1:], original.Timestamp
	produceRecords(t, cluster, empty)
	sidecar.DLQ("import", "--from-topic", letters)
	sidecar.DLQ("replay", "--topic", source, "--to-source", "--yes")
	returned := harness.WaitRecords(t, cluster, source, 2)[1]
	if string(returned.Value) != "payment" || spellHeaders(returned) != "trace=t" {
		t.Fatalf("replayed %q with %s", returned.Value, spellHeaders(returned))
	}
	reportFailure(t, sidecar, returned, "")
	sidecar.DLQ("replay", "--topic", source, "--to-source", "--yes")
	dlqRun(t, 0, dlqArgs(sidecar.Admin, "verify --topic "+source), "2 there once")

	produceRecords(t, cluster, &kgo.Record{Topic: source, Value: returned.Value, Headers: returned.Headers, Timestamp: returned.Timestamp})
	dlqRun(t, 1, dlqArgs(sidecar.Admin, "verify --topic "+source), "1 doubled")
}

func TestAPointerToARecordOfAnotherTimeIsNotReplayedUnasked(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	source, letters := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	stranger := failedWith(source, "another payment", "")
	produceRecords(t, cluster, stranger)
	pointer := func(prefix string, after time.Duration) *kgo.Record {
		r := failedWith(letters, "", prefix, "topic", source, "partition", "0", "offset", "0")
		r.Value, r.Timestamp = nil, stranger.Timestamp.Add(after)
		return r
	}
	produceRecords(t, cluster, pointer("__streams.errors.", -time.Second), pointer("__streams.errors.", time.Second), pointer("__dlq.errors.", -time.Minute))
	if r := sidecar.DLQ("import", "--from-topic", letters, "--json"); !strings.Contains(r.Stdout, `{"added":3,"in_doubt":3}`) {
		t.Errorf("the import gave %+v", r)
	}
	for _, r := range exportedRecords(t, sidecar, "--topic", source) {
		if !r.InDoubt || !strings.Contains(r.Error, "may not be the one that failed") {
			t.Errorf("a dead letter is in doubt: %t, with the error %q", r.InDoubt, r.Error)
		}
	}
}

func TestImportsOfOneTopicAtOnceAddEachRecordOnce(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	letters := harness.CreateTopic(t, cluster, 8)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	records := harness.Records(letters, harness.Numbered("v", 400)...)
	for i, r := range records {
		r.Partition = int32(i % 8)
	}
	produceRecords(t, cluster, records...)
	if _, err := harness.NewAdmin(t, cluster).DeleteRecords(harness.Context(t), kadm.Offsets{letters: {0: {Topic: letters, At: 10}}}); err != nil {
		t.Fatal(err)
	}
	client, err := dlq.NewClient(dlq.ClientOptions{Addresses: []string{sidecar.Admin}})
	if err != nil {
		t.Fatal(err)
	}
	var imports sync.WaitGroup
	for range 4 {
		imports.Go(func() {
			_, err := client.ImportTopic(t.Context(), dlq.TopicImportOptions{Topic: letters})
			if err != nil && !strings.Contains(err.Error(), "another import") {
				t.Error(err)
			}
		})
	}
	imports.Wait()
	if n := sidecar.Pending(); n != 390 {
		t.Errorf("the store has %d records, want the 390 that are left in the topic", n)
	}
}

func TestImportOfWeirsOwnCopiesDoublesNothing(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, letters := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: "dead_letter_topic: " + letters})
	record := &kgo.Record{Topic: topic, Value: []byte("v")}
	produceRecords(t, cluster, record)
	reportFailure(t, sidecar, record, "")
	harness.WaitRecords(t, cluster, letters, 1)
	other := harness.StartSidecar(t, cluster, harness.SidecarOptions{})
	for to, want := range map[*harness.Sidecar]string{sidecar: `{"added":0,"known":1}`, other: `{"added":1,"in_doubt":1}`} {
		if got := to.DLQ("import", "--from-topic", letters, "--json").Stdout; !strings.Contains(got, want) {
			t.Errorf("the import gave %s, want %s", got, want)
		}
	}
}

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

func retryRule(after, topic string) string {
	return fmt.Sprintf("consumer: {groups: [ledger], retry: {after: [%s], topic: '%s'}}", after, topic)
}

// reportFailure reports as the group ledger, and says whether the sidecar took it for a repetition.
func reportFailure(t *testing.T, sidecar *harness.Sidecar, r *kgo.Record, principal string) (duplicate bool) {
	t.Helper()
	body := fmt.Sprintf(`{"group": "ledger", "topic": %q, "partition": %d, "offset": %d, "error": "no rate", "principal": %q}`, r.Topic, r.Partition, r.Offset, principal)
	resp, err := http.Post("http://"+sidecar.Admin+"/api/v1/dlq/failures", "application/json", strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	var receipt struct {
		Duplicate bool
		Error     string
	}
	if err := json.NewDecoder(resp.Body).Decode(&receipt); err != nil || resp.StatusCode != http.StatusOK {
		t.Fatalf("a report got %s: %s %v", resp.Status, receipt.Error, err)
	}
	return receipt.Duplicate
}

func exportedRecords(t *testing.T, sidecar *harness.Sidecar, filter ...string) (records []dlq.Record) {
	t.Helper()
	for _, line := range sidecar.DLQ(append([]string{"export"}, filter...)...).Lines() {
		var r dlq.Record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		records = append(records, r)
	}
	return records
}

func spellHeaders(r *kgo.Record) string {
	var pairs []string
	for _, h := range r.Headers {
		pairs = append(pairs, h.Key+"="+string(h.Value))
	}
	return strings.Join(pairs, " ")
}

func produceRecords(t *testing.T, to harness.Endpoint, records ...*kgo.Record) {
	t.Helper()
	client := harness.NewClient(t, to, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	if err := client.ProduceSync(harness.Context(t), records...).FirstErr(); err != nil {
		t.Fatal(err)
	}
}

func TestRetriesFollowTheirDelaysAndEndInADeadLetter(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 4)
	retries := topic + ".ledger"
	harness.CreateNamedTopic(t, cluster, retries, 2, -1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Rule:   retryRule("1500ms, 10ms", topic+".{group}"),
		Config: "store: {key_file: '" + doorFile(t, strings.Repeat("5a", 32)+"\n") + "'}",
	})
	written := time.Now().Add(-time.Hour)
	failed := &kgo.Record{Topic: topic, Partition: 3, Key: []byte("k"), Value: []byte("v"), Timestamp: written, Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("t")}}}
	produceRecords(t, cluster, failed)

	reported := time.Now()
	reportFailure(t, sidecar, failed, "")
	sidecar.Kill()
	sidecar.Restart()
	for attempt := 1; attempt <= 2; attempt++ {
		failed = harness.WaitRecords(t, cluster, retries, attempt)[attempt-1]
		if early := 1500*time.Millisecond - time.Since(reported); early > 0 {
			t.Errorf("the retry came %s early", early)
		}
		want := fmt.Sprintf("trace=t __weir.retry.topic=%s __weir.retry.partition=3 __weir.retry.offset=0 __weir.retry.timestamp=%d __weir.retry.group=ledger __weir.retry.attempt=%d",
			topic, written.UnixMilli(), attempt)
		if got := spellHeaders(failed); got != want || failed.Partition != 1 || string(failed.Key) != "k" || failed.Timestamp.Before(reported) {
			t.Fatalf("the retry is %+v with the headers\n%s, want\n%s", failed, got, want)
		}
		if reportFailure(t, sidecar, failed, "") || !reportFailure(t, sidecar, failed, "") {
			t.Error("only the second report of a retry is a repetition")
		}
	}
	got := exportedRecords(t, sidecar, "--state", "dead")
	if len(got) != 1 || got[0].Topic != topic || got[0].Partition != 3 || got[0].Attempts != 3 || len(got[0].Headers) != 1 || got[0].Timestamp != written.UnixMilli() {
		t.Errorf("the dead letters are %+v", got)
	}
	if n := len(harness.ReadTopic(t, cluster, retries)); n != 2 {
		t.Errorf("%d retries were written, want 2", n)
	}

	// Headers that a service has copied to another topic continue nothing.
	copied := &kgo.Record{Topic: topic, Value: []byte("copied"), Headers: failed.Headers}
	produceRecords(t, cluster, copied)
	reportFailure(t, sidecar, copied, "")
	harness.Eventually(t, "the copied record's first retry", func() bool { return len(harness.ReadTopic(t, cluster, retries)) == 3 })
}

func TestRetriesAreFiredOnceByTheSidecarsThatAreLeft(t *testing.T) {
	t.Parallel()
	cluster, redis := harness.SharedBroker(t), harness.StartRedis(t)
	topic, retries := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	options := harness.SidecarOptions{Rule: retryRule("1h", retries), Config: "store: {redis: '" + redis.URL + "', namespace: ledger}"}
	harness.StartSidecar(t, cluster, options)
	harness.StartSidecar(t, cluster, options)
	options.Rule = retryRule("2s", retries)
	doomed := harness.StartSidecar(t, cluster, options)
	values := harness.Numbered("v", 30)
	records := harness.Records(topic, values...)
	produceRecords(t, cluster, records...)
	for _, r := range records {
		reportFailure(t, doomed, r, "")
	}
	doomed.Kill()
	harness.CheckOnce(t, harness.WaitRecords(t, cluster, retries, len(values)), values)
}

func TestDelayedRecordsAreShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic := harness.CreateTopic(t, cluster, 1)
	retries := topic + ".missing"
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: retryRule("1ms, 1h", retries)})
	record := &kgo.Record{Topic: topic, Key: []byte("k"), Value: []byte("v")}
	produceRecords(t, cluster, record)
	reportFailure(t, sidecar, record, "")
	sidecar.WaitLog("cannot find a retry topic")
	harness.Eventually(t, "the timer to fire", func() bool { return sidecar.Metrics().Sum("weir_consumer_retries_total") == 1 })
	if r := harness.Weir(t, "doctor", "--config", sidecar.ConfigFile); !strings.Contains(r.Stdout, "sends retries to it, but") {
		t.Errorf("the doctor gave %+v", r)
	}
	harness.CreateNamedTopic(t, cluster, retries, 1, -1)
	reportFailure(t, sidecar, harness.WaitRecords(t, cluster, retries, 1)[0], "")

	sidecar.DLQ("replay", "--all", "--yes", "--to-source")
	sidecar.DLQ("purge", "--all", "--yes")
	got := exportedRecords(t, sidecar, "--state", "delayed")
	if len(got) != 1 || got[0].Topic != topic || got[0].SentTo != retries || got[0].Due.Sub(got[0].Time) != time.Hour {
		t.Fatalf("the delayed records are %+v", got)
	}
	for want, result := range map[string]harness.Result{
		"DELAYED":      sidecar.DLQ("stats"),
		"Due":          sidecar.DLQ("show", got[0].ID.String()),
		"1 record to ": sidecar.DLQ("drain"),
		"1ms, 1h":      harness.MustWeir(t, "policy", "explain", "--admin", sidecar.Admin, "--topic", topic),
	} {
		if output := result.Stdout + result.Stderr; !strings.Contains(output, want) {
			t.Errorf("%q is missing from\n%s", want, output)
		}
	}
	if n := sidecar.Metrics().Sum("weir_dlq_pending_records", "state=delayed"); n != 1 {
		t.Errorf("the metric has %v delayed records", n)
	}
	sidecar.DLQ("purge", "--key", "k", "--yes")
	if n := sidecar.Pending(); n != 0 {
		t.Errorf("%d records outlived a purge by key", n)
	}
}

func TestRetriesGoAsTheConsumersPrincipal(t *testing.T) {
	t.Parallel()
	s := startACLScene(t)
	source := s.topic
	s.topic = harness.CreateTopic(t, s.cluster, 1)
	s.allow("ann", kadm.OpAll)
	sidecar := harness.StartSidecar(t, s.cluster, harness.SidecarOptions{
		Rule: retryRule("1ms", s.topic), Upstream: asClient, Config: "sasl: {users_file: '" + s.users + "'}",
	})
	record := &kgo.Record{Topic: source, Value: []byte("v")}
	ann := harness.NewClient(t, sidecar, loginOf("ann", "PLAIN").Options()...)
	if err := ann.ProduceSync(harness.Context(t), record).FirstErr(); err != nil {
		t.Fatal(err)
	}
	reportFailure(t, sidecar, record, "ann")
	harness.CheckOnce(t, harness.WaitRecords(t, s.cluster, s.topic, 1), []string{"v"})
}

// The rule does not name the retry topic, and the group handles nothing between the record's two failures.
func TestRetryOfARecordThatCrashesAnUnchangedService(t *testing.T) {
	t.Parallel()
	s := newPoisonStage(t, "franz-eager", "dead_letter", "", 1)
	source, retries := s.topic, harness.CreateTopic(t, s.cluster, 1)
	s.sidecar = harness.StartSidecar(t, s.cluster, harness.SidecarOptions{Policies: map[string]string{"test.yaml": fmt.Sprintf(
		"team: test\nrules:\n  - topics: [%s]\n    consumer: {groups: [%s], max_deliveries: 2, retry: {after: 1ms, topic: %s}}\n", source, s.group, retries)}})
	s.to = s.sidecar
	isPoison := func(value string) bool { return value == "p0-19" }
	s.restartUntil(isPoison, s.logged("set a poison record aside"))
	harness.CheckOnce(t, harness.WaitRecords(t, s.cluster, retries, 1), []string{"p0-19"})

	s.topic = retries
	s.restartUntil(isPoison, s.logged("set a poison record aside again"))
	got := exportedRecords(t, s.sidecar, "--state", "dead")
	if len(got) != 1 || got[0].Topic != source || *got[0].Offset != 19 || len(got[0].Headers) != 0 {
		t.Errorf("the dead letters are %+v", got)
	}
}

func TestRetryInFormat1SaysWhatToDo(t *testing.T) {
	t.Parallel()
	cluster, redis := harness.SharedBroker(t), harness.StartRedis(t)
	topic := harness.CreateTopic(t, cluster, 1)
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: retryRule("1h", "retries"), Config: "store: {redis: '" + redis.URL + "', namespace: ledger}"})
	sidecar.Terminate()
	for key := range strings.FieldsSeq(strings.Trim(redis.Do("keys", "*state"), "[]")) {
		redis.Do("hset", key, "format", 1)
	}
	sidecar.Restart()
	record := &kgo.Record{Topic: topic, Value: []byte("v")}
	produceRecords(t, cluster, record)
	reportFailure(t, sidecar, record, "")
	if got := exportedRecords(t, sidecar); len(got) != 1 || got[0].State != dlq.StateDead || !strings.Contains(got[0].Error, "weir store upgrade") {
		t.Errorf("the store has %+v", got)
	}
}

func TestRetryThatIsRefusedIsKept(t *testing.T) {
	t.Parallel()
	cluster := harness.SharedBroker(t)
	topic, retries := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1, "max.message.bytes=100")
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{Rule: retryRule("1ms", retries)})
	record := &kgo.Record{Topic: topic, Value: []byte(rand.Text() + rand.Text())}
	produceRecords(t, cluster, record)
	reportFailure(t, sidecar, record, "")
	harness.Eventually(t, "a dead letter of the record's own topic", func() bool {
		return len(exportedRecords(t, sidecar, "--state", "dead", "--topic", topic)) == 1
	})
	other := harness.CreateTopic(t, cluster, 1)
	sidecar.DLQ("replay", "--all", "--yes", "--to-topic", other)
	if got := harness.ReadTopic(t, cluster, other); len(got) != 1 || !strings.HasSuffix(spellHeaders(got[0]), "attempt=1") {
		t.Errorf("the replay wrote %+v", got)
	}
}

func TestRetryThatASwitchLeftInDoubtGoesOnUnaided(t *testing.T) {
	t.Parallel()
	c := startTwoClusters(t, retryRule("1ms", "retries"), "ruled", "retries")
	record := &kgo.Record{Topic: "ruled", Value: []byte("payment")}
	produceRecords(t, c.Primary, record)
	var lost atomic.Bool
	c.toPrimary.OnProduce(func(r harness.Request) harness.Fault {
		if r.Contains("payment") {
			lost.Store(true)
			return harness.LoseRequest
		}
		return harness.Pass
	})
	reportFailure(t, c.sidecar, record, "")
	harness.Eventually(t, "the retry to be sent", lost.Load)
	c.decide(1)
	harness.WaitRecords(t, c.Standby, "retries", 1)
	harness.Eventually(t, "nothing to be left", func() bool { return c.sidecar.Pending() == 0 })
	harness.CheckOnce(t, c.both("retries"), []string{"payment"})
	c.sidecar.WaitLog("may be in their topic already")
}

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

func proofLines[T any](t *testing.T, result harness.Result) (lines []T) {
	t.Helper()
	for _, text := range result.Lines() {
		var line T
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestReceiptsNameEachRecordsOffsetAndVerifyReadsIt(t *testing.T) {
	dlqEachStore(t, func(t *testing.T, storeConfig string) {
		cluster := harness.SharedBroker(t)
		topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: purgeRule, Config: storeConfig})
		run := func(code int, args string, words ...string) harness.Result {
			t.Helper()
			return dlqRun(t, code, dlqArgs(sidecar.Admin, args), words...)
		}
		sendAll(t, cluster, harness.Records(topic, "before")...)
		purgeRefuseWrites(relay)
		dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "a", "spooled 0", true), purgeRecord(topic, "b", "bad 1", false),
			purgeRecord(topic, "c", "spooled 2", true), purgeRecord(topic, "d", "bad 3", false))
		dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "e", "spooled 4", true))
		values := map[dlq.RecordID]string{}
		for _, r := range proofLines[dlq.Record](t, run(0, "export")) {
			values[r.ID] = string(r.Value)
		}
		run(0, "verify", "No receipt matches", "Not delivered yet: 5")

		// The broker writes a batch, and the sidecar is killed before it hears so.
		relay.OnProduce(func(harness.Request) harness.Fault { return harness.LoseResponse })
		harness.WaitRecords(t, cluster, topic, 2)
		sidecar.Kill()
		purgeAllowWrites(relay)
		sidecar.Restart()
		run(0, "drain")
		run(0, "replay --all --yes --skip-checks", "Replayed 2 records")

		log := harness.ReadTopic(t, cluster, topic)
		expectReceipts := func(args string, want int) []dlq.Record {
			t.Helper()
			records := proofLines[dlq.Record](t, run(0, args))
			for _, r := range records {
				if d := r.Delivered; d == nil || d.Topic != topic || d.Cluster == "" || d.Time.IsZero() || string(log[d.Offset].Value) != values[r.ID] {
					t.Errorf("%s: %q has the receipt %+v", args, values[r.ID], d)
				}
			}
			if len(records) != want {
				t.Fatalf("%s: got %d records, want %d", args, len(records), want)
			}
			return records
		}
		first := expectReceipts("export --state delivered", 5)[0]
		run(0, "show "+first.ID.String(), "only its receipt", "offset 1 of cluster")
		run(0, "verify", "5 there once, 0 missing, 0 doubled, 0 removed, 0 unknown")
		run(0, "verify --key c", "1 there once")
		run(0, "verify --state replayed", "2 there once")
		expectReceipts("export --state replayed", 2)
		run(0, "purge --key b --yes")
		expectReceipts("export --state replayed", 1)
		if storeConfig == "" {
			purgeExpectErased(t, sidecar, "spooled 0", "bad 1")
		}

		again := log[2]
		sendAll(t, cluster, &kgo.Record{Topic: topic, Key: again.Key, Value: again.Value, Headers: again.Headers, Timestamp: again.Timestamp})
		var offsets kadm.Offsets
		offsets.AddOffset(topic, 0, 2, -1)
		if _, err := harness.NewAdmin(t, cluster).DeleteRecords(t.Context(), offsets); err != nil {
			t.Fatal(err)
		}
		run(1, "verify --topic "+topic, "3 there once, 0 missing, 1 doubled, 1 removed", "offset 2 and 6", "removed all below offset 2")
		run(1, "verify 0sf2m8k4xq7c1v9t3b5g-0", "no receipt")
		run(1, "list --state delivered", "has receipts and no records")
	})
}

func TestMendingKeepsVersionsAndTheAuditLogNamesPeople(t *testing.T) {
	t.Parallel()
	const card = "4111111111111111"
	cluster, dir := harness.SharedBroker(t), t.TempDir()
	topic, unmasked := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{Policies: map[string]string{
		"pay.yaml": fmt.Sprintf("team: pay\nrules:\n  - {topics: ['%s'], mask: [card], records: {require_headers: [ok]}, on_invalid: dead_letter}", topic),
	}})
	token := func(name string) string { return name + "-0123456789abcdef" }
	users := harness.WriteFile(t, filepath.Join(dir, "users"), "first:operator:"+token("first")+"\nsecond:reader:"+token("second")+"\nledger:reporter:"+token("ledger"))
	harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(maskRead(t, sidecar.ConfigFile), "admin: "+sidecar.Admin,
		fmt.Sprintf("admin: {listen: '%s', users_file: '%s'}", sidecar.Admin, users), 1))
	sidecar.Restart()
	as := func(name string, code int, args string, words ...string) harness.Result {
		t.Helper()
		return dlqRun(t, code, append(dlqArgs(sidecar.Admin, args), "--token-file", harness.WriteFile(t, filepath.Join(dir, name), token(name))), words...)
	}
	dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, "old-key", `{"card":"`+card+`","v":"oldest"}`, false), purgeRecord(topic, "other", "{}", false))
	id := proofLines[dlq.Record](t, as("first", 0, "export --key old-key"))[0].ID
	mend := func(fields string) {
		t.Helper()
		as("first", 0, "import "+harness.WriteFile(t, filepath.Join(dir, "mended"), fmt.Sprintf(`{"id":"%s",%s}`, id, fields)), "1 replaced")
	}
	mend(`"key":"new-key","value":"{\"v\":\"middle\"}","headers":[]`)
	mend(`"value":"{}","topic":"` + unmasked + `"`)
	as("first", 0, "replay --yes "+id.String(), "Replayed 1 record")

	as("first", 0, "show "+id.String(), "version 1", "version 2", card, "middle", "Delivered")
	seen := as("second", 0, "show "+id.String(), "oldest", "Masked").Stdout + as("second", 0, "export --state replayed", `"earlier"`).Stdout
	if strings.Contains(seen, card) {
		t.Errorf("a reader has seen the card:\n%s", seen)
	}
	as("second", 0, "list --state replayed")
	as("second", 1, "purge --all --yes", "only reads")
	as("ledger", 1, "stats", "only reports")
	as("first", 0, "purge --yes --key old-key")
	purgeExpectErased(t, sidecar, card, "middle", "new-key")

	var got []string
	entries := proofLines[dlq.AuditEntry](t, as("second", 0, "audit --json"))
	for _, entry := range slices.Backward(entries) {
		got = append(got, entry.User+" "+entry.Action)
		if !slices.Equal(entry.Records, []dlq.RecordID{id}) || entry.Claimed == "" || !strings.HasSuffix(entry.Actor, "(unverified)") {
			t.Errorf("the log has %+v", entry)
		}
	}
	if want := "first export,first import,first import,first replay,first show,second show,second export,second list,first purge"; strings.Join(got, ",") != want {
		t.Errorf("the log has %q, want %s", got, want)
	}
	as("second", 0, "audit "+entries[0].ID.String(), id.String())

	for name, want := range map[string]int{"second": http.StatusForbidden, "ledger": http.StatusOK} {
		body := fmt.Sprintf(`{"group":"ledger","topic":%q,"partition":0,"offset":0,"error":"no"}`, unmasked)
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+sidecar.Admin+"/api/v1/dlq/failures", strings.NewReader(body))
		request.Header.Set("Authorization", "Bearer "+token(name))
		if response, err := http.DefaultClient.Do(request); err != nil || response.Body.Close() != nil || response.StatusCode != want {
			t.Errorf("%s reports a failure: %v, %v", name, response, err)
		}
	}
}

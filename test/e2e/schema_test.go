package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/schema/schematest"
	"github.com/weirmq/weir/test/harness"
)

// schemaValue is a sample's value with another "id" of the same length.
func schemaValue(registry *schematest.Registry, sample, id string) []byte {
	return bytes.Replace(registry.Sample(sample).Data, []byte("p-1"), []byte(id), 1)
}

func schemaSend(t *testing.T, client *kgo.Client, topic string, values ...[]byte) error {
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: value})
	}
	return client.ProduceSync(harness.Context(t), records...).FirstErr()
}

func schemaExpect(t *testing.T, cluster *harness.Cluster, topic string, want ...[]byte) {
	t.Helper()
	records := harness.WaitRecords(t, cluster, topic, len(want))
	if !slices.EqualFunc(records, want, func(r *kgo.Record, value []byte) bool { return bytes.Equal(r.Value, value) }) {
		t.Errorf("the topic has %q, want %q", harness.Values(records), want)
	}
}

func TestSchemasAreCheckedAlsoAcrossAnOutageOfTheRegistry(t *testing.T) {
	t.Parallel()
	cluster, registry := harness.SharedBroker(t), schematest.Start(t, srfake.WithAuth("Basic d2VpcjpzZWNyZXQ="))
	spooling, deduping := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1)
	registry.Share("avro", spooling+"-value")
	password := harness.WriteFile(t, filepath.Join(t.TempDir(), "password"), "secret\r\n")
	sidecar := harness.StartSidecar(t, cluster, harness.SidecarOptions{
		Config: fmt.Sprintf("schema_registry: {url: '%s', username: weir, password_file: '%s'}", registry.URL, password),
		Policies: map[string]string{"pay.yaml": fmt.Sprintf("team: pay\nrules:\n"+
			"  - {topics: ['%s'], records: {schema: registry, require_json: true}, on_exhausted: drop, retry: {deadline: 200ms}}\n"+
			"  - {topics: ['%s'], records: {schema: registry}, dedupe: {field: id}, retry: {deadline: 200ms}}", spooling, deduping)},
	})
	avro := func(id string) []byte { return schemaValue(registry, "avro", id) }
	client := harness.NewClient(t, sidecar)
	mustSend := func(topic string, values ...[]byte) {
		t.Helper()
		if err := schemaSend(t, client, topic, values...); err != nil {
			t.Fatal(err)
		}
	}
	mustSend(spooling, avro("p-1"))
	for _, bad := range [][]byte{[]byte("{}"), avro("p-0")[:20], registry.Sample("json").Data} {
		if err := schemaSend(t, harness.NewClient(t, sidecar), spooling, bad); err == nil || !strings.Contains(err.Error(), "POLICY_VIOLATION") {
			t.Errorf("%q gave %v", bad, err)
		}
	}

	registry.Share("protobuf", spooling+"-value")
	registry.Share("json", deduping+"-value")
	registry.Status.Store(http.StatusServiceUnavailable)
	sidecar.Kill()
	sidecar.Restart()
	client = harness.NewClient(t, sidecar)
	mustSend(spooling, avro("p-2"))
	schemaExpect(t, cluster, spooling, avro("p-1"), avro("p-2"))
	unseen := schemaValue(registry, "protobuf", "p-3")
	mustSend(spooling, unseen, schematest.Frame(999, ""))
	mustSend(spooling, avro("p-4"))
	dlqRun(t, 0, dlqArgs(sidecar.Admin, "list --json --reason unchecked"), "outbox", "status 503")
	dlqRun(t, 1, dlqArgs(sidecar.Admin, "purge --yes --where id=p-3"), "cannot be searched")
	if doctor := harness.Weir(t, "doctor", "--config", sidecar.ConfigFile); !strings.Contains(doctor.Stdout, "status 503") {
		t.Errorf("the doctor says:\n%s", doctor.Stdout)
	}
	sidecar.Kill()
	sidecar.Restart()

	client = harness.NewClient(t, sidecar)
	first, second := schemaValue(registry, "json", "p-5"), schemaValue(registry, "json", "p-6")
	waited := make(chan error)
	go func() { waited <- schemaSend(t, client, deduping, first, append(slices.Clone(first), ' '), second) }()
	sidecar.WaitLog("a batch gets a retriable error")
	dlqExpectPending(t, sidecar, 3)
	registry.Status.Store(0)
	if err := <-waited; err != nil {
		t.Fatal(err)
	}
	schemaExpect(t, cluster, deduping, first, second)
	schemaExpect(t, cluster, spooling, avro("p-1"), avro("p-2"), unseen, avro("p-4"))
	dlqRun(t, 0, dlqArgs(sidecar.Admin, "list --json --state dead"), "schema 999, which is not registered")

	consumed := harness.MustWeir(t, "consume", spooling, "--exit", "--bootstrap", sidecar.Addr, "--schema-registry-of", sidecar.ConfigFile).Stdout
	if strings.Count(consumed, `{"id":"p-`) != 4 {
		t.Errorf("consume printed:\n%s", consumed)
	}
}

func TestRecordsWithSchemasAreShownMendedMaskedAndErased(t *testing.T) {
	t.Parallel()
	const card = "4111111111111111"
	cluster, registry, dir := harness.SharedBroker(t), schematest.Start(t), t.TempDir()
	topic := harness.CreateTopic(t, cluster, 1)
	reader := harness.WriteFile(t, filepath.Join(dir, "reader"), "reader-0123456789abcdef")
	operator := harness.WriteFile(t, filepath.Join(dir, "operator"), "operator-0123456789abcdef")
	sidecar := harness.NewSidecar(t, cluster, harness.SidecarOptions{
		Rule: "mask: [card.number, card.holderName]\nrecords: {require_headers: [ok]}\non_invalid: dead_letter", Config: "schema_registry: {url: '" + registry.URL + "'}",
	})
	harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(maskRead(t, sidecar.ConfigFile), "admin: "+sidecar.Admin,
		fmt.Sprintf("admin: {listen: '%s', read_token_file: '%s', operator_token_file: '%s'}", sidecar.Admin, reader, operator), 1))
	sidecar.Restart()
	as := func(token string, code int, args string, words ...string) string {
		t.Helper()
		return dlqRun(t, code, append(dlqArgs(sidecar.Admin, args), "--token-file", token), words...).Stdout
	}
	exported := func(filter string) (records []dlq.Record) {
		t.Helper()
		for line := range strings.Lines(as(operator, 0, "export "+filter)) {
			records = append(records, dlq.Record{})
			if err := json.Unmarshal([]byte(line), &records[len(records)-1]); err != nil {
				t.Fatal(err)
			}
		}
		return records
	}
	samples := []string{"avro", "protobuf", "json", "avro header", "protobuf header"}
	for _, name := range samples {
		sample := registry.Sample(name)
		r := &kgo.Record{Topic: topic, Key: registry.Sample("avro key").Data, Value: sample.Data, Headers: []kgo.RecordHeader{{Key: "kind", Value: []byte(name[:4])}}}
		for key, value := range sample.Headers {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: key, Value: value})
		}
		dlqSend(t, sidecar, harness.Franz, r)
	}

	stored := exported("--where card.number=" + card + " --where $key.id=p-1")
	if len(stored) != len(samples) {
		t.Fatalf("--where found %d records", len(stored))
	}
	as(operator, 0, "show "+stored[0].ID.String(), `"amount": "-12.30"`, "avro.pay.Payment")
	as(operator, 0, "list", `{"id":"p-1"`)
	seen := as(reader, 0, "export", "SETTLED") + as(reader, 0, "list --json") + as(reader, 0, "show "+stored[1].ID.String()) + as(reader, 0, "audit", "where")
	if strings.Contains(seen, "4111") || strings.Contains(seen, "Ann") || strings.Contains(seen, `"value":{"base64":"AAAA`) || strings.Contains(seen, `"key":{"base64"`) {
		t.Errorf("a reader has seen the card:\n%s", seen)
	}
	for _, field := range []string{"card.number", "$key.card.number", "*.*"} {
		if found := as(reader, 0, "export --where "+field+"="+card); found != "" {
			t.Errorf("--where %s confirms a guess:\n%s", field, found)
		}
	}
	as(reader, 0, "export --where id=p-1", `"masked":true`)

	whole := as(operator, 0, "export")
	importFile := func(code int, text string, words ...string) {
		t.Helper()
		as(operator, code, "import "+harness.WriteFile(t, filepath.Join(dir, "export"), text), words...)
	}
	importFile(0, strings.ReplaceAll(whole, `"rate":1.5,`, `"rate": 15e-1,`), "5 unchanged")
	importFile(1, strings.ReplaceAll(whole, `"paid":true`, `"paid":"yes"`), "line 1", "at paid, it must be true or false")
	importFile(0, strings.ReplaceAll(whole, `"decoded_value":{"id":"p-1"`, `"decoded_value":{"id":"p-2"`), "5 replaced")
	for i, r := range exported("--where id=p-2") {
		want := schemaValue(registry, samples[i], "p-2")
		if !bytes.Equal(r.Value, want) || !bytes.Equal(r.Key, stored[i].Key) {
			t.Errorf("%s was mended into %q, want %q", samples[i], r.Value, want)
		}
	}
	if earlier := as(reader, 0, "export", "earlier"); strings.Contains(earlier, "4111") || strings.Contains(earlier, `"value":{"base64":"AAAA`) {
		t.Errorf("a reader has seen the card in an earlier version:\n%s", earlier)
	}

	for _, flag := range []string{"--dry-run", "--yes"} {
		as(operator, 0, "purge --where token.customer=7 "+flag, "Nothing to purge", "may match")
	}
	for _, command := range []string{"list", "export", "stats", "replay --dry-run", "replay --yes"} {
		as(operator, 0, command+" --where token.customer=7", "may match")
	}
	as(operator, 2, "purge --yes --where id=", "NAME=VALUE")
	as(operator, 0, "purge --yes --header kind=avro --header kind=json --where id=p-2")
	if left := exported(""); len(left) != 2 || left[0].ValueSchema.Type != "protobuf" {
		t.Errorf("the purge left %+v", left)
	}
	if audit := as(operator, 0, "audit --json", "where_name"); strings.Contains(audit, card) || strings.Contains(audit, "_sha256") {
		t.Errorf("the audit log keeps what was searched for:\n%s", audit)
	}
}

func TestARuleWithSchemasNeedsARegistry(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.WriteFile(t, filepath.Join(dir, "pay.yaml"), "team: pay\nrules: [{topics: ['*'], records: {schema: registry}}]")
	config := harness.WriteFile(t, filepath.Join(dir, "proxy.yaml"),
		fmt.Sprintf("listen: %s\nadmin: %s\npolicies: pay.yaml\nupstream: {brokers: ['%s']}", harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)))
	for _, args := range [][]string{{"policy", "check", config}, {"proxy", "--config", config}} {
		if result := harness.Weir(t, args...); result.Code != 2 || !strings.Contains(result.Stdout+result.Stderr, "add schema_registry") {
			t.Errorf("%v: %+v", args, result)
		}
	}
	if explained := harness.MustWeir(t, "policy", "explain", "--topic", "t", "--config", config).Stdout; !strings.Contains(explained, "topic_name") {
		t.Errorf("explain says:\n%s", explained)
	}
}

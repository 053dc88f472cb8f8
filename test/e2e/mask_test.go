package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/test/harness"
)

func TestMaskHidesFieldsFromReadersEverywhere(t *testing.T) {
	t.Parallel()
	const card, value = "4111111111111111", `{"card":{"number":"4111111111111111","brand":"visa"}}`
	calls := make(chan string, 100)
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		calls <- string(body)
	}))
	t.Cleanup(webhook.Close)
	cluster, dir := harness.SharedBroker(t), t.TempDir()
	topic, relay := harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	reader := harness.WriteFile(t, filepath.Join(dir, "reader"), "reader-0123456789abcdef")
	operator := harness.WriteFile(t, filepath.Join(dir, "operator"), "operator-0123456789abcdef")
	sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{
		Policies: map[string]string{"pay.yaml": fmt.Sprintf("team: pay\nrules:\n  - {topics: ['%s'], mask: [card.number], records: {require_headers: [ok]}, "+
			"on_invalid: dead_letter, dead_letter_topic: copies, notify: {url: '%s'}}", topic, webhook.URL)},
	})
	sidecar.Kill()
	config := strings.Replace(maskRead(t, sidecar.ConfigFile), "admin: "+sidecar.Admin,
		fmt.Sprintf("admin: {listen: '%s', read_token_file: '%s', operator_token_file: '%s'}", sidecar.Admin, reader, operator), 1)
	harness.WriteFile(t, sidecar.ConfigFile, config)
	sidecar.Restart()
	as := func(token string, code int, args string, words ...string) string {
		t.Helper()
		return dlqRun(t, code, append(dlqArgs(sidecar.Admin, args), "--token-file", token), words...).Stdout
	}

	if err := harness.NewClient(t, cluster).ProduceSync(t.Context(), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr(); err != nil {
		t.Fatal(err)
	}
	purgeRefuseWrites(relay) // so the copies stay in the store
	dlqSend(t, sidecar, harness.Franz, purgeRecord(topic, card, value, false), purgeRecord(topic, "order-7", "pan="+card, false))
	failure, _ := json.Marshal(dlq.Failure{Group: "ledger", Topic: topic, Attempts: 1, Error: "declined 4111-1111-1111-1111 twice"})
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+sidecar.Admin+"/api/v1/dlq/failures", strings.NewReader(string(failure)))
	request.Header.Set("Authorization", "Bearer "+maskRead(t, operator))
	response, err := http.DefaultClient.Do(request)
	if err != nil || response.Body.Close() != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("reporting a failure: %v, %v", response, err)
	}

	whole := as(operator, 0, "export --key "+card, card)
	var first dlq.Record
	if err := json.NewDecoder(strings.NewReader(whole)).Decode(&first); err != nil {
		t.Fatal(err)
	}
	exported := as(reader, 0, "export", `"masked":true`, "visa", "order-7", "lacks the header", `"topic":"copies"`, `"reason":"poison"`)
	seen := exported + as(reader, 0, "list") + as(reader, 0, "list --json") + as(reader, 0, "show "+first.ID.String(), "Masked") +
		as(reader, 0, "audit", "key_sha256=") + as(reader, 0, "export --key "+card)
	for !strings.Contains(seen, `"reason":"poison","records"`) {
		select {
		case call := <-calls:
			seen += call
		case <-harness.Context(t).Done():
			t.Fatal("the webhook was not told of the failure")
		}
	}
	if strings.Contains(seen, "4111") || strings.Contains(seen, "9bbef19476623ca5") { // the number, and its SHA-256
		t.Errorf("a reader has seen the card:\n%s", seen)
	}
	if right, wrong := as(reader, 0, "stats --json --key "+card), as(reader, 0, "stats --json --key 5500"); right != wrong {
		t.Errorf("a filter confirms a guess:\n%s\n%s", right, wrong)
	}
	for _, file := range []string{exported, strings.ReplaceAll(exported, `"masked":true,`, "")} {
		as(operator, 1, "import "+harness.WriteFile(t, filepath.Join(dir, "export"), file), "it is masked")
	}
	if explained := harness.MustWeir(t, "policy", "explain", "--topic", topic, "--config", sidecar.ConfigFile); !strings.Contains(explained.Stdout, "card.number") {
		t.Errorf("explain says:\n%s", explained.Stdout)
	}
}

func maskRead(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

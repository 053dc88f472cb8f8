package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/test/harness"
)

const (
	fleetOperator, fleetReader = "ann-0123456789abcdef", "rob-0123456789abcdef"
	fleetUsers                 = "ann:operator:" + fleetOperator + "\nrob:reader:" + fleetReader
	fleetCard                  = "4111111111111111"
	fleetRule                  = "on_exhausted: spool\nretry: {attempts: 1}\nmask: [card]\n" + dlqSetAsideRule
)

// fleetConsole calls a running `weir console`.
type fleetConsole struct {
	*testing.T
	url    string
	client *http.Client
}

// startFleetConsole is patient, so that a busy machine makes no sidecar look silent.
func startFleetConsole(t *testing.T, flags ...string) fleetConsole {
	address := harness.FreeAddr(t)
	harness.StartWeir(t, append([]string{"console", "--listen", address, "--timeout", "10s"}, flags...)...).WaitStdout(address, 1)
	return fleetConsole{t, "http://" + address, http.DefaultClient}
}

// call demands a status, and returns the last line. headers are names and values.
func (c fleetConsole) call(token, request string, status int, headers ...string) string {
	c.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, err := http.NewRequestWithContext(c.Context(), method, c.url+path, nil)
	if err != nil {
		c.Fatal(err)
	}
	r.Header.Set("Authorization", "Bearer "+token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	response, err := c.client.Do(r)
	if err != nil {
		c.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		c.Fatalf("%s: got %s, want %d: %s", request, response.Status, status, body)
	}
	text := strings.TrimSpace(string(body))
	return text[strings.LastIndex(text, "\n")+1:]
}

func fleetGet[T any](c fleetConsole, token, request string) (value T) {
	c.Helper()
	if err := json.Unmarshal([]byte(c.call(token, request, http.StatusOK)), &value); err != nil {
		c.Fatal(err)
	}
	return value
}

// fleetSidecar starts a sidecar of a service. access has more keys for its admin section.
func fleetSidecar(t *testing.T, upstream harness.Endpoint, service, access string, options harness.SidecarOptions) *harness.Sidecar {
	options.Rule, options.Config = cmp.Or(options.Rule, fleetRule), "service: "+service+"\n"+options.Config
	sidecar := harness.NewSidecar(t, upstream, options)
	harness.WriteFile(t, sidecar.ConfigFile, strings.Replace(maskRead(t, sidecar.ConfigFile), "admin: "+sidecar.Admin, "admin: {listen: '"+sidecar.Admin+"', "+access+"}", 1))
	sidecar.Launch()
	harness.WaitListening(t, sidecar.Admin)
	return sidecar
}

func fleetSetAside(t *testing.T, sidecar *harness.Sidecar, topic string, names ...string) (values []string) {
	for _, name := range names {
		values = append(values, fmt.Sprintf(`{"card":"%s","name":"%s"}`, fleetCard, name))
	}
	dlqSend(t, sidecar, harness.Sarama, harness.Records(topic, values...)...)
	return values
}

func TestFleetConsoleKeepsRolesMasksAndCounts(t *testing.T) {
	t.Parallel()
	cluster, ca, dir := harness.SharedBroker(t), authtest.NewCA(t), t.TempDir()
	topic, users := harness.CreateTopic(t, cluster, 1), harness.WriteFile(t, filepath.Join(dir, "users"), fleetUsers)
	server, client := ca.Issue("sidecar", "localhost", "127.0.0.1"), ca.Issue("weir-console")
	guarded := fleetSidecar(t, cluster, "checkout", fmt.Sprintf("users_file: '%s', tls: {cert_file: '%s', key_file: '%s', client_ca_file: '%s'}",
		users, server.CertFile, server.KeyFile, ca.File), harness.SidecarOptions{})
	open := fleetSidecar(t, cluster, "search", "", harness.SidecarOptions{})
	fleetSetAside(t, guarded, topic, "g1", "g2")
	fleetSetAside(t, open, topic, "o1")
	reach := []string{"--admin", "dns:" + guarded.Admin + ",http://" + open.Admin, "--admin-ca-file", ca.File, "--admin-cert-file", client.CertFile, "--admin-key-file", client.KeyFile}
	c := startFleetConsole(t, append(reach, "--users-file", users, "--tls-cert-file", server.CertFile, "--tls-key-file", server.KeyFile)...)
	c.url, c.client = strings.Replace(c.url, "http", "https", 1), &http.Client{Transport: &http.Transport{TLSClientConfig: ca.Client()}}
	viaOpen := "/sidecars/http:%2F%2F" + open.Admin + "/api/v1/dlq/"

	t.Run("a reader stays one", func(t *testing.T) {
		c := fleetConsole{t, c.url, c.client}
		page := fleetGet[dlq.Page](c, fleetOperator, "GET /api/v1/dlq/records")
		if len(page.Records) != 3 || !strings.HasPrefix(page.Records[0].Sidecar, "checkout/") {
			t.Fatalf("got %+v", page)
		}
		for _, path := range []string{"/api/v1/dlq/records", "/api/v1/dlq/records/" + page.Records[0].ID.String(), "/api/v1/dlq/records/" + page.Records[2].ID.String(), viaOpen + "export"} {
			if strings.Contains(c.call(fleetReader, "GET "+path, 200, "Weir-Role", "operator"), fleetCard) || !strings.Contains(c.call(fleetOperator, "GET "+path, 200), fleetCard) {
				t.Errorf("%s must show the card to the operator alone", path)
			}
			c.call("", "GET "+path, 401)
		}
		for _, path := range []string{"/api/v1/dlq/purge?all=true", "/api/v1/dlq/replay?all=true", "/api/v1/dlq/records/" + page.Records[2].ID.String() + "/mend", viaOpen + "purge?all=true"} {
			c.call(fleetReader, "POST "+path, 403)
			c.call(fleetOperator, "POST "+path, 403, "Sec-Fetch-Site", "cross-site")
		}
		c.call(fleetOperator, "GET /sidecars/"+harness.FreeAddr(t)+"/api/v1/status", 404)
		c.call(fleetOperator, "POST /api/v1/dlq/purge", 400)
	})

	t.Run("without tokens of its own", func(t *testing.T) {
		for flag, word := range map[string]string{"--listen=0.0.0.0:0": "would let anyone", "--sidecar-token-file=" + users: "would give its rights"} {
			if result := harness.Weir(t, "console", "--admin", open.Admin, flag); result.Code != 2 || !strings.Contains(result.Stderr, word) {
				t.Errorf("%s: got %+v", flag, result)
			}
		}
		c := startFleetConsole(t, reach...)
		c.call("", "GET /api/v1/fleet", 401)
		c.call(fleetOperator, "GET /api/v1/fleet", 403, "Host", "rebound.test")
		if strings.Contains(c.call(fleetReader, "GET /api/v1/dlq/records?service=checkout", 200), fleetCard) {
			t.Error("the sidecar's own mask does not hold")
		}
		c.call(fleetReader, "POST /api/v1/dlq/purge?all=true&service=checkout", 200)
		if left := fleetGet[dlq.Stats](c, fleetReader, "GET /api/v1/dlq/stats?service=checkout").Total.Records; left != 2 {
			t.Errorf("a reader's purge has left %d of 2 records", left)
		}
	})

	t.Run("with a token for the sidecars", func(t *testing.T) {
		people := harness.WriteFile(t, filepath.Join(dir, "people"), "eve:reader:eve-0123456789abcdef")
		c := startFleetConsole(t, append(reach, "--users-file", people, "--sidecar-token-file", harness.WriteFile(t, filepath.Join(dir, "token"), fleetOperator))...)
		if page := c.call("eve-0123456789abcdef", "GET /api/v1/dlq/records", 200); strings.Contains(page, fleetCard) || !strings.Contains(page, "g1") {
			t.Errorf("a reader sees %s", page)
		}
		c.call(fleetOperator, "GET /api/v1/dlq/records", 401)
	})

	t.Run("a purge takes what was counted", func(t *testing.T) {
		c := fleetConsole{t, c.url, c.client}
		counted := fleetGet[dlq.Stats](c, fleetOperator, "GET /api/v1/dlq/stats?service=checkout")
		fleetSetAside(t, guarded, topic, "later")
		last := fleetGet[dlq.ProgressLine](c, fleetOperator, "POST /api/v1/dlq/purge?all=true&through="+counted.Through.String())
		left := fleetGet[dlq.Stats](c, fleetOperator, "GET /api/v1/dlq/stats").Total.Records
		if last.Done != 2 || left != 2 || !strings.Contains(last.Error, "search/") {
			t.Errorf("%d records are left after %+v; want 2 purged, 2 left, and the store that was not counted named", left, last)
		}
		c.call(fleetOperator, "POST /api/v1/dlq/purge?all=true&through="+dlq.SourceID{1}.String(), 400)
		c.call(fleetOperator, "POST /api/v1/dlq/purge?all=true&service=search", 200)
		purges := 0
		for _, entry := range fleetGet[dlq.AuditLog](c, fleetOperator, "GET /api/v1/dlq/audit").Entries {
			if entry.Action == "purge" {
				purges++
				if proven := entry.User == "ann"; proven != strings.HasPrefix(entry.Sidecar, "checkout/") || !strings.HasPrefix(entry.Claimed, "ann via weir console") {
					t.Errorf("the audit log has %+v", entry)
				}
			}
		}
		if purges != 2 {
			t.Errorf("the audit logs have %d purges, want 2", purges)
		}
	})

	t.Run("a stopped replay has true figures, and is safe to repeat", func(t *testing.T) {
		c, slow := fleetConsole{t, c.url, c.client}, harness.CreateTopic(t, cluster, 1)
		var values []string
		for _, sidecar := range []*harness.Sidecar{guarded, open} {
			values = append(values, fleetSetAside(t, sidecar, slow, harness.Numbered(sidecar.Admin, 200)...)...)
		}
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, c.url+"/api/v1/dlq/replay?skip_checks=true&rate=10&topic="+slow, nil)
		r.Header.Set("Authorization", "Bearer "+fleetOperator)
		response, err := c.client.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		var line dlq.ProgressLine
		for lines := json.NewDecoder(response.Body); !line.Finished; {
			if err := lines.Decode(&line); err != nil {
				t.Fatal(err)
			}
			if line.Done >= 6 && !line.Finished {
				c.call(fleetOperator, "POST /api/v1/dlq/stop?job="+line.Job, 200)
			}
		}
		left := fleetGet[dlq.Stats](c, fleetOperator, "GET /api/v1/dlq/stats?topic="+slow).Total.Records
		if sent := int64(len(harness.ReadTopic(t, cluster, slow))); !line.Stopped || line.Done != sent || line.Left != left || sent+left != 400 {
			t.Errorf("%d records are in the topic and %d left, after %+v", sent, left, line)
		}

		// A tab that is closed hangs up. The job is then run again at once.
		r, _ = http.NewRequestWithContext(t.Context(), http.MethodPost, r.URL.String(), nil)
		r.Header.Set("Authorization", "Bearer "+fleetOperator)
		closed, err := c.client.Do(r)
		if err != nil {
			t.Fatal(err)
		}
		line = dlq.ProgressLine{}
		for lines := json.NewDecoder(closed.Body); line.Done < 4; {
			if err := lines.Decode(&line); err != nil {
				t.Fatal(err)
			}
		}
		closed.Body.Close()
		harness.Eventually(t, "all are replayed", func() bool {
			c.call(fleetOperator, "POST /api/v1/dlq/replay?skip_checks=true&topic="+slow, 200)
			return fleetGet[dlq.Stats](c, fleetOperator, "GET /api/v1/dlq/stats?topic="+slow).Total.Records == 0
		})
		harness.CheckOnce(t, harness.ReadTopic(t, cluster, slow), values)
	})
}

func TestBrowserShowsAndReplaysAFleet(t *testing.T) {
	t.Parallel()
	b, cluster, redis := startBrowser(t), harness.SharedBroker(t), harness.StartRedis(t)
	payments, clicks, relay := harness.CreateTopic(t, cluster, 1), harness.CreateTopic(t, cluster, 1), harness.StartRelay(t, cluster)
	access := "users_file: '" + harness.WriteFile(t, filepath.Join(t.TempDir(), "users"), fleetUsers) + "'"
	shared := harness.SidecarOptions{Config: redisConfig(redis.URL, "")}
	first, second := fleetSidecar(t, cluster, "checkout", access, shared), fleetSidecar(t, cluster, "checkout", access, shared)
	search := fleetSidecar(t, relay, "search", access, harness.SidecarOptions{Config: "store: {max_bytes: 1MiB}"})
	values := append(fleetSetAside(t, first, payments, "a", "b"), fleetSetAside(t, second, payments, "c")...)
	values = append(values, fleetSetAside(t, search, payments, "d", "e")...)
	fleetSetAside(t, search, clicks, "f")
	c := startFleetConsole(t, "--admin", strings.Join([]string{first.Admin, second.Admin, search.Admin}, ","))

	b.do(chromedp.Navigate(c.url))
	b.press("Read-only or operator token", fleetOperator+kb.Enter)
	b.await("3 sidecars of 2 services", "6 dead letters at")
	b.press(payments, kb.Enter)
	b.await("5 records, oldest first", "search/")
	b.press("Replay all 5", kb.Enter)
	b.await("0 records will be sent")
	b.do(chromedp.SendKeys(`input[name=skip_checks]`, " "))
	b.await("5 records will be sent")
	b.press("Your name", "ann")
	b.press("Replay 5 records", kb.Enter)
	b.await("Replayed 5 records")
	harness.CheckOnce(t, harness.ReadTopic(t, cluster, payments), values)
	b.press("Close", kb.Enter)
	b.press("Audit log", kb.Enter)
	b.await("3 replayed", "2 replayed", "ann, operator")
	b.inspect("fleet-audit")

	relay.Down()
	dlqSend(t, search, harness.Sarama, &kgo.Record{Topic: clicks, Value: make([]byte, 300<<10), Headers: []kgo.RecordHeader{{Key: "absent"}}})
	second.Kill()
	search.WriteRule(fleetRule + "\nacks: all\nmax_record_bytes: 900KiB")
	b.press("Overview", kb.Enter)
	b.await("search is 29% full with")
	b.await("Spooling at search: 1 record", "No response from checkout/", "1 of 2", "An old policy runs at checkout/")
	b.inspect("fleet")
	b.press("Policy", kb.Enter)
	b.await("Policies and releases", "newest")
	b.inspect("fleet-policy")

	b.press("Dead letters", kb.Enter)
	b.await("This page lacks what is stored at checkout/", "2 records")
	b.inspect("fleet-letters")
	id := browserGet(b, chromedp.Evaluate[string](`document.querySelector('a.mono').innerText`))
	b.press(id, kb.Enter)
	b.press("Mend", kb.Enter)
	b.await("lacks the header")
	b.press("Add a header", kb.Enter+"absent")
	b.await("It passes its rule")
	b.press("Save and replay", kb.Enter)
	b.await("their topic cannot be checked") // its cluster is down
	b.press("Cancel", kb.Enter)
	if mended := fleetGet[dlq.Record](c, fleetOperator, "GET /api/v1/dlq/records/"+id); len(mended.Headers) != 1 {
		t.Errorf("the mend has not reached its sidecar: %+v", mended)
	}

	b.press("Overview", kb.Enter)
	b.press("search", kb.Enter)
	b.await("Service search", search.Admin)
	b.inspect("fleet-service")
	b.do(chromedp.Click(`a[href^="sidecars/"]`))
	b.await("← Fleet", "search/", "The outbox holds 1 record")
	b.inspect("fleet-sidecar")
}

func TestFleetConsoleShowsTheActiveCluster(t *testing.T) {
	t.Parallel()
	clusters := startTwoClusters(t, "on_exhausted: spool")
	c := startFleetConsole(t, "--admin", clusters.sidecar.Admin)
	for number, active := range []string{"primary", "standby"} {
		if number > 0 {
			clusters.decide(number)
		}
		harness.Eventually(t, "the "+active+" is shown", func() bool { return strings.Contains(c.call("", "GET /api/v1/fleet", 200), `"active":"`+active+`"`) })
	}
}

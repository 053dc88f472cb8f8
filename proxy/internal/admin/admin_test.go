package admin

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/auth/authtest"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
)

const (
	readToken     = "read-0123456789abcdef"
	operatorToken = "operator-0123456789abcdef"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tokenFile(t *testing.T, token string) string {
	path := filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(path, []byte(token+"\r\n"), 0o600))
	return path
}

func bothTokens(t *testing.T) config.AdminAccess {
	return config.AdminAccess{ReadTokenFile: tokenFile(t, readToken), OperatorTokenFile: tokenFile(t, operatorToken)}
}

// newTestServer serves a store with one dead letter.
func newTestServer(t *testing.T, access config.AdminAccess) (*Server, *manager.Manager) {
	backend, err := bolt.Open(t.TempDir(), bolt.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, backend.Close()) })
	must(t, backend.Commit(t.Context(), &store.Tx{Add: []store.Entry{storetest.Entry(store.Dead, store.Partition{Topic: "orders"}, "v")}}))
	records := manager.New(manager.Options{Store: backend})
	server, err := New(Options{
		Access: access, DLQ: records, Metrics: prometheus.NewRegistry(), Status: func() Status { return Status{} },
		Options: httpapi.Options{Ready: func() error { return nil }},
	})
	must(t, err)
	t.Cleanup(server.Close)
	return server, records
}

// ask hands the server a request such as "GET /path", with headers such as "Host: name".
func ask(s *Server, line string, headers ...string) *httptest.ResponseRecorder {
	method, target, _ := strings.Cut(line, " ")
	request, response := httptest.NewRequest(method, "http://127.0.0.1:9644"+target, nil), httptest.NewRecorder()
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Set(name, value)
		}
	}
	s.HTTP.Handler.ServeHTTP(response, request)
	return response
}

var (
	reads = []string{
		"GET /metrics", "GET " + statusPath, "GET " + dlq.StorePath, "GET " + dlq.StatsPath, "GET " + dlq.RecordsPath, "GET " + dlq.RecordsPath + "/x",
		"GET " + dlq.ExportPath, "GET " + dlq.AuditPath, "GET /api/v1/unknown",
	}
	changes = []string{
		"POST " + dlq.ImportPath, "POST " + dlq.ReplayPath + "?all=true", "POST " + dlq.PurgePath + "?all=true",
		"POST " + dlq.StopPath + "?job=x", "POST " + dlq.RecordsPath + "/x/mend?dry_run=true",
	}
)

func expectStatus(t *testing.T, s *Server, lines []string, want int, headers ...string) {
	t.Helper()
	for _, line := range lines {
		got := ask(s, line, headers...).Code
		if admitted := got != http.StatusUnauthorized && got != http.StatusForbidden; got != want && (want != http.StatusOK || !admitted) {
			t.Errorf("%s with %q: got %d, want %d", line, headers, got, want)
		}
	}
}

func expectPending(t *testing.T, records *manager.Manager, want int64) {
	t.Helper()
	if stats, err := records.Stats(t.Context(), dlq.Filter{}); err != nil || stats.Total.Records != want {
		t.Fatalf("%d records are pending, want %d: %v", stats.Total.Records, want, err)
	}
}

func TestTokensDecideWhoReadsAndWhoChanges(t *testing.T) {
	t.Parallel()
	access := bothTokens(t)
	s, records := newTestServer(t, access)
	for _, header := range []string{"Accept: */*", "Authorization: Bearer ", "Authorization: Bearer " + readToken + "x", "Authorization: Basic " + operatorToken} {
		expectStatus(t, s, append(reads, changes...), http.StatusUnauthorized, header)
	}
	expectStatus(t, s, []string{"GET /healthz", "GET /readyz"}, http.StatusOK, "Host: 10.0.0.7:9644")
	expectStatus(t, s, reads, http.StatusOK, "Authorization: Bearer "+readToken, "Host: weir.internal")
	expectStatus(t, s, changes, http.StatusForbidden, "Authorization: Bearer "+readToken)
	expectPending(t, records, 1)

	must(t, os.WriteFile(access.OperatorTokenFile, []byte("rotated-0123456789abcdef"), 0o600))
	expectStatus(t, s, changes, http.StatusUnauthorized, "Authorization: Bearer "+operatorToken)
	expectStatus(t, s, append(reads, changes...), http.StatusOK, "Authorization: bearer rotated-0123456789abcdef")
	expectPending(t, records, 0)
}

func TestForeignPagesNeitherReadNorChange(t *testing.T) {
	t.Parallel()
	s, records := newTestServer(t, config.AdminAccess{})
	for _, headers := range [][]string{
		{"Origin: https://other.example"}, {"Origin: null"}, {"Origin: http://127.0.0.1:3000"},
		{"Sec-Fetch-Site: cross-site"}, {"Sec-Fetch-Site: same-site"},
		{"Host: other.example:9644", "Origin: http://other.example:9644", "Sec-Fetch-Site: same-origin"},
		{"Host: localhost.other.example"},
	} {
		expectStatus(t, s, append(reads, changes...), http.StatusForbidden, headers...)
	}
	expectPending(t, records, 1)
	for _, host := range []string{"localhost:9644", "[::1]:9644", "127.0.0.1"} {
		expectStatus(t, s, reads, http.StatusOK, "Host: "+host, "Origin: http://"+host)
	}
}

func TestWeakTokensAreRefusedWithoutBeingShown(t *testing.T) {
	t.Parallel()
	for want, access := range map[string]config.AdminAccess{
		"at least 16":  {OperatorTokenFile: tokenFile(t, "hunter2")},
		"same token":   {OperatorTokenFile: tokenFile(t, readToken), ReadTokenFile: tokenFile(t, readToken)},
		"no such file": {ReadTokenFile: filepath.Join(t.TempDir(), "missing")},
	} {
		if _, err := New(Options{Access: access}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMistypedRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	s, records := newTestServer(t, config.AdminAccess{})
	for _, query := range []string{"", "?all=false", "?all=true&topics=a", "?all=true&topic=", "?all=true&topic=a;b", "?all=true&dryrun=true", "?all=yes"} {
		if response := ask(s, "POST "+dlq.PurgePath+query); response.Code != http.StatusBadRequest || !strings.HasPrefix(response.Body.String(), `{"error":`) {
			t.Errorf("%q: %d %s", query, response.Code, response.Body)
		}
	}
	expectStatus(t, s, []string{"GET " + dlq.PurgePath + "?all=true"}, http.StatusNotFound)
	expectPending(t, records, 1)
}

func TestClientSpeaksTLSWithAToken(t *testing.T) {
	t.Parallel()
	ca, access := authtest.NewCA(t), bothTokens(t)
	leaf := ca.Issue("sidecar")
	access.TLS = &config.TLS{CertFile: leaf.CertFile, KeyFile: leaf.KeyFile}
	s, _ := newTestServer(t, access)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = s.Serve(listener) }()
	client := func(options dlq.ClientOptions) *dlq.Client {
		options.Addresses = []string{listener.Addr().String()}
		c, err := dlq.NewClient(options)
		must(t, err)
		t.Cleanup(c.Close)
		return c
	}
	for want, options := range map[string]dlq.ClientOptions{
		"it serves HTTPS":     {Token: operatorToken},
		"unknown authority":   {Token: operatorToken, TLS: authtest.NewCA(t).Client()},
		"needs a valid token": {TLS: ca.Client()},
	} {
		if err := client(options).Export(t.Context(), dlq.Filter{}, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	operator := client(dlq.ClientOptions{Token: operatorToken, TLS: ca.Client(), User: "oncall"})
	var id dlq.RecordID
	for record, err := range operator.List(t.Context(), dlq.Filter{Key: []byte("key-0")}, dlq.ListOptions{}) {
		must(t, err)
		id = record.ID
	}
	if result, err := operator.Purge(t.Context(), dlq.Filter{All: true}, dlq.PurgeOptions{}, nil); err != nil || result.Done != 1 {
		t.Fatalf("purged %+v: %v", result, err)
	}
	if _, err := operator.Show(t.Context(), id); !errors.Is(err, dlq.ErrNoRecord) {
		t.Errorf("a purged record: %v", err)
	}
	if log, err := operator.Audit(t.Context(), 9); err != nil || log[0].Actor != `operator at 127.0.0.1, says oncall (unverified)` {
		t.Errorf("the audit log is %+v: %v", log, err)
	}
}

package httpapi

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestClientNamesTheRemedyAtAnHTTPSPort(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	for address, want := range map[string]string{
		server.Listener.Addr().String(): "write https:// before the address",
		server.URL:                      "certificate with --admin-ca-file",
	} {
		client, err := NewClient(address, ClientOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := client.Open(t.Context(), http.MethodGet, "/", nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", address, err, want)
		}
	}
}

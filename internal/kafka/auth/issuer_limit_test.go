package auth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAKeySetPastItsLimitIsCalledSo(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"n":"%s"}]}`, strings.Repeat("A", maxIssuerReply))
	}))
	t.Cleanup(server.Close)
	issuer, err := NewIssuer(server.URL, server.URL, "", nil)
	if err == nil {
		_, err = issuer.FetchKeys(t.Context())
	}
	if !strings.Contains(fmt.Sprint(err), "limit of 1 MiB") {
		t.Errorf("got %v", err)
	}
}

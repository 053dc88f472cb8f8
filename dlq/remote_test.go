package dlq_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store"
)

func TestAThousandIDsFitARequestAndMoreGetTheRemedy(t *testing.T) {
	api := httpapi.NewServer(httpapi.Options{Ready: func() error { return nil }})
	api.Mux.HandleFunc("GET /api/", func(w http.ResponseWriter, _ *http.Request) { httpapi.Respond(w, struct{}{}) })
	server := httptest.NewUnstartedServer(api.Mux)
	server.Config.MaxHeaderBytes = api.HTTP.MaxHeaderBytes
	server.Start()
	defer server.Close()
	client, err := dlq.NewClient(dlq.ClientOptions{Addresses: []string{server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	ids := make([]dlq.RecordID, 2000)
	for i := range ids {
		ids[i] = dlq.RecordID{Source: dlq.SourceID(store.NewEntryID(time.Now())), Ordinal: 99_999}
	}
	if _, err := client.Stats(t.Context(), dlq.Filter{IDs: ids[:1000]}); err != nil {
		t.Error(err)
	}
	if _, err := client.Stats(t.Context(), dlq.Filter{IDs: ids}); !errors.Is(err, dlq.ErrBadRequest) || !strings.Contains(err.Error(), "at most 1,000 IDs") {
		t.Errorf("got %v", err)
	}
}

package fleet

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

func TestAJobForOneServiceSparesAnotherInItsStore(t *testing.T) {
	t.Parallel()
	a, apart := startStub(t, "a"), startStub(t, "apart")
	neighbour := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == statusPath {
			httpapi.Respond(w, status{Service: "neighbour", Host: "other"})
			return
		}
		a.Config.Handler.ServeHTTP(w, r)
	}))
	t.Cleanup(neighbour.Close)
	f := startFleet(t, must(httpapi.NewFleet([]string{a.URL, neighbour.URL, apart.URL}, httpapi.ClientOptions{})))
	view := func(service string) *View { return must(f.View(t.Context(), ann, service, dlq.SourceID{})) }
	all, watch := dlq.Filter{All: true, States: []string{"dead"}}, func(dlq.Progress) {}

	_, purgeErr := view("a").Purge(t.Context(), all, dlq.PurgeOptions{}, watch)
	_, replayErr := view("a").Replay(t.Context(), all, dlq.ReplayOptions{}, watch)
	if !errors.Is(purgeErr, dlq.ErrBadRequest) || !errors.Is(replayErr, dlq.ErrBadRequest) || a.purges.Load() != 0 {
		t.Errorf("the purge: %v; the replay: %v", purgeErr, replayErr)
	}
	must(view("a").Purge(t.Context(), dlq.Filter{Topics: []string{"orders"}}, dlq.PurgeOptions{}, watch))
	must(view("apart").Purge(t.Context(), all, dlq.PurgeOptions{}, watch))
	if a.purges.Load() != 1 || apart.purges.Load() != 1 {
		t.Errorf("%d purges by topic, and %d of a store that is not shared", a.purges.Load(), apart.purges.Load())
	}
}

package fleet

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

// stub is a sidecar with one dead letter, whose routes can be made to hang or fail. Real ones are in test/e2e.
type stub struct {
	*httptest.Server
	frozen, planFails atomic.Bool
	withToken, purges atomic.Int32
}

func startStub(t *testing.T, name string) *stub {
	s := &stub{}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			s.withToken.Add(1)
		}
		dryRun := r.URL.Query().Has("dry_run")
		switch path := r.URL.Path; {
		case s.frozen.Load():
			<-r.Context().Done()
		case path == statusPath:
			httpapi.Respond(w, status{Service: name, Host: "pod"})
		case path == dlq.StorePath:
			httpapi.Respond(w, dlq.StoreInfo{ID: name})
		case path == dlq.StatsPath:
			httpapi.Respond(w, dlq.SumRows([]dlq.StatsRow{{Records: 1}}))
		case path == dlq.PurgePath && dryRun && s.planFails.Load():
			w.WriteHeader(http.StatusServiceUnavailable)
		case path == dlq.PurgePath:
			if !dryRun {
				s.purges.Add(1)
			}
			httpapi.Respond(w, dlq.ProgressLine{Progress: dlq.Progress{Total: 1, Done: 1}, Finished: true})
		}
	}))
	t.Cleanup(s.Close)
	return s
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startFleet(t *testing.T, addresses *httpapi.Fleet) *Fleet {
	f := Start(Options{Addresses: addresses, Timeout: time.Second, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(f.Close)
	return f
}

var ann = Caller{Token: "ann"}

func TestASilentSidecarIsNamedAndThenNotAsked(t *testing.T) {
	t.Parallel()
	a, b := startStub(t, "a"), startStub(t, "b")
	f := startFleet(t, must(httpapi.NewFleet([]string{a.URL, b.URL}, httpapi.ClientOptions{})))
	view := must(f.View(t.Context(), ann, "", dlq.SourceID{}))
	b.frozen.Store(true)
	if stats := must(view.Stats(t.Context(), dlq.Filter{})); stats.Total.Records != 1 || len(stats.Missing) != 1 || stats.Missing[0] != (Missing{"b/pod", "no response in 1s"}) {
		t.Errorf("as it freezes: %+v", stats)
	}
	sidecars, _ := f.members()
	if sidecars[1].state().silence == nil {
		t.Error("the next page would wait for it too")
	}
	asked := b.withToken.Load()
	f.Changed()
	silent := must(f.Overview(t.Context(), ann)).Sidecars[1]
	must(must(f.View(t.Context(), ann, "", dlq.SourceID{})).Stats(t.Context(), dlq.Filter{}))
	if silent.Name != "b/pod" || silent.SilentSince.IsZero() || b.withToken.Load() != asked {
		t.Errorf("it was asked %d times more, and is shown as %+v", b.withToken.Load()-asked, silent)
	}
}

func TestAPurgeLeavesAloneAStoreThatItsDryRunDidNotShow(t *testing.T) {
	t.Parallel()
	a, b, all := startStub(t, "a"), startStub(t, "b"), dlq.Filter{All: true}
	f := startFleet(t, must(httpapi.NewFleet([]string{a.URL, b.URL}, httpapi.ClientOptions{})))
	through := must(must(f.View(t.Context(), ann, "", dlq.SourceID{})).Stats(t.Context(), all)).Through
	b.planFails.Store(true)
	plan := must(must(f.View(t.Context(), ann, "", through)).Purge(t.Context(), all, dlq.PurgeOptions{DryRun: true}, nil))
	result, err := must(f.View(t.Context(), ann, "", through)).Purge(t.Context(), all, dlq.PurgeOptions{}, func(dlq.Progress) {})
	if plan.Done != 1 || len(plan.Warnings) != 1 || result.Done != 1 || b.purges.Load() != 0 || err == nil || !strings.Contains(err.Error(), "b/pod") {
		t.Errorf("planned %+v, did %+v: %v", plan, result, err)
	}
}

func TestSidecarsComeAndGoWithTheirName(t *testing.T) {
	t.Parallel()
	address := netip.MustParseAddrPort(startStub(t, "a").Listener.Addr().String())
	addresses := must(httpapi.NewFleet([]string{strings.Replace(address.String(), "127.0.0.1", "dns:pods.test", 1)}, httpapi.ClientOptions{}))
	var pods atomic.Int32
	addresses.Lookup = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{address.Addr()}[:pods.Load()], nil
	}
	f := startFleet(t, addresses)
	for _, want := range []int{1, 0, 1} {
		pods.Store(int32(want))
		f.lookUp()
		f.Changed()
		if got := must(f.Overview(t.Context(), ann)); len(got.Stores) != want || (f.Sidecar(address.String(), ann) != nil) != (want == 1) {
			t.Errorf("with %d pods: %+v", want, got)
		}
	}
}

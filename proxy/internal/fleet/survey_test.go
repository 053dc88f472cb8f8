package fleet

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
)

func TestSurveysUnderWayAreBounded(t *testing.T) {
	t.Parallel()
	a := startStub(t, "a")
	f := Start(Options{Addresses: must(httpapi.NewFleet([]string{a.URL}, httpapi.ClientOptions{})), Timeout: time.Minute, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(f.Close)
	a.frozen.Store(true)
	var running []*survey
	for i := range 10 * maxSurveys {
		if s := f.surveyFor(Caller{Token: fmt.Sprint(i)}); s != nil {
			running = append(running, s)
		}
		f.Changed()
	}
	if len(running) != maxSurveys {
		t.Fatalf("%d surveys are under way", len(running))
	}
	if _, err := f.Access(t.Context(), ann); !errors.Is(err, errTooManySurveys) {
		t.Errorf("one more got %v", err)
	}
	f.cancel()
	for _, s := range running {
		<-s.done
	}
	if f.surveyFor(ann) == nil {
		t.Error("there is no room after they have ended")
	}
}

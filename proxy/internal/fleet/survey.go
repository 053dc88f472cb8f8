package fleet

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

const (
	// A survey is made again in the background after surveyFresh, and no longer shown after surveyStale.
	surveyFresh, surveyStale = 2 * time.Second, 5 * time.Second

	// maxSurveys bounds those under way. Each token has its own, also a wrong one, with two requests to every sidecar.
	maxSurveys = 32

	statusPath = "/api/v1/status"
)

var (
	errRefused        = errors.New("it does not accept this token")
	errTooManySurveys = fmt.Errorf("the sidecars are being asked for %d other callers; try again in a moment", maxSurveys)
)

// status is what the console reads of a sidecar's status. The first release has only some of it.
type status struct {
	Service        string    `json:"service"`
	Host           string    `json:"host"`
	Started        time.Time `json:"started"`
	Role           string    `json:"role"`
	Active         string    `json:"active"`
	CustodyRefused string    `json:"custody_refused"`
	Release        string    `json:"release"`
	Commit         string    `json:"commit"`
	PolicyHash     string    `json:"policy_hash"`
	BaselineHash   string    `json:"baseline_hash"`
	PolicyTeam     string    `json:"policy_team"`
	Policy         struct {
		Errors []string `json:"errors"`
	} `json:"policy"`
	Cluster struct {
		ID    string `json:"id"`
		Error string `json:"error"`
	} `json:"cluster"`
	Breakers []struct {
		Error string `json:"error"`
	} `json:"breakers"`
	Dropped []struct {
		Records int64 `json:"records"`
	} `json:"dropped"`
}

// report is one sidecar's part of a survey.
type report struct {
	sidecar *sidecar
	known
	name     string // unique within the survey
	status   status
	err      error // there is no status
	store    dlq.StoreInfo
	stats    *dlq.Stats // for one sidecar of each store
	storeErr error
}

// survey is the fleet at one moment, as one caller may see it. It does not change once it is done.
type survey struct {
	began   time.Time
	done    chan struct{}
	reports []*report
	unknown []httpapi.LookupError
}

// surveys keeps the latest survey of each caller, so that open pages share one, and none waits for a slow store.
type surveys struct {
	mu       sync.Mutex
	byCaller map[surveyKey]*callerSurveys
	running  int
}

type surveyKey struct {
	token    [sha256.Size]byte
	readOnly bool
}

type callerSurveys struct {
	latest, next *survey // each may be nil; next is under way
}

func (s *survey) youngerThan(age time.Duration) bool { return s != nil && time.Since(s.began) < age }

// Changed says that records were changed, so that the next page asks again.
func (f *Fleet) Changed() {
	f.surveys.mu.Lock()
	defer f.surveys.mu.Unlock()
	f.surveys.byCaller = nil
}

func (f *Fleet) survey(ctx context.Context, caller Caller) (*survey, error) {
	s := f.surveyFor(caller)
	if s == nil {
		return nil, errTooManySurveys
	}
	select {
	case <-s.done:
		return s, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// surveyFor returns nil if the caller has none, and there is no room for one.
func (f *Fleet) surveyFor(caller Caller) *survey {
	all, key := &f.surveys, surveyKey{sha256.Sum256([]byte(caller.Token)), caller.ReadOnly}
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byCaller, func(_ surveyKey, c *callerSurveys) bool { return c.next == nil && !c.latest.youngerThan(surveyStale) })
	if all.byCaller == nil {
		all.byCaller = map[surveyKey]*callerSurveys{}
	}
	own := cmp.Or(all.byCaller[key], &callerSurveys{})
	all.byCaller[key] = own
	if own.next == nil && !own.latest.youngerThan(surveyFresh) && all.running < maxSurveys {
		all.running++
		next := &survey{began: time.Now(), done: make(chan struct{})}
		own.next = next
		go func() {
			f.ask(next, caller)
			defer f.readPolicies(next, caller)
			all.mu.Lock()
			defer all.mu.Unlock()
			own.latest, own.next = next, nil
			all.running--
			close(next.done)
		}()
	}
	if own.latest.youngerThan(surveyStale) {
		return own.latest
	}
	return own.next
}

// ask fills a survey in, within the timeout.
func (f *Fleet) ask(s *survey, caller Caller) {
	ctx, cancel := context.WithTimeout(f.ctx, f.options.Timeout)
	defer cancel()
	sidecars, unknown := f.members()
	var asking sync.WaitGroup
	var counted sync.Map // the stores' IDs
	for _, one := range sidecars {
		r := &report{sidecar: one, known: one.state()}
		s.reports = append(s.reports, r)
		if r.silence != nil {
			r.err = r.silence
			continue
		}
		api := one.as(caller)
		asking.Go(func() { r.askStatus(ctx, api) })
		asking.Go(func() { r.storeErr = explainTimeout(r.askStore(ctx, dlq.NewRemote(api), &counted), one.timeout) })
	}
	asking.Wait()
	s.reports, s.unknown = named(withoutRepeats(s.reports)), unknown
}

func (r *report) askStatus(ctx context.Context, api *httpapi.Client) {
	err := api.Get(ctx, statusPath, nil, &r.status)
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok && refusal.Status == http.StatusUnauthorized {
		err = errRefused
	}
	r.err = explainTimeout(err, r.sidecar.timeout)
	if err == nil {
		r.service, r.host = r.status.Service, r.status.Host
		r.sidecar.setName(r.service, r.host)
	}
}

func (r *report) askStore(ctx context.Context, store dlq.Backend, counted *sync.Map) (err error) {
	r.store, err = store.Info(ctx)
	if err != nil {
		return err
	}
	if _, taken := counted.LoadOrStore(r.store.ID, true); taken {
		return nil
	}
	stats, err := store.Stats(ctx, dlq.Filter{})
	if err == nil {
		r.stats = &stats
	}
	return err
}

// withoutRepeats keeps one report of a sidecar that has several addresses, as a pod with IPv4 and IPv6 has.
func withoutRepeats(reports []*report) (kept []*report) {
	type process struct {
		host, store string
		started     int64
	}
	first := map[process]*report{}
	for _, r := range reports {
		key := process{r.host, r.store.ID, r.status.Started.UnixNano()}
		if same := first[key]; same != nil && r.err == nil {
			same.stats = cmp.Or(same.stats, r.stats)
			continue
		}
		if r.err == nil {
			first[key] = r
		}
		kept = append(kept, r)
	}
	return kept
}

// named calls each sidecar service/host, and adds its address where that is not enough.
func named(reports []*report) []*report {
	uses := map[string]int{}
	for _, r := range reports {
		r.name = r.host
		if r.service != "" {
			r.name = r.service + "/" + r.host
		}
		uses[r.name]++
	}
	for _, r := range reports {
		if r.name == "" {
			r.name = r.sidecar.api.Address()
		} else if uses[r.name] > 1 {
			r.name += " (" + r.sidecar.api.Address() + ")"
		}
	}
	return reports
}

// serviceName stands for a service that has no name with its only known sidecar.
func (r *report) serviceName() string { return cmp.Or(r.service, r.name) }

package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/proxy/internal/fleet"
)

const (
	// fleetPath responds with a fleet.Overview.
	fleetPath = "/api/v1/fleet"
	// sidecarPath has one sidecar's console and API below it.
	sidecarPath = "/sidecars/{address}"

	// maxFleetRequests bounds the lists and jobs that run at once. Each has a connection to every store.
	maxFleetRequests = 32
)

// FleetOptions configure the fleet's console. Fleet is required.
type FleetOptions struct {
	Access config.AdminAccess
	Fleet  *fleet.Fleet
	// SidecarToken, if set, goes to the sidecars instead of each caller's own. Access must then have tokens.
	SidecarToken func() string
	Logger       *slog.Logger
}

// fleetRoutes serve the console's script with the routes that it needs, over all sidecars.
//
// A request passes two guards: the console's, and then each sidecar's. Whoever is a reader at the console asks the
// sidecars for no more than that, so the lesser role holds, and its masks with it.
type fleetRoutes struct {
	*Server
	FleetOptions
}

// NewFleet returns the server of the fleet's console. It fails if a token or certificate cannot be read.
func NewFleet(options FleetOptions) (*Server, error) {
	log := logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))
	access, secure, err := loadAccess(options.Access, log)
	if err != nil {
		return nil, err
	}
	server := httpapi.NewServer(httpapi.Options{Ready: func() error { return nil }, TLS: secure, Logger: options.Logger})
	s := fleetRoutes{&Server{Server: server, guard: access, log: log}, options}
	running, limited := &jobs{}, atMost(maxFleetRequests, "lists and jobs are running across the fleet")
	s.handle("GET "+statusPath, Reader, s.status)
	s.handle("GET "+fleetPath, Reader, s.overview)
	s.handle("GET "+dlq.StatsPath, Reader, limited(s.stats))
	s.handle("GET "+dlq.RecordsPath, Reader, limited(s.list))
	s.handle("GET "+dlq.RecordsPath+"/{id}", Reader, limited(s.show))
	s.handle("GET "+dlq.AuditPath, Reader, limited(s.audit))
	s.handle("POST "+dlq.RecordsPath+"/{id}/mend", Operator, limited(s.mend))
	s.handle("POST "+dlq.ReplayPath, Operator, limited(running.stoppable(s.replay)))
	s.handle("POST "+dlq.PurgePath, Operator, limited(running.stoppable(s.purge)))
	s.handle("POST "+dlq.StopPath, Operator, running.stop)
	s.Handle("/api/", Reader, func(w http.ResponseWriter, r *http.Request) {
		httpapi.Fail(w, http.StatusNotFound, fmt.Errorf("the fleet's console has no %s %.200q; each sidecar's API is below /sidecars/ADDRESS", r.Method, r.URL.Path))
	})
	s.handleConsole()

	// The pages are the console's own, also for one sidecar: no sidecar's script runs where the token is kept.
	s.Handle("GET "+sidecarPath+"/{$}", nobody, func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, consoleFiles, "console/index.html")
	})
	s.Handle("GET "+sidecarPath+"/console/{file}", nobody, func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, consoleFiles, "console/"+r.PathValue("file"))
	})
	s.Handle("GET "+sidecarPath+"/api/{rest...}", Reader, s.forward)
	s.Handle("POST "+sidecarPath+"/api/{rest...}", Operator, s.forward)
	return s.Server, nil
}

// caller says how a request goes on to the sidecars.
func (s fleetRoutes) caller(r *http.Request) fleet.Caller {
	caller := fleet.Caller{Token: bearerToken(r), ReadOnly: s.guard.role(r) != Operator}
	if s.SidecarToken != nil {
		caller.Token = s.SidecarToken()
	}
	name := s.guard.provenName(r)
	if claimed := r.Header.Get(httpapi.UserHeader); name == "" && claimed != "" {
		name = "self-named " + claimed // a sidecar takes both for claims, so the words must tell them apart
	}
	caller.Claimed = strings.TrimSpace(fmt.Sprintf("%.60s via weir console from %s", name, (&url.URL{Host: r.RemoteAddr}).Hostname()))
	return caller
}

func (s fleetRoutes) handle(pattern string, needs Role, handler dlqHandler) {
	s.Handle(pattern, needs, func(w http.ResponseWriter, r *http.Request) {
		caller := s.caller(r)
		access, err := s.Fleet.Access(r.Context(), caller)
		// A console without tokens has only the sidecars to tell it that one is needed.
		if s.guard.open() && access.Refused > 0 && (access.Accepted == 0 || caller.Token == "") {
			w.Header().Set("WWW-Authenticate", `Bearer realm="weir"`)
			httpapi.Fail(w, http.StatusUnauthorized, errors.New("the sidecars need a valid token, as 'Authorization: Bearer TOKEN'"))
			return
		}
		if needs == Operator && access.Accepted > 0 && !access.Operator {
			httpapi.Fail(w, http.StatusForbidden, errors.New("the sidecars let this token only read; use one with the role operator"))
			return
		}
		if err == nil {
			err = handler(r.Context(), w, r, newQuery(r))
		}
		if err != nil {
			httpapi.Fail(w, statusOf(err), err)
		}
	})
}

// fleetStatus is what the script asks first. Fleet tells it which pages to show.
type fleetStatus struct {
	Fleet bool   `json:"fleet"`
	Role  string `json:"role"`
	User  string `json:"user,omitempty"`
}

func (s fleetRoutes) status(ctx context.Context, w http.ResponseWriter, r *http.Request, _ *query) error {
	access, err := s.Fleet.Access(ctx, s.caller(r))
	status := fleetStatus{Fleet: true, Role: Reader.String(), User: s.guard.provenName(r)}
	if s.guard.role(r) == Operator && (access.Operator || access.Accepted == 0) {
		status.Role = Operator.String()
	}
	return respond(status, err)(w)
}

func (s fleetRoutes) overview(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	if err := q.end(); err != nil {
		return err
	}
	return respond(s.Fleet.Overview(ctx, s.caller(r)))(w)
}

// view takes the query's service, and then its filter. The filter's Through goes to the view.
func (s fleetRoutes) view(ctx context.Context, r *http.Request, q *query, filter func() (dlq.Filter, error)) (*fleet.View, dlq.Filter, error) {
	service := q.text("service")
	f, err := filter()
	if err != nil {
		return nil, f, err
	}
	view, err := s.Fleet.View(ctx, s.caller(r), service, f.Through)
	f.Through, f.All = dlq.SourceID{}, true // filterOrAll has made sure that an empty one is meant
	return view, f, err
}

func (s fleetRoutes) stats(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	view, f, err := s.view(ctx, r, q, q.filter)
	if err != nil {
		return err
	}
	return respond(view.Stats(ctx, f))(w)
}

func (q *query) pageLimit() int {
	limit := q.limit()
	if limit < 1 || limit > dlq.MaxPageSize {
		q.err = cmp.Or(q.err, fmt.Errorf("%w: limit must be from 1 to %d", dlq.ErrBadRequest, dlq.MaxPageSize))
	}
	return limit
}

func (s fleetRoutes) list(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	after, limit := take(q, "after", dlq.RecordID{}, dlq.ParseRecordID), q.pageLimit()
	view, f, err := s.view(ctx, r, q, q.filter)
	if err != nil {
		return err
	}
	return respond(view.List(ctx, f, after, limit))(w)
}

func (s fleetRoutes) find(ctx context.Context, r *http.Request) (fleet.Record, error) {
	id, err := dlq.ParseRecordID(r.PathValue("id"))
	if err != nil {
		return fleet.Record{}, err
	}
	view, err := s.Fleet.View(ctx, s.caller(r), "", dlq.SourceID{})
	if err != nil {
		return fleet.Record{}, err
	}
	return view.Show(ctx, id)
}

func (s fleetRoutes) show(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	if err := q.end(); err != nil {
		return err
	}
	return respond(s.find(ctx, r))(w)
}

func (s fleetRoutes) mend(ctx context.Context, w http.ResponseWriter, r *http.Request, _ *query) error {
	record, err := s.find(ctx, r)
	if err == nil {
		record.Holder.Forward(w, r, dlq.RecordsPath+"/"+record.ID.String()+"/mend")
	}
	return err
}

func (s fleetRoutes) audit(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	before, limit := q.before(), q.pageLimit()
	view, _, err := s.view(ctx, r, q, func() (dlq.Filter, error) { return dlq.Filter{}, q.end() })
	if err != nil {
		return err
	}
	return respond(view.Audit(ctx, before, limit))(w)
}

func (s fleetRoutes) replay(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	options := q.replayOptions()
	view, f, err := s.view(ctx, r, q, q.filterOrAll)
	if err != nil {
		return err
	}
	return streamProgress(ctx, w, func(watch func(dlq.Progress)) (dlq.Progress, error) { return view.Replay(ctx, f, options, watch) })
}

func (s fleetRoutes) purge(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	options := q.purgeOptions()
	view, f, err := s.view(ctx, r, q, q.filterOrAll)
	if err != nil {
		return err
	}
	return streamProgress(ctx, w, func(watch func(dlq.Progress)) (dlq.Progress, error) { return view.Purge(ctx, f, options, watch) })
}

// forward reaches only the fleet's own addresses, and only their API.
func (s fleetRoutes) forward(w http.ResponseWriter, r *http.Request) {
	sidecar, rest := s.Fleet.Sidecar(r.PathValue("address"), s.caller(r)), r.PathValue("rest")
	if sidecar == nil || strings.Contains(rest, "..") || strings.Contains(rest, "%") {
		httpapi.Fail(w, http.StatusNotFound, fmt.Errorf("the fleet has no %.200q; its pod may have gone", r.URL.Path))
		return
	}
	sidecar.Forward(w, r, "/api/"+rest)
}

// Package admin serves the sidecar's admin API, its console, metrics and probes.
package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/policy"
)

// Options configure a Server. Metrics and Ready are required.
type Options struct {
	httpapi.Options
	Access config.AdminAccess
	DLQ    *manager.Manager
	// Policies has the masks for readers. It is nil if there are none.
	Policies *policy.Holder
	Status   func() Status
	Metrics  prometheus.Gatherer
}

// Server serves the admin API.
type Server struct {
	*httpapi.Server
	guard   guard
	records *manager.Manager
	log     *slog.Logger
}

// New returns the admin server. It fails if a token or certificate cannot be read.
func New(options Options) (*Server, error) {
	log := logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))
	access, secure, err := loadAccess(options.Access, log)
	if err != nil {
		return nil, err
	}
	options.TLS = secure
	s := &Server{Server: httpapi.NewServer(options.Options), guard: access, records: options.DLQ, log: log}
	s.Handle("GET /metrics", Reader, httpapi.MetricsHandler(options.Metrics).ServeHTTP)
	s.Handle("GET "+statusPath, Reader, func(w http.ResponseWriter, r *http.Request) {
		status := options.Status()
		status.Role, status.User = s.guard.role(r).String(), s.guard.provenName(r)
		httpapi.Respond(w, status)
	})
	s.handleDLQ(options.DLQ, options.Policies)
	s.handleConsole()
	s.Handle("/api/", Reader, func(w http.ResponseWriter, r *http.Request) {
		httpapi.Fail(w, http.StatusNotFound, fmt.Errorf("this sidecar's API has no %s %.200q", r.Method, r.URL.Path))
	})
	return s, nil
}

// Handle adds a route, in the patterns of http.ServeMux, for callers whose role includes this one.
func (s *Server) Handle(pattern string, needs Role, handler http.HandlerFunc) {
	s.Mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if status, err := s.guard.authorize(r, needs); err != nil {
			s.log.Warn("refused a request to the admin API", "from", r.RemoteAddr, "error", err)
			if status == http.StatusUnauthorized {
				w.Header().Set("WWW-Authenticate", `Bearer realm="weir"`)
			}
			httpapi.Fail(w, status, err)
			return
		}
		if needs > nobody { // an import or a replay takes as long as it takes
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		}
		handler(w, r)
	})
}

// audited runs a request's action once the audit log has it.
func (s *Server) audited(r *http.Request, action string, request url.Values, run func() (outcome string, err error)) error {
	return s.records.Audited(manager.WithActor(r.Context(), s.guard.actor(r)), action, request, run)
}

// streamLine sends one line of JSON Lines at once.
func streamLine[T any](w http.ResponseWriter, line T) {
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(stalledReader))
	if json.NewEncoder(w).Encode(line) == nil {
		_ = control.Flush() // a failure ends the request's context
	}
}

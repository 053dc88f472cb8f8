package admin

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/proxy/internal/failover"
	"github.com/weirmq/weir/proxy/internal/position"
)

// maxFailoverRequests bounds the checks and switches that run at once. Each has connections of its own to both clusters.
const maxFailoverRequests = 4

var errNoStandby = errors.New("this sidecar has no standby cluster; name one in upstream.standby")

// HandleFailover adds the routes that show and move the fleet. service is nil without a standby.
func (s *Server) HandleFailover(service *failover.Service) {
	handle := func(pattern string, needs Role, handler http.HandlerFunc) {
		if service == nil {
			handler = func(w http.ResponseWriter, _ *http.Request) { httpapi.Fail(w, http.StatusConflict, errNoStandby) }
		}
		s.Handle(pattern, needs, handler)
	}
	handle("GET "+httpapi.FailoverPath, Reader, func(w http.ResponseWriter, r *http.Request) {
		httpapi.Respond(w, service.Status(r.Context()))
	})
	slots := make(chan struct{}, maxFailoverRequests)
	handle("POST "+httpapi.FailoverPath, Operator, func(w http.ResponseWriter, r *http.Request) {
		request, err := newQuery(r).failoverRequest()
		if err != nil {
			httpapi.Fail(w, http.StatusBadRequest, err)
			return
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		default:
			httpapi.Fail(w, http.StatusTooManyRequests, errors.New("too many checks and switches are running; wait for one to end"))
			return
		}
		result, err := service.Move(r.Context(), request, s.guard.actor(r).String())
		if !request.DryRun && !errors.Is(err, failover.ErrBadRequest) {
			s.auditDone(r, "failover", outcomeOf(result), err)
		}
		switch {
		case errors.Is(err, failover.ErrBadRequest):
			httpapi.Fail(w, http.StatusBadRequest, err)
		case errors.Is(err, failover.ErrRefused):
			httpapi.Fail(w, http.StatusConflict, err)
		case err != nil:
			httpapi.Fail(w, http.StatusServiceUnavailable, err)
		default:
			httpapi.Respond(w, result)
		}
	})
	handle("POST "+httpapi.FailoverReleasePath, Operator, func(w http.ResponseWriter, r *http.Request) {
		q := newQuery(r)
		release := position.Release{Group: q.text("group"), ClientID: q.text("client_id"), All: q.flag("all")}
		err := q.end()
		if err == nil {
			err = service.Release(r.Context(), release)
		}
		if err != nil {
			httpapi.Fail(w, statusOf(err), err)
			return
		}
		s.auditDone(r, "release", "held consumers may go on", nil)
		httpapi.Respond(w, failover.DecisionOf(service.Switch.State().Decision))
	})
}

func (s *Server) auditDone(r *http.Request, action, outcome string, failure error) {
	if err := s.records.AuditDone(manager.WithActor(r.Context(), s.guard.actor(r)), action, r.URL.Query(), outcome, failure); err != nil {
		s.log.Warn("cannot add to the audit log", "action", action, "error", err)
	}
}

func outcomeOf(result httpapi.FailoverResult) string {
	if !result.Moved {
		return "no decision"
	}
	return "decision " + strconv.FormatInt(result.Decision.Number, 10) + " made the " + result.Decision.Active + " active"
}

func (q *query) failoverRequest() (httpapi.FailoverRequest, error) {
	request := httpapi.FailoverRequest{
		To:          q.text("to"),
		DryRun:      q.flag("dry_run"),
		NoWait:      q.flag("no_wait"),
		OnlyPlanned: q.flag("only_planned"),
		Force:       q.flag("force"),
		After: take(q, "after", nil, func(text string) (*int64, error) {
			number, err := strconv.ParseInt(text, 10, 64)
			return &number, err
		}),
		Timeout:    take(q, "timeout", httpapi.DefaultFailoverTimeout, time.ParseDuration),
		SkipTopics: q.values["skip_topic"],
	}
	delete(q.values, "skip_topic")
	return request, q.end()
}

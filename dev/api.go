package dev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/sock"
)

// The paths that a stack adds to the admin API. No other sidecar has them, and no broker.
const (
	// OutagePath responds with an Outage. A POST with ?duration= first stops the brokers.
	OutagePath = "/api/v1/dev/outage"
	// FaultsPath responds with Faults. A POST first injects the Fault in its body.
	FaultsPath = "/api/v1/dev/faults"
	// These take a POST, and respond with Faults. All but the first take a Target.
	ClearPath       = FaultsPath + "/clear"
	StopBrokerPath  = FaultsPath + "/stop-broker"
	KillBrokerPath  = FaultsPath + "/kill-broker"
	StartBrokerPath = FaultsPath + "/start-broker"
	// MoveLeaderPath takes a POST with a Target, and responds with one that has the new leader.
	MoveLeaderPath = FaultsPath + "/move-leader"
)

const maxBodyBytes = 4096

// Target names a broker, and for MoveLeaderPath a partition.
type Target struct {
	Broker    int32  `json:"broker"`
	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition,omitempty"`
}

// badRequestError is the caller's own fault.
type badRequestError struct{ error }

func badRequest(format string, args ...any) error {
	return badRequestError{fmt.Errorf(format, args...)}
}

func (s *Stack) routes() map[string]http.HandlerFunc {
	onBroker := func(act func(context.Context, int32) error) http.HandlerFunc {
		return withBody(func(ctx context.Context, t Target) (Faults, error) { return s.faultsAfter(act(ctx, t.Broker)) })
	}
	return map[string]http.HandlerFunc{
		"GET " + OutagePath: func(w http.ResponseWriter, _ *http.Request) { httpapi.Respond(w, s.cluster.outage.Load()) },
		"POST " + OutagePath: handle(func(r *http.Request) (Outage, error) {
			duration, _ := time.ParseDuration(r.URL.Query().Get("duration")) // what does not parse is zero, which is refused
			return s.Outage(r.Context(), duration)
		}),
		"GET " + FaultsPath:       func(w http.ResponseWriter, _ *http.Request) { httpapi.Respond(w, s.Faults()) },
		"POST " + FaultsPath:      withBody(func(_ context.Context, f Fault) (Faults, error) { return s.faultsAfter(s.Inject(f)) }),
		"POST " + ClearPath:       handle(func(r *http.Request) (Faults, error) { return s.faultsAfter(s.ClearFaults(r.Context())) }),
		"POST " + StopBrokerPath:  onBroker(s.StopBroker),
		"POST " + KillBrokerPath:  onBroker(s.KillBroker),
		"POST " + StartBrokerPath: onBroker(s.StartBroker),
		"POST " + MoveLeaderPath: withBody(func(ctx context.Context, t Target) (_ Target, err error) {
			t.Broker, err = s.MoveLeader(ctx, t.Topic, t.Partition, t.Broker)
			return t, err
		}),
	}
}

func (s *Stack) faultsAfter(err error) (Faults, error) { return s.Faults(), err }

func handle[Out any](serve func(*http.Request) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch out, err := serve(r); {
		case errors.As(err, new(badRequestError)):
			httpapi.Fail(w, http.StatusBadRequest, err)
		case err != nil:
			httpapi.Fail(w, http.StatusServiceUnavailable, err)
		default:
			httpapi.Respond(w, out)
		}
	}
}

func withBody[In, Out any](serve func(context.Context, In) (Out, error)) http.HandlerFunc {
	return handle(func(r *http.Request) (out Out, _ error) {
		var in In
		decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxBodyBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&in); err != nil {
			return out, badRequest("the body is not the JSON that this path takes: %w", err)
		}
		return serve(r.Context(), in)
	})
}

// newOwnAdmin serves the routes where no sidecar does. It has no tokens, so it listens on loopback, and turns web pages away.
func (s *Stack) newOwnAdmin(metrics prometheus.Gatherer, log *slog.Logger) *httpapi.Server {
	server := httpapi.NewProbes(httpapi.Options{Ready: func() error { return nil }, Logger: log}, metrics)
	server.HTTP.WriteTimeout = 2 * moveTimeout
	origins := http.NewCrossOriginProtection()
	for pattern, handler := range s.routes() {
		server.Mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			// A page whose own name is made to resolve to loopback is its own origin, but it cannot change the Host.
			if origins.Check(r) != nil || !sock.IsLoopback((&url.URL{Host: r.Host}).Hostname()) {
				httpapi.Fail(w, http.StatusForbidden, errors.New("this API serves only localhost, and no other site's pages"))
				return
			}
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
			handler(w, r)
		})
	}
	server.Mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		httpapi.Fail(w, http.StatusNotFound, errors.New("this weir dev runs without a sidecar, so it serves only its faults and /metrics"))
	})
	return server
}

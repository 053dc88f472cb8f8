package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/manager"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

const (
	jsonLines = "application/jsonl"

	// maxLongRequests bounds the exports, imports, mends, replays, purges and verifications that run at once, and so their memory.
	maxLongRequests = 8
	// stalledReader is how long a stream waits for its caller to take more.
	stalledReader = 10 * time.Minute
)

// dlqHandler returns an error only if it has not begun to respond.
type dlqHandler func(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error

type dlqRoutes struct{ records *manager.Manager }

func (s *Server) handleDLQ(records *manager.Manager, policies *policy.Holder) {
	long := atMost(maxLongRequests, "exports, imports, mends, replays, purges or verifications are running")
	handle := func(pattern string, needs Role, handler dlqHandler) {
		s.Handle(pattern, needs, func(w http.ResponseWriter, r *http.Request) {
			ctx := manager.WithActor(r.Context(), s.guard.actor(r))
			if policies != nil && s.guard.role(r) != Operator {
				ctx = manager.WithMasks(ctx, policies.Load())
			}
			if err := handler(ctx, w, r, newQuery(r)); err != nil {
				httpapi.Fail(w, statusOf(err), explainEnd(ctx, err))
			}
		})
	}
	routes, running := dlqRoutes{records}, &jobs{}
	handle("GET "+dlq.StorePath, Reader, routes.info)
	handle("GET "+dlq.StatsPath, Reader, routes.stats)
	handle("GET "+dlq.RecordsPath, Reader, routes.list)
	handle("GET "+dlq.RecordsPath+"/{id}", Reader, routes.show)
	handle("GET "+dlq.AuditPath, Reader, routes.audit)
	handle("GET "+dlq.AuditPath+"/{id}", Reader, long(routes.auditedRecords))
	handle("GET "+dlq.VerifyPath, Reader, long(routes.verify))
	handle("GET "+dlq.ExportPath, Reader, long(routes.export))
	handle("POST "+dlq.ImportPath, Operator, long(routes.importFile))
	handle("POST "+dlq.ImportTopicPath, Operator, long(routes.importTopic))
	handle("POST "+dlq.ReplayPath, Operator, long(running.stoppable(routes.replay)))
	handle("POST "+dlq.PurgePath, Operator, long(running.stoppable(routes.purge)))
	handle("POST "+dlq.StopPath, Operator, running.stop)
	handle("POST "+dlq.RecordsPath+"/{id}/mend", Operator, long(routes.mend))
}

// atMost returns a wrapper whose handlers serve n requests at once between them, and refuse any more.
func atMost(n int, running string) func(dlqHandler) dlqHandler {
	slots := make(chan struct{}, n)
	return func(handler dlqHandler) dlqHandler {
		return func(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
				return handler(ctx, w, r, q)
			default:
				httpapi.Fail(w, http.StatusTooManyRequests, fmt.Errorf("%d %s; wait for one to end", n, running))
				return nil
			}
		}
	}
}

func statusOf(err error) int {
	switch {
	case errors.Is(err, dlq.ErrBadRequest):
		return http.StatusBadRequest
	case errors.Is(err, dlq.ErrNoRecord):
		return http.StatusNotFound
	case errors.Is(err, store.ErrConflict), errors.Is(err, dlq.ErrChanged):
		return http.StatusConflict
	case errors.Is(err, store.ErrFull):
		return http.StatusInsufficientStorage
	}
	return http.StatusServiceUnavailable
}

func explainEnd(ctx context.Context, err error) error {
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// respond returns a function that responds with a call's result, or passes its error on.
func respond[T any](body T, err error) func(http.ResponseWriter) error {
	return func(w http.ResponseWriter) error {
		if err == nil {
			httpapi.Respond(w, body)
		}
		return err
	}
}

func (routes dlqRoutes) info(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	if err := q.end(); err != nil {
		return err
	}
	return respond(routes.records.Info(ctx))(w)
}

func (routes dlqRoutes) stats(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	f, err := q.filter()
	if err != nil {
		return err
	}
	return respond(routes.records.Stats(ctx, f))(w)
}

func (routes dlqRoutes) list(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	after, limit := take(q, "after", dlq.RecordID{}, dlq.ParseRecordID), q.limit()
	f, err := q.filter()
	if err != nil {
		return err
	}
	return respond(routes.records.List(ctx, f, after, limit))(w)
}

func (routes dlqRoutes) show(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	id, err := dlq.ParseRecordID(r.PathValue("id"))
	if err := errors.Join(err, q.end()); err != nil {
		return err
	}
	return respond(routes.records.Show(ctx, id))(w)
}

func (routes dlqRoutes) audit(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	before, limit := q.before(), q.limit()
	if err := q.end(); err != nil {
		return err
	}
	entries, err := routes.records.Audit(ctx, before, limit)
	return respond(dlq.AuditLog{Entries: entries}, err)(w)
}

// streamWriter remembers whether a response has begun, and gives up on a caller that stops reading.
type streamWriter struct {
	w     http.ResponseWriter
	begun bool
}

func (s *streamWriter) Write(p []byte) (int, error) {
	s.begun = true
	_ = http.NewResponseController(s.w).SetWriteDeadline(time.Now().Add(stalledReader))
	return s.w.Write(p)
}

func (routes dlqRoutes) export(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	f, err := q.filter()
	if err != nil {
		return err
	}
	return streamWhole(w, jsonLines, func(out io.Writer) error { return routes.records.Export(ctx, f, out) })
}

// streamWhole responds with what write writes, and returns its error unless the response has begun.
func streamWhole(w http.ResponseWriter, contentType string, write func(io.Writer) error) error {
	w.Header().Set("Content-Type", contentType)
	out := &streamWriter{w: w}
	err := write(out)
	if err != nil && out.begun {
		panic(http.ErrAbortHandler) // breaks the connection, so that no client takes a part for the whole
	}
	return err
}

func (routes dlqRoutes) importFile(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	// A caller that is still sending would miss the response.
	defer func() { _, _ = io.Copy(io.Discard, r.Body) }()
	dryRun := q.flag("dry_run")
	if err := q.end(); err != nil {
		return err
	}
	return respond(routes.records.Import(ctx, r.Body, dryRun))(w)
}

func (routes dlqRoutes) importTopic(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	options := dlq.TopicImportOptions{Topic: q.text("topic"), Principal: q.text("principal"), DryRun: q.flag("dry_run")}
	if err := q.end(); err != nil {
		return err
	}
	return respond(routes.records.ImportTopic(ctx, options))(w)
}

func (routes dlqRoutes) replay(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	options := q.replayOptions()
	f, err := q.filterOrAll()
	if err != nil {
		return err
	}
	return streamProgress(ctx, w, func(watch func(dlq.Progress)) (dlq.Progress, error) {
		return routes.records.Replay(ctx, f, options, watch)
	})
}

func (routes dlqRoutes) purge(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	options := q.purgeOptions()
	f, err := q.filterOrAll()
	if err != nil {
		return err
	}
	return streamProgress(ctx, w, func(watch func(dlq.Progress)) (dlq.Progress, error) {
		return routes.records.Purge(ctx, f, options, watch)
	})
}

func streamProgress(ctx context.Context, w http.ResponseWriter, run func(watch func(dlq.Progress)) (dlq.Progress, error)) error {
	w.Header().Set("Content-Type", jsonLines)
	begun := false
	result, err := run(func(p dlq.Progress) {
		begun = true
		streamLine(w, dlq.ProgressLine{Progress: p, Job: jobOf(ctx)})
	})
	last := dlq.ProgressLine{Progress: result, Finished: true}
	if err != nil && !begun {
		return err
	} else if err != nil {
		last.Error = explainEnd(ctx, err).Error()
		last.Stopped = errors.Is(context.Cause(ctx), errStopped)
	}
	streamLine(w, last)
	return nil
}

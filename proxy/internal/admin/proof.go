package admin

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
)

func (routes dlqRoutes) verify(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	f, err := q.filter()
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", jsonLines)
	stream := &streamWriter{w: w}
	out := bufio.NewWriterSize(stream, 64<<10)
	summary, err := routes.records.Verify(ctx, f, func(finding dlq.Finding) error { return jsonl.Write(out, dlq.VerifyLine{Record: &finding}) })
	last := dlq.VerifyLine{Summary: &summary}
	if err != nil && !stream.begun {
		return err
	} else if err != nil {
		last = dlq.VerifyLine{Error: explainEnd(ctx, err).Error()}
	}
	if jsonl.Write(out, last) == nil {
		_ = out.Flush() // a caller that has gone misses the last line, and so knows
	}
	return nil
}

func (routes dlqRoutes) auditedRecords(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	var id dlq.SourceID
	if err := id.UnmarshalText([]byte(r.PathValue("id"))); err != nil {
		return fmt.Errorf("%w: %.60q is not an entry's ID", dlq.ErrBadRequest, r.PathValue("id"))
	}
	if err := q.end(); err != nil {
		return err
	}
	return streamWhole(w, "text/plain; charset=utf-8", func(out io.Writer) error { return routes.records.AuditedRecords(ctx, id, out) })
}

package admin

import (
	"context"
	"net/http"

	"github.com/weirmq/weir/dlq"
)

func (routes dlqRoutes) importTopic(ctx context.Context, w http.ResponseWriter, _ *http.Request, q *query) error {
	text := func(text string) (string, error) { return text, nil }
	options := dlq.TopicImportOptions{Topic: take(q, "topic", "", text), Principal: take(q, "principal", "", text), DryRun: q.flag("dry_run")}
	if err := q.end(); err != nil {
		return err
	}
	return respond(routes.records.ImportTopic(ctx, options))(w)
}

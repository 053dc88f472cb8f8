package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/weirmq/weir/dlq"
)

// query reads a request's parameters. Each is taken once, and any that is left over is an error.
type query struct {
	values url.Values
	err    error // the first
}

func newQuery(r *http.Request) *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = fmt.Errorf("%w: %w", dlq.ErrBadRequest, err)
	}
	return &query{values, err}
}

func take[T any](q *query, name string, fallback T, parse func(string) (T, error)) T {
	given := q.values[name]
	delete(q.values, name)
	if len(given) == 0 {
		return fallback
	}
	value, err := parse(given[0])
	if err != nil || len(given) > 1 || given[0] == "" {
		q.err = cmp.Or(q.err, fmt.Errorf("%w: %s cannot be %.100q", dlq.ErrBadRequest, name, given))
	}
	return value
}

func (q *query) flag(name string) bool { return take(q, name, false, strconv.ParseBool) }
func (q *query) limit() int            { return take(q, "limit", 100, strconv.Atoi) }

func (q *query) text(name string) string {
	return take(q, name, "", func(text string) (string, error) { return text, nil })
}

func (q *query) before() time.Time {
	return take(q, "before", time.Time{}, func(text string) (time.Time, error) { return time.Parse(time.RFC3339, text) })
}

func (q *query) purgeOptions() dlq.PurgeOptions {
	return dlq.PurgeOptions{IncludeOutbox: q.flag("include_outbox"), DryRun: q.flag("dry_run")}
}

func (q *query) replayOptions() dlq.ReplayOptions {
	return dlq.ReplayOptions{
		ToTopic:        q.text("to_topic"),
		ToSource:       q.flag("to_source"),
		IncludeInDoubt: q.flag("include_in_doubt"),
		OverwriteNewer: q.flag("overwrite_newer"),
		SkipChecks:     q.flag("skip_checks"),
		NewTimestamp:   q.flag("new_timestamp"),
		KeepTimestamp:  q.flag("keep_timestamp"),
		Partitioner:    q.text("partitioner"),
		Rate:           take(q, "rate", 0, func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }),
		DryRun:         q.flag("dry_run"),
		Timeout:        take(q, "timeout", 0, time.ParseDuration),
	}
}

// end is for a request that has no more parameters.
func (q *query) end() error {
	for name := range q.values {
		q.err = cmp.Or(q.err, fmt.Errorf("%w: there is no parameter %.100q", dlq.ErrBadRequest, name))
	}
	return q.err
}

// filter takes all that is left.
func (q *query) filter() (dlq.Filter, error) {
	f, err := dlq.ParseFilter(q.values, time.Now().UTC())
	return f, cmp.Or(q.err, err)
}

// filterOrAll keeps a forgotten filter from meaning everything.
func (q *query) filterOrAll() (dlq.Filter, error) {
	all := q.flag("all")
	f, err := q.filter()
	if err == nil && !all && !f.Narrows() {
		err = fmt.Errorf("%w: give a filter, or all=true", dlq.ErrBadRequest)
	}
	return f, err
}

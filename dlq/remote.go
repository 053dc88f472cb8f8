package dlq

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/httpapi"
)

// remote is the Backend behind one sidecar's admin API.
type remote struct{ api *httpapi.Client }

// translate turns the API's refusals into the errors of this package.
func translate(err error) error {
	refusal, refused := errors.AsType[*httpapi.Error](err)
	switch {
	case refused && refusal.Status == http.StatusBadRequest && strings.HasPrefix(refusal.Message, "there is no parameter "):
		return input.BadRequest("it runs an older release, in which %s; upgrade it, or use that release's command or console", refusal.Message)
	case refused && refusal.Status == http.StatusBadRequest:
		return input.BadRequest("%s", refusal.Message)
	case refused && refusal.Status == http.StatusUnauthorized:
		return ErrUnauthenticated
	case refused && refusal.Status == http.StatusRequestHeaderFieldsTooLarge:
		return input.BadRequest("the filter is too long for one request; give at most 1,000 IDs at a time")
	}
	return err
}

func (c remote) Info(ctx context.Context) (info StoreInfo, err error) {
	err = c.api.Get(ctx, StorePath, nil, &info)
	return info, translate(err)
}

func (c remote) Stats(ctx context.Context, f Filter) (stats Stats, err error) {
	err = c.api.Get(ctx, StatsPath, f.Query(), &stats)
	return stats, translate(err)
}

func (c remote) List(ctx context.Context, f Filter, after RecordID, limit int) (page Page, err error) {
	q := f.Query()
	q.Set("limit", strconv.Itoa(limit))
	if after != (RecordID{}) {
		q.Set("after", after.String())
	}
	err = c.api.Get(ctx, RecordsPath, q, &page)
	return page, translate(err)
}

func (c remote) Show(ctx context.Context, id RecordID) (record Record, err error) {
	err = c.api.Get(ctx, RecordsPath+"/"+id.String(), nil, &record)
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok && refusal.Status == http.StatusNotFound {
		err = ErrNoRecord
	}
	return record, translate(err)
}

func (c remote) Audit(ctx context.Context, before time.Time, limit int) ([]AuditEntry, error) {
	q := url.Values{"limit": {strconv.Itoa(limit)}}
	if !before.IsZero() {
		q.Set("before", before.UTC().Format(time.RFC3339Nano))
	}
	var log AuditLog
	err := c.api.Get(ctx, AuditPath, q, &log)
	return log.Entries, translate(err)
}

func (c remote) AuditedRecords(ctx context.Context, id SourceID, w io.Writer) error {
	body, err := c.api.Open(ctx, http.MethodGet, AuditPath+"/"+id.String(), nil, nil)
	if refusal, ok := errors.AsType[*httpapi.Error](err); ok && refusal.Status == http.StatusNotFound {
		return ErrNoRecord
	}
	if err != nil {
		return translate(err)
	}
	defer body.Close()
	if _, err := io.Copy(w, body); err != nil {
		return fmt.Errorf("the list is incomplete: %w", err)
	}
	return nil
}

func (c remote) Verify(ctx context.Context, f Filter, found func(Finding) error) (Verification, error) {
	body, err := c.api.Open(ctx, http.MethodGet, VerifyPath, f.Query(), nil)
	if err != nil {
		return Verification{}, translate(err)
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var line VerifyLine
		switch err := lines.Decode(&line); {
		case err != nil:
			return Verification{}, fmt.Errorf("the connection ended midway, and the command can be run again: %w", err)
		case line.Error != "":
			return Verification{}, errors.New(line.Error)
		case line.Summary != nil:
			return *line.Summary, nil
		case line.Record != nil:
			if err := found(*line.Record); err != nil {
				return Verification{}, err
			}
		}
	}
}

func (c remote) Export(ctx context.Context, f Filter, w io.Writer) error {
	body, err := c.api.Open(ctx, http.MethodGet, ExportPath, f.Query(), nil)
	if err != nil {
		return translate(err)
	}
	defer body.Close()
	if _, err := io.Copy(w, body); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}

func (c remote) Import(ctx context.Context, file io.Reader, dryRun bool) (result ImportResult, err error) {
	err = c.api.Post(ctx, ImportPath, url.Values{"dry_run": {strconv.FormatBool(dryRun)}}, io.NopCloser(file), &result)
	return result, translate(err)
}

func (c remote) ImportTopic(ctx context.Context, options TopicImportOptions) (result TopicImportResult, err error) {
	err = c.api.Post(ctx, ImportTopicPath, options.Query(), nil, &result)
	return result, translate(err)
}

func (c remote) Replay(ctx context.Context, f Filter, options ReplayOptions, watch func(Progress)) (Progress, error) {
	q := f.Query()
	maps.Copy(q, options.Query())
	return c.follow(ctx, ReplayPath, q, watch)
}

// stopPatience is how long a sidecar has to say how far a stopped replay or purge came.
const stopPatience = 8 * time.Second

// follow runs a replay or a purge. When ctx ends, it has the sidecar stop and reads on to the last line, which has the true figures.
func (c remote) follow(ctx context.Context, path string, q url.Values, watch func(Progress)) (latest Progress, err error) {
	if err := ctx.Err(); err != nil {
		return latest, err
	}
	var job atomic.Pointer[string]
	connection, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	forget := context.AfterFunc(ctx, func() {
		defer hangUp()
		c.stop(connection, job.Load())
	})
	defer forget()

	q.Set("all", "true") // the Client has made sure that an empty filter is meant
	body, err := c.api.Open(connection, http.MethodPost, path, q, nil)
	if err != nil {
		return latest, cmp.Or(ctx.Err(), translate(err))
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var line ProgressLine
		if err := lines.Decode(&line); err != nil {
			return latest, fmt.Errorf("the connection ended midway, so more may have been done, and the command can be run again: %w", cmp.Or(ctx.Err(), err))
		}
		latest = line.Progress
		if line.Job != "" {
			job.Store(&line.Job)
		}
		switch {
		case line.Stopped && ctx.Err() != nil:
			return latest, fmt.Errorf("%s: %w", line.Error, ctx.Err())
		case line.Error != "":
			return latest, errors.New(line.Error)
		case line.Finished:
			return latest, nil
		case watch != nil:
			watch(latest)
		}
	}
}

// stop returns when the job's connection has ended, or is not worth keeping. A job that has not named itself is nil.
func (c remote) stop(connection context.Context, job *string) {
	if job == nil {
		return
	}
	limited, cancel := context.WithTimeout(connection, stopPatience)
	defer cancel()
	if c.api.Post(limited, StopPath, url.Values{"job": {*job}}, nil, &struct{}{}) == nil {
		<-limited.Done()
	}
}

func (c remote) Purge(ctx context.Context, f Filter, options PurgeOptions, watch func(Progress)) (Progress, error) {
	q := f.Query()
	maps.Copy(q, options.Query())
	return c.follow(ctx, PurgePath, q, watch)
}

package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"unicode/utf8"

	"github.com/weirmq/weir/dlq"
)

const maxMendBytes = 4 << 20

func (routes dlqRoutes) mend(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query) error {
	options := dlq.MendOptions{Revision: q.text("revision"), DryRun: q.flag("dry_run")}
	id, err := dlq.ParseRecordID(r.PathValue("id"))
	if err := errors.Join(err, q.end()); err != nil {
		return err
	}
	change, err := readMend(http.MaxBytesReader(w, r.Body, maxMendBytes))
	if err != nil {
		return fmt.Errorf("%w: the body must be one JSON object of at most %d MiB: %w", dlq.ErrBadRequest, maxMendBytes>>20, err)
	}
	return respond(routes.records.Mend(ctx, id, change, options))(w)
}

func readMend(body io.Reader) (change dlq.Mend, err error) {
	text, err := io.ReadAll(body)
	if err != nil {
		return change, err
	}
	if !utf8.Valid(text) { // the decoder would replace such bytes without a word
		return change, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&change)
	if err == nil && decoder.More() {
		err = errors.New("more follows it")
	}
	return change, err
}

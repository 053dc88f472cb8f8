package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

const (
	failuresPath = "/api/v1/dlq/failures"

	maxFailureBytes = 1 << 20
	// maxFailuresAtOnce bounds the batches that are held while their records are picked out.
	maxFailuresAtOnce = 8
	failureTimeout    = 30 * time.Second
)

// failureReceipt is the response at failuresPath. A repeated report has no ID.
type failureReceipt struct {
	ID        dlq.RecordID `json:"id,omitzero"`
	Duplicate bool         `json:"duplicate"`
}

// HandleFailures adds the route by which a service reports a record that it failed on.
func (s *Server) HandleFailures(report func(context.Context, dlq.Failure) (dlq.RecordID, error)) {
	slots := make(chan struct{}, maxFailuresAtOnce)
	s.Handle("POST "+failuresPath, Reporter, func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), failureTimeout)
		defer cancel()
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(failureTimeout))
		failure, err := readFailure(w, r)
		if err != nil {
			httpapi.Fail(w, http.StatusBadRequest, err)
			return
		}
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
		case <-ctx.Done():
			httpapi.Fail(w, http.StatusTooManyRequests, errors.New("too many reports are waiting; send this one again"))
			return
		}
		id, err := report(ctx, failure)
		if err != nil {
			httpapi.Fail(w, statusOf(err), err)
			return
		}
		httpapi.Respond(w, failureReceipt{ID: id, Duplicate: id == dlq.RecordID{}})
	})
}

func readFailure(w http.ResponseWriter, r *http.Request) (dlq.Failure, error) {
	f := dlq.Failure{Partition: -1, Offset: -1, Attempts: 1}
	body := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxFailureBytes))
	body.DisallowUnknownFields()
	switch err := body.Decode(&f); {
	case err != nil:
		return f, fmt.Errorf("the body must be one JSON object of at most %d bytes: %w", maxFailureBytes, err)
	case body.More():
		return f, errors.New("the body holds more than one JSON value; send each report by itself")
	case f.Group == "" || f.Topic == "" || f.Error == "" || f.Partition < 0 || f.Offset < 0:
		return f, errors.New("a report needs group, topic and error, and a partition and offset of 0 or more")
	case f.Attempts < 1:
		return f, errors.New("attempts must be at least 1")
	case max(len(f.Group), len(f.Topic), len(f.ClientID), len(f.Principal)) > math.MaxInt16:
		return f, fmt.Errorf("group, topic, client_id and principal have at most %d bytes each", math.MaxInt16)
	}
	return f, nil
}

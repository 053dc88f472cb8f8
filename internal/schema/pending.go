package schema

import (
	"context"
	"errors"
	"time"
)

// PendingError says that a record's schema cannot be looked up yet. It is no verdict on the record.
type PendingError struct {
	// Since is when the first lookup was asked for that has had no result.
	Since time.Time

	retryBy time.Time       // after a failure: until when the next lookup is worth waiting for; zero if that failure is recent
	failure error           // of the last lookup, if that failed
	done    <-chan struct{} // closed when the lookup under way ends; nil if there was no room for one
}

func busy() *PendingError { return &PendingError{Since: time.Now()} }

func (e *PendingError) Error() string {
	switch {
	case e.failure != nil:
		return "the schema registry cannot be asked: " + e.failure.Error()
	case e.done == nil:
		return "too many unknown schemas are being looked up"
	}
	return "the schema registry has not responded yet"
}

// Failed reports whether the last lookup failed, as opposed to being slow.
func (e *PendingError) Failed() bool { return e.failure != nil }

// Wait returns true when it is worth asking again, and false at until or at the end of ctx.
func (e *PendingError) Wait(ctx context.Context, until time.Time) bool {
	if !time.Now().Before(until) {
		return false
	}
	var room <-chan time.Time
	if e.done == nil {
		room = time.After(lookupPause)
	}
	select {
	case <-e.done:
	case <-room:
	case <-time.After(time.Until(until)):
		return false
	case <-ctx.Done():
		return false
	}
	return true
}

// Pending returns the PendingError in err, or nil.
func Pending(err error) *PendingError {
	pending, _ := errors.AsType[*PendingError](err)
	return pending
}

package announce

import (
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store"
)

// The kinds of event that this package raises itself.
const (
	kindDeadLetters  = "dead_letters"
	kindSpoolStarted = "spool_started"
	kindSpoolEnded   = "spool_ended"
)

// Event is one item of a webhook's call. It holds no record's key, headers or value.
type Event struct {
	Kind  string    `json:"kind"`
	Topic string    `json:"topic,omitempty"`
	Time  time.Time `json:"time"`

	// Dead letters with one topic and reason are summed up. Time, Error and FirstID are the first one's.
	Reason  string       `json:"reason,omitempty"`
	Records int64        `json:"records,omitempty"`
	FirstID dlq.RecordID `json:"first_id,omitzero"`
	Error   string       `json:"error,omitempty"`

	// These are about a consumer.
	Group     string `json:"group,omitempty"`
	Partition *int32 `json:"partition,omitempty"`
	Offset    *int64 `json:"offset,omitempty"`

	// These are about a failover.
	Decision *httpapi.Decision `json:"decision,omitempty"`
	Sidecar  string            `json:"sidecar,omitempty"`
	Absent   string            `json:"absent,omitempty"`
}

func deadLetterEvent(m *store.Meta) Event {
	return Event{
		Kind: kindDeadLetters, Topic: m.Own().Topic, Time: time.Now().UTC(), Reason: string(m.Reason),
		Records: int64(m.Records), FirstID: dlq.RecordID{Source: dlq.SourceID(m.Source()), Ordinal: m.Ordinal(0)}, Error: briefError(m),
	}
}

func briefError(m *store.Meta) string { return fmt.Sprintf("%.500s", m.Error) }

func merge(events []Event, e Event) []Event {
	if e.Kind == kindDeadLetters {
		alike := func(other Event) bool {
			return other.Kind == e.Kind && other.Topic == e.Topic && other.Reason == e.Reason
		}
		if i := slices.IndexFunc(events, alike); i >= 0 {
			events[i].Records += e.Records
			return events
		}
	}
	return append(events, e)
}

package dlq

import (
	"cmp"
	"slices"
	"time"
)

// Stats sums up the records that a filter chooses.
type Stats struct {
	Rows  []StatsRow `json:"rows"` // by topic, team and reason
	Total StatsRow   `json:"total"`
	// Through is the newest batch that one store counted, for Filter.Through.
	Through SourceID `json:"through,omitzero"`
	// Warnings name the topics with records that a filter by content cannot search. Every call with that filter leaves those out.
	Warnings []string `json:"warnings,omitempty"`
}

// StatsRow sums up some records.
type StatsRow struct {
	Topic    string    `json:"topic,omitempty"`
	Team     string    `json:"team,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Records  int64     `json:"records"`
	InOutbox int64     `json:"in_outbox"`         // of those, the ones that will be delivered by themselves
	InDoubt  int64     `json:"in_doubt"`          // and the dead letters that may be in their topic already
	Delayed  int64     `json:"delayed,omitempty"` // and those that wait to be sent to a retry topic
	Bytes    int64     `json:"bytes"`             // as stored
	Oldest   time.Time `json:"oldest,omitzero"`
	Newest   time.Time `json:"newest,omitzero"`
}

func (r *StatsRow) add(other StatsRow) {
	r.Records += other.Records
	r.Bytes += other.Bytes
	r.InOutbox += other.InOutbox
	r.InDoubt += other.InDoubt
	r.Delayed += other.Delayed
	if r.Oldest.IsZero() || other.Oldest.Before(r.Oldest) {
		r.Oldest = other.Oldest
	}
	if other.Newest.After(r.Newest) {
		r.Newest = other.Newest
	}
}

// SumRows merges rows that have the same topic, team and reason.
func SumRows(rows []StatsRow) Stats {
	order := func(a, b StatsRow) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Team, b.Team), cmp.Compare(a.Reason, b.Reason))
	}
	stats := Stats{Rows: []StatsRow{}}
	for _, row := range slices.SortedFunc(slices.Values(rows), order) {
		if n := len(stats.Rows); n > 0 && order(stats.Rows[n-1], row) == 0 {
			stats.Rows[n-1].add(row)
		} else {
			stats.Rows = append(stats.Rows, row)
		}
		stats.Total.add(row)
	}
	return stats
}

// StoreInfo describes the store of a sidecar.
type StoreInfo struct {
	// ID is the same for all sidecars that share the store.
	ID         string `json:"id"`
	UsedBytes  int64  `json:"used_bytes"`
	LimitBytes int64  `json:"limit_bytes"`
	// FullInSeconds is when the store will be full, at the pace of the last half minute. It is nil while it is not filling.
	FullInSeconds *int64 `json:"full_in_seconds,omitempty"`
	// Outboxes are this sidecar's own that are not empty, and those that are parked.
	Outboxes []OutboxInfo `json:"outboxes"`
}

// OutboxInfo sums up what waits for one partition.
type OutboxInfo struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Principal string `json:"principal,omitempty"` // whose credential it needs, if not the sidecar's
	Records   int64  `json:"records"`
	Bytes     int64  `json:"bytes"`
	Obstacle  string `json:"obstacle,omitempty"`
	// ParkedRecords are those of Records that wait for any sidecar with their principal. All that share the store list them.
	ParkedRecords int64 `json:"parked_records,omitempty"`
}

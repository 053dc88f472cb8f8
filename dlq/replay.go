package dlq

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
)

// DefaultReplayTimeout outlasts an election in Apache Kafka.
const DefaultReplayTimeout = 15 * time.Second

// ReplayOptions say how to replay.
type ReplayOptions struct {
	// ToTopic sends the records to another topic.
	ToTopic string
	// ToSource lets records that a consumer failed on go back to their topic, where every group sees them again.
	ToSource       bool
	IncludeInDoubt bool
	// OverwriteNewer sends records to a compacted topic although it has, or may have, a newer value for their key.
	OverwriteNewer bool
	// SkipChecks sends records that break their rule.
	SkipChecks bool
	// NewTimestamp gives the present time to records that are too old or too new for their topic. KeepTimestamp sends them as they are.
	NewTimestamp, KeepTimestamp bool
	// Partitioner is one of Partitioners, or empty to tell it from the topic's records.
	Partitioner string
	Rate        float64 // records a second; 0: no limit
	// DryRun changes nothing. Done and Left then say what would be sent, and what would not.
	DryRun bool
	// Timeout is how long to wait while no record arrives. 0: DefaultReplayTimeout.
	Timeout time.Duration
}

// Query spells the options as the admin API reads them. It always has skip_checks: a sidecar that does not know that
// parameter would send records that break their rule or replace newer values, and refuses the request instead.
func (o *ReplayOptions) Query() url.Values {
	q := url.Values{"skip_checks": {strconv.FormatBool(o.SkipChecks)}}
	flags := map[string]bool{
		"to_source": o.ToSource, "include_in_doubt": o.IncludeInDoubt, "overwrite_newer": o.OverwriteNewer,
		"new_timestamp": o.NewTimestamp, "keep_timestamp": o.KeepTimestamp, "dry_run": o.DryRun,
	}
	for name, set := range flags {
		if set {
			q.Set(name, "true")
		}
	}
	if o.ToTopic != "" {
		q.Set("to_topic", o.ToTopic)
	}
	if o.Partitioner != "" {
		q.Set("partitioner", o.Partitioner)
	}
	if o.Rate != 0 {
		q.Set("rate", strconv.FormatFloat(o.Rate, 'g', -1, 64))
	}
	if o.Timeout != 0 {
		q.Set("timeout", o.Timeout.String())
	}
	return q
}

// Check refuses options that contradict each other or the filter.
func (o *ReplayOptions) Check(f Filter) error {
	switch {
	case o.ToTopic != "" && o.ToSource:
		return input.BadRequest("choose another topic or the source topic, not both")
	case o.NewTimestamp && o.KeepTimestamp:
		return input.BadRequest("choose a new timestamp or the one that a record has, not both")
	case o.Partitioner != "" && !slices.Contains(Partitioners(), o.Partitioner):
		return input.BadRequest("the partitioner %.40q is not one of %s", o.Partitioner, strings.Join(Partitioners(), ", "))
	case !(o.Rate >= 0 && o.Rate <= 1e9) || o.Timeout < 0:
		return input.BadRequest("the rate must be from 0 to 1e9 records a second, and the timeout not negative")
	case slices.Contains(f.States, StateReplayed):
		return input.BadRequest("records that were replayed are history, and cannot be replayed again")
	}
	return nil
}

// StoredPartitioner is the choice to hash no key: a record keeps its partition's number.
const StoredPartitioner = "stored"

// Partitioners lists the choices for ReplayOptions.Partitioner.
func Partitioners() []string {
	return []string{"crc32", "fnv1a", "fnv1a-reference", "murmur2", StoredPartitioner}
}

package httpapi

import (
	"net/url"
	"strconv"
	"time"
)

// FailoverPath responds to GET with a FailoverStatus. A POST takes a FailoverRequest, and responds with a FailoverResult.
const FailoverPath = "/api/v1/failover"

// FailoverReleasePath lets held consumers go on. It responds with the Decision under which that counts.
const FailoverReleasePath = "/api/v1/failover/release"

// The time that a planned switch gives to each of its two waits.
const (
	DefaultFailoverTimeout = time.Minute
	MaxFailoverTimeout     = 30 * time.Minute
)

// FailoverRequest asks for a switch of the whole fleet.
type FailoverRequest struct {
	To     string // primary or standby
	DryRun bool
	NoWait bool
	// OnlyPlanned refuses the switch if the source does not respond. Otherwise that is taken for NoWait.
	OnlyPlanned bool
	// Force goes on in spite of failed checks, and of sidecars that do not respond.
	Force bool
	// After is the decision that the caller takes to be in force. Nil accepts any.
	After   *int64
	Timeout time.Duration
	// SkipTopics are patterns, as path.Match takes them, of topics that are neither checked nor waited for.
	SkipTopics []string
}

// Query returns the request's parameters.
func (r FailoverRequest) Query() url.Values {
	query := url.Values{"to": {r.To}, "timeout": {r.Timeout.String()}, "skip_topic": r.SkipTopics}
	for name, set := range map[string]bool{"dry_run": r.DryRun, "no_wait": r.NoWait, "only_planned": r.OnlyPlanned, "force": r.Force} {
		if set {
			query.Set(name, "true")
		}
	}
	if r.After != nil {
		query.Set("after", strconv.FormatInt(*r.After, 10))
	}
	return query
}

// FailoverResult is the outcome of a switch, or of a dry run.
type FailoverResult struct {
	// Moved is false after a dry run, and if the target was active already.
	Moved bool `json:"moved"`
	// Planned says that the switch waited for the mirror, or would.
	Planned  bool      `json:"planned"`
	Decision Decision  `json:"decision"` // in force now
	Findings []Finding `json:"findings"`
}

// Verdict grades a Finding.
type Verdict string

// The verdicts.
const (
	Fine    Verdict = "ok"
	Warning Verdict = "warn" // it works, and promises less than it could
	Failure Verdict = "fail" // it would not work, or would refuse writes
)

// Finding is the outcome of one check.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Check   string  `json:"check"`
	Found   string  `json:"found"`
	Mend    string  `json:"mend,omitempty"`
}

// Decision says which cluster a fleet uses. Number 0 is the start, which nobody decided.
type Decision struct {
	Number  int64     `json:"number"`
	Active  string    `json:"active"`
	By      string    `json:"by,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	Planned bool      `json:"planned"`
}

// FailoverStatus is a fleet as one of its sidecars sees it.
type FailoverStatus struct {
	Sidecar  string            `json:"sidecar"`
	Decision Decision          `json:"decision"`
	Clusters []FailoverCluster `json:"clusters"`
	// Absent warns of the records that an unplanned switch has left behind.
	Absent string `json:"absent,omitempty"`
	// Pause is set while a planned switch has the fleet spool, and Switching while this sidecar conducts a switch.
	Pause     *Pause     `json:"pause,omitempty"`
	Switching *Switching `json:"switching,omitempty"`

	Sidecars []FleetSidecar `json:"sidecars"`
	// SidecarsError says why the other sidecars' reports cannot be read.
	SidecarsError string `json:"sidecars_error,omitempty"`
	// ChecksConsumers says that consumers' positions are checked, as they are from a switch until a release of all.
	ChecksConsumers bool `json:"checks_consumers"`
	// Held lists this sidecar's held consumers.
	Held []HeldConsumer `json:"held"`
}

// FailoverCluster is the primary or the standby.
type FailoverCluster struct {
	Name  string `json:"name"`
	ID    string `json:"id"`
	Error string `json:"error,omitempty"` // why its decisions cannot be read
}

// Pause is the part of a planned switch in which no sidecar writes to a cluster.
type Pause struct {
	By    string    `json:"by"`
	Began time.Time `json:"began"`
}

// Switching is a switch under way.
type Switching struct {
	To   string `json:"to"`
	By   string `json:"by"`
	Step string `json:"step"`
}

// The states of a FleetSidecar.
const (
	Followed    = "followed"
	NotFollowed = "not followed"
	Silent      = "silent" // it has the decision, and has not reported for a long time
	Stopped     = "stopped"
)

// FleetSidecar is a sidecar's latest report.
type FleetSidecar struct {
	Name     string    `json:"name"`
	Admin    string    `json:"admin"`
	State    string    `json:"state"`
	Decision int64     `json:"decision"`
	Active   string    `json:"active"`
	Reported time.Time `json:"reported"`
	InDoubt  int64     `json:"in_doubt"` // records
	OnBoth   int64     `json:"on_both"`  // records that may be on both clusters, since it started
	Held     int64     `json:"held"`     // consumers
}

// HeldConsumer is a consumer that gets no records, since its position is not one on the active cluster.
type HeldConsumer struct {
	Group     string    `json:"group,omitempty"`
	Client    string    `json:"client"`
	Topic     string    `json:"topic,omitempty"` // none: the whole group waits at its join
	Partition int32     `json:"partition"`
	Since     time.Time `json:"since"`
	Reason    string    `json:"reason"`
	Mend      string    `json:"mend"`
}

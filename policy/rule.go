package policy

import (
	"net/url"
	"time"

	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy/mask"
)

// Mode says whether a rule acts or only reports.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Observe Mode = "observe"
)

// Action is what a rule does about an event. Its value is the word in the file.
type Action string

// The actions. Each key allows only some of them.
const (
	Upgrade    Action = "upgrade"
	Reject     Action = "reject"
	DeadLetter Action = "dead_letter"
	Spool      Action = "spool"
	RetryLater Action = "retry_later"
	Drop       Action = "drop"
	Alert      Action = "alert"
)

// Fails reports whether the action leaves the batch with its client: it gives an error, and stores nothing.
func (a Action) Fails() bool { return a == Reject || a == RetryLater }

// Acks is an acknowledgement level as the wire has it.
type Acks int16

// The levels, weakest first.
const (
	AcksNone   Acks = 0
	AcksLeader Acks = 1
	AcksAll    Acks = -1
)

// WeakerThan reports whether a promises less than b.
func (a Acks) WeakerThan(b Acks) bool { return a != AcksAll && (b == AcksAll || a < b) }

func (a Acks) String() string {
	switch a {
	case AcksNone:
		return "0"
	case AcksLeader:
		return "1"
	}
	return "all"
}

// Rule is one rule of a team's file, with its preset and defaults applied. It must not be changed once loaded.
type Rule struct {
	Team   string
	Topics []Glob
	Preset string // "": none

	Mode            Mode
	Acks            Acks // at least this
	OnWeakAcks      Action
	Require         Require
	Retry           Retry
	OnExhausted     Action
	MaxRecordBytes  int64 // 0: no limit
	Records         Records
	OnInvalid       Action
	OnDenied        Action
	Dedupe          *Dedupe   // nil: off
	Rate            Rate      // zero: off
	Notify          *Notify   // nil: off
	Consumer        *Consumer // nil: off
	DeadLetterTopic string    // gets a copy of each dead letter; "": off
	Mask            mask.Mask // see Set.Mask

	// StateCustody treats state like any other records. ForState marks a rule that For has derived for state.
	StateCustody, ForState bool

	// BaselineOnly marks a rule that baselines have made without a team's. It takes no custody, except as Spooling says.
	BaselineOnly bool
	// Observed is what mode: observe reports on while this rule is enforced, or nil. See Set.Raise.
	Observed *Rule

	written       *Rule              // the team's rule before baselines raised it, or nil
	fromBaselines map[string]Setting // by key; a Value is set only where the field cannot show it

	forState stateRules
	places   yamlfile.Places
}

// Require is the weakest topic that a rule writes to. The zero value requires nothing.
type Require struct {
	ReplicationFactor int
	MinInsyncReplicas int
	NoUncleanElection bool
}

// Retry bounds the attempts at one batch.
type Retry struct {
	Attempts                      int
	Backoff, MaxBackoff, Deadline time.Duration
}

// Dedupe says where a record's message ID is, in Header, the key or a Field of the value, and for how long it is remembered.
type Dedupe struct {
	Header string
	Key    bool
	Field  string // a path that jsondoc.ParsePath takes
	Window time.Duration
}

// Rate is a limit per second. Zero means none.
type Rate struct {
	Bytes, Records int64
}

// Notify is a webhook.
type Notify struct {
	URL        WebhookURL // "" in a policy restored from a Copy, if the team's file no longer has it
	SecretFile string     // holds the key that signs each call; "" if the rule names none

	withheld string // the WebhookID, in a policy restored from a Copy
}

// WebhookURL often has a token in its path, so it prints without one. Convert it to a string to call it.
type WebhookURL string

func (w WebhookURL) String() string {
	u, err := url.Parse(string(w))
	if err != nil || w == "" {
		return ""
	}
	return u.Scheme + "://" + u.Host + "/…"
}

// Consumer says which groups are watched for records that they cannot get past.
type Consumer struct {
	Groups        []Glob
	MaxDeliveries int
	OnPoison      Action
	Retry         *ConsumerRetry // nil: off
}

// Watches reports whether the rule names this group.
func (c *Consumer) Watches(group string) bool { return c != nil && matchAny(c.Groups, group) }

// DefaultRule returns a rule that says nothing but its team.
func DefaultRule(team string) *Rule {
	return &Rule{
		Team:        team,
		Mode:        Enforce,
		Acks:        AcksAll,
		OnWeakAcks:  Upgrade,
		Retry:       Retry{Attempts: 10, Backoff: 100 * time.Millisecond, MaxBackoff: 2 * time.Second, Deadline: 8 * time.Second},
		OnExhausted: Spool,
		OnInvalid:   Reject,
		OnDenied:    Reject,
	}
}

// Source is the file, line and column where the rule starts.
func (r *Rule) Source() string {
	if r.places == nil {
		return "built-in rule"
	}
	return r.places.Of().String()
}

// TakesCustody reports whether the rule spools, dead-letters or dedupes, and so depends on a durable store.
func (r *Rule) TakesCustody() bool {
	return r.Mode == Enforce && (r.OnExhausted == Spool || r.OnExhausted == DeadLetter || r.OnInvalid == DeadLetter ||
		r.OnDenied == DeadLetter || r.Dedupe != nil || r.Consumer != nil && (r.Consumer.OnPoison == DeadLetter || r.Consumer.Retry != nil))
}

// RidesOutOutage reports whether clients should keep sending while the cluster is away.
func (r *Rule) RidesOutOutage() bool { return r != nil && r.Mode == Enforce && !r.OnExhausted.Fails() }

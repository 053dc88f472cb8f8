package decide

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

// ProducerIDBlock is how many producer IDs a broker is given at a time.
const ProducerIDBlock = 1000

// LeastProducerID returns where a block of producer IDs starts at the earliest. A cluster that is restored from a copy
// has forgotten the blocks that came after it, and under a reused ID a new batch would be taken for a duplicate.
// So IDs follow the clock, faster than they are used up, and below the 2^50 that a standby has room for until 2109.
func LeastProducerID(now time.Time) int64 {
	const perMillisecond = 256
	return now.UnixMilli() * perMillisecond
}

// Command is a request to the controller. Exactly one of its kinds is set.
type Command struct {
	// From brokers.
	Register    *Register `json:"register,omitempty"`
	Stop        *Stop     `json:"stop,omitempty"`
	AlterISR    *AlterISR `json:"alter_isr,omitempty"`
	ProducerIDs bool      `json:"producer_ids,omitempty"`
	// LeastProducerID is the controller's to set, with ProducerIDs.
	LeastProducerID int64 `json:"-"`

	// From operators.
	CreateTopics []meta.NewTopic `json:"create_topics,omitempty"`
	DeleteTopics []meta.UUID     `json:"delete_topics,omitempty"`
	GrowTopics   []Growth        `json:"grow_topics,omitempty"`
	Configure    []ConfigChange  `json:"configure,omitempty"`
	Move         []Move          `json:"move,omitempty"`
	Elect        *Elect          `json:"elect,omitempty"`
	RaiseFormat  *meta.Format    `json:"raise_format,omitempty"`
	Retire       *int32          `json:"retire,omitempty"`
	AddVoter     *int32          `json:"add_voter,omitempty"`
	RemoveVoter  *int32          `json:"remove_voter,omitempty"`
	AddACLs      []meta.ACL      `json:"add_acls,omitempty"`
	RemoveACLs   []meta.ACL      `json:"remove_acls,omitempty"`
	ChangeUsers  []UserChange    `json:"change_users,omitempty"`
	ChangeQuotas []QuotaChange   `json:"change_quotas,omitempty"`

	// Repeated says that an earlier copy may have been carried out, and its response lost.
	Repeated bool `json:"repeated,omitempty"`
	// ValidateOnly asks for the Outcome alone: the Delta is not to be committed.
	ValidateOnly bool `json:"validate_only,omitempty"`
}

// Outcome is the result of a Command.
type Outcome struct {
	// Refusal is the error of a Command as a whole. Otherwise, for a Command with a
	// list, Errors has one entry for each item; nil is success.
	Refusal *meta.Error   `json:"refusal,omitempty"`
	Errors  []*meta.Error `json:"errors,omitempty"`

	Created         []Created `json:"created,omitempty"`
	BrokerEpoch     int64     `json:"broker_epoch,omitempty"`
	FirstProducerID int64     `json:"first_producer_id,omitempty"`
}

// Error returns the error of item i.
func (o Outcome) Error(i int) *meta.Error {
	if o.Refusal != nil || i >= len(o.Errors) {
		return o.Refusal
	}
	return o.Errors[i]
}

// Run decides one Command.
func (d *Draft) Run(c *Command) Outcome {
	var o Outcome
	d.repeated = c.Repeated
	switch {
	case c.Register != nil:
		o.BrokerEpoch, o.Refusal = d.register(c.Register)
	case c.Stop != nil:
		d.stop(c.Stop)
	case c.AlterISR != nil:
		o.Errors = each(c.AlterISR.Changes, func(change meta.ISRChange) *meta.Error { return d.alterISR(c.AlterISR.Leader, change) })
	case c.ProducerIDs:
		o.FirstProducerID = max(d.img.NextProducerID, c.LeastProducerID)
		d.delta.NextProducerID = o.FirstProducerID + ProducerIDBlock
	case c.CreateTopics != nil:
		o.Created, o.Errors = d.createTopics(c.CreateTopics)
	case c.DeleteTopics != nil:
		o.Errors = each(c.DeleteTopics, d.deleteTopic)
	case c.GrowTopics != nil:
		o.Errors = each(c.GrowTopics, d.newPlacer().grow)
	case c.Configure != nil:
		o.Errors = each(c.Configure, d.configure)
		d.reconsider()
	case c.Move != nil:
		o.Errors = each(c.Move, d.move)
	case c.Elect != nil:
		o.Errors = d.elect(c.Elect)
	case c.RaiseFormat != nil:
		o.Refusal = d.raiseFormat(*c.RaiseFormat)
	case c.Retire != nil:
		o.Refusal = d.retire(*c.Retire)
	case c.AddVoter != nil:
		o.Refusal = d.addVoter(*c.AddVoter)
	case c.RemoveVoter != nil:
		o.Refusal = d.removeVoter(*c.RemoveVoter)
	case c.AddACLs != nil:
		o.Errors = each(c.AddACLs, d.addACL)
	case c.RemoveACLs != nil:
		d.delta.RemovedACLs = c.RemoveACLs
	case c.ChangeQuotas != nil:
		o.Errors = each(c.ChangeQuotas, d.changeQuotas)
	case c.ChangeUsers != nil:
		o.Errors = each(c.ChangeUsers, d.changeUser)
	default:
		o.Refusal = meta.Errorf(kerr.UnsupportedVersion, "the controller does not know this request: finish upgrading the brokers first")
	}
	return o
}

// doneAlready returns the refusal of a request for what is so already, unless that may be the request's own doing.
func (d *Draft) doneAlready(refusal *meta.Error) *meta.Error {
	if d.repeated {
		return nil
	}
	return refusal
}

func each[T any](items []T, decide func(T) *meta.Error) []*meta.Error {
	results := make([]*meta.Error, len(items))
	for i, item := range items {
		results[i] = decide(item)
	}
	return results
}

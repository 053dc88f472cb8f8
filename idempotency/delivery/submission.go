package delivery

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// Submission is a client's batch with its rule's verdict, as it enters a lane.
type Submission struct {
	Batch wire.Batch
	// Buffer holds Batch. The lane owns one reference, and releases it.
	Buffer *wire.Buffer
	Client string
	Rule   *policy.Rule
	Acks   int16
	// Upgraded says that Acks is all, and that the client asked for less.
	Upgraded bool
	// Principal is who sent the batch, also where the lane serves several under one credential.
	Principal string
	// NoCustody says that its principal may have nothing stored, or that it has no rule and may be state.
	NoCustody bool
	// Unruled says that Rule only paces the lane. PassedInDoubt says that the batch went to the primary before, past any
	// lane and under its client's identity, and may have been written.
	Unruled, PassedInDoubt bool
	// BatchLimit is the topic's max.message.bytes, or 0 if that is not known. Only non-idempotent batches need it.
	BatchLimit int

	Refusal    *Outcome          // if the rule fails the whole batch
	Invalid    []Fault           // in order
	MessageIDs []store.MessageID // one per record; zero where it has none
	// Unchecked says why the rule could not check the records. They then go by the outbox, which does.
	Unchecked string

	// The batch leaves its lane by LeaveBy, so that there is time to store it before its client gives
	// up. The client gets its response by RespondBy, even if the store hangs. Both are Never under acks=0.
	Arrived, LeaveBy, RespondBy time.Time
	// Unheard says that the client asked for acks=0. It sends nothing again, so an error loses its batch.
	Unheard bool
	// Callback is called exactly once.
	Callback func(Outcome)
}

// Fault is a record that failed a rule's check. Index -1 means the whole batch.
type Fault struct {
	Index   int
	Message string
}

// Never is later than any client waits.
var Never = time.Unix(1<<40, 0)

// Budget is how long the batch's partition may fail before the rule's on_exhausted applies.
func (s *Submission) Budget() time.Duration { return s.Rule.Retry.Deadline }

// Hasten keeps LeaveBy from being later than t.
func (s *Submission) Hasten(t time.Time) {
	if t.Before(s.LeaveBy) {
		s.LeaveBy = t
	}
}

// Complete responds to the client, unless that has been done.
func (s *Submission) Complete(o Outcome) {
	if callback := s.Callback; callback != nil {
		s.Callback = nil
		callback(o)
	}
}

// End responds to the client and lets go of the batch.
func (s *Submission) End(o Outcome) {
	s.Complete(o)
	s.Buffer.Release()
	s.Buffer, s.Batch = nil, nil
}

// DeferredResponse lets a client's response wait until the outbox has dealt with its records.
// It is tracked before their commit, since the outbox may be quicker than the commit's response.
type DeferredResponse struct {
	Source  store.EntryID // of the records
	Left    int32         // records that the outbox has yet to deal with
	Whole   bool          // the records are the client's whole batch, so its offset is theirs
	Outcome Outcome

	// These are the batch's own.
	Arrived, LeaveBy time.Time
	Budget           time.Duration

	// Done is set once the commit has ended. It is called when Left is 0, when the batch
	// would have had to leave its lane, or in an outage.
	Done func(Outcome)
}

// Package delivery holds what lanes and the outbox share: the outcome of an attempt,
// the doubt that attempts leave behind, and the Host through which both reach the
// clock, the cluster and the store. It does no I/O itself.
package delivery

import "github.com/twmb/franz-go/pkg/kerr"

// NoOffset is the base offset of a success that has none. Clients add a record's
// index to it, so -1 would yield offsets that look real.
const NoOffset = -1 << 40

// Kind sorts outcomes by what the sender does next.
type Kind uint8

const (
	None          Kind = iota
	Delivered          // success
	Unwritten          // worth retrying, and this attempt wrote nothing
	Unsure             // worth retrying, and this attempt may have been written
	TooLarge           // a smaller batch may pass
	Invalid            // some of the records are refused
	Unacceptable       // the batch is refused, whatever its records
	Denied             // a permission is missing
	OutOfSequence      // the sequence or the epoch is refused
	Remade             // the topic or cluster that the identity belongs to is gone
	Undeliverable      // the leader neither takes nor refuses the batch, though it serves others
)

// Outcome is how an attempt ended, and also the response to a client.
type Outcome struct {
	Kind    Kind
	Code    int16
	Message string
	// Slow marks a retriable outcome that is no failure: the attempt ran out of the time that the
	// sidecar gave it, or was turned away by a cluster that throttles with errors.
	Slow bool
	// Redirected marks a retriable outcome after which another broker is known to lead, so that a pause would gain nothing.
	Redirected bool

	Offset, AppendTime, LogStart int64
	BadRecords                   []int32 // indexes, where the broker named them
}

// Classify sorts a broker's error code. A code that it does not know may have been written.
func Classify(code int16) Kind {
	switch code {
	case 0, kerr.DuplicateSequenceNumber.Code:
		return Delivered
	case kerr.NotEnoughReplicas.Code, kerr.UnknownTopicID.Code:
		return Unwritten
	case kerr.PolicyViolation.Code: // how Event Hubs throttles; Apache Kafka never says it to a Produce request
		return Unwritten
	case kerr.MessageTooLarge.Code, kerr.RecordListTooLarge.Code:
		return TooLarge
	case kerr.InvalidRecord.Code, kerr.InvalidTimestamp.Code, kerr.CorruptMessage.Code:
		return Invalid
	case kerr.UnsupportedCompressionType.Code, kerr.UnsupportedForMessageFormat.Code, kerr.InvalidTopicException.Code,
		kerr.InvalidRequiredAcks.Code:
		return Unacceptable
	case kerr.TopicAuthorizationFailed.Code, kerr.ClusterAuthorizationFailed.Code:
		return Denied
	case kerr.OutOfOrderSequenceNumber.Code, kerr.UnknownProducerID.Code, kerr.InvalidProducerEpoch.Code, kerr.ProducerFenced.Code:
		return OutOfSequence
	}
	return Unsure
}

// Refused reports whether the records themselves were refused.
func (k Kind) Refused() bool { return k == TooLarge || k == Invalid || k == Unacceptable }

// Retriable reports whether the same attempt may succeed later, with nobody's help.
func (k Kind) Retriable() bool { return k == Unwritten || k == Unsure }

// Failed reports whether the outcome spends a retry budget.
func (o *Outcome) Failed() bool { return o.Kind.Retriable() && !o.Slow }

// Violation reports whether the outcome is POLICY_VIOLATION, which may be a throttle or a refusal.
func (o *Outcome) Violation() bool { return o.Code == kerr.PolicyViolation.Code }

// ShortOfReplicas reports whether the partition is below min.insync.replicas, which fails only acks=all.
func (o *Outcome) ShortOfReplicas() bool {
	return o.Code == kerr.NotEnoughReplicas.Code || o.Code == kerr.NotEnoughReplicasAfterAppend.Code
}

// Success is the outcome of a batch at this offset, or at NoOffset.
func Success(offset int64) Outcome {
	return Outcome{Kind: Delivered, Offset: offset, AppendTime: -1, LogStart: -1}
}

// Failure is the outcome with this error code.
func Failure(code int16, message string) Outcome {
	return Outcome{Kind: Classify(code), Code: code, Message: message, Offset: -1, AppendTime: -1, LogStart: -1}
}

// TryAgain is an error that every client retries, and that leaves open whether the batch was written.
func TryAgain(message string) Outcome { return Failure(kerr.RequestTimedOut.Code, message) }

// Response is the outcome of an attempt to which a broker responded with this error code.
func Response(code int16, message string) Outcome {
	o := Failure(code, message)
	o.Slow = code == kerr.RequestTimedOut.Code || o.Violation()
	return o
}

// Refusal is a final error of the sidecar's own.
func Refusal(code int16, message string) Outcome {
	o := Failure(code, message)
	o.Kind = Unacceptable
	return o
}

// NotSent is the outcome of an attempt that never left.
func NotSent(message string) Outcome {
	o := Failure(kerr.NotLeaderForPartition.Code, message)
	o.Kind = Unwritten
	return o
}

// LeaderUnreached is the outcome of a probe that failed.
var LeaderUnreached = NotSent("the partition's leader cannot be reached")

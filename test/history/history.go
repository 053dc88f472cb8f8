// Package history records what clients did and saw, and checks it against Weir's promises.
package history

import (
	"bufio"
	"encoding/json"
	"io"
	"time"
)

// Kind says what an event is.
type Kind string

// The events, and the fields that each uses.
const (
	// Send: Actor begins to write Value to Topic and Partition, in transaction Txn if
	// any. Values are unique, and an actor's sends are recorded in their order. Sends
	// with the same MessageID are copies, of which exactly one belongs in the log.
	// One with a Key goes to a compacted topic, and begins after that key's last send has ended.
	Send Kind = "send"
	// Ack: the write of Value succeeded, at Offset, or in custody if that is negative.
	Ack Kind = "ack"
	// Fail: the write of Value got an Error that rules out its having been written.
	// A write with neither an Ack nor a Fail may or may not have been.
	Fail Kind = "fail"
	// Commit and Abort: transaction Txn ended so. With neither, it may have done either.
	Commit Kind = "commit"
	Abort  Kind = "abort"
	// Buried: Value was a dead letter at some time, and so may come later than its place.
	Buried Kind = "buried"

	// The limits of the promises. Dropped: a rule allowed Value to be dropped, so it may be missing.
	Dropped Kind = "dropped"
	// Erased: Value was cut from the log with its topic or by an unclean election, so it
	// may be missing or come later, and an offset that it had may be given out again.
	Erased Kind = "erased"
	// Resent: Value's producer sent it again in a way that cannot be recognised, so it may be in the log twice.
	Resent Kind = "resent"
	// Unstorable: Value gets no custody when it is in doubt at a forced switch, and may then be on both clusters.
	Unstorable Kind = "unstorable"

	// Switching and Switched: a move to the other cluster begins, and every sidecar has followed.
	// Forced, between the two: it was not planned, so the mirror may bring older records after newer ones.
	Switching Kind = "switching"
	Forced    Kind = "forced"
	Switched  Kind = "switched"

	// Assign: Actor, a member of Group, has been given Topic and Partition, and resumes at
	// its group's committed offset. Record it before that offset is fetched.
	Assign Kind = "assign"
	// Read: Actor, in Group if any, was handed Value at Offset of Topic and Partition, under read_committed.
	Read Kind = "read"
	// Acquired is Read for a member of a share group, which gets records in any order and may get them again.
	Acquired Kind = "acquired"
	// Offer: Actor begins to commit Offset for Group. Accept: that succeeded.
	Offer  Kind = "offer"
	Accept Kind = "accept"

	// At the end of a run. Logged: a read_committed reader found Value at Offset of Topic and
	// Partition. Stored: Value is pending in a store. Resting: Group's committed offset is Offset.
	Logged  Kind = "logged"
	Stored  Kind = "stored"
	Resting Kind = "resting"
	// Finished: Group has had time to read all of Topic and Partition.
	Finished Kind = "finished"

	// Fault: harm of the kind Actor was done to the system, which Value describes.
	// Cure: that harm has ended. The checker ignores both.
	Fault Kind = "fault"
	Cure  Kind = "cure"
)

// Event is one line of a history.
type Event struct {
	At    time.Duration `json:"at"` // since the history began
	Kind  Kind          `json:"kind"`
	Actor string        `json:"actor,omitempty"`
	Group string        `json:"group,omitempty"`
	Txn   string        `json:"txn,omitempty"`
	// Cluster says where a Logged value is, if there are two. Clients cannot tell.
	Cluster string `json:"cluster,omitempty"`
	// Copy says that a mirror wrote the record that is Logged, Read or Acquired.
	Copy      bool   `json:"copy,omitempty"`
	Topic     string `json:"topic,omitempty"`
	Partition int32  `json:"partition,omitempty"`
	Offset    int64  `json:"offset,omitempty"`
	Key       string `json:"key,omitempty"`
	Value     string `json:"value,omitempty"`
	MessageID string `json:"message_id,omitempty"`
	Error     string `json:"error,omitempty"`
}

// Write writes events as JSON Lines.
func Write(w io.Writer, events []Event) error {
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for i := range events {
		if err := encoder.Encode(&events[i]); err != nil {
			return err
		}
	}
	return buffered.Flush()
}

package store

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Partition names a partition. It goes by name, so that what is stored outlives
// a topic or a cluster that is made again.
type Partition struct {
	Topic string
	Index int32
}

// Scope says where a producer ID means something. IDs repeat in a cluster that was
// made again, and a topic that was made again knows none of them.
type Scope struct {
	ClusterID string
	TopicID   [16]byte
}

// Producer is a producer ID and its epoch.
type Producer struct {
	ID    int64
	Epoch int16
}

// Identity is what a batch goes out under. Neighbouring entries of an outbox that
// have the same Identity go out merged, as one batch.
type Identity struct {
	Scope    Scope
	Producer Producer
	Sequence int32
	// Records is the size of the batch: more than an entry has if several are merged,
	// fewer if only its first records go out.
	Records int32
	// From is an offset at or below which the partition ended before the first attempt, or 0.
	From int64
}

// State says where an entry is on its way.
type State uint8

// Entries in the states Outbox, Dead and Delayed are pending.
const (
	Outbox   State = iota + 1 // waits to be sent by its partition's owner
	Dead                      // waits for an operator
	Replayed                  // was delivered by a replay, or nearly too late for its retention, and is kept for a while as history
	Delayed                   // waits for its Due time
)

// Reason says why an entry was stored.
type Reason string

// The reasons, as users see and filter them.
const (
	ReasonExhausted Reason = "exhausted" // retries ran out
	ReasonInDoubt   Reason = "in_doubt"  // retries ran out, and an attempt may have been written
	ReasonSpooled   Reason = "spooled"   // on_exhausted: spool
	ReasonInvalid   Reason = "invalid"   // a rule or a broker refused the records
	ReasonDenied    Reason = "denied"    // a permission is missing
	ReasonSplit     Reason = "split"     // the good records of a batch that had bad ones
	ReasonDedupe    Reason = "dedupe"    // records stored with their message IDs
	ReasonUnchecked Reason = "unchecked" // its schema could not be looked up; the outbox checks it before it sends it
	ReasonPoison    Reason = "poison"    // a consumer failed on it
	ReasonCopy      Reason = "copy"      // a dead letter's copy, on its way to the rule's dead-letter topic
	ReasonImported  Reason = "imported"  // added by an import that gave no other reason
)

// Entry is a batch in custody and its metadata.
type Entry struct {
	Meta
	// Batch holds the records as the client sent them. Its producer fields mean
	// nothing: the outbox stamps it with Identity.
	Batch wire.Batch
	// Earlier holds what the records were before they were mended. They go where their records go, and are erased with them.
	Earlier []Version
	// Seal has the SealBytes that encryption adds to the payload. Only package encrypted and the back ends see it.
	Seal []byte
}

// Meta is everything about an entry but its records. It can change without the records being written again.
type Meta struct {
	ID EntryID
	// Revision is set by the store: 1 when added, and one more with each update.
	Revision uint32
	// Position is set by the store whenever an entry enters an outbox, and is higher
	// than any before it there. It is the order of sending.
	Position uint64

	State     State
	Partition Partition // where it is to go
	Records   int32
	Bytes     int32 // len(Batch)
	// EarlierBytes is the size of Earlier. SetEarlier sets both.
	EarlierBytes int32

	// KeyID names the key that the payload is encrypted with. It is 0 if there is none.
	KeyID uint64

	// Cluster is the ID of the one cluster that the entry is for, or that its doubt is about. If it is "", any will do.
	Cluster string
	// Principal is who wrote the records, or "" if that is not known. Each has outboxes of its own.
	Principal string
	// SharedCredential says that Principal is only a name. The entry goes by the outbox and the credential of the sidecar itself.
	SharedCredential bool
	// Due is when the entry is to move on. Those that have such a time are indexed by it.
	Due time.Time
	// Receipt is set once the records have been delivered.
	Receipt *Receipt

	// Origin and Ordinals name the records: record i is number Ordinals[i] of the
	// entry Origin. They keep their names when an entry is split. A zero Origin
	// means ID, and nil Ordinals mean 0, 1, 2...
	Origin   EntryID
	Ordinals []int32

	// Identity is set once the entry may have been sent. Outside the outbox, only a dead letter that a switch left in doubt has it.
	Identity *Identity
	// InDoubt marks a dead letter that may be in its topic already.
	InDoubt bool
	// Replay marks an outbox entry that does not hold back live writes. Delivered, it
	// becomes Replayed, where others are usually deleted. Refused, it is Dead again.
	Replay bool
	// DropInvalid says that records which a broker refuses for size or validity are
	// dropped, not kept as dead letters.
	DropInvalid bool
	// Copy marks a dead letter's copy, which is never copied or announced itself.
	Copy bool
	// KeepsNewer marks a replay to a compacted topic. It is sent only while the log has no newer value for its keys.
	KeepsNewer bool
	// Superseded marks a dead letter for whose key a replay found a newer value.
	Superseded bool
	// Rekeyed says that an import changed the records' keys or topic, so that their partition may not be the keys' own.
	Rekeyed bool
	// Home is the records' own partition, once a replay has sent them to another.
	Home *Partition
	// Consumed is set for a record that a consumer failed on. It is in its topic already.
	Consumed *Consumed

	Team     string
	Client   string
	Reason   Reason
	Error    string // cut to MaxErrorBytes when stored
	Attempts int32
	Replays  int32     // how often an operator has sent it back
	Time     time.Time // when it was first stored
	Changed  time.Time // when its state last changed

	unknownFields string // tagged fields of a later release, encoded
}

// OutboxKey names an outbox.
type OutboxKey struct {
	Partition Partition
	Principal string // whose credential it is sent under; "": the sidecar's own
}

// OutboxKey names the outbox that the entry is in while its State is Outbox.
func (m *Meta) OutboxKey() OutboxKey {
	if m.SharedCredential {
		return OutboxKey{Partition: m.Partition}
	}
	return OutboxKey{Partition: m.Partition, Principal: m.Principal}
}

// SetPrincipal says who wrote the records, and whether they are sent under that principal's own credential.
func (m *Meta) SetPrincipal(name string, ownCredential bool) {
	m.Principal, m.SharedCredential = name, name != "" && !ownCredential
}

// Consumed says who failed on a record, and where it lies in its partition.
type Consumed struct {
	Group  string
	Offset int64
}

// Own is the partition that the records were meant for, wherever a replay sends them.
func (m *Meta) Own() Partition {
	if m.Home != nil {
		return *m.Home
	}
	return m.Partition
}

// Live reports whether the entry holds back the partition's live writes.
func (m *Meta) Live() bool { return m.State == Outbox && !m.Replay }

// IsShareCopy reports whether the entry is the copy of a record that a share group may give up. It is delayed like a
// retry, but has no retry topic to go to: when it is due, it becomes a dead letter.
func (m *Meta) IsShareCopy() bool { return m.State == Delayed && m.Consumed != nil && m.Home == nil }

// Ordinal is the number that record i has in its origin.
func (m *Meta) Ordinal(i int) int32 {
	if m.Ordinals == nil {
		return int32(i)
	}
	return m.Ordinals[i]
}

// Source is the entry that the records are named after.
func (m *Meta) Source() EntryID {
	if m.Origin == (EntryID{}) {
		return m.ID
	}
	return m.Origin
}

// Part returns a new entry with some of e's records, which keep their names and their earlier versions.
// records are all of e's, decoded; picks are indexes into them, at least one.
func (e *Entry) Part(id EntryID, records []wire.Record, picks []int) Entry {
	part := Entry{Meta: e.Meta}
	part.ID, part.Origin, part.Revision, part.Position, part.Identity = id, e.Source(), 0, 0, nil
	part.Receipt = e.Receipt.of(picks)
	part.Ordinals = make([]int32, len(picks))
	picked := make([]wire.Record, len(picks))
	for n, i := range picks {
		picked[n], part.Ordinals[n] = records[i], e.Ordinal(i)
	}
	part.Batch = wire.NewBatch(e.Batch.Codec(), picked)
	part.Records, part.Bytes = int32(len(picks)), int32(len(part.Batch))
	part.SetEarlier(e.versionsOf(part.Ordinals))
	return part
}

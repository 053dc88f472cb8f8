package delivery

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// Host does one partition's I/O. No method blocks. Each callback runs
// exactly once, later, and never at the same time as other work on the partition.
type Host interface {
	Now() time.Time
	// WakeAt asks for a Step no later than t. Each Step forgets all earlier requests.
	WakeAt(t time.Time)
	// Random returns a number in [0, 1).
	Random() float64
	NewEntryID() store.EntryID
	// Emit counts an event, and perhaps logs it.
	Emit(Event)

	// Scope is the cluster and topic as last seen.
	Scope() store.Scope
	// LaneScope is Scope as clients see it, which a switch to another cluster does not change.
	LaneScope() store.Scope
	// Appeared is when this run of the sidecar first saw a producer, or zero if it issued the ID. Only a standby needs it.
	Appeared(producerID int64) time.Time
	// Switchover is nil without a standby.
	Switchover() *Switchover
	// KnownEnd is an offset that the partition is known to have reached, or 0.
	KnownEnd() int64
	// Retention is for how long the topic is known to keep a record after its timestamp, or 0.
	Retention() time.Duration
	Send(a Attempt, done func(Outcome))
	// SendIsolated is Send, and also tells whether a failure is the batch's own. singledOut says that the leader
	// gave no verdict on it, while the link held and the leader gave one on another write to the partition.
	SendIsolated(a Attempt, done func(o Outcome, singledOut bool))
	// Locate asks every broker whether the partition exists.
	Locate(done func(Presence))
	// Probe asks the leader for its last offset, to see whether it can be reached.
	Probe(done func(reached bool))
	// Queue describes the line in which the partition's last attempt was put.
	Queue() Queue
	// Absence tells whether the leader is known to be out of reach, by itself or with the whole cluster.
	Absence() Absence
	// NewProducer asks the cluster for a producer ID, under a client's ID. The Outcome is Delivered on success.
	NewProducer(client string, done func(store.Producer, Outcome))
	// Search looks in the log for a batch.
	Search(s Query, done func(SearchResult))
	// ReadBack reads the batch at an offset.
	ReadBack(client string, offset int64, done func(SearchResult))

	// Check makes a rule's checks on entries that were stored without them, by since. It gives the
	// faults of as many as it could check, from the first on, and why it could not check the next.
	Check(entries []store.Entry, since time.Time, done func([][]Fault, error))

	Commit(tx *store.Tx, done func(error))
	// CachedLane returns a lane's record, or nil if it has none. Unless known, that takes ReadLane.
	CachedLane(key store.LaneKey) (record *store.Lane, known bool)
	// ReadLane reads a lane's record, which is nil if it has none.
	ReadLane(key store.LaneKey, done func(*store.Lane, error))
	// ReadOutbox reads past a position. It returns as much as memory allows, less the bytes held already.
	ReadOutbox(after uint64, held int, done func(store.OutboxPage, error))
	// WindowBytes is how much of its outbox the partition may hold in memory.
	WindowBytes() int
	Leased() bool
	// StoreRefusal says why the store could lose what it has taken, or is nil.
	StoreRefusal() error
}

// Queue is the line of attempts on one connection, which a broker serves in order.
type Queue struct {
	Moved     time.Time // when the broker last responded to one of them
	Throttled time.Time // until when it has asked for no more
	Waiting   bool      // an attempt of this partition is in it
}

// Absence describes a leader that cannot be reached. It is zero for one that can.
type Absence struct {
	Since  time.Time // nothing has been heard from it since
	Silent bool      // it does not refuse, and so may only be slow
}

// Presence is what the cluster says of a partition's existence.
type Presence uint8

const (
	MayExist      Presence = iota // some broker lists it, or some broker did not respond
	PartitionGone                 // every broker lists the same topic, with too few partitions
	TopicGone                     // every broker says that the topic does not exist
)

// Attempt is one try at writing a batch under an identity.
type Attempt struct {
	Batch    wire.Batch
	Buffer   *wire.Buffer // holds Batch, if it is pooled
	Identity store.Identity
	Acks     int16
	Timeout  time.Duration
	Client   string
	// KeepsNewer has the entries of a replay that may go only while its compacted topic has no newer value for their keys.
	KeepsNewer []store.Entry
}

// Event is something to count and perhaps to log.
type Event struct {
	What         What
	Team, Client string
	Records      int
	Reason       store.Reason
	Error        string
	Code         int16
	InDoubt      bool
}

// What says what happened to records.
type What uint8

const (
	RecordsDelivered What = iota + 1 // by a lane
	RecordsDrained                   // by the outbox
	RecordsRetried
	RecordsResent       // by the client, and acknowledged from memory
	RecordsSeen         // their message IDs were known
	RecordsQueued       // entered the outbox
	RecordsDeadLettered // became dead letters
	RecordsDropped
	RecordsFailed
	SequenceReused
	OutboxStalled
	RecordsLate // drained when their topic's retention was mostly over
	StoreFailed
	RecordsOnBoth        // go to the active cluster, although the one that was left may have them
	RecordsOnLeaderAlone // delivered with acks=1, as a last resort
)

// Stored is the event for an entry that was just written.
func Stored(m *store.Meta) Event {
	what := RecordsQueued
	if m.State == store.Dead {
		what = RecordsDeadLettered
	}
	return About(what, m)
}

// About is an event about all of an entry's records.
func About(what What, m *store.Meta) Event {
	return Event{What: what, Team: m.Team, Client: m.Client, Records: int(m.Records), Reason: m.Reason, Error: m.Error, InDoubt: m.InDoubt}
}

package dlq

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

// SourceID names a batch as it was first stored. IDs sort in the order of storing.
type SourceID [12]byte

func (id SourceID) String() string { return store.EntryID(id).String() }

// Compare orders IDs.
func (id SourceID) Compare(other SourceID) int { return bytes.Compare(id[:], other[:]) }

// IsZero reports whether id names no batch.
func (id SourceID) IsZero() bool { return id == SourceID{} }

// MarshalText implements encoding.TextMarshaler.
func (id SourceID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *SourceID) UnmarshalText(text []byte) error {
	parsed, err := store.ParseEntryID(string(text))
	*id = SourceID(parsed)
	return err
}

// RecordID names one record, across splits, replays and imports. IDs sort in the order of storing.
type RecordID struct {
	Source  SourceID
	Ordinal int32 // its place in that batch
}

func (id RecordID) String() string { return id.Source.String() + "-" + strconv.Itoa(int(id.Ordinal)) }

// Compare orders IDs.
func (id RecordID) Compare(other RecordID) int {
	return cmp.Or(id.Source.Compare(other.Source), cmp.Compare(id.Ordinal, other.Ordinal))
}

// ParseRecordID reads what String wrote.
func ParseRecordID(text string) (RecordID, error) {
	entry, number, _ := strings.Cut(strings.TrimSpace(text), "-")
	source, errSource := store.ParseEntryID(entry)
	ordinal, errOrdinal := strconv.ParseUint(number, 10, 31)
	if errSource != nil || errOrdinal != nil || source == (store.EntryID{}) {
		return RecordID{}, input.BadRequest("%.60q is not a record's ID; 'weir dlq list' shows them, such as 0sf2m8k4xq7c1v9t3b5g-0", text)
	}
	return RecordID{Source: SourceID(source), Ordinal: int32(ordinal)}, nil
}

// MarshalText implements encoding.TextMarshaler.
func (id RecordID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *RecordID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseRecordID(string(text))
	return err
}

// The states of a stored record. It is pending in the first three.
const (
	StateOutbox   = "outbox"   // it is delivered by itself
	StateDead     = "dead"     // it waits to be replayed or purged
	StateDelayed  = "delayed"  // it waits to be sent to a retry topic
	StateReplayed = "replayed" // it was delivered, and is kept as history
	// StateDelivered is that of a record of which only the receipt is left.
	StateDelivered = "delivered"
)

// Details say where a record was going, and why it is stored.
type Details struct {
	ID        RecordID  `json:"id,omitzero"`
	State     string    `json:"state"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Team      string    `json:"team"`
	Client    string    `json:"client"`
	Principal string    `json:"principal,omitempty"` // who wrote it, or failed on it
	Reason    string    `json:"reason"`
	Error     string    `json:"error"`
	Attempts  int32     `json:"attempts"`
	Time      time.Time `json:"time"`
	InDoubt   bool      `json:"in_doubt"`

	// Masked says that a rule's mask has hidden something from the caller. Such a record cannot be imported.
	Masked bool `json:"masked,omitempty"`
	// Superseded marks a dead letter for whose key the last replay found a newer value in a compacted topic.
	Superseded bool `json:"superseded,omitempty"`
	// Rekeyed says that an import changed its key or topic, so that Partition may not be the key's.
	Rekeyed bool `json:"rekeyed,omitempty"`
	// SentToPartition is where a replay sent it, if that is not its own partition.
	SentToPartition *int32 `json:"sent_to_partition,omitempty"`

	Replays int32     `json:"replays,omitempty"`
	Changed time.Time `json:"changed,omitzero"`  // when its state last changed, if it has
	Due     time.Time `json:"due,omitzero"`      // when a delayed record is sent
	SentTo  string    `json:"sent_to,omitempty"` // the other topic that a replay or a retry chose
	Group   string    `json:"group,omitempty"`   // that failed on it
	Offset  *int64    `json:"offset,omitempty"`  // at which it did
	// Delivered is the receipt of a record that has reached its topic.
	Delivered *Receipt `json:"delivered,omitempty"`
	// Undecodable says why the batch's records cannot be read. The batch then counts as one record.
	Undecodable string `json:"undecodable,omitempty"`
}

// Record is a whole record. As JSON it is one line of an export.
type Record struct {
	Details
	Timestamp   int64    `json:"timestamp"` // the producer's, in milliseconds
	Compression string   `json:"compression,omitempty"`
	Key         Data     `json:"key"`
	Headers     []Header `json:"headers"`
	Value       Data     `json:"value"`
	Decoded
	Batch []byte `json:"batch,omitempty"` // as it came, if it is undecodable
	// Earlier has what the record was before each import that mended it, oldest first.
	Earlier []Version `json:"earlier,omitempty"`
	// Sidecar is set by a Client that has several.
	Sidecar string `json:"-"`
}

// Receipt says where and when a record was delivered.
type Receipt struct {
	Cluster   string    `json:"cluster"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Offset    int64     `json:"offset"` // -1 if the broker did not say
	Time      time.Time `json:"time"`
}

// Version is a record as it was before it was mended.
type Version struct {
	Replaced  time.Time `json:"replaced"`
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	Timestamp int64     `json:"timestamp"`
	Key       Data      `json:"key"`
	Headers   []Header  `json:"headers"`
	Value     Data      `json:"value"`
	Decoded
	Batch []byte `json:"batch,omitempty"` // as it came, if it was undecodable
}

// Header is one of a record's headers. Keys may repeat.
type Header struct {
	Key   Data `json:"key"`
	Value Data `json:"value"`
}

// Summary is a record as a list shows it.
type Summary struct {
	Details
	Bytes   int  `json:"bytes"`   // of key, headers and value
	Key     Data `json:"key"`     // cut to 1 KiB
	Preview Data `json:"preview"` // the value, cut to 128 bytes
	// Decoded says that Preview is of the JSON that the value's schema gives. DecodedKey is the key's, cut to 1 KiB.
	Decoded    bool   `json:"decoded,omitempty"`
	DecodedKey string `json:"decoded_key,omitempty"`
	// Sidecar is set by a Client that has several.
	Sidecar string `json:"sidecar,omitempty"`
}

// MaxPageSize is the most records on one page of a list.
const MaxPageSize = 1000

// Page is part of a list, oldest first.
type Page struct {
	Records []Summary `json:"records"`
	// Next is set if more records follow: ask for those after it.
	Next RecordID `json:"next,omitzero"`
}

// CopyIDHeader is the header in which a copy for a dead-letter topic has the ID of its dead letter.
const CopyIDHeader = "__weir.errors.id"

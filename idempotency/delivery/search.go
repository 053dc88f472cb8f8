package delivery

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// Query describes a batch to look for in the log. It keeps none of the batch's bytes.
type Query struct {
	Identity store.Identity
	Since    time.Time // its newest record is no older
	Client   string    // the ID under which the log is read
	digest   uint64
	decoded  bool // the digest is that of its records, however they are compressed
}

// NewQuery describes b as it went out under id. b is nil if it can no longer be made.
func NewQuery(id store.Identity, b wire.Batch, since time.Time) Query {
	s := Query{Identity: id, Since: since}
	if b != nil {
		s.digest, s.decoded = digest(b)
	}
	return s
}

// Compare says what a batch of the log shows: Found, Displaced, or Absent if it has another identity.
// A client may have used a sequence twice, so the records decide. Where they cannot be compared,
// as after compaction, the identity does, as it would at a broker.
func (s Query) Compare(b wire.Batch) Finding {
	id := s.Identity
	if b.ProducerID() != id.Producer.ID || b.ProducerEpoch() != id.Producer.Epoch ||
		b.BaseSequence() != id.Sequence || b.LastOffsetDelta() != id.Records-1 {
		return Absent
	}
	if s.decoded && b.Count() == id.Records {
		if sum, decoded := digest(b); decoded && sum != s.digest {
			return Displaced
		}
	}
	return Found
}

// Holds reports whether b certainly has the records that are sought.
func (s Query) Holds(b wire.Batch) bool { return Digest(b) == s.digest }

// SearchResult is the result of a look in the log.
type SearchResult struct {
	Result Finding
	Batch  wire.Batch // if Found
	Why    string     // if Unreachable or Unknowable
}

// Finding says what a look in the log showed.
type Finding uint8

const (
	Found       Finding = iota + 1
	Absent              // the log is whole, and the batch is not in it
	Displaced           // it is absent, and other records have its identity
	Unreachable         // the cluster did not respond; ask again later
	Unknowable          // the log may not be read, has lost records, or is too long to read
)

// ApplySearch ends a flight whose batch was found, or displaced: a broker would take that one for a duplicate, and swallow it.
func (f *Flight) ApplySearch(seen SearchResult) {
	switch seen.Result {
	case Found:
		f.Verdict = Success(seen.Batch.BaseOffset())
	case Displaced:
		f.Displaced = true
		if f.Ended() == None {
			f.Verdict = Failure(kerr.OutOfOrderSequenceNumber.Code, "other records were written under this sequence")
		}
	}
}

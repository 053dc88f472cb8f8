package store

import "time"

// LaneKey names one idempotent producer's stream into one partition.
type LaneKey struct {
	Partition  Partition
	Scope      Scope  // names the cluster
	ProducerID int64  // the client's own
	Principal  string // as in OutboxKey
}

// Lane is what must outlive the sidecar about a lane that has had a batch taken
// out of it. A lane that was always healthy has none.
type Lane struct {
	Key   LaneKey
	Epoch int16 // the client's; a higher one replaces the record
	// Mark is the first client sequence that is neither delivered, stored nor dropped.
	// The lane vouches for nothing below Floor, where it joined the stream.
	Floor, Mark int32
	// Retired says that the lane has no ID to send under. Otherwise client sequence
	// Base goes out as sequence 0 of Bound.
	Retired bool
	Bound   Producer
	Base    int32
	// BoundScope is where Bound means something, if that is not Key.Scope: after a switch to another cluster.
	BoundScope Scope
	// Recent describes the last batches below Mark, oldest first, so that other
	// records under a used sequence are not taken for a resend.
	Recent  []Fingerprint
	Changed time.Time
	// Sealed is the whole record, encrypted. Only Key and Changed are set beside it, and only package encrypted sees it.
	Sealed []byte
}

// Fingerprint identifies a batch that a lane has responded to.
type Fingerprint struct {
	Sequence int32
	Records  int32
	CRC      uint32 // as the client sent it
	Digest   uint64 // of the records, timestamps aside; 0 if not known
	Offset   int64  // in the response
}

// LaneRetention is how long a store keeps a Lane that does not change. A lane in
// use is written again well within it.
const LaneRetention = 30 * 24 * time.Hour

// Expired reports whether the record is past LaneRetention, and so counts as absent.
func (l *Lane) Expired(now time.Time) bool { return now.Sub(l.Changed) > LaneRetention }

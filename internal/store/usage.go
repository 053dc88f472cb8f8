package store

import "fmt"

// What counts towards a store's limit, besides the batches' own bytes.
const (
	EntryOverhead = 256 // an entry's metadata and its place in the indexes
	ClaimCost     = 64  // a message ID, until it expires
)

// Usage says how full a store is, in bytes.
type Usage struct {
	Limit int64
	Used  int64 // the Cost of all entries, and ClaimCost for each message ID
	Bad   int64 // the Cost of the entries that are Bad
	// DiskLimit is what Used would be with the store's disk full. It is 0 if that is not known, or not below Limit.
	DiskLimit int64
}

// Cost is what the entry counts towards the limit.
func (m *Meta) Cost() int64 { return int64(m.Bytes) + int64(m.EarlierBytes) + EntryOverhead }

// Bad reports whether the entry is pending through a fault of its own records, or is a dead letter's copy.
// Such entries get half of the limit, so that a flood of them leaves room for an outage.
func (m *Meta) Bad() bool {
	return m.State != Replayed && (m.Reason == ReasonInvalid || m.Reason == ReasonPoison || m.Copy)
}

// Intake is what a transaction brings into a store.
type Intake struct {
	Records   int64 // added or rewritten, outgoing copies aside
	Claims    int
	Cost, Bad int64 // as in Usage
}

// Intake sums up what tx adds.
func (tx *Tx) Intake() Intake {
	in := Intake{Claims: len(tx.Claims), Cost: int64(len(tx.Claims)) * ClaimCost}
	for e := range tx.Written {
		in.Cost += e.Cost()
		if !e.Copy || e.State != Outbox {
			in.Records += int64(e.Records)
		}
		if e.Bad() {
			in.Bad += e.Cost()
		}
	}
	return in
}

// Grows reports whether the transaction takes anything new into custody, given the
// number of records in the entries that it deletes or rewrites. One that only splits, moves or deletes entries
// does not, and is never refused for the limit: so a full store can drain.
func (in Intake) Grows(deletedRecords int64) bool {
	return in.Records > deletedRecords || in.Claims > 0
}

// CheckRoom returns an error that wraps ErrFull if a transaction that Grows does not fit.
func (u Usage) CheckRoom(in Intake) error {
	if u.Used+in.Cost > u.Limit {
		return fmt.Errorf("%w: %d of %d bytes are used; replay or purge dead letters, or raise store.max_bytes", ErrFull, u.Used, u.Limit)
	}
	if in.Bad > 0 && u.Bad+in.Bad > u.Limit/2 {
		return fmt.Errorf("%w: invalid and poison records may use half of its %d bytes, along with copies for dead-letter topics; mend or purge them, or raise store.max_bytes", ErrFull, u.Limit)
	}
	return nil
}

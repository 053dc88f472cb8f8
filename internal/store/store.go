// Package store defines where the sidecar keeps what it has taken into custody:
// entries, lane records and message IDs, changed together in one atomic commit.
// The back ends are in bolt and redis; storetest holds the suite that both pass.
package store

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Store is a whole back end. All methods are safe for concurrent use, and what
// they return belongs to the caller.
type Store interface {
	Custody
	Letters
	Values
	Formats
	Close() error
}

// Committer changes a store.
type Committer interface {
	// Commit applies all of tx durably and returns nil, or applies none of it, ever,
	// and returns an error. While a back end cannot tell which (a response was lost)
	// it keeps finding out and does not return. It returns ErrUnknown only if ctx ends, the
	// store is closed, or no way of finding out is left. Concurrent commits share a sync.
	// Commit does not change tx, and keeps none of its memory.
	Commit(ctx context.Context, tx *Tx) error
}

// Custody is what the owners of partitions need.
type Custody interface {
	Committer
	// ReadOutbox returns this sidecar's entries in an outbox whose Position is above after,
	// in order: at least one if there is one, and no more once maxBytes or maxEntries is reached.
	ReadOutbox(ctx context.Context, outbox OutboxKey, after uint64, maxEntries, maxBytes int) (OutboxPage, error)
	// Outboxes lists this sidecar's outboxes that are not empty. Its cost follows their number, not their size.
	Outboxes(ctx context.Context) ([]Backlog, error)
	// Lanes returns those of the lane records that exist and have not expired, in the order asked for. In a shared store
	// they belong to the namespace.
	Lanes(ctx context.Context, keys []LaneKey) ([]Lane, error)
	// LaneKeys calls visit with the key of each lane record that has changed since a time, some at once, and stops at its
	// error. A shared store lists the oldest first. A record that changes meanwhile may come twice.
	LaneKeys(ctx context.Context, since time.Time, visit func([]LaneKey) error) error
	// Moves reports that outboxes changed hands: this sidecar adopted some, or lost
	// its lease and took a new one. Signals coalesce. It is nil for a store that is not shared.
	Moves() <-chan struct{}
	// Leased reports whether this sidecar may send from its outboxes. It does no I/O.
	Leased() bool
	// Refusal says why the store takes no new records although it works: it could lose them. It is usually nil, and does no I/O.
	Refusal() error
	// SetProbe gives a shared store a way to ask whether this sidecar could write to a partition. With it, the
	// store can tell an outage from another sidecar that is stuck, and stop queueing behind that one's spool.
	SetProbe(writable func(context.Context, OutboxKey) bool)
	// SetPrincipals tells a shared store as whom this sidecar can authenticate, so that a principal's outbox goes to a
	// sidecar that can deliver it. present must not wait for the store or the cluster.
	SetPrincipals(present func(principal string) bool)
}

// Letters is what operators' tools need. In a shared store it covers the namespace.
type Letters interface {
	Committer
	// Groups sums up every group that has entries. Its cost follows their number, not their size.
	Groups(ctx context.Context) ([]Group, error)
	// Scan returns the first limit entries of a group whose Place is above after, in that order.
	Scan(ctx context.Context, group GroupKey, after Place, limit int) ([]Meta, error)
	// Families returns every entry whose Source is among sources, which are all
	// different, in any order. Each family is read at one instant.
	Families(ctx context.Context, sources []EntryID) ([]Meta, error)
	// Entries returns those of the entries that exist, in the order asked for.
	Entries(ctx context.Context, ids []EntryID) ([]Entry, error)
	// Due returns the first limit entries that have a Due time, earliest first, whether or not that has come.
	Due(ctx context.Context, limit int) ([]Meta, error)
	// Notes returns the first limit notes whose Key starts with prefix and is above after, in that order.
	Notes(ctx context.Context, prefix, after string, limit int) ([]Note, error)
	// Usage says how full the store is.
	Usage(ctx context.Context) (Usage, error)
	// Erase removes from the store's files all that earlier commits have deleted or replaced.
	// If some is out of its reach, kept tells an operator where, and how to remove it.
	Erase(ctx context.Context) (kept string, err error)
}

// Values keeps small named values, such as remembered metadata. In a shared store
// they belong to the namespace. They are durable once Put returns.
type Values interface {
	// Get returns nil if there is no such value.
	Get(ctx context.Context, name string) ([]byte, error)
	// Put deletes the value if it is nil.
	Put(ctx context.Context, name string, value []byte) error
}

// Tx is one atomic change. Entries enter an outbox in the order Update, Rewrite, Add, each as listed.
type Tx struct {
	Add []Entry
	// Update replaces an entry's Meta, provided that it still has this Revision.
	// An entry that stays in the same outbox keeps its Position; one that enters an
	// outbox enters this sidecar's. Source, Records, Bytes, EarlierBytes and KeyID must not change.
	Update []Meta
	// Rewrite is like Update, but replaces the payload too, so of those only Source must stay.
	Rewrite []Entry
	// Delete removes entries, provided that they still have this Revision.
	Delete []Ref
	// Lanes are written whole, replacing any with the same Key.
	Lanes []Lane
	// Claims are message IDs, all different, that must not be known yet.
	Claims []Claim
	// Unclaimed are message IDs that must not be known either, and are not written.
	Unclaimed []MessageID
	// Leases are taken, provided that nobody else has them.
	Leases []Lease
	// Notes are written whole, replacing any with the same Key. One with a nil Body is deleted.
	Notes []Note
	// Moved says that the entries come from another store, which has taken custody of them. No Share limits them.
	Moved bool
}

// Written yields the entries whose batches tx writes: those of Rewrite, then those of Add.
func (tx *Tx) Written(yield func(*Entry) bool) {
	for _, entries := range [...][]Entry{tx.Rewrite, tx.Add} {
		for i := range entries {
			if !yield(&entries[i]) {
				return
			}
		}
	}
}

// Check refuses a transaction that no back end could apply.
func (tx *Tx) Check() error {
	total := len(tx.Add) + len(tx.Update) + len(tx.Rewrite) + len(tx.Delete)
	named := make(map[EntryID]struct{}, total)
	check := func(m *Meta) error {
		named[m.ID] = struct{}{}
		if m.ID == (EntryID{}) || m.State < Outbox || m.State > Delayed {
			return fmt.Errorf("entry %s lacks an ID or a state", m.ID)
		}
		if m.State == Delayed && m.Due.IsZero() {
			return fmt.Errorf("entry %s is delayed, and has no due time", m.ID)
		}
		return nil
	}
	for e := range tx.Written {
		if err := check(&e.Meta); err != nil {
			return err
		}
		if int(e.Bytes) != len(e.Batch) {
			return fmt.Errorf("entry %s states %d bytes and has %d", e.ID, e.Bytes, len(e.Batch))
		}
		if size := len(appendVersions(nil, e.Earlier)); int(e.EarlierBytes) != size {
			return fmt.Errorf("entry %s states %d bytes of earlier versions and has %d", e.ID, e.EarlierBytes, size)
		}
	}
	for i := range tx.Update {
		if err := check(&tx.Update[i]); err != nil {
			return err
		}
	}
	for _, ref := range tx.Delete {
		named[ref.ID] = struct{}{}
	}
	if len(named) != total {
		return errors.New("a transaction names an entry twice")
	}
	return nil
}

// Ref names an entry as it was last seen.
type Ref struct {
	ID       EntryID
	Revision uint32
}

// Ref names this revision of the entry.
func (m *Meta) Ref() Ref { return Ref{ID: m.ID, Revision: m.Revision} }

// MessageID is a hash of a message's ID and of the topic that it is for.
type MessageID [16]byte

// Claim remembers a message ID until it expires.
type Claim struct {
	ID      MessageID
	Expires time.Time
}

// OutboxPage is part of one outbox, read at one instant.
type OutboxPage struct {
	Entries []Entry
	Backlog Backlog // the whole outbox
}

// Backlog sums up one outbox.
type Backlog struct {
	Partition Partition
	Principal string
	Entries   int64
	Live      int64 // entries that are not replays
	Records   int64
	Bytes     int64
	// Behind says that a spool which this sidecar cannot read must be delivered first. That spool counts as one
	// live entry without records, so it holds back writes as any does. ReadOutbox shows no entry that is behind it.
	Behind bool
	// ParkedRecords and ParkedBytes are no sidecar's, and wait for one that has the principal. Only Outboxes fills them in.
	ParkedRecords, ParkedBytes int64
}

// Key names the outbox.
func (b *Backlog) Key() OutboxKey { return OutboxKey{Partition: b.Partition, Principal: b.Principal} }

// The ways in which a commit fails, besides SeenError, ErrLeaseHeld, ErrNeedsFormat2 and a failing back end.
var (
	// ErrFull refuses a transaction that Usage.CheckRoom or CheckShare finds no room for, or that the disk has no room for.
	ErrFull = errors.New("the store is full")
	// ErrConflict says that an entry to update or delete has changed or gone, or one to add exists.
	ErrConflict = errors.New("an entry was changed by someone else")
	// ErrFenced says that this sidecar's lease ran out. Moves signals when it has a new one.
	ErrFenced = errors.New("this sidecar has lost its lease on the store")
	// ErrUnknown says that the commit may or may not have been applied.
	ErrUnknown = errors.New("the outcome of the commit is unknown")
)

// SeenError refuses a transaction and lists all of its claims that are known already.
type SeenError struct {
	IDs []MessageID
}

func (e *SeenError) Error() string { return fmt.Sprintf("%d message IDs were seen before", len(e.IDs)) }

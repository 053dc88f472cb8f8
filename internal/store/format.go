package store

import (
	"context"
	"errors"
	"slices"
)

// The formats of a store. Format 2 holds all that format 1 does, in the same bytes: each record starts with the lowest
// format that can hold it. So raising a store's format rewrites no entry, and a namespace that is still in format 1 can be
// shared with the first release.
const (
	Format1      = 1
	Format2      = 2
	NewestFormat = Format2
)

// Formats reads and raises the format of a store.
type Formats interface {
	// Format is the highest format that the store's records may have.
	Format(ctx context.Context) (int, error)
	// RaiseFormat raises the store to NewestFormat, for good. It does nothing if the store has that already.
	// It fails with ErrOlderSidecars while a sidecar that could not go on has a lease.
	RaiseFormat(ctx context.Context) error
}

var (
	// ErrNeedsFormat2 refuses a transaction whose Format is above the store's.
	ErrNeedsFormat2 = errors.New("this needs store format 2, and the namespace has format 1; once all its sidecars run this release, run 'weir store upgrade'")
	// ErrOlderSidecars says why a format cannot be raised yet.
	ErrOlderSidecars = errors.New("sidecars of an older release still have leases in the namespace")
)

// Format is the lowest format that can hold all of tx.
func (tx *Tx) Format() int {
	format := Format1
	for e := range tx.Written {
		format = max(format, e.Format())
	}
	for i := range tx.Update {
		format = max(format, tx.Update[i].Format())
	}
	for i := range tx.Lanes {
		format = max(format, int(tx.Lanes[i].format()))
	}
	if slices.ContainsFunc(tx.Leases, func(l Lease) bool { return l.Holder != "" }) {
		return Format2
	}
	return format
}

// Format is the lowest format that can hold the entry.
func (m *Meta) Format() int {
	if m.Cluster == "" && m.Principal == "" && m.Due.IsZero() && m.Receipt == nil && m.KeyID == 0 && m.EarlierBytes == 0 && m.unknownFields == "" {
		return Format1
	}
	return Format2
}

func (l *Lane) format() byte {
	if l.Sealed != nil || l.BoundScope != (Scope{}) {
		return Format2
	}
	return keyFormat(l.Key.Principal)
}

// keyFormat is the format of a key. Only format 2 has a principal.
func keyFormat(principal string) byte {
	if principal == "" {
		return Format1
	}
	return Format2
}

// InFormat1 returns tx as format 1 can hold it, if all that it needs format 2 for is to tell about records: their principals under
// a shared credential, and their entries' receipts, which notes have too. Otherwise it returns nil. Custody matters more.
func (tx *Tx) InFormat1() *Tx {
	plain := *tx
	plain.Add, plain.Rewrite, plain.Update = slices.Clone(tx.Add), slices.Clone(tx.Rewrite), slices.Clone(tx.Update)
	for e := range plain.Written {
		if e.SharedCredential {
			e.SetPrincipal("", false)
		}
		e.Receipt = nil
	}
	for i := range plain.Update {
		plain.Update[i].Receipt = nil
	}
	if plain.Format() != Format1 {
		return nil
	}
	return &plain
}

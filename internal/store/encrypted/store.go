// Package encrypted is a layer over a store.Store that keeps records' contents, and all that they could be guessed from,
// out of its back end. Those above it see no sign of encryption: their entries have no KeyID and no Seal.
//
// There are two kinds of key:
//
//   - The keys of store.key_file. The first encrypts entries' payloads and errors (entries.go). After a rotation, entries are
//     written again in the background (reencrypt.go).
//   - The store key, which is random and lies in the store, encrypted with each of those (keyring.go). It encrypts notes and lane
//     records (records.go) and message IDs (claims.go). It outlasts rotations, so sidecars whose files differ agree on all of these.
//
// Invariants:
//
//   - Nothing is encrypted before the store key is in the store, so a later start can tell a wrong key.
//   - What fails authentication is never returned, and no entry is deleted or overwritten for it.
//   - A missing key changes nothing: what needs it waits.
//
// Without a key file the layer encrypts nothing, and reports what others have encrypted.
package encrypted

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/store"
)

// unchanged are the methods that carry nothing to encrypt. Store embeds no more than
// these, so that a method which store.Store gains cannot bypass the layer unnoticed.
type unchanged interface {
	store.Values // remembered metadata of the cluster
	store.Formats
	Outboxes(ctx context.Context) ([]store.Backlog, error)
	LaneKeys(ctx context.Context, since time.Time, visit func([]store.LaneKey) error) error
	Moves() <-chan struct{}
	Leased() bool
	SetProbe(writable func(context.Context, store.OutboxKey) bool)
	SetPrincipals(present func(principal string) bool)
	Groups(ctx context.Context) ([]store.Group, error)
	Usage(ctx context.Context) (store.Usage, error)
	Erase(ctx context.Context) (kept string, err error)
	Close() error
}

// Store is a store.Store that encrypts.
type Store struct {
	unchanged
	backend store.Store
	log     *slog.Logger
	name    string // of this run, among the sidecars of a shared store

	keys atomic.Pointer[Keys]
	// storeKey is nil without a key file, and until the back end has been reached.
	storeKey atomic.Pointer[storeKey]
	// keyless says that a sidecar without a key file shares the store.
	keyless atomic.Bool
	// refusal is why the keys do not fit the store, if that was found only after the start.
	refusal atomic.Pointer[error]

	// plainRecords keeps commits of notes and lane records out while plain ones are encrypted, since those have no revision.
	plainRecords sync.RWMutex
}

var _ store.Store = (*Store)(nil)

// Options configure a Store.
type Options struct {
	// Keys is nil without a key file.
	Keys *Keys
	// Unreached says that the back end is away. The keys are then checked at its first use.
	Unreached bool
	Logger    *slog.Logger
}

// Open puts the layer over a back end. It fails with ErrKey, and changes nothing, if the keys cannot read all that is stored.
// Only the Store that it returns closes the back end.
func Open(ctx context.Context, backend store.Store, options Options) (*Store, error) {
	s := newStore(backend, options)
	if options.Unreached {
		return s, nil
	}
	if err := s.checkKeys(ctx); errors.Is(err, ErrKey) || err != nil && !s.shared() {
		return nil, err
	}
	// Any other failure, such as a full disk or a Redis that has just gone, is met again at the first use.
	if _, err := s.unlocked(ctx); errors.Is(err, ErrKey) {
		return nil, err
	}
	return s, nil
}

// Check returns the error with which Open would refuse the keys. It changes nothing.
func Check(ctx context.Context, backend store.Store, keys *Keys) error {
	return newStore(backend, Options{Keys: keys}).checkKeys(ctx)
}

func newStore(backend store.Store, options Options) *Store {
	s := &Store{unchanged: backend, backend: backend, name: rand.Text(), log: logx.Limited(cmp.Or(options.Logger, slog.New(slog.DiscardHandler)))}
	s.keys.Store(options.Keys)
	return s
}

// Encrypts reports whether there is a key file.
func (s *Store) Encrypts() bool { return s.keys.Load() != nil }

func (s *Store) shared() bool { return s.backend.Moves() != nil }

// Refusal implements store.Custody.
func (s *Store) Refusal() error {
	if refusal := s.refusal.Load(); refusal != nil {
		return *refusal
	}
	return s.backend.Refusal()
}

// Commit implements store.Committer.
func (s *Store) Commit(ctx context.Context, tx *store.Tx) error {
	keys := s.keys.Load()
	if keys == nil {
		return s.commitUpdates(ctx, keys, *tx)
	}
	own, err := s.unlocked(ctx)
	if err != nil {
		return err
	}
	if !s.shared() && len(tx.Notes)+len(tx.Lanes) > 0 {
		s.plainRecords.RLock()
		defer s.plainRecords.RUnlock()
	}
	var memory buffers
	defer memory.release() // a back end keeps none of a transaction's
	sealed := *tx
	sealed.Add = sealEntries(keys.first(), tx.Add, &memory)
	sealed.Rewrite = sealEntries(keys.first(), tx.Rewrite, &memory)
	sealed.Lanes = own.sealLanes(tx.Lanes)
	sealed.Notes = own.sealNotes(tx.Notes)
	sealed.Claims, sealed.Unclaimed = own.sealClaims(tx, s.keyless.Load())
	return own.openSeen(tx, s.commitUpdates(ctx, keys, sealed))
}

// commitUpdates commits a transaction in which all but Update is ready. An update must name its entry's key. That is nearly
// always the first, and the back end refuses any other as a conflict, so only then are the entries' keys looked up.
func (s *Store) commitUpdates(ctx context.Context, keys *Keys, tx store.Tx) error {
	updates := tx.Update
	if keys != nil {
		tx.Update = slices.Clone(updates)
		for i := range tx.Update {
			sealUpdate(keys.first(), &tx.Update[i])
		}
	}
	conflict := s.backend.Commit(ctx, &tx)
	if len(updates) == 0 || !errors.Is(conflict, store.ErrConflict) {
		return conflict
	}
	others, err := s.otherKeys(ctx, updates, keys.firstID())
	if err != nil || len(others) == 0 {
		return conflict
	}
	tx.Update = slices.Clone(tx.Update)
	for i := range updates {
		id, differs := others[updates[i].ID]
		if !differs {
			continue
		}
		tx.Update[i] = updates[i]
		if id == noKey {
			continue
		}
		k := keys.find(id)
		if k == nil {
			return keys.missing("entry "+updates[i].ID.String(), id)
		}
		sealUpdate(k, &tx.Update[i])
	}
	return s.backend.Commit(ctx, &tx)
}

// otherKeys returns the key of each of these entries that has another than usual.
func (s *Store) otherKeys(ctx context.Context, entries []store.Meta, usual KeyID) (map[store.EntryID]KeyID, error) {
	sources := make([]store.EntryID, len(entries))
	for i := range entries {
		sources[i] = entries[i].Source()
	}
	slices.SortFunc(sources, store.EntryID.Compare)
	stored, err := s.backend.Families(ctx, slices.Compact(sources))
	others := map[store.EntryID]KeyID{}
	for i := range stored {
		if id := KeyID(stored[i].KeyID); id != usual {
			others[stored[i].ID] = id
		}
	}
	return others, err
}

package encrypted

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// The layer keeps its own state in notes, which it shows to nobody above it:
//
//	~keys/key/KEY-ID   → keyNote       one for each key; the ID 0 while something may still be plain
//	~keys/sidecar/NAME → sidecarNote   one for each sidecar of a shared store, with or without a key file
//
// Every sidecar writes what it finds missing, so the notes recover from a race, and from a Redis that lost its data.
const (
	keyringPrefix = "~keys/"
	keyPrefix     = keyringPrefix + "key/"
	sidecarPrefix = keyringPrefix + "sidecar/"

	pageSize = 1000

	// A sidecar writes its note every announceEvery, and counts as gone after sidecarTimeout.
	announceEvery  = 10 * time.Second
	sidecarTimeout = time.Minute
)

type keyNote struct {
	ID KeyID `json:"id"`
	// StoreKey is the store key's secret, sealed with this key.
	StoreKey []byte `json:"store_key,omitempty"`
	// Used says that entries may have this key.
	Used bool `json:"used"`
}

type sidecarNote struct {
	Keys []KeyID   `json:"keys"` // of its file, in order
	Time time.Time `json:"time"`
}

func (n sidecarNote) first() KeyID {
	if len(n.Keys) == 0 {
		return noKey
	}
	return n.Keys[0]
}

// storeKey is the key that outlasts rotations.
type storeKey struct {
	*key
	ids cipher.Block
	// former is the one that this run had before a Redis lost its data and another sidecar drew a new one.
	former *storeKey
}

func newStoreKey(secret []byte, former *storeKey) *storeKey {
	k := newKey(secret)
	return &storeKey{key: k, ids: must(aes.NewCipher(k.derive("message IDs", nil))), former: former}
}

var storeKeyBinding = []byte("k")

// keyring is those notes as they were read.
type keyring struct {
	keys     map[KeyID]keyNote
	sidecars map[string]sidecarNote // the others that are running
}

func (s *Store) readKeyring(ctx context.Context) (*keyring, error) {
	ring := &keyring{keys: map[KeyID]keyNote{}, sidecars: map[string]sidecarNote{}}
	for after := ""; ; {
		notes, err := s.backend.Notes(ctx, keyringPrefix, after, pageSize)
		if err != nil {
			return nil, err
		}
		for _, note := range notes {
			after = note.Key
			if note.Key != sidecarPrefix+s.name {
				ring.add(note)
			}
		}
		if len(notes) < pageSize {
			return ring, nil
		}
	}
}

func (r *keyring) add(note store.Note) {
	if strings.HasPrefix(note.Key, keyPrefix) {
		// A damaged note still shows that the store has a key, so that no second store key is drawn.
		k, _ := store.DecodeNote[keyNote](note)
		r.keys[k.ID] = k
		return
	}
	if sidecar, running := readSidecar(note); running {
		r.sidecars[note.Key] = sidecar
	}
}

func readSidecar(note store.Note) (sidecar sidecarNote, running bool) {
	sidecar, err := store.DecodeNote[sidecarNote](note)
	return sidecar, err == nil && time.Since(sidecar.Time) <= sidecarTimeout
}

// encryptingWith counts the other sidecars whose first key this is.
func (r *keyring) encryptingWith(id KeyID) (n int) {
	for _, sidecar := range r.sidecars {
		if sidecar.first() == id {
			n++
		}
	}
	return n
}

// lacking counts the other sidecars whose files lack this key.
func (r *keyring) lacking(id KeyID) (n int) {
	for _, sidecar := range r.sidecars {
		if !slices.Contains(sidecar.Keys, id) {
			n++
		}
	}
	return n
}

// open returns the store key's secret, or nil if the store has none yet.
func (r *keyring) open(keys *Keys) ([]byte, error) {
	if len(r.keys) == 0 {
		return nil, nil
	}
	var wanted []KeyID
	for _, id := range slices.Sorted(maps.Keys(r.keys)) {
		if k := keys.find(id); k != nil {
			if secret, authentic := k.open(slices.Clone(r.keys[id].StoreKey), storeKeyBinding); authentic {
				return secret, nil
			}
		} else if id != noKey {
			wanted = append(wanted, id)
		}
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("%w: the store's own key %w, or was tampered with; restore the store from a backup", ErrKey, store.ErrDamaged)
	}
	return nil, keys.missing("the store", wanted...)
}

func (n keyNote) note() store.Note { return must(store.NewNote(keyPrefix+n.ID.String(), n)) }

// changes returns the notes that the keyring lacks for a sidecar with these keys, and enters them in r.
func (r *keyring) changes(keys *Keys, own *storeKey) (notes []store.Note) {
	set := func(n keyNote) {
		r.keys[n.ID] = n
		notes = append(notes, n.note())
	}
	if len(r.keys) == 0 || r.encryptingWith(noKey) > 0 && !r.keys[noKey].Used {
		set(keyNote{ID: noKey, Used: true})
	}
	for i, k := range keys.file {
		if n, known := r.keys[k.id]; !known || i == 0 && !n.Used {
			set(keyNote{ID: k.id, StoreKey: own.sealedWith(k), Used: i == 0})
		}
	}
	for id, n := range r.keys {
		if !n.Used && !slices.Contains(keys.ids(), id) && r.lacking(id) == len(r.sidecars) {
			delete(r.keys, id)
			notes = append(notes, store.Note{Key: keyPrefix + id.String()})
		}
	}
	return notes
}

func (k *storeKey) sealedWith(fileKey *key) []byte { return fileKey.seal(k.secret, storeKeyBinding) }

// checkKeys fails if the store has something that the keys cannot read. It reads entries only if a key that was in use has gone.
func (s *Store) checkKeys(ctx context.Context) error {
	keys := s.keys.Load()
	ring, err := s.readKeyring(ctx)
	if err != nil {
		return err
	}
	if _, err := ring.open(keys); err != nil {
		return err
	}
	if err := s.checkFormat(ctx, keys); err != nil {
		return err
	}
	gone := func(n keyNote) bool { return n.Used && n.ID != noKey && keys.find(n.ID) == nil }
	if !slices.ContainsFunc(slices.Collect(maps.Values(ring.keys)), gone) {
		return nil
	}
	return s.eachPage(ctx, func(page []store.Meta) error {
		for i := range page {
			if id := KeyID(page[i].KeyID); gone(ring.keys[id]) {
				return keys.missing("entry "+page[i].ID.String(), id)
			}
		}
		return nil
	})
}

func (s *Store) checkFormat(ctx context.Context, keys *Keys) error {
	if keys == nil {
		return nil
	}
	format, err := s.backend.Format(ctx)
	if err == nil && format < store.Format2 {
		return fmt.Errorf("%w needs store format 2, and the namespace has format 1; start all its sidecars on this release "+
			"without the key, run 'weir store upgrade', and then set the key", ErrKey)
	}
	return err
}

// unlocked returns the store key, which is nil without a key file.
func (s *Store) unlocked(ctx context.Context) (*storeKey, error) {
	if own := s.storeKey.Load(); own != nil || s.keys.Load() == nil {
		return own, nil
	}
	_, err := s.updateKeyring(ctx)
	return s.storeKey.Load(), err
}

// creationLease goes to one of those who find no store key at the same moment.
var creationLease = func() store.LeaseID {
	hash := sha256.Sum256([]byte(keyringPrefix))
	return store.LeaseID(hash[:])
}()

// updateKeyring takes the store key from the store, or puts one there, and has it sealed with each key of the file.
func (s *Store) updateKeyring(ctx context.Context) (*keyring, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	ring, err := s.tryUpdateKeyring(ctx)
	if errors.Is(err, store.ErrLeaseHeld) { // its holder's notes came in the same commit
		ring, err = s.tryUpdateKeyring(ctx)
	}
	if errors.Is(err, ErrKey) {
		s.refusal.Store(&err)
	} else if err == nil {
		s.refusal.Store(nil)
	}
	return ring, err
}

func (s *Store) tryUpdateKeyring(ctx context.Context) (*keyring, error) {
	keys, before := s.keys.Load(), s.storeKey.Load()
	ring, err := s.readKeyring(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := ring.open(keys)
	if err != nil {
		return nil, err
	}
	s.keyless.Store(ring.encryptingWith(noKey) > 0)
	var tx store.Tx
	own := before
	switch {
	case secret == nil:
		if err := s.checkFormat(ctx, keys); err != nil {
			return nil, err
		}
		if own == nil {
			own = newStoreKey(randomSecret(), nil)
		}
		tx.Leases = []store.Lease{{ID: creationLease, Expires: time.Now().Add(time.Minute)}}
	case own == nil || !slices.Equal(own.secret, secret):
		own = newStoreKey(secret, before)
		s.storeKey.CompareAndSwap(before, own)
	}
	tx.Notes = ring.changes(keys, own)
	if len(tx.Notes) > 0 {
		if err := s.backend.Commit(ctx, &tx); err != nil {
			return nil, err
		}
	}
	s.storeKey.CompareAndSwap(before, own)
	return ring, nil
}

package encrypted

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"

	"github.com/weirmq/weir/internal/store"
)

// A message ID is a hash without a key, which would confirm a guess. It is stored as one AES block under the store key: equal
// IDs stay equal, and a move to another store can turn them back.

func (k *storeKey) sealID(id store.MessageID) store.MessageID {
	k.ids.Encrypt(id[:], id[:])
	return id
}

// sealClaims also has the back end check the plain IDs, which it knows from before the store had a key.
// While a sidecar without a key shares the store, they are written too, or that one would take a duplicate for new.
func (k *storeKey) sealClaims(tx *store.Tx, plainToo bool) (claims []store.Claim, unclaimed []store.MessageID) {
	for _, claim := range tx.Claims {
		claims = append(claims, store.Claim{ID: k.sealID(claim.ID), Expires: claim.Expires})
		if plainToo {
			claims = append(claims, claim)
		} else {
			unclaimed = append(unclaimed, claim.ID)
		}
	}
	for _, id := range tx.Unclaimed {
		unclaimed = append(unclaimed, id, k.sealID(id))
	}
	return claims, unclaimed
}

// openSeen puts a commit's store.SeenError in the terms of tx.
func (k *storeKey) openSeen(tx *store.Tx, err error) error {
	seen, someSeen := errors.AsType[*store.SeenError](err)
	if !someSeen {
		return err
	}
	known := make(map[store.MessageID]bool, len(seen.IDs))
	for _, id := range seen.IDs {
		known[id] = true
	}
	asked := slices.Clone(tx.Unclaimed)
	for _, claim := range tx.Claims {
		asked = append(asked, claim.ID)
	}
	return &store.SeenError{IDs: slices.DeleteFunc(asked, func(id store.MessageID) bool { return !known[id] && !known[k.sealID(id)] })}
}

// OpenClaims returns what claims that were read from the back end may stand for. A stored ID does not show whether it is
// encrypted, so each yields two, of which one matches no message.
func (s *Store) OpenClaims(ctx context.Context, stored []store.Claim) ([]store.Claim, error) {
	own, err := s.unlocked(ctx)
	if own == nil {
		return stored, err
	}
	claims := make(map[store.MessageID]store.Claim, 2*len(stored))
	for _, claim := range stored {
		opened := claim
		own.ids.Decrypt(opened.ID[:], opened.ID[:])
		claims[claim.ID], claims[opened.ID] = claim, opened
	}
	return slices.Collect(maps.Values(claims)), nil
}

// KeyedHash returns a name for a hash of records' contents that confirms no guess. Without a key file that is the hash itself.
func (s *Store) KeyedHash(ctx context.Context, hash []byte) ([]byte, error) {
	own, err := s.unlocked(ctx)
	if own == nil {
		return hash, err
	}
	mac := hmac.New(sha256.New, own.derive("names", nil))
	mac.Write(hash)
	return mac.Sum(nil), nil
}

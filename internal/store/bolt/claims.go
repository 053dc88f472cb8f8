package bolt

import (
	"bytes"
	"context"
	"slices"
	"time"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// claim writes message IDs in their order. bbolt splits a page only at the commit, so thousands of
// keys that share an expiry would otherwise each move half of the others.
func (c *change) claim(claims []store.Claim) {
	if len(claims) == 0 {
		return
	}
	claims = slices.Clone(claims)
	slices.SortFunc(claims, func(a, b store.Claim) int { return bytes.Compare(a.ID[:], b.ID[:]) })
	known, expiries := c.tx.Bucket(claimsBucket), c.tx.Bucket(expiriesBucket)
	expiries.FillPercent = appendFill
	cursor := known.Cursor()
	var key, expiry []byte
	for i := range claims {
		id := claims[i].ID[:]
		if found, expired := cursor.Seek(id); bytes.Equal(found, id) {
			key = append(append(key[:0], expired...), id...)
			c.set(expiries, key, nil)
		} else {
			c.usage.Used += store.ClaimCost
		}
		if nanos := uint64(max(claims[i].Expires.UnixNano(), 0)); expiry == nil || decodeUint(expiry) != nanos {
			expiry = encodeUint(nanos)
		}
		c.set(known, id, expiry)
		key = append(append(key[:0], expiry...), id...)
		c.set(expiries, key, []byte{})
	}
}

// Claims returns the first limit message IDs that are above after and have not expired, in that order.
func (s *Store) Claims(ctx context.Context, after store.MessageID, limit int) (claims []store.Claim, err error) {
	err = s.view(ctx, func(tx *bbolt.Tx) error {
		cursor, now := tx.Bucket(claimsBucket).Cursor(), time.Now()
		for id, expiry := seekAfter(cursor, after[:]); id != nil && len(claims) < limit; id, expiry = cursor.Next() {
			if expires := time.Unix(0, int64(decodeUint(expiry))); expires.After(now) {
				claims = append(claims, store.Claim{ID: store.MessageID(id), Expires: expires})
			}
		}
		return nil
	})
	return claims, err
}

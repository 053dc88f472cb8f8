package bolt

import (
	"bytes"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// heldByAnother reports whether a lease cannot be taken.
func (c *change) heldByAnother(lease store.Lease) bool {
	now := uint64(time.Now().UnixNano())
	if held := c.tx.Bucket(leasesBucket).Get(lease.ID[:]); decodeUint(held) > now {
		return lease.Holder == "" || lease.Holder != string(held[8:])
	}
	return c.claimFinder(now)(store.MessageID(lease.ID)) // taken in format 1
}

func (c *change) takeLease(lease store.Lease) {
	leases, ends := c.tx.Bucket(leasesBucket), c.tx.Bucket(leaseEndsBucket)
	if old := leases.Get(lease.ID[:]); len(old) >= 8 {
		c.set(ends, append(bytes.Clone(old[:8]), lease.ID[:]...), nil)
	}
	end := uint64(max(lease.Expires.UnixNano(), 0))
	c.set(leases, lease.ID[:], append(encodeUint(end), lease.Holder...))
	c.set(ends, append(encodeUint(end), lease.ID[:]...), []byte{})
}

func (s *Store) expireLeases() error {
	ended, err := s.keysBelow(leaseEndsBucket, uint64(time.Now().UnixNano()), maxExpiredKeys)
	if len(ended) == 0 {
		return err
	}
	return s.tidy(func(c *change) {
		for _, key := range ended {
			c.set(c.tx.Bucket(leaseEndsBucket), key, nil)
			c.set(c.tx.Bucket(leasesBucket), key[8:], nil)
		}
	})
}

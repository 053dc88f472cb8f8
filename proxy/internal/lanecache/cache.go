// Package lanecache is what a sidecar remembers of its store's lane records, in bounded memory. It does no I/O.
//
// A record is read by key when its lane is made. The cache saves that read in two cases: the record, or its absence, is
// among those last used, or its producer's ID was issued in this run and so has no record that the cache has not seen.
//
// A shared store can be away while the cluster is healthy. For that time the cache keeps what a listing of the store
// showed: a filter of all its keys, and its newest records. Fallback responds from those.
package lanecache

import (
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// maxIssued bounds the producer IDs that count as issued in this run. Of more, the older half need a read.
const maxIssued = 1 << 16

// Cache is safe for concurrent use. Nobody may change a record that it was given or has returned.
type Cache struct {
	mu     sync.Mutex
	used   *recent // what was read or written in this run; nil stands for no record
	newest *recent // of the listed records that are not in used
	keys   filter  // of every record that was listed, read or written
	listed bool    // a listing has ended, so keys lacks only what others have written since

	// Every record of these producers is in used.
	issued, issuedEarlier map[int64]bool
	asked                 filter // of their keys that Get was asked for, as inPartition gives them
}

// New returns a cache that keeps about maxBytes of the records last used, and as much of the newest that were listed.
func New(maxBytes int) *Cache {
	c := &Cache{newest: newRecent(maxBytes, func(store.LaneKey) {}), issued: map[int64]bool{}}
	c.used = newRecent(maxBytes, c.requireRead)
	return c
}

// requireRead says that a record may exist and is not in used.
func (c *Cache) requireRead(key store.LaneKey) {
	delete(c.issued, key.ProducerID)
	delete(c.issuedEarlier, key.ProducerID)
}

// Issued says that a client has just been given this producer ID.
func (c *Cache) Issued(producerID int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.issued) >= maxIssued/2 {
		c.issued, c.issuedEarlier = map[int64]bool{}, c.issued
	}
	c.issued[producerID] = true
}

// WasIssued reports whether the producer's ID was issued in this run, and the cache has all of its records.
func (c *Cache) WasIssued(producerID int64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wasIssued(producerID)
}

// Fresh reports whether the producer's ID was issued in this run, and it has sent nothing to the partition. Get is asked
// before anything is sent there, under a rule or not, and ends that.
func (c *Cache) Fresh(key store.LaneKey) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wasIssued(key.ProducerID) && !c.asked.mayHave(inPartition(key))
}

func (c *Cache) wasIssued(producerID int64) bool {
	return c.issued[producerID] || c.issuedEarlier[producerID]
}

func inPartition(key store.LaneKey) store.LaneKey {
	return store.LaneKey{Partition: key.Partition, ProducerID: key.ProducerID}
}

// Get returns a lane's record, or nil if it has none. Unless known, the store has to be read.
func (c *Cache) Get(key store.LaneKey, now time.Time) (record *store.Lane, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	record, known = c.used.get(key)
	issued := c.wasIssued(key.ProducerID)
	if issued {
		c.asked.add(inPartition(key))
	}
	return unlessExpired(record, now), known || issued
}

func unlessExpired(record *store.Lane, now time.Time) *store.Lane {
	if record == nil || record.Expired(now) {
		return nil
	}
	return record
}

// Read takes in what a read found, which is nil for no record. It returns the record to go by: a commit may have
// overtaken the read, or a failover undone one.
func (c *Cache) Read(key store.LaneKey, found *store.Lane, now time.Time) *store.Lane {
	c.mu.Lock()
	defer c.mu.Unlock()
	listed, _ := c.newest.get(key)
	used, _ := c.used.get(key)
	record := newer(used, newer(found, listed))
	c.use(key, record)
	return unlessExpired(record, now)
}

// newer prefers a, if neither is.
func newer(a, b *store.Lane) *store.Lane {
	if a == nil || b != nil && a.Changed.Before(b.Changed) {
		return b
	}
	return a
}

func (c *Cache) use(key store.LaneKey, record *store.Lane) {
	if record != nil {
		c.keys.add(key)
	}
	c.newest.remove(key)
	c.used.put(key, record)
}

// Written takes in the records of a commit that was applied.
func (c *Cache) Written(records []store.Lane) {
	if len(records) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range records {
		c.use(record.Key, &record)
	}
}

// Forget follows a commit that may or may not have been applied. Only the store knows its records now, and no
// producer counts as issued in this run, as after a restart.
func (c *Cache) Forget(records []store.Lane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.issued)
	clear(c.issuedEarlier)
	for _, record := range records {
		c.keys.add(record.Key)
		c.newest.remove(record.Key)
		c.used.remove(record.Key)
	}
}

// Listed takes in keys whose records others may have changed. It returns those that are in use here, to be read and given to Refresh.
func (c *Cache) Listed(keys []store.LaneKey) (used []store.LaneKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range keys {
		c.keys.add(key)
		c.newest.remove(key)
		if c.used.has(key) {
			used = append(used, key)
		} else {
			c.requireRead(key)
		}
	}
	return used
}

// Refresh takes in records whose keys were listed, oldest first.
func (c *Cache) Refresh(records []store.Lane) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range records {
		if used, inUse := c.used.get(record.Key); inUse {
			c.used.put(record.Key, newer(used, &record))
		} else {
			c.newest.put(record.Key, &record)
		}
	}
}

// EndListing says that the key of every record has been given to Listed.
func (c *Cache) EndListing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.listed = true
}

// EverListed reports whether a listing has ended.
func (c *Cache) EverListed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.listed
}

// Fallback stands in for a read of a key that Get does not know, with the store as it was last listed.
func (c *Cache) Fallback(key store.LaneKey) (record *store.Lane, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	record, known = c.newest.get(key)
	return record, known || c.listed && !c.keys.mayHave(key)
}

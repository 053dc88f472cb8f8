package redis

import (
	"crypto/sha256"
	_ "embed"
	"encoding/binary"
	"fmt"

	goredis "github.com/redis/go-redis/v9"

	"github.com/weirmq/weir/internal/store"
)

// Values, notes and the files of the data folder have versions of their own, which no format of the namespace has changed.
const (
	valueVersion = 1
	fileVersion  = 1
)

// keyNames are a namespace's keys, each after "weir:{NAMESPACE}:", in the order that prelude.lua expects. Numbers are
// big-endian, and an index is a sorted set whose scores are all 0.
//
// An outbox is a chain of boxes. An entry's position is its box's base plus its index there, so adoption changes a box's
// owner and base and touches no entry. A partition hash is that of the outbox's key, which includes any principal.
var keyNames = []string{
	"state",     // hash: format, used, bad, position; replicas, replicas_short_since and replication_id, as in replicas.lua
	"entries",   // hash: ID → version u8 | revision u32 | box u64 | index u64 | facts | store.AppendMeta
	"batches",   // hash: ID → store.Entry.Payload
	"places",    // index: group hash 12 | source 12 | ID 12
	"parts",     // index: source 12 | ID 12, for entries that are not their own source
	"groups",    // hash: group hash → version u8 | entries, records, bytes u64 | store.AppendGroupKey
	"queue",     // index: box u64 | index u64 | ID 12
	"boxes",     // hash: box → version u8 | base, last index, entries, live, records, bytes u64 | sealed u8 | owner 16 | partition hash 12 | store.AppendOutboxKey
	"owned",     // index: owner 16 | partition hash 12 | base u64 | box u64
	"leases",    // sorted set: owner by the end of its lease, in milliseconds of Redis's clock; 0 if given up
	"tokens",    // hash: owner → the fencing token that its commits must carry, after the newest format that it knows and a colon
	"claims",    // sorted set: message ID by its expiry
	"lanes",     // hash: store.AppendLaneKey → store.AppendLane
	"lane_ages", // sorted set: lane key by its last change
	"notes",     // hash: key → version u8 | body
	"note_keys", // index: key
	"values",    // hash: name → version u8 | value
	"outcomes",  // hash: session → MessagePack: version, the number of its latest round, and that round's outcomes
	"sessions",  // sorted set: session by its latest round
	"waits",     // index: owner 16 | partition hash 12 | box u64 | length u32 | boxes ahead, u64 each | store.AppendOutboxKey

	// Since format 2.
	"due",          // index: store.AppendDue | ID 12
	"task_leases",  // sorted set: store.LeaseID by its end
	"task_holders", // hash: store.LeaseID → holder
}

const (
	entryHeadSize = 1 + 4 + 8 + 8
	// facts are what the scripts need to know of an entry:
	//	group hash 12 | source 12 | partition hash 12 | records u32 | bytes u32 | queued, live, bad, identified u8 |
	//	from version 2: store.AppendDue | key ID u64 | bytes of earlier versions u32
	factsSize      = 3*12 + 2*4 + 4
	laterFactsSize = 8 + 8 + 4
	hashSize       = 12
	groupHeadSize  = 1 + 3*8
	boxHeadSize    = 1 + 6*8 + 1 + 16 + 12
)

var (
	//go:embed lua/prelude.lua
	preludeLua string
	//go:embed lua/commit.lua
	commitLua string
	//go:embed lua/lease.lua
	leaseLua string
	//go:embed lua/read.lua
	readLua string
	//go:embed lua/replicas.lua
	replicasLua string
	//go:embed lua/waits.lua
	waitsLua string
	//go:embed lua/overtake.lua
	overtakeLua string

	commitScript   = goredis.NewScript(preludeLua + waitsLua + commitLua)
	leaseScript    = goredis.NewScript(preludeLua + waitsLua + leaseLua)
	readScript     = goredis.NewScript(preludeLua + waitsLua + readLua)
	replicasScript = goredis.NewScript(preludeLua + replicasLua)
	overtakeScript = goredis.NewScript(preludeLua + overtakeLua)
)

func namespaceKeys(namespace string) []string {
	keys := make([]string, len(keyNames))
	for i, name := range keyNames {
		keys[i] = "weir:{" + namespace + "}:" + name
	}
	return keys
}

// hash gives a group or partition a name of fixed length, so that indexes can be searched by prefix.
func hash(key []byte) []byte {
	sum := sha256.Sum256(key)
	return sum[:hashSize]
}

// versioned turns a note's body or a value into what is stored. Nil becomes empty, which the script takes as "delete".
func versioned(value []byte) []byte {
	if value == nil {
		return []byte{}
	}
	return append([]byte{valueVersion}, value...)
}

// checkRecord makes sure that raw is of a known format and has at least size bytes.
func checkRecord(what, raw string, size int) error {
	switch {
	case raw != "" && raw[0] > store.NewestFormat:
		return fmt.Errorf("a stored %s has format %d: it %w", what, raw[0], store.ErrNewerFormat)
	case len(raw) < size || raw[0] == 0:
		return fmt.Errorf("a stored %s %w", what, store.ErrDamaged)
	}
	return nil
}

func number(raw string) int64 { return int64(binary.BigEndian.Uint64([]byte(raw[:8]))) }

func decodeMeta(position, raw string) (store.Meta, error) {
	if err := checkRecord("entry", raw, entryHeadSize+factsSize); err != nil {
		return store.Meta{}, err
	}
	start := entryHeadSize + factsSize
	if raw[0] >= store.Format2 {
		start = min(start+laterFactsSize, len(raw))
	}
	m, err := store.DecodeMeta([]byte(raw[start:]))
	m.Revision, m.Position = binary.BigEndian.Uint32([]byte(raw[1:5])), uint64(number(position))
	return m, err
}

// decodeMetas reads pairs of position and record.
func decodeMetas(metas []store.Meta, reply []string) ([]store.Meta, error) {
	for ; len(reply) > 0; reply = reply[2:] {
		m, err := decodeMeta(reply[0], reply[1])
		if err != nil {
			return nil, err
		}
		metas = append(metas, m)
	}
	return metas, nil
}

// decodeEntries reads triples of position, record and batch.
func decodeEntries(entries []store.Entry, reply []string) ([]store.Entry, error) {
	for ; len(reply) > 0; reply = reply[3:] {
		m, err := decodeMeta(reply[0], reply[1])
		if err != nil {
			return nil, err
		}
		e, err := store.DecodeEntry(m, []byte(reply[2]))
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	return entries, nil
}

func emptyBacklog(k store.OutboxKey) store.Backlog {
	return store.Backlog{Partition: k.Partition, Principal: k.Principal}
}

// decodeBacklogs sums up boxes, of which those of one outbox are neighbours.
func decodeBacklogs(boxes []string) ([]store.Backlog, error) {
	var backlogs []store.Backlog
	for _, raw := range boxes {
		if err := checkRecord("outbox", raw, boxHeadSize); err != nil {
			return nil, err
		}
		k, err := store.DecodeOutboxKey([]byte(raw[boxHeadSize:]))
		if err != nil {
			return nil, err
		}
		if len(backlogs) == 0 || backlogs[len(backlogs)-1].Key() != k {
			backlogs = append(backlogs, emptyBacklog(k))
		}
		b := &backlogs[len(backlogs)-1]
		b.Entries += number(raw[17:])
		b.Live += number(raw[25:])
		b.Records += number(raw[33:])
		b.Bytes += number(raw[41:])
	}
	return backlogs, nil
}

func decodeGroup(raw, first, last string) (store.Group, error) {
	if err := checkRecord("group", raw, groupHeadSize); err != nil {
		return store.Group{}, err
	}
	key, err := store.DecodeGroupKey([]byte(raw[groupHeadSize:]))
	return store.Group{
		GroupKey: key, Entries: number(raw[1:]), Records: number(raw[9:]), Bytes: number(raw[17:]),
		First: store.Place([]byte(first)), Last: store.Place([]byte(last)),
	}, err
}

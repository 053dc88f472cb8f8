package manager

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// maxVersions is how often one record can be mended.
const maxVersions = 32

// placeHeader ends the headers of a stored version with TOPIC/PARTITION, which mending may change too.
const placeHeader = "__weir.earlier.partition"

// version is a record as it was before it was mended.
type version struct {
	wire.Record
	replaced  time.Time
	partition store.Partition
	// undecodable says that it was a whole batch whose records cannot be read. batch has that, unless it is hidden.
	undecodable bool
	batch       []byte
}

// decodeVersions returns an entry's earlier versions by their records' ordinals.
func decodeVersions(e *store.Entry) map[int32][]version {
	if len(e.Earlier) == 0 {
		return nil
	}
	versions := map[int32][]version{}
	for _, stored := range e.Earlier {
		versions[stored.Ordinal] = append(versions[stored.Ordinal], decodeVersion(stored, e.Own()))
	}
	return versions
}

func decodeVersion(stored store.Version, own store.Partition) version {
	v := version{replaced: stored.Replaced, partition: own}
	one := selection{Entry: store.Entry{Meta: store.Meta{Records: 1}, Batch: stored.Batch}}
	if !one.decode() {
		v.undecodable, v.batch = true, stored.Batch
		return v
	}
	v.Record = one.records[0]
	if last := len(v.Headers) - 1; last >= 0 && string(v.Headers[last].Key) == placeHeader {
		topic, number, _ := strings.Cut(string(v.Headers[last].Value), "/")
		index, _ := strconv.ParseInt(number, 10, 32) // encodeVersion wrote it
		v.partition, v.Headers = store.Partition{Topic: topic, Index: int32(index)}, v.Headers[:last]
	}
	return v
}

func encodeVersion(v *dlq.Version, ordinal int32) store.Version {
	stored := store.Version{Ordinal: ordinal, Replaced: v.Replaced, Batch: v.Batch}
	if v.Batch == nil {
		r := wire.Record{Timestamp: v.Timestamp, Key: v.Key, Value: v.Value, Headers: wireHeaders(v.Headers)}
		r.Headers = append(r.Headers, wire.Header{Key: []byte(placeHeader), Value: fmt.Appendf(nil, "%s/%d", v.Topic, v.Partition)})
		stored.Batch = wire.NewBatch(wire.CodecNone, []wire.Record{r})
	}
	return stored
}

// versionsOf returns what record i of a decoded entry was, oldest first.
func (s *selection) versionsOf(i int) []version { return s.versions[s.Ordinal(i)] }

func (v *version) exported() dlq.Version {
	return dlq.Version{
		Replaced: v.replaced.UTC(), Topic: v.partition.Topic, Partition: v.partition.Index,
		Timestamp: v.Timestamp, Key: v.Key, Headers: exportedHeaders(v.Headers), Value: v.Value, Batch: v.batch,
	}
}

// versionsAfterMending returns the earlier versions that a record has once something replaces it.
func versionsAfterMending(r *dlq.Record, now time.Time) []dlq.Version {
	if r.Undecodable != "" && r.Batch == nil { // damage has left nothing to keep
		return r.Earlier
	}
	return append(slices.Clip(r.Earlier), dlq.Version{
		Replaced: now, Topic: r.Topic, Partition: r.Partition, Timestamp: r.Timestamp, Key: r.Key, Headers: r.Headers, Value: r.Value, Batch: r.Batch,
	})
}

func versionBytes(versions []dlq.Version) (size int) {
	for _, v := range versions {
		size += wire.BatchHeaderSize + len(v.Topic) + len(v.Key) + len(v.Value) + len(v.Batch)
		for _, h := range v.Headers {
			size += len(h.Key) + len(h.Value) + 2
		}
	}
	return size
}

// anyVersion reports whether record i of a decoded entry passes a test, or once did.
func (s *selection) anyVersion(i int, test func(*wire.Record) bool) bool {
	return test(&s.records[i]) || slices.ContainsFunc(s.versionsOf(i), func(v version) bool { return test(&v.Record) })
}

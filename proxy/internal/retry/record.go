// Package retry brings records that a consumer failed on back to it later, through a retry topic.
//
//	failure ──▶ delayed ──due──▶ outbox ──▶ retry topic ──failure──▶ delayed … and after the last delay, dead
//
// A delayed entry is complete: it has its headers, its partition of the retry topic, and as its Home the partition that the record
// first came from. The store's index by due time is the only timer, and the count travels in the record's headers. So a sidecar
// remembers nothing, and any sidecar that shares the store can take any step.
package retry

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// The headers of a record in a retry topic. Numbers are text.
const (
	headerPrefix    = "__weir.retry."
	topicHeader     = headerPrefix + "topic"
	partitionHeader = headerPrefix + "partition"
	offsetHeader    = headerPrefix + "offset"
	timestampHeader = headerPrefix + "timestamp"
	groupHeader     = headerPrefix + "group"
	attemptHeader   = headerPrefix + "attempt"
)

// Origin says where a group first failed on a record, and how often it has been retried since.
type Origin struct {
	Partition store.Partition
	Offset    int64
	Timestamp int64
	Group     string
	Retries   int
}

// OriginOf reads a retry's headers. It reports false unless all are there and well formed.
func OriginOf(r *wire.Record) (origin Origin, ok bool) {
	values := map[string]string{}
	for _, h := range r.Headers {
		if isRetryHeader(h) {
			values[string(h.Key)] = string(h.Value)
		}
	}
	ok = wire.LegalTopicName(values[topicHeader]) && values[groupHeader] != ""
	number := func(header string, least int64, bits int) int64 {
		n, err := strconv.ParseInt(values[header], 10, bits)
		ok = ok && err == nil && n >= least
		return n
	}
	origin = Origin{
		Partition: store.Partition{Topic: values[topicHeader], Index: int32(number(partitionHeader, 0, 32))},
		Offset:    number(offsetHeader, 0, 64),
		Timestamp: number(timestampHeader, -1, 64),
		Group:     values[groupHeader],
		Retries:   int(number(attemptHeader, 1, 16)),
	}
	return origin, ok
}

func isRetryHeader(h wire.Header) bool { return bytes.HasPrefix(h.Key, []byte(headerPrefix)) }

// Original returns a record as it was at its origin.
func (o *Origin) Original(r wire.Record) wire.Record {
	r.Timestamp = o.Timestamp
	r.Headers = slices.DeleteFunc(slices.Clone(r.Headers), isRetryHeader)
	return r
}

// Next returns a record as its next retry. That has the due time as its timestamp, or the retry topic's retention could
// delete an old record before it is read.
func (o *Origin) Next(r wire.Record, due time.Time) wire.Record {
	r = o.Original(r)
	r.Timestamp = due.UnixMilli()
	for _, h := range [][2]string{
		{topicHeader, o.Partition.Topic},
		{partitionHeader, strconv.Itoa(int(o.Partition.Index))},
		{offsetHeader, strconv.FormatInt(o.Offset, 10)},
		{timestampHeader, strconv.FormatInt(max(o.Timestamp, -1), 10)},
		{groupHeader, o.Group},
		{attemptHeader, strconv.Itoa(o.Retries + 1)},
	} {
		r.Headers = append(r.Headers, wire.Header{Key: []byte(h[0]), Value: []byte(h[1])})
	}
	return r
}

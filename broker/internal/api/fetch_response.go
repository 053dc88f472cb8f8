package api

import (
	"encoding/binary"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

// A Fetch response is encoded here and not by kmsg, which would need all the records in memory.

const (
	// maxCopiedRecords is the size up to which a copy costs less than sendfile's two further system calls.
	maxCopiedRecords = 16 << 10
	// maxCopiedTotal bounds the memory of one response.
	maxCopiedTotal = 1 << 20
	// firstStorageErrorFetch is the first version whose clients know KAFKA_STORAGE_ERROR. Earlier ones may take it
	// for fatal, and as in Kafka are sent to look for the leader instead.
	firstStorageErrorFetch = 6
)

// fetchEncoder builds a response, leaving gaps for the records that are sent straight from their files.
type fetchEncoder struct {
	server   *Server
	version  int16
	flexible bool
	out      []byte
	gaps     []gap
	leaders  leaderHints
}

type gap struct {
	at      int // in out
	records *log.Region
}

func (c *connection) writeFetch(to *call, version int16, result *replica.FetchResult, code int16) error {
	size := 0
	for i := range result.Partitions {
		size += 64
		if result.Partitions[i].Records.Len() <= maxCopiedRecords {
			size += result.Partitions[i].Records.Len()
		}
	}
	buffer := wire.NewBuffer(min(size, maxCopiedTotal) + 256)
	defer buffer.Release()
	key := int16(kmsg.Fetch)
	e := fetchEncoder{server: c.server, version: version, flexible: wire.Flexible(key, version)}
	e.out = wire.AppendResponseHeader(buffer.B[:4], to.correlationID, key, version)
	if err := e.response(result, code, to.throttleMillis()); err != nil {
		c.server.log.Warn("cannot read records for a fetch", "error", err)
		return err
	}
	return c.send(to, &e)
}

// send writes an encoded response, and fills its gaps.
func (c *connection) send(to *call, e *fetchEncoder) error {
	size := len(e.out) - 4
	for _, g := range e.gaps {
		size += g.records.Len()
	}
	binary.BigEndian.PutUint32(e.out, uint32(size))
	to.chargeFetched(size)
	to.observeLatency()

	if plain, ok := c.socket.(*sock.Conn); ok && len(e.gaps) > 0 {
		plain.Cork(true) // so that the pieces wake the reader once
		defer plain.Cork(false)
	}
	written := 0
	for _, g := range e.gaps {
		if err := c.write(e.out[written:g.at]); err != nil {
			return err
		}
		n, err := g.records.WriteTo(c.socket)
		c.server.metrics.sent.Add(float64(n))
		if err != nil {
			return err
		}
		written = g.at
	}
	if written == len(e.out) {
		return nil
	}
	return c.write(e.out[written:])
}

func (e *fetchEncoder) response(result *replica.FetchResult, code int16, throttleMillis int32) error {
	e.int32(throttleMillis)
	if e.version >= 7 {
		e.out = kbin.AppendInt16(e.out, code)
		e.int32(result.SessionID)
	}
	topics := 0
	for rest := result.Partitions; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	for rest := result.Partitions; len(rest) > 0; {
		n := sameTopic(rest)
		if err := e.topic(rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	if len(e.leaders) == 0 || e.version < 16 {
		e.noTags()
		return nil
	}
	e.out = append(e.out, 1)
	e.tagged(0, e.endpoints)
	return nil
}

func (e *fetchEncoder) endpoints() {
	e.length(len(e.leaders))
	for _, l := range e.leaders {
		e.int32(l.id)
		e.out = kbin.AppendCompactString(e.out, l.broker.Host)
		e.int32(l.broker.Port)
		e.out = kbin.AppendCompactNullableString(e.out, rackOf(l.broker))
		e.noTags()
	}
}

// sameTopic returns how many partitions belong to the topic of the first.
func sameTopic(partitions []replica.PartitionResult) int {
	n := 1
	for n < len(partitions) && partitions[n].Topic == partitions[0].Topic && partitions[n].TopicID == partitions[0].TopicID {
		n++
	}
	return n
}

func (e *fetchEncoder) topic(partitions []replica.PartitionResult) error {
	switch {
	case e.version >= 13:
		e.out = kbin.AppendUuid(e.out, partitions[0].TopicID)
	case e.flexible:
		e.out = kbin.AppendCompactString(e.out, partitions[0].Topic)
	default:
		e.out = kbin.AppendString(e.out, partitions[0].Topic)
	}
	e.length(len(partitions))
	for i := range partitions {
		if err := e.partition(&partitions[i]); err != nil {
			return err
		}
	}
	e.noTags()
	return nil
}

func (e *fetchEncoder) partition(a *replica.PartitionResult) error {
	code := replica.Code(a.Err)
	e.server.metrics.countError(kmsg.Fetch, code)
	if code == kerr.KafkaStorageError.Code && e.version < firstStorageErrorFetch {
		code = kerr.NotLeaderForPartition.Code
	}
	e.int32(a.Partition)
	e.out = kbin.AppendInt16(e.out, code)
	e.int64(a.HighWatermark)
	e.int64(a.LastStable)
	if e.version >= 5 {
		e.int64(a.Start)
	}
	if a.Aborted == nil {
		e.length(-1)
	} else {
		e.length(len(a.Aborted))
	}
	for _, aborted := range a.Aborted {
		e.int64(aborted.ProducerID)
		e.int64(aborted.FirstOffset)
		e.noTags()
	}
	if e.version >= 11 {
		preferred := int32(-1)
		if a.Preferred != nil {
			preferred = *a.Preferred
		}
		e.int32(preferred)
	}
	if err := e.records(&a.Records); err != nil {
		return err
	}
	if e.flexible {
		e.partitionTags(a, code)
	}
	return nil
}

func (e *fetchEncoder) records(records *log.Region) (err error) {
	size := records.Len()
	e.length(size)
	if size > maxCopiedRecords || (size > 0 && len(e.out) > maxCopiedTotal) {
		e.gaps = append(e.gaps, gap{len(e.out), records})
		return nil
	}
	e.out, err = records.AppendTo(e.out)
	return err
}

func (e *fetchEncoder) partitionTags(a *replica.PartitionResult, code int16) {
	switch {
	case a.Diverging != nil:
		e.out = append(e.out, 1)
		e.tagged(0, func() {
			e.int32(a.Diverging.Epoch)
			e.int64(a.Diverging.End)
			e.noTags()
		})
	case leaderMoved(code) && e.version >= 16:
		name := a.TopicPartition
		name.Topic, _ = e.server.replicas.TopicName(a.TopicID) // a topic that is gone has no leader
		hint := e.server.leaderHint(name)
		e.leaders.add(hint)
		e.out = append(e.out, 1)
		e.tagged(1, func() {
			e.int32(hint.id)
			e.int32(hint.epoch)
			e.noTags()
		})
	default:
		e.noTags()
	}
}

func (e *fetchEncoder) int32(v int32) { e.out = kbin.AppendInt32(e.out, v) }
func (e *fetchEncoder) int64(v int64) { e.out = kbin.AppendInt64(e.out, v) }

// length begins an array or a byte string; -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.out = kbin.AppendUvarint(e.out, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.out = append(e.out, 0)
	}
}

// tagged writes a tagged field whose value is what body appends.
func (e *fetchEncoder) tagged(tag byte, body func()) {
	e.out = append(e.out, tag)
	start := len(e.out)
	body()
	e.out = slices.Insert(e.out, start, kbin.AppendUvarint(nil, uint32(len(e.out)-start))...)
}

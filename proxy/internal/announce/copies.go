package announce

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const (
	connectPrefix = "__connect.errors."
	weirPrefix    = "__weir.errors."

	// maxCopyBatch keeps a batch that its new headers have swollen below a broker's usual limit.
	maxCopyBatch = 512 << 10
	// manyRecords is where the repeated headers begin to be worth compressing.
	manyRecords = 1000
)

// copies makes outbox entries of a dead letter's records, with the headers that Kafka Connect gives its own.
func copies(e *store.Entry, to store.Partition) (entries []store.Entry) {
	now, codec := time.Now(), e.Batch.Codec()
	records, err := e.Batch.Records(wire.MaxDecompressed)
	if err != nil || len(records) != int(e.Records) {
		records, codec = []wire.Record{{Timestamp: now.UnixMilli(), Value: e.Batch}}, wire.CodecNone
	} else if codec == wire.CodecNone && len(records) > manyRecords {
		codec = wire.CodecGzip
	}
	offset := int64(-1) // it was never written
	if e.Consumed != nil {
		offset = e.Consumed.Offset
	}
	details := []wire.Header{
		header(connectPrefix+"topic", e.Own().Topic),
		header(connectPrefix+"partition", strconv.Itoa(int(e.Own().Index))),
		header(connectPrefix+"offset", strconv.FormatInt(offset, 10)),
		header(connectPrefix+"exception.message", briefError(&e.Meta)),
		header(weirPrefix+"reason", string(e.Reason)),
	}
	var batch []wire.Record
	size := 0
	flush := func() {
		copied := store.Entry{Batch: wire.NewBatch(codec, batch), Meta: store.Meta{
			ID: store.NewEntryID(now), State: store.Outbox, Partition: to, Records: int32(len(batch)),
			Copy: true, DropInvalid: true, // the dead letter itself stays
			Principal: e.Principal, SharedCredential: e.SharedCredential,
			Team: e.Team, Client: e.Client, Reason: store.ReasonCopy, Time: now, Changed: now,
		}}
		copied.Bytes = int32(len(copied.Batch))
		entries, batch, size = append(entries, copied), batch[:0], 0
	}
	for i, r := range records {
		id := dlq.RecordID{Source: dlq.SourceID(e.Source()), Ordinal: e.Ordinal(i)}
		r.Headers = append(append(slices.DeleteFunc(r.Headers, tellsEarlierFailure), details...), header(dlq.CopyIDHeader, id.String()))
		if size > 0 && size+r.Size() > maxCopyBatch {
			flush()
		}
		batch, size = append(batch, r), size+r.Size()
	}
	flush()
	return entries
}

func header(key, value string) wire.Header {
	return wire.Header{Key: []byte(key), Value: []byte(value)}
}

// tellsEarlierFailure keeps headers from piling up on a record that another tool sent back.
func tellsEarlierFailure(h wire.Header) bool {
	return bytes.HasPrefix(h.Key, []byte(connectPrefix)) || bytes.HasPrefix(h.Key, []byte(weirPrefix))
}

package manager

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// headerFormat names the headers with which one tool describes a record in its dead-letter topic. It leaves empty what it does not write.
type headerFormat struct {
	// origin is followed by topic, partition, offset and timestamp.
	origin string
	// exceptions are each followed by class, message and trace. The first that is present counts.
	exceptions            []string
	class, message, trace string
	group, attempts       string
	// spring says that numbers are big-endian binary, and that the first origin counts: each retry topic appends its own.
	spring bool
	// pointer says that the record may lack its original's headers, and its key and value too.
	pointer bool
	// sameTime says that a pointer has its original's timestamp, and not that of the failure.
	sameTime bool
}

var headerFormats = []headerFormat{
	{ // Spring Kafka's DeadLetterPublishingRecoverer
		origin: "kafka_dlt-original-", group: "kafka_dlt-original-consumer-group", spring: true,
		exceptions: []string{"kafka_dlt-exception-", "kafka_dlt-key-exception-"}, class: "fqcn", message: "message", trace: "stacktrace",
	},
	{ // Spring Kafka's retry topics
		origin: "kafka_original-", group: "kafka_dlt-original-consumer-group", spring: true,
		exceptions: []string{"kafka_exception-", "kafka_key-exception-"}, class: "fqcn", message: "message", trace: "stacktrace",
	},
	{origin: "__connect.errors.", exceptions: []string{"__connect.errors.exception."}, class: "class.name", message: "message", trace: "stacktrace"},
	{ // Kafka Streams has no key or value to copy when a write has failed
		origin: "__streams.errors.", pointer: true, sameTime: true,
		exceptions: []string{"__streams.errors."}, class: "exception", message: "message", trace: "stacktrace",
	},
	{ // share groups
		origin: "__dlq.errors.", group: "__dlq.errors.group", attempts: "__dlq.errors.delivery.count", pointer: true,
		exceptions: []string{"__dlq.errors."}, message: "message",
	},
}

// errorHeaderPrefixes begin the headers that tell of a failure, and are no part of the record that failed.
var errorHeaderPrefixes = []string{
	"kafka_dlt-", "kafka_original-", "kafka_exception-", "kafka_key-exception-", "retry_topic-", "springDeserializerException",
	"__connect.errors.", "__streams.errors.", "__dlq.errors.", "__weir.errors.",
}

func isErrorHeader(h wire.Header) bool {
	return slices.ContainsFunc(errorHeaderPrefixes, func(prefix string) bool { return bytes.HasPrefix(h.Key, []byte(prefix)) })
}

// describedFailure is what a record's error headers say. A number that they lack is -1.
type describedFailure struct {
	topic                                  string
	partition, offset, timestamp, attempts int64
	group, summary, trace                  string
	pointer, sameTime                      bool
}

// readErrorHeaders goes by the tool that named a topic last, since a record that was sent back may carry an earlier tool's headers.
func readErrorHeaders(headers []wire.Header) (failure describedFailure, found bool) {
	for _, h := range slices.Backward(headers) {
		for i := range headerFormats {
			if format := &headerFormats[i]; string(h.Key) == format.origin+"topic" {
				failure = format.read(headers)
				return failure, wire.LegalTopicName(failure.topic)
			}
		}
	}
	return failure, false
}

func (f *headerFormat) read(headers []wire.Header) describedFailure {
	origin := func(name string) []byte {
		if f.spring {
			return firstHeader(headers, f.origin+name)
		}
		return lastHeader(headers, f.origin+name)
	}
	failure := describedFailure{
		topic:     string(origin("topic")),
		partition: f.number(origin("partition"), math.MaxInt32),
		offset:    f.number(origin("offset"), math.MaxInt64),
		timestamp: -1,
		attempts:  f.number(lastHeader(headers, f.attempts), math.MaxInt32),
		group:     headerText(lastHeader(headers, f.group)),
		pointer:   f.pointer,
		sameTime:  f.sameTime,
	}
	if f.spring { // the others give the record itself its original's timestamp
		failure.timestamp = f.number(origin("timestamp"), math.MaxInt64)
		failure.group = headerText(firstHeader(headers, f.group))
	}
	for _, prefix := range f.exceptions {
		class, message := headerText(lastHeader(headers, prefix+f.class)), headerText(lastHeader(headers, prefix+f.message))
		failure.summary, failure.trace = cmp.Or(class, message), headerText(lastHeader(headers, prefix+f.trace))
		if class != "" && message != "" {
			failure.summary = class + ": " + message
		}
		if failure.summary != "" {
			break
		}
	}
	return failure
}

// number also takes text where Spring writes binary, as its imitators in other languages do. No real binary number is all digits.
func (f *headerFormat) number(value []byte, most int64) int64 {
	n, err := strconv.ParseInt(string(value), 10, 64)
	switch {
	case err == nil:
	case f.spring && len(value) == 4:
		n = int64(int32(binary.BigEndian.Uint32(value)))
	case f.spring && len(value) == 8:
		n = int64(binary.BigEndian.Uint64(value))
	default:
		return -1
	}
	if n < 0 || n > most {
		return -1
	}
	return n
}

func headerText(value []byte) string {
	return strings.ToValidUTF8(string(value[:min(len(value), math.MaxInt16)]), "\ufffd")
}

func firstHeader(headers []wire.Header, key string) []byte {
	for _, h := range headers {
		if string(h.Key) == key {
			return h.Value
		}
	}
	return nil
}

func lastHeader(headers []wire.Header, key string) []byte {
	for _, h := range slices.Backward(headers) {
		if key != "" && string(h.Key) == key {
			return h.Value
		}
	}
	return nil
}

package manager

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/auth"
	"github.com/weirmq/weir/internal/store"
)

// The timestamps by which ListOffsets names the two ends of a log.
const (
	latestOffset   = -1
	earliestOffset = -2
)

// Cluster is what a replay reads of the cluster.
type Cluster interface {
	// Topic requests a topic's metadata and settings.
	Topic(ctx context.Context, name string) (TopicFacts, error)
	// Remembered returns what was last heard of a topic, also in an outage. Of its settings, only Compacted is filled in.
	Remembered(name string) (TopicFacts, bool)
	ListOffset(ctx context.Context, p store.Partition, timestamp int64) (int64, error)
	Fetch(ctx context.Context, p store.Partition, offset int64, readCommitted bool) (*kmsg.FetchResponseTopicPartition, error)
}

// TopicFacts is what a replay must know about a topic.
type TopicFacts struct {
	Scope      store.Scope
	Partitions int32
	TopicSettings
	// Unknown says why the cluster would not tell the settings.
	Unknown error
	// Unwritable says that the principal may write neither here nor elsewhere. Its outbox would get no producer ID, and so
	// never hear the broker refuse the records.
	Unwritable bool
}

// TopicSettings are the settings that bear on a replay. Times are in milliseconds.
type TopicSettings struct {
	Compacted     bool
	LogAppendTime bool
	// Retention is negative for a topic that deletes nothing by age.
	Retention int64
	// DeleteRetention is how long compaction keeps a tombstone at least.
	DeleteRetention int64
	// MaxBefore and MaxAfter bound how far a record's timestamp may lie from the broker's clock.
	MaxBefore, MaxAfter int64
}

// ParseTopicSettings reads a topic's configs by Kafka's names. One that a cluster does not list limits nothing.
func ParseTopicSettings(configs map[string]string) TopicSettings {
	number := func(name string, fallback int64) int64 {
		n, err := strconv.ParseInt(configs[name], 10, 64)
		if err != nil {
			return fallback
		}
		return n
	}
	cleanup := strings.ToLower(configs["cleanup.policy"])
	difference := number("message.timestamp.difference.max.ms", math.MaxInt64) // both limits, before Kafka 3.6
	settings := TopicSettings{
		Compacted:       strings.Contains(cleanup, "compact"),
		LogAppendTime:   configs["message.timestamp.type"] == "LogAppendTime",
		Retention:       number("retention.ms", -1),
		DeleteRetention: number("delete.retention.ms", (24 * time.Hour).Milliseconds()),
		MaxBefore:       min(number("message.timestamp.before.max.ms", math.MaxInt64), difference),
		MaxAfter:        min(number("message.timestamp.after.max.ms", math.MaxInt64), difference),
	}
	if settings.Compacted && !strings.Contains(cleanup, "delete") {
		settings.Retention = -1
	}
	return settings
}

// errUnreadableLog says that a log has batches which the sidecar cannot decode, or has lost one that is needed.
var errUnreadableLog = errors.New("the log cannot be read")

// IsFinal reports whether the same request would bring the same error.
func IsFinal(err error) bool {
	refusal, refused := errors.AsType[*kerr.Error](err)
	return refused && !refusal.Retriable && !errors.Is(err, kerr.OffsetOutOfRange) || auth.Refused(err) || errors.Is(err, errUnreadableLog)
}

// retry repeats a request until it succeeds, fails for good, or has failed for as long as patience.
func retry(ctx context.Context, patience time.Duration, request func() error) error {
	var giveUp time.Time
	for {
		err := request()
		if err == nil || IsFinal(err) {
			return err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(patience)
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(min(patience/10, 200*time.Millisecond)):
		}
		if time.Now().After(giveUp) {
			return err
		}
	}
}

// describeFailure gives every broker that cannot be reached the same words, so that a summary shows them once.
func describeFailure(err error) string {
	if refusal, refused := errors.AsType[*kerr.Error](err); refused {
		return refusal.Message
	}
	if IsFinal(err) {
		return fmt.Sprint(err)
	}
	return "the cluster is not responding"
}

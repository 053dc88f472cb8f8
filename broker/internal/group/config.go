package group

import (
	"math"
	"time"
)

// config holds the broker settings that groups obey.
type config struct {
	// InitialRebalanceDelay is how long an empty classic group waits after each new member for another.
	InitialRebalanceDelay time.Duration
	// MinSessionTimeout and MaxSessionTimeout bound the session timeout that a classic member may ask for.
	MinSessionTimeout, MaxSessionTimeout time.Duration
	// MaxSize is the most members that a group may have, and MaxShareSize a share group.
	MaxSize, MaxShareSize int
	// MaxOffsetMetadata is the most bytes of metadata that one committed offset may carry.
	MaxOffsetMetadata int
	// OffsetRetention is how long an unused offset is kept, and RetentionCheckInterval how often that is checked.
	OffsetRetention, RetentionCheckInterval time.Duration
}

const (
	// maxNameBytes is the longest string that Kafka's older encodings, and so the records' keys, can hold.
	maxNameBytes = math.MaxInt16
	// maxGroupBytes bounds both the subscriptions and the assignments of a classic group, which share one record.
	maxGroupBytes = 32 << 20
	// maxSubscriptionBytes bounds the topic names of one member of the consumer protocol.
	maxSubscriptionBytes = 4 << 20
	// maxCommitBytes bounds the records of one commit, and sweepLimit the tombstones of one round of expiry.
	maxCommitBytes, sweepLimit = 16 << 20, 10_000
	// maxProtocols bounds the assignment strategies that one classic member offers.
	maxProtocols = 64
	// maxPatternBytes bounds a subscription's regular expression.
	maxPatternBytes = 16 << 10
	// handoverHeartbeat is the heartbeat interval of a member that waits for another to give up a partition.
	handoverHeartbeat = 100 * time.Millisecond
)

// boundedInterval leaves a member three heartbeats in a session.
func boundedInterval(heartbeat, session time.Duration) time.Duration {
	return max(min(heartbeat, session/3), time.Millisecond)
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

func toMillis(d time.Duration) int32 { return int32(min(d.Milliseconds(), math.MaxInt32)) }

package meta

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// The topics in which the coordinators keep their state.
const (
	OffsetsTopic      = "__consumer_offsets"
	TransactionsTopic = "__transaction_state"
)

// IsInternal reports whether only brokers may write to the named topic.
func IsInternal(topic string) bool { return topic == OffsetsTopic || topic == TransactionsTopic }

const maxTopicName = 249

// CheckTopicName applies Kafka's rules, which also make a name safe as a folder's.
func CheckTopicName(name string) *Error {
	illegal := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '_' && r != '-'
	}
	switch {
	case name == "" || name == "." || name == "..":
		return Errorf(kerr.InvalidTopicException, "topic name %q is not allowed", name)
	case len(name) > maxTopicName:
		return Errorf(kerr.InvalidTopicException, "topic name is %d characters long; the limit is %d", len(name), maxTopicName)
	case strings.ContainsFunc(name, illegal):
		return Errorf(kerr.InvalidTopicException,
			"topic name %q has an illegal character: use only ASCII letters, digits, '.', '_' and '-'", name)
	}
	return nil
}

// NewTopic asks for a topic.
type NewTopic struct {
	Name string `json:"name"`
	// ID is chosen by the asker, so that a repeated request finds its own topic.
	ID UUID `json:"id"`
	// Partitions and ReplicationFactor take the cluster's default at -1.
	Partitions        int32 `json:"partitions"`
	ReplicationFactor int16 `json:"replication_factor"`
	// Assignment, if given, lists each partition's replicas and replaces both.
	Assignment [][]int32 `json:"assignment,omitempty"`
	Configs    Values    `json:"configs,omitempty"`
}

// ISRChange is a leader's proposal. It holds only while both epochs are current, and
// whether it is accepted or refused for its members, it uses up the partition epoch,
// so that a delayed copy cannot take effect later. An ISR without the leader hands the partition over.
type ISRChange struct {
	Partition      PartitionID `json:"partition"`
	LeaderEpoch    int32       `json:"leader_epoch"`
	PartitionEpoch int32       `json:"partition_epoch"`
	ISR            []Member    `json:"isr"`
}

// Member is a replica with the broker epoch under which its leader saw it catch up.
// The epoch is checked only for a replica that is not in the ISR already.
type Member struct {
	ID    int32 `json:"id"`
	Epoch int64 `json:"epoch"`
}

// LogEnd tells how far one replica's log reaches.
type LogEnd struct {
	// Epoch is the leader epoch of the last batch; -1 for an empty log.
	Epoch         int32 `json:"epoch"`
	End           int64 `json:"end"`
	HighWatermark int64 `json:"high_watermark"`
	// Unreadable is set while some of its records cannot be read, so that it should not lead if another can.
	Unreadable bool `json:"unreadable,omitempty"`
}

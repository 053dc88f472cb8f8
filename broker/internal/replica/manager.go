// Package replica keeps this broker's copies of partitions in step with the controller and with each other.
package replica

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/wire"
)

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// Manager holds every replica on this broker.
type Manager struct{}

// Observer hears which partitions of a topic this broker leads. Its functions must not block. For one partition
// the calls alternate and never overlap: a new leader epoch brings a Resign and then a Lead.
type Observer struct {
	Lead   func(partition, leaderEpoch int32)
	Resign func(partition int32)
}

// Watch registers the observer of a topic. It must be called before the first image is applied.
func (m *Manager) Watch(topic string, o Observer) {}

// Write is a batch that the leader has appended and that may not be committed yet.
type Write struct {
	BaseOffset, LastOffset int64
}

// Wait returns nil once the batch is committed. After an error it may be committed all the same.
func (w *Write) Wait(ctx context.Context) error { return nil }

// Append writes a coordinator's batch with acks=all, if this broker still leads under leaderEpoch.
// Batches enter the log in the order of the calls. An error means that nothing was written.
func (m *Manager) Append(tp TopicPartition, leaderEpoch int32, batch wire.Batch) (*Write, error) {
	return nil, kerr.NotLeaderForPartition
}

// Load waits until all that the log holds is committed, and then shows each batch to visit, oldest first.
// A batch's bytes are valid only during the call.
func (m *Manager) Load(ctx context.Context, tp TopicPartition, leaderEpoch int32, visit func(wire.Batch) error) error {
	return kerr.NotLeaderForPartition
}

package replica

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// Reader reads a partition for as long as this broker leads it under one epoch. It serves those who keep state of their
// own about the log, as share groups do. It is safe for concurrent use.
type Reader struct {
	Name        TopicPartition
	LeaderEpoch int32

	partition *partition
	log       *log.Log
	role      uint64
}

// NewReader fails unless this broker leads the partition.
func (m *Manager) NewReader(id meta.PartitionID) (*Reader, error) {
	topic, err := m.TopicName(id.Topic)
	if err != nil {
		return nil, err
	}
	p, err := m.find(TopicPartition{topic, id.Index}, id.Topic)
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkLeader(AnyEpoch); err != nil {
		return nil, err
	}
	return &Reader{Name: p.name, LeaderEpoch: p.leaderEpoch, partition: p, log: p.log, role: p.roles.Load()}, nil
}

// Err is nil until the leader epoch ends.
func (r *Reader) Err() error {
	if r.partition.roles.Load() != r.role {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// Offsets returns the log's offsets.
func (r *Reader) Offsets() (log.Offsets, error) {
	at := r.log.Offsets()
	return at, r.Err()
}

// Read is log.Log.Read.
func (r *Reader) Read(request log.ReadRequest) (log.ReadResult, error) {
	read, err := r.log.Read(request)
	if deposed := r.Err(); deposed != nil {
		read.Region.Release()
		return log.ReadResult{}, deposed
	}
	if err != nil {
		r.partition.readFailed(r.log, err, meta.NoBroker, rereading(r.log, request))
	}
	return read, err
}

// CountSent adds to the bytes that consumers have read from the topic.
func (r *Reader) CountSent(bytes int) { r.partition.traffic.bytesOut.Add(int64(bytes)) }

// EpochStart is a leader epoch and its first offset that the log still knows.
type EpochStart struct {
	Epoch int32
	First int64
}

// Epochs lists the log's leader epochs, oldest first and up to the Reader's own.
func (r *Reader) Epochs() ([]EpochStart, error) {
	var epochs []EpochStart
	oldest, first := r.log.FirstEpoch()
	epoch := r.LeaderEpoch
	for epoch > oldest && oldest >= 0 {
		previous, end := r.log.EndOfEpoch(epoch - 1)
		epochs = append(epochs, EpochStart{epoch, end})
		epoch = previous
	}
	epochs = append(epochs, EpochStart{oldest, first})
	slices.Reverse(epochs)
	if now, _ := r.log.FirstEpoch(); now != oldest && r.Err() == nil {
		return r.Epochs() // retention has dropped some meanwhile
	}
	return epochs, r.Err()
}

// Watch signals wake, without blocking, whenever consumers may see more or the epoch ends, until stop is called.
func (r *Reader) Watch(wake chan struct{}) (stop func()) {
	e := &entry{session: &Session{wake: wake}}
	r.partition.mu.Lock()
	defer r.partition.mu.Unlock()
	e.subscribe(r.partition)
	return e.unsubscribe
}

package replica

import (
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// The timestamps that ask ListOffset for something other than a time.
const (
	Latest        = -1
	Earliest      = -2
	MaxTimestamp  = -3
	EarliestLocal = -4
	LatestTiered  = -5
)

var noStamp = log.Stamp{Offset: -1, Timestamp: -1, LeaderEpoch: -1}

// ListOffset finds the first visible record at or after a timestamp. All fields are -1 if there is none.
func (m *Manager) ListOffset(tp TopicPartition, leaderEpoch int32, timestamp int64, readCommitted bool) (log.Stamp, error) {
	p, err := m.find(tp, noTopicID)
	if err != nil {
		return noStamp, err
	}
	p.mu.Lock()
	if err := p.checkLeader(leaderEpoch); err != nil {
		p.mu.Unlock()
		return noStamp, err
	}
	l, epoch, at := p.log, p.leaderEpoch, p.log.Offsets()
	// The previous leader may have shown a higher watermark, and "latest" must never go back.
	trailing := at.HighWatermark < p.lead.epochStart
	p.mu.Unlock()

	visible := at.HighWatermark
	if readCommitted {
		visible = at.LastStable
	}
	stamp, found := noStamp, false
	switch timestamp {
	case Earliest, EarliestLocal:
		return log.Stamp{Offset: at.Start, Timestamp: -1, LeaderEpoch: l.EpochAt(at.Start)}, nil
	case LatestTiered:
		return noStamp, nil
	case Latest:
		if !trailing {
			return log.Stamp{Offset: visible, Timestamp: -1, LeaderEpoch: epoch}, nil
		}
	default:
		stamp, found, err = search(l, timestamp)
	}
	switch {
	case err != nil:
		p.readFailed(l, err, meta.NoBroker, func() error {
			_, _, err := search(l, timestamp)
			return err
		})
		return noStamp, err
	case found && stamp.Offset < visible:
		return stamp, nil
	case trailing:
		return noStamp, kerr.OffsetNotAvailable
	}
	return noStamp, nil
}

func search(l *log.Log, timestamp int64) (log.Stamp, bool, error) {
	if timestamp == MaxTimestamp {
		return l.MaxTimestamp()
	}
	return l.OffsetForTime(timestamp)
}

// EndOfEpoch returns the latest epoch of the leader's log that is not after epoch, and the offset where it ends.
func (m *Manager) EndOfEpoch(tp TopicPartition, leaderEpoch, epoch int32) (int32, int64, error) {
	p, err := m.find(tp, noTopicID)
	if err != nil {
		return -1, -1, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.checkLeader(leaderEpoch); err != nil {
		return -1, -1, err
	}
	found, end := p.log.EndOfEpoch(epoch)
	return found, end, nil
}

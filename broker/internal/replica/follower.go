package replica

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var errNoProgress = errors.New("the leader's response changed nothing")

// position describes the end of this replica's log for a fetch.
func (p *partition) position() kmsg.FetchRequestTopicPartition {
	at := p.log.Offsets()
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.FetchOffset, asked.LogStartOffset = p.name.Partition, at.End, at.Start
	if at.End > at.Start {
		asked.LastFetchedEpoch = p.log.EpochAt(at.End - 1)
	}
	return asked
}

// applyFetchResponse applies a leader's response to a fetch made under leaderEpoch, and reports whether the position moved.
func (p *partition) applyFetchResponse(now time.Time, leaderEpoch int32, response *kmsg.FetchResponseTopicPartition) (moved bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state() != stateFollower || p.leaderEpoch != leaderEpoch {
		return false, kerr.FencedLeaderEpoch
	}
	before := p.log.Offsets()
	switch {
	case response.ErrorCode == kerr.OffsetOutOfRange.Code:
		err = p.truncateFully(response.LogStartOffset)
	case response.ErrorCode != 0:
		return false, kerr.ErrorForCode(response.ErrorCode)
	case response.DivergingEpoch.EndOffset >= 0:
		err = p.truncate(now, EpochEnd{response.DivergingEpoch.Epoch, response.DivergingEpoch.EndOffset})
	default:
		err = p.appendAsFollower(now, response)
	}
	if err != nil {
		p.manager.storageFailed(p, p.log, err)
		return false, err
	}
	after := p.log.Offsets()
	moved = after.End != before.End || after.Start != before.Start
	if !moved && (len(response.RecordBatches) > 0 || response.ErrorCode != 0 || response.DivergingEpoch.EndOffset >= 0) {
		return false, errNoProgress
	}
	return moved, nil
}

func (p *partition) appendAsFollower(now time.Time, response *kmsg.FetchResponseTopicPartition) error {
	if len(response.RecordBatches) > 0 {
		appended, err := p.log.Replicate(response.RecordBatches, p.leaderEpoch, now)
		if appended.MustSync { // even after an error, since the next fetch vouches for the part that was written
			p.mustSync = p.log.Offsets().End
		}
		if err != nil {
			return err
		}
		p.resignation = nil
	}
	at := p.log.Offsets()
	p.leaderWatermark = response.HighWatermark
	if watermark := min(response.HighWatermark, at.End); watermark > at.HighWatermark {
		p.log.SetHighWatermark(watermark)
		p.notify(false, true)
	}
	if response.LogStartOffset > at.Start {
		p.log.FollowStart(response.LogStartOffset)
	}
	return nil
}

// truncate cuts the log where the leader's epoch or this replica's own ends, whichever is first. If the two are
// different epochs the logs may still disagree before that, which the next fetch finds out.
func (p *partition) truncate(now time.Time, leaders EpochEnd) error {
	at := p.log.Offsets()
	cut := min(leaders.End, at.End)
	if _, own := p.log.EndOfEpoch(leaders.Epoch); own >= 0 {
		cut = min(cut, own)
	}
	if err := p.log.Truncate(cut, now); err != nil {
		return err
	}
	p.mustSync = min(p.mustSync, p.log.Offsets().End)
	m := p.manager
	m.metrics.truncated.Add(float64(at.End - cut))
	switch {
	case leaders.Epoch == unknownEpoch:
		m.log.Info("cut records that the leader has compacted away",
			"partition", p.name, "leader", p.leader, "from_offset", cut, "to_offset", at.End-1)
	case cut < at.HighWatermark:
		m.metrics.lost.Add(float64(at.HighWatermark - cut))
		m.log.Error("gave up committed records that the leader does not have",
			"partition", p.name, "leader", p.leader, "from_offset", cut, "to_offset", at.HighWatermark-1)
	default:
		m.log.Info("cut uncommitted records to match the leader",
			"partition", p.name, "leader", p.leader, "from_offset", cut, "to_offset", at.End-1)
	}
	return nil
}

// truncateFully begins again at the leader's start. That is only right if nothing here is still part of the partition.
func (p *partition) truncateFully(leaderStart int64) error {
	at := p.log.Offsets()
	if leaderStart < 0 || (at.End > leaderStart && at.End > at.Start) {
		return kerr.OffsetOutOfRange
	}
	p.manager.log.Info("starting over at the leader's first offset", "partition", p.name, "offset", leaderStart, "own_end", at.End)
	p.mustSync = 0
	return p.log.Reset(leaderStart)
}

func (p *partition) needsSync() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mustSync > 0 && p.log.Offsets().Synced < p.mustSync
}

func (p *partition) syncCopy() bool {
	err := p.log.Sync()
	if err != nil {
		p.manager.storageFailed(p, p.log, err)
	}
	return err == nil
}

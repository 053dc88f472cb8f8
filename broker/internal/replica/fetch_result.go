package replica

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/log"
)

// FetchResult is what a Fetch response will hold. Its records are still in their files, and must be released.
type FetchResult struct {
	SessionID  int32
	Partitions []PartitionResult // those of one topic are adjacent, if they were in the request
}

// PartitionResult is one partition's share of a FetchResult. Its topic has a name or an ID, as in the request.
type PartitionResult struct {
	TopicPartition
	TopicID [16]byte
	Err     error

	Start, LastStable, HighWatermark int64
	Records                          log.Region
	Aborted                          []log.Aborted // nil unless the request was read_committed
	Diverging                        *EpochEnd     // where the asker's log must be cut
	Preferred                        *int32        // the replica that a consumer should read from instead

	more    bool // the log holds more for this asker than it was given
	sent    *traffic
	limited bool // it counts against the replication throttle
}

// EpochEnd is a leader epoch and the offset where it ends.
type EpochEnd struct {
	Epoch int32
	End   int64
}

// unknownEpoch tells a follower that the leader has compacted away all the offsets that it is to cut.
const unknownEpoch = -1

// Release lets go of the records.
func (a *FetchResult) Release() {
	for i := range a.Partitions {
		a.Partitions[i].Records.Release()
	}
}

// maxFilledPartitions bounds those with records in one response, since each holds a file open until it is sent.
const maxFilledPartitions = 1000

// Collect reads what the request asks for. It returns false if that is not yet worth a response, unless final.
func (s *Session) Collect(final bool) (FetchResult, bool) {
	s.scheduleTouched()
	s.work = slices.DeleteFunc(s.work, func(e *entry) bool { return e.dropped })
	result := FetchResult{SessionID: s.id, Partitions: make([]PartitionResult, len(s.work))}
	size, filled, urgent := 0, 0, final || len(s.entries) == 0
	for i, e := range s.work {
		a := &result.Partitions[i]
		room := s.request.maxBytes - size
		if filled == maxFilledPartitions {
			room = 0
		}
		s.read(e, a, room, size == 0)
		filled += min(1, a.Records.Len())
		size += a.Records.Len()
		urgent = urgent || a.Err != nil || a.Diverging != nil || a.Preferred != nil || (a.more && size > 0) ||
			(e.follows && e.sent.start >= 0 && a.Start > e.sent.start) ||
			(e.follows && a.HighWatermark > max(e.asked.HighWatermark, e.sent.highWatermark))
	}
	if !urgent && size < s.request.minBytes {
		result.Release()
		return FetchResult{}, false
	}
	s.finishResponse(&result)
	return result, true
}

// Limit lowers what the request may be given, and what it waits for.
func (s *Session) Limit(bytes int) {
	s.request.maxBytes, s.request.minBytes = min(s.request.maxBytes, bytes), min(s.request.minBytes, bytes)
}

// Throttled is Collect for a request that gets nothing. As in Kafka, an incremental session goes on, and none is opened.
func (s *Session) Throttled() *FetchResult {
	if s.request.full {
		s.clear()
	}
	return &FetchResult{SessionID: s.id}
}

// finishResponse records what the client is told, and leaves out of an incremental response what it knows already.
func (s *Session) finishResponse(result *FetchResult) {
	var served []*entry
	work, read := s.work, result.Partitions
	s.work, result.Partitions = work[:0], read[:0]
	for i, e := range work {
		a := read[i]
		offsets := visibleOffsets{a.Start, a.LastStable, a.HighWatermark}
		news := a.Records.Len() > 0 || a.Err != nil || a.Diverging != nil || a.Preferred != nil
		if s.request.full || news || offsets != e.sent {
			result.Partitions = append(result.Partitions, a)
		}
		e.sent = offsets
		if a.Diverging != nil {
			e.sent.highWatermark = -1 // a log that diverges cannot take it, and must hear it again
		}
		s.account(&a)
		// Whatever was not idle is read again next time. Those that got records go last, so that none starves:
		// only the first with records may exceed the limits, and a large batch needs that place.
		switch {
		case a.Records.Len() > 0:
			served = append(served, e)
		case news || a.more:
			s.work = append(s.work, e)
		default:
			e.inWork = false
		}
	}
	s.work = append(s.work, served...)
	if s.id == 0 {
		s.clear()
	}
	if !s.request.full && len(result.Partitions) > 1 {
		slices.SortStableFunc(result.Partitions, func(a, b PartitionResult) int {
			return cmp.Or(cmp.Compare(a.Topic, b.Topic), bytes.Compare(a.TopicID[:], b.TopicID[:]))
		})
	}
}

func (s *Session) account(a *PartitionResult) {
	size := int64(a.Records.Len())
	switch {
	case size == 0:
	case s.follower < 0:
		a.sent.bytesOut.Add(size)
	default:
		s.manager.metrics.replicatedOut.Add(float64(size))
		if a.limited {
			s.manager.leaderThrottle.Take(size, s.manager.now())
		}
	}
}

func (s *Session) read(e *entry, a *PartitionResult, room int, first bool) {
	*a = PartitionResult{TopicPartition: e.key.TopicPartition, TopicID: e.key.topicID, Start: -1, LastStable: -1, HighWatermark: -1}
	p, err := s.resolve(e)
	a.Err = err
	if err != nil {
		return
	}
	l, role, err := p.validateFetch(e, a)
	a.Err = err
	if err != nil {
		e.unsubscribe() // the next attempt looks the partition up again, in case its topic was made anew
		return
	}
	if a.Diverging != nil || a.Preferred != nil {
		return
	}
	request := log.ReadRequest{
		Offset: e.asked.FetchOffset, MaxBytes: max(0, min(room, int(e.asked.PartitionMaxBytes))),
		AtLeastOne: first, Isolation: log.ToHighWatermark, SkipEmpty: s.request.skipEmpty,
	}
	switch {
	case e.follows:
		request.Isolation = log.ToEnd
	case s.request.readCommitted:
		request.Isolation = log.ToLastStable
	}
	if a.limited && s.manager.leaderThrottle.InDebt(s.manager.now()) {
		request.MaxBytes, request.AtLeastOne = 0, false
	}
	read, err := l.Read(request)
	if p.roles.Load() != role {
		read.Region.Release()
		err = kerr.NotLeaderForPartition
	}
	a.Err = err
	if err != nil {
		p.readFailed(l, err, s.follower, rereading(l, request))
		if s.request.rack != "" {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sendBack(a)
		}
		return
	}
	a.Start, a.LastStable, a.HighWatermark = read.Offsets.Start, read.Offsets.LastStable, read.Offsets.HighWatermark
	a.Records, a.more, a.sent = read.Region, read.More, p.traffic
	a.Aborted = read.Aborted
	if a.Aborted == nil && request.Isolation == log.ToLastStable {
		a.Aborted = []log.Aborted{}
	}
}

func (s *Session) resolve(e *entry) (*partition, error) {
	key := e.key
	if e.partition != nil {
		key.Topic = e.partition.name.Topic
	} else if usesTopicIDs(s.request.version) {
		name, err := s.manager.TopicName(key.topicID)
		if err != nil {
			return nil, err
		}
		key.Topic = name
	}
	if !s.request.mayRead(key.Topic) {
		return nil, kerr.TopicAuthorizationFailed
	}
	if e.partition != nil {
		return e.partition, nil
	}
	return s.manager.find(key.TopicPartition, key.topicID)
}

// validateFetch checks a fetch against the leader's epochs, and records how far a follower has come.
func (p *partition) validateFetch(e *entry, a *PartitionResult) (l *log.Log, role uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.checkLeader(e.asked.CurrentLeaderEpoch)
	racked := e.session.request.rack != ""
	if racked && p.state() == stateFollower && errors.Is(err, kerr.NotLeaderForPartition) {
		return p.log, p.roles.Load(), p.validateFollowerRead(e, a)
	}
	if err != nil {
		return nil, 0, err
	}
	e.subscribe(p)
	var f *progress
	brokerEpoch := e.session.request.brokerEpoch
	if e.follows {
		f = p.lead.follower(e.session.follower)
		switch {
		case f == nil:
			return nil, 0, kerr.UnknownLeaderEpoch // it has heard of its assignment before this broker
		case brokerEpoch < max(f.brokerEpoch, f.fetchedUnder):
			return nil, 0, kerr.StaleBrokerEpoch
		}
		a.limited = p.throttled && !f.inISR
		e.wantsWatermark = e.asked.HighWatermark != noWatermarkWanted
	}
	at, offset := p.log.Offsets(), e.asked.FetchOffset
	if offset >= at.Start && e.asked.LastFetchedEpoch >= 0 {
		epoch, end := p.log.EndOfEpoch(e.asked.LastFetchedEpoch)
		if end < 0 {
			return nil, 0, kerr.OffsetOutOfRange
		}
		if epoch < e.asked.LastFetchedEpoch || end < offset {
			a.Start, a.LastStable, a.HighWatermark = at.Start, at.LastStable, at.HighWatermark
			a.Diverging = &EpochEnd{epoch, end}
			if e.follows {
				p.splitTruncation(a.Diverging, offset)
			}
			return p.log, 0, nil
		}
	}
	if offset < at.Start || offset > at.End || (e.follows && p.unverifiable(&e.asked, at.Start)) {
		if e.follows {
			a.Start = at.Start // where to begin again
		}
		return nil, 0, kerr.OffsetOutOfRange
	}
	if racked && p.redirect(e, a, at) {
		return p.log, 0, nil
	}
	if f != nil && !e.recorded {
		e.recorded = true
		p.lead.fetched(p.manager.now(), f, brokerEpoch, e.asked.LogStartOffset, offset, at.End)
		p.advanceHighWatermark()
	}
	return p.log, p.roles.Load(), nil
}

// splitTruncation splits a follower's cut in two if this log starts in a gap that compaction left, whose epochs it does
// not know. What the follower has past the gap differs from this log. What it has within is cut only for want of
// proof, and is no loss.
func (p *partition) splitTruncation(cut *EpochEnd, followerEnd int64) {
	switch first, gapEnd := p.log.FirstEpoch(); {
	case cut.Epoch >= first || cut.End >= gapEnd:
	case followerEnd > gapEnd:
		cut.End = gapEnd
	default:
		cut.Epoch = unknownEpoch
	}
}

// unverifiable reports a follower whose log ends where the leader's starts, in an epoch that the leader has
// forgotten. It may hold records that were never committed, and would take their producers' resends for duplicates.
func (p *partition) unverifiable(asked *kmsg.FetchRequestTopicPartition, start int64) bool {
	epoch := asked.LastFetchedEpoch
	return asked.FetchOffset == start && epoch >= 0 && epoch != p.log.EpochAt(start) && epoch != p.log.EpochAt(start-1)
}

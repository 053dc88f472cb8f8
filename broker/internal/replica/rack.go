package replica

// Reading from a follower in the consumer's rack (KIP-392).
//
// A leader sends a consumer to a follower that is in sync and holds its offset. The follower serves up to its own high
// watermark, which is never past the leader's, and sends the consumer back whenever it cannot serve. While it has
// consumers, it tells the leader which watermark it knows, and the leader responds as soon as there is a higher one.
// Without them a watermark travels with the next records, and costs no round trip.

import (
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/log"
)

const (
	// noWatermarkWanted is the high watermark in the fetch of a follower that can wait for the next one.
	noWatermarkWanted = math.MaxInt64
	// consumerLinger spans the gaps between the requests of a consumer that has no session.
	consumerLinger = 10 * time.Second
)

// nearestFollower returns the most advanced follower in a rack that can serve an offset, or nil.
func (l *leadership) nearestFollower(rack string, offset int64) (nearest *progress) {
	for i := range l.followers {
		f := &l.followers[i]
		serves := f.rack == rack && f.inISR && !f.lagging && f.eligible() && f.start <= offset && offset <= f.end
		if serves && (nearest == nil || f.end > nearest.end) {
			nearest = f
		}
	}
	return nearest
}

// redirect sends a consumer to a follower, and reports whether it has. The lock is held, and this broker leads.
func (p *partition) redirect(e *entry, a *PartitionResult, at log.Offsets) bool {
	rack, s := e.session.request.rack, p.manager.state.Load()
	if rack == s.settings.rack || !s.image.ReadsFromFollowers(p.name.Topic) {
		return false
	}
	f := p.lead.nearestFollower(rack, e.asked.FetchOffset)
	if f == nil {
		return false
	}
	a.Start, a.LastStable, a.HighWatermark, a.Preferred = at.Start, at.LastStable, at.HighWatermark, new(f.id)
	return true
}

// servesConsumers reports whether this follower is fit to be read. One that is behind or cut off would keep its
// consumers waiting for records that the leader has. The lock is held.
func (p *partition) servesConsumers(now time.Time) bool {
	s := p.manager.state.Load()
	if !p.inISR || !s.image.ReadsFromFollowers(p.name.Topic) {
		return false
	}
	if now.Sub(p.roleSince) < s.settings.maxLag {
		return true
	}
	f := s.fetcherOf(p.leader)
	return f != nil && now.Sub(time.Unix(0, f.respondedAt.Load())) < s.settings.maxLag
}

// validateFollowerRead is validateFetch for a consumer on a follower, in the follower's own leader epoch.
// Each refusal names the leader as the replica to read from, since some clients otherwise stay. The lock is held.
func (p *partition) validateFollowerRead(e *entry, a *PartitionResult) error {
	now, at, offset := p.manager.now(), p.log.Offsets(), e.asked.FetchOffset
	var refusal error
	switch {
	case !p.servesConsumers(now):
		refusal = kerr.NotLeaderForPartition
	case offset > at.End && offset <= p.leaderWatermark:
		refusal = kerr.OffsetNotAvailable
	case offset < at.Start || offset > at.End:
		refusal = kerr.OffsetOutOfRange
		a.Start, a.LastStable, a.HighWatermark = at.Start, at.LastStable, at.HighWatermark
	case p.divergesBelowWatermark(&e.asked, at):
		refusal = kerr.NotLeaderForPartition // only the leader can say where
	default:
		e.subscribe(p)
		p.consumedAt = now
		p.needsTick.Store(true)
		return nil
	}
	p.sendBack(a)
	return refusal
}

func (p *partition) divergesBelowWatermark(asked *kmsg.FetchRequestTopicPartition, at log.Offsets) bool {
	if asked.LastFetchedEpoch < 0 || asked.FetchOffset > at.HighWatermark {
		return false
	}
	epoch, end := p.log.EndOfEpoch(asked.LastFetchedEpoch)
	return epoch < asked.LastFetchedEpoch || end < asked.FetchOffset
}

// sendBack names the leader to a consumer that this replica refuses. The lock is held.
func (p *partition) sendBack(a *PartitionResult) {
	if p.leader >= 0 && p.leader != p.manager.id {
		a.Preferred = new(p.leader)
	}
}

// tickConsumers wakes the consumers of a follower that can no longer serve them. The lock is held.
func (p *partition) tickConsumers(now time.Time) {
	consumed := p.state() == stateFollower && len(p.readers) > 0
	p.needsTick.Store(consumed)
	if consumed && !p.servesConsumers(now) {
		p.notify(false, true)
	}
}

// knownWatermark returns the high watermark for a follower's fetch.
func (p *partition) knownWatermark(now time.Time) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.readers) == 0 && now.Sub(p.consumedAt) > consumerLinger {
		return noWatermarkWanted
	}
	return p.leaderWatermark
}

// announceStart has a follower whose retention has moved its start tell the leader, even if the partition is idle.
// The leader would go on sending it consumers for records that only the leader still has. The lock is held.
func (p *partition) announceStart() {
	s := p.manager.state.Load()
	if f := s.fetcherOf(p.leader); f != nil && s.settings.rack != "" && s.image.ReadsFromFollowers(p.name.Topic) {
		f.Reset()
	}
}

func (s *state) fetcherOf(leader int32) *Fetcher {
	for _, f := range s.fetchers {
		if f.Leader == leader {
			return f
		}
	}
	return nil
}

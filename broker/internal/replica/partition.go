package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
)

// AnyEpoch stands for a caller that names no leader epoch.
const AnyEpoch = -1

// partition is this broker's replica of one partition. It joins a log to a role, and wakes whoever waits on it.
type partition struct {
	manager *Manager
	name    TopicPartition
	topicID [16]byte
	traffic *traffic

	// roles counts changes of role, so that a read made without the lock can tell that it is still good.
	roles atomic.Uint64
	// needsTick is clear while time alone can change nothing, so that a tick need not look further.
	needsTick atomic.Bool

	mu              sync.Mutex
	log             *log.Log // nil until it has been opened; set once
	openErr         error
	retired         bool
	leader          int32
	leaderEpoch     int32
	lead            *leadership // nil unless this broker leads
	requiredISR     int
	throttled       bool
	inISR           bool
	roleSince       time.Time
	consumedAt      time.Time    // on a follower, when a consumer last read
	leaderWatermark int64        // on a follower, the last that its leader sent
	resignation     *resignation // nil unless the disk has refused this replica as leader, and taken no write since
	badRead         *badRead     // nil unless a read has failed on this replica as leader, and has not worked since

	writes   []*Write // not yet completed
	mustSync int64    // the log's end after the last append that has to be synced, whatever the role then
	syncing  bool
	readers  []*entry
}

// replicaState is a state in the table of doc.go.
type replicaState int8

const (
	stateOffline replicaState = iota
	stateRecovered
	stateLeader
	stateFollower
	stateRetired
)

// state is derived, so that it cannot disagree with the fields. The lock is held.
func (p *partition) state() replicaState {
	switch {
	case p.retired:
		return stateRetired
	case p.log == nil:
		return stateOffline
	case p.leaderEpoch < 0:
		return stateRecovered
	case p.lead != nil:
		return stateLeader
	}
	return stateFollower
}

// role is what an image says about one replica.
type role struct {
	leader, leaderEpoch, partitionEpoch int32
	followers                           []followerInfo // the other replicas
	minISR, requiredISR                 int
	maxLag                              time.Duration
	inISR                               bool // this replica
	throttled                           bool // what this broker sends to replicas outside the ISR
	config                              log.Config
}

// applyRole takes on a role. The log must be open.
func (p *partition) applyRole(now time.Time, r *role) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.log.SetConfig(r.config)
	p.requiredISR, p.throttled, p.inISR = r.requiredISR, r.throttled, r.inISR
	leads := r.leader == p.manager.id
	if r.leader != p.leader || r.leaderEpoch != p.leaderEpoch {
		p.leader, p.leaderEpoch, p.roleSince = r.leader, r.leaderEpoch, now
		p.changeRole(leads)
	}
	at := p.log.Offsets()
	if at.End-at.Synced >= r.config.FlushMessages {
		p.mustSync = at.End
	}
	if !leads {
		return
	}
	if at.Synced < p.mustSync {
		p.requestSync(p.mustSync)
	}
	before := p.lead.isrSize()
	established := p.lead.partitionEpoch >= 0
	p.lead.minISR, p.lead.maxLag = r.minISR, r.maxLag
	p.lead.assign(now, r.partitionEpoch, r.followers)
	if established {
		p.manager.metrics.countISRChange(p.lead.isrSize() - before)
	}
	p.advanceHighWatermark()
}

func (p *partition) changeRole(leads bool) {
	p.roles.Add(1)
	p.leaderWatermark = 0
	if p.badRead != nil {
		p.badRead.starvesISR = false
	}
	if leads {
		// Writes from the previous epoch stay: this log was not cut in between, so they can still commit.
		p.lead = &leadership{epochStart: p.log.StartEpoch(p.leaderEpoch), partitionEpoch: -1}
	} else {
		p.lead = nil
		p.failWrites(kerr.NotLeaderForPartition)
	}
	p.notify(true, true)
}

// retire ends the replica's service for good, and returns its log if it has one.
func (p *partition) retire() *log.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired, p.leader = true, -1
	p.changeRole(false)
	return p.log
}

// checkLeader reports why this replica may not serve a caller that knows leaderEpoch. The lock is held.
func (p *partition) checkLeader(leaderEpoch int32) error {
	switch state := p.state(); {
	case p.openErr != nil:
		return p.openErr
	case state == stateRetired || state == stateOffline:
		return kerr.NotLeaderForPartition
	case leaderEpoch >= 0 && leaderEpoch < p.leaderEpoch:
		return kerr.FencedLeaderEpoch
	case leaderEpoch > p.leaderEpoch:
		return kerr.UnknownLeaderEpoch
	case state != stateLeader:
		return kerr.NotLeaderForPartition
	}
	return nil
}

// leaderLog returns the log if this replica may serve a caller that knows leaderEpoch.
func (p *partition) leaderLog(leaderEpoch int32) (*log.Log, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log, p.checkLeader(leaderEpoch)
}

// servingLog returns the log if the replica has a role, and otherwise nil.
func (p *partition) servingLog() *log.Log {
	p.mu.Lock()
	defer p.mu.Unlock()
	if state := p.state(); state != stateLeader && state != stateFollower {
		return nil
	}
	return p.log
}

// advanceHighWatermark moves the high watermark as far as it may go and completes the writes whose fate is known.
// The lock is held, and this broker leads.
func (p *partition) advanceHighWatermark() {
	p.needsTick.Store(true)
	at := p.log.Offsets()
	held := at.End
	if at.Synced < p.mustSync {
		held = at.Synced
	}
	watermark := p.lead.watermark(at.HighWatermark, held)
	if watermark > at.HighWatermark {
		p.log.SetHighWatermark(watermark)
		p.notify(false, true)
	}
	if len(p.writes) == 0 {
		return
	}
	short := p.lead.inSync() < p.requiredISR
	p.finishWrites(func(w *Write) (bool, error) {
		switch w.goal {
		case onLeader:
			return w.LastOffset < held, nil
		case committed:
			return w.LastOffset < watermark, nil
		case deleted:
			return w.LastOffset < p.lead.lowWatermark(at.Start), nil
		}
		if short {
			return true, kerr.NotEnoughReplicasAfterAppend
		}
		return w.LastOffset < watermark, nil
	})
}

// notify tells the fetch sessions that the partition has changed, and wakes those of followers or of consumers.
// A follower that has consumers is woken with both. One that is not woken learns of it with its next response.
// The lock is held.
func (p *partition) notify(followers, consumers bool) {
	for _, e := range p.readers {
		if wake := (followers && e.follows) || (consumers && (!e.follows || e.wantsWatermark)); wake || e.follows {
			e.session.touch(e, wake)
		}
	}
}

// tick does what time brings about on a leader, and returns a change of the ISR if one is due.
func (p *partition) tick(now time.Time, self meta.Member, absent func(id int32) bool) (change meta.ISRChange, due bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.state() != stateLeader {
		p.tickConsumers(now)
		return change, false
	}
	end := p.log.Offsets().End
	p.lead.updateLagging(now, end, absent)
	p.advanceHighWatermark()
	p.finishWrites(func(w *Write) (bool, error) { return now.After(w.deadline), kerr.RequestTimedOut })
	members, due := p.lead.propose(now, p.log.Offsets().HighWatermark)
	p.needsTick.Store(len(p.writes) > 0 || !p.lead.isIdle(end))
	if !due {
		return change, false
	}
	change = meta.ISRChange{Partition: p.id(), LeaderEpoch: p.leaderEpoch, PartitionEpoch: p.lead.partitionEpoch, ISR: []meta.Member{self}}
	for _, f := range members {
		change.ISR = append(change.ISR, meta.Member{ID: f.id, Epoch: f.brokerEpoch})
	}
	return change, true
}

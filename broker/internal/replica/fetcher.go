package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// fetchVersion has topic IDs, the diverging epoch, and the follower's broker epoch and high watermark.
	fetchVersion = 18

	// A leader that refuses a partition has usually not yet heard of its election, so the first retry is quick.
	firstRetry    = 5 * time.Millisecond
	longestRetry  = time.Second
	throttleRetry = 100 * time.Millisecond
)

// Fetcher decides what this broker asks of one leader, and applies the responses. It has no socket: one goroutine
// calls Request, sends it, and calls Handle with the response or Reset without one.
type Fetcher struct {
	// Leader is the broker to ask.
	Leader int32

	manager     *Manager
	changed     chan struct{}
	respondedAt atomic.Int64 // in Unix nanoseconds

	mu          sync.Mutex
	assigned    []following
	brokerEpoch int64
	stale       bool // the session no longer matches assigned

	sessionID, sessionEpoch int32
	slots                   map[slotKey]*slot
	due                     []*slot // to be named in a request, or taken out of the session
	inSession               int
}

// following is a partition and the leader epoch under which it is copied.
type following struct {
	partition   *partition
	leaderEpoch int32
	limited     bool // subject to the replication throttle
}

type slotKey struct {
	topicID   [16]byte
	partition int32
}

type slot struct {
	following
	due, inSession bool
	backoff        time.Duration
	retryAt        time.Time
}

// Changed signals that the partitions have changed, so a request that is waiting at the leader is out of date.
func (f *Fetcher) Changed() <-chan struct{} { return f.changed }

func (f *Fetcher) assign(brokerEpoch int64, partitions []following) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if brokerEpoch == f.brokerEpoch && slices.Equal(partitions, f.assigned) {
		return
	}
	f.assigned, f.brokerEpoch, f.stale = partitions, brokerEpoch, true
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// Reset makes the next request begin a new session.
func (f *Fetcher) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stale = true
}

func (f *Fetcher) renewIfStale() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.stale {
		return
	}
	select {
	case <-f.changed:
	default:
	}
	f.stale, f.sessionID, f.sessionEpoch, f.inSession, f.due = false, 0, openingEpoch, 0, nil
	f.slots = make(map[slotKey]*slot, len(f.assigned))
	for _, a := range f.assigned {
		s := &slot{following: a, retryAt: a.partition.fetchDelayedUntil()}
		f.slots[slotKey{a.partition.topicID, a.partition.name.Partition}] = s
		f.schedule(s)
	}
}

func (f *Fetcher) schedule(s *slot) {
	if !s.due {
		s.due = true
		f.due = append(f.due, s)
	}
}

func (f *Fetcher) retry(now time.Time, s *slot) {
	s.backoff = min(max(2*s.backoff, firstRetry), longestRetry)
	s.retryAt = now.Add(s.backoff)
	f.schedule(s)
}

// Request returns the next request, or nil and how long to wait for Changed before calling again.
func (f *Fetcher) Request() (*kmsg.FetchRequest, time.Duration) {
	f.renewIfStale()
	m := f.manager
	f.syncDue()
	now, settings := m.now(), m.settings()
	req := kmsg.NewPtrFetchRequest()
	wait := settings.fetchWait
	f.due = slices.DeleteFunc(f.due, func(s *slot) bool {
		if s.limited && !s.retryAt.After(now) && m.followerThrottle.InDebt(now) {
			s.retryAt = now.Add(throttleRetry)
		}
		if s.retryAt.After(now) {
			wait = min(wait, s.retryAt.Sub(now))
			f.forget(req, s)
			return false
		}
		f.addToRequest(now, req, s, settings)
		s.due = false
		return true
	})
	if f.inSession == 0 {
		f.sessionID, f.sessionEpoch = 0, openingEpoch
		return nil, wait
	}
	req.Version, req.SessionID, req.SessionEpoch = fetchVersion, f.sessionID, f.sessionEpoch
	req.ReplicaState.ID, req.ReplicaState.Epoch = m.id, settings.brokerEpoch
	req.MinBytes, req.MaxBytes = 1, settings.replicaResponseBytes
	req.MaxWaitMillis = int32((wait + time.Millisecond - 1).Milliseconds())
	return req, 0
}

// syncDue syncs the logs whose topic asks for it, because the next request vouches for all that they hold.
func (f *Fetcher) syncDue() {
	var unsynced []*slot
	for _, s := range f.due {
		if s.partition.needsSync() {
			unsynced = append(unsynced, s)
		}
	}
	if len(unsynced) == 0 {
		return
	}
	failed := make([]bool, len(unsynced))
	f.manager.each(len(unsynced), func(i int) { failed[i] = !unsynced[i].partition.syncCopy() })
	for i, s := range unsynced {
		if failed[i] {
			s.retryAt = f.manager.now().Add(longestRetry)
		}
	}
}

func (f *Fetcher) addToRequest(now time.Time, req *kmsg.FetchRequest, s *slot, settings *settings) {
	if !s.inSession {
		s.inSession = true
		f.inSession++
	}
	p := s.partition
	if n := len(req.Topics); n == 0 || req.Topics[n-1].TopicID != p.topicID {
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: p.topicID})
	}
	asked := p.position()
	asked.CurrentLeaderEpoch, asked.PartitionMaxBytes = s.leaderEpoch, settings.replicaPartitionBytes
	if settings.rack != "" {
		asked.HighWatermark = p.knownWatermark(now)
	}
	topic := &req.Topics[len(req.Topics)-1]
	topic.Partitions = append(topic.Partitions, asked)
}

func (f *Fetcher) forget(req *kmsg.FetchRequest, s *slot) {
	if !s.inSession {
		return
	}
	s.inSession = false
	f.inSession--
	req.ForgottenTopics = append(req.ForgottenTopics, kmsg.FetchRequestForgottenTopic{
		TopicID: s.partition.topicID, Partitions: []int32{s.partition.name.Partition},
	})
}

// Handle applies the response to the last request. It keeps none of its bytes.
func (f *Fetcher) Handle(resp *kmsg.FetchResponse) error {
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		f.Reset()
		return err
	}
	f.sessionID, f.sessionEpoch = resp.SessionID, nextSessionEpoch(f.sessionEpoch)
	m := f.manager
	now := m.now()
	f.respondedAt.Store(now.UnixNano())
	for i := range resp.Topics {
		topic := &resp.Topics[i]
		for j := range topic.Partitions {
			response := &topic.Partitions[j]
			s := f.slots[slotKey{topic.TopicID, response.Partition}]
			if s == nil {
				continue
			}
			m.metrics.replicatedIn.Add(float64(len(response.RecordBatches)))
			if s.limited {
				m.followerThrottle.Take(int64(len(response.RecordBatches)), m.now())
			}
			moved, err := s.partition.applyFetchResponse(now, s.leaderEpoch, response)
			if err != nil {
				f.retry(now, s)
				if s.backoff == longestRetry {
					m.noisy.Warn("cannot copy a partition from its leader", "partition", s.partition.name, "leader", f.Leader, "error", err)
				}
				continue
			}
			s.backoff = 0
			if moved {
				f.schedule(s)
			}
		}
	}
	return nil
}

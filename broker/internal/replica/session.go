package replica

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

const (
	// maxSessionPartitions bounds what one connection can make the broker remember.
	maxSessionPartitions = 100_000

	// The session epochs of a request that names all its partitions.
	openingEpoch     = 0
	sessionlessEpoch = -1
)

// Session serves the Fetch requests of one connection. Partitions tell it when they change, so a request costs
// as much as has happened, however many idle partitions it covers. It outlives a request only if the client
// asks for an incremental session. One goroutine calls its methods: Begin, then Collect until it gives a FetchResult.
type Session struct {
	manager  *Manager
	follower int32 // -1 for a consumer
	wake     chan struct{}

	id, epoch int32 // id is 0 while there is no incremental session
	entries   map[entryKey]*entry
	work      []*entry // to be read for the next response
	request   fetchParameters
	counted   bool

	mu      sync.Mutex // taken under a partition's lock
	touched []*entry
}

type fetchParameters struct {
	version            int16
	full               bool
	minBytes, maxBytes int
	readCommitted      bool
	skipEmpty          bool
	brokerEpoch        int64
	rack               string // a consumer's, if it names one
	mayRead            func(topic string) bool
}

// entryKey names a partition as the client does: by topic name or by topic ID.
type entryKey struct {
	TopicPartition
	topicID [16]byte
}

// entry is one partition of a session.
type entry struct {
	session *Session
	key     entryKey
	follows bool
	queued  atomic.Bool // in session.touched

	asked    kmsg.FetchRequestTopicPartition
	recorded bool // the leader has recorded the follower's position
	inWork   bool
	dropped  bool
	sent     visibleOffsets

	partition      *partition // where it is subscribed, if anywhere
	readerIndex    int        // in partition.readers, under its lock
	wantsWatermark bool       // as asked says, under the same lock
}

type visibleOffsets struct{ start, lastStable, highWatermark int64 }

// NewSession returns a session for a connection that is known to come from a follower, or with -1 for a consumer's.
func (m *Manager) NewSession(follower int32) *Session {
	return &Session{manager: m, follower: follower, wake: make(chan struct{}, 1), entries: map[entryKey]*entry{}}
}

// Wake signals that Collect may have more to give.
func (s *Session) Wake() <-chan struct{} { return s.wake }

// Close ends the session.
func (s *Session) Close() {
	s.clear()
	if s.counted {
		s.counted = false
		s.manager.followerConnections.recordActivity(s.manager.now(), s.follower, -1)
	}
}

func (s *Session) clear() {
	for _, e := range s.entries {
		e.drop()
	}
	clear(s.entries)
	clear(s.work)
	s.id, s.work = 0, s.work[:0]
}

// Begin takes in a request. An error is the whole response. mayRead is asked before each read of a topic.
func (s *Session) Begin(req *kmsg.FetchRequest, mayRead func(topic string) bool) error {
	full := req.Version < 7 || req.SessionEpoch == openingEpoch || req.SessionEpoch == sessionlessEpoch
	switch {
	case full:
		s.clear()
		if req.Version >= 7 && req.SessionEpoch == openingEpoch {
			s.id, s.epoch = s.manager.nextSessionID(), 1
		}
	case s.id == 0 || req.SessionID != s.id:
		return kerr.FetchSessionIDNotFound
	case req.SessionEpoch != s.epoch:
		return kerr.InvalidFetchSessionEpoch
	case usesTopicIDs(req.Version) != usesTopicIDs(s.request.version):
		return kerr.FetchSessionTopicIDError
	default:
		s.epoch = nextSessionEpoch(s.epoch)
	}
	s.request = fetchParameters{
		version: req.Version, full: full, readCommitted: req.IsolationLevel == 1, brokerEpoch: req.ReplicaState.Epoch,
		minBytes: int(req.MinBytes), maxBytes: min(int(req.MaxBytes), maxFetchBytes), mayRead: mayRead,
		skipEmpty: wire.MisreadsEmptyBatches(req),
	}
	if s.follower < 0 {
		s.request.rack = req.Rack
	}
	s.recordFollowerFetch()
	for i := range req.Topics {
		topic := &req.Topics[i]
		for j := range topic.Partitions {
			s.addPartition(entryKey{TopicPartition{topic.Topic, topic.Partitions[j].Partition}, topic.TopicID}, &topic.Partitions[j])
			if len(s.entries) > maxSessionPartitions {
				s.clear()
				return kerr.InvalidRequest
			}
		}
	}
	for _, topic := range req.ForgottenTopics {
		for _, index := range topic.Partitions {
			key := entryKey{TopicPartition{topic.Topic, index}, topic.TopicID}
			if e := s.entries[key]; e != nil {
				e.drop()
				delete(s.entries, key)
			}
		}
	}
	return nil
}

func usesTopicIDs(version int16) bool { return version >= 13 }

func nextSessionEpoch(epoch int32) int32 { return epoch%math.MaxInt32 + 1 }

func (m *Manager) nextSessionID() int32 { return int32(m.sessions.Add(1)%math.MaxInt32) + 1 }

func (s *Session) recordFollowerFetch() {
	if s.follower < 0 {
		return
	}
	opened := 0
	if !s.counted {
		s.counted, opened = true, 1
	}
	s.manager.followerConnections.recordActivity(s.manager.now(), s.follower, opened)
}

func (s *Session) addPartition(key entryKey, asked *kmsg.FetchRequestTopicPartition) {
	e := s.entries[key]
	if e == nil {
		e = &entry{session: s, key: key, follows: s.follower >= 0, sent: visibleOffsets{-1, -1, -1}}
		s.entries[key] = e
	}
	e.asked, e.recorded = *asked, false
	e.asked.UnknownTags = kmsg.Tags{} // they point into the request's frame
	s.schedule(e)
}

func (s *Session) schedule(e *entry) {
	if !e.inWork && !e.dropped {
		e.inWork = true
		s.work = append(s.work, e)
	}
}

// touch is called by a partition that has changed.
func (s *Session) touch(e *entry, wake bool) {
	if e.queued.CompareAndSwap(false, true) {
		s.mu.Lock()
		s.touched = append(s.touched, e)
		s.mu.Unlock()
	}
	if wake {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// scheduleTouched uses up the wake signal first, so that a change after it is signalled again.
func (s *Session) scheduleTouched() {
	select {
	case <-s.wake:
	default:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.touched {
		e.queued.Store(false)
		s.schedule(e)
	}
	clear(s.touched)
	s.touched = s.touched[:0]
}

// subscribe has p report its changes. The lock of p is held.
func (e *entry) subscribe(p *partition) {
	if e.partition == nil {
		e.partition, e.readerIndex = p, len(p.readers)
		p.readers = append(p.readers, e)
	}
}

func (e *entry) unsubscribe() {
	p := e.partition
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	last := len(p.readers) - 1
	moved := p.readers[last]
	p.readers[e.readerIndex], moved.readerIndex = moved, e.readerIndex
	p.readers[last] = nil
	p.readers, e.partition = p.readers[:last], nil
}

func (e *entry) drop() {
	e.dropped = true
	e.unsubscribe()
}

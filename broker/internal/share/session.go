package share

import (
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/meta"
)

const (
	// The session epochs with a meaning of their own.
	openingEpoch, closingEpoch = 0, -1
	// maxSessionPartitions bounds what one member can make the broker remember.
	maxSessionPartitions = 100_000
)

// Connection stands for a client's connection, whose end closes the sessions that were opened on it. The zero value is ready.
type Connection struct {
	sessions map[*session]struct{} // under Manager.mu
}

type sessionKey struct{ group, member string }

// session is a member's share session with this broker. Its requests may come on any connection, so that an
// acknowledgement can pass a fetch that waits.
type session struct {
	sessionKey
	manager    *Manager
	connection *Connection
	wake       chan struct{}

	mu      sync.Mutex
	epoch   int32 // that of the next request
	closing bool  // it acquires nothing more
	closed  bool  // and has let go of its locks and partitions
	entries []*entry
	byID    map[meta.PartitionID]*entry
	// turn is the entry that the next fetch reads first, so that no partition starves.
	turn int
}

// entry is one partition of a session.
type entry struct {
	id        meta.PartitionID
	partition *partition // nil unless the session watches it
}

func (s *session) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// open starts a member's session, in place of any that it has.
func (m *Manager) open(key sessionKey, connection *Connection) (*session, *meta.Error) {
	m.mu.Lock()
	old, open := m.sessions[key], len(m.sessions)
	if old == nil && open >= int(m.options.Image().Config.ShareMaxSessions) {
		m.mu.Unlock()
		return nil, meta.Errorf(kerr.ShareSessionLimitReached, "the broker has %d share sessions, which is group.share.max.share.sessions", open)
	}
	s := &session{sessionKey: key, manager: m, connection: connection, wake: make(chan struct{}, 1), epoch: 1, byID: map[meta.PartitionID]*entry{}}
	m.sessions[key] = s
	if connection.sessions == nil {
		connection.sessions = map[*session]struct{}{}
	}
	connection.sessions[s] = struct{}{}
	m.mu.Unlock()
	if old != nil {
		// On another connection, the client has given up the old one, though this broker may not have noticed yet.
		m.close(old, old.connection != connection)
	}
	return s, nil
}

// resume returns the session that a request continues.
func (m *Manager) resume(key sessionKey, epoch int32) (*session, *meta.Error) {
	m.mu.Lock()
	s := m.sessions[key]
	m.mu.Unlock()
	if s == nil {
		return nil, meta.Errorf(kerr.ShareSessionNotFound, "the member has no share session on this broker")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch epoch {
	case closingEpoch:
		s.closing = true // or a fetch that waits would take what this request releases
	case s.epoch:
		s.epoch = s.epoch%math.MaxInt32 + 1
	default:
		return nil, meta.Errorf(kerr.InvalidShareSessionEpoch, "the share session's epoch is %d, not %d", s.epoch, epoch)
	}
	return s, nil
}

// close ends a session, and with release the member's locks too.
func (m *Manager) close(s *session, release bool) {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return
	}
	s.closing, s.closed = true, true
	var partitions []*partition
	if release {
		partitions = m.partitionsOf(s.group) // it may hold records of partitions that it has forgotten
	}
	config := windowConfig(m.settings(s.group))
	for _, p := range partitions {
		p.releaseAll(s.member, config)
	}
	entries := s.entries
	s.entries, s.byID = nil, nil
	s.signal()
	m.mu.Lock()
	delete(s.connection.sessions, s)
	if m.sessions[s.sessionKey] == s {
		delete(m.sessions, s.sessionKey)
	}
	m.mu.Unlock()
	s.mu.Unlock()

	// The session watches until the save has ended, so that no successor claims a partition before that.
	m.saveAndDrop(s.group, partitions)
	for _, e := range entries {
		s.unwatch(e)
	}
}

// Disconnect closes the sessions that were opened on a connection, and releases their records.
func (m *Manager) Disconnect(connection *Connection) {
	for {
		var s *session
		m.mu.Lock()
		for s = range connection.sessions {
			delete(connection.sessions, s)
			break
		}
		m.mu.Unlock()
		if s == nil {
			return
		}
		m.close(s, true)
	}
}

// update adds and forgets partitions.
func (s *session) update(added []Partition, forgotten []meta.PartitionID) *meta.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	for _, p := range added {
		if s.byID[p.ID] != nil {
			continue
		}
		if len(s.entries) == maxSessionPartitions {
			return meta.Errorf(kerr.InvalidRequest, "a share session may have %d partitions", maxSessionPartitions)
		}
		e := &entry{id: p.ID}
		s.entries, s.byID[p.ID] = append(s.entries, e), e
	}
	for _, id := range forgotten {
		if e := s.byID[id]; e != nil {
			s.unwatch(e)
			delete(s.byID, id)
		}
	}
	if len(s.byID) < len(s.entries) {
		s.entries = slices.DeleteFunc(s.entries, func(e *entry) bool { return s.byID[e.id] == nil })
	}
	return nil
}

// resolve returns an entry's share-partition under the present leader epoch. The lock is held.
func (s *session) resolve(e *entry, mayRead func(topic string) bool) (*partition, error) {
	if e.partition != nil && e.partition.reader.Err() != nil {
		s.unwatch(e)
	}
	err := s.manager.authorize(e.id, mayRead)
	if err == nil && e.partition == nil {
		e.partition, err = s.manager.watch(s, e.id)
	}
	return e.partition, err
}

func (s *session) unwatch(e *entry) {
	if e.partition != nil {
		s.manager.unwatch(s, e.partition)
		e.partition = nil
	}
}

func (m *Manager) authorize(id meta.PartitionID, mayRead func(topic string) bool) error {
	topic, err := m.options.Replicas.TopicName(id.Topic)
	if err == nil && !mayRead(topic) {
		return kerr.TopicAuthorizationFailed
	}
	return err
}

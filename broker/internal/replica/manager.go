package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/vfs"
	"github.com/weirmq/weir/internal/logx"
	"github.com/weirmq/weir/internal/ratelimit"
)

// diskWorkers is how many logs are opened, synced or closed at once. Their time goes into waiting for the disk.
const diskWorkers = 16

// TopicPartition names a partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) String() string { return tp.Topic + "-" + strconv.Itoa(int(tp.Partition)) }

var (
	noTopicID   [16]byte
	segmentName = regexp.MustCompile(`^\d{20}\.log$`)
)

// Options configure a Manager.
type Options struct {
	ID      int32
	FS      vfs.FS
	Dir     string
	Logger  *slog.Logger
	Metrics prometheus.Registerer // may be nil

	// Writers, which may be nil, bounds the files that logs keep open.
	Writers *log.Writers
	// Newest, which may be nil, returns the newest image that this broker has received.
	Newest func() *meta.Image
	// Now defaults to the system's clock.
	Now func() time.Time
	// Spawn runs a job later, never before it returns. If it is set, the Manager starts no goroutines.
	Spawn func(job func())
}

// Manager holds every replica on this broker. It is safe for concurrent use.
type Manager struct {
	id         int32
	fs         vfs.FS
	writers    *log.Writers
	dir        string
	log, noisy *slog.Logger // noisy is rate-limited
	metrics    *metrics
	newest     func() *meta.Image
	now        func() time.Time
	spawn      func(func())
	sequential bool
	jobs       sync.WaitGroup

	clean               bool
	failed              chan error
	state               atomic.Pointer[state]
	sessions            atomic.Uint32
	followerConnections followerConnections
	removed             removedFolders
	// resigning is set while a partition may have a resignation to propose.
	resigning atomic.Bool
	retainAt  time.Time // the next check of retention; Maintain owns it

	// The throttles limit the bytes a second of replicas that are catching up.
	leaderThrottle, followerThrottle ratelimit.Bucket

	// applyMu orders all that changes state. It is taken before a partition's lock.
	applyMu        sync.Mutex
	applying       atomic.Pointer[chan struct{}] // closed when the running Apply ends
	observers      map[string]Observer
	observedEpochs map[*partition]int32 // the leader epochs that observers were told of
	incomplete     atomic.Bool          // a log could not be made
}

// state is what the last image made of this broker. It never changes.
type state struct {
	image      *meta.Image // nil until the first is applied
	settings   settings
	partitions []*partition // by topic and number
	byName     map[TopicPartition]*partition
	traffic    map[[16]byte]*traffic
	fetchers   []*Fetcher
	superseded chan struct{}
}

func newState() *state {
	return &state{byName: map[TopicPartition]*partition{}, traffic: map[[16]byte]*traffic{}, superseded: make(chan struct{})}
}

// Open recovers the logs in a folder. None of them serves before the first Apply.
func Open(o Options) (*Manager, error) {
	m := &Manager{
		id: o.ID, fs: o.FS, writers: o.Writers, dir: o.Dir, log: o.Logger, noisy: logx.Limited(o.Logger),
		newest: o.Newest, now: o.Now, spawn: o.Spawn, sequential: o.Spawn != nil,
		failed: make(chan error, 1), observers: map[string]Observer{}, observedEpochs: map[*partition]int32{},
	}
	if m.now == nil {
		m.now = time.Now
	}
	if m.spawn == nil {
		m.spawn = m.jobs.Go
	}
	found, err := log.List(m.fs, m.dir)
	if err != nil {
		return nil, err
	}
	s := newState()
	for _, f := range found {
		if f.TopicID != noTopicID || m.holdsRecords(f.Dir) {
			s.add(m.newPartition(s, TopicPartition{f.Topic, f.Partition}, f.TopicID))
		}
	}
	m.state.Store(s)
	m.metrics = newMetrics(o.Metrics, m)
	if err := m.recoverLogs(s.partitions); err != nil {
		_ = m.closeLogs()
		return nil, err
	}
	return m, nil
}

// holdsRecords tells a log that has lost its topic ID, which must not go unnoticed, from somebody else's folder
// with a name like a partition's, which must not be removed as a stray.
func (m *Manager) holdsRecords(dir string) bool {
	files, _ := m.fs.List(dir) // a folder that cannot be read is left alone
	return slices.ContainsFunc(files, func(f vfs.Entry) bool { return f.Size > 0 && segmentName.MatchString(f.Name) })
}

func (m *Manager) recoverLogs(partitions []*partition) (err error) {
	m.clean, err = log.TakeCleanMark(m.fs, m.dir)
	if err != nil {
		return err
	}
	m.each(len(partitions), func(i int) { m.open(partitions[i], log.DefaultConfig()) })
	for _, p := range partitions {
		if p.openErr != nil {
			return fmt.Errorf("cannot open the log of %s: %w", p.name, p.openErr)
		}
		m.clean = m.clean && !p.log.LostTail()
	}
	return nil
}

// Clean reports whether the logs were found as an orderly Close left them.
func (m *Manager) Clean() bool { return m.clean }

// Failed delivers the error of a log that can no longer be trusted. The broker must then stop.
func (m *Manager) Failed() <-chan error { return m.failed }

// Close makes every log durable and closes it. Nothing else may be running on the Manager.
func (m *Manager) Close() error {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	if err := m.closeLogs(); err != nil {
		return err
	}
	// A start that never reached the controller must not turn an unclean stop into a clean one.
	if !m.clean && m.state.Load().image == nil {
		return nil
	}
	return log.WriteCleanMark(m.fs, m.dir)
}

func (m *Manager) closeLogs() error {
	partitions := m.state.Load().partitions
	logs, errs := make([]*log.Log, len(partitions)), make([]error, len(partitions))
	for i, p := range partitions {
		logs[i] = p.retire()
	}
	m.jobs.Wait()
	m.each(len(logs), func(i int) {
		if logs[i] != nil {
			errs[i] = logs[i].Close()
		}
	})
	return errors.Join(errs...)
}

// each runs n jobs that wait for the disk.
func (m *Manager) each(n int, job func(i int)) {
	var taken atomic.Int64
	work := func() {
		for i := int(taken.Add(1)); i <= n; i = int(taken.Add(1)) {
			job(i - 1)
		}
	}
	var others sync.WaitGroup
	if !m.sequential {
		for range min(n, diskWorkers) - 1 {
			others.Go(work)
		}
	}
	work()
	others.Wait()
}

// storageFailed reports an error of a log if the disk caused it.
func (m *Manager) storageFailed(p *partition, l *log.Log, err error) {
	if Code(err) != kerr.KafkaStorageError.Code {
		return
	}
	m.metrics.storageErrors.Inc()
	m.noisy.Error("the disk failed a log", "partition", p.name, "error", err)
	if fatal := l.Err(); fatal != nil {
		select {
		case m.failed <- fmt.Errorf("the log of %s has failed: %w", p.name, fatal):
		default:
		}
	}
}

func (m *Manager) settings() *settings { return &m.state.Load().settings }

// TopicName returns the name of the topic with an ID.
func (m *Manager) TopicName(id [16]byte) (string, error) {
	if image := m.state.Load().image; image != nil {
		if topic := image.TopicByID(id); topic != nil {
			return topic.Name, nil
		}
	}
	return "", kerr.UnknownTopicID
}

// find returns a local replica. Unless topicID is zero, its topic must have that ID.
func (m *Manager) find(tp TopicPartition, topicID [16]byte) (*partition, error) {
	s := m.state.Load()
	if s.image == nil {
		return nil, kerr.NotLeaderForPartition
	}
	switch p := s.byName[tp]; {
	case p != nil && (topicID == noTopicID || topicID == p.topicID):
		return p, nil
	case p != nil:
		return nil, kerr.UnknownTopicID
	case s.image.Topics[tp.Topic].Partition(tp.Partition) != nil:
		return nil, kerr.NotLeaderForPartition
	}
	return nil, kerr.UnknownTopicOrPartition
}

// Image returns the image that the replicas go by.
func (m *Manager) Image() *meta.Image { return m.state.Load().image }

// Applying returns nil unless an image is being applied, and otherwise a channel that is closed when it has been.
func (m *Manager) Applying() <-chan struct{} {
	if done := m.applying.Load(); done != nil {
		return *done
	}
	return nil
}

// LogEnds tells the controller how far replicas reach, so that it can choose among those that may have lost a tail.
func (m *Manager) LogEnds(ids []meta.PartitionID) []meta.LogEnd {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	byID := map[meta.PartitionID]*partition{}
	for _, p := range m.state.Load().partitions {
		byID[p.id()] = p
	}
	ends := make([]meta.LogEnd, len(ids))
	for i, id := range ids {
		ends[i].Epoch = -1
		if p := byID[id]; p != nil && p.log != nil {
			at := p.log.Offsets()
			ends[i].End, ends[i].HighWatermark = at.End, at.HighWatermark
			ends[i].Unreadable = p.unreadable()
			if at.End > 0 {
				ends[i].Epoch = p.log.EpochAt(max(at.Start, at.End-1))
			}
		}
	}
	return ends
}

func (p *partition) id() meta.PartitionID {
	return meta.PartitionID{Topic: p.topicID, Index: p.name.Partition}
}

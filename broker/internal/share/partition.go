package share

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/broker/internal/log"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/broker/internal/replica"
	"github.com/weirmq/weir/broker/internal/share/inflight"
	"github.com/weirmq/weir/internal/kafka/wire"
)

// partition is a share-partition during one leader epoch.
//
//	state     window  the partition                         next
//	unloaded  nil     waits for a fetch to load it          loading
//	loading   nil     is being claimed by one fetch         serving, or unloaded if that fails
//	serving   set     hands out records, and saves changes  unloaded, if the coordinator knows another owner
type partition struct {
	manager *Manager
	group   string
	id      meta.PartitionID
	reader  *replica.Reader

	mu      sync.Mutex
	loading bool
	window  *inflight.Window
	owner   string
	// sequence is that of the last snapshot. unsaved is set if no write that may succeed has the present state.
	sequence int64
	unsaved  bool
	// watchers has the sessions to wake, each with what ends its watch on the log.
	watchers map[*session]func()
	timer    *time.Timer
	alarm    time.Time // when timer fires; zero if it is not set
}

// snapshot is a partition's state on its way to the coordinator.
type snapshot struct {
	partition *partition
	stored    *inflight.Stored
	// err is the outcome of the write.
	err *kerr.Error
}

// addWatcher also has the next fetch save the state. That tells whether an operator has reset it meanwhile.
func (p *partition) addWatcher(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers[s] = p.reader.Watch(s.wake)
	p.unsaved = true
}

func (p *partition) removeWatcher(s *session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers[s]()
	delete(p.watchers, s)
}

func (p *partition) inUse() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.watchers) > 0 || p.window != nil && p.window.Locked()
}

// beginLoad reports whether the caller is to claim the partition, and then to call finishLoad.
func (p *partition) beginLoad() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	begin := p.window == nil && !p.loading
	p.loading = p.loading || begin
	return begin
}

// finishLoad takes the claimed state, or nil if the claim failed.
func (p *partition) finishLoad(stored *inflight.Stored, settings meta.GroupConfig) (err error) {
	var window *inflight.Window
	if stored != nil {
		window, err = p.restore(stored.State, settings)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.loading = false
	if window != nil {
		p.window, p.owner, p.sequence, p.unsaved = window, stored.Owner, 0, true
		p.wakeWatchers()
	}
	return err
}

func (p *partition) restore(state inflight.State, settings meta.GroupConfig) (*inflight.Window, error) {
	starts, err := p.reader.Epochs()
	if err != nil {
		return nil, err
	}
	epochs := make([]inflight.Epoch, len(starts))
	for i, start := range starts {
		epochs[i] = inflight.Epoch{Number: start.Epoch, First: start.First, End: math.MaxInt64}
		if i > 0 {
			epochs[i-1].End = start.First
		}
	}
	if len(state.Epochs) == 0 {
		state.Start, err = p.firstStart(state.Start, settings)
		if err != nil {
			return nil, err
		}
	}
	window, diverged := inflight.Restore(state, epochs)
	if diverged != inflight.Unset {
		p.manager.log.Warn("a share group goes back to where its partition lost records", "group", p.group, "partition", p.reader.Name, "offset", diverged)
	}
	return window, nil
}

// firstStart returns where to begin a partition that no leader has served since it was made or reset.
func (p *partition) firstStart(given int64, settings meta.GroupConfig) (int64, error) {
	if given != inflight.Unset {
		at, err := p.reader.Offsets()
		return min(max(given, at.Start), at.End), err
	}
	list := func(timestamp int64) (int64, error) {
		found, err := p.manager.options.Replicas.ListOffset(p.reader.Name, p.reader.LeaderEpoch, timestamp, settings.ShareReadsCommitted())
		return found.Offset, err
	}
	reset := settings.ShareOffsetReset
	if reset == meta.ResetEarliest {
		return list(replica.Earliest)
	}
	// The end is read first, so that a record which arrives during the search is not passed.
	latest, err := list(replica.Latest)
	age, byDuration := reset.Duration()
	if err != nil || !byDuration {
		return latest, err
	}
	offset, err := list(max(0, time.Now().Add(-age).UnixMilli()))
	if offset < 0 {
		return latest, err
	}
	return offset, err
}

// acknowledge applies a member's acknowledgements. They count once a later snapshot is saved under the same owner.
func (p *partition) acknowledge(member string, acks []inflight.Acknowledgement, config inflight.Config) (owner string, err *meta.Error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window == nil {
		return "", errNoLocks
	}
	now := time.Now()
	p.window.Expire(now, config)
	err = p.window.Acknowledge(now, config, member, acks)
	p.changed(config)
	p.setTimer()
	return p.owner, err
}

var errNoLocks = meta.Errorf(kerr.InvalidRecordState, "no record is acquired: the locks have timed out, or were an earlier leader's")

func (p *partition) releaseAll(member string, config inflight.Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window != nil && p.window.ReleaseAll(member, config) {
		p.changed(config)
	}
}

// delivery is what one partition gives to one fetch.
type delivery struct {
	owner   string
	records log.Region
	inflight.Acquisition
}

// readLimits say how much of the log a fetch may read.
type readLimits struct {
	maxBytes   int
	atLeastOne bool
	isolation  log.Isolation
}

// reserve sets records aside for a fetch. again is set if it found none, but came further in the log.
func (p *partition) reserve(request inflight.Request, limits readLimits, config inflight.Config) (got delivery, again bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	from, read, err := p.readNext(limits, config)
	if err != nil || read.Region.Len() == 0 {
		return delivery{}, false, err
	}
	batches := inflight.Read{From: from, Headers: func(visit func(wire.Batch) bool) { err = read.Region.EachHeader(visit) }}
	for _, aborted := range read.Aborted {
		batches.Aborted = append(batches.Aborted, inflight.Aborted(aborted))
	}
	got = delivery{owner: p.owner, Acquisition: p.window.Reserve(config, request, batches)}
	p.unsaved = true
	err = cmp.Or(p.reader.Err(), err)
	if err != nil || got.Records == 0 {
		p.window.TakeBack(got.Ranges)
		read.Region.Release()
		return delivery{}, err == nil, err
	}
	got.records = read.Region.Slice(got.From, got.To)
	return got, false, nil
}

// availableBytes tells about how much reserve would find.
func (p *partition) availableBytes(limits readLimits, config inflight.Config) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, read, err := p.readNext(limits, config)
	defer read.Region.Release()
	if err != nil || read.More {
		return math.MaxInt32 // not worth waiting on
	}
	return read.Region.Len()
}

// readNext finds the batches from the first available record on, if there is one. The lock is held.
func (p *partition) readNext(limits readLimits, config inflight.Config) (from int64, read log.ReadResult, err error) {
	for p.window != nil {
		at, err := p.reader.Offsets()
		if err != nil {
			return 0, read, err
		}
		from, ok := p.window.Next(config)
		switch {
		case !ok || from >= at.HighWatermark:
			return from, read, nil
		case from < at.Start:
			p.window.FollowLogStart(at.Start)
			p.changed(config)
			continue
		}
		found, err := p.reader.Read(log.ReadRequest{Offset: from, MaxBytes: limits.maxBytes, AtLeastOne: limits.atLeastOne, Isolation: limits.isolation})
		if !errors.Is(err, kerr.OffsetOutOfRange) || from >= found.Offsets.Start {
			return from, found, err
		}
	}
	return 0, read, nil
}

// deliver starts the locks of reserved records. It reports false if the partition was fenced meanwhile.
func (p *partition) deliver(member string, d delivery, config inflight.Config) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window == nil || p.owner != d.owner {
		return false
	}
	p.window.Deliver(time.Now(), config, member, d.Ranges)
	p.setTimer()
	return true
}

// takeBack undoes a delivery that will not be sent.
func (p *partition) takeBack(d delivery, config inflight.Config) {
	d.records.Release()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window != nil && p.owner == d.owner {
		p.window.TakeBack(d.Ranges)
		p.changed(config)
	}
}

// recall undoes a delivery whose response could not be sent.
func (p *partition) recall(member string, d delivery, config inflight.Config) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window != nil && p.owner == d.owner {
		p.window.Recall(member, d.Ranges)
		p.changed(config)
	}
}

// changed follows whatever may have freed records. The lock is held.
func (p *partition) changed(config inflight.Config) {
	p.unsaved = true
	tally := p.window.TakeTally()
	p.manager.metrics.count(tally)
	if tally.Exhausted > 0 {
		p.manager.log.Warn("a share group gave up records that used up their deliveries", "group", p.group, "partition", p.reader.Name, "records", tally.Exhausted)
	}
	if _, ok := p.window.Next(config); ok {
		p.wakeWatchers()
	}
}

func (p *partition) wakeWatchers() {
	for s := range p.watchers {
		s.signal()
	}
}

// setTimer sees to it that the timer fires by the first lock's deadline. The lock is held.
func (p *partition) setTimer() {
	deadline := p.window.Deadline()
	if deadline.IsZero() || !p.alarm.IsZero() && !deadline.Before(p.alarm) {
		return
	}
	p.alarm = deadline
	if p.timer == nil {
		p.timer = time.AfterFunc(time.Until(deadline), p.expire)
	} else {
		p.timer.Reset(time.Until(deadline))
	}
}

func (p *partition) stopTimer() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.timer.Stop()
		p.alarm = time.Time{}
	}
}

func (p *partition) expire() {
	config := windowConfig(p.manager.settings(p.group))
	p.mu.Lock()
	p.alarm = time.Time{}
	if p.window != nil {
		if p.window.Expire(time.Now(), config) {
			p.changed(config)
		}
		p.setTimer()
	}
	p.mu.Unlock()
	p.manager.saveAndDrop(p.group, []*partition{p})
}

// snapshot returns the state to save. It returns nil if there is none, or if it is saved already and need is false.
func (p *partition) snapshot(need bool) *snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.window == nil || !need && !p.unsaved {
		return nil
	}
	p.unsaved = false
	p.sequence++
	stored := &inflight.Stored{LeaderEpoch: p.reader.LeaderEpoch, Owner: p.owner, Sequence: p.sequence, State: p.window.State()}
	return &snapshot{partition: p, stored: stored}
}

// failed takes note of a snapshot that may not have been saved.
func (p *partition) failed(s *snapshot) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.stored.Owner != p.owner {
		return
	}
	p.unsaved = true
	if s.err == kerr.FencedStateEpoch {
		p.window = nil
		p.wakeWatchers()
	}
}

func (p *partition) hasUnsaved() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.unsaved && p.window != nil
}

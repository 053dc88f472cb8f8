package standby

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/logx"
)

const (
	savedFormat = 1
	// A sidecar that starts waits for both clusters this long at most, and for secondPatience once one has responded.
	startPatience  = 3 * time.Second
	secondPatience = time.Second
	storeTimeout   = time.Second
)

// Options are a Switch's parts.
type Options struct {
	Clusters    [2]*upstream.Cluster // by Side, under the sidecar's own credentials
	SameOffsets bool
	// Own keeps the sidecar's decision, and Shown what its clients have seen. Shared is its namespace's decision. Each may be nil.
	Own, Shared, Shown upstream.Shared
	// Name and Admin identify the sidecar in its reports. Without a Name it is a tool, which writes nothing by itself.
	Name, Admin string
	Logger      *slog.Logger
}

// Switch follows the fleet's decisions. It is safe for concurrent use.
//
// It reads a topic on each cluster, and goes by the highest number in either. A number is saved before it takes
// effect, so a sidecar never returns to a cluster by forgetting. It also copies that decision to a cluster which lacks it,
// so an old primary that comes back tells the sidecars that reach nothing else.
type Switch struct {
	opts    Options
	log     *slog.Logger
	noisy   *slog.Logger
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	state     atomic.Pointer[State]
	logs      [2]*decisionLog
	shown     shown
	reportDue [2]chan struct{}
	lastLocal atomic.Pointer[Report]
	notes     sync.Map // by key, a note

	mu    sync.Mutex // held to change state
	hold  Hold       // the latest, in force or not
	lapse *time.Timer
}

// saved is the decision that a sidecar goes by.
type saved struct {
	Format   int       `json:"format"`
	Decision Decision  `json:"decision"`
	Followed time.Time `json:"followed"`
}

// Remembered returns the decision that is kept in from, or the zero one.
func Remembered(ctx context.Context, from upstream.Shared) (Decision, error) {
	s, err := load(ctx, from)
	return s.Decision, err
}

func load(ctx context.Context, from upstream.Shared) (s saved, err error) {
	if from == nil {
		return s, nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	data, err := from.Load(ctx)
	if err != nil || data == nil {
		return s, err
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return saved{}, err
	}
	if s.Format != savedFormat {
		return saved{}, fmt.Errorf("it has format %d, which is a newer release's", s.Format)
	}
	return s, nil
}

// Open returns once both clusters have said what is in force, or one has and the other is slow, or neither can.
func Open(ctx context.Context, opts Options) (*Switch, error) {
	s := &Switch{opts: opts, log: opts.Logger, noisy: logx.Limited(opts.Logger)}
	own, err := load(ctx, opts.Own)
	if err != nil {
		return nil, fmt.Errorf("cannot read which cluster was active: %w; without failover.json in data_dir the sidecar asks the clusters", err)
	}
	if !own.Decision.concerns(s.ids()) {
		own = saved{}
	}
	if err := s.shown.load(ctx, opts.Shown, own.Decision.Number > 0); err != nil {
		return nil, err
	}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	first := &State{Decision: own.Decision, Followed: own.Followed, changed: make(chan struct{}), cut: &cutIDs{}}
	first.term, first.endTerm = context.WithCancel(context.Background())
	s.state.Store(first)
	if shared, err := load(ctx, opts.Shared); err == nil { // the clusters have it too
		s.learn(shared.Decision)
	}
	for _, side := range Sides {
		s.logs[side], s.reportDue[side] = newDecisionLog(s, side), make(chan struct{}, 1)
	}
	for _, l := range s.logs {
		s.running.Go(l.follow)
	}
	s.awaitLogs(ctx)
	return s, nil
}

func (s *Switch) awaitLogs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	var waiting sync.WaitGroup
	for _, l := range s.logs {
		waiting.Go(func() {
			select {
			case <-ctx.Done():
			case <-l.tried:
				if l.trouble() == nil {
					time.AfterFunc(secondPatience, cancel)
				}
			}
		})
	}
	waiting.Wait()
}

// Close tells the fleet that this sidecar has stopped. The caller closes the clusters afterwards.
func (s *Switch) Close() {
	s.cancel()
	s.running.Wait()
	s.reportStop()
}

// State returns what is in force.
func (s *Switch) State() *State { return s.state.Load() }

// Cluster returns a side's cluster, under the sidecar's own credential.
func (s *Switch) Cluster(side Side) *upstream.Cluster { return s.opts.Clusters[side] }

// SameOffsets reports whether the mirror keeps offsets.
func (s *Switch) SameOffsets() bool { return s.opts.SameOffsets }

// Name is this sidecar's in the reports.
func (s *Switch) Name() string { return s.opts.Name }

// Trouble says why a side's decisions cannot be read, or is nil.
func (s *Switch) Trouble(side Side) error { return s.logs[side].trouble() }

func (s *Switch) ids() [2]string { return [2]string{s.Cluster(Primary).ID(), s.Cluster(Standby).ID()} }

// learn takes in a decision from any source.
func (s *Switch) learn(d Decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was := s.State()
	if !d.concerns(s.ids()) || !d.beats(&was.Decision) {
		return
	}
	now := *was
	now.Decision = d
	if d.Number != was.Number {
		now.Followed, now.Hold, now.cut = time.Now(), nil, &cutIDs{}
		now.term, now.endTerm = context.WithCancel(context.Background())
	}
	s.save(&now)
	s.publish(&now)
	if d.Number == was.Number {
		return
	}
	was.endTerm()
	s.Cluster(d.Active()).Refresh()
	s.log.Warn("following a decision to use the "+d.Active().String()+" cluster", "decision", d.Number, "by", d.By, "cluster_id", d.ClusterID)
}

// save does not stop the switch if it fails: staying on a cluster that the fleet has left would be worse.
func (s *Switch) save(state *State) {
	if s.opts.Name == "" {
		return
	}
	data, _ := json.Marshal(saved{savedFormat, state.Decision, state.Followed}) // it has no value that cannot be encoded
	write := func(to upstream.Shared) {
		ctx, cancel := context.WithTimeout(s.ctx, storeTimeout)
		defer cancel()
		if err := to.Save(ctx, data); err != nil {
			s.log.Error("cannot save which cluster is active; after a restart only the clusters can tell", "error", err)
		}
	}
	if s.opts.Own != nil {
		write(s.opts.Own)
	}
	if s.opts.Shared != nil {
		s.running.Go(func() { write(s.opts.Shared) })
	}
}

// publish needs the lock.
func (s *Switch) publish(now *State) {
	now.changed = make(chan struct{})
	close(s.state.Swap(now).changed)
}

// learnHold takes in a hold, its renewal or its end.
func (s *Switch) learnHold(h Hold) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if h.Number != s.State().Number || !h.follows(&s.hold) {
		return
	}
	s.hold = h
	left := min(time.Until(h.Until), holdLife) // whatever the holder's clock says
	if s.lapse != nil {
		s.lapse.Stop()
	}
	if left <= 0 {
		s.setHold(nil)
		return
	}
	s.setHold(&h)
	s.lapse = time.AfterFunc(left, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.hold == h {
			s.setHold(nil)
		}
	})
}

// setHold needs the lock.
func (s *Switch) setHold(h *Hold) {
	now := *s.State()
	switch {
	case h == nil && now.Hold == nil:
		return
	case h == nil:
		s.log.Warn("the planned switch has been given up; writes go on", "cluster", now.Active().String())
	case now.Hold == nil:
		now.Held = time.Now()
		s.log.Info("a switch is planned; writes are spooled until it is made", "by", h.By)
	}
	now.Hold = h
	s.publish(&now)
}

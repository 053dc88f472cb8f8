package standby

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"
)

const (
	holdLife       = 20 * time.Second
	holdRenewal    = 4 * time.Second
	publishTimeout = 5 * time.Second
)

// Reasons why nothing was decided.
var (
	ErrAlreadyActive = errors.New("that cluster is active already")
	ErrHeld          = errors.New("another planned switch is under way")
)

// Decide makes a cluster the fleet's. That one must take the decision; the other gets it as soon as it can.
// A planned decision needs a hold in force.
func (s *Switch) Decide(ctx context.Context, to Side, by string, planned bool) (Decision, error) {
	if err := s.logs[to].catchUp(ctx); err != nil {
		return Decision{}, fmt.Errorf("cannot read the decisions on the %s cluster: %w", to, err)
	}
	state, ids := s.State(), s.ids()
	switch {
	case state.Active() == to:
		return state.Decision, ErrAlreadyActive
	case ids[Primary] == ids[Standby]:
		return Decision{}, errors.New("upstream.brokers and upstream.standby.brokers report the same cluster ID: correct one of them")
	case state.Number == maxNumber:
		return Decision{}, fmt.Errorf("these clusters have had %d decisions, which is the limit", maxNumber)
	}
	d := Decision{
		Number: state.Number + 1, By: by, Time: time.Now().UTC(), Planned: planned,
		ClusterID: ids[to], PrimaryID: cmp.Or(ids[Primary], state.PrimaryID), SameOffsets: s.opts.SameOffsets,
	}
	if err := d.findEnds(ctx, s.Cluster(to)); err != nil {
		return Decision{}, fmt.Errorf("cannot tell where the %s cluster's partitions end, which same_offsets needs: %w", to, err)
	}
	if planned && s.State().Hold == nil {
		return Decision{}, errors.New("writes are no longer held, so the planned switch has to begin again")
	}
	if err := s.logs[to].append(ctx, decisionKey(&d), entry{Decision: &d}); err != nil {
		return Decision{}, fmt.Errorf("the %s cluster has not confirmed the decision, and may or may not have it, which 'weir failover status' shows: %w", to, err)
	}
	s.learn(d)
	return d, nil
}

// Hold has the fleet settle its writes and spool new ones, until release is called, ctx ends or a decision is made.
func (s *Switch) Hold(ctx context.Context, by string) (hold Hold, release func(), err error) {
	state := s.State()
	if state.Hold != nil {
		return *state.Hold, nil, ErrHeld
	}
	hold = Hold{ID: rand.Text(), Number: state.Number, By: by, Began: time.Now().UTC()}
	lease := hold
	renew := func(ctx context.Context, life time.Duration) error {
		lease.Until, lease.Renewal = time.Now().Add(life).UTC(), lease.Renewal+1
		if err := s.publishToEither(ctx, holdKey, entry{Hold: new(lease)}); err != nil {
			return err
		}
		s.learnHold(lease)
		return nil
	}
	if err := renew(ctx, holdLife); err != nil {
		return Hold{}, nil, fmt.Errorf("neither cluster takes the hold: %w", err)
	}
	hold = lease
	holding, stop := state.Within(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for sleep(holding, holdRenewal) {
			_ = renew(holding, holdLife) // sidecars show a lapse in their reports
		}
		if s.State().Number == lease.Number {
			_ = renew(context.WithoutCancel(ctx), -holdLife) // or else it lapses
		}
	})
	return hold, func() {
		stop()
		renewing.Wait()
	}, nil
}

// note is a small value that every sidecar reads. Of two under one key, the later counts.
type note struct {
	Value []byte    `json:"value"`
	Time  time.Time `json:"time"`
}

// PutNote gives the fleet a value under a key.
func (s *Switch) PutNote(ctx context.Context, key string, value []byte) error {
	n := note{value, time.Now().UTC()}
	if err := s.publishToEither(ctx, notePrefix+key, entry{Note: &n}); err != nil {
		return err
	}
	s.learnNote(notePrefix+key, n)
	return nil
}

// Note returns a key's value, or nil. It never waits.
func (s *Switch) Note(key string) []byte {
	if n, ok := s.notes.Load(key); ok {
		return n.(note).Value
	}
	return nil
}

func (s *Switch) learnNote(key string, n note) {
	key = strings.TrimPrefix(key, notePrefix)
	s.mu.Lock()
	defer s.mu.Unlock()
	if old, ok := s.notes.Load(key); !ok || n.Time.After(old.(note).Time) {
		s.notes.Store(key, n)
	}
}

// publishToEither writes to both clusters, and returns once one has it.
func (s *Switch) publishToEither(ctx context.Context, key string, e entry) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	results := make(chan error, len(s.logs))
	for _, l := range s.logs {
		go func() { results <- l.append(context.WithoutCancel(ctx), key, e) }()
	}
	first := <-results
	if first == nil {
		return nil
	}
	second := <-results
	if second == nil {
		return nil
	}
	return errors.Join(first, second)
}

// sleep reports whether ctx outlasted d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

package standby

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

const (
	// ReportEvery is the longest time between a sidecar's reports.
	ReportEvery = time.Minute
	// reportLife is how long a sidecar that has gone silent is still listed.
	reportLife = 15 * time.Minute
	// A sidecar looks at its own custody this often, in a hold and otherwise.
	settlePoll, doubtPoll = 20 * time.Millisecond, time.Second
	stopPatience          = 500 * time.Millisecond
)

// Report is what a sidecar says of itself.
type Report struct {
	Sidecar string    `json:"sidecar"`
	Admin   string    `json:"admin,omitempty"`
	Number  int64     `json:"number"`
	Time    time.Time `json:"time"`
	// Settled is the ID of the hold under which it has had nothing in flight or in doubt, since SettledAt.
	Settled   string    `json:"settled,omitempty"`
	SettledAt time.Time `json:"settled_at,omitzero"`
	// ResendsUntil is how long a producer may resend what an earlier run of the sidecar has written, or zero.
	ResendsUntil time.Time `json:"resends_until,omitzero"`
	// InDoubt counts the records that a switch has left in doubt.
	InDoubt int64 `json:"in_doubt,omitempty"`
	// OnBoth counts those that have gone to the active cluster all the same, since the sidecar started.
	OnBoth int64 `json:"on_both,omitempty"`
	// Store is the same for sidecars that share a store, and so count the same records in doubt.
	Store string `json:"store,omitempty"`
	// Held counts the consumers that wait for an operator.
	Held    int64 `json:"held,omitempty"`
	Stopped bool  `json:"stopped,omitempty"`
	// Topics are those that its clients have written to, which another sidecar's principal may not see.
	Topics []string `json:"topics,omitempty"`
}

// Custody is the sidecar's writes, as its reports describe them. No function does I/O.
type Custody struct {
	ResendsUntil func() time.Time
	// Settled reports whether the hold has taken effect: no write is on its way to the active cluster, or in doubt there.
	Settled               func() bool
	InDoubt, OnBoth, Held func() int64
	Topics                func() []string
	Store                 func() string
}

// StartReports has the sidecar report to both clusters from now on.
func (s *Switch) StartReports(custody Custody) {
	s.lastLocal.Store(&Report{Sidecar: s.opts.Name, Admin: s.opts.Admin, Number: s.State().Number, Time: time.Now().UTC()})
	s.running.Go(func() { s.keepLocal(custody) })
	for _, side := range Sides {
		s.running.Go(func() { s.keepReporting(side) })
	}
}

// Local is this sidecar's latest report.
func (s *Switch) Local() Report {
	if r := s.lastLocal.Load(); r != nil {
		return *r
	}
	return Report{Sidecar: s.opts.Name, Number: s.State().Number}
}

// keepLocal makes a new report when something has changed, or the last one is old.
func (s *Switch) keepLocal(custody Custody) {
	for {
		state, last, poll := s.State(), s.Local(), doubtPoll
		now := last
		now.Number, now.Settled, now.Store = state.Number, "", custody.Store()
		now.InDoubt, now.OnBoth, now.Held = custody.InDoubt(), custody.OnBoth(), custody.Held()
		if state.Hold != nil {
			poll = settlePoll
			if custody.Settled() && s.State().Held.Equal(state.Held) {
				now.Settled = state.Hold.ID
			}
		}
		now.ResendsUntil = custody.ResendsUntil()
		if now.Settled == "" {
			now.SettledAt = time.Time{}
		} else if now.Settled != last.Settled || last.SettledAt.Before(state.Held) {
			now.SettledAt = time.Now().UTC()
		}
		if !reflect.DeepEqual(now, last) || time.Since(last.Time) >= ReportEvery {
			now.Time, now.Topics = time.Now().UTC(), custody.Topics()
			s.lastLocal.Store(&now)
			for _, wake := range s.reportDue {
				select {
				case wake <- struct{}{}:
				default:
				}
			}
		}
		select {
		case <-s.ctx.Done():
			return
		case <-state.Changed():
		case <-time.After(poll):
		}
	}
}

// keepReporting serves one cluster, so that the other's silence delays nothing.
func (s *Switch) keepReporting(side Side) {
	for {
		var retry <-chan time.Time
		if err := s.report(s.ctx, side, s.Local()); err != nil {
			s.log.Debug("cannot report to the "+side.String()+" cluster", "error", err)
			retry = time.After(maxPause)
		}
		select {
		case <-s.ctx.Done():
			return
		case <-s.reportDue[side]:
		case <-retry:
		}
	}
}

func (s *Switch) report(ctx context.Context, side Side, r Report) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return topic{s.Cluster(side), ReportsTopic}.append(ctx, r.Sidecar, value)
}

func (s *Switch) reportStop() {
	if s.lastLocal.Load() == nil {
		return
	}
	last := s.Local()
	last.Stopped, last.Time = true, time.Now().UTC()
	ctx, cancel := context.WithTimeout(context.Background(), stopPatience)
	defer cancel()
	var reporting sync.WaitGroup
	for _, side := range Sides {
		reporting.Go(func() { _ = s.report(ctx, side, last) }) // or else it goes silent, as after a crash
	}
	reporting.Wait()
}

// Reports returns the latest report of each sidecar that either cluster has lately heard from, by name.
// It does not wait long for a second cluster, and fails only if neither can be read.
func (s *Switch) Reports(ctx context.Context) ([]Report, error) {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	latest := map[string]Report{}
	var mu sync.Mutex
	add := func(r Report) {
		mu.Lock()
		defer mu.Unlock()
		if r.Sidecar != "" && !r.Time.Before(latest[r.Sidecar].Time) {
			latest[r.Sidecar] = r
		}
	}
	var errs [2]error
	var reading sync.WaitGroup
	for _, side := range Sides {
		reading.Go(func() {
			errs[side] = topic{s.Cluster(side), ReportsTopic}.readAll(ctx, time.Now().Add(-reportLife).UnixMilli(), func(record *wire.Record) {
				var r Report
				if json.Unmarshal(record.Value, &r) == nil {
					add(r)
				}
			})
			if errs[side] == nil && s.Trouble(side.Other()) != nil {
				cancel()
			} else if errs[side] == nil {
				time.AfterFunc(secondPatience, cancel)
			}
		})
	}
	reading.Wait()
	if errs[Primary] != nil && errs[Standby] != nil {
		return nil, errors.Join(errs[:]...)
	}
	if s.lastLocal.Load() != nil {
		add(s.Local())
	}
	return slices.SortedFunc(maps.Values(latest), func(a, b Report) int { return cmp.Compare(a.Sidecar, b.Sidecar) }), nil
}

package dlq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// infoTimeout is how long a sidecar has to show that it is there.
const infoTimeout = 10 * time.Second

// fleet is a client's sidecars during one call, or one Operation.
type fleet struct {
	sidecars []*member
	stores   []*member // one sidecar for each store
}

// member is one sidecar of a fleet.
type member struct {
	Backend
	name    string
	err     error // the first; the member is left out from then on
	storeID string
	stats   Stats // the latest that the fleet requested
}

// connect finds out who can be reached, and who shares a store. It fails if nobody can be.
func (c *Client) connect(ctx context.Context) (*fleet, error) {
	fl := &fleet{}
	sidecars, unknown := c.find(ctx)
	for _, s := range sidecars {
		fl.sidecars = append(fl.sidecars, &member{Backend: s.Backend, name: s.Name})
	}
	for _, failed := range unknown {
		fl.sidecars = append(fl.sidecars, &member{name: failed.Sidecar, err: failed.Err})
	}
	each(fl.sidecars, func(m *member) error {
		info, err := m.info(ctx)
		m.storeID = info.ID
		return err
	})
	for _, m := range fl.sidecars {
		sharesStore := func(other *member) bool { return other.storeID == m.storeID }
		if m.err == nil && !slices.ContainsFunc(fl.stores, sharesStore) {
			fl.stores = append(fl.stores, m)
		}
	}
	if len(fl.stores) == 0 {
		return nil, fl.abort(nil)
	}
	return fl, nil
}

func (m *member) info(ctx context.Context) (StoreInfo, error) {
	limited, cancel := context.WithTimeout(ctx, infoTimeout)
	defer cancel()
	info, err := m.Info(limited)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = fmt.Errorf("cannot be reached: no response in %s", infoTimeout)
	}
	return info, err
}

// each works on all members that have not failed, at once.
func each(members []*member, work func(*member) error) {
	var workers sync.WaitGroup
	for _, m := range members {
		if m.err == nil {
			workers.Go(func() { m.err = work(m) })
		}
	}
	workers.Wait()
}

// gather is each for work that has a result. It returns them in the members' order.
func gather[T any](members []*member, work func(*member) (T, error)) []T {
	results := make([]T, len(members))
	each(members, func(m *member) (err error) {
		results[slices.Index(members, m)], err = work(m)
		return err
	})
	return results
}

func (fl *fleet) failures() *PartialError {
	failures := &PartialError{}
	for _, m := range fl.sidecars {
		if m.err != nil {
			failures.Failed = append(failures.Failed, &SidecarError{m.name, m.err})
		}
	}
	return failures
}

func (fl *fleet) whole() bool { return len(fl.failures().Failed) == 0 }

// err is the error of a call that has a result.
func (fl *fleet) err() error {
	if fl.whole() {
		return nil
	}
	return fl.failures()
}

// abort is the error of a call that has no result: its cause, which may be nil, and the sidecars that failed.
func (fl *fleet) abort(cause error) error {
	return errors.Join(cause, errors.Join(fl.failures().Unwrap()...))
}

// label names a member in a result, unless it is the only one.
func (fl *fleet) label(m *member) string {
	if len(fl.sidecars) == 1 {
		return ""
	}
	return m.name
}

func (fl *fleet) stats(ctx context.Context, f Filter) Stats {
	each(fl.stores, func(m *member) (err error) {
		m.stats, err = m.Stats(ctx, f)
		return err
	})
	var rows []StatsRow
	var warnings []string
	for _, m := range fl.stores {
		rows = append(rows, m.stats.Rows...)
		warnings = appendNew(warnings, m.stats.Warnings)
	}
	sum := SumRows(rows)
	sum.Warnings = warnings
	return sum
}

// beforeAll is a Through that leaves out every record.
var beforeAll = SourceID(store.FirstEntryID(time.UnixMicro(1)))

// counted narrows f to what the member's latest stats counted. Each store has its own bound, since each has its own clock.
func (m *member) counted(f Filter) Filter {
	f.Through = cmp.Or(m.stats.Through, beforeAll)
	return f
}

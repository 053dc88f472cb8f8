package failover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	pollInterval = 100 * time.Millisecond
	// forcedPatience is how long a forced switch waits for sidecars that do not respond.
	forcedPatience = 10 * time.Second
	// maxRounds bounds how often a partition may grow in a hold before that is put down to a writer who bypasses the sidecars.
	maxRounds = 3
)

// prepare takes the first four steps of a planned switch. Its caller releases the hold, also after an error.
func (m *move) prepare(ctx context.Context) (release func(), err error) {
	release = func() {}
	if err := m.refuseUnwatchable(); err != nil {
		return release, err
	}
	if err := m.waitForResends(ctx); err != nil {
		return release, err
	}
	copies := newMirror(m.checker.clusters, m.checker.mirrored)
	copies.decision = m.from.Decision
	if _, err := m.waitForMirror(ctx, copies, time.Now().Add(m.request.Timeout)); err != nil {
		return release, err
	}
	// Were the hold to end with ctx, sidecars could write again while a decision is on its way that says they have not.
	hold, releaseHold, err := m.Switch.Hold(context.WithoutCancel(ctx), m.by)
	if err != nil {
		return release, fmt.Errorf("%w: %w", ErrRefused, err)
	}
	m.Logger.Info("a planned switch has the fleet spool", "to", m.to, "by", m.by)
	return releaseHold, m.waitUntilStill(ctx, copies, hold)
}

func (m *move) refuseUnwatchable() error {
	if err := m.checker.unwatchable(); err != nil {
		return fmt.Errorf("%w: %w; %s", ErrRefused, err, mendUnwatchable)
	}
	return nil
}

// waitUntilStill returns once a whole round has found the sidecars settled as before, and nothing new in the source.
func (m *move) waitUntilStill(ctx context.Context, copies *mirror, hold standby.Hold) error {
	began := time.Now()
	deadline := began.Add(m.request.Timeout)
	var before map[string]int64
	for round := 0; ; round++ {
		settled, absent, err := m.waitForSidecars(ctx, hold, began, deadline)
		if err != nil {
			return err
		}
		if before == nil { // these reports are fresh, and may show a restart that the last ones did not
			waiting := time.Now()
			if err := m.waitForResends(ctx); err != nil {
				return err
			}
			deadline = deadline.Add(time.Since(waiting))
		}
		if !maps.Equal(settled, before) {
			round = 0
		}
		before = settled
		grown, err := m.waitForMirror(ctx, copies, deadline)
		if err != nil {
			return err
		}
		if round == 0 || len(grown) > 0 && round < maxRounds {
			continue
		}
		if now := m.Switch.State(); now.Number == hold.Number && (now.Hold == nil || now.Hold.ID != hold.ID) {
			return fmt.Errorf("%w: the fleet's pause has ended early, since it could not be renewed; try again", ErrRefused)
		}
		m.warnOfUnsettled(absent, grown)
		return nil
	}
}

func (m *move) warnOfUnsettled(absent []string, grown []partition) {
	if len(absent) > 0 {
		m.checker.add(httpapi.Warning, "sidecars", "the switch did not wait for "+some(absent), "see whether they follow, in 'weir failover status'")
	}
	if len(grown) > 0 {
		var names []string
		for _, p := range grown {
			names = append(names, p.String())
		}
		m.checker.add(httpapi.Warning, "mirror", "somebody who bypasses these sidecars still writes to "+some(names), "move that client, and keep the mirror running until then")
	}
}

// waitForSidecars returns when each sidecar has settled, by name, and those that it has given up on.
func (m *move) waitForSidecars(ctx context.Context, hold standby.Hold, began, deadline time.Time) (settled map[string]int64, absent []string, err error) {
	err = m.waitUntil(ctx, deadline, "for the sidecars to finish their writes", mendSidecars, func(ctx context.Context) error {
		reports, err := m.Switch.Reports(ctx)
		if err != nil {
			return err
		}
		var busy []string
		settled, busy, absent = sortSidecars(reports, hold, time.Now())
		if m.request.Force && time.Since(began) > min(forcedPatience, m.request.Timeout/2) {
			busy, absent = nil, append(absent, busy...)
		}
		if _, own := settled[m.Switch.Name()]; len(busy) == 0 && !own && !m.request.Force {
			busy = []string{m.Switch.Name()}
		}
		if len(busy) > 0 {
			return errors.New("no word from " + some(busy))
		}
		m.checker.findHidden(ctx, reports)
		return m.refuseUnwatchable()
	})
	return settled, absent, err
}

var mendSidecars = fmt.Sprintf("see in their logs whether an outbox waits for a leader or for a principal to connect; "+
	"a sidecar that was killed counts for %s; --force leaves them out", silentAfter)

func sortSidecars(reports []standby.Report, hold standby.Hold, now time.Time) (settled map[string]int64, busy, silent []string) {
	settled = map[string]int64{}
	for _, r := range reports {
		switch {
		case r.Stopped:
		case r.Settled == hold.ID:
			settled[r.Sidecar] = r.SettledAt.UnixNano()
		case now.Sub(r.Time) > silentAfter:
			silent = append(silent, r.Sidecar)
		default:
			busy = append(busy, r.Sidecar)
		}
	}
	return settled, busy, silent
}

// waitForMirror returns when the target has what the source has now. It names the partitions that have grown since the last call.
func (m *move) waitForMirror(ctx context.Context, copies *mirror, deadline time.Time) (grown []partition, err error) {
	err = m.waitUntil(ctx, deadline, "for the mirror to make the new topics", mendMirror, func(ctx context.Context) error {
		return m.checker.watchNewPartitions(ctx, copies)
	})
	if err != nil {
		return nil, err
	}
	err = m.waitUntil(ctx, deadline, "to read the last records of the "+m.to.Other().String(), mendUnwatchable+"; --no-wait does without", func(ctx context.Context) (err error) {
		grown, err = copies.aim(ctx)
		return err
	})
	if err != nil {
		return nil, err
	}
	return grown, m.waitUntil(ctx, deadline, "for the mirror", mendMirror+"; --timeout waits longer, and --no-wait not at all", func(ctx context.Context) error {
		behind, err := copies.behind(ctx)
		switch {
		case otherOffsets(behind):
			return fmt.Errorf("%w: the %s lacks %s; %s", ErrRefused, m.to, describeBehind(behind), mendOtherOffsets)
		case err == nil && len(behind) > 0:
			return fmt.Errorf("the %s lacks %s", m.to, describeBehind(behind))
		}
		return err
	})
}

// waitUntil repeats try, whose error says what is still lacking. One that is ErrRefused is final.
func (m *move) waitUntil(ctx context.Context, deadline time.Time, what, mend string, try func(context.Context) error) error {
	limited, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	lacking := errors.New("no response")
	for {
		err := try(limited)
		if ctx.Err() != nil {
			return m.interrupted(ctx)
		}
		if conflict := m.conflict(); conflict != nil {
			return conflict
		}
		if err == nil || errors.Is(err, ErrRefused) {
			return err
		}
		if time.Now().Before(deadline) {
			lacking = err
			m.show(fmt.Sprintf("waiting %s: %v", what, lacking))
		}
		select {
		case <-time.After(pollInterval):
		case <-limited.Done():
			if ctx.Err() != nil {
				return m.interrupted(ctx)
			}
			return fmt.Errorf("%w, and the %s stays active: waited %s %s, and %w\n  mend: %s", ErrRefused, m.to.Other(), m.request.Timeout, what, lacking, mend)
		}
	}
}

package failover

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/proxy/internal/standby"
)

const (
	// silentAfter is when a sidecar has missed two of the reports that it makes each minute.
	silentAfter    = standby.ReportEvery * 5 / 2
	reportsTimeout = 3 * time.Second
)

// Status shows the fleet. It works while either cluster responds, and without both it shows this sidecar.
func (s *Service) Status(ctx context.Context) httpapi.FailoverStatus {
	ctx, cancel := context.WithTimeout(ctx, reportsTimeout)
	defer cancel()
	reports, err := s.Switch.Reports(ctx)
	switching := s.switching.Load() // before the state: once a switch has ended, its outcome shows
	state := s.Switch.State()
	status := httpapi.FailoverStatus{
		Sidecar: s.Switch.Name(), Decision: DecisionOf(state.Decision), Switching: switching, ChecksConsumers: s.Checking(),
		Sidecars: []httpapi.FleetSidecar{}, Held: append([]httpapi.HeldConsumer{}, s.Held()...),
	}
	if err != nil {
		status.SidecarsError = err.Error()
	}
	for _, side := range standby.Sides {
		cluster := httpapi.FailoverCluster{Name: side.String(), ID: s.Switch.Cluster(side).ID()}
		if err := s.Switch.Trouble(side); err != nil {
			cluster.Error = err.Error()
		}
		status.Clusters = append(status.Clusters, cluster)
	}
	if state.Number > 0 && !state.Planned {
		status.Absent = Absence(state.Active().Other())
	}
	if state.Hold != nil {
		status.Pause = &httpapi.Pause{By: state.Hold.By, Began: state.Hold.Began}
	}

	// This sidecar knows more of itself than it has reported.
	own := slices.IndexFunc(reports, func(r standby.Report) bool { return r.Sidecar == status.Sidecar })
	if own < 0 {
		own, reports = len(reports), append(reports, standby.Report{Sidecar: status.Sidecar})
	}
	reports[own] = standby.Report{
		Sidecar: status.Sidecar, Admin: reports[own].Admin, Number: state.Number, Time: time.Now().UTC(),
		InDoubt: s.InDoubt(), Store: s.Switch.Local().Store, OnBoth: s.OnBoth(), Held: int64(len(status.Held)),
	}
	countDoubtOnce(reports)
	for _, r := range reports {
		status.Sidecars = append(status.Sidecars, httpapi.FleetSidecar{
			Name: r.Sidecar, Admin: r.Admin, State: stateOf(r, state.Number), Decision: r.Number,
			Active: (&standby.Decision{Number: r.Number}).Active().String(), Reported: r.Time, InDoubt: r.InDoubt, OnBoth: r.OnBoth, Held: r.Held,
		})
	}
	slices.SortFunc(status.Sidecars, func(a, b httpapi.FleetSidecar) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

// countDoubtOnce leaves a shared store's records in doubt to the sidecar that has reported last.
func countDoubtOnce(reports []standby.Report) {
	slices.SortFunc(reports, func(a, b standby.Report) int { return b.Time.Compare(a.Time) })
	counted := map[string]bool{}
	for i, r := range reports {
		if r.Store != "" && counted[r.Store] {
			reports[i].InDoubt = 0
		}
		counted[r.Store] = true
	}
}

func stateOf(r standby.Report, decision int64) string {
	switch {
	case r.Stopped:
		return httpapi.Stopped
	case r.Number < decision:
		return httpapi.NotFollowed
	case time.Since(r.Time) > silentAfter:
		return httpapi.Silent
	}
	return httpapi.Followed
}

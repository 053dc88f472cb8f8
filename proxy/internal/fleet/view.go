package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/httpapi"
)

// View is the fleet's stores as one, for one call. A result lacks the part of the sidecars that it names as missing.
// An error means that there is no result.
type View struct {
	fleet   *Fleet
	caller  Caller
	through dlq.SourceID
	members []*member
	client  *dlq.Client
	// sharedWith is another service that uses a store of the chosen one, if there is any.
	sharedWith string
}

// View takes the stores of one service, or of all if that is "". through is zero, or else from the Stats of an earlier View.
func (f *Fleet) View(ctx context.Context, caller Caller, service string, through dlq.SourceID) (*View, error) {
	s, err := f.survey(ctx, caller)
	var counted bounds
	if err == nil && !through.IsZero() {
		counted, err = f.counts.get(through)
	}
	if err != nil {
		return nil, err
	}
	v := &View{fleet: f, caller: caller, through: through}
	var sidecars []dlq.Sidecar
	var unknown []*dlq.SidecarError
	known := false
	for _, r := range s.reports {
		ofService := service == "" || r.serviceName() == service
		known = known || ofService
		if ofService || r.err != nil && r.host == "" { // one that was never heard may be the service's
			m := &member{Backend: dlq.NewRemote(r.sidecar.as(caller)), report: r, bounds: counted}
			v.members, sidecars = append(v.members, m), append(sidecars, dlq.Sidecar{Backend: m, Name: r.name})
		}
	}
	if service != "" && !known {
		return nil, fmt.Errorf("%w: no sidecar belongs to the service %.100q", dlq.ErrBadRequest, service)
	}
	if service != "" {
		v.sharedWith = sharesStore(s.reports, service)
	}
	for _, lookup := range s.unknown {
		unknown = append(unknown, &dlq.SidecarError{Sidecar: lookup.Address, Err: lookup.Err})
	}
	v.client = dlq.NewClientOf(sidecars, unknown)
	return v, nil
}

// sharesStore returns another service that uses one of this service's stores, or "".
func sharesStore(reports []*report, service string) string {
	own := map[string]bool{}
	for _, r := range reports {
		if r.serviceName() == service && r.store.ID != "" {
			own[r.store.ID] = true
		}
	}
	for _, r := range reports {
		if own[r.store.ID] && r.service != "" && r.service != service {
			return r.service
		}
	}
	return ""
}

// checkOwnRecords refuses a job for one service that would take another's records too. A record does not name its service.
func (v *View) checkOwnRecords(f dlq.Filter) error {
	if v.sharedWith == "" || len(f.IDs)+len(f.Topics)+len(f.Teams)+len(f.Principals) > 0 {
		return nil
	}
	return fmt.Errorf("%w: this service shares its store with %s, whose records would be taken too; choose a topic or a team as well",
		dlq.ErrBadRequest, v.sharedWith)
}

// Stats are the fleet's. Their Through means something only to this Fleet.
type Stats struct {
	dlq.Stats
	Missing []Missing `json:"missing,omitempty"`
}

// Stats sums up the chosen records.
func (v *View) Stats(ctx context.Context, f dlq.Filter) (Stats, error) {
	stats, err := v.client.Stats(ctx, f)
	missing, err := v.partial(failuresIn(err))
	if err != nil {
		return Stats{}, err
	}
	counted := bounds{}
	for _, m := range v.members {
		if m.counted != nil {
			counted[m.store.ID] = *m.counted
		}
	}
	stats.Through = v.fleet.counts.add(counted)
	return Stats{stats, missing}, nil
}

// Page is part of the fleet's list.
type Page struct {
	dlq.Page
	Missing []Missing `json:"missing,omitempty"`
}

// minFetch is the fewest records that a store is asked for. It saves requests where one store has most of a page.
const minFetch = 16

// List returns the oldest of the chosen records behind after.
func (v *View) List(ctx context.Context, f dlq.Filter, after dlq.RecordID, limit int) (Page, error) {
	page := Page{Page: dlq.Page{Records: []dlq.Summary{}}}
	fetch := min(max(2*limit/max(len(v.members), 1), minFetch), limit+1, dlq.MaxPageSize)
	var failures []*dlq.SidecarError
	for record, err := range v.client.List(ctx, f, dlq.ListOptions{After: after, PageSize: fetch}) {
		if err != nil {
			failures = append(failures, failuresIn(err)...)
			continue
		}
		// The next page starts behind an ID, so stores that have the same record stay on one page.
		if n := len(page.Records); n >= limit && page.Records[n-1].ID != record.ID {
			page.Next = page.Records[n-1].ID
			break
		}
		page.Records = append(page.Records, record)
	}
	var err error
	page.Missing, err = v.partial(failures)
	return page, err
}

// Record says where a record is stored.
type Record struct {
	dlq.Record
	Sidecar string `json:"sidecar"`
	// Holder reaches that sidecar for the caller.
	Holder *httpapi.Client `json:"-"`
}

// Show finds a record.
func (v *View) Show(ctx context.Context, id dlq.RecordID) (Record, error) {
	record, err := v.client.Show(ctx, id)
	if i := slices.IndexFunc(v.members, func(m *member) bool { return m.answered }); i >= 0 {
		return Record{record, v.members[i].name, v.members[i].sidecar.as(v.caller)}, nil
	}
	if failures := failuresIn(err); len(failures) > 0 {
		err = fmt.Errorf("no sidecar that responds has the record %s, and these may: %s", id, describe(failures))
	}
	return Record{}, err
}

// AuditLog is the newest part of all stores' logs.
type AuditLog struct {
	dlq.AuditLog
	Missing []Missing `json:"missing,omitempty"`
}

// Audit returns the entries that are older than before, unless that is zero.
func (v *View) Audit(ctx context.Context, before time.Time, limit int) (log AuditLog, err error) {
	entries, err := v.client.AuditBefore(ctx, before, limit)
	log.Entries = append([]dlq.AuditEntry{}, entries...)
	log.Missing, err = v.partial(failuresIn(err))
	return log, err
}

// Replay fails if a sidecar was left out, and still returns the others' figures. A dry run only warns of that.
func (v *View) Replay(ctx context.Context, f dlq.Filter, options dlq.ReplayOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	if err := v.checkOwnRecords(f); err != nil {
		return dlq.Progress{}, err
	}
	op, err := v.client.PrepareReplay(ctx, f, options)
	return v.run(ctx, op, err, options.DryRun, watch)
}

// Purge fails and warns as Replay does.
func (v *View) Purge(ctx context.Context, f dlq.Filter, options dlq.PurgeOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	if err := v.checkOwnRecords(f); err != nil {
		return dlq.Progress{}, err
	}
	op, err := v.client.PreparePurge(ctx, f, options)
	return v.run(ctx, op, err, options.DryRun, watch)
}

// progressEvery spares the caller the lines of every sidecar.
const progressEvery = 100 * time.Millisecond

func (v *View) run(ctx context.Context, op *dlq.Operation, err error, dryRun bool, watch func(dlq.Progress)) (dlq.Progress, error) {
	if failures := failuresIn(err); len(failures) > 0 {
		_, err = v.partial(failures)
	}
	if err != nil {
		return dlq.Progress{}, err
	}
	if dryRun {
		return v.plan(ctx, op)
	}
	defer v.fleet.Changed()
	watch(dlq.Progress{Total: op.Stats.Total.Records})
	shown := time.Now()
	result, err := op.Run(ctx, func(p dlq.Progress) {
		if time.Since(shown) >= progressEvery {
			shown, p.Total = time.Now(), max(p.Total, op.Stats.Total.Records)
			watch(p)
		}
	})
	if err != nil {
		err = fmt.Errorf("not finished on %s", describe(failuresIn(err)))
	}
	if err != nil && ctx.Err() != nil { // whoever has stopped it expects an error, and would not read it
		result.Warnings = append(result.Warnings, err.Error())
	}
	return result, err
}

func (v *View) plan(ctx context.Context, op *dlq.Operation) (dlq.Progress, error) {
	plan, err := op.Plan(ctx)
	failures := failuresIn(err)
	if _, err := v.partial(failures); err != nil {
		return plan, err
	}
	if len(failures) > 0 {
		plan.Warnings = append(plan.Warnings, "this leaves out "+describe(failures))
	}
	if v.through.IsZero() {
		return plan, nil
	}
	shown := map[string]bool{}
	for _, m := range v.members {
		shown[m.store.ID] = shown[m.store.ID] || m.answered
	}
	return plan, v.fleet.counts.keepOnly(v.through, shown)
}

// partial names the missing sidecars of a result, and fails if no store has given its part.
func (v *View) partial(failures []*dlq.SidecarError) (missing []Missing, err error) {
	if len(failures) > 0 && !slices.ContainsFunc(v.members, func(m *member) bool { return m.answered }) {
		if i := slices.IndexFunc(failures, func(f *dlq.SidecarError) bool { return errors.Is(f, dlq.ErrBadRequest) }); i >= 0 {
			return nil, failures[i].Err
		}
		return nil, errors.New(describe(failures))
	}
	for _, failed := range failures {
		missing = append(missing, Missing{failed.Sidecar, failed.Err.Error()})
	}
	return missing, nil
}

package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// jobTimeout stands for the fleet's timeout during a replay or a purge, which a busy moment must not interrupt.
const jobTimeout = 30 * time.Second

var (
	errNotCounted = errors.New("it was not there when the records were counted, so it is left alone")
	// beforeAll is a Through that leaves out every record.
	beforeAll = dlq.SourceID(store.FirstEntryID(time.UnixMicro(1)))
)

// member is a sidecar's store during one request. It answers Info from the survey, so nothing waits for a silent sidecar.
type member struct {
	dlq.Backend
	*report
	bounds bounds // nil: none

	// A dlq.Client makes one call at a time to a member.
	counted  *dlq.SourceID // by its last Stats
	answered bool          // its last call has succeeded
}

func (m *member) Info(context.Context) (dlq.StoreInfo, error) {
	if err := cmp.Or(m.err, m.storeErr, m.sidecar.state().silence); err != nil {
		return dlq.StoreInfo{}, err
	}
	if _, counted := m.bounds[m.store.ID]; m.bounds != nil && !counted {
		return dlq.StoreInfo{}, errNotCounted
	}
	return m.store, nil
}

func (m *member) bounded(f dlq.Filter) dlq.Filter {
	if m.bounds != nil {
		f.Through = cmp.Or(m.bounds[m.store.ID], beforeAll)
	}
	return f
}

func call[T any](ctx context.Context, m *member, timeout time.Duration, request func(context.Context) (T, error)) (T, error) {
	result, err := whileThere(ctx, m.sidecar, max(timeout, m.sidecar.timeout), request)
	m.answered = err == nil
	return result, err
}

func (m *member) Stats(ctx context.Context, f dlq.Filter) (dlq.Stats, error) {
	stats, err := call(ctx, m, 0, func(ctx context.Context) (dlq.Stats, error) { return m.Backend.Stats(ctx, m.bounded(f)) })
	if err == nil {
		m.counted = &stats.Through
	}
	return stats, err
}

func (m *member) List(ctx context.Context, f dlq.Filter, after dlq.RecordID, limit int) (dlq.Page, error) {
	return call(ctx, m, 0, func(ctx context.Context) (dlq.Page, error) { return m.Backend.List(ctx, m.bounded(f), after, limit) })
}

func (m *member) Show(ctx context.Context, id dlq.RecordID) (dlq.Record, error) {
	return call(ctx, m, 0, func(ctx context.Context) (dlq.Record, error) { return m.Backend.Show(ctx, id) })
}

func (m *member) Audit(ctx context.Context, before time.Time, limit int) ([]dlq.AuditEntry, error) {
	return call(ctx, m, 0, func(ctx context.Context) ([]dlq.AuditEntry, error) { return m.Backend.Audit(ctx, before, limit) })
}

// Replay and Purge get a filter that the member's bounded Stats have narrowed.
func (m *member) Replay(ctx context.Context, f dlq.Filter, options dlq.ReplayOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	return call(ctx, m, timeoutOf(options.DryRun), func(ctx context.Context) (dlq.Progress, error) { return m.Backend.Replay(ctx, f, options, watch) })
}

func (m *member) Purge(ctx context.Context, f dlq.Filter, options dlq.PurgeOptions, watch func(dlq.Progress)) (dlq.Progress, error) {
	return call(ctx, m, timeoutOf(options.DryRun), func(ctx context.Context) (dlq.Progress, error) { return m.Backend.Purge(ctx, f, options, watch) })
}

func timeoutOf(dryRun bool) time.Duration {
	if dryRun {
		return 0
	}
	return jobTimeout
}

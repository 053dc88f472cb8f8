package failover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/proxy/internal/standby"
)

// waitForResends lets the producers that have outlived a sidecar's restart resend what its last run may have written.
// The source recognises such a batch. After a switch nothing could, so each producer's first batches to a partition
// would be in doubt, and arrive after later ones. It waits for a minute at most, which is not part of the request's timeout.
func (m *move) waitForResends(ctx context.Context) error {
	if m.request.Force {
		return nil
	}
	var reports []standby.Report
	err := m.waitUntil(ctx, time.Now().Add(m.request.Timeout), "for the sidecars' reports", mendSidecars, func(ctx context.Context) (err error) {
		reports, err = m.Switch.Reports(ctx)
		return err
	})
	if err != nil {
		return err
	}
	reports = slices.DeleteFunc(reports, func(r standby.Report) bool { return r.Stopped || r.ResendsUntil.IsZero() })
	if len(reports) == 0 {
		return nil
	}
	last := slices.MaxFunc(reports, func(a, b standby.Report) int { return a.ResendsUntil.Compare(b.ResendsUntil) })
	until := time.Now().Add(min(time.Until(last.ResendsUntil), delivery.ResendWithin)) // whatever its clock says
	return m.waitUntil(ctx, until.Add(m.request.Timeout), "for resends", "--force does without", func(context.Context) error {
		if left := time.Until(until); left > 0 {
			return fmt.Errorf("%s has restarted under running producers, which have %s left", last.Sidecar, left.Round(time.Second))
		}
		return nil
	})
}

package partition

import (
	"time"

	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// Check leaves the partition's health alone. A registry that is away must not spend the budget of any batch.
func (h *host) Check(entries []store.Entry, since time.Time, done func([][]delivery.Fault, error)) {
	h.Host.Check(entries, since, func(faults [][]delivery.Fault, err error) {
		done(faults, err)
		h.owner.afterEvent()
	})
}

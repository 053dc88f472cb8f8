package manager

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/weirmq/weir/internal/store"
)

const auditDoneTimeout = 2 * time.Second

// AuditDone adds an action to the audit log after the fact. It is for one that must not depend on the store, as a
// failover must not on a Redis that was lost with the cluster. The log line is written either way.
func (mgr *Manager) AuditDone(ctx context.Context, action string, request url.Values, outcome string, failure error) error {
	entry, _ := mgr.newAuditEntry(ctx, action, request)
	entry.Outcome = outcome
	if failure != nil {
		entry.Error = fmt.Sprintf("%.1000s", failure)
	}
	mgr.log.Info("audit", "action", action, "actor", entry.Actor, "outcome", outcome, "failed", failure != nil)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), auditDoneTimeout)
	defer cancel()
	return mgr.saveAuditEntry(ctx, &entry, store.Tx{})
}

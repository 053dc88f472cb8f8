package manager

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

const (
	// A look that repeats one of the last sameLookWithin adds no entry, or a script that polls would fill the disk.
	sameLookWithin = 10 * time.Minute
	maxRecentLooks = 4096
)

// recentLooks has the time at which each look was last audited, by a hash of who saw what.
type recentLooks struct {
	mu    sync.Mutex
	times map[[sha256.Size]byte]time.Time
}

func (l *recentLooks) has(look [sha256.Size]byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.times[look]) < sameLookWithin
}

func (l *recentLooks) add(look [sha256.Size]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.times == nil || len(l.times) == maxRecentLooks {
		l.times = map[[sha256.Size]byte]time.Time{}
	}
	l.times[look] = time.Now()
}

// auditLook must succeed before the records are shown.
func (mgr *Manager) auditLook(ctx context.Context, action string, request url.Values, shown ...dlq.Details) error {
	if len(shown) == 0 {
		return nil
	}
	entry, trail := mgr.newAuditEntry(ctx, action, request)
	ids := make([]dlq.RecordID, len(shown))
	for i := range shown {
		ids[i] = shown[i].ID
		trail.nameTopic(shown[i].Topic)
	}
	entry.Outcome, entry.Topics = fmt.Sprintf("%d shown", len(ids)), trail.topics
	if readerOf(ctx) != nil {
		entry.Outcome += ", under the policy's masks"
	}
	look := sha256.Sum256(fmt.Appendf(nil, "%q %s %s %s", entry.Actor, action, entry.Outcome, ids))
	if mgr.looks.has(look) {
		return nil
	}
	var tx store.Tx
	trail.name(&tx, runsOfIDs(ids))
	if err := mgr.saveAuditEntry(ctx, &entry, tx); err != nil {
		return fmt.Errorf("cannot write the audit log, so no record is shown: %w", err)
	}
	mgr.looks.add(look)
	return nil
}

package delivery

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const (
	// ResendWithin is how soon a client that has lost a connection resends, once it has another. One that keeps its
	// records' timestamps shows which batches are that old, and is believed for as long as it may go on trying.
	ResendWithin    = time.Minute
	oldResendWithin = 10 * time.Minute
)

// Switchover is how a partition stands between a primary and a standby. It is nil without a standby, and never changes.
type Switchover struct {
	// ClusterID is the active cluster's, if that is known. Left is when the sidecar last moved, or zero.
	ClusterID string
	Left      time.Time
	// Held is when a planned switch began, or zero. Until it ends, only what is in doubt or was stored earlier is sent.
	Held time.Time
}

// Holds reports whether a planned switch is under way.
func (s *Switchover) Holds() bool { return s != nil && !s.Held.IsZero() }

// Elsewhere reports whether scope is of the cluster that is not active. Nothing is sent under it.
// A sidecar that has never moved meets one in a shared store, if others have.
func (s *Switchover) Elsewhere(scope store.Scope) bool {
	return s != nil && scope.ClusterID != s.ClusterID && (s.ClusterID != "" || !s.Left.IsZero())
}

// Recent reports whether a client may still resend what went to the other cluster.
func (s *Switchover) Recent(now time.Time) bool { return s != nil && now.Sub(s.Left) < oldResendWithin }

// MayBeResend reports whether b may have gone out within scope before its producer appeared at this run of the sidecar.
//
// On one cluster a lane supposes that of its first five batches, since a resend settles it for free. A switch
// would make dead letters of them, so there the supposition needs grounds.
func (s *Switchover) MayBeResend(b wire.Batch, scope store.Scope, appeared, now time.Time) bool {
	until := appeared
	if s.Elsewhere(scope) && !s.Left.IsZero() && s.Left.Before(until) {
		until = s.Left
	}
	stamped := time.UnixMilli(b.FirstTimestamp())
	newer := stamped.After(until) && stamped.Before(now.Add(time.Second))
	return now.Sub(until) < ResendWithin || !newer && now.Sub(until) < oldResendWithin
}

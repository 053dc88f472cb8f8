package dlq

import (
	"net/url"
	"slices"
	"strconv"

	"github.com/weirmq/weir/internal/store"
)

// PurgeOptions say how to purge.
type PurgeOptions struct {
	// IncludeOutbox also deletes records that would be delivered by themselves.
	IncludeOutbox bool
	// DryRun changes nothing. Done and Left then say what would be deleted, and what would not.
	DryRun bool
}

// Query spells the options as the admin API reads them. It always has include_outbox: a sidecar
// that does not know that parameter would delete its outbox, and refuses the request instead.
func (o PurgeOptions) Query() url.Values {
	q := url.Values{"include_outbox": {strconv.FormatBool(o.IncludeOutbox)}}
	if o.DryRun {
		q.Set("dry_run", "true")
	}
	return q
}

// Reach returns the filter for the records that a purge by f has to delete, or else to report as left.
// A key, a header or a field reaches history too. A filter that only happens to match records in the outbox does not reach them.
func (o PurgeOptions) Reach(f Filter) Filter {
	switch {
	case len(f.States) > 0:
	case f.ByContent():
		f.States = States()
	case !o.IncludeOutbox && !f.asksForOutbox():
		f.States = []string{StateDead}
	}
	return f
}

// asksForOutbox reports whether a filter without states means its records wherever they are.
func (f *Filter) asksForOutbox() bool {
	return len(f.IDs) > 0 || slices.ContainsFunc(f.Reasons, func(reason string) bool {
		return slices.Contains([]store.Reason{store.ReasonSpooled, store.ReasonSplit, store.ReasonDedupe, store.ReasonCopy, store.ReasonUnchecked}, store.Reason(reason))
	})
}

package manager

import (
	"path"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// insideGroups reports whether the filter may choose only some records of a group.
func insideGroups(f dlq.Filter) bool {
	return len(f.IDs) > 0 || f.ByContent() || !f.Since.IsZero() || !f.Until.IsZero()
}

func matchesGroup(f *dlq.Filter, k store.GroupKey) bool {
	among := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	matchesTopic := func(glob string) bool { matched, _ := path.Match(glob, k.Topic); return matched }
	return among(f.States, stateNames[k.State]) && (len(f.States) > 0 || k.State != store.Replayed) &&
		among(f.Teams, k.Team) && among(f.Principals, k.Principal) &&
		(among(f.Reasons, string(k.Reason)) || k.InDoubt && among(f.Reasons, string(store.ReasonInDoubt))) &&
		(len(f.Topics) == 0 || slices.ContainsFunc(f.Topics, matchesTopic))
}

func matchesTime(f *dlq.Filter, t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || t.Before(f.Until))
}

// onlyState narrows the filter to one pending state, and reports whether it can still match.
func onlyState(f dlq.Filter, state store.State) (dlq.Filter, bool) {
	possible := len(f.States) == 0 || slices.Contains(f.States, stateNames[state])
	f.States = []string{stateNames[state]}
	return f, possible
}

// storedAfter reports whether a source lies past a filter's Through.
func storedAfter(source store.EntryID, through dlq.SourceID) bool {
	return !through.IsZero() && dlq.SourceID(source).Compare(through) > 0
}

package dlq

import (
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// maxFilterIDs is the most records that one request may name.
const maxFilterIDs = 10_000

// Reasons lists the reasons for which a record can be stored.
func Reasons() []string {
	return []string{
		string(store.ReasonExhausted), string(store.ReasonInDoubt), string(store.ReasonSpooled), string(store.ReasonInvalid),
		string(store.ReasonDenied), string(store.ReasonSplit), string(store.ReasonDedupe), string(store.ReasonPoison),
		string(store.ReasonCopy), string(store.ReasonImported),
	}
}

// States lists the states that a filter can ask for.
func States() []string { return slices.Sorted(maps.Values(stateNames)) }

// Filter chooses the records that match all of its fields, and any item of a list.
// The zero Filter chooses every pending record.
type Filter struct {
	IDs          []RecordID
	Topics       []string // globs
	Teams        []string
	Reasons      []string
	States       []string // none: dead and outbox
	Key          []byte   // nil: any
	Since, Until time.Time
	// Through leaves out what was stored after this entry, so that a command
	// acts on no more than an operator was shown. Zero: no bound.
	Through store.EntryID
}

// Narrows reports whether a user has chosen anything less than all pending records.
func (f *Filter) Narrows() bool {
	return len(f.Topics)+len(f.Teams)+len(f.Reasons)+len(f.States) > 0 || f.insideGroups()
}

// insideGroups reports whether the filter may choose only some records of a group.
func (f *Filter) insideGroups() bool {
	return len(f.IDs) > 0 || f.Key != nil || !f.Since.IsZero() || !f.Until.IsZero()
}

func (f *Filter) matchesGroup(k store.GroupKey) bool {
	among := func(list []string, item string) bool { return len(list) == 0 || slices.Contains(list, item) }
	matchesTopic := func(glob string) bool { matched, _ := path.Match(glob, k.Topic); return matched }
	return among(f.States, stateNames[k.State]) && (len(f.States) > 0 || k.State != store.Replayed) &&
		among(f.Teams, k.Team) && (among(f.Reasons, string(k.Reason)) || k.InDoubt && among(f.Reasons, string(store.ReasonInDoubt))) &&
		(len(f.Topics) == 0 || slices.ContainsFunc(f.Topics, matchesTopic))
}

func (f *Filter) matchesTime(t time.Time) bool {
	return !t.Before(f.Since) && (f.Until.IsZero() || t.Before(f.Until))
}

// only narrows the filter to one pending state, and reports whether it can still match.
func (f Filter) only(state store.State) (Filter, bool) {
	possible := len(f.States) == 0 || slices.Contains(f.States, stateNames[state])
	f.States = []string{stateNames[state]}
	return f, possible
}

// Query spells the filter as ParseFilter reads it.
func (f *Filter) Query() url.Values {
	q := url.Values{}
	for name, list := range map[string][]string{"topic": f.Topics, "team": f.Teams, "reason": f.Reasons, "state": f.States} {
		if len(list) > 0 {
			q[name] = list
		}
	}
	for _, id := range f.IDs {
		q.Add("id", id.String())
	}
	if f.Key != nil {
		q.Set("key", string(f.Key))
	}
	for name, t := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !t.IsZero() {
			q.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	if f.Through != (store.EntryID{}) {
		q.Set("through", f.Through.String())
	}
	return q
}

// ParseFilter reads a filter from names and values. It refuses a name that it does not
// know and a value that is empty, since either would widen a purge without a word.
func ParseFilter(q url.Values, now time.Time) (f Filter, err error) {
	for _, name := range slices.Sorted(maps.Keys(q)) {
		if len(q[name]) > 1 && slices.Contains([]string{"key", "since", "until", "through"}, name) {
			return f, badRequest("%s is given twice", name)
		}
		for _, value := range q[name] {
			if err := f.set(name, value, now); err != nil {
				return f, err
			}
		}
	}
	if len(f.IDs) > maxFilterIDs {
		return f, badRequest("%d IDs are given, and the limit is %d; use a filter, or several commands", len(f.IDs), maxFilterIDs)
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return f, badRequest("since (%s) is not before until (%s)", f.Since.Format(time.RFC3339), f.Until.Format(time.RFC3339))
	}
	slices.SortFunc(f.IDs, RecordID.Compare)
	f.IDs = slices.Compact(f.IDs)
	return f, nil
}

func (f *Filter) set(name, value string, now time.Time) (err error) {
	oneOf := func(list *[]string, choices []string) error {
		word := keyword(value)
		if *list = append(*list, word); !slices.Contains(choices, word) {
			return badRequest("%s %q is not one of %s", name, value, strings.Join(choices, ", "))
		}
		return nil
	}
	if value == "" && name != "key" {
		return badRequest("%s is empty; give it a value or leave it out", name)
	}
	switch name {
	case "id":
		var id RecordID
		id, err = ParseRecordID(value)
		f.IDs = append(f.IDs, id)
	case "topic":
		if _, err := path.Match(value, ""); err != nil {
			return badRequest("topic %q is not a name or a glob such as 'payments.*'", value)
		}
		f.Topics = append(f.Topics, value)
	case "team":
		f.Teams = append(f.Teams, value)
	case "reason":
		err = oneOf(&f.Reasons, Reasons())
	case "state":
		err = oneOf(&f.States, States())
	case "key":
		f.Key = append([]byte{}, value...)
	case "since":
		f.Since, err = parseMoment(name, value, now)
	case "until":
		f.Until, err = parseMoment(name, value, now)
	case "through":
		if f.Through, err = store.ParseEntryID(value); err != nil {
			err = badRequest("through: %v", err)
		}
	default:
		err = badRequest("there is no parameter %q", name)
	}
	return err
}

// parseMoment reads a time, or an age. A time without a zone is in that of now.
func parseMoment(name, text string, now time.Time) (time.Time, error) {
	age := strings.TrimSpace(strings.TrimSuffix(strings.TrimPrefix(text, "-"), "ago"))
	if d, err := time.ParseDuration(age); err == nil && d >= 0 {
		return now.Add(-d), nil
	}
	if number, isDays := strings.CutSuffix(age, "d"); isDays {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.Add(-time.Duration(days) * 24 * time.Hour), nil
		}
	}
	if t, err := parseTime(text, now.Location()); err == nil {
		return t, nil
	}
	return time.Time{}, badRequest("%s %q is not an age such as 90m or 2d, or a time such as 2026-03-01T14:00:00Z", name, text)
}

// parseTime reads the usual spellings of ISO 8601.
func parseTime(text string, zone *time.Location) (t time.Time, err error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
	} {
		if t, err = time.ParseInLocation(layout, text, zone); err == nil {
			break
		}
	}
	return t, err
}

// keyword spells a word of a fixed list as the list does.
func keyword(text string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(text)), "-", "_")
}

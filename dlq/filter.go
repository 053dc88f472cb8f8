package dlq

import (
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

// MaxFilterIDs is the most records that one request may name.
const MaxFilterIDs = 10_000

// Reasons lists the reasons for which a record can be stored.
func Reasons() []string {
	return []string{
		string(store.ReasonExhausted), string(store.ReasonInDoubt), string(store.ReasonSpooled), string(store.ReasonInvalid),
		string(store.ReasonDenied), string(store.ReasonSplit), string(store.ReasonDedupe), string(store.ReasonPoison),
		string(store.ReasonCopy), string(store.ReasonImported), string(store.ReasonUnchecked),
	}
}

// States lists the states that a filter can ask for.
func States() []string { return []string{StateDead, StateOutbox, StateDelayed, StateReplayed} }

// Filter chooses the records that match all of its fields, and any item of a list.
// The zero Filter chooses every pending record, but a replay or a purge of them all needs All.
type Filter struct {
	IDs        []RecordID
	Topics     []string // globs
	Teams      []string
	Principals []string
	Reasons    []string
	States     []string // none: dead, outbox and delayed
	Key        []byte   // nil: any
	// Headers and Where are headers and fields with their values. Of terms with one name, any may match.
	Headers, Where []Term
	Since, Until   time.Time
	// Through leaves out what was stored after this batch, so that a command
	// acts on no more than an operator was shown. Zero: no bound.
	Through SourceID
	// All lets a Client replay or purge by a filter that narrows nothing.
	// Without it, a list of IDs that happens to be empty is an error, and does not mean every record.
	All bool
}

// Narrows reports whether a user has chosen anything less than all pending records.
func (f *Filter) Narrows() bool {
	terms := len(f.IDs) + len(f.Topics) + len(f.Teams) + len(f.Principals) + len(f.Reasons) + len(f.States)
	return terms > 0 || f.ByContent() || !f.Since.IsZero() || !f.Until.IsZero()
}

// Query spells the filter as ParseFilter reads it.
func (f *Filter) Query() url.Values {
	q := url.Values{}
	for name, list := range map[string][]string{"topic": f.Topics, "team": f.Teams, "principal": f.Principals, "reason": f.Reasons, "state": f.States} {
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
	for name, terms := range map[string][]Term{"header": f.Headers, "where": f.Where} {
		for _, term := range terms {
			q.Add(name, term.String())
		}
	}
	for name, t := range map[string]time.Time{"since": f.Since, "until": f.Until} {
		if !t.IsZero() {
			q.Set(name, t.UTC().Format(time.RFC3339Nano))
		}
	}
	if !f.Through.IsZero() {
		q.Set("through", f.Through.String())
	}
	return q
}

// ParseFilter reads a filter from names and values. It refuses a name that it does not
// know and a value that is empty, since either would widen a purge without a word.
func ParseFilter(q url.Values, now time.Time) (f Filter, err error) {
	for _, name := range slices.Sorted(maps.Keys(q)) {
		if len(q[name]) > 1 && slices.Contains([]string{"key", "since", "until", "through"}, name) {
			return f, input.BadRequest("%s is given twice", name)
		}
		for _, value := range splitLists(name, q[name]) {
			if err := f.set(name, value, now); err != nil {
				return f, err
			}
		}
	}
	if len(f.IDs) > MaxFilterIDs {
		return f, input.BadRequest("%d IDs are given, and the limit is %d; use a filter, or several commands", len(f.IDs), MaxFilterIDs)
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return f, input.BadRequest("since (%s) is not before until (%s)", f.Since.Format(time.RFC3339), f.Until.Format(time.RFC3339))
	}
	slices.SortFunc(f.IDs, RecordID.Compare)
	f.IDs = slices.Compact(f.IDs)
	return f, nil
}

// splitLists reads "a, b" as two values, except of the parameters whose values may have commas.
func splitLists(name string, values []string) (items []string) {
	if !slices.Contains([]string{"id", "topic", "team", "reason", "state"}, name) {
		return values
	}
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			items = append(items, strings.TrimSpace(item))
		}
	}
	return items
}

func (f *Filter) set(name, value string, now time.Time) (err error) {
	oneOf := func(list *[]string, choices []string) error {
		word := input.Keyword(value)
		*list = append(*list, word)
		if !slices.Contains(choices, word) {
			return input.BadRequest("%s %q is not one of %s", name, value, strings.Join(choices, ", "))
		}
		return nil
	}
	if value == "" && name != "key" {
		return input.BadRequest("%s is empty; give it a value or leave it out", name)
	}
	switch name {
	case "id":
		var id RecordID
		id, err = ParseRecordID(value)
		f.IDs = append(f.IDs, id)
	case "topic":
		if _, err := path.Match(value, ""); err != nil {
			return input.BadRequest("topic %q is not a name or a glob such as 'payments.*'", value)
		}
		f.Topics = append(f.Topics, value)
	case "team":
		f.Teams = append(f.Teams, value)
	case "principal":
		f.Principals = append(f.Principals, value)
	case "reason":
		err = oneOf(&f.Reasons, Reasons())
	case "state":
		err = oneOf(&f.States, append(States(), StateDelivered))
	case "key":
		f.Key = append([]byte{}, value...)
	case "header":
		err = addTerm(&f.Headers, name, value)
	case "where":
		err = addTerm(&f.Where, name, value)
	case "since":
		f.Since, err = parseMoment(name, value, now)
	case "until":
		f.Until, err = parseMoment(name, value, now)
	case "through":
		if err := f.Through.UnmarshalText([]byte(value)); err != nil {
			return input.BadRequest("through: %v", err)
		}
	default:
		err = input.BadRequest("there is no parameter %q", name)
	}
	return err
}

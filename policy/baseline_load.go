package policy

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/yamlfile"
)

// maxBelowBaseline bounds the warnings about rules that ask for less.
const maxBelowBaseline = 5000

// isBaselineFile also takes the plural, so that its error suggests the right key.
func isBaselineFile(doc *yamlfile.Document) bool {
	return doc != nil && (doc.Has("baseline") || doc.Has("baselines") && !doc.Has("team"))
}

func (l *loader) addBaselines(doc *yamlfile.Document, problems Problems) {
	defer func() { l.problems = append(l.problems, problems...) }()
	var (
		baselines []*Baseline
		places    yamlfile.Places
	)
	found := doc.Decode(baselineFileKeys(&baselines).Located(&places), yamlfile.Options{})
	if doc.Has("team") || doc.Has("rules") {
		problems.Errorf(places.Of("baseline"), "a baseline holds for every team, so it stands in a file of its own, without team and rules")
		return
	}
	problems = append(problems, found...)
	if len(l.baselines)+len(baselines) > maxBaselines {
		problems.Errorf(places.Of("baseline"), "there are more than %d baselines; let one name several topics", maxBaselines)
		return
	}
	for _, b := range baselines {
		l.patterns += len(b.Rule.Topics) + len(b.Except)
		l.compileSchema(b.Rule, &problems)
		warnOfKeywords(slices.Concat(b.Rule.Topics, b.Except), &problems)
	}
	if problems.Failed() {
		return
	}
	l.baselines = append(l.baselines, baselines...)
	if l.copy != nil {
		if err := l.copy.addBaselines(places.Of().File, doc); err != nil {
			problems.Errorf(places.Of(), "%v", err)
		}
	}
}

var (
	baselineKey  = regexp.MustCompile(`(?im)^[\s{"']*baselines?["']?\s*:`)
	baselineWord = regexp.MustCompile(`(?i)base?[-_ ]?li`) // misspelt too
	teamKey      = regexp.MustCompile(`(?im)^[^#\n]*\b(team|rules)["']?\s*:`)
)

// mayBeBaseline reports whether a file that does not load may be meant as a baseline, and so must not be passed over.
// A file that is empty, unreadable or garbled says nothing itself. Only the last good policy or its name can then tell, and
// without either it is passed over: one team's slip must not keep every new pod of the company from starting.
func mayBeBaseline(file string, last *Copy) bool {
	text, _ := yamlfile.ReadText(file)
	switch {
	case last != nil && last.hasBaselinesIn(file):
		return true
	case teamKey.MatchString(text):
		return baselineKey.MatchString(text)
	}
	return baselineWord.MatchString(filepath.Base(file) + "\n" + text)
}

// findRulesBelowBaselines warns where a team asks for less than it will get. A key that it leaves out asks for nothing.
func (l *loader) findRulesBelowBaselines() {
	warned := 0
	for _, b := range l.baselines {
		for _, team := range l.teams {
			for _, rule := range team.Rules {
				if warned >= maxBelowBaseline || l.comparisons >= maxComparisons {
					return
				}
				var found Problems
				if b.Rule.Mode == Enforce {
					found = b.shortfalls(rule)
				}
				if len(found) > 0 && l.reaches(b, rule) {
					l.problems = append(l.problems, found...)
					warned += len(found)
				}
			}
		}
	}
}

// reaches reports whether some topic may fall under both.
func (l *loader) reaches(b *Baseline, rule *Rule) bool {
	for i := range rule.Topics {
		own := &rule.Topics[i]
		for j := range b.Rule.Topics {
			floor := &b.Rule.Topics[j]
			l.comparisons += 1 + len(b.Except)
			if l.comparisons >= maxComparisons {
				return false // a warning is not worth more time, and the floor holds without it
			}
			excepted := func(except Glob) bool { return except.covers(own) || except.covers(floor) }
			if !own.shadowed && own.overlaps(floor) && !slices.ContainsFunc(b.Except, excepted) {
				return true
			}
		}
	}
	return false
}

func (b *Baseline) shortfalls(rule *Rule) (found Problems) {
	floor := b.Rule
	warn := func(at yamlfile.Position, asked, demanded string, floorAt yamlfile.Position) {
		found.Warnf(at, "team %s asks for %s, but the baseline at %s has %s, which wins; ask for as much, or have the topics added to its except",
			rule.Team, asked, floorAt, demanded)
	}
	if rule.Mode == Observe && (floor.Acks != AcksNone || floor.hasChecks()) {
		found.Warnf(rule.places.Of("mode"), "mode: observe holds only for team %s's own rule; the baseline at %s is enforced on these topics all the same",
			rule.Team, floor.places.Of("mode"))
	}
	for _, group := range [][]limit{limits, recordLimits} {
		for _, l := range group {
			if !l.weaker(rule, floor) || !l.askedFor(rule) {
				continue
			}
			asked := l.key + ": " + l.show(rule)
			if origin := rule.origin(l.key); strings.HasPrefix(origin, "preset") {
				asked += " (" + origin + ")"
			}
			warn(l.place(rule), asked, l.key+": "+l.show(floor), floor.places.Of(l.key))
		}
	}
	for _, sum := range []struct {
		key           string
		own, demanded bool
	}{
		{"mask", len(rule.Mask) > 0, len(floor.Mask) > 0},
		{"records.require_headers", len(rule.Records.RequireHeaders) > 0, len(floor.Records.RequireHeaders) > 0},
		{"records.json_schema", rule.Records.JSONSchema != "", floor.Records.JSONSchema != ""},
		{"records.schema", rule.Records.Schema.Any(), floor.Records.Schema.Any()},
	} {
		recordsOff := sum.key != "mask" && rule.places.Has("records") && !rule.Records.Any()
		if sum.demanded && !sum.own && (rule.places.Has(sum.key) || recordsOff) {
			warn(rule.places.Of(sum.key, "records"), sum.key+": off", sum.key, floor.places.Of(sum.key))
		}
	}
	return found
}

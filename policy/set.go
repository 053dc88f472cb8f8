package policy

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/weirmq/weir/internal/yamlfile"
)

// Client is who sent a request. ID is the client's own claim; Principal is empty unless it authenticated.
type Client struct {
	ID, Principal string
}

// Team is one file.
type Team struct {
	Name string
	// A client belongs to the team if it matches each of these lists that is not empty.
	ClientIDs, Principals []Glob
	Rules                 []*Rule

	places yamlfile.Places
}

// File is the path that the team was loaded from, or "" for the built-in one.
func (t *Team) File() string { return t.places.Of().File }

// Claims reports whether the team's match covers the client.
func (t *Team) Claims(c Client) bool {
	return (len(t.ClientIDs) == 0 || matchAny(t.ClientIDs, c.ID)) &&
		(len(t.Principals) == 0 || c.Principal != "" && matchAny(t.Principals, c.Principal))
}

// Set is a loaded folder of team files. It is immutable and safe for concurrent use. The zero Set has no rules.
type Set struct {
	teams    []*Team
	pinned   bool // teams is the one team that every client belongs to
	warnings Problems
	skipped  int
	hash     string
	masking  []*Rule // those with a mask; if pinned, also of the other teams, whose records may share the store
	retrying []retryingRule

	baselines    []*Baseline
	baselineHash string
	raised       raisedRules

	// Topic patterns by their literal ends, so that a decision looks only at rules that could match.
	byEnds  map[ends][]candidate
	lengths []endLengths // of all keys, each once
}

type ends struct{ prefix, suffix string }

type endLengths struct{ prefix, suffix int }

type candidate struct {
	topic *Glob
	team  *Team
	rule  *Rule
	order int // of the rule in its file
}

func newSet(teams []*Team, pinned bool) *Set {
	s := &Set{teams: teams, pinned: pinned, masking: maskingRules(teams), retrying: retryingRules(teams), byEnds: map[ends][]candidate{}}
	for _, team := range teams {
		for _, rule := range team.Rules {
			rule.deriveStateRules()
		}
	}
	lengths := map[endLengths]bool{}
	for _, c := range candidates(teams) {
		key := ends{c.topic.prefix, c.topic.suffix}
		s.byEnds[key] = append(s.byEnds[key], c)
		lengths[endLengths{len(key.prefix), len(key.suffix)}] = true
	}
	s.lengths = slices.Collect(maps.Keys(lengths))
	return s
}

func candidates(teams []*Team) []candidate {
	var all []candidate
	for _, team := range teams {
		for order, rule := range team.Rules {
			for i := range rule.Topics {
				if rule.Topics[i].text != "" { // else it failed to parse
					all = append(all, candidate{&rule.Topics[i], team, rule, order})
				}
			}
		}
	}
	return all
}

// Everything returns a Set that gives every client and topic a copy of this rule.
func Everything(rule *Rule) *Set {
	all := *rule
	all.Topics = []Glob{{text: "*", rest: []step{{set: anyByte, star: true}}}}
	s := newSet([]*Team{{Name: rule.Team, Rules: []*Rule{&all}}}, false)
	s.computeHashes()
	return s
}

// Decide returns the rule in force for a client and topic, baselines included, or nil if there is none. It allocates nothing,
// except when a rule first meets a baseline.
func (s *Set) Decide(c Client, topic string) *Rule { return s.Raise(s.Written(c, topic), topic) }

// Written returns the rule that a client's team has written for a topic, or nil. Baselines say nothing about consumers.
func (s *Set) Written(c Client, topic string) *Rule {
	// Loading has made sure that at most one team claims the pair, so the earliest match is the rule.
	var best *candidate
	for _, length := range s.lengths {
		if length.prefix+length.suffix > len(topic) {
			continue
		}
		found := s.byEnds[ends{topic[:length.prefix], topic[len(topic)-length.suffix:]}]
		for i := range found {
			next := &found[i]
			if (best == nil || next.order < best.order) && (s.pinned || next.team.Claims(c)) && next.topic.match(topic) {
				best = next
			}
		}
	}
	if best == nil {
		return nil
	}
	return best.rule
}

// Rule returns the rule that the team's clients get for a topic, or nil.
func (t *Team) Rule(topic string) *Rule {
	for _, rule := range t.Rules {
		if matchAny(rule.Topics, topic) {
			return rule
		}
	}
	return nil
}

// TeamRule returns the rule that the named team has for a topic, or nil.
func (s *Set) TeamRule(team, topic string) *Rule {
	if i := slices.IndexFunc(s.teams, func(t *Team) bool { return t.Name == team }); i >= 0 {
		return s.teams[i].Rule(topic)
	}
	return nil
}

// RulesFor returns each rule that some client may get for a topic, baselines included.
func (s *Set) RulesFor(topic string) (rules []*Rule) {
	unclaimed := true
	for _, team := range s.teams {
		if rule := team.Rule(topic); rule != nil {
			rules = append(rules, s.Raise(rule, topic))
			unclaimed = unclaimed && !s.pinned && len(team.ClientIDs)+len(team.Principals) > 0
		}
	}
	if floor := s.Raise(nil, topic); floor != nil && unclaimed {
		rules = append(rules, floor)
	}
	return rules
}

// Teams returns the teams in force, ordered by file name. The caller must not change them.
func (s *Set) Teams() []*Team { return s.teams }

// Pinned reports whether every client belongs to one team, whatever its match says.
func (s *Set) Pinned() bool { return s.pinned }

// FirstRule returns the first rule of a team, or else of a baseline, that satisfies f, or nil.
func (s *Set) FirstRule(f func(*Rule) bool) *Rule {
	for _, team := range s.teams {
		if i := slices.IndexFunc(team.Rules, f); i >= 0 {
			return team.Rules[i]
		}
	}
	for _, b := range s.baselines {
		if f(b.Rule) {
			return b.Rule
		}
	}
	return nil
}

// Warnings returns what loading found doubtful.
func (s *Set) Warnings() Problems { return s.warnings }

// Skipped returns the number of other teams' files that Options.SkipBroken passed over.
func (s *Set) Skipped() int { return s.skipped }

// Holder holds the Set in force. A reload swaps it whole. It is safe for concurrent use.
type Holder struct {
	set atomic.Pointer[Set]
}

// NewHolder returns a Holder of s.
func NewHolder(s *Set) *Holder {
	h := new(Holder)
	h.Store(s)
	return h
}

// Load returns the Set in force.
func (h *Holder) Load() *Set { return h.set.Load() }

// Store puts s in force.
func (h *Holder) Store(s *Set) { h.set.Store(s) }

package policy

import (
	"slices"
	"strconv"
	"sync"

	"github.com/weirmq/weir/internal/yamlfile"
)

// maxRaisedRules bounds the combinations of a rule and baselines that are remembered. Past it they are made anew.
const maxRaisedRules = 10_000

// raisedRules remembers what Raise has made, so that a decision allocates only the first time.
type raisedRules struct {
	mu    sync.RWMutex
	rules map[combination]*Rule
}

type combination struct {
	rule *Rule // nil: no team has one
	// Baselines by their index: those that cover the topic, and those of them whose records apply to it.
	covering, checking byteSet
}

// Raise returns what is in force for a topic where a team has this rule, which may be nil:
//
//	the team's rule   enforced                        observed beside it
//	enforce           it, raised to the baselines     the baselines under mode: observe
//	observe           the baselines alone             it, raised to the baselines under mode: observe
//	none              the baselines alone             the baselines under mode: observe
//
// If nothing is enforced, the result is the observed rule.
func (s *Set) Raise(rule *Rule, topic string) *Rule {
	key := combination{rule: rule}
	for i, b := range s.baselines {
		if b.covers(topic) {
			key.covering = key.covering.with(byte(i))
			if b.Rule.Records.Any() && b.checksRecordsOf(topic) {
				key.checking = key.checking.with(byte(i))
			}
		}
	}
	if key.covering == (byteSet{}) {
		return rule
	}
	s.raised.mu.RLock()
	raised := s.raised.rules[key]
	s.raised.mu.RUnlock()
	if raised != nil {
		return raised
	}
	raised = s.combine(key)
	s.raised.mu.Lock()
	defer s.raised.mu.Unlock()
	if s.raised.rules == nil || len(s.raised.rules) >= maxRaisedRules {
		s.raised.rules = map[combination]*Rule{}
	}
	s.raised.rules[key] = raised
	return raised
}

func (s *Set) combine(key combination) *Rule {
	enforced, observed := s.raiseIn(Enforce, key), s.raiseIn(Observe, key)
	if enforced == nil {
		observed.deriveStateRules()
		return observed
	}
	if observed != nil {
		if !enforced.BaselineOnly {
			observed.OnInvalid = enforced.OnInvalid
		}
		observed.deriveStateRules()
	}
	enforced.Observed = observed
	enforced.deriveStateRules()
	return enforced
}

// raiseIn returns a new rule from the team's and the baselines that have this mode, or nil if none has.
func (s *Set) raiseIn(mode Mode, key combination) (raised *Rule) {
	team := key.rule
	if team != nil && team.Mode == mode {
		raised = new(*team)
		raised.written, raised.fromBaselines = team, map[string]Setting{}
	}
	for i, b := range s.baselines {
		if !key.covering.has(byte(i)) || b.Rule.Mode != mode {
			continue
		}
		if raised == nil {
			raised = b.alone(team)
		}
		raised.raiseTo(b.Rule)
		if key.checking.has(byte(i)) {
			raised.addRecords(b.Rule)
		}
	}
	return raised
}

// alone starts a rule that has nothing of the team's but its name. team may be nil.
func (b *Baseline) alone(team *Rule) *Rule {
	rule := floorRule("", b.Rule.Mode)
	rule.Topics, rule.places = b.Rule.Topics, yamlfile.Places{"": b.Rule.places.Of()}
	mode := Setting{Origin: baselineOrigin(b.Rule, "mode")}
	if team != nil {
		rule.Team = team.Team
		if team.Mode == Observe {
			mode.Overrides = string(Observe) + " (" + team.origin("mode") + ")"
		}
	}
	rule.fromBaselines = map[string]Setting{
		"topics": {Origin: baselineOrigin(b.Rule, "topics")}, "mode": mode, "on_exhausted": {Origin: "no team's rule"},
	}
	return rule
}

func baselineOrigin(floor *Rule, keys ...string) string {
	return "baseline " + floor.places.Of(keys...).String()
}

// limit is a key whose values are ordered from weak to strict.
type limit struct {
	key, group string
	weaker     func(r, floor *Rule) bool
	raise      func(r, floor *Rule)
	show       func(r *Rule) string
}

var limits = []limit{{
	key:    "acks",
	weaker: func(r, floor *Rule) bool { return r.Acks.WeakerThan(floor.Acks) },
	raise:  func(r, floor *Rule) { r.Acks = floor.Acks },
	show:   func(r *Rule) string { return r.Acks.String() },
}, {
	key: "require.replication_factor", group: "require",
	weaker: func(r, floor *Rule) bool { return r.Require.ReplicationFactor < floor.Require.ReplicationFactor },
	raise:  func(r, floor *Rule) { r.Require.ReplicationFactor = floor.Require.ReplicationFactor },
	show:   func(r *Rule) string { return offIfZero(strconv.Itoa(r.Require.ReplicationFactor)) },
}, {
	key: "require.min_insync_replicas", group: "require",
	weaker: func(r, floor *Rule) bool { return r.Require.MinInsyncReplicas < floor.Require.MinInsyncReplicas },
	raise:  func(r, floor *Rule) { r.Require.MinInsyncReplicas = floor.Require.MinInsyncReplicas },
	show:   func(r *Rule) string { return offIfZero(strconv.Itoa(r.Require.MinInsyncReplicas)) },
}, {
	key: "require.unclean_election", group: "require",
	weaker: func(r, floor *Rule) bool { return !r.Require.NoUncleanElection && floor.Require.NoUncleanElection },
	raise:  func(r, _ *Rule) { r.Require.NoUncleanElection = true },
	show:   func(r *Rule) string { return strconv.FormatBool(!r.Require.NoUncleanElection) },
}, {
	key: "max_record_bytes",
	weaker: func(r, floor *Rule) bool {
		return floor.MaxRecordBytes > 0 && (r.MaxRecordBytes == 0 || r.MaxRecordBytes > floor.MaxRecordBytes)
	},
	raise: func(r, floor *Rule) { r.MaxRecordBytes = floor.MaxRecordBytes },
	show:  func(r *Rule) string { return offIfZero(yamlfile.FormatSize(r.MaxRecordBytes)) },
}}

// recordLimits are raised only where the baseline's records apply.
var recordLimits = []limit{{
	key: "records.require_key", group: "records",
	weaker: func(r, floor *Rule) bool { return !r.Records.RequireKey && floor.Records.RequireKey },
	raise:  func(r, _ *Rule) { r.Records.RequireKey = true },
	show:   func(r *Rule) string { return strconv.FormatBool(r.Records.RequireKey) },
}, {
	key: "records.require_json", group: "records",
	weaker: func(r, floor *Rule) bool { return !r.Records.ChecksJSON() && floor.Records.RequireJSON },
	raise:  func(r, _ *Rule) { r.Records.RequireJSON = true },
	show:   func(r *Rule) string { return strconv.FormatBool(r.Records.RequireJSON) },
}}

// askedFor reports whether the rule chose its value, as opposed to leaving the key out.
func (l *limit) askedFor(r *Rule) bool {
	switchedOff := l.group == "require" && r.Require == Require{} || l.group == "records" && !r.Records.Any()
	return r.origin(l.key) != "default" || switchedOff && r.places.Has(l.group)
}

// place is where the rule asked for its value.
func (l *limit) place(r *Rule) yamlfile.Position {
	if l.group == "" {
		return r.places.Of(l.key, "preset")
	}
	return r.places.Of(l.key, l.group, "preset")
}

func (r *Rule) raiseLimits(limits []limit, floor *Rule) {
	for _, l := range limits {
		if !l.weaker(r, floor) {
			continue
		}
		l.raise(r, floor)
		setting := Setting{Origin: baselineOrigin(floor, l.key)}
		if own := r.written; own != nil && l.askedFor(own) {
			setting.Overrides = l.show(own) + " (" + l.place(own).String() + ")"
		}
		r.fromBaselines[l.key] = setting
	}
}

func (r *Rule) raiseTo(floor *Rule) {
	r.raiseLimits(limits, floor)
	r.addSettings(floor, "mask")
	r.Mask = slices.Concat(r.Mask, floor.Mask)
}

// addRecords keeps the floor's checks as a part of their own: two schemas cannot be made one, and a team's records.schema
// must not change what the floor's require_json reads. The fields of r.Records become the sum, for those who only ask what is on.
func (r *Rule) addRecords(floor *Rule) {
	sum, added := &r.Records, &floor.Records
	if sum.parts == nil && sum.Any() {
		sum.parts = []*Records{new(*sum)}
	}
	r.raiseLimits(recordLimits, floor)
	r.addSettings(floor, "records.require_headers", "records.json_schema", "records.schema.value", "records.schema.key")
	sum.parts = append(sum.parts, added)
	sum.RequireHeaders = slices.Concat(sum.RequireHeaders, added.RequireHeaders)
	if added.schema != nil {
		sum.JSONSchema, sum.schema = added.JSONSchema, added.schema
	}
	if added.Schema.Value != "" {
		sum.Schema.Value = added.Schema.Value
	}
	if added.Schema.Key != "" {
		sum.Schema.Key = added.Schema.Key
	}
}

// addSettings describes keys whose values add up. It is called before they are added.
func (r *Rule) addSettings(floor *Rule, keys ...string) {
	before := r.Settings()
	for _, added := range floor.Settings() {
		if !slices.Contains(keys, added.Key) || added.Value == "off" {
			continue
		}
		sum := Setting{Value: added.Value, Origin: baselineOrigin(floor, added.Key, "records.schema")}
		if i := slices.IndexFunc(before, func(s Setting) bool { return s.Key == added.Key && s.Value != "off" }); i >= 0 {
			if before[i].Value == added.Value {
				continue
			}
			sum.Value, sum.Origin = before[i].Value+", "+sum.Value, before[i].Origin+" and "+sum.Origin
		}
		r.fromBaselines[added.Key] = sum
	}
}

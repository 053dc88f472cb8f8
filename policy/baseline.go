package policy

import (
	"errors"
	"slices"
	"strings"

	y "github.com/weirmq/weir/internal/yamlfile"
)

// maxBaselines is the size of a byteSet, which says which of them cover a topic.
const maxBaselines = 256

// Baseline is a floor under every team's rules, and under the topics that have none. It must not be changed once loaded.
type Baseline struct {
	// Rule holds its topics and what it demands. What it leaves out demands nothing.
	Rule   *Rule
	Except []Glob
}

// floorRule is what a baseline's demands are laid on where no team enforces a rule. Nobody has asked for custody there, so a
// success means what it does without the sidecar: that each record is in the log. That is also what state needs. But see Spooling.
func floorRule(team string, mode Mode) *Rule {
	rule := DefaultRule(team)
	rule.Mode, rule.Acks, rule.OnExhausted = mode, AcksNone, RetryLater
	rule.BaselineOnly, rule.ForState = true, true
	return rule
}

func baselineFileKeys(baselines *[]*Baseline) y.Value {
	return y.Object(
		y.Key("baseline", "A floor under all teams' rules and under topics that have none, or a list of such. The stricter value wins.",
			y.List(baselines, func(b **Baseline) y.Value {
				*b = &Baseline{Rule: floorRule("", Enforce)}
				return (*b).keys().Located(&(*b).Rule.places)
			}).NotEmpty()).Required(),
	)
}

func (b *Baseline) keys() y.Value {
	r := b.Rule
	own := []y.Field{
		y.Key("except", "Globs for topics that this baseline leaves out.", y.OrOff(&b.Except, y.Names(&b.Except, ",", globItem(parseTopicGlob)))),
		y.Key("mode", "observe counts and logs what enforce (the default) would do. A team's mode does not change it.", y.Enum(&r.Mode, Enforce, Observe)),
		y.Key("acks", "The weakest acknowledgement: 0, 1 or all. A client that asks for less is upgraded.", y.Scalar(&r.Acks, acksSchema(), parseAcks)),
	}
	shared := r.keys()
	return y.Object(slices.Concat(shared.Pick("topics"), own, shared.Pick(demandKeys[1:]...))...).Then(func(y.Position) error {
		if !slices.ContainsFunc(demandKeys, r.places.Has) {
			return errors.New("this baseline demands nothing; give it one of " + strings.Join(demandKeys, ", "))
		}
		return nil
	})
}

var demandKeys = []string{"acks", "require", "max_record_bytes", "records", "mask"}

func (b *Baseline) covers(topic string) bool {
	return matchAny(b.Rule.Topics, topic) && !matchAny(b.Except, topic)
}

// checksRecordsOf takes a topic that b covers. A framework decides the format of its own topics, and would stop at the first
// record that is refused, so records does not reach them through a pattern that was written for a company's topics.
func (b *Baseline) checksRecordsOf(topic string) bool {
	underscored := strings.HasPrefix(topic, "__") || topic == "_schemas" || strings.HasPrefix(topic, "_confluent")
	if !underscored && StateOf("", topic, false) == NoState {
		return true
	}
	for i := range b.Rule.Topics {
		g := &b.Rule.Topics[i]
		named := !strings.HasSuffix(g.text, "*") || underscored && strings.HasPrefix(g.text, "_")
		if named && g.match(topic) {
			return true
		}
	}
	return false
}

// Settings lists the keys that the baseline sets, and its mode.
func (b *Baseline) Settings() (settings []Setting) {
	b.keys().Walk(func(key, value string) {
		if key == "mode" || b.Rule.places.Has(key) || key == "records.schema.value" && value != "" {
			settings = append(settings, Setting{Key: key, Value: value, Origin: b.Rule.origin(key)})
		}
	})
	return settings
}

// Baselines returns those in force, in the order of their files. The caller must not change them.
func (s *Set) Baselines() []*Baseline { return s.baselines }

// Author says whose rule this is, for a refusal.
func (r *Rule) Author() string {
	switch {
	case r.BaselineOnly:
		return "the company's baseline"
	case len(r.fromBaselines) > 0:
		return "the policy of team " + r.Team + ", raised to the company's baseline,"
	}
	return "the policy of team " + r.Team
}

// Passes reports whether an enforced rule has nothing to do for a client with these acks, whose batches then go on as they came.
// A client that a baseline upgrades does get a lane: acks=all brings errors that it would not have met, and the lane retries
// those without doubling a record.
func (r *Rule) Passes(acks Acks) bool {
	return r.BaselineOnly && !acks.WeakerThan(r.Acks) && !r.hasChecks()
}

// Spooling returns what a baseline alone becomes for a client that it upgrades to acks=all, or else nil. Below
// min.insync.replicas such a client could write before, and must not get errors now. The caller makes sure that the store
// is durable, and that the writes are not state.
func (r *Rule) Spooling(acks Acks) *Rule {
	if acks == AcksAll {
		return nil
	}
	return r.forState.spooling
}

func (r *Rule) deriveSpooling() {
	if r.BaselineOnly && r.Mode == Enforce && r.Acks == AcksAll {
		spooling := *r
		spooling.OnExhausted, spooling.ForState = Spool, false
		r.forState.spooling = &spooling
	}
}

// SkipsRecords returns the baselines that cover a topic, and whose records do not reach it since it is named as a framework's.
func (s *Set) SkipsRecords(topic string) (skipping []*Baseline) {
	for _, b := range s.baselines {
		if b.Rule.Records.Any() && b.covers(topic) && !b.checksRecordsOf(topic) {
			skipping = append(skipping, b)
		}
	}
	return skipping
}

func (r *Rule) hasChecks() bool {
	return r.Require != Require{} || r.MaxRecordBytes > 0 || r.Records.Any()
}

// RejectsAcks reports whether on_weak_acks refuses a client. It goes by the team's own level, so that a baseline which raises
// that level upgrades the clients in between, and locks none out.
func (r *Rule) RejectsAcks(acks Acks) bool {
	own := r
	if r.written != nil {
		own = r.written
	}
	return r.OnWeakAcks == Reject && acks.WeakerThan(own.Acks)
}

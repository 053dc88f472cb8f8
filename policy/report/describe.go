package report

import (
	"strings"

	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/reload"
)

// Policy is the response at PolicyPath.
type Policy struct {
	reload.Status
	httpapi.Build
	Baselines []Rule `json:"baselines"`
	Teams     []Team `json:"teams"` // with their rules as written
}

// Team is one team in force.
type Team struct {
	Name    string `json:"name"`
	File    string `json:"file"`
	Clients string `json:"clients"` // who belongs to it, in words
	Rules   []Rule `json:"rules"`
}

// Rule is one rule, with each value and its origin.
type Rule struct {
	Source   string           `json:"source"`
	Settings []policy.Setting `json:"settings"`
}

func describePolicy(set *policy.Set, status reload.Status) Policy {
	p := Policy{Status: status, Baselines: []Rule{}, Teams: []Team{}}
	for _, b := range set.Baselines() {
		p.Baselines = append(p.Baselines, Rule{b.Rule.Source(), b.Settings()})
	}
	for _, team := range set.Teams() {
		p.Teams = append(p.Teams, describeTeam(set, team, team.Rules...))
	}
	return p
}

func describeTeam(set *policy.Set, team *policy.Team, rules ...*policy.Rule) Team {
	t := Team{Name: team.Name, File: team.File(), Clients: describeClients(set, team), Rules: []Rule{}}
	for _, rule := range rules {
		t.Rules = append(t.Rules, Rule{rule.Source(), rule.Settings()})
	}
	return t
}

func describeClients(set *policy.Set, team *policy.Team) string {
	if set.Pinned() {
		return "every client of this sidecar"
	}
	var parts []string
	describe := func(what string, globs []policy.Glob) {
		patterns := make([]string, len(globs))
		for i, glob := range globs {
			patterns[i] = glob.String()
		}
		if len(globs) > 0 {
			parts = append(parts, what+" "+strings.Join(patterns, ", "))
		}
	}
	describe("client IDs", team.ClientIDs)
	describe("principals", team.Principals)
	if parts == nil {
		return "every client"
	}
	return strings.Join(parts, " with ")
}

// Explanation is the response at ExplainPath. Each of its teams has just the rule for the topic.
type Explanation struct {
	Topic     string `json:"topic"`
	ClientID  string `json:"client_id"`
	Principal string `json:"principal,omitempty"`
	// Applies is nil if the client's writes pass through unchanged. It has no name if only baselines apply.
	Applies *Team `json:"applies"`
	// BaselineOnly says that nothing of a team's rule is in Applies.
	BaselineOnly bool `json:"baseline_only,omitempty"`
	// Observed is under mode: observe while Applies is enforced.
	Observed *Team `json:"observed,omitempty"`
	// SpoolsUpgraded says that the baseline alone spools for a client that asks for less than acks=all, if the store is
	// durable and the topic is not compacted.
	SpoolsUpgraded bool `json:"spools_upgraded,omitempty"`
	// RecordsSkipped are the places of baselines whose records do not reach the topic, since it is named as a framework's.
	RecordsSkipped []string `json:"records_skipped,omitempty"`
	// State says why the writes are not taken into custody. The rule in Applies then has the values for state.
	State policy.State `json:"state,omitempty"`
	// CompactionUnknown says why it is not known whether the topic is compacted, if that would change the rule.
	CompactionUnknown string `json:"compaction_unknown,omitempty"`
	// Others have a rule for the topic, but not for this client.
	Others []Team `json:"others"`
}

// Explain finds the rule for a client and topic. Without a cluster it knows only the policy.
func Explain(set *policy.Set, client policy.Client, topic string, cluster Cluster) Explanation {
	e := Explanation{Topic: topic, ClientID: client.ID, Principal: client.Principal, Others: []Team{}}
	written, own := set.Written(client, topic), new(policy.Team)
	for _, team := range set.Teams() {
		switch rule := team.Rule(topic); rule {
		case nil:
		case written:
			own = team
		default:
			e.Others = append(e.Others, describeTeam(set, team, rule))
		}
	}
	rule := set.Raise(written, topic)
	if rule == nil {
		return e
	}
	e.Applies, e.BaselineOnly = new(describeTeam(set, own, rule)), rule.BaselineOnly
	e.SpoolsUpgraded = rule.Spooling(policy.AcksLeader) != nil && policy.StateOf(client.ID, topic, false) == policy.NoState
	for _, b := range set.SkipsRecords(topic) {
		e.RecordsSkipped = append(e.RecordsSkipped, b.Rule.Source())
	}
	e.explainState(rule, cluster)
	if rule.Observed != nil {
		e.Observed = new(describeTeam(set, own, rule.Observed))
	}
	return e
}

func (e *Explanation) explainState(rule *policy.Rule, cluster Cluster) {
	if rule.StateCustody || rule.BaselineOnly {
		return
	}
	var settings upstream.Settings
	unknown := "only a running sidecar can tell; ask one with --admin"
	if cluster != nil {
		var err error
		unknown = "the cluster lists no cleanup.policy"
		settings, err = cluster.TopicSettings(e.Topic)
		if err != nil {
			unknown = err.Error()
		}
	}
	e.State = policy.StateOf(e.ClientID, e.Topic, settings.Compacted())
	e.Applies.Rules[0].Settings = rule.SettingsFor(e.State)
	if e.State == policy.NoState && settings.CleanupPolicy == "" && rule.OnExhausted != policy.RetryLater {
		e.CompactionUnknown = unknown
	}
}

package guarantee

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
)

// Risk is a way in which writes fall short.
type Risk string

// The risks.
const (
	MayLose      Risk = "may lose"      // a record that the client takes for written is not in the topic
	MayDuplicate Risk = "may duplicate" // a record is in the topic twice
	Refused      Risk = "refused"       // the rule fails the client's writes
	Unknown      Risk = "unknown"       // the topic's settings could not be read, or leave something out
)

// GrantDescribeConfigs is the remedy for settings that the sidecar may not read.
const GrantDescribeConfigs = "grant the sidecar's principal DescribeConfigs on the topic"

// Finding is one cause of a risk, and the line that would remove it.
type Finding struct {
	Risk Risk   `json:"risk"`
	Why  string `json:"why"`
	Mend string `json:"mend"`
}

// Case is one client's writes to one topic.
type Case struct {
	Topic       string
	Rule        *policy.Rule // nil: none matches
	Seen        *Traffic     // nil: assess the weakest client that the rule lets in
	Settings    TopicSettings
	SettingsErr error
}

// State says why the case's writes are state, if they are, whatever the rule makes of that.
func (c Case) State() policy.State {
	clientID := ""
	if c.Seen != nil {
		clientID = c.Seen.ClientID
	}
	return policy.StateOf(clientID, c.Topic, c.Settings.Compacted())
}

// Assess lists everything that stands between a case and "neither lost nor duplicated".
func Assess(c Case) []Finding {
	a := assessment{Case: c, findings: []Finding{}}
	a.enforced = c.Rule != nil && c.Rule.Mode == policy.Enforce && (c.Seen == nil || !c.Seen.Transactional)
	if a.enforced {
		a.Rule = c.Rule.For(c.State())
	}
	a.refusals()
	if len(a.findings) == 0 {
		a.acks()
		a.actions()
		a.state()
		a.topic()
		a.duplicates()
	}
	return a.findings
}

// Summary names the findings' risks in a few words.
func Summary(findings []Finding) string {
	var risks []string
	for _, risk := range []Risk{Refused, MayLose, MayDuplicate, Unknown} {
		if slices.ContainsFunc(findings, func(f Finding) bool { return f.Risk == risk }) {
			risks = append(risks, string(risk))
		}
	}
	return cmp.Or(strings.Join(risks, ", "), "neither")
}

type assessment struct {
	Case
	enforced bool
	findings []Finding
}

func (a *assessment) add(risk Risk, why, mend string) {
	a.findings = append(a.findings, Finding{risk, why, mend})
}

func (a *assessment) inRule(line string) string { return line + " (" + a.Rule.Source() + ")" }

// asked is the client's own acks.
func (a *assessment) asked() policy.Acks {
	switch {
	case a.Seen == nil && a.enforced:
		return a.Rule.Acks
	case a.Seen == nil, a.Seen.AcksAsked == policy.AcksNone.String():
		return policy.AcksNone
	case a.Seen.AcksAsked == policy.AcksLeader.String():
		return policy.AcksLeader
	}
	return policy.AcksAll
}

// refusals hold in a transaction too.
func (a *assessment) refusals() {
	if a.Rule == nil || a.Rule.Mode != policy.Enforce {
		return
	}
	if a.Rule.RejectsAcks(a.asked()) {
		a.add(Refused, "the client asks for acks="+a.asked().String()+", and the rule rejects weak acks", "in the client: acks="+a.Rule.Acks.String())
	}
	if shortfall := a.Settings.Shortfall(a.Rule.Require); a.SettingsErr == nil && shortfall != "" {
		a.add(Refused, "the topic is weaker than the rule: "+shortfall, a.strengthen(a.Rule.Require))
	}
	if errors.Is(a.SettingsErr, upstream.ErrSettingsDenied) && a.Rule.Require != (policy.Require{}) {
		a.add(Refused, a.SettingsErr.Error()+", so it cannot check require", GrantDescribeConfigs)
	}
}

// strengthen gives the commands that make the topic meet need.
func (a *assessment) strengthen(need policy.Require) string {
	var commands []string
	if replicas := max(need.ReplicationFactor, need.MinInsyncReplicas); a.Settings.ReplicationFactor < replicas {
		commands = append(commands, fmt.Sprintf("weir topic replicas %s %d", a.Topic, replicas))
	}
	settings := ""
	if a.Settings.MinInsyncReplicas != 0 && a.Settings.MinInsyncReplicas < need.MinInsyncReplicas {
		settings += fmt.Sprintf(" min.insync.replicas=%d", need.MinInsyncReplicas)
	}
	if a.Settings.UncleanElection && need.NoUncleanElection {
		settings += " unclean.leader.election.enable=false"
	}
	if settings != "" {
		commands = append(commands, "weir topic config "+a.Topic+settings)
	}
	return strings.Join(commands, " && ")
}

func (a *assessment) acks() {
	asked := a.asked()
	client := "the client asks for acks=" + asked.String()
	if a.Seen == nil {
		client = "a client may ask for acks=" + asked.String()
	}
	switch {
	case asked == policy.AcksAll:
	case a.Rule == nil:
		a.add(MayLose, client+", and no rule applies", a.newRule())
	case a.Rule.BaselineOnly && a.Rule.Mode == policy.Enforce && a.Rule.Acks != policy.AcksAll:
		a.add(MayLose, client+", and the baseline allows that", a.newRule())
	case a.Rule.Mode == policy.Observe:
		a.add(MayLose, client+", and the rule only observes", a.inRule("mode: enforce"))
	case a.Rule.Acks != policy.AcksAll:
		a.add(MayLose, client+", so only the leader has the record when it is acknowledged", a.inRule("acks: all"))
	case asked == policy.AcksNone:
		a.add(MayLose, client+", so it never hears of a write that failed or that died with the sidecar", "in the client: acks=all")
	}
}

func (a *assessment) newRule() string {
	return fmt.Sprintf("in a team's rules: - {topics: ['%s'], preset: durable}", a.Topic)
}

func (a *assessment) actions() {
	if !a.enforced {
		return
	}
	if a.Rule.OnExhausted == policy.Drop {
		a.add(MayLose, "records are dropped when retries run out", a.inRule("on_exhausted: spool"))
	}
	if a.Rule.OnInvalid == policy.Drop {
		a.add(MayLose, "invalid records are dropped", a.inRule("on_invalid: dead_letter"))
	}
}

// state finds the ways in which state could be taken into custody.
func (a *assessment) state() {
	if !a.enforced || !a.Rule.HoldsRecords() {
		return
	}
	const overwrites = "a record that the sidecar held may replace a newer value"
	untold := "the cluster does not tell the topic's cleanup.policy"
	mend := "if it is compacted: " + a.inRule("on_exhausted: retry_later")
	if errors.Is(a.SettingsErr, upstream.ErrSettingsDenied) {
		untold, mend = "DescribeConfigs is denied", GrantDescribeConfigs+"; or, "+mend
	}
	switch state := a.State(); {
	case state == policy.CompactedTopic:
		a.add(MayLose, string(state)+", so "+overwrites, a.inRule("state_custody: false"))
	case state != policy.NoState:
		a.add(MayLose, string(state)+", which takes a record that the sidecar holds to be in the log", a.inRule("state_custody: false"))
	case a.Settings.CleanupPolicy == "" && !errors.Is(a.SettingsErr, upstream.ErrSettingsUnknown):
		a.add(Unknown, untold+", so the sidecar cannot know whether the topic is compacted; if it is, "+overwrites, mend)
	}
}

func (a *assessment) topic() {
	const askProvider = "look up what the cluster's provider promises"
	if a.SettingsErr != nil {
		mend := "let the sidecar reach the cluster"
		if errors.Is(a.SettingsErr, upstream.ErrSettingsDenied) {
			mend = GrantDescribeConfigs
		} else if errors.Is(a.SettingsErr, upstream.ErrSettingsUnsupported) {
			mend = askProvider
		}
		a.add(Unknown, a.SettingsErr.Error()+", so min.insync.replicas and unclean election are not known", mend)
		return
	}
	if a.Settings.ReplicationFactor < 2 {
		a.add(MayLose, "the topic has one replica, so even acks=all rests on one disk", a.strengthen(policy.Require{ReplicationFactor: 3, MinInsyncReplicas: 2}))
	} else if a.Settings.MinInsyncReplicas == 0 {
		a.add(Unknown, "the cluster lists no min.insync.replicas, so it is not known how many replicas have an acknowledged record", askProvider)
	} else if a.Settings.MinInsyncReplicas < 2 {
		a.add(MayLose, "min.insync.replicas is 1, so a leader left alone still acknowledges", a.strengthen(policy.Require{ReplicationFactor: 3, MinInsyncReplicas: 2}))
	}
	if a.Settings.WriteCaching {
		a.add(MayLose, "write.caching is true, so the replicas acknowledge a record that they have not synced", "weir topic config "+a.Topic+" write.caching=false")
	}
	if a.Settings.UncleanElection {
		a.add(MayLose, "a replica that is behind may become the leader", a.strengthen(policy.Require{NoUncleanElection: true}))
	}
}

func (a *assessment) duplicates() {
	const idempotence = "in the client: enable.idempotence=true"
	switch {
	case a.Seen != nil && (a.Seen.Idempotent || a.asked() == policy.AcksNone): // with acks=0 a client never resends
	case a.enforced && a.Rule.Dedupe != nil:
		if a.Seen != nil && a.Seen.WithoutID > 0 {
			a.add(MayDuplicate, fmt.Sprintf("%d records had no message ID, and the client is not idempotent", a.Seen.WithoutID), idempotence)
		}
	case a.enforced && !a.Rule.ForState:
		a.add(MayDuplicate, "a client without idempotence resends if the sidecar's response does not reach it",
			a.inRule("dedupe: {header: message-id, window: 1h}")+", or "+idempotence)
	default:
		a.add(MayDuplicate, "a client without idempotence resends whenever the cluster's response is lost or late", idempotence)
	}
}

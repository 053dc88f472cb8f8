package doctor

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/guarantee"
)

// examineTopic checks a topic against each team's rule for it.
func (d *doctor) examineTopic(ctx context.Context, cluster *upstream.Cluster, set *policy.Set, topic kmsg.MetadataResponseTopic) (findings []Finding) {
	name := *topic.Topic
	cannotWrite := Finding{Failure, "topic " + name, "the sidecar may not write to it", d.vendor.grant(writeTopic)}
	for _, rule := range set.RulesFor(name) {
		// A baseline for '*' does not mean that this service writes to every topic.
		if rule.Team == "" && !slices.Contains(d.Topics, name) {
			continue
		}
		check, before := "topic "+name, len(findings)
		if !cluster.MayWrite(ctx, topic) {
			findings = append(findings, cannotWrite)
		}
		settings, err := cluster.TopicSettings(name)
		subject := guarantee.Case{Topic: name, Rule: rule, Settings: guarantee.TopicSettings(settings), SettingsErr: err}
		if without := withoutRead(rule, subject); without != "" && !cluster.MayRead(ctx, topic) {
			findings = append(findings, Finding{Warning, check, "the sidecar may not read it, so " + without, d.vendor.grant(readTopic)})
		}
		for _, f := range guarantee.Assess(subject) {
			f.Mend = strings.Replace(f.Mend, guarantee.GrantDescribeConfigs, d.vendor.grant(describeTopicConfigs), 1)
			switch f.Risk {
			case guarantee.MayDuplicate: // depends on the clients, which only a running sidecar has seen
			case guarantee.Refused:
				findings = append(findings, Finding{Failure, check, "writes are refused: " + f.Why, f.Mend})
			default:
				findings = append(findings, Finding{Warning, check, string(f.Risk) + ": " + f.Why, f.Mend})
			}
		}
		if len(findings) == before {
			findings = append(findings, Finding{Fine, check, "it meets " + describeRule(rule), ""})
		}
		if state := subject.State(); rule.Mode == policy.Enforce && !rule.BaselineOnly && rule.For(state).ForState {
			findings = append(findings, Finding{Fine, check, "its records are state, since " + string(state) + ", so they get retry_later and are not spooled", ""})
		}
	}
	if len(findings) > 0 || !slices.Contains(d.Topics, name) {
		return findings
	}
	if !cluster.MayWrite(ctx, topic) {
		return []Finding{cannotWrite}
	}
	return []Finding{{Fine, "topic " + name, "the sidecar may write to it, and no rule applies", ""}}
}

func describeRule(rule *policy.Rule) string {
	if rule.BaselineOnly {
		return "the baseline"
	}
	return "the rule of team " + rule.Team
}

// withoutRead says what a rule loses if the sidecar may not read the topic, or is "".
func withoutRead(rule *policy.Rule, subject guarantee.Case) string {
	switch {
	case rule.Consumer != nil, rule.Observed != nil && rule.Observed.Consumer != nil:
		return "its consumers are refused"
	case rule.For(subject.State()).TakesCustody():
		return "a batch whose doubt no resend can end waits for an operator"
	}
	return ""
}

// unlistedTopics returns the topics that were named, by the user or by a rule, and that the cluster does not list.
func unlistedTopics(named []string, set *policy.Set, listed []kmsg.MetadataResponseTopic) []string {
	unlisted := map[string]bool{}
	for _, name := range named {
		unlisted[name] = true
	}
	for _, rule := range rulesOf(set) {
		for _, name := range literals(rule.Topics) {
			unlisted[name] = true
		}
	}
	for _, topic := range listed {
		delete(unlisted, *topic.Topic)
	}
	return slices.Sorted(maps.Keys(unlisted))
}

// examineUnlistedTopic tells a topic that is hidden from one that does not exist.
func (d *doctor) examineUnlistedTopic(ctx context.Context, cluster *upstream.Cluster, name string) []Finding {
	_, err := cluster.Resolve(ctx, name, [16]byte{})
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return []Finding{{Failure, "topic " + name, "the sidecar may not see it, so its other permissions cannot be checked", d.grants(describeTopic, writeTopic)}}
	case err != nil && slices.Contains(d.Topics, name):
		return []Finding{{Warning, "topic " + name, "the cluster does not list it: " + err.Error(), "create it, or correct its name"}}
	}
	return nil
}

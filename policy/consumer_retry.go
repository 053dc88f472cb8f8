package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	y "github.com/weirmq/weir/internal/yamlfile"
)

const (
	groupPlaceholder = "{group}"
	maxRetryDelays   = 100
	maxRetryDelay    = 30 * 24 * time.Hour
)

// ConsumerRetry sends a record that a group failed on to a retry topic, once after each delay.
type ConsumerRetry struct {
	After []time.Duration
	Topic string // may hold {group}, once
}

var notInTopicNames = regexp.MustCompile(`[^a-zA-Z0-9._-]`)

// TopicFor returns a group's retry topic. A character of the group's name that no topic may have becomes '_'.
func (r *ConsumerRetry) TopicFor(group string) string {
	return strings.Replace(r.Topic, groupPlaceholder, notInTopicNames.ReplaceAllString(group, "_"), 1)
}

// Uses reports whether topic is the retry topic of some group.
func (r *ConsumerRetry) Uses(topic string) bool {
	prefix, suffix, perGroup := strings.Cut(r.Topic, groupPlaceholder)
	if !perGroup {
		return topic == r.Topic
	}
	return len(topic) > len(prefix)+len(suffix) && strings.HasPrefix(topic, prefix) && strings.HasSuffix(topic, suffix)
}

// RetryFor returns how a group's failed records are retried, or nil if they are not. The rule may be nil.
func (r *Rule) RetryFor(group string) *ConsumerRetry {
	if r == nil || r.Mode != Enforce || !r.Consumer.Watches(group) {
		return nil
	}
	return r.Consumer.Retry
}

// RetryTopics lists the rule's retry topics, as far as it names them or their groups in full.
func (r *Rule) RetryTopics() (topics []string) {
	if r.Consumer == nil || r.Consumer.Retry == nil {
		return nil
	}
	retry := r.Consumer.Retry
	if !strings.Contains(retry.Topic, groupPlaceholder) {
		return []string{retry.Topic}
	}
	for _, group := range r.Consumer.Groups {
		if !strings.ContainsAny(group.String(), `*?[\`) {
			topics = append(topics, retry.TopicFor(group.String()))
		}
	}
	return topics
}

func (r *ConsumerRetry) keys() y.Value {
	delay := func(d *time.Duration) y.Value { return y.Duration(d, time.Millisecond, maxRetryDelay) }
	return y.Object(
		y.Key("after", "The delay before each retry. After the last, the record is a dead letter.",
			y.Names(&r.After, ",", delay).NotEmpty().Then(func(y.Position) error {
				if len(r.After) > maxRetryDelays {
					return fmt.Errorf("has %d delays, and the limit is %d", len(r.After), maxRetryDelays)
				}
				return nil
			})).Required(),
		y.Key("topic", "The topic that retries are written to. {group} stands for the group's name.",
			y.Scalar(&r.Topic, y.Schema{Type: []string{"string"}}, parseRetryTopic)).Required(),
	)
}

func parseRetryTopic(text string) (string, error) {
	if !wire.LegalTopicName(strings.Replace(text, groupPlaceholder, "g", 1)) {
		return "", errors.New("is not a topic's name, which holds only letters, digits, '.', '_', '-' and one {group}")
	}
	return text, nil
}

// Retries reports whether any rule has consumer.retry.
func (s *Set) Retries() bool { return len(s.retrying) > 0 }

// RetryingRule returns the rule that has a group's failures on origin retried in retryTopic, or nil.
func (s *Set) RetryingRule(group, origin, retryTopic string) *Rule {
	for _, r := range s.retrying {
		if retry := r.rule.RetryFor(group); retry != nil && retry.TopicFor(group) == retryTopic && r.team.Rule(origin) == r.rule {
			return r.rule
		}
	}
	return nil
}

// RuleOfRetryTopic returns a rule of the client's team that writes retries to topic, or nil.
func (s *Set) RuleOfRetryTopic(c Client, topic string) *Rule {
	for _, r := range s.retrying {
		if r.rule.Consumer.Retry.Uses(topic) && (s.pinned || r.team.Claims(c)) {
			return r.rule
		}
	}
	return nil
}

type retryingRule struct {
	team *Team
	rule *Rule
}

func retryingRules(teams []*Team) (rules []retryingRule) {
	for _, team := range teams {
		for _, rule := range team.Rules {
			if rule.Consumer != nil && rule.Consumer.Retry != nil {
				rules = append(rules, retryingRule{team, rule})
			}
		}
	}
	return rules
}

package policy

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy/mask"
)

// Mask returns what is hidden of a topic's stored records. A record does not always know its rule, so this is the sum of
// every rule and baseline that matches the topic: of any team, in any mode, and also behind an earlier rule.
func (s *Set) Mask(topic string) (all mask.Mask) {
	for _, rule := range s.masking {
		if matchAny(rule.Topics, topic) {
			all = append(all, rule.Mask...)
		}
	}
	for _, b := range s.baselines {
		if b.covers(topic) {
			all = append(all, b.Rule.Mask...)
		}
	}
	return all
}

// Masks reports whether any rule or baseline has a mask.
func (s *Set) Masks() bool {
	return len(s.masking) > 0 || slices.ContainsFunc(s.baselines, func(b *Baseline) bool { return len(b.Rule.Mask) > 0 })
}

func maskingRules(teams []*Team) (rules []*Rule) {
	for _, team := range teams {
		for _, rule := range team.Rules {
			if len(rule.Mask) > 0 {
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// maskKey also finds the key where a file's fault is a slip in its spelling.
var maskKey = regexp.MustCompile(`(?im)^[^#\n]*\bmask`)

// mayMask reports whether a file that does not load may have had a mask.
func mayMask(file string) bool {
	text, err := yamlfile.ReadText(file)
	return err != nil || maskKey.MatchString(text)
}

// maskOfAll stands for the masks of such a file, of which neither the topics nor the fields are certain.
func maskOfAll() *Rule {
	all, _ := parseGlob("*")
	return &Rule{Topics: []Glob{all}, Mask: mask.Everything()}
}

// maskCopy is all that a Copy keeps of another team's rule.
type maskCopy struct {
	Topics []string `json:"topics"`
	Fields []string `json:"fields"`
}

func copyMasks(rules []*Rule) (copies []maskCopy) {
	for _, rule := range rules {
		var c maskCopy
		for _, topic := range rule.Topics {
			c.Topics = append(c.Topics, topic.String())
		}
		for _, field := range rule.Mask {
			c.Fields = append(c.Fields, field.String())
		}
		copies = append(copies, c)
	}
	return copies
}

func (c maskCopy) restore() (*Rule, error) {
	rule := new(Rule)
	for _, text := range c.Topics {
		topic, err := parseGlob(text)
		if err != nil {
			return nil, fmt.Errorf("a mask's topic %q %w", text, err)
		}
		rule.Topics = append(rule.Topics, topic)
	}
	for _, text := range c.Fields {
		field, err := mask.ParseField(text)
		if err != nil {
			return nil, fmt.Errorf("a mask's field %q %w", text, err)
		}
		rule.Mask = append(rule.Mask, field)
	}
	return rule, nil
}

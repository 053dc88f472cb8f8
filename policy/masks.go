package policy

import "github.com/weirmq/weir/policy/mask"

// Mask returns what is hidden of a topic's stored records. A record does not always know its rule, so this is the sum of
// every rule that matches the topic: of any team, in any mode, and also behind an earlier rule.
func (s *Set) Mask(topic string) (all mask.Mask) {
	for _, rule := range s.masking {
		if matchAny(rule.Topics, topic) {
			all = append(all, rule.Mask...)
		}
	}
	return all
}

// Masks reports whether any rule has a mask.
func (s *Set) Masks() bool { return len(s.masking) > 0 }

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

package announce

import (
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// The kinds of event that a switch of clusters raises.
const (
	KindFailover     = "failover"
	KindConsumerHeld = "consumer_held"
)

// NotesForTeams returns what to commit so that the webhook of each team's rule for the event's topic is told.
// Without a topic, every webhook is told once.
func NotesForTeams(set *policy.Set, event Event) (notes []store.Note) {
	told := map[string]bool{}
	for _, team := range set.Teams() {
		for _, rule := range team.Rules {
			if rule.Notify != nil && !told[queueOf(rule)] && (event.Topic == "" || team.Rule(event.Topic) == rule) {
				told[queueOf(rule)] = true
				notes = append(notes, Notes(rule, event)...)
			}
		}
	}
	return notes
}

package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/weirmq/weir/internal/yamlfile"
)

const (
	maxConflicts = 200
	// maxComparisons bounds the time that patterns with few literal characters at their ends can take: any two of them
	// have to be compared.
	maxComparisons = 20_000_000
)

// relatedPairs calls visit for each two topic patterns of which the first's prefix starts the second's, and whose suffixes
// agree, until it returns false. No other two can match the same name. It passes over patterns that are shadowed.
func (l *loader) relatedPairs(teams []*Team, visit func(a, b *candidate) bool) {
	all := candidates(teams)
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(a.topic.prefix, b.topic.prefix) })
	for i := range all {
		a := all[i].topic
		for j := i + 1; j < len(all) && !a.shadowed && strings.HasPrefix(all[j].topic.prefix, a.prefix); j++ {
			b := all[j].topic
			if b.shadowed || !strings.HasSuffix(a.suffix, b.suffix) && !strings.HasSuffix(b.suffix, a.suffix) {
				continue
			}
			l.comparisons++
			if l.comparisons == maxComparisons {
				l.problems.Errorf(a.at, "more than %d pairs of topic patterns might overlap, which is too many to check; "+
					"let patterns start or end with more of the topic's name", maxComparisons)
			}
			if l.comparisons >= maxComparisons || !visit(&all[i], &all[j]) {
				return
			}
		}
	}
}

// findConflicts reports each two rules of different teams that could claim the same client and topic.
func (l *loader) findConflicts() {
	teams := l.teams
	index := make(map[*Team]int, len(teams))
	shareClients := make([][]bool, len(teams))
	rivals := make([]bool, len(teams))
	for i, a := range teams {
		index[a] = i
		shareClients[i] = make([]bool, i)
		for j, b := range teams[:i] {
			if couldShare(a.ClientIDs, b.ClientIDs) && couldShare(a.Principals, b.Principals) {
				shareClients[i][j], rivals[i], rivals[j] = true, true, true
			}
		}
	}
	contested := slices.DeleteFunc(slices.Clone(teams), func(t *Team) bool { return !rivals[index[t]] })
	reported := map[[2]*Rule]bool{}
	l.relatedPairs(contested, func(a, b *candidate) bool {
		if a.team == b.team {
			return true
		}
		if index[a.team] < index[b.team] {
			a, b = b, a
		}
		if shareClients[index[a.team]][index[b.team]] && a.topic.overlaps(b.topic) && !reported[[2]*Rule{a.rule, b.rule}] {
			reported[[2]*Rule{a.rule, b.rule}] = true
			l.problems.Errorf(a.topic.at, "teams %q and %q could claim the same client and topic: %q here overlaps %q at %s; "+
				"narrow the topics, or give each team a match that excludes the other's clients",
				a.team.Name, b.team.Name, a.topic, b.topic, b.topic.at)
		}
		return len(reported) < maxConflicts
	})
}

// couldShare reports whether one name could match both lists. An empty list matches every name.
func couldShare(a, b []Glob) bool {
	for i := range a {
		for j := range b {
			if a[i].overlaps(&b[j]) {
				return true
			}
		}
	}
	return len(a) == 0 || len(b) == 0
}

// findShadowedRules warns of patterns that an earlier rule of the same file leaves nothing for.
func (l *loader) findShadowedRules(t *Team) {
	l.relatedPairs([]*Team{t}, func(a, b *candidate) bool {
		// Patterns with equal prefixes come in file order, and a longer prefix cannot cover a shorter one.
		if a.order < b.order && a.topic.covers(b.topic) {
			b.topic.shadowed = true
			l.problems.Warnf(b.topic.at, "%q can never match: %q on line %d comes first and covers it; move this rule above that one",
				b.topic, a.topic, a.topic.at.Line)
		}
		return true
	})
}

// findKeywords warns of a pattern that reads like "everything", and matches one name.
func findKeywords(t *Team, problems *Problems) {
	lists := [][]Glob{t.ClientIDs, t.Principals}
	for _, rule := range t.Rules {
		lists = append(lists, rule.Topics)
		if rule.Consumer != nil {
			lists = append(lists, rule.Consumer.Groups)
		}
	}
	warnOfKeywords(slices.Concat(lists...), problems)
}

func warnOfKeywords(globs []Glob, problems *Problems) {
	for _, g := range globs {
		if strings.EqualFold(g.text, "all") || strings.EqualFold(g.text, "any") {
			problems.Warnf(g.at, "%q matches only that very name; write '*' for every name, or '[%s]%s' to mean this one", g, g.text[:1], g.text[1:])
		}
	}
}

// findContradictions warns of keys that undo one another.
func findContradictions(r *Rule, problems *Problems) {
	warn := func(when bool, key, other, message string) {
		if when {
			problems.Warnf(r.places.Of(key, other), "%s", message)
		}
	}
	exhausted := "on_exhausted: " + string(r.OnExhausted)
	weak := "acks: " + r.Acks.String()
	durable := r.Preset == "durable"

	warn(durable && r.OnExhausted == Drop, "on_exhausted", "", "on_exhausted: drop loses records, which contradicts preset: durable")
	warn(durable && r.OnInvalid == Drop, "on_invalid", "", "on_invalid: drop loses records, which contradicts preset: durable")
	warn(durable && r.Acks != AcksAll, "acks", "", weak+" can lose records, which contradicts preset: durable")
	warn(!durable && r.Require.MinInsyncReplicas > 1 && r.Acks != AcksAll, "acks", "require.min_insync_replicas",
		"require.min_insync_replicas protects only writes with acks: all, but the rule allows "+weak)
	warn(r.Require.ReplicationFactor > 0 && r.Require.MinInsyncReplicas > r.Require.ReplicationFactor,
		"require.min_insync_replicas", "require.replication_factor",
		"require.min_insync_replicas is above require.replication_factor, so a topic with that few replicas is refused all the same")
	warn(r.Acks == AcksNone && r.OnWeakAcks == Reject, "on_weak_acks", "", "on_weak_acks: reject can never apply, since nothing is weaker than acks: 0")
	warn(r.Retry.Backoff > r.Retry.MaxBackoff, "retry.max_backoff", "retry.backoff",
		"retry.backoff is above retry.max_backoff ("+yamlfile.FormatDuration(r.Retry.MaxBackoff)+"), which caps it")
	warn(r.Retry.Attempts > 1 && min(r.Retry.Backoff, r.Retry.MaxBackoff) >= r.Retry.Deadline, "retry.deadline", "retry.backoff",
		"retry.deadline ends before the first retry.backoff does, so nothing is retried")
	warn(r.Dedupe != nil && (r.OnExhausted == Drop || r.OnExhausted.Fails()), "on_exhausted", "dedupe",
		"dedupe stores each record before sending it and keeps it until it is delivered, which contradicts "+exhausted+"; use spool")
	warn(r.Dedupe != nil && r.Acks != AcksAll, "acks", "dedupe",
		"with "+weak+" the cluster can lose a record whose ID dedupe still remembers, so its resend is discarded; use acks: all")
	warn(r.DeadLetterTopic != "" && r.Mode == Enforce && !r.TakesCustody() && r.Consumer == nil, "dead_letter_topic", "",
		"dead_letter_topic has nothing to copy: with "+exhausted+" this rule makes no dead letters")
	warn(r.Notify != nil && r.Mode == Enforce && !r.TakesCustody() && r.Consumer == nil, "notify", "",
		"notify has nothing to tell: with "+exhausted+" this rule neither spools nor dead-letters")
}

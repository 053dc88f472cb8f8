package policy

import (
	"cmp"
	"slices"
	"strings"
)

// State says why a client's writes to a topic are state. The zero value means that they are not.
//
// State is acknowledged only once it is in the log. A framework commits its input on a success, and its next instance
// restores from the log alone. In a compacted topic, a record that comes late replaces a newer value from another writer.
type State string

// The kinds of state. Each value is a reason, for people.
const (
	NoState           State = ""
	CompactedTopic    State = "the topic is compacted"
	MaybeCompacted    State = "the topic's cleanup.policy has not been read yet"
	streamsTopic      State = "the topic is one of Kafka Streams' own"
	connectTopic      State = "the topic is one of Kafka Connect's own"
	mirrorMakerTopic  State = "the topic is one of MirrorMaker's own"
	streamsClient     State = "the client is Kafka Streams"
	connectClient     State = "the client is Kafka Connect or MirrorMaker"
	mirrorMakerClient State = "the client is MirrorMaker"
)

// StateOf recognises Streams, Connect and MirrorMaker 2 by the names that they give to their producers and topics.
func StateOf(clientID, topic string, compacted bool) State {
	switch {
	case isStreamsProducer(clientID):
		return streamsClient
	case strings.HasPrefix(clientID, "connector-producer-"), strings.HasPrefix(clientID, "connector-dlq-producer-"):
		return connectClient
	case strings.HasSuffix(clientID, "|offset-syncs-source-producer"), strings.HasSuffix(clientID, "|offset-syncs-target-producer"):
		return mirrorMakerClient
	case isStreamsTopic(topic):
		return streamsTopic
	case topic == "connect-offsets", topic == "connect-configs", topic == "connect-status":
		// A worker's own producers have no telling ID. Under other names these topics are still compacted.
		return connectTopic
	case strings.HasPrefix(topic, "mm2-") && strings.HasSuffix(topic, "internal"), strings.HasSuffix(topic, ".checkpoints.internal"):
		return mirrorMakerTopic
	case compacted:
		return CompactedTopic
	}
	return NoState
}

// isStreamsProducer matches CLIENT-StreamThread-N-producer, which a user's client.id only begins.
func isStreamsProducer(clientID string) bool {
	return strings.HasSuffix(clientID, "-producer") && strings.Contains(clientID, "-StreamThread-")
}

// isStreamsTopic matches APPLICATION-NAME-changelog and its like. Streams always puts two names before the suffix, so
// product-changelog is an ordinary topic.
func isStreamsTopic(topic string) bool {
	for _, suffix := range [...]string{"-changelog", "-repartition", "-subscription-registration-topic", "-subscription-response-topic"} {
		if names, found := strings.CutSuffix(topic, suffix); found {
			return strings.Contains(names, "-")
		}
	}
	return strings.HasSuffix(topic, "-topic") && strings.Contains(topic, "-KTABLE-FK-JOIN-SUBSCRIPTION-")
}

// stateRules are what a rule becomes for state. They are made with its Set, so that choosing one allocates nothing.
type stateRules struct {
	compacted, framework *Rule
	rejectingDenied      *Rule // nil if the rule does so itself
	spooling             *Rule // see Spooling
}

func (r *Rule) deriveStateRules() {
	compacted := *r
	compacted.ForState, compacted.OnExhausted, compacted.forState = true, RetryLater, stateRules{}
	// A framework takes a success to mean that each record has an offset, so none may be left out.
	framework := compacted
	framework.OnInvalid, framework.OnDenied, framework.Dedupe = Reject, Reject, nil
	r.forState = stateRules{compacted: &compacted, framework: &framework}
	compacted.deriveRejectingDenied()
	r.deriveRejectingDenied()
	r.deriveSpooling()
}

func (r *Rule) deriveRejectingDenied() {
	if r.OnDenied == DeadLetter {
		rejecting := *r
		rejecting.OnDenied = Reject
		r.forState.rejectingDenied = &rejecting
	}
}

// ForOwnCredential returns the rule as it applies to a client that the cluster sees as itself. A denial is then that
// client's own, and no fault of the sidecar's credential, so it gets no custody. r must belong to a Set.
func (r *Rule) ForOwnCredential() *Rule { return cmp.Or(r.forState.rejectingDenied, r) }

// For returns the rule as it applies to that kind of state. r must belong to a Set.
func (r *Rule) For(state State) *Rule {
	switch {
	case state == NoState || r.StateCustody || r.ForState:
		return r
	case state == CompactedTopic || state == MaybeCompacted:
		return r.forState.compacted
	}
	return r.forState.framework
}

// SettingsFor is Settings for that kind of state. The values that it changes have the origin "state".
func (r *Rule) SettingsFor(state State) []Setting {
	written, settings := r.Settings(), r.For(state).Settings()
	for i := range settings {
		if !slices.Contains(written, settings[i]) {
			settings[i].Origin = "state"
		}
	}
	return settings
}

// HoldsRecords reports whether the rule acknowledges valid records that are not in the log, to write them later.
func (r *Rule) HoldsRecords() bool {
	return r.Mode == Enforce && (r.OnExhausted == Spool || r.OnExhausted == DeadLetter || r.Dedupe != nil && !r.ForState)
}

// Covers reports whether the topic's settings matter: a team has a rule for it, or a baseline has require.
func (s *Set) Covers(topic string) bool {
	if slices.ContainsFunc(s.baselines, func(b *Baseline) bool { return b.Rule.Require != Require{} && b.covers(topic) }) {
		return true
	}
	for _, length := range s.lengths {
		if length.prefix+length.suffix > len(topic) {
			continue
		}
		for _, c := range s.byEnds[ends{topic[:length.prefix], topic[len(topic)-length.suffix:]}] {
			if c.topic.match(topic) {
				return true
			}
		}
	}
	return false
}

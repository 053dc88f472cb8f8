package admission

import (
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/schema"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
)

// storedRule returns the rule whose checks a stored batch must pass, or nil if it enforces none.
// A stored batch has no principal, so its team's rule comes first, and the client's ID decides only without one.
func storedRule(set *policy.Set, team, client, topic string) *policy.Rule {
	rule := set.TeamRule(team, topic)
	if rule == nil {
		rule = set.Written(policy.Client{ID: client}, topic)
	}
	rule = set.Raise(rule, topic)
	if rule == nil || rule.Mode != policy.Enforce || rule.MaxRecordBytes == 0 && !rule.Records.Any() {
		return nil
	}
	return rule
}

// RecordCheck returns the checks that a policy makes on each record of a stored batch, or nil if it enforces none.
func RecordCheck(set *policy.Set, schemas *schema.Session, team, client, topic string) func(*wire.Record) error {
	rule := storedRule(set, team, client, topic)
	if rule == nil {
		return nil
	}
	return (&recordRule{rule, topic, schemas}).check
}

// CheckDeferred makes the checks that Defer left out, under the rule that is in force now, on an entry that was stored by since.
// Its error has a schema.PendingError.
func (g *Gate) CheckDeferred(e *store.Entry, since time.Time) ([]Invalid, error) {
	topic := e.Partition.Topic
	rule := storedRule(g.opts.Policies.Load(), e.Team, e.Client, topic)
	if rule == nil {
		return nil, nil
	}
	checks := *rule
	checks.Dedupe = nil
	g.decoders <- struct{}{}
	defer func() { <-g.decoders }()

	found := findings{rule: recordRule{&checks, topic, g.opts.Schemas.Session(since)}}
	if err := e.Batch.ScanRecords(wire.MaxDecompressed, found.visit); err != nil {
		return []Invalid{{Index: -1, Message: "the batch cannot be decoded: " + err.Error()}}, nil
	}
	if found.pending != nil {
		return nil, found.pending
	}
	g.labels.series(e.Team, topic).add(invalid, int64(len(found.invalid)))
	return found.invalid, nil
}

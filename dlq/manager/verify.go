package manager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

// A verification's memory does not grow past these. Each further step reads its partition's newer records once more.
const (
	maxVerifiedRuns    = 500_000 // gathered from receipts, over all partitions
	maxVerifiedRecords = 250_000 // looked for at once, in one
)

// logKey names one partition's log, which a topic that is made again does not continue.
type logKey struct {
	partition store.Partition
	scope     store.Scope
}

func logOf(d *store.Delivery) logKey { return logKey{d.Partition, d.Identity.Scope} }

// verifier is one verification.
type verifier struct {
	dlq.Verification
	manager *Manager
	key     []byte // nil: any
	found   func(dlq.Finding) error

	gathered map[logKey][]receipted
	runs     int
	// keyless counts the records that are not in their logs, and so may or may not have had the key.
	keyless int64
}

// Verify reads the topics for the chosen records that have receipts, and shows found what became of each.
func (mgr *Manager) Verify(ctx context.Context, f dlq.Filter, found func(dlq.Finding) error) (dlq.Verification, error) {
	if err := mgr.checkVerifiable(ctx, &f); err != nil {
		return dlq.Verification{}, err
	}
	onlyReplays := len(f.States) > 0 && !slices.Contains(f.States, dlq.StateDelivered)
	f.States = nil
	pending, err := mgr.Stats(ctx, f)
	if err != nil {
		return dlq.Verification{}, err
	}
	v := verifier{manager: mgr, key: f.Key, found: found, gathered: map[logKey][]receipted{}}
	v.Pending = pending.Total.Records
	began := time.Now()
	err = mgr.eachReceipt(ctx, f, func(r receipted) error {
		if r.batch.Time.After(began.Add(idSlack)) { // or it would never end while an outbox drains
			return errStop
		}
		if onlyReplays && !r.labels.Replay {
			return nil
		}
		v.gathered[logOf(r.batch)] = append(v.gathered[logOf(r.batch)], r)
		v.runs++
		if v.runs < maxVerifiedRuns {
			return nil
		}
		return v.verifyGathered(ctx)
	})
	if err == nil {
		err = v.verifyGathered(ctx)
	}
	if err == nil {
		err = v.warn(ctx, &f)
	}
	return v.Verification, err
}

func (mgr *Manager) checkVerifiable(ctx context.Context, f *dlq.Filter) error {
	switch {
	case mgr.guard == nil:
		return input.BadRequest("this store has no cluster to read, so it cannot verify")
	case slices.Contains(f.States, dlq.StateDead) || slices.Contains(f.States, dlq.StateOutbox) || slices.Contains(f.States, dlq.StateDelayed):
		return input.BadRequest("only what has been delivered can be verified; leave the state out, or give replayed")
	case f.Key != nil && readerOf(ctx) != nil:
		return input.BadRequest("the policy masks records, so verifying by key needs an operator's token; use IDs, a topic or a time")
	}
	return checkReceiptTerms(f, "key")
}

// warn says what the findings leave out.
func (v *verifier) warn(ctx context.Context, f *dlq.Filter) error {
	if v.keyless > 0 {
		v.Warnings = append(v.Warnings, fmt.Sprintf("%d records that may have had this key were not found in their topics; verify without the key to see why", v.keyless))
	}
	tally, _, err := readNote[receiptTally](ctx, v.manager.store, receiptTallyKey)
	if deleted := receiptTime(tally.Deleted); tally.Deleted != "" && deleted.After(earliestChosen(f)) {
		v.Warnings = append(v.Warnings, "receipts up to "+deleted.UTC().Format(time.RFC3339)+" have been deleted, so what was delivered by then is left out")
	}
	return err
}

func (v *verifier) verifyGathered(ctx context.Context) error {
	logs := slices.SortedFunc(maps.Keys(v.gathered), func(a, b logKey) int {
		return cmp.Or(cmp.Compare(a.partition.Topic, b.partition.Topic), cmp.Compare(a.partition.Index, b.partition.Index))
	})
	topics := map[string]describedTopic{}
	for _, log := range logs {
		var step []expected
		for n, r := range v.gathered[log] {
			for i := range r.Count {
				step = append(step, expected{id: r.id(i), batch: r.batch, index: r.index + i})
			}
			if len(step) < maxVerifiedRecords && n+1 < len(v.gathered[log]) {
				continue
			}
			if err := v.verifyStep(ctx, log, v.describe(ctx, topics, log.partition.Topic, r.labels.Principal), step); err != nil {
				return err
			}
			step = step[:0]
		}
	}
	clear(v.gathered)
	v.runs = 0
	return nil
}

// describedTopic is a topic, and the credentials to try for it.
type describedTopic struct {
	TopicFacts
	err      error
	clusters []Cluster
}

// describe asks as the sidecar itself, and then as one who wrote to the topic.
func (v *verifier) describe(ctx context.Context, known map[string]describedTopic, name, principal string) describedTopic {
	topic, asked := known[name]
	if asked {
		return topic
	}
	guards := slices.Compact([]*ReplayGuard{v.manager.guard, v.manager.guard.For(principal)})
	topic.err = errUnreadableLog
	for _, guard := range guards {
		topic.clusters = append(topic.clusters, guard.cluster)
		if topic.err != nil {
			topic.err = retry(ctx, missingTopicPatience, func() (err error) {
				ctx, cancel := context.WithTimeout(ctx, dryRunPatience)
				defer cancel()
				topic.TopicFacts, err = guard.cluster.Topic(ctx, name)
				return err
			})
		}
	}
	known[name] = topic
	return topic
}

func (v *verifier) verifyStep(ctx context.Context, log logKey, topic describedTopic, step []expected) error {
	check := logCheck{manager: v.manager, logKey: log, topic: topic.TopicFacts, key: v.key, records: step}
	check.run(ctx, topic)
	if err := ctx.Err(); err != nil {
		return err
	}
	slices.SortStableFunc(step, func(a, b expected) int { return a.id.Compare(b.id) })
	for len(step) > 0 {
		n := 1
		for n < len(step) && step[n].id == step[0].id {
			n++
		}
		if err := v.report(step[:n]); err != nil {
			return err
		}
		step = step[n:]
	}
	return nil
}

// report makes one finding of a record's receipts, of which there is nearly always one.
func (v *verifier) report(receipts []expected) error {
	r := &receipts[max(slices.IndexFunc(receipts, func(r expected) bool { return r.offsets != nil }), 0)]
	if v.key != nil && r.offsets == nil {
		v.keyless++
	}
	if v.key != nil && !r.hasKey {
		return nil
	}
	finding := dlq.Finding{ID: r.id, Result: r.result, Why: r.why, Delivered: newReceipt(&r.batch.Receipt, int(r.index))}
	for i := range receipts {
		finding.Offsets = append(finding.Offsets, receipts[i].offsets...)
	}
	finding.Offsets = finding.Offsets[:min(len(finding.Offsets), dlq.MaxOffsets)]
	if len(finding.Offsets) > 1 {
		finding.Result, finding.Why = dlq.FoundDoubled, "its partition has the same timestamp, key, headers and value more than once"
	}
	v.Count(finding.Result)
	return v.found(finding)
}

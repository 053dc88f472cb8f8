package poison

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy/internal/produce"
)

// reportMemory is how long a repeated report of one record adds nothing.
const reportMemory = 24 * time.Hour

// Report reads a record that a service failed on from its topic, and stores it for a retry or as a dead letter. It returns a zero ID
// if the group has reported that record already.
func (w *Watcher) Report(ctx context.Context, f dlq.Failure) (dlq.RecordID, error) {
	if f.Principal == "" && w.Principals.PerPrincipal() {
		return dlq.RecordID{}, fmt.Errorf("%w: the report needs the principal as whom the record is to be read", dlq.ErrBadRequest)
	}
	rule := w.Policies.Load().Written(policy.Client{ID: f.ClientID, Principal: f.Principal}, f.Topic)
	id, err := w.keep(ctx, f, rule, false)
	if id != (dlq.RecordID{}) {
		w.log.Warn("stored a record that a service failed on", "group", f.Group, "topic", f.Topic, "partition", f.Partition, "offset", f.Offset, "id", id)
	}
	return id, err
}

// keep is Report for a known rule, without a word in the log. A record that an operator has skipped is not retried.
func (w *Watcher) keep(ctx context.Context, f dlq.Failure, rule *policy.Rule, skipped bool) (dlq.RecordID, error) {
	var none dlq.RecordID
	missing := fmt.Errorf("%w at offset %d of partition %d of topic %.250q", dlq.ErrNoRecord, f.Offset, f.Partition, f.Topic)
	cluster := w.Principals.For(f.Principal)
	t, err := cluster.Resolve(ctx, f.Topic, [16]byte{})
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException), err == nil && int(f.Partition) >= len(t.Partitions):
		return none, missing
	case err != nil:
		return none, fmt.Errorf("cannot ask the cluster about the topic: %w", err)
	}
	records, err := produce.ReadLog(ctx, cluster, t, f.Partition, f.Offset)
	if errors.Is(err, produce.ErrUnreadable) {
		return none, fmt.Errorf("%w: %w", missing, err)
	} else if err != nil {
		return none, fmt.Errorf("cannot read the record: %w", err)
	}
	found, err := served{bytes: records}.first(f.Offset, nil)
	switch {
	case err != nil:
		return none, fmt.Errorf("%w: its batch cannot be decoded: %w", missing, err)
	case found == nil || found.offset != f.Offset:
		return none, missing
	}

	failed, how := w.trace(f, found, rule), "reported"
	if skipped {
		failed.final, how = true, "found"
	}
	// A report is a message that may come twice, so it has a message ID, which counts towards the store's limit.
	once := store.Claim{ID: failureID(failed.origin.Group, scopeOf(t), store.Partition{Topic: t.Name, Index: f.Partition}, f.Offset), Expires: time.Now().Add(reportMemory)}
	id, err := w.storeFailure(ctx, failed, store.Tx{Claims: []store.Claim{once}}, how)
	switch {
	case errors.As(err, new(*store.SeenError)):
		return none, nil
	case err != nil:
		return none, fmt.Errorf("cannot store the record: %w", err)
	}
	return id, nil
}

// failureID names a group's failure on a record, however the sidecar has learnt of it.
func failureID(group string, scope store.Scope, at store.Partition, offset int64) store.MessageID {
	return hashOf("poison report", group, scope.ClusterID, at.Topic, fmt.Sprint(scope.TopicID, at.Index, offset))
}

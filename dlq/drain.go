package dlq

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"
)

// DrainResult counts the records that are pending after a drain.
type DrainResult struct {
	InOutbox    int64 `json:"in_outbox"`
	DeadLetters int64 `json:"dead_letters"`
	Delayed     int64 `json:"delayed,omitempty"` // records that wait to be sent to a retry topic
	// InOtherOutboxes are those of sidecars that share a store with the drained ones. If such a sidecar has died, they wait for
	// another to adopt them. They are counted once the drain has succeeded, and so include any that have arrived since.
	InOtherOutboxes int64 `json:"in_other_outboxes,omitempty"`
}

// NotDrainedError says what one sidecar's outboxes held when a drain's time was up.
type NotDrainedError struct {
	Timeout  time.Duration
	Outboxes []OutboxInfo
}

func (e *NotDrainedError) records() (records int64) {
	for _, o := range e.Outboxes {
		records += o.Records
	}
	return records
}

func (e *NotDrainedError) Error() string {
	const maxNamed = 10
	var text strings.Builder
	fmt.Fprintf(&text, "after %s the outbox still holds %s", e.Timeout, countRecords(e.records()))
	for _, o := range e.Outboxes[:min(len(e.Outboxes), maxNamed)] {
		fmt.Fprintf(&text, "\n  %s, partition %d: %s", o.Topic, o.Partition, countRecords(o.Records))
		if o.Obstacle != "" {
			text.WriteString(": " + strings.ReplaceAll(o.Obstacle, "\n", " "))
		}
	}
	return text.String()
}

func countRecords(n int64) string {
	if n == 1 {
		return "1 record"
	}
	return fmt.Sprintf("%d records", n)
}

// Drain waits until every sidecar's outboxes are empty. Dead letters stay. A sidecar that is not done after
// timeout fails with a [*NotDrainedError]. A timeout of 0 waits until ctx ends.
func (c *Client) Drain(ctx context.Context, timeout time.Duration) (DrainResult, error) {
	fl, err := c.connect(ctx)
	if err != nil {
		return DrainResult{}, err
	}
	var mu sync.Mutex
	undrained := map[*member]*NotDrainedError{}
	// Sidecars that share a store still have outboxes of their own.
	each(fl.sidecars, func(m *member) error {
		left, err := m.awaitEmptyOutboxes(ctx, timeout)
		if len(left) > 0 {
			mu.Lock()
			defer mu.Unlock()
			undrained[m] = &NotDrainedError{Timeout: timeout, Outboxes: left}
		}
		return err
	})
	// The stores are counted first, since a member with an error is left out.
	kept := fl.stats(ctx, Filter{States: []string{StateDead, StateDelayed, StateOutbox}}).Total
	result := DrainResult{DeadLetters: kept.Records - kept.Delayed - kept.InOutbox, Delayed: kept.Delayed}
	if len(undrained) == 0 {
		result.InOtherOutboxes = kept.InOutbox
	}
	parked := map[parkedOutbox]bool{}
	for _, m := range fl.sidecars {
		left := undrained[m]
		if left == nil {
			continue
		}
		left.Outboxes = withoutRepeats(left.Outboxes, m.storeID, parked)
		if len(left.Outboxes) > 0 {
			result.InOutbox += left.records()
			m.err = left
		}
	}
	return result, fl.err()
}

type parkedOutbox struct {
	store, topic, principal string
	partition               int32
}

// withoutRepeats leaves out the parked records that another sidecar of the store has shown, and adds the others to shown.
func withoutRepeats(outboxes []OutboxInfo, store string, shown map[parkedOutbox]bool) (kept []OutboxInfo) {
	for _, o := range outboxes {
		key := parkedOutbox{store, o.Topic, o.Principal, o.Partition}
		if o.ParkedRecords > 0 && shown[key] {
			o.Records, o.ParkedRecords = o.Records-o.ParkedRecords, 0
			if o.Records == 0 {
				continue
			}
		}
		shown[key] = shown[key] || o.ParkedRecords > 0
		kept = append(kept, o)
	}
	return kept
}

// awaitEmptyOutboxes rides out a sidecar or a store that is away for a moment.
func (m *member) awaitEmptyOutboxes(ctx context.Context, timeout time.Duration) (left []OutboxInfo, err error) {
	start := time.Now()
	for {
		info, err := m.info(ctx)
		drained := err == nil && len(info.Outboxes) == 0
		if drained || timeout > 0 && time.Since(start) >= timeout {
			return info.Outboxes, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

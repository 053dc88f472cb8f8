package dlq

import (
	"context"
	"slices"
)

// What Verify finds of a delivered record.
const (
	FoundOnce    = "once"    // it is at its offset, and nowhere else
	FoundDoubled = "doubled" // its partition has an identical record too, which no other record's receipt accounts for
	FoundMissing = "missing" // it is not in the log, and the topic's settings do not explain that
	FoundRemoved = "removed" // retention, DeleteRecords or compaction has been there
	FoundUnknown = "unknown" // the log cannot tell, or cannot be read
)

// Finding is what the topic shows of one record.
type Finding struct {
	ID     RecordID `json:"id"`
	Result string   `json:"result"`
	// Delivered is nil for a record that was asked for by its ID, and has no receipt.
	Delivered *Receipt `json:"delivered,omitempty"`
	// Offsets are where it lies, its own first. At most MaxOffsets are listed.
	Offsets []int64 `json:"offsets,omitempty"`
	Why     string  `json:"why,omitempty"`
	// Sidecar is set by a Client that has several.
	Sidecar string `json:"sidecar,omitempty"`
}

// MaxOffsets is the most copies that a Finding lists.
const MaxOffsets = 10

// Verification counts the findings.
type Verification struct {
	Once    int64 `json:"once"`
	Doubled int64 `json:"doubled"`
	Missing int64 `json:"missing"`
	Removed int64 `json:"removed"`
	Unknown int64 `json:"unknown"`
	// Pending records match the filter too, and have not been delivered.
	Pending  int64    `json:"pending"`
	Warnings []string `json:"warnings,omitempty"`
}

// Count adds one finding's result.
func (v *Verification) Count(result string) {
	switch result {
	case FoundOnce:
		v.Once++
	case FoundDoubled:
		v.Doubled++
	case FoundMissing:
		v.Missing++
	case FoundRemoved:
		v.Removed++
	default:
		v.Unknown++
	}
}

// Verify reads the topics for the chosen records that have been delivered from the stores, and shows found what became of each.
func (c *Client) Verify(ctx context.Context, f Filter, found func(Finding) error) (sum Verification, err error) {
	fl, err := c.connect(ctx)
	if err != nil {
		return sum, err
	}
	unseen := make(map[RecordID]bool, len(f.IDs))
	for _, id := range f.IDs {
		unseen[id] = true
	}
	for _, m := range fl.stores {
		var own Verification
		own, m.err = m.Verify(ctx, f, func(finding Finding) error {
			finding.Sidecar = fl.label(m)
			delete(unseen, finding.ID)
			sum.Count(finding.Result)
			return found(finding)
		})
		sum.Pending += own.Pending
		sum.Warnings = append(sum.Warnings, own.Warnings...)
	}
	sum.Warnings = slices.Compact(slices.Sorted(slices.Values(sum.Warnings)))
	for _, id := range f.IDs {
		if !unseen[id] {
			continue
		}
		sum.Unknown++
		if err := found(Finding{ID: id, Result: FoundUnknown, Why: "no receipt was found: it is pending, was purged, or was delivered too long ago"}); err != nil {
			return sum, err
		}
	}
	return sum, fl.err()
}

package manager

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/internal/store"
)

// eachRecord visits the chosen records after the given one, in the order of their IDs.
func (mgr *Manager) eachRecord(ctx context.Context, w walk, after dlq.RecordID, visit func(s *selection, index int) error) error {
	w.from, w.withBatches = sourceOf(after), true
	return mgr.walk(ctx, w, func(step []*selection) error {
		if w.before != nil {
			if err := w.before(step); err != nil {
				return err
			}
		}
		for family := range byFamily(step) {
			for _, s := range family {
				s.decode()
			}
			for _, r := range inOrder(family) {
				if id := (recordID(&r.Meta, r.index)); id.Compare(after) > 0 {
					if err := visit(r.selection, r.index); err != nil {
						return err
					}
					after = id
				}
			}
			for _, s := range family {
				s.records = nil
			}
		}
		return nil
	})
}

// chosenIDs is for a filter with IDs, which bound the result.
func (mgr *Manager) chosenIDs(ctx context.Context, f dlq.Filter) (map[dlq.RecordID]bool, error) {
	chosen := map[dlq.RecordID]bool{}
	err := mgr.walk(ctx, walk{filter: f}, func(step []*selection) error {
		for _, s := range step {
			if storedAfter(s.Source(), f.Through) {
				continue
			}
			for _, i := range s.indexes() {
				chosen[recordID(&s.Meta, i)] = true
			}
		}
		return nil
	})
	return chosen, err
}

// List returns the first limit records after the given one, or from the start if that is zero.
func (mgr *Manager) List(ctx context.Context, f dlq.Filter, after dlq.RecordID, limit int) (dlq.Page, error) {
	if limit < 1 || limit > dlq.MaxPageSize {
		return dlq.Page{}, input.BadRequest("limit must be from 1 to %d", dlq.MaxPageSize)
	}
	page, w := dlq.Page{Records: []dlq.Summary{}}, walk{filter: f}
	if !f.ByContent() {
		w.stepRecords = limit + 1
	}
	err := mgr.eachRecord(ctx, w, after, func(s *selection, i int) error {
		if len(page.Records) == limit {
			page.Next = page.Records[limit-1].ID
			return errStop
		}
		r := s.decodedRecord(i)
		summary := dlq.Summary{Details: r.Details, Bytes: int(s.Bytes), Key: shorten(r.Key, maxListedKey), Preview: shorten(r.Value, maxPreview)}
		if s.fault == nil {
			summary.Bytes = s.records[i].Size()
		}
		showDecoded(&summary, &r)
		page.Records = append(page.Records, summary)
		return nil
	})
	if err != nil {
		return dlq.Page{}, err
	}
	shown := make([]dlq.Details, len(page.Records))
	for i := range page.Records {
		shown[i] = page.Records[i].Details
	}
	if err := mgr.auditLook(ctx, "list", f.Query(), shown...); err != nil {
		return dlq.Page{}, err
	}
	return page, nil
}

// Show returns one record, in whatever state, or ErrNoRecord.
func (mgr *Manager) Show(ctx context.Context, id dlq.RecordID) (found dlq.Record, err error) {
	err = mgr.eachRecord(ctx, walk{filter: dlq.Filter{IDs: []dlq.RecordID{id}, States: dlq.States()}}, dlq.RecordID{}, func(s *selection, i int) error {
		found = s.decodedRecord(i)
		return errStop
	})
	if err != nil {
		return dlq.Record{}, err
	}
	if found.ID.Source.IsZero() {
		return mgr.showReceipt(ctx, id)
	}
	if err := mgr.auditLook(ctx, "show", url.Values{}, found.Details); err != nil {
		return dlq.Record{}, err
	}
	return found, nil
}

// showReceipt is for a record that left the store when it was delivered. A replayed one stayed, until it was purged or expired.
func (mgr *Manager) showReceipt(ctx context.Context, id dlq.RecordID) (found dlq.Record, err error) {
	err = mgr.eachReceipt(ctx, dlq.Filter{IDs: []dlq.RecordID{id}}, func(r receipted) error {
		if !r.labels.Replay {
			found = r.record(0)
		}
		return errStop
	})
	if err == nil && found.ID.Source.IsZero() {
		err = fmt.Errorf("%w: %s was delivered or purged, or another sidecar has it", dlq.ErrNoRecord, id)
	}
	return found, err
}

// Export writes the chosen records as JSON Lines, in memory that does not grow with their number.
func (mgr *Manager) Export(ctx context.Context, f dlq.Filter, w io.Writer) error {
	if slices.Equal(f.States, []string{dlq.StateDelivered}) {
		return mgr.exportReceipts(ctx, f, w)
	}
	return mgr.audited(ctx, "export", f.Query(), func(trail *auditTrail) (string, error) {
		name := func(step []*selection) error {
			var tx store.Tx
			trail.nameChosen(&tx, step)
			return mgr.store.Commit(ctx, &tx)
		}
		out, count := bufio.NewWriterSize(w, 64<<10), 0
		err := mgr.eachRecord(ctx, walk{filter: f, before: name}, dlq.RecordID{}, func(s *selection, i int) error {
			count++
			return jsonl.Write(out, s.decodedRecord(i))
		})
		if err == nil {
			err = out.Flush()
		}
		return fmt.Sprintf("%d exported", count), err
	})
}

// exportReceipts shows no contents, and so is not audited.
func (mgr *Manager) exportReceipts(ctx context.Context, f dlq.Filter, w io.Writer) error {
	if err := checkReceiptTerms(&f); err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	err := mgr.eachReceipt(ctx, f, func(r receipted) (err error) {
		for i := int32(0); i < r.Count && err == nil; i++ {
			err = jsonl.Write(out, r.record(i).Details)
		}
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

package manager

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/dlq/internal/input"
	"github.com/weirmq/weir/internal/store"
)

// receipted is neighbouring records of a delivered batch.
type receipted struct {
	store.Run
	batch  *store.Delivery
	labels *store.Labels
	index  int32 // of the first record, in the batch
}

func (r *receipted) id(i int32) dlq.RecordID {
	return dlq.RecordID{Source: dlq.SourceID(r.Source), Ordinal: r.First + i}
}

func newReceipt(r *store.Receipt, index int) *dlq.Receipt {
	return &dlq.Receipt{Cluster: r.Cluster, Topic: r.Partition.Topic, Partition: r.Partition.Index, Offset: r.OffsetOf(index), Time: r.Time.UTC()}
}

// record is all that is left of record i.
func (r *receipted) record(i int32) dlq.Record {
	return dlq.Record{Headers: []dlq.Header{}, Details: dlq.Details{
		ID: r.id(i), State: dlq.StateDelivered, Topic: r.labels.Own.Topic, Partition: r.labels.Own.Index,
		Team: r.labels.Team, Principal: r.labels.Principal, Reason: string(r.labels.Reason), Time: r.Source.Time().UTC(),
		Delivered: newReceipt(&r.batch.Receipt, int(r.index+i)),
	}}
}

// eachReceipt visits the delivered records that f chooses, in the order of their delivery. It does not look at
// f's states and key. A record that was delivered twice comes twice.
func (mgr *Manager) eachReceipt(ctx context.Context, f dlq.Filter, visit func(receipted) error) error {
	f.States, f.IDs = nil, slices.Compact(slices.SortedFunc(slices.Values(f.IDs), dlq.RecordID.Compare))
	err := eachNote(ctx, mgr.store, store.ReceiptPrefix, store.FirstEntryID(earliestChosen(&f).Add(-idSlack)).String(), 256, func(note store.Note) error {
		deliveries, err := store.DecodeReceiptNote(note)
		for i := 0; i < len(deliveries) && err == nil; i++ {
			err = visitChosen(&deliveries[i], &f, visit)
		}
		return err
	})
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

// earliestChosen is a time before which none of f's records was stored.
func earliestChosen(f *dlq.Filter) time.Time {
	if len(f.IDs) > 0 {
		return sourceOf(slices.MinFunc(f.IDs, dlq.RecordID.Compare)).Time()
	}
	return f.Since
}

func visitChosen(d *store.Delivery, f *dlq.Filter, visit func(receipted) error) error {
	index := int32(0)
	for i := range d.Parts {
		l := &d.Parts[i].Labels
		chosen := matchesGroup(f, store.GroupKey{Topic: l.Own.Topic, Team: l.Team, Reason: l.Reason, InDoubt: l.InDoubt, Principal: l.Principal})
		for _, run := range d.Parts[i].Runs {
			if chosen && matchesTime(f, run.Source.Time()) && !storedAfter(run.Source, f.Through) {
				if err := visitNamed(receipted{run, d, l, index}, f.IDs, visit); err != nil {
					return err
				}
			}
			index += run.Count
		}
	}
	return nil
}

// visitNamed visits those of r's records that are among the sorted ids, or all if there are none.
func visitNamed(r receipted, ids []dlq.RecordID, visit func(receipted) error) error {
	if len(ids) == 0 {
		return visit(r)
	}
	first, _ := slices.BinarySearchFunc(ids, r.id(0), dlq.RecordID.Compare)
	end, _ := slices.BinarySearchFunc(ids, r.id(r.Count), dlq.RecordID.Compare)
	for _, id := range ids[first:end] {
		if err := visit(receipted{runOf(id), r.batch, r.labels, r.index + id.Ordinal - r.First}); err != nil {
			return err
		}
	}
	return nil
}

// checkReceiptTerms refuses a filter that asks what receipts cannot tell, other than the terms that the caller sees to.
func checkReceiptTerms(f *dlq.Filter, also ...string) error {
	known := append(also, "id", "topic", "team", "principal", "reason", "state", "since", "until", "through")
	for _, term := range slices.Sorted(maps.Keys(f.Query())) {
		if !slices.Contains(known, term) {
			return input.BadRequest("receipts hold nothing of a record's contents, so they cannot be chosen by %s; use IDs, a topic or a time", term)
		}
	}
	return nil
}

var errOnlyReceipts = input.BadRequest("the state delivered has receipts and no records; give it by itself, to 'weir dlq export' or 'weir dlq verify'")

// checkStates refuses a filter for receipts where entries are meant.
func checkStates(f *dlq.Filter) error {
	if slices.Contains(f.States, dlq.StateDelivered) {
		return errOnlyReceipts
	}
	return nil
}

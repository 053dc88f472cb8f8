package manager

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// selection is an entry, and those of its records that a filter chose.
type selection struct {
	store.Entry       // without its batch until loaded
	picks       []int // indexes of records; nil: all

	records  []wire.Record       // once decoded
	versions map[int32][]version // likewise, by their records' ordinals
	fault    error               // why they cannot be

	decoders   *decoders // of the walk that chose it
	reader     *reader   // if set, records are masked as they are decoded
	hidesBatch bool      // they cannot be decoded, and a mask may cover them
}

func (s *selection) count() int64 {
	if s.picks == nil {
		return int64(s.Records)
	}
	return int64(len(s.picks))
}

// indexes lists the chosen records. A batch that cannot be decoded counts as one.
func (s *selection) indexes() []int {
	if s.fault != nil || s.Records > wire.MaxBatchRecords {
		return []int{0}
	}
	if s.picks != nil {
		return s.picks
	}
	return s.indexesWhere(func(int) bool { return true })
}

func (s *selection) indexesWhere(keep func(i int) bool) []int {
	kept := []int{}
	for i := range int(s.Records) {
		if keep(i) {
			kept = append(kept, i)
		}
	}
	return kept
}

// unpicked lists the records that were not chosen.
func (s *selection) unpicked() []int {
	if s.picks == nil {
		return nil
	}
	return s.indexesWhere(func(i int) bool { _, found := slices.BinarySearch(s.picks, i); return !found })
}

func (s *selection) narrow(keep func(i int) bool) {
	s.picks = slices.DeleteFunc(s.indexes(), func(i int) bool { return !keep(i) })
	if len(s.picks) == int(s.Records) {
		s.picks = nil
	}
}

// decode reports whether the loaded batch has records that can be read.
func (s *selection) decode() bool {
	if s.records == nil && s.fault == nil {
		_, _, s.fault = wire.ParseBatch(s.Batch)
		if s.fault == nil {
			s.records, s.fault = s.Batch.Records(wire.MaxDecompressed)
		}
		if s.fault == nil && (len(s.records) != int(s.Records) || s.Records == 0) {
			s.fault = wire.ErrBadRecord
		}
		s.versions = decodeVersions(&s.Entry)
		if s.reader != nil {
			s.reader.mask(s)
		}
	}
	return s.fault == nil
}

func (s *selection) record(i int) dlq.Record {
	decoded := s.decode()
	r := dlq.Record{Details: newDetails(&s.Meta, i), Headers: []dlq.Header{}}
	r.Masked = s.isMasked(i)
	for _, v := range s.versionsOf(i) {
		r.Earlier = append(r.Earlier, v.exported())
	}
	if !decoded {
		r.Undecodable = s.fault.Error()
		if !s.hidesBatch {
			r.Batch = s.Batch
		}
		return r
	}
	r.Timestamp, r.Key, r.Value = s.records[i].Timestamp, s.records[i].Key, s.records[i].Value
	r.Headers = exportedHeaders(s.records[i].Headers)
	if codec := s.Batch.Codec(); codec != wire.CodecNone {
		r.Compression = codec.String()
	}
	return r
}

// chosenRecord is one record of a family.
type chosenRecord struct {
	*selection
	index int
}

// inOrder lists a family's chosen records by their IDs. The parts of a split entry may interleave.
func inOrder(family []*selection) (chosen []chosenRecord) {
	for _, s := range family {
		for _, i := range s.indexes() {
			chosen = append(chosen, chosenRecord{s, i})
		}
	}
	if len(family) > 1 {
		slices.SortStableFunc(chosen, func(a, b chosenRecord) int { return cmp.Compare(a.Ordinal(a.index), b.Ordinal(b.index)) })
	}
	return chosen
}

// byFamily yields the runs of selections that have one source.
func byFamily(step []*selection) iter.Seq[[]*selection] {
	return func(yield func([]*selection) bool) {
		for start, end := 0, 0; start < len(step); start = end {
			for end < len(step) && step[end].Source() == step[start].Source() {
				end++
			}
			if !yield(step[start:end]) {
				return
			}
		}
	}
}

// load reads the batches that are not loaded yet, each with its details as they are now.
// It returns the selections whose entries still exist.
func (mgr *Manager) load(ctx context.Context, step []*selection) ([]*selection, error) {
	var ids []store.EntryID
	for _, s := range step {
		if s.Batch == nil && s.fault == nil {
			ids = append(ids, s.ID)
		}
	}
	if ids == nil {
		return step, nil
	}
	entries, err := mgr.store.Entries(ctx, ids)
	if errors.Is(err, store.ErrDamaged) {
		return mgr.loadAroundDamage(ctx, step, err)
	}
	var loaded []*selection
	for _, s := range step {
		if len(entries) > 0 && entries[0].ID == s.ID {
			s.Entry, entries = entries[0], entries[1:]
		}
		if s.Batch != nil || s.fault != nil {
			loaded = append(loaded, s)
		}
	}
	return loaded, err
}

// loadAroundDamage keeps one damaged batch from hiding the others.
func (mgr *Manager) loadAroundDamage(ctx context.Context, step []*selection, damage error) ([]*selection, error) {
	if len(step) == 1 {
		step[0].fault = damage
		if step[0].reader != nil {
			step[0].reader.mask(step[0])
		}
		return step, nil
	}
	first, errFirst := mgr.load(ctx, step[:len(step)/2:len(step)/2])
	second, errSecond := mgr.load(ctx, step[len(step)/2:])
	return append(first, second...), cmp.Or(errFirst, errSecond)
}

// walk is one pass over the records that a filter chooses.
type walk struct {
	filter      dlq.Filter
	from        store.EntryID
	stepRecords int       // 0: as many as fit a step
	decoders    *decoders // set by walk, as is content
	content     *content
	withBatches bool // load them, even if the filter does not need them
	// warn, if set, hears of records that the filter cannot search.
	warn func(string)
	// before, if set, is called by eachRecord ahead of each step's records.
	before func(step []*selection) error
}

// errStop ends a walk without a fault.
var errStop = errors.New("enough")

// walk calls visit with steps of whole families. If visit returns store.ErrConflict,
// the step is read again: what visit changed must not match any more.
func (mgr *Manager) walk(ctx context.Context, w walk, visit func(step []*selection) error) error {
	w.filter.IDs = slices.SortedFunc(slices.Values(w.filter.IDs), dlq.RecordID.Compare)
	var err error
	w.content, err = contentOf(&w.filter)
	if err != nil {
		return err
	}
	w.decoders = mgr.newDecoders(ctx, len(w.filter.Where) > 0)
	scan, err := newScanner(ctx, mgr.store, &w.filter, w.from)
	for err == nil {
		var metas []store.Meta
		metas, err = scan.next(ctx, cmp.Or(w.stepRecords, math.MaxInt))
		if err != nil || len(metas) == 0 {
			break
		}
		var step []*selection
		step, err = mgr.choose(ctx, &w, metas)
		if err == nil && len(step) > 0 {
			err = visit(step)
		}
		if errors.Is(err, store.ErrConflict) {
			w.filter.Through = dlq.SourceID(scan.last)
			scan, err = newScanner(ctx, mgr.store, &w.filter, metas[0].Source())
		}
	}
	if errors.Is(err, errStop) {
		return nil
	}
	return err
}

func (mgr *Manager) choose(ctx context.Context, w *walk, metas []store.Meta) (step []*selection, err error) {
	f := &w.filter
	selections := make([]selection, len(metas))
	step = make([]*selection, len(metas))
	reader := readerOf(ctx)
	for i := range metas {
		selections[i].Meta, selections[i].reader, step[i] = metas[i], reader, &selections[i]
		selections[i].decoders = w.decoders
	}
	if w.withBatches || f.ByContent() || len(f.IDs) > 0 {
		step, err = mgr.load(ctx, step)
		if err != nil {
			return nil, err
		}
		if splitMeanwhile(metas, step) {
			return nil, store.ErrConflict
		}
	}
	step = slices.DeleteFunc(step, func(s *selection) bool {
		if len(f.IDs) > 0 {
			s.decode()
			s.narrow(func(i int) bool {
				_, named := slices.BinarySearchFunc(f.IDs, recordID(&s.Meta, i), dlq.RecordID.Compare)
				return named
			})
		}
		if w.content != nil && err == nil {
			err = s.narrowToContent(w.content, w.warn)
		}
		if s.fault != nil && len(s.picks) > 0 {
			s.picks = nil // its one ID names the whole batch
		}
		s.records = nil // a step of compressed batches must not be held expanded
		return s.picks != nil && len(s.picks) == 0 || !matchesGroup(f, s.Group())
	})
	return step, err
}

// splitMeanwhile reports whether a dead letter may have been split between its scan and its load.
// Its records are then in new entries, which the scan may have passed already.
func splitMeanwhile(scanned []store.Meta, loaded []*selection) bool {
	for i := range scanned {
		m, records := &scanned[i], int32(0)
		if len(loaded) > 0 && loaded[0].ID == m.ID {
			records, loaded = loaded[0].Records, loaded[1:]
		}
		if m.State == store.Dead && m.Records > 1 && records != m.Records {
			return true
		}
	}
	return false
}

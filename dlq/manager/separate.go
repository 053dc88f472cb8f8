package manager

import (
	"context"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// routedEntry is a dead letter whose records all have one verdict.
type routedEntry struct {
	store.Entry
	verdict
}

// separate splits dead letters in the store until the records that are sent, or newly marked as superseded, make up whole
// entries with one verdict and at most maxRecords. It returns those entries, for each partition in the order of their records.
func (mgr *Manager) separate(ctx context.Context, step []*selection, verdicts map[*selection][]verdict, maxRecords int) (entries []routedEntry, err error) {
	var tx store.Tx
	entries = make([]routedEntry, 0, len(step))
	for family := range byFamily(step) {
		if s := family[0]; len(family) == 1 && s.Records == 1 && verdicts[s][0].why == "" {
			entries = append(entries, routedEntry{s.Entry, verdicts[s][0]}) // there is nothing to separate
			continue
		}
		entries = append(entries, separateFamily(family, verdicts, maxRecords, &tx)...)
	}
	if len(tx.Add) > 0 {
		err = mgr.store.Commit(ctx, &tx)
	}
	return entries, err
}

// recordRun is some records of one entry that have one verdict.
type recordRun struct {
	*selection
	verdict verdict
	indexes []int
}

// findRuns groups a family's records. A run ends where another one's record comes between its own in their partition.
func findRuns(family []*selection, verdicts map[*selection][]verdict, maxRecords int) (runs []*recordRun) {
	visited, last := map[*selection]int{}, map[verdict]*recordRun{}
	for _, r := range inOrder(family) {
		v := verdicts[r.selection][visited[r.selection]]
		visited[r.selection]++
		if v.why != "" && (!v.superseded || r.Superseded) {
			continue // it stays as it is
		}
		run := last[v]
		if run == nil || run.selection != r.selection || len(run.indexes) == maxRecords {
			run = &recordRun{selection: r.selection, verdict: v}
			runs = append(runs, run)
			last[v] = run
		}
		run.indexes = append(run.indexes, r.index)
	}
	return runs
}

func separateFamily(family []*selection, verdicts map[*selection][]verdict, maxRecords int, tx *store.Tx) (entries []routedEntry) {
	taken := map[*selection]map[int]bool{}
	for _, run := range findRuns(family, verdicts, maxRecords) {
		s := run.selection
		if len(run.indexes) == int(s.Records) || !s.decode() { // a batch that does not decode can only go whole
			entries = append(entries, routedEntry{s.Entry, run.verdict})
			continue
		}
		part := s.Part(store.NewEntryID(time.Now()), s.records, run.indexes)
		tx.Add = append(tx.Add, part)
		part.Revision = 1
		entries = append(entries, routedEntry{part, run.verdict})
		if taken[s] == nil {
			taken[s] = map[int]bool{}
		}
		for _, i := range run.indexes {
			taken[s][i] = true
		}
	}
	for s, gone := range taken {
		s.picks = s.indexesWhere(func(i int) bool { return gone[i] })
		if len(gone) == int(s.Records) {
			tx.Delete = append(tx.Delete, s.Ref())
		} else {
			tx.Rewrite = append(tx.Rewrite, s.remainder())
		}
		s.records = nil
	}
	return entries
}

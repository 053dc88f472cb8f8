package manager

import (
	"container/heap"
	"context"
	"slices"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/store"
)

// One step of a scan, and so one transaction of a replay or a purge, covers about this much.
const (
	stepEntries = 2048
	stepBytes   = 4 << 20
)

// idSlack is how far an entry's Time may lie from the time in its source's ID.
const idSlack = time.Minute

// scanner reads the details of the entries that a filter may choose, in the order of
// their places, by merging the store's groups. It is no snapshot: an entry that changes
// its group meanwhile may be missed, and one stored after the start is left out.
type scanner struct {
	store   store.Letters
	filter  *dlq.Filter
	last    store.EntryID
	groups  groupHeap
	maxPage int
	named   []store.EntryID // the sources still to read, if the filter has IDs
	ready   []store.Meta    // of those
}

type groupCursor struct {
	key  store.GroupKey
	page []store.Meta
	size int         // of the next page
	at   store.Place // of page[0]; if page is empty, at or below the next entry's
	read store.Place // the last one fetched
}

type groupHeap []*groupCursor

func (h groupHeap) Len() int           { return len(h) }
func (h groupHeap) Less(i, j int) bool { return h[i].at.Compare(h[j].at) < 0 }
func (h groupHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *groupHeap) Push(c any)        { *h = append(*h, c.(*groupCursor)) }
func (h *groupHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

// newScanner starts at the source from.
func newScanner(ctx context.Context, backend store.Letters, f *dlq.Filter, from store.EntryID) (*scanner, error) {
	if err := checkStates(f); err != nil {
		return nil, err
	}
	s := &scanner{store: backend, filter: f}
	if len(f.IDs) > 0 {
		for _, id := range f.IDs {
			if sourceOf(id).Compare(from) >= 0 {
				s.named = append(s.named, sourceOf(id))
			}
		}
		slices.SortFunc(s.named, store.EntryID.Compare)
		s.named = slices.Compact(s.named)
		return s, nil
	}
	if !f.Since.IsZero() {
		from = laterID(from, store.FirstEntryID(f.Since.Add(-idSlack)))
	}
	groups, err := backend.Groups(ctx)
	start := store.Before(from)
	for _, g := range groups {
		if matchesGroup(f, g.GroupKey) && g.Last.Compare(start) > 0 {
			s.last = laterID(s.last, g.Last.Source())
			s.groups = append(s.groups, &groupCursor{key: g.GroupKey, size: 32, read: start, at: store.Before(laterID(from, g.First.Source()))})
		}
	}
	if storedAfter(s.last, f.Through) {
		s.last = store.EntryID(f.Through)
	}
	if end := store.FirstEntryID(f.Until.Add(idSlack)); !f.Until.IsZero() && end.Compare(s.last) < 0 {
		s.last = end
	}
	s.maxPage = min(max(16384/(len(s.groups)+1), 32), 1024)
	heap.Init(&s.groups)
	return s, err
}

func laterID(a, b store.EntryID) store.EntryID {
	if a.Compare(b) < 0 {
		return b
	}
	return a
}

// next returns whole families until they have the given number of records, or fill a step. It returns none at the end.
func (s *scanner) next(ctx context.Context, records int) (found []store.Meta, err error) {
	found = make([]store.Meta, 0, min(records, stepEntries))
	for bytes := 0; ; s.advance() {
		m, err := s.peek(ctx)
		if m == nil {
			return found, err
		}
		if n := len(found); n > 0 && found[n-1].ID == m.ID {
			continue // seen in two groups as it moved
		} else if n > 0 && found[n-1].Source() != m.Source() && (records <= 0 || n >= stepEntries || bytes >= stepBytes) {
			return found, nil
		}
		if matchesTime(s.filter, m.Time) {
			found = append(found, *m)
			records -= int(m.Records)
			bytes += int(m.Bytes)
		}
	}
}

func (s *scanner) peek(ctx context.Context) (*store.Meta, error) {
	for len(s.ready) == 0 && len(s.named) > 0 {
		n := min(len(s.named), stepEntries)
		found, err := s.store.Families(ctx, s.named[:n])
		if err != nil {
			return nil, err
		}
		s.named, s.ready = s.named[n:], slices.DeleteFunc(found, func(m store.Meta) bool { return !matchesGroup(s.filter, m.Group()) })
		slices.SortFunc(s.ready, func(a, b store.Meta) int { return a.Place().Compare(b.Place()) })
	}
	if len(s.ready) > 0 {
		return &s.ready[0], nil
	}
	for len(s.groups) > 0 && s.groups[0].at.Source().Compare(s.last) <= 0 {
		c := s.groups[0]
		if len(c.page) > 0 {
			return &c.page[0], nil
		}
		page, err := s.store.Scan(ctx, c.key, c.read, c.size)
		if err != nil {
			return nil, err
		}
		if len(page) == 0 {
			heap.Pop(&s.groups)
			continue
		}
		c.page = page
		c.size = min(2*c.size, s.maxPage)
		c.at = page[0].Place()
		c.read = page[len(page)-1].Place()
		heap.Fix(&s.groups, 0)
	}
	return nil, nil
}

// advance steps past what peek returned.
func (s *scanner) advance() {
	if len(s.ready) > 0 {
		s.ready = s.ready[1:]
		return
	}
	c := s.groups[0]
	c.page = c.page[1:]
	if len(c.page) > 0 {
		c.at = c.page[0].Place()
		heap.Fix(&s.groups, 0)
	}
}

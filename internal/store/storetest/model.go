package storetest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// model is what a store should hold.
type model struct {
	entries  map[store.EntryID]store.Meta // without positions
	outboxes map[store.Partition][]store.EntryID
}

func (m *model) put(e store.Meta) {
	old, existed := m.entries[e.ID]
	stays := existed && old.State == store.Outbox && e.State == store.Outbox && old.Partition == e.Partition
	if !stays {
		if m.remove(e.ID); e.State == store.Outbox {
			m.outboxes[e.Partition] = append(m.outboxes[e.Partition], e.ID)
		}
	}
	e.Revision++
	m.entries[e.ID] = e
}

func (m *model) remove(id store.EntryID) {
	p := m.entries[id].Partition
	m.outboxes[p] = slices.DeleteFunc(m.outboxes[p], func(other store.EntryID) bool { return other == id })
	delete(m.entries, id)
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func vary(r *rand.Rand, m *store.Meta) {
	m.State, m.Partition = pick(r, store.Outbox, store.Outbox, store.Dead, store.Replayed), pick(r, orders, orders, clicks)
	m.Reason, m.Home = pick(r, store.ReasonInvalid, store.ReasonSpooled), pick(r, nil, nil, &orders)
	m.Replay, m.InDoubt = r.IntN(2) == 0, r.IntN(8) == 0
}

func (m *model) randomTx(r *rand.Rand) (tx store.Tx) {
	ids := slices.SortedFunc(maps.Keys(m.entries), store.EntryID.Compare)
	r.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	for _, id := range ids[:min(len(ids), r.IntN(6))] {
		if e := m.entries[id]; r.IntN(3) == 0 {
			tx.Delete = append(tx.Delete, e.Ref())
			m.remove(id)
		} else {
			vary(r, &e)
			tx.Update = append(tx.Update, e)
			m.put(e)
		}
	}
	if len(ids) > 6 && r.IntN(2) == 0 {
		old, e := m.entries[ids[6]], Entry(store.Dead, orders, "rewritten", "records")
		old.Records, old.Bytes = e.Records, e.Bytes
		e.Meta = old
		vary(r, &e.Meta)
		tx.Rewrite = append(tx.Rewrite, e)
		m.put(e.Meta)
	}
	for range r.IntN(4) {
		e := Entry(store.Dead, orders, []string{"a", "bb", "ccc"}[r.IntN(3):]...)
		if vary(r, &e.Meta); len(ids) > 0 && r.IntN(3) == 0 {
			e.Origin = pick(r, ids...)
		}
		tx.Add = append(tx.Add, e)
		m.put(e.Meta)
	}
	return tx
}

func randomChangesMatchTheModel(s *suite) {
	r := rand.New(rand.NewPCG(1, 2))
	m := &model{entries: map[store.EntryID]store.Meta{}, outboxes: map[store.Partition][]store.EntryID{}}
	for step := range 120 {
		s.must(s.commit(m.randomTx(r)))
		if step == 60 {
			s.restart()
		}
		if step%10 == 9 {
			s.compareGroups(m)
			s.compareFamilies(m)
			s.compareOutboxes(m)
		}
	}
}

func (m *model) inPlaceOrder() []store.Meta {
	return slices.SortedFunc(maps.Values(m.entries), func(a, b store.Meta) int { return a.Place().Compare(b.Place()) })
}

func withoutPositions(found []store.Meta) []store.Meta {
	for i := range found {
		found[i].Position = 0
	}
	return found
}

func (s *suite) compareGroups(m *model) {
	usage, want, members := store.Usage{Limit: limit}, map[store.GroupKey]store.Group{}, map[store.GroupKey][]store.Meta{}
	for _, e := range m.inPlaceOrder() {
		key := e.Group()
		members[key] = append(members[key], e)
		g := want[key]
		want[key] = store.Group{
			GroupKey: key, Entries: g.Entries + 1, Records: g.Records + int64(e.Records), Bytes: g.Bytes + int64(e.Bytes),
			First: members[key][0].Place(), Last: e.Place(),
		}
		if usage.Used += e.Cost(); e.Bad() {
			usage.Bad += e.Cost()
		}
	}
	equal(s, "usage", s.usage(), usage)
	groups, err := s.store.Groups(s.Context())
	s.must(err)
	equal(s, "number of groups", len(groups), len(want))
	for _, g := range groups {
		equal(s, "group", g, want[g.GroupKey])
		var after store.Place
		for wantPage := range slices.Chunk(members[g.GroupKey], 3) {
			page, err := s.store.Scan(s.Context(), g.GroupKey, after, 3)
			s.must(err)
			equal(s, "page", withoutPositions(page), wantPage)
			after = page[len(page)-1].Place()
		}
		rest, err := s.store.Scan(s.Context(), g.GroupKey, after, 3)
		s.must(err)
		equal(s, "entries past the last", len(rest), 0)
	}
}

func (s *suite) compareFamilies(m *model) {
	// Asking for a part's own ID must not find it a second time.
	sources := map[store.EntryID]bool{store.NewEntryID(time.Now()): true}
	for id, e := range m.entries {
		sources[id], sources[e.Source()] = true, true
	}
	found, err := s.store.Families(s.Context(), slices.Collect(maps.Keys(sources)))
	s.must(err)
	slices.SortFunc(found, func(a, b store.Meta) int { return a.Place().Compare(b.Place()) })
	equal(s, "families", withoutPositions(found), m.inPlaceOrder())
}

func (s *suite) compareOutboxes(m *model) {
	want := map[store.Partition]store.Backlog{}
	for _, p := range []store.Partition{orders, clicks} {
		if got := s.outbox(p); !slices.Equal(got, m.outboxes[p]) {
			s.Fatalf("outbox of %v:\n got %v\nwant %v", p, got, m.outboxes[p])
		}
		for _, id := range m.outboxes[p] {
			e, b := m.entries[id], want[p]
			b.Partition, b.Entries, b.Records, b.Bytes = p, b.Entries+1, b.Records+int64(e.Records), b.Bytes+int64(e.Bytes)
			if e.Live() {
				b.Live++
			}
			want[p] = b
		}
	}
	backlogs, err := s.store.Outboxes(s.Context())
	s.must(err)
	equal(s, "number of outboxes", len(backlogs), len(want))
	for _, b := range backlogs {
		equal(s, "backlog", b, want[b.Partition])
	}
}

package storetest

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// model is what a store should hold.
type model struct {
	format   int
	keyID    uint64                       // of some entries
	entries  map[store.EntryID]store.Meta // without positions
	batches  map[store.EntryID]wire.Batch
	earlier  map[store.EntryID][]store.Version
	outboxes map[store.OutboxKey][]store.EntryID
	lanes    map[int64]store.Lane
	claims   map[store.MessageID]bool
	notes    map[string][]byte
	added    []store.EntryID // in order, so that a seed picks the same ones although IDs are random
}

func (m *model) put(e store.Meta) {
	old, existed := m.entries[e.ID]
	stays := existed && old.State == store.Outbox && e.State == store.Outbox && old.OutboxKey() == e.OutboxKey()
	if !stays {
		if m.remove(e.ID); e.State == store.Outbox {
			m.outboxes[e.OutboxKey()] = append(m.outboxes[e.OutboxKey()], e.ID)
		}
	}
	e.Revision++
	m.entries[e.ID] = e
}

func (m *model) remove(id store.EntryID) {
	e := m.entries[id]
	p := e.OutboxKey()
	m.outboxes[p] = slices.DeleteFunc(m.outboxes[p], func(other store.EntryID) bool { return other == id })
	delete(m.entries, id)
}

// refusal returns why tx must be refused, or nil.
func (m *model) refusal(tx *store.Tx) error {
	for _, ref := range tx.Delete {
		if m.entries[ref.ID].Revision != ref.Revision {
			return store.ErrConflict
		}
	}
	for _, claim := range tx.Claims {
		if m.claims[claim.ID] {
			return &store.SeenError{IDs: []store.MessageID{claim.ID}}
		}
	}
	return nil
}

func (m *model) apply(tx *store.Tx) {
	for _, e := range tx.Update {
		m.put(e)
	}
	for e := range tx.Written {
		if m.put(e.Meta); m.batches[e.ID] == nil {
			m.added = append(m.added, e.ID)
		}
		m.batches[e.ID], m.earlier[e.ID] = e.Batch, e.Earlier
	}
	for _, ref := range tx.Delete {
		m.remove(ref.ID)
		m.added = slices.DeleteFunc(m.added, func(id store.EntryID) bool { return id == ref.ID })
	}
	for _, lane := range tx.Lanes {
		m.lanes[lane.Key.ProducerID] = lane
	}
	for _, claim := range tx.Claims {
		m.claims[claim.ID] = true
	}
	for _, note := range tx.Notes {
		if m.notes[note.Key] = note.Body; note.Body == nil {
			delete(m.notes, note.Key)
		}
	}
}

func pick[T any](r *rapid.T, what string, from ...T) T { return rapid.SampledFrom(from).Draw(r, what) }

// varyPayload gives some entries what only format 2 keeps beside a batch.
func (m *model) varyPayload(r *rapid.T, e *store.Entry) {
	if m.format >= store.Format2 {
		e.KeyID = pick[uint64](r, "key ID", 0, 0, m.keyID)
		e.SetEarlier(pick(r, "earlier versions", nil, nil, []store.Version{version(0, "was")}))
	}
}

func (m *model) vary(r *rapid.T, e *store.Meta) {
	varyInFormat1(r, e)
	if m.format < store.Format2 {
		return
	}
	e.Principal, e.Due = pick(r, "principal", "", "", alice), pick(r, "due", time.Time{}, time.Time{}, time.Unix(9, 0), time.Unix(1<<31, 1))
	if !e.Due.IsZero() && e.State == store.Dead {
		e.State = store.Delayed
	}
}

func varyInFormat1(r *rapid.T, m *store.Meta) {
	m.State, m.Partition = pick(r, "state", store.Outbox, store.Outbox, store.Dead, store.Replayed), pick(r, "partition", orders, orders, clicks)
	m.Reason, m.Home = pick(r, "reason", store.ReasonSpooled, store.ReasonInvalid), pick(r, "home", nil, nil, &orders)
	m.KeepsNewer, m.Superseded, m.Rekeyed = pick(r, "keeps newer", false, true), pick(r, "superseded", false, true), pick(r, "rekeyed", false, true)
	m.Replay, m.InDoubt = pick(r, "replay", false, true), pick(r, "in doubt", false, false, false, true)
}

// anyTx has at most one reason to be refused, since back ends may find several in any order.
func (m *model) anyTx(r *rapid.T) (tx store.Tx) {
	for _, id := range m.added {
		switch e := m.entries[id]; pick(r, "change", "none", "none", "update", "update", "rewrite", "delete") {
		case "update":
			m.vary(r, &e)
			tx.Update = append(tx.Update, e)
		case "rewrite":
			other := Entry(store.Dead, orders, "rewritten", "records")
			e.Records, e.Bytes = other.Records, other.Bytes
			m.vary(r, &e)
			other.Meta = e
			m.varyPayload(r, &other)
			tx.Rewrite = append(tx.Rewrite, other)
		case "delete":
			tx.Delete = append(tx.Delete, e.Ref())
		}
	}
	for range pick(r, "additions", 0, 1, 3, 6) {
		e := Entry(store.Dead, orders, []string{"a", "bb", "ccc"}[pick(r, "records left out", 0, 1, 2):]...)
		if m.vary(r, &e.Meta); len(m.added) > 0 && pick(r, "is a part", false, false, true) {
			e.Origin = pick(r, "origin", m.added...)
		}
		m.varyPayload(r, &e)
		tx.Add = append(tx.Add, e)
	}
	now := time.Unix(0, time.Now().UnixNano())
	if id := pick[int64](r, "lane", 0, 1, 2); id > 0 {
		tx.Lanes = []store.Lane{{Key: store.LaneKey{Partition: orders, ProducerID: id}, Mark: rapid.Int32Min(0).Draw(r, "mark"), Changed: now}}
	}
	if key := pick(r, "note", "", "a", "b"); key != "" {
		tx.Notes = []store.Note{{Key: key, Body: pick(r, "body", nil, []byte{0}, []byte{1})}}
	}
	if len(tx.Delete) > 0 && pick(r, "stale", false, false, false, true) {
		tx.Delete[0].Revision++
	} else if id := pick[byte](r, "claim", 0, 0, 0, 1, 2, 3); id > 0 {
		tx.Claims = []store.Claim{{ID: store.MessageID{id}, Expires: now.Add(time.Hour)}}
	}
	return tx
}

// Layer marks a store that chooses its entries' KeyIDs itself, and does not show them.
type Layer struct{ store.Store }

func anyChangesMatchTheModel(r *rapid.T, s *suite) {
	m := &model{
		entries: map[store.EntryID]store.Meta{}, batches: map[store.EntryID]wire.Batch{}, format: s.format(), earlier: map[store.EntryID][]store.Version{}, outboxes: map[store.OutboxKey][]store.EntryID{},
		lanes: map[int64]store.Lane{}, claims: map[store.MessageID]bool{}, notes: map[string][]byte{},
	}
	if _, isLayer := s.store.(Layer); !isLayer {
		m.keyID = 7
	}
	steps := rapid.IntRange(2, 12).Draw(r, "steps")
	reopenAfter := rapid.IntRange(0, 2*steps).Draw(r, "reopen after")
	raiseBefore := rapid.IntRange(0, steps).Draw(r, "raise before")
	for step := range steps {
		if step == raiseBefore {
			s.must(s.store.RaiseFormat(s.Context()))
			m.format = s.format()
		}
		tx := m.anyTx(r)
		got, want := s.commit(tx), m.refusal(&tx)
		if seen, ok := errors.AsType[*store.SeenError](got); ok {
			equal(s, "refusal", error(seen), want)
		} else if !errors.Is(got, want) {
			s.Fatalf("commit returned %v, want %v", got, want)
		} else if got == nil {
			m.apply(&tx)
		}
		if step == reopenAfter {
			s.restart()
		}
	}
	s.compareGroups(m)
	s.compareFamilies(m)
	s.compareOutboxes(m)
	s.compareContents(m)
	s.compareDue(m)
}

func (s *suite) compareDue(m *model) {
	want := slices.DeleteFunc(m.inPlaceOrder(), func(e store.Meta) bool { return e.Due.IsZero() })
	slices.SortFunc(want, func(a, b store.Meta) int { return cmp.Or(a.Due.Compare(b.Due), a.ID.Compare(b.ID)) })
	found, err := s.store.Due(s.Context(), 1000)
	s.must(err)
	equal(s, "entries by due time", append([]store.Meta{}, withoutPositions(found)...), append([]store.Meta{}, want...))
}

func (s *suite) compareContents(m *model) {
	entries, err := s.store.Entries(s.Context(), m.added)
	s.must(err)
	equal(s, "number of entries", len(entries), len(m.added))
	for i, e := range entries {
		equal(s, "batch", e.Batch, m.batches[m.added[i]])
		equal(s, "earlier versions", e.Earlier, m.earlier[m.added[i]])
	}
	lanes := s.allLanes()
	equal(s, "number of lanes", len(lanes), len(m.lanes))
	for _, lane := range lanes {
		equal(s, "lane", lane, m.lanes[lane.Key.ProducerID])
	}
	notes, err := s.store.Notes(s.Context(), "", "", 10)
	s.must(err)
	equal(s, "number of notes", len(notes), len(m.notes))
	for _, note := range notes {
		equal(s, "note", note.Body, m.notes[note.Key])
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
	usage, want, members := store.Usage{Limit: limit, Used: int64(len(m.claims)) * store.ClaimCost}, map[store.GroupKey]store.Group{}, map[store.GroupKey][]store.Meta{}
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
	equal(s, "families", append([]store.Meta{}, withoutPositions(found)...), append([]store.Meta{}, m.inPlaceOrder()...))
}

func (s *suite) compareOutboxes(m *model) {
	want := map[store.OutboxKey]store.Backlog{}
	for _, p := range []store.OutboxKey{{Partition: orders}, {Partition: clicks}, {Partition: orders, Principal: alice}, {Partition: clicks, Principal: alice}} {
		if got := s.outboxOf(p); !slices.Equal(got, m.outboxes[p]) {
			s.Fatalf("outbox of %v:\n got %v\nwant %v", p, got, m.outboxes[p])
		}
		for _, id := range m.outboxes[p] {
			e, b := m.entries[id], want[p]
			b.Partition, b.Principal = p.Partition, p.Principal
			b.Entries, b.Records, b.Bytes = b.Entries+1, b.Records+int64(e.Records), b.Bytes+int64(e.Bytes)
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
		equal(s, "backlog", b, want[b.Key()])
	}
}

package storetest

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

var (
	orders = store.Partition{Topic: "orders", Index: 1}
	clicks = store.Partition{Topic: "clicks"}
)

func equal[T any](s *suite, what string, got, want T) {
	s.Helper()
	if !reflect.DeepEqual(got, want) {
		s.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func (s *suite) refused(tx store.Tx, want error) {
	s.Helper()
	if err := s.commit(tx); !errors.Is(err, want) {
		s.Fatalf("commit returned %v, want %v", err, want)
	}
}

func entriesKeepEveryField(s *suite) {
	e := Entry(store.Outbox, orders, "\x00\xff", "")
	e.Origin, e.Ordinals = store.NewEntryID(time.Now()), []int32{3, 70000}
	e.Identity = &store.Identity{Scope: store.Scope{ClusterID: "c", TopicID: [16]byte{1}}, Producer: store.Producer{ID: 1<<62 + 1, Epoch: 2}, Sequence: 1<<31 - 1, Records: 2, From: 1 << 55}
	e.InDoubt, e.Replay, e.DropInvalid, e.Copy, e.Replays = true, true, true, true, 2
	e.Home, e.Consumed, e.Client = &clicks, &store.Consumed{Group: "ledger", Offset: 1 << 60}, "a\x00\xffb"
	s.add(e)
	s.restart()
	got := s.entry(e.ID)
	e.Revision, e.Position = 1, got.Position
	equal(s, "entry", got, e)

	found, err := s.store.Entries(s.Context(), []store.EntryID{store.NewEntryID(time.Now()), e.ID})
	s.must(err)
	equal(s, "entries found of one missing and one stored", len(found), 1)
}

func outboxKeepsOrder(s *suite) {
	m := s.add(Entry(store.Dead, orders, "a"), Entry(store.Outbox, orders, "b"), Entry(store.Outbox, orders, "c"), Entry(store.Outbox, clicks, "x"))
	replayed, sent, added := m[0], m[1], Entry(store.Outbox, orders, "d", "e")
	replayed.State, replayed.Replay = store.Outbox, true
	sent.Identity = &store.Identity{Sequence: 5}
	s.must(s.commit(store.Tx{Add: []store.Entry{added}, Update: []store.Meta{replayed, sent}}))
	s.restart()
	equal(s, "order", s.outbox(orders), []store.EntryID{sent.ID, m[2].ID, replayed.ID, added.ID})
	equal(s, "position after an update", s.entry(sent.ID).Position, sent.Position)
	equal(s, "revision after an update", s.entry(sent.ID).Revision, 2)

	backlogs, err := s.store.Outboxes(s.Context())
	s.must(err)
	slices.SortFunc(backlogs, func(a, b store.Backlog) int { return strings.Compare(a.Partition.Topic, b.Partition.Topic) })
	equal(s, "backlogs", backlogs, []store.Backlog{
		{Partition: clicks, Entries: 1, Live: 1, Records: 1, Bytes: int64(m[3].Bytes)},
		{Partition: orders, Entries: 4, Live: 3, Records: 5, Bytes: int64(3*sent.Bytes + added.Bytes)},
	})

	// A reader that remembers a position must see what enters an outbox that was empty.
	s.must(s.commit(store.Tx{Delete: []store.Ref{m[3].Ref()}}))
	if later := s.add(Entry(store.Outbox, clicks, "y"))[0]; later.Position <= m[3].Position {
		s.Fatalf("position %d follows %d", later.Position, m[3].Position)
	}
}

func rewriteKeepsItsPosition(s *suite) {
	m := s.add(Entry(store.Outbox, orders, "a", "b", "c"), Entry(store.Outbox, orders, "d"))
	s.fill(store.Dead, store.ReasonExhausted)
	whole := s.entry(m[0].ID)
	records, err := whole.Batch.Records(wire.MaxDecompressed)
	s.must(err)
	cut, rest := whole.Part(store.NewEntryID(time.Now()), records, []int{0}), whole.Part(whole.ID, records, []int{1, 2})
	cut.State, rest.Revision = store.Dead, whole.Revision
	s.must(s.commit(store.Tx{Rewrite: []store.Entry{rest}, Add: []store.Entry{cut}}))
	s.refused(store.Tx{Rewrite: []store.Entry{rest}}, store.ErrConflict)
	s.restart()
	rest.Revision, rest.Position = 2, whole.Position
	equal(s, "rewritten entry", s.entry(rest.ID), rest)
	equal(s, "order", s.outbox(orders), []store.EntryID{m[0].ID, m[1].ID})
	family, err := s.store.Families(s.Context(), []store.EntryID{whole.ID})
	s.must(err)
	equal(s, "entries in the family", len(family), 2)
}

func outboxPagesAreBounded(s *suite) {
	m := s.add(Entry(store.Outbox, orders, "a"), Entry(store.Outbox, orders, "b"), Entry(store.Outbox, orders, "c"))
	for _, c := range []struct {
		after                      uint64
		maxEntries, maxBytes, want int
	}{
		{0, 2, 1 << 20, 2}, {0, 9, 1, 1}, {0, 9, 2 * int(m[0].Bytes), 2}, {m[0].Position, 9, 1 << 20, 2}, {m[2].Position, 9, 1 << 20, 0},
	} {
		page, err := s.store.ReadOutbox(s.Context(), store.OutboxKey{Partition: orders}, c.after, c.maxEntries, c.maxBytes)
		if s.must(err); len(page.Entries) != c.want || page.Backlog.Entries != 3 {
			s.Errorf("%+v: got %d entries and backlog %+v", c, len(page.Entries), page.Backlog)
		}
	}
	page, err := s.store.ReadOutbox(s.Context(), store.OutboxKey{Partition: clicks}, 0, 1, 1)
	s.must(err)
	equal(s, "backlog of an empty outbox", page.Backlog, store.Backlog{Partition: clicks})
}

func refusalAppliesNothing(s *suite) {
	first := Entry(store.Dead, orders, "a")
	m := s.add(first, Entry(store.Dead, orders, "b"))
	known := store.Claim{ID: store.MessageID{1}, Expires: time.Now().Add(time.Hour)}
	s.must(s.commit(store.Tx{Claims: []store.Claim{known}, Update: m[:1]}))
	before := s.usage()

	whole := func(extra store.Tx) store.Tx {
		extra.Add = append(extra.Add, Entry(store.Outbox, clicks, "new"))
		extra.Delete = append(extra.Delete, m[1].Ref())
		extra.Claims = append(extra.Claims, store.Claim{ID: store.MessageID{2}, Expires: known.Expires})
		extra.Leases = append(extra.Leases, store.Lease{ID: store.LeaseID{3}, Expires: known.Expires})
		extra.Lanes, extra.Notes = []store.Lane{{Changed: time.Now()}}, []store.Note{{Key: "k", Body: []byte("v")}}
		return extra
	}
	s.refused(whole(store.Tx{Update: m[:1]}), store.ErrConflict)
	s.refused(whole(store.Tx{Delete: []store.Ref{m[0].Ref()}}), store.ErrConflict)
	s.refused(whole(store.Tx{Delete: []store.Ref{{ID: store.NewEntryID(time.Now()), Revision: 1}}}), store.ErrConflict)
	s.refused(whole(store.Tx{Add: []store.Entry{first}}), store.ErrConflict)
	s.refused(whole(store.Tx{Add: []store.Entry{Entry(store.Dead, orders, strings.Repeat("x", limit))}}), store.ErrFull)
	var seen *store.SeenError
	if err := s.commit(whole(store.Tx{Claims: []store.Claim{known}})); !errors.As(err, &seen) {
		s.Fatalf("a known claim got %v", err)
	}
	if err := s.commit(whole(store.Tx{Update: m[1:]})); err == nil {
		s.Fatal("an entry was both updated and deleted")
	}

	equal(s, "usage", s.usage(), before)
	equal(s, "outbox", len(s.outbox(clicks)), 0)
	lanes := s.allLanes()
	notes, err := s.store.Notes(s.Context(), "", "", 9)
	s.must(err)
	equal(s, "lanes and notes", len(lanes)+len(notes), 0)
	s.must(s.commit(whole(store.Tx{})))
}

func oneOfManyRivalsWins(s *suite) {
	contested := s.add(Entry(store.Dead, orders, "a"))
	claim := []store.Claim{{ID: store.MessageID{7}, Expires: time.Now().Add(time.Hour)}}
	var updates, claims atomic.Int32
	var rivals sync.WaitGroup
	for range 20 {
		rivals.Go(func() {
			if s.commit(store.Tx{Update: contested}) == nil {
				updates.Add(1)
			}
			if s.commit(store.Tx{Claims: claim, Add: []store.Entry{Entry(store.Outbox, orders, "once")}}) == nil {
				claims.Add(1)
			}
			if err := s.commit(store.Tx{Add: []store.Entry{Entry(store.Outbox, clicks, "each")}}); err != nil {
				s.Errorf("a commit failed beside refused ones: %v", err)
			}
		})
	}
	rivals.Wait()
	equal(s, "winning updates and claims", [2]int32{updates.Load(), claims.Load()}, [2]int32{1, 1})
	equal(s, "entries", [2]int{len(s.outbox(orders)), len(s.outbox(clicks))}, [2]int{1, 20})
}

func claimsAreSeenUntilTheyEnd(s *suite) {
	long := func(id byte) store.Claim {
		return store.Claim{ID: store.MessageID{id}, Expires: time.Now().Add(time.Hour)}
	}
	short := func(id byte) store.Claim {
		return store.Claim{ID: store.MessageID{id}, Expires: time.Now().Add(50 * time.Millisecond)}
	}
	s.must(s.commit(store.Tx{Claims: []store.Claim{long(1), long(2), short(3), short(4)}}))
	s.restart()
	var seen *store.SeenError
	if err := s.commit(store.Tx{Claims: []store.Claim{long(1), long(9), long(2)}}); !errors.As(err, &seen) {
		s.Fatalf("known claims got %v", err)
	}
	equal(s, "seen", seen.IDs, []store.MessageID{{1}, {2}})
	s.eventually("a claim can be made again", func() bool { return s.commit(store.Tx{Claims: []store.Claim{long(3)}}) == nil })
	s.eventually("an expired claim takes no room", func() bool { return s.usage().Used == 3*store.ClaimCost })
	if err := s.commit(store.Tx{Claims: []store.Claim{long(3)}}); !errors.As(err, &seen) {
		s.Fatalf("a claim that was made again got %v", err)
	}
}

func lanesAreReplacedAndExpire(s *suite) {
	now := time.Unix(0, time.Now().UnixNano())
	lane := store.Lane{Key: store.LaneKey{Partition: orders, Scope: store.Scope{ClusterID: "c"}, ProducerID: 4}, Epoch: 2, Floor: 1, Retired: true, Changed: now}
	old := store.Lane{Key: store.LaneKey{Partition: clicks}, Changed: now.Add(-store.LaneRetention - time.Hour)}
	s.must(s.commit(store.Tx{Lanes: []store.Lane{lane, old}}))
	lane.Mark, lane.Retired, lane.Bound, lane.Base = 9, false, store.Producer{ID: 5, Epoch: 1}, 7
	lane.Recent = []store.Fingerprint{{Sequence: 7, Records: 2, CRC: 1<<32 - 1, Digest: 1<<64 - 1, Offset: -1 << 40}}
	s.must(s.commit(store.Tx{Lanes: []store.Lane{lane}}))
	s.restart()
	lanes, err := s.store.Lanes(s.Context(), []store.LaneKey{old.Key, {ProducerID: 9}, lane.Key})
	s.must(err)
	equal(s, "lanes", lanes, []store.Lane{lane})
}

func laneKeysAreListedSinceATime(s *suite) {
	const lanes = 2500 // some pages, which end among records of one millisecond
	var tx store.Tx
	start := time.Now().Add(-time.Hour).Truncate(time.Second)
	for id := range int64(lanes) {
		changed := start.Add(time.Duration(id/300) * time.Second)
		tx.Lanes = append(tx.Lanes, store.Lane{Key: store.LaneKey{Partition: orders, ProducerID: id}, Changed: changed})
	}
	s.must(s.commit(tx))
	equal(s, "all lanes", len(s.allLanes()), lanes)
	listed := map[int64]bool{}
	s.must(s.store.LaneKeys(s.Context(), start.Add(time.Second), func(keys []store.LaneKey) error {
		for _, key := range keys {
			listed[key.ProducerID] = true
		}
		return nil
	}))
	if len(listed) != lanes-300 || listed[299] {
		s.Fatalf("listed %d lanes, want all but the first 300", len(listed))
	}
	stop := errors.New("stop")
	equal(s, "the visitor's error", s.store.LaneKeys(s.Context(), start, func([]store.LaneKey) error { return stop }), stop)
}

func leasesAreHeldUntilTheyEnd(s *suite) {
	take := func(id byte, life time.Duration) store.Tx {
		return store.Tx{Leases: []store.Lease{{ID: store.LeaseID{id}, Expires: time.Now().Add(life)}}}
	}
	// That is how the first release takes a lease.
	s.must(s.commit(store.Tx{Claims: []store.Claim{{ID: store.MessageID{3}, Expires: time.Now().Add(time.Hour)}}}))
	s.refused(take(3, time.Hour), store.ErrLeaseHeld)

	s.overfill()
	s.must(s.commit(take(1, time.Hour)))
	s.must(s.commit(take(2, 50*time.Millisecond)))
	s.restart()
	refused := take(1, time.Hour)
	refused.Notes = []store.Note{{Key: "k", Body: []byte("v")}}
	s.refused(refused, store.ErrLeaseHeld)
	notes, err := s.store.Notes(s.Context(), "", "", 1)
	s.must(err)
	equal(s, "notes of a refused commit", len(notes), 0)
	s.eventually("a lease can be taken again", func() bool { return s.commit(take(2, time.Hour)) == nil })
	s.refused(take(2, time.Hour), store.ErrLeaseHeld)
}

func notesComeInOrder(s *suite) {
	var notes []store.Note
	for _, key := range []string{"b/2", "a/1", "b/1", "c/1", "b/3", "b/4"} {
		notes = append(notes, store.Note{Key: key, Body: []byte("\x00" + key)})
	}
	s.must(s.commit(store.Tx{Notes: notes}))
	s.must(s.commit(store.Tx{Notes: []store.Note{{Key: "b/3"}, {Key: "never"}}}))
	s.restart()
	for after, want := range map[string]string{"": "b/1 b/2", "a/0": "b/1 b/2", "b/1": "b/2 b/4", "b/3": "b/4", "b/4": ""} {
		found, err := s.store.Notes(s.Context(), "b/", after, 2)
		s.must(err)
		var keys []string
		for _, note := range found {
			equal(s, "body", string(note.Body), "\x00"+note.Key)
			keys = append(keys, note.Key)
		}
		equal(s, "notes after "+after, strings.Join(keys, " "), want)
	}
}

func valuesAreKept(s *suite) {
	s.must(s.store.Put(s.Context(), "kept", []byte{0, 1}))
	s.must(s.store.Put(s.Context(), "gone", []byte{2}))
	s.must(s.store.Put(s.Context(), "gone", nil))
	s.restart()
	for name, want := range map[string][]byte{"kept": {0, 1}, "gone": nil, "never": nil} {
		got, err := s.store.Get(s.Context(), name)
		s.must(err)
		equal(s, name, got, want)
	}
}

// fill adds entries of two records until the store refuses.
func (s *suite) fill(state store.State, reason store.Reason) (added []store.Meta) {
	s.Helper()
	for half := strings.Repeat("x", limit/64); len(added) < 100; {
		e := Entry(state, orders, half, half)
		e.Reason = reason
		err := s.commit(store.Tx{Add: []store.Entry{e}})
		if errors.Is(err, store.ErrFull) {
			return added
		}
		s.must(err)
		added = append(added, s.entry(e.ID).Meta)
	}
	s.Fatal("the store took three times its limit")
	return nil
}

// overfill takes the store past its limit with a copy, which is never refused by itself.
func (s *suite) overfill() {
	s.Helper()
	copied := Entry(store.Outbox, clicks, strings.Repeat("x", limit))
	copied.Copy = true
	s.add(copied)
}

func fullStoreDrainsAndRecovers(s *suite) {
	m := s.fill(store.Outbox, store.ReasonSpooled)
	equal(s, "usage", s.usage(), store.Usage{Limit: limit, Used: int64(len(m)) * m[0].Cost()})
	equal(s, "entries that fit", int64(len(m)), limit*7/8/m[0].Cost())

	// Whatever draining takes still passes: identities, splits, copies, lanes, notes, values.
	m[0].Identity = &store.Identity{}
	whole := s.entry(m[1].ID)
	records, err := whole.Batch.Records(wire.MaxDecompressed)
	s.must(err)
	copied := Entry(store.Outbox, clicks, strings.Repeat("x", limit/4))
	copied.Copy = true
	s.must(s.commit(store.Tx{
		Update: m[:1], Delete: []store.Ref{whole.Ref()},
		Add:   []store.Entry{whole.Part(store.NewEntryID(time.Now()), records, []int{0}), whole.Part(store.NewEntryID(time.Now()), records, []int{1}), copied},
		Lanes: []store.Lane{{Changed: time.Now()}}, Notes: []store.Note{{Key: "k", Body: []byte("v")}},
	}))
	s.must(s.store.Put(s.Context(), "name", []byte("value")))
	s.refused(store.Tx{Claims: []store.Claim{{Expires: time.Now().Add(time.Hour)}}}, store.ErrFull)

	for _, id := range append(s.outbox(orders), copied.ID) {
		e := s.entry(id)
		s.must(s.commit(store.Tx{Delete: []store.Ref{e.Ref()}}))
	}
	equal(s, "usage after the drain", s.usage(), store.Usage{Limit: limit})
	equal(s, "entries that fit again", len(s.fill(store.Outbox, store.ReasonSpooled)), len(m))
}

func badRecordsLeaveRoom(s *suite) {
	bad := s.fill(store.Dead, store.ReasonInvalid)
	equal(s, "invalid entries that fit", int64(len(bad)), limit/2/bad[0].Cost())
	equal(s, "poison entries that fit", len(s.fill(store.Dead, store.ReasonPoison)), 0)
	if outage := s.fill(store.Dead, store.ReasonExhausted); len(outage) < len(bad)*3/4 {
		s.Fatalf("an outage got %d entries after %d invalid ones", len(outage), len(bad))
	}
}

func copiesCountWithBadRecords(s *suite) {
	bad := s.fill(store.Dead, store.ReasonInvalid)
	for _, m := range bad[1:] {
		s.must(s.commit(store.Tx{Delete: []store.Ref{m.Ref()}}))
	}
	// A copy is committed with its dead letter, which is purged here.
	for {
		letter, copied := Entry(store.Dead, orders, "v"), Entry(store.Outbox, clicks, strings.Repeat("x", limit/32))
		copied.Reason, copied.Copy = store.ReasonCopy, true
		err := s.commit(store.Tx{Add: []store.Entry{letter, copied}})
		if errors.Is(err, store.ErrFull) {
			break
		}
		s.must(err)
		s.must(s.commit(store.Tx{Delete: []store.Ref{{ID: letter.ID, Revision: 1}}}))
	}
	denied := s.entry(s.outbox(clicks)[0]).Meta
	denied.State, denied.Reason = store.Dead, store.ReasonDenied
	s.must(s.commit(store.Tx{Update: []store.Meta{denied}}))
	s.restart()
	if usage := s.usage(); usage.Bad != usage.Used || usage.Used > limit/2 {
		s.Fatalf("with only copies and an invalid entry, the usage is %+v", usage)
	}
	if outage := s.fill(store.Outbox, store.ReasonSpooled); len(outage) < len(bad)*3/4 {
		s.Fatalf("an outage got %d entries after the copies, want %d", len(outage), len(bad)*3/4)
	}
}

func commitKeepsNoCallersMemory(s *suite) {
	e := Entry(store.Dead, orders, "value")
	want, tx := slices.Clone(e.Batch), store.Tx{Add: []store.Entry{e}}
	s.must(s.store.Commit(s.Context(), &tx))
	equal(s, "the caller's entry", tx.Add[0].Meta, e.Meta)
	clear(e.Batch)
	clear(s.entry(e.ID).Batch)
	equal(s, "batch", s.entry(e.ID).Batch, want)
}

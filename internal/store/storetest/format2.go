package storetest

import (
	"strings"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

const alice = "User:alice"

// inFormat2 runs a case on a store that has been raised, if it had to be.
func inFormat2(test func(*suite)) func(*suite) {
	return func(s *suite) {
		s.must(s.store.RaiseFormat(s.Context()))
		test(s)
	}
}

func version(ordinal int32, value string) store.Version {
	return store.Version{Ordinal: ordinal, Replaced: time.Unix(5, 6), Batch: wire.NewBatch(wire.CodecNone, []wire.Record{{Value: []byte(value)}})}
}

func format2IsRefusedOrKeptWhole(s *suite) {
	var entries []store.Entry
	for _, set := range []func(*store.Entry){
		func(e *store.Entry) { e.Cluster = "standby" },
		func(e *store.Entry) { e.Principal = "User:\x00\xff" },
		func(e *store.Entry) { e.State, e.Due = store.Delayed, time.Unix(1<<32, 1) },
		func(e *store.Entry) { e.KeyID = 1<<64 - 1 },
		func(e *store.Entry) { e.SetEarlier([]store.Version{version(0, "first"), version(0, "second")}) },
		func(e *store.Entry) {
			e.State, e.Receipt = store.Replayed, &store.Receipt{Cluster: "primary", Partition: clicks, Offset: 1 << 60, Time: time.Unix(7, 8)}
		},
	} {
		e := Entry(store.Dead, orders, "a")
		set(&e)
		entries = append(entries, e)
	}
	lane := store.Lane{Key: store.LaneKey{Partition: orders, Principal: alice}, Changed: time.Now()}
	txs := []store.Tx{{Lanes: []store.Lane{lane}}, {Leases: []store.Lease{{Holder: "me"}}}}
	for _, e := range entries {
		txs = append(txs, store.Tx{Add: []store.Entry{e}})
	}
	earlier := s.add(Entry(store.Dead, orders, "from before"))[0]
	earlier.Cluster = "primary"
	txs = append(txs, store.Tx{Update: []store.Meta{earlier}})

	if s.format() == store.Format1 {
		for _, tx := range txs {
			if len(tx.Add) == 0 || tx.Add[0].Receipt == nil {
				s.refused(tx, store.ErrNeedsFormat2)
			}
		}
		delivered := s.add(Entry(store.Outbox, clicks, "delivered"))[0]
		delivered.State, delivered.Receipt = store.Replayed, &store.Receipt{Offset: 1}
		s.must(s.commit(store.Tx{Update: []store.Meta{delivered}}))
		equal(s, "receipt that must not hold up a confirmation", s.entry(delivered.ID).Receipt, nil)
		s.restart()
		equal(s, "format after a restart", s.format(), store.Format1)
	}
	s.must(s.store.RaiseFormat(s.Context()))
	for _, tx := range txs {
		s.must(s.commit(tx))
	}
	s.restart()
	equal(s, "format", s.format(), store.Format2)
	equal(s, "cluster of an entry from before", s.entry(earlier.ID).Cluster, "primary")
	for _, e := range entries {
		e.Revision = 1
		equal(s, "entry", s.entry(e.ID), e)
	}
}

func principalsAndClustersAreApart(s *suite) {
	own, hers := Entry(store.Outbox, orders, "own"), Entry(store.Outbox, orders, "hers")
	hers.Principal = alice
	s.add(own, hers)
	now := time.Unix(0, time.Now().UnixNano())
	var keys []store.LaneKey
	var lanes []store.Lane
	for _, cluster := range []string{"primary", "standby"} {
		for _, principal := range []string{"", alice, "User:bob"} {
			keys = append(keys, store.LaneKey{Partition: orders, Scope: store.Scope{ClusterID: cluster}, ProducerID: 4, Principal: principal})
			lanes = append(lanes, store.Lane{Key: keys[len(keys)-1], Mark: int32(len(keys)), Changed: now})
		}
	}
	s.must(s.commit(store.Tx{Lanes: lanes}))
	s.restart()

	equal(s, "the sidecar's own outbox", s.outbox(orders), []store.EntryID{own.ID})
	equal(s, "her outbox", s.outboxOf(hers.OutboxKey()), []store.EntryID{hers.ID})
	found, err := s.store.Scan(s.Context(), hers.Group(), store.Place{}, 9)
	s.must(err)
	equal(s, "entries of her group", len(found), 1)
	read, err := s.store.Lanes(s.Context(), keys)
	s.must(err)
	equal(s, "lanes", read, lanes)
	equal(s, "listed lanes", len(s.allLanes()), len(lanes))
}

func dueEntriesComeEarliestFirst(s *suite) {
	delayed := func(delay time.Duration) store.Entry {
		e := Entry(store.Delayed, orders, "v")
		e.Due = e.Time.Add(delay)
		return e
	}
	due := func(limit int) (ids []store.EntryID) {
		found, err := s.store.Due(s.Context(), limit)
		s.must(err)
		for _, m := range found {
			ids = append(ids, m.ID)
		}
		return ids
	}
	m := s.add(delayed(time.Hour), delayed(-time.Hour), delayed(time.Minute), Entry(store.Dead, orders, "not due"))
	s.restart()
	equal(s, "the first two", due(2), []store.EntryID{m[1].ID, m[2].ID})
	equal(s, "outbox", len(s.outbox(orders)), 0)

	m[1].State, m[1].Due = store.Outbox, time.Time{}
	m[2].Due = m[0].Due.Add(1)
	s.must(s.commit(store.Tx{Update: m[1:3]}))
	equal(s, "after one has moved on and one is put off", due(9), []store.EntryID{m[0].ID, m[2].ID})
	equal(s, "outbox", s.outbox(orders), []store.EntryID{m[1].ID})
	s.must(s.commit(store.Tx{Delete: []store.Ref{m[0].Ref()}}))
	equal(s, "after one is deleted", due(9), []store.EntryID{m[2].ID})
	if s.commit(store.Tx{Add: []store.Entry{Entry(store.Delayed, orders, "for ever")}}) == nil {
		s.Fatal("a delayed entry without a due time was stored")
	}
}

func earlierVersionsFollowTheirRecords(s *suite) {
	e := Entry(store.Dead, orders, "mended-0", "mended-1")
	e.SetEarlier([]store.Version{version(0, strings.Repeat("was-0", 100)), version(1, "was-1")})
	m := s.add(e)[0]
	equal(s, "usage", s.usage().Used, int64(len(e.Payload()))+store.EntryOverhead)

	m.State = store.Outbox
	s.must(s.commit(store.Tx{Update: []store.Meta{m}}))
	page, err := s.store.ReadOutbox(s.Context(), m.OutboxKey(), 0, 1, 1)
	s.must(err)
	whole := page.Entries[0]
	equal(s, "batch to send", whole.Batch, e.Batch)
	equal(s, "versions after an update", whole.Earlier, e.Earlier)

	// A purge of one record leaves the rest as a part.
	records, err := whole.Batch.Records(wire.MaxDecompressed)
	s.must(err)
	rest := whole.Part(whole.ID, records, []int{1})
	rest.Revision = whole.Revision
	s.must(s.commit(store.Tx{Rewrite: []store.Entry{rest}}))
	s.restart()
	rest = s.entry(e.ID)
	equal(s, "versions of the rest", rest.Earlier, e.Earlier[1:])
	equal(s, "usage of the rest", s.usage().Used, rest.Cost())
	s.must(s.commit(store.Tx{Delete: []store.Ref{rest.Ref()}}))
	equal(s, "usage at the end", s.usage().Used, 0)
}

func keyIDChangesOnlyWithThePayload(s *suite) {
	e := Entry(store.Dead, orders, "a")
	e.KeyID = 1
	e.Meta = s.add(e)[0]
	for _, keyID := range []uint64{0, 2} {
		e.KeyID = keyID
		s.refused(store.Tx{Update: []store.Meta{e.Meta}}, store.ErrConflict)
	}
	s.must(s.commit(store.Tx{Rewrite: []store.Entry{e}}))
	equal(s, "key ID after a rotation", s.entry(e.ID).KeyID, 2)
}

func holderExtendsAndEndsItsLease(s *suite) {
	take := func(holder string, life time.Duration) store.Tx {
		return store.Tx{Leases: []store.Lease{{ID: store.LeaseID{1}, Holder: holder, Expires: time.Now().Add(life)}}}
	}
	s.must(s.commit(take("a", time.Minute)))
	s.restart()
	s.must(s.commit(take("a", time.Hour)))
	s.refused(take("b", time.Hour), store.ErrLeaseHeld)
	s.refused(take("", time.Hour), store.ErrLeaseHeld)
	equal(s, "usage", s.usage().Used, 0)
	s.must(s.commit(take("a", 0)))
	s.must(s.commit(take("b", time.Hour)))
	s.refused(take("a", time.Hour), store.ErrLeaseHeld)
	// A lease is no message ID.
	s.must(s.commit(store.Tx{Claims: []store.Claim{{ID: store.MessageID{1}, Expires: time.Now().Add(time.Hour)}}}))
}

// Package storetest holds the contract suite that every back end of the store passes.
package storetest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
)

// Backend makes an empty place for a store with this limit. Each call of the function
// that it returns opens that store as the same sidecar would after a restart. It may be of any format.
type Backend func(t *testing.T, maxBytes int64) (open func() store.Store)

// Run runs the contract's cases in parallel.
func Run(t *testing.T, backend Backend) {
	for name, test := range map[string]func(*suite){
		"EntriesKeepEveryField":             entriesKeepEveryField,
		"OutboxKeepsOrder":                  outboxKeepsOrder,
		"RewriteKeepsItsPosition":           rewriteKeepsItsPosition,
		"OutboxPagesAreBounded":             outboxPagesAreBounded,
		"RefusalAppliesNothing":             refusalAppliesNothing,
		"OneOfManyRivalsWins":               oneOfManyRivalsWins,
		"ClaimsAreSeenUntilTheyEnd":         claimsAreSeenUntilTheyEnd,
		"ManyClaimsAreAllKept":              manyClaimsAreAllKept,
		"LanesAreReplacedAndExpire":         lanesAreReplacedAndExpire,
		"LaneKeysAreListedSinceATime":       laneKeysAreListedSinceATime,
		"LeasesAreHeldUntilTheyEnd":         leasesAreHeldUntilTheyEnd,
		"LeasesAreHeldInFormat2Too":         inFormat2(leasesAreHeldUntilTheyEnd),
		"Format2IsRefusedOrKeptWhole":       format2IsRefusedOrKeptWhole,
		"PrincipalsAndClustersAreApart":     inFormat2(principalsAndClustersAreApart),
		"DueEntriesComeEarliestFirst":       inFormat2(dueEntriesComeEarliestFirst),
		"EarlierVersionsFollowTheirRecords": inFormat2(earlierVersionsFollowTheirRecords),
		"KeyIDChangesOnlyWithThePayload":    inFormat2(keyIDChangesOnlyWithThePayload),
		"HolderExtendsAndEndsItsLease":      inFormat2(holderExtendsAndEndsItsLease),
		"NotesComeInOrder":                  notesComeInOrder,
		"ValuesAreKept":                     valuesAreKept,
		"FullStoreDrainsAndRecovers":        fullStoreDrainsAndRecovers,
		"StuckTopicsLeaveRoom":              stuckTopicsLeaveRoom,
		"RivalsStayWithinTheirShare":        rivalsStayWithinTheirShare,
		"BadRecordsLeaveRoom":               badRecordsLeaveRoom,
		"CopiesCountWithBadRecords":         copiesCountWithBadRecords,
		"CommitKeepsNoCallersMemory":        commitKeepsNoCallersMemory,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newSuite(t, backend(t, limit)))
		})
	}
	t.Run("AnyChangesMatchTheModel", func(t *testing.T) {
		t.Parallel()
		rapid.Check(t, func(r *rapid.T) { anyChangesMatchTheModel(r, newSuite(r, backend(t, limit))) })
	})
}

// limit is the size of every store in the suite.
const limit = 1 << 20

// tester is a test, or one try of a property.
type tester interface {
	rapid.TB
	Context() context.Context
	Cleanup(func())
}

type suite struct {
	tester
	open  func() store.Store
	store store.Store
}

func newSuite(t tester, open func() store.Store) *suite {
	s := &suite{tester: t, open: open, store: open()}
	t.Cleanup(func() { s.must(s.store.Close()) })
	return s
}

// Entry makes an entry with one record for each value.
func Entry(state store.State, p store.Partition, values ...string) store.Entry {
	now := time.Unix(0, time.Now().UnixNano())
	records := make([]wire.Record, len(values))
	for i, value := range values {
		records[i] = wire.Record{Timestamp: now.UnixMilli(), Key: fmt.Appendf(nil, "key-%d", i), Value: []byte(value)}
	}
	batch := wire.NewBatch(wire.CodecNone, records)
	return store.Entry{Batch: batch, Meta: store.Meta{
		ID: store.NewEntryID(now), State: state, Partition: p, Records: int32(len(values)), Bytes: int32(len(batch)),
		Team: "payments", Client: "checkout", Reason: store.ReasonExhausted, Error: "no leader", Attempts: 3, Time: now, Changed: now,
	}}
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *suite) restart() {
	s.Helper()
	s.must(s.store.Close())
	s.store = s.open()
}

func (s *suite) commit(tx store.Tx) error { return s.store.Commit(s.Context(), &tx) }

// add commits entries, and returns their metadata as stored.
func (s *suite) add(entries ...store.Entry) []store.Meta {
	s.Helper()
	s.must(s.commit(store.Tx{Add: entries}))
	stored := make([]store.Meta, len(entries))
	for i := range entries {
		stored[i] = s.entry(entries[i].ID).Meta
	}
	return stored
}

func (s *suite) entry(id store.EntryID) store.Entry {
	s.Helper()
	found, err := s.store.Entries(s.Context(), []store.EntryID{id})
	if s.must(err); len(found) != 1 {
		s.Fatalf("found %d entries with ID %s", len(found), id)
	}
	return found[0]
}

func (s *suite) format() int {
	s.Helper()
	format, err := s.store.Format(s.Context())
	s.must(err)
	return format
}

func (s *suite) allLanes() (lanes []store.Lane) {
	s.Helper()
	s.must(s.store.LaneKeys(s.Context(), time.Time{}, func(keys []store.LaneKey) error {
		found, err := s.store.Lanes(s.Context(), keys)
		lanes = append(lanes, found...)
		return err
	}))
	return lanes
}

func (s *suite) outbox(p store.Partition) []store.EntryID {
	s.Helper()
	return s.outboxOf(store.OutboxKey{Partition: p})
}

func (s *suite) outboxOf(key store.OutboxKey) (ids []store.EntryID) {
	s.Helper()
	page, err := s.store.ReadOutbox(s.Context(), key, 0, 1<<20, 1<<30)
	s.must(err)
	for _, e := range page.Entries {
		ids = append(ids, e.ID)
	}
	return ids
}

func (s *suite) usage() store.Usage {
	s.Helper()
	usage, err := s.store.Usage(s.Context())
	s.must(err)
	return usage
}

func (s *suite) eventually(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting until %s", what)
		}
	}
}

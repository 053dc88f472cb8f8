package encrypted

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/test/harness"
)

func TestContract(t *testing.T) {
	t.Parallel()
	// These set a KeyID themselves, or take a lease as the first release did, which shares no store with a key.
	forBackends := []string{"Format2IsRefusedOrKeptWhole", "KeyIDChangesOnlyWithThePayload", "LeasesAreHeldUntilTheyEnd", "LeasesAreHeldInFormat2Too"}
	storetest.Run(t, func(t *testing.T, maxBytes int64) func() store.Store {
		if slices.Contains(forBackends, path.Base(t.Name())) {
			t.Skip("it is about back ends")
		}
		dir, keys := t.TempDir(), []string{oldKey, nowKey}
		return func() store.Store {
			slices.Reverse(keys) // every restart is a rotation
			return storetest.Layer{Store: over(t, embedded(t, dir, maxBytes), keys...)}
		}
	})
}

// secrets is a transaction with a secret in every place, and those secrets as a back end without a key would write them.
func secrets(card string) (*store.Tx, [][]byte) {
	e := storetest.Entry(store.Outbox, orders, "value "+card)
	e.Error = "error " + card
	e.SetEarlier([]store.Version{{Batch: storetest.Entry(store.Dead, orders, "earlier "+card).Batch}})
	digest := binary.BigEndian.Uint64([]byte(card))
	lane := store.Lane{Key: store.LaneKey{ProducerID: int64(card[0])}, Recent: []store.Fingerprint{{Digest: digest}}, Changed: e.Time}
	return &store.Tx{
		Add: []store.Entry{e}, Lanes: []store.Lane{lane}, Notes: []store.Note{{Key: "audit/" + card[:1], Body: []byte("\x01note " + card)}},
	}, [][]byte{[]byte(card), binary.AppendVarint(nil, int64(digest))}
}

func expectStored(t *testing.T, s *Store, tx *store.Tx) {
	t.Helper()
	entries, errEntries := s.Entries(t.Context(), []store.EntryID{tx.Add[0].ID})
	lanes, errLanes := s.Lanes(t.Context(), []store.LaneKey{tx.Lanes[0].Key})
	notes, errNotes := s.Notes(t.Context(), tx.Notes[0].Key, "", 9)
	check(t, errors.Join(errEntries, errLanes, errNotes))
	entries[0].Revision, entries[0].Position = 0, 0
	if got := (&store.Tx{Add: entries, Lanes: lanes, Notes: notes}); !reflect.DeepEqual(got, tx) {
		t.Fatalf("read %+v\nwant %+v", got, tx)
	}
}

func claim(t *testing.T, s *Store, id string) (isNew bool) {
	t.Helper()
	claimed := store.MessageID([]byte(id + "................"))
	err := s.Commit(t.Context(), &store.Tx{Claims: []store.Claim{{ID: claimed, Expires: time.Now().Add(time.Hour)}}})
	if seen, ok := errors.AsType[*store.SeenError](err); ok && slices.Equal(seen.IDs, []store.MessageID{claimed}) {
		return false
	}
	check(t, err)
	return true
}

func TestTurningOnAndRotatingKeepEverythingAndLeaveNothingPlain(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	backend := embedded(t, dir, 1<<20)
	before, plainBefore := secrets("4111111111111111")
	after, plainAfter := secrets("5500005555555559")

	s := over(t, backend)
	check(t, s.Commit(t.Context(), before))
	claim(t, s, "before")
	for _, secret := range plainBefore {
		if !filesHold(dir, secret) {
			t.Fatalf("the search does not find %q in a plain store", secret)
		}
	}
	s = over(t, backend, oldKey)
	check(t, s.Commit(t.Context(), after))
	claim(t, s, "after")
	expectStored(t, s, before)
	settle(t, s)
	for _, secret := range slices.Concat(plainBefore, plainAfter, [][]byte{[]byte("after...")}) {
		if filesHold(dir, secret) {
			t.Errorf("%q is in a file", secret)
		}
	}

	s = over(t, backend, nowKey, oldKey)
	for _, lines := range [][]string{nil, {nowKey}, {strings.Repeat("ff", keyBytes)}} {
		if _, err := Open(t.Context(), backend, Options{Keys: keysOf(t, lines...)}); !errors.Is(err, ErrKey) {
			t.Errorf("with %d keys that lack the old one: %v", len(lines), err)
		}
	}
	for _, wantNeeded := range []bool{true, false} {
		status, err := s.Status(t.Context())
		if check(t, err); status.Keys[1].Needed != wantNeeded || status.PlainEntries != 0 {
			t.Errorf("status %+v, want the old key needed: %v", status, wantNeeded)
		}
		settle(t, s)
	}
	s = over(t, backend, nowKey)
	expectStored(t, s, before)
	expectStored(t, s, after)
	if claim(t, s, "before") || claim(t, s, "after") || !claim(t, s, "new") {
		t.Error("message IDs did not outlast the changes of key")
	}
}

func TestAKeyThatLeavesTheFileTooSoonStillDecrypts(t *testing.T) {
	t.Parallel()
	backend := embedded(t, t.TempDir(), 1<<20)
	s := over(t, backend, oldKey)
	tx, _ := secrets("4111111111111111")
	check(t, s.Commit(t.Context(), tx))
	harness.WriteFile(t, s.keys.Load().path, "half a ke")
	if s.reloadKeys() == nil {
		t.Error("a broken file was taken")
	}
	harness.WriteFile(t, s.keys.Load().path, nowKey)
	check(t, s.reloadKeys())
	settle(t, s)
	expectStored(t, over(t, backend, nowKey), tx)
}

func TestAFleetWhoseFilesDifferAgrees(t *testing.T) {
	t.Parallel()
	server := harness.StartRedis(t)
	join := func(lines ...string) *Store {
		s := over(t, inRedis(t, server, "fleet", t.TempDir(), 1<<20), lines...)
		check(t, s.writeOwnNote(t.Context(), sidecarNote{Keys: s.keys.Load().ids(), Time: time.Now()}))
		return s
	}
	server.Do("HSET", "weir:{older}:state", "format", 1)
	_, err := Open(t.Context(), inRedis(t, server, "older", t.TempDir(), 1<<20), Options{Keys: keysOf(t, oldKey)})
	if !errors.Is(err, ErrKey) || !strings.Contains(err.Error(), "weir store upgrade") {
		t.Errorf("a namespace of format 1 gives %v", err)
	}

	keyless, late := join(), join(oldKey)
	unreached, err := Open(t.Context(), inRedis(t, server, "fleet", t.TempDir(), 1<<20), Options{Keys: keysOf(t, nowKey), Unreached: true})
	check(t, err)
	if err := unreached.Commit(t.Context(), new(store.Tx)); !errors.Is(err, ErrKey) || unreached.Refusal() == nil {
		t.Errorf("a wrong key that is found after the start gives %v", err)
	}
	if !claim(t, keyless, "a") || claim(t, late, "a") || !claim(t, late, "b") || claim(t, keyless, "b") {
		t.Error("sidecars with and without a key disagree on message IDs")
	}
	check(t, keyless.Commit(t.Context(), &store.Tx{Notes: []store.Note{{Key: sidecarPrefix + keyless.name}}}))
	settle(t, late)

	early := join(nowKey, oldKey)
	if !claim(t, early, "secret") || claim(t, late, "secret") || claim(t, early, "a") || claim(t, early, "b") {
		t.Error("sidecars with different keys disagree on message IDs")
	}
	old, _ := secrets("4111111111111111")
	fresh, plain := secrets("5500005555555559")
	check(t, errors.Join(late.Commit(t.Context(), old), early.Commit(t.Context(), fresh)))
	settle(t, early)
	expectStored(t, late, old)
	if _, err := late.Entries(t.Context(), []store.EntryID{fresh.Add[0].ID}); !errors.Is(err, ErrKey) {
		t.Errorf("without its key an entry gives %v", err)
	}
	status, err := early.Status(t.Context())
	if check(t, err); !status.Keys[1].Needed || status.Keys[0].Lacking != 1 {
		t.Errorf("in the middle of a rotation: %+v", status)
	}

	harness.WriteFile(t, late.keys.Load().path, nowKey+"\n"+oldKey)
	check(t, late.reloadKeys())
	check(t, late.writeOwnNote(t.Context(), sidecarNote{Keys: late.keys.Load().ids(), Time: time.Now()}))
	settle(t, early)
	expectStored(t, join(nowKey), old)
	expectStored(t, late, fresh)
	for _, secret := range append(plain, []byte("secret...")) {
		if filesHold(server.Dir, secret) {
			t.Errorf("%q is in Redis's files", secret)
		}
	}
}

func TestATamperedEntryBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for name, tamper := range map[string]func(e, other *store.Entry){
		"a changed bit":    func(e, _ *store.Entry) { e.Batch[70] ^= 1 },
		"another's batch":  func(e, other *store.Entry) { e.Batch, e.Seal = other.Batch, other.Seal },
		"another's error":  func(e, other *store.Entry) { e.Error = other.Error },
		"no seal":          func(e, _ *store.Entry) { e.Seal = nil },
		"no key":           func(e, _ *store.Entry) { e.KeyID = 0 },
		"another's count":  func(e, _ *store.Entry) { e.Records++ },
		"another's target": func(e, _ *store.Entry) { e.Cluster = "other" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := embedded(t, t.TempDir(), 1<<20)
			s := over(t, backend, nowKey)
			added := []store.Entry{storetest.Entry(store.Outbox, orders, "a"), storetest.Entry(store.Outbox, orders, "b")}
			added[0].Identity = &store.Identity{Records: 1}
			check(t, s.Commit(t.Context(), &store.Tx{Add: added}))
			ids := []store.EntryID{added[0].ID, added[1].ID}
			raw, err := backend.Entries(t.Context(), ids)
			check(t, err)
			tamper(&raw[0], &raw[1])
			check(t, backend.Commit(t.Context(), &store.Tx{Rewrite: raw[:1]}))

			page, err := s.ReadOutbox(t.Context(), store.OutboxKey{Partition: orders}, 0, 9, 1<<20)
			if check(t, err); len(page.Entries) != 1 || !bytes.Equal(page.Entries[0].Batch, added[1].Batch) || page.Backlog.Entries != 1 {
				t.Errorf("the outbox has %+v", page)
			}
			kept, err := s.Families(t.Context(), ids[:1])
			if check(t, err); kept[0].State != store.Dead || !kept[0].InDoubt || !strings.Contains(kept[0].Error, "tampered") {
				t.Errorf("the entry is now %+v", kept[0])
			}
			if _, err := s.Entries(t.Context(), ids[:1]); !errors.Is(err, store.ErrDamaged) {
				t.Errorf("reading it gives %v", err)
			}
		})
	}
}

func TestASubkeyIsReplacedBeforeItsNoncesRunOut(t *testing.T) {
	k := newKey(randomSecret())
	k.writing.Load().seals.Store(sealsPerSubkey - 1)
	last, next := k.seal([]byte("a"), nil), k.seal([]byte("a"), nil)
	if bytes.Equal(nonceOf(last)[:8], nonceOf(next)[:8]) {
		t.Error("the salt has stayed")
	}
	for _, sealed := range [][]byte{last, next} {
		if plain, _ := newKey(k.secret).open(sealed, nil); string(plain) != "a" {
			t.Errorf("opened %q", plain)
		}
	}
}

func TestKeyFiles(t *testing.T) {
	want := keysOf(t, nowKey, oldKey).ids()
	if got := keysOf(t, "\ufeff# March\r", " "+strings.ToUpper(nowKey)+" \t\r", "\r", oldKey+" # January", nowKey).ids(); !slices.Equal(got, want) {
		t.Errorf("another spelling gives %v, want %v", got, want)
	}
	file := filepath.Join(t.TempDir(), "store.key")
	for _, text := range []string{"", "# none\n", nowKey[1:], nowKey + "00", nowKey + oldKey, "z" + nowKey[1:]} {
		_, err := LoadKeys(harness.WriteFile(t, file, text))
		if !errors.Is(err, ErrKey) || strings.Contains(err.Error(), "1b1b") {
			t.Errorf("%q gives %v", text, err)
		}
	}
	check(t, os.Remove(file))
	var ids []KeyID
	for _, wantCreated := range []bool{true, false} {
		created, err := CreateKeyFile(file)
		check(t, err)
		keys, err := LoadKeys(file)
		check(t, err)
		ids = append(ids, keys.firstID())
		if info, _ := os.Stat(file); created != wantCreated || info.Mode() != 0o600 || ids[0] != keys.firstID() {
			t.Errorf("created %v, mode %v, keys %v", created, info.Mode(), ids)
		}
	}
}

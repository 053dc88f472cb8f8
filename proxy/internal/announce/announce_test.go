package announce

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
	"github.com/weirmq/weir/policy"
)

var orders = store.Partition{Topic: "orders", Index: 2}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// received is one call. The receiver waits until the test gives it a status.
type received struct {
	payload
	header http.Header
	body   []byte
	status chan int
}

func (r received) String() string {
	var events []string
	for _, e := range r.Events {
		events = append(events, strings.TrimSuffix(fmt.Sprint(e.Kind, " ", e.Topic, " ", e.Reason, " ", e.Records), "  0"))
	}
	return strings.Join(events, "; ")
}

type fixture struct {
	*testing.T
	options Options
	calls   chan received
	log     bytes.Buffer // read only once stopped
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, calls: make(chan received)}
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		call := received{header: r.Header, status: make(chan int, 1)}
		call.body, _ = io.ReadAll(r.Body)
		if err := json.Unmarshal(call.body, &call.payload); err != nil || r.URL.Path != "/secret-path" {
			t.Errorf("a call to %s: %v", r.URL.Path, err)
		}
		w.Header().Set("Location", "/elsewhere")
		for calls := f.calls; ; {
			select {
			case calls <- call:
				calls = nil
			case status := <-call.status:
				w.WriteHeader(status)
				return
			case <-r.Context().Done():
				return
			}
		}
	}))
	t.Cleanup(receiver.Close)
	backend, err := bolt.Open(t.TempDir(), bolt.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, backend.Close()) })
	rule := policy.DefaultRule("payments")
	rule.OnExhausted, rule.Notify = policy.Spool, &policy.Notify{URL: policy.WebhookURL(receiver.URL + "/secret-path")}
	f.options = Options{
		Store: backend, Policies: policy.NewHolder(policy.Everything(rule)), KeyFile: filepath.Join(t.TempDir(), "key"),
		Logger: slog.New(slog.NewTextHandler(&f.log, nil)), tick: 5 * time.Millisecond,
	}
	return f
}

func (f *fixture) run(s *Announcer, wake func(store.OutboxKey)) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, wake) })
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}

func (f *fixture) expectCall(want string, status int) received {
	f.Helper()
	select {
	case call := <-f.calls:
		if call.status <- status; call.String() != want {
			f.Fatalf("the webhook got %q, want %q", call, want)
		}
		return call
	case <-time.After(time.Minute):
		f.Fatalf("the webhook never got %q", want)
		return received{}
	}
}

func (f *fixture) awaitNoNotices() {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if notes, err := f.options.Store.Notes(f.Context(), noticePrefix, "", 1); err == nil && len(notes) == 0 {
			return
		} else if time.Now().After(deadline) {
			f.Fatalf("notices remain: %v %v", notes, err)
		}
	}
}

// commit does as those do who take custody.
func commit(ctx context.Context, a *Announcer, tx *store.Tx) error {
	announcements, err := a.Prepare(ctx, tx)
	if err != nil {
		return err
	}
	return announcements.CommitWith(ctx, a.store, tx)
}

func (f *fixture) add(s *Announcer, entries ...store.Entry) {
	f.Helper()
	must(f.T, commit(f.Context(), s, &store.Tx{Add: entries}))
}

func TestNoticesAreBatchedSignedAndRepeatedUntilTaken(t *testing.T) {
	f := newFixture(t)
	before := New(f.options)
	first := storetest.Entry(store.Dead, orders, "private", "b")
	f.add(before, first)
	f.add(before, storetest.Entry(store.Dead, orders, "c"))
	if err := commit(t.Context(), before, &store.Tx{Add: []store.Entry{first}}); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a refused commit returned %v", err)
	}

	stop := f.run(New(f.options), nil) // as after a crash
	const want = "dead_letters orders exhausted 3"
	failed, redirected, taken := f.expectCall(want, 500), f.expectCall(want, 307), f.expectCall(want, 204)
	f.awaitNoNotices()
	stop()

	id := taken.header.Get("Webhook-Id")
	if id == "" || failed.header.Get("Webhook-Id") != id || redirected.header.Get("Webhook-Id") != id {
		t.Error("the attempts have different IDs")
	}
	text, err := os.ReadFile(f.options.KeyFile)
	must(t, err)
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(text), "whsec_"))
	must(t, err)
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, taken.header.Get("Webhook-Timestamp"), taken.body)
	if got := taken.header.Get("Webhook-Signature"); got != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
		t.Errorf("the signature %q does not match", got)
	}
	if bytes.Contains(taken.body, []byte("private")) || store.EntryID(taken.Events[0].FirstID.Source) != first.ID {
		t.Errorf("the body is %s", taken.body)
	}
	if log := f.log.String(); strings.Contains(log, "secret-path") || !strings.Contains(log, "redirects are not followed") {
		t.Errorf("the log is %s", log)
	}
}

func TestSpoolStartsAndEndsOnceAcrossARestart(t *testing.T) {
	f := newFixture(t)
	var drained store.Tx
	spool := func(s *Announcer, index int32) {
		e := storetest.Entry(store.Outbox, store.Partition{Topic: "orders", Index: index}, "v")
		e.Reason, drained.Delete = store.ReasonSpooled, append(drained.Delete, store.Ref{ID: e.ID, Revision: 1})
		f.add(s, e)
	}
	s := New(f.options)
	spool(s, 0)
	spool(s, 1)
	stop := f.run(s, nil)
	f.expectCall("spool_started orders", 200)
	spool(s, 2)
	f.awaitNoNotices()
	stop()

	s = New(f.options)
	f.run(s, nil)
	must(t, commit(t.Context(), s, &drained))
	f.expectCall("spool_ended orders", 200)
	spool(s, 0)
	f.expectCall("spool_started orders", 200)
}

// sharedStore claims to be shared, as Redis is.
type sharedStore struct{ store.Store }

func (sharedStore) Moves() <-chan struct{} { return make(chan struct{}) }

func TestSidecarsThatShareAStoreCallOnce(t *testing.T) {
	f := newFixture(t)
	f.options.Store = sharedStore{f.options.Store}
	var s *Announcer
	for range 4 {
		f.options.KeyFile = filepath.Join(t.TempDir(), "key")
		s = New(f.options)
		f.run(s, nil)
	}
	for n := 1; n <= 5; n++ {
		f.add(s, storetest.Entry(store.Dead, orders, make([]string, n)...))
		f.expectCall(fmt.Sprint("dead_letters orders exhausted ", n), 200)
		f.awaitNoNotices()
	}
}

func TestOldNoticesExpire(t *testing.T) {
	f := newFixture(t)
	key := func(queue string, age time.Duration) string {
		return noticePrefix + queue + "/" + store.FirstEntryID(time.Now().Add(-age)).String()
	}
	fresh := key("b", time.Hour)
	var tx store.Tx
	for _, k := range []string{key("a", 2*noticeRetention), key("b", 2*noticeRetention), fresh, key("c", 2*noticeRetention)} {
		tx.Notes = append(tx.Notes, newNote(k, []Event{}))
	}
	s := New(f.options)
	must(t, errors.Join(commit(t.Context(), s, &tx), s.expireNotices(t.Context())))
	if notes, err := s.store.Notes(t.Context(), noticePrefix, "", 9); len(notes) != 1 || notes[0].Key != fresh {
		t.Fatalf("left %v: %v", notes, err)
	}
}

func TestCopiesJoinTheCommitOfTheirDeadLetters(t *testing.T) {
	f := newFixture(t)
	rule := policy.DefaultRule("payments")
	rule.DeadLetterTopic = "dead"
	f.options.Policies.Store(policy.Everything(rule))
	s, woken := New(f.options), make(chan store.Partition, 9)
	f.run(s, func(p store.OutboxKey) { woken <- p.Partition })

	sent := storetest.Entry(store.Outbox, orders, "")
	sent.Batch = wire.NewBatch(wire.CodecGzip, []wire.Record{{Value: []byte("v"), Headers: []wire.Header{header("trace", "1"), header(connectPrefix+"topic", "older")}}})
	sent.Bytes = int32(len(sent.Batch))
	replayed := storetest.Entry(store.Dead, orders, "refused again")
	replayed.Replays = 1
	f.add(s, sent, replayed)
	sent.State, sent.Revision = store.Dead, 1
	tx := store.Tx{Update: []store.Meta{sent.Meta}}
	if must(t, commit(t.Context(), s, &tx)); len(tx.Add) > 0 {
		t.Error("the caller's transaction was changed")
	}

	page, err := s.store.ReadOutbox(t.Context(), store.OutboxKey{Partition: <-woken}, 0, 9, 1<<20)
	if must(t, err); len(page.Entries) != 1 || page.Entries[0].Partition.Topic != "dead" {
		t.Fatalf("the copies are %+v", page.Entries)
	}
	records, err := page.Entries[0].Batch.Records(wire.MaxDecompressed)
	must(t, err)
	want := "v [{trace 1} {__connect.errors.topic orders} {__connect.errors.partition 2} {__connect.errors.offset -1} " +
		"{__connect.errors.exception.message no leader} {__weir.errors.reason exhausted} {__weir.errors.id " + sent.ID.String() + "-0}]"
	if got := fmt.Sprintf("%s %s", records[0].Value, records[0].Headers); got != want {
		t.Errorf("the copy is\n%s, want\n%s", got, want)
	}

	// A copy that fails is not copied in turn.
	failed := page.Entries[0].Meta
	failed.State = store.Dead
	must(t, commit(t.Context(), s, &store.Tx{Update: []store.Meta{failed}}))
	if backlogs, err := s.store.Outboxes(t.Context()); len(backlogs) > 0 || err != nil {
		t.Errorf("the outboxes are %+v: %v", backlogs, err)
	}
}

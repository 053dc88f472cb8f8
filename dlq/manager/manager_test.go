package manager

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/internal/store/bolt"
	"github.com/weirmq/weir/internal/store/storetest"
)

var (
	orders = store.Partition{Topic: "orders", Index: 3}
	clicks = store.Partition{Topic: "clicks"}
)

// fixture is a Manager on a real store. It plays the outbox itself, which sends when it is woken.
type fixture struct {
	*testing.T
	*Manager

	mu     sync.Mutex
	topics map[store.Partition][]string
	down   map[string]bool // topics that take nothing
	refuse string          // values with this prefix become dead letters again
	looks  int             // at all partitions' obstacles
}

func newFixture(t *testing.T, maxBytes int64) *fixture {
	t.Parallel()
	f := &fixture{T: t, topics: map[store.Partition][]string{}, down: map[string]bool{}, refuse: "bad"}
	s, err := bolt.Open(t.TempDir(), bolt.Options{MaxBytes: maxBytes})
	f.must(err)
	t.Cleanup(func() { f.must(s.Close()) })
	f.Manager = New(Options{Store: s, Delivery: f, Guard: NewReplayGuard(s, f), Retention: time.Hour})
	return f
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) Obstacles() func(store.OutboxKey) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.looks++
	return func(store.OutboxKey) string { return "no leader" }
}

func (f *fixture) Topic(_ context.Context, name string) (TopicFacts, error) {
	switch {
	case name == "missing":
		return TopicFacts{}, kerr.UnknownTopicOrPartition
	case name == "private":
		return TopicFacts{Partitions: 2, Unknown: kerr.TopicAuthorizationFailed}, nil
	case strings.HasPrefix(name, "away"):
		return TopicFacts{}, fmt.Errorf("dial for %s: %w", name, syscall.ECONNREFUSED)
	}
	if name == "retry" {
		return TopicFacts{Partitions: 2, TopicSettings: ParseTopicSettings(nil)}, nil
	}
	return TopicFacts{Partitions: 4, TopicSettings: ParseTopicSettings(nil)}, nil
}

func (f *fixture) Remembered(string) (TopicFacts, bool) { return TopicFacts{}, false }

// ListOffset shows every log as empty. What depends on a log's records is tested on a real broker.
func (f *fixture) ListOffset(context.Context, store.Partition, int64) (int64, error) {
	return 0, nil
}

func (f *fixture) Fetch(context.Context, store.Partition, int64, bool) (*kmsg.FetchResponseTopicPartition, error) {
	return nil, kerr.OffsetOutOfRange
}

func (f *fixture) Wake(outbox store.OutboxKey) {
	f.mu.Lock()
	defer f.mu.Unlock()
	page, err := f.store.ReadOutbox(context.Background(), outbox, 0, 1<<20, 1<<30)
	f.must(err)
	if f.down[outbox.Partition.Topic] {
		return
	}
	var tx store.Tx
	for _, e := range page.Entries {
		records, err := e.Batch.Records(wire.MaxDecompressed)
		f.must(err)
		tx.Delete = append(tx.Delete, e.Ref())
		for i, r := range records {
			part := e.Part(store.NewEntryID(time.Now()), records, []int{i})
			part.State = store.Replayed
			if strings.HasPrefix(string(r.Value), f.refuse) {
				part.State, part.Error = store.Dead, "too large"
			} else {
				f.topics[outbox.Partition] = append(f.topics[outbox.Partition], string(r.Value))
			}
			tx.Add = append(tx.Add, part)
		}
	}
	f.must(f.store.Commit(context.Background(), &tx))
}

func (f *fixture) add(entries ...store.Entry) {
	f.must(f.store.Commit(f.Context(), &store.Tx{Add: entries}))
}

func deadLetter(p store.Partition, values ...string) store.Entry {
	return storetest.Entry(store.Dead, p, values...)
}

func (f *fixture) filter(query string) dlq.Filter {
	values, err := url.ParseQuery(query)
	f.must(err)
	filter, err := dlq.ParseFilter(values, time.Now())
	f.must(err)
	return filter
}

// values lists what a filter chooses, two records a page, and checks that Stats agrees.
func (f *fixture) values(query string) string {
	f.Helper()
	var values []string
	for page := (dlq.Page{}); ; {
		var err error
		page, err = f.List(f.Context(), f.filter(query), page.Next, 2)
		f.must(err)
		for _, r := range page.Records {
			values = append(values, string(r.Preview))
		}
		if page.Next == (dlq.RecordID{}) {
			break
		}
	}
	stats, err := f.Stats(f.Context(), f.filter(query))
	f.must(err)
	if stats.Total.Records != int64(len(values)) {
		f.Errorf("%s: stats count %d records, and the list has %d", query, stats.Total.Records, len(values))
	}
	return strings.Join(values, " ")
}

func (f *fixture) expect(what, got, want string) {
	f.Helper()
	if got != want {
		f.Errorf("%s:\n got %q\nwant %q", what, got, want)
	}
}

func (f *fixture) replay(query string, options dlq.ReplayOptions) dlq.Progress {
	f.Helper()
	result, err := f.Replay(f.Context(), f.filter(query), options, nil)
	f.must(err)
	return result
}

func (f *fixture) topic(p store.Partition) string { return strings.Join(f.topics[p], " ") }

func tally(p dlq.Progress) string { return fmt.Sprintf("%d done, %d left", p.Done, p.Left) }

func idOf(e store.Entry, i int) string { return recordID(&e.Meta, i).String() }

func TestFiltersChooseRecords(t *testing.T) {
	f := newFixture(t, 0)
	old, a, b, c := deadLetter(orders, "old"), deadLetter(orders, "a0", "a1", "a2"), deadLetter(clicks, "b0"), deadLetter(orders, "c0", "c1")
	old.Time = time.Now().Add(-48 * time.Hour)
	old.ID = store.FirstEntryID(old.Time)
	b.Team, b.Reason, b.InDoubt = "web", store.ReasonInvalid, true
	c.State = store.Outbox
	f.add(c, b, a, old, storetest.Entry(store.Replayed, orders, "history"))
	for query, want := range map[string]string{
		"":                          "old a0 a1 a2 b0 c0 c1",
		"topic=ord*":                "old a0 a1 a2 c0 c1",
		"topic=clicks&topic=orders": "old a0 a1 a2 b0 c0 c1",
		"team=web":                  "b0",
		"team=web&topic=orders":     "",
		"reason=invalid":            "b0",
		"reason=in-doubt":           "b0",
		"state=outbox":              "c0 c1",
		"state=replayed":            "history",
		"key=key-1":                 "a1 c1",
		"key=":                      "",
		"since=1d":                  "a0 a1 a2 b0 c0 c1",
		"until=90m":                 "old",
		"through=" + a.ID.String():  "old a0 a1 a2",

		"id=" + idOf(c, 1) + "&id=" + strings.ToUpper(idOf(a, 2)) + "&id=" + idOf(a, 7): "a2 c1",
	} {
		f.expect(query, f.values(query), want)
	}
}

func TestFilterRefusesWhatWouldWidenIt(t *testing.T) {
	for _, query := range []string{"topic=", "topics=a", "topic=[", "reason=tired", "since=yesterday", "since=1h&until=2h", "id=7", "key=a&key=b", "state=gone", "until=0001-01-01T00:00:00Z"} {
		values, _ := url.ParseQuery(query)
		if _, err := dlq.ParseFilter(values, time.Now()); !errors.Is(err, dlq.ErrBadRequest) {
			t.Errorf("%s: got %v", query, err)
		}
	}
}

func TestManyOutboxesCostOneLookAtThePartitions(t *testing.T) {
	f := newFixture(t, 0)
	var entries []store.Entry
	for index := range int32(50) {
		entries = append(entries, storetest.Entry(store.Outbox, store.Partition{Topic: "orders", Index: index}, "waiting"))
	}
	f.add(entries...)
	info, err := f.Info(t.Context())
	f.must(err)
	if len(info.Outboxes) != 50 || info.Outboxes[49].Obstacle != "no leader" || f.looks != 1 {
		t.Errorf("after %d looks: %+v", f.looks, info)
	}
}

func TestReplayCountsWhatPassesAStuckPartition(t *testing.T) {
	f := newFixture(t, 0)
	f.down["clicks"] = true
	var entries []store.Entry
	for range 3 * firstPoll {
		entries = append(entries, deadLetter(clicks, "stuck"), deadLetter(orders, "sent"), deadLetter(orders, "bad"))
	}
	f.add(entries...)
	result := f.replay("", dlq.ReplayOptions{Timeout: 50 * time.Millisecond})
	f.expect("result", tally(result), fmt.Sprintf("%d done, %d left", 3*firstPoll, 6*firstPoll))
	f.expect("sent", f.topic(orders)+" ", strings.Repeat("sent ", 3*firstPoll))
	f.expect("in the outbox", f.values("state=outbox"), "")
}

func TestReplayKeepsOrderAcrossSplits(t *testing.T) {
	f := newFixture(t, 0)
	whole, later := deadLetter(orders, "0", "1", "2", "3", "4"), deadLetter(orders, "5", "6")
	records, err := whole.Batch.Records(wire.MaxDecompressed)
	f.must(err)
	odd := whole.Part(store.NewEntryID(time.Now()), records, []int{1, 3})
	odd.Reason = store.ReasonInvalid
	f.add(later, odd, whole.Part(store.NewEntryID(time.Now()), records, []int{0, 2, 4}), deadLetter(clicks, "click"))

	f.expect("one by ID", tally(f.replay("id="+idOf(whole, 2), dlq.ReplayOptions{})), "1 done, 0 left")
	f.expect("pending", f.values(""), "0 1 3 4 5 6 click")
	result := f.replay("", dlq.ReplayOptions{})
	f.expect("the rest", tally(result), "7 done, 0 left")
	f.expect("topic", f.topic(orders), "2 0 1 3 4 5 6")
	f.expect("again", tally(f.replay("", dlq.ReplayOptions{})), "0 done, 0 left")
}

func TestReplayTellsAnOutageFromATopicThatItMayNotCheck(t *testing.T) {
	f := newFixture(t, 0)
	for _, topic := range []string{"away-1", "away-2", "private"} {
		f.add(deadLetter(store.Partition{Topic: topic}, "v"))
	}
	causes := func(query string) string {
		result := f.replay(query, dlq.ReplayOptions{Timeout: 10 * time.Millisecond})
		return fmt.Sprint(result.Done, result.Causes)
	}
	const away = " their topic cannot be checked: the cluster is not responding 1}"
	f.expect("an outage", causes("topic=away*"), "0 [{away-1"+away+" {away-2"+away+"]")
	f.add(storetest.Entry(store.Outbox, store.Partition{Topic: "away-3"}, "v"))
	f.expect("a dry run", tally(f.replay("topic=away*", dlq.ReplayOptions{DryRun: true, Timeout: 10 * time.Millisecond})), "0 done, 3 left")
	f.expect("a refusal", causes("topic=private"), "0 [{private the sidecar cannot read whether the topic is compacted "+
		"(TOPIC_AUTHORIZATION_FAILED); grant it DescribeConfigs, or use --overwrite-newer 1}]")
}

// unsureStore applies a commit that deletes entries, and says that it cannot tell.
type unsureStore struct{ store.Store }

func (s unsureStore) Commit(ctx context.Context, tx *store.Tx) error {
	if err := s.Store.Commit(ctx, tx); err != nil || len(tx.Delete) == 0 {
		return err
	}
	return store.ErrUnknown
}

// wakeLog notes the outboxes that are woken.
type wakeLog struct {
	Delivery
	woken []store.Partition
}

func (w *wakeLog) Wake(outbox store.OutboxKey) { w.woken = append(w.woken, outbox.Partition) }

// An outbox that is stuck on a batch would go on sending it from memory.
func TestPurgeInDoubtWakesTheOutbox(t *testing.T) {
	f := newFixture(t, 0)
	f.add(storetest.Entry(store.Outbox, orders, "stuck"))
	log := &wakeLog{Delivery: f}
	_, err := New(Options{Store: unsureStore{f.store}, Delivery: log}).Purge(t.Context(), dlq.Filter{}, dlq.PurgeOptions{IncludeOutbox: true}, nil)
	if !errors.Is(err, store.ErrUnknown) || !slices.Equal(log.woken, []store.Partition{orders}) {
		t.Errorf("woke %v, and ended with %v", log.woken, err)
	}
}

func TestReplayHoldsBackWhatNeedsAFlag(t *testing.T) {
	f := newFixture(t, 0)
	doubted, poison := deadLetter(orders, "doubted"), deadLetter(orders, "poison")
	doubted.InDoubt, poison.Reason, poison.Consumed = true, store.ReasonPoison, &store.Consumed{Group: "ledger"}
	f.add(doubted, poison, deadLetter(orders, "plain", "bad"))

	f.expect("dry run", tally(f.replay("", dlq.ReplayOptions{DryRun: true})), "2 done, 2 left")
	f.expect("after a dry run", f.topic(orders), "")
	result := f.replay("", dlq.ReplayOptions{})
	f.expect("replay", tally(result), "1 done, 3 left")
	for _, remedy := range []string{"--include-in-doubt", "--to-source", "refused again: too large"} {
		if !strings.Contains(fmt.Sprint(result.Causes), remedy) {
			t.Errorf("the causes lack %q: %v", remedy, result.Causes)
		}
	}
	f.expect("with flags", tally(f.replay("", dlq.ReplayOptions{IncludeInDoubt: true, ToSource: true})), "2 done, 1 left")
	f.expect("pending", f.values(""), "bad")
}

func TestReplayToAnotherTopicRemembersTheFirst(t *testing.T) {
	f := newFixture(t, 0)
	f.add(deadLetter(orders, "good", "bad"))
	if _, err := f.Replay(t.Context(), dlq.Filter{}, dlq.ReplayOptions{ToTopic: "missing"}, nil); err == nil {
		t.Error("replayed to a topic that does not exist")
	}
	f.replay("", dlq.ReplayOptions{ToTopic: "retry", Partitioner: "stored"})
	f.expect("other topic", f.topic(store.Partition{Topic: "retry", Index: 1}), "good")
	f.expect("pending", f.values("topic=orders"), "bad")
	f.refuse = "nothing"
	f.replay("topic=orders", dlq.ReplayOptions{})
	f.expect("own topic", f.topic(orders), "bad")
}

func TestReplayGivesUpOnAStuckPartitionAlone(t *testing.T) {
	f := newFixture(t, 0)
	sent := storetest.Entry(store.Outbox, store.Partition{Topic: "orders"}, "sent")
	sent.Identity = &store.Identity{}
	f.add(sent, deadLetter(orders, "a", "b"), deadLetter(clicks, "click"))
	f.down["orders"] = true
	result := f.replay("", dlq.ReplayOptions{Timeout: 50 * time.Millisecond})
	f.expect("replay", tally(result), "1 done, 3 left")
	f.expect("causes", fmt.Sprint(result.Causes), "[{orders not delivered for 50ms: no leader"+stayInOutbox+" 1} {orders not delivered for 50ms: no leader 2}]")
	f.expect("dead letters", f.values("state=dead"), "a b")
	f.expect("outbox", f.values("state=outbox"), "sent")
}

func TestReplayAtARateSplitsBatches(t *testing.T) {
	f := newFixture(t, 0)
	values := strings.Fields(strings.Repeat("v ", 50))
	f.add(deadLetter(orders, values...))
	start := time.Now()
	f.expect("replay", tally(f.replay("", dlq.ReplayOptions{Rate: 100})), "50 done, 0 left")
	if took := time.Since(start); took < 390*time.Millisecond {
		t.Errorf("50 records at 100 a second took %s", took)
	}
}

func TestRivalReplaysSendOnceAndInOrder(t *testing.T) {
	f := newFixture(t, 0)
	var want []string
	var entries []store.Entry
	for i := range 200 {
		want = append(want, fmt.Sprint(2*i), fmt.Sprint(2*i+1))
		entries = append(entries, deadLetter(orders, want[2*i:]...))
	}
	f.add(entries...)
	var rivals sync.WaitGroup
	for _, rate := range []float64{0, 1000, 1500} {
		rivals.Go(func() {
			if result, err := f.Replay(t.Context(), dlq.Filter{}, dlq.ReplayOptions{Rate: rate}, nil); err != nil || result.Left > 0 {
				t.Errorf("%+v: %v", result, err)
			}
		})
	}
	rivals.Wait()
	f.expect("topic", f.topic(orders), strings.Join(want, " "))
}

func TestPurgeTakesRecordsOutOfBatches(t *testing.T) {
	f := newFixture(t, 0)
	sent, waiting := storetest.Entry(store.Outbox, orders, "s0", "s1"), storetest.Entry(store.Outbox, orders, "w0", "w1")
	sent.Identity, f.down["orders"] = &store.Identity{}, true
	f.add(sent, waiting, deadLetter(orders, "d0", "d1", "d2"))
	result, err := f.Purge(WithActor(t.Context(), Actor{Description: "tester"}), f.filter("key=key-1"), dlq.PurgeOptions{IncludeOutbox: true}, nil)
	f.must(err)
	f.expect("purge", tally(result), "2 done, 1 left")

	log, err := f.Audit(t.Context(), time.Time{}, 9)
	f.must(err)
	f.expect("audit", fmt.Sprint(len(log), log[0].Actor, log[0].Action, log[0].Request, log[0].Outcome), "1testerpurgemap[include_outbox:[true] key_sha256:[be2974546978e3739e6d6da85c4be9f334ce32df2b9fd4b6ff1b55c0d57e9d44]]2 purged, 1 left pending")
	f.must(f.expireAudit(t.Context(), time.Now().Add(auditRetention-time.Hour)))
	kept, _ := f.Audit(t.Context(), time.Time{}, 9)
	f.must(f.expireAudit(t.Context(), time.Now().Add(auditRetention+time.Hour)))
	if expired, _ := f.Audit(t.Context(), time.Time{}, 9); len(kept) != 1 || len(expired) != 0 {
		t.Errorf("the audit log has %d entries within its retention and %d after it", len(kept), len(expired))
	}
	f.expect("pending", f.values(""), "s0 s1 w0 d0 d2")
}

func TestHistoryExpiresAndMakesRoom(t *testing.T) {
	f := newFixture(t, 100<<10)
	history := func(name string, size int, age time.Duration) store.Entry {
		e := storetest.Entry(store.Replayed, orders, name+strings.Repeat(" ", size))
		e.Changed = time.Now().Add(-age)
		return e
	}
	f.add(history("first", 20<<10, 0), history("expired", 0, 2*time.Hour), history("second", 20<<10, 0), deadLetter(orders, "pending"))
	names := func() string { return strings.Join(strings.Fields(f.values("state=replayed&state=dead")), " ") }
	_, err := f.expireReplayed(t.Context(), time.Now())
	f.must(errors.Join(err, f.makeRoom(t.Context())))
	f.expect("after the retention", names(), "first second pending")
	f.add(deadLetter(orders, "large"+strings.Repeat(" ", 20<<10)))
	f.must(f.makeRoom(t.Context()))
	f.expect("past half of the limit", names(), "second pending large")
}

func TestUndecodableBatchIsOneRecord(t *testing.T) {
	f := newFixture(t, 0)
	broken := deadLetter(orders, "a", "b")
	broken.Batch[wire.BatchHeaderSize] = 0x7f
	f.add(broken)
	exported := f.export("")
	record, err := f.Show(t.Context(), dlq.RecordID{Source: dlq.SourceID(broken.ID)})
	f.must(err)
	if record.Undecodable == "" || !slices.Equal(record.Batch, broken.Batch) || strings.Count(exported, "\n") != 1 {
		t.Fatalf("shown as %+v, exported as %s", record, exported)
	}
	for query, want := range map[string]int{"key=a": 1, "header=a=b": 1, "where=a=b": 1, "key=a&topic=clicks": 0} {
		stats, err := f.Stats(t.Context(), f.filter(query))
		if err != nil || stats.Total.Records != 0 || len(stats.Warnings) != want {
			t.Errorf("%s: got %+v, %v", query, stats, err)
		}
	}
	f.expect("import", f.importText(exported), "0 added, 0 replaced, 1 unchanged")
	_, err = f.Purge(t.Context(), f.filter("id="+idOf(broken, 0)), dlq.PurgeOptions{IncludeOutbox: true}, nil)
	f.must(err)
	f.expect("after a purge", f.export(""), "")
	f.expect("import", f.importText(exported), "1 added, 0 replaced, 0 unchanged")
	f.expect("after the import", string(mustShow(f, dlq.RecordID{Source: dlq.SourceID(broken.ID)}).Batch), string(broken.Batch))
}

func mustShow(f *fixture, id dlq.RecordID) dlq.Record {
	record, err := f.Show(f.Context(), id)
	f.must(err)
	return record
}

func TestReplayAtARateDoesNotPileUpBehindAFault(t *testing.T) {
	f := newFixture(t, 0)
	f.down["orders"] = true
	f.add(deadLetter(orders, make([]string, 1000)...))
	var most int64
	result, err := f.Replay(t.Context(), dlq.Filter{}, dlq.ReplayOptions{Rate: 100, Timeout: 50 * time.Millisecond}, func(dlq.Progress) {
		stats, err := f.Stats(t.Context(), dlq.Filter{})
		f.must(err)
		most = max(most, stats.Total.InOutbox)
	})
	f.must(err)
	if most > 210 || tally(result) != "0 done, 1000 left" {
		t.Errorf("%d records were in the outbox at once, and the result is %s", most, tally(result))
	}
}

// Without one of its entries a merged batch cannot be resent under its identity, and under another the rest could arrive twice.
func TestPurgeTakesAMergedBatchOnlyWhole(t *testing.T) {
	f := newFixture(t, 0)
	f.down["orders"] = true
	merged := make([]store.Entry, stepEntries+1)
	for i := range merged {
		merged[i] = storetest.Entry(store.Outbox, orders, "v")
		merged[i].Identity = &store.Identity{Records: int32(len(merged))}
	}
	f.add(merged...)
	purge := func(query string) string {
		result, err := f.Purge(t.Context(), f.filter(query), dlq.PurgeOptions{IncludeOutbox: true}, nil)
		f.must(err)
		return tally(result)
	}
	f.expect("one entry", purge("id="+idOf(merged[1], 0)), "0 done, 1 left")
	f.expect("all, in two steps", purge("topic=orders"), fmt.Sprint(len(merged), " done, 0 left"))
	f.expect("pending", f.values(""), "")
}

// interposed runs before ahead of each commit, which fails if that does.
type interposed struct {
	store.Store
	before func(*store.Tx) error
}

func (s interposed) Moves() <-chan struct{} { return make(chan struct{}) }

func (s interposed) Commit(ctx context.Context, tx *store.Tx) error {
	if err := s.before(tx); err != nil {
		return err
	}
	return s.Store.Commit(ctx, tx)
}

func TestPurgeFollowsAMergedBatchThatIsTakenApart(t *testing.T) {
	f := newFixture(t, 0)
	a, b := storetest.Entry(store.Outbox, orders, "a"), storetest.Entry(store.Outbox, orders, "b")
	a.Identity = &store.Identity{Records: 2}
	b.Identity = a.Identity
	f.add(a, b)
	refuse := sync.OnceFunc(func() {
		a.Identity = nil
		a.Revision = 1
		b.Identity = nil
		b.Revision = 1
		f.must(f.store.Commit(t.Context(), &store.Tx{Update: []store.Meta{a.Meta, b.Meta}}))
	})
	manager := New(Options{Store: interposed{f.store, func(tx *store.Tx) error {
		if tx.Delete != nil {
			refuse()
		}
		return nil
	}}})
	result, err := manager.Purge(t.Context(), dlq.Filter{}, dlq.PurgeOptions{IncludeOutbox: true}, nil)
	f.must(err)
	f.expect("purge", tally(result), "2 done, 0 left")
	f.expect("pending", f.values(""), "")
}

func TestSharedStoreThatTakesNothingNewIsDescribed(t *testing.T) {
	f := newFixture(t, 0)
	manager := New(Options{Store: interposed{f.store, func(tx *store.Tx) error {
		if tx.Intake().Grows(0) {
			return errors.New("too few replicas are online")
		}
		return nil
	}}})
	if info, err := manager.Info(t.Context()); err != nil || info.ID == "" {
		t.Errorf("got %+v, %v", info, err)
	}
}

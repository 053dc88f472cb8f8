package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/idempotency/delivery"
	"github.com/weirmq/weir/internal/store"
)

// A replay keeps at most a step more than this in the outboxes, so that an interrupt stops it soon.
const (
	windowEntries = 6 * stepEntries
	windowBytes   = 4 * stepBytes
)

// firstPoll is how many runs a poll looks up before it knows which outboxes have moved on.
const firstPoll = 64

const stayInOutbox = "; they stay in the outbox, and are delivered once that is mended"

// awaitedKind says how records came to be in the outbox, and so what becomes of those that are not delivered.
type awaitedKind int

const (
	// movedByReplay records count towards the window, and are taken back if their partition is stuck.
	movedByReplay awaitedKind = iota
	// foundInOutbox records were there already. Those that are refused count as left.
	foundInOutbox
	// foundBeforeReplay records were there too, but those that are refused are replayed afterwards, and counted then.
	foundBeforeReplay
)

// awaited is a run of records that a replay waits for. It follows them by name, because the outbox may split their entry.
type awaited struct {
	source   store.EntryID
	ordinals []int32 // ascending; nil: all below records
	records  int64
	outbox   store.OutboxKey
	topic    string // their own
	bytes    int64  // counted in the window
	kind     awaitedKind

	waiting, delivered int64
	finished           bool // none is left in the outbox
}

func newAwaited(s *selection, kind awaitedKind) *awaited {
	a := &awaited{
		source: s.Source(), ordinals: s.Ordinals, records: s.count(), waiting: s.count(),
		outbox: s.OutboxKey(), topic: s.Own().Topic, kind: kind,
	}
	if kind == movedByReplay {
		a.bytes = int64(s.Bytes)
	}
	if s.picks != nil {
		a.ordinals = make([]int32, len(s.picks))
		for n, i := range s.picks {
			a.ordinals[n] = s.Ordinal(i)
		}
	}
	return a
}

// shared counts the run's records that an entry of its family holds.
func (a *awaited) shared(m *store.Meta) (n int64) {
	if a.ordinals == nil && m.Ordinals == nil {
		return min(a.records, int64(m.Records))
	}
	if a.ordinals == nil {
		below, _ := slices.BinarySearch(m.Ordinals, int32(a.records))
		return int64(below)
	}
	for _, ordinal := range a.ordinals {
		if _, found := slices.BinarySearch(m.Ordinals, ordinal); found || m.Ordinals == nil && ordinal < m.Records {
			n++
		}
	}
	return n
}

// among counts the run's records that a set has.
func (a *awaited) among(records recordSet) (n int64) {
	if len(records) == 0 {
		return 0
	}
	for _, run := range records[a.source.String()] {
		if a.ordinals == nil {
			n += max(min(int64(run[1])+1, a.records)-int64(run[0]), 0)
			continue
		}
		first, _ := slices.BinarySearch(a.ordinals, run[0])
		end, _ := slices.BinarySearch(a.ordinals, run[1]+1)
		n += int64(end - first)
	}
	return n
}

// purgedSince reads which records of the runs' families were purged while they waited. It must
// follow pendingFamilies, so that a record which that one misses because of a purge is found here.
func (r *replayer) purgedSince(ctx context.Context, runs []*awaited) (recordSet, error) {
	wanted := sync.OnceValue(func() map[string]bool { // mostly nothing has been purged
		sources := make(map[string]bool, len(runs))
		for _, a := range runs {
			sources[a.source.String()] = true
		}
		return sources
	})
	return purgedLedger.read(ctx, r.manager.store, r.began, func(source string) bool { return wanted()[source] }, r.earlierPurges)
}

// pendingFamilies reads the pending entries of the runs' families.
func (r *replayer) pendingFamilies(ctx context.Context, runs []*awaited) (map[store.EntryID][]*store.Meta, error) {
	families := make(map[store.EntryID][]*store.Meta, len(runs))
	sources := make([]store.EntryID, 0, len(runs))
	for _, a := range runs {
		if _, listed := families[a.source]; !listed {
			sources = append(sources, a.source)
			families[a.source] = nil
		}
	}
	found, err := r.manager.store.Families(ctx, sources)
	for i := range found {
		if m := &found[i]; m.State != store.Replayed {
			families[m.Source()] = append(families[m.Source()], m)
		}
	}
	return families, err
}

// poll counts the records that have left the outbox, and reports whether any have. An outbox sends in
// order, so the runs that this replay moved in behind one that still waits are not looked up.
func (r *replayer) poll(ctx context.Context) (progressed bool, err error) {
	blocked := map[store.OutboxKey]bool{}
	for rest, size := r.window, firstPoll; len(rest) > 0; size = min(2*size, stepEntries) {
		var polled []*awaited
		for ; len(rest) > 0 && len(polled) < size; rest = rest[1:] {
			if a := rest[0]; a.kind != movedByReplay || !blocked[a.outbox] {
				polled = append(polled, a)
			}
		}
		if len(polled) == 0 {
			break
		}
		var families map[store.EntryID][]*store.Meta
		families, err = r.pendingFamilies(ctx, polled)
		if err != nil {
			break
		}
		var purged recordSet
		purged, err = r.purgedSince(ctx, polled)
		if err != nil {
			break
		}
		for _, a := range polled {
			progressed = r.count(a, families[a.source], purged) || progressed
			if a.kind == movedByReplay && a.waiting > 0 {
				blocked[a.outbox] = true
			}
		}
	}
	r.window = slices.DeleteFunc(r.window, func(a *awaited) bool { return a.finished })
	r.report()
	return progressed, err
}

// count brings a run up to date with its family's pending entries.
func (r *replayer) count(a *awaited, family []*store.Meta, purged recordSet) (progressed bool) {
	var waiting, refused int64
	var why string
	for _, m := range family {
		if n := a.shared(m); m.State == store.Outbox {
			waiting += n
		} else if n > 0 {
			refused += n
			why = m.Error
		}
	}
	gone := a.records - waiting - refused
	deleted := min(a.among(purged), gone)
	delivered := gone - deleted
	progressed = waiting < a.waiting
	r.Done += delivered - a.delivered
	a.waiting, a.delivered = waiting, delivered
	if waiting > 0 {
		return progressed
	}
	a.finished = true
	r.Purged += deleted
	r.windowBytes -= a.bytes
	if a.kind == movedByReplay {
		r.windowRecords -= a.records
	}
	if refused > 0 && a.kind != foundBeforeReplay {
		leave(&r.Progress, a.topic, refusedAgain(why), refused)
	}
	return progressed
}

func refusedAgain(why string) string {
	if delivery.Supersedes(why) {
		return why
	}
	return "refused again: " + why
}

// shrinkWindow waits until at most size runs are left, and gives up on them after a timeout without progress.
func (r *replayer) shrinkWindow(ctx context.Context, size int) error {
	tooLarge := func() bool {
		// What piles up for a stuck partition is sent at once when it recovers, whatever the rate.
		pastRate := r.options.Rate > 0 && float64(r.windowRecords) > 2*r.options.Rate
		return len(r.window) > size || r.windowBytes > windowBytes || pastRate
	}
	var head outboxHead
	for since, pause := time.Now(), time.Duration(0); tooLarge(); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		start := time.Now()
		progressed, err := r.poll(ctx)
		if err != nil || !tooLarge() {
			return err
		}
		// Polling takes at most a quarter of the time, and slows down while nothing happens.
		pause = max(3*time.Since(start), 5*time.Millisecond, min(time.Since(since)/4, 100*time.Millisecond))
		if progressed || time.Since(since) > r.options.Timeout/4 && head.advanced(ctx, r.manager.store, r.window[0].outbox) {
			since = time.Now()
		} else if time.Since(since) > r.options.Timeout {
			return r.giveUp(ctx)
		}
	}
	return nil
}

// outboxHead notices that an outbox is draining, although the records that a replay waits for are far back in it.
type outboxHead struct {
	position uint64
	seen     time.Time
}

func (h *outboxHead) advanced(ctx context.Context, custody store.Custody, outbox store.OutboxKey) bool {
	if time.Since(h.seen) < 250*time.Millisecond {
		return false
	}
	page, err := custody.ReadOutbox(ctx, outbox, 0, 1, 1)
	h.seen = time.Now()
	if err != nil || len(page.Entries) == 0 {
		return false
	}
	before := h.position
	h.position = page.Entries[0].Position
	return before != 0 && h.position > before
}

// giveUp empties the window. What this replay moved, and the outbox has not begun to send, is a dead letter again.
func (r *replayer) giveUp(ctx context.Context) error {
	obstacle := r.manager.delivery.Obstacles()
	for _, a := range r.window {
		if r.stuck[a.outbox.Partition] == "" {
			why := cmp.Or(obstacle(a.outbox), "the cluster does not take them")
			r.stuck[a.outbox.Partition] = fmt.Sprintf("not delivered for %s: %s", r.options.Timeout, why)
		}
	}
	if r.Done == r.doneAtStall {
		r.hopeless = r.stuck[r.window[0].outbox.Partition]
	}
	r.doneAtStall = r.Done
	for {
		if err := r.takeBack(ctx); !errors.Is(err, store.ErrConflict) {
			r.window, r.windowBytes, r.windowRecords = nil, 0, 0
			return err
		}
	}
}

func (r *replayer) takeBack(ctx context.Context) error {
	families, err := r.pendingFamilies(ctx, r.window)
	if err != nil {
		return err
	}
	purged, err := r.purgedSince(ctx, r.window)
	if err != nil {
		return err
	}
	var tx store.Tx
	var counted dlq.Progress
	outboxes, now := map[store.OutboxKey]bool{}, time.Now()
	for _, a := range r.window {
		pending := int64(0)
		for _, m := range families[a.source] {
			n, why := a.shared(m), r.stuck[a.outbox.Partition]
			pending += n
			switch {
			case n == 0 || m.State == store.Dead && a.kind == foundBeforeReplay:
				continue
			case m.State == store.Dead:
				why = refusedAgain(m.Error)
			case a.kind == movedByReplay && m.Identity == nil:
				outboxes[m.OutboxKey()] = true
				m.State = store.Dead
				m.Replay = false
				m.Partition, m.Home = m.Own(), nil
				m.Changed = now
				tx.Update = append(tx.Update, *m)
			default:
				why += stayInOutbox
			}
			leave(&counted, a.topic, why, n)
		}
		deleted := min(a.among(purged), a.records-pending)
		counted.Purged += deleted
		counted.Done += a.records - pending - deleted - a.delivered
	}
	if err := r.manager.changeOutboxes(ctx, &tx, outboxes); err != nil {
		return err
	}
	r.Add(counted)
	return nil
}

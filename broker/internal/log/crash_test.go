package log

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/broker/internal/vfs/vfstest"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/test/seeds"
)

var errCrash = errors.New("the machine stopped")

// world runs seeded operations on a log beside a plain list of what it should hold.
type world struct {
	*fixture
	rng *rand.Rand

	history []wire.Batch // every batch appended and not truncated, as it was written
	durable int64        // the log has promised to keep what lies below this offset
	whole   int64        // what lies below this offset outlives a kill
	deleted int64        // the log has promised never to serve what lies below this offset
	given   int64        // it has given up nothing from this offset on
	forgot  bool         // it has been reset, so history does not tell its producers
}

func newWorld(t *testing.T, seed uint64) *world {
	configure := compacted
	if seed%2 == 0 {
		configure = func(c *Config) { smallSegments(c); c.RetentionBytes = 2500 }
	}
	return &world{fixture: newFixture(t, configure), rng: rand.New(rand.NewPCG(seed, 1))}
}

// step makes one change. What it promises counts only if it succeeds.
func (w *world) step() error {
	w.now = w.now.Add(time.Duration(w.rng.IntN(600)) * time.Second)
	o, before := w.Offsets(), w.Log
	defer func() { w.given = max(w.given, before.Offsets().Start) }()
	switch n := w.rng.IntN(100); {
	case n < 60:
		return w.produce()
	case n < 72:
		w.SetHighWatermark(o.HighWatermark + w.rng.Int64N(o.End-o.HighWatermark+1))
	case n < 75:
		w.epoch++
		w.StartEpoch(w.epoch)
	case n < 80:
		return w.promise(w.Sync(), o.End)
	case n < 86:
		return w.Maintain(w.now)
	case n < 92:
		w.SetHighWatermark(o.End)
		_, err := w.compact(context.Background(), w.now, 2+w.rng.IntN(8))
		return err
	case n < 96:
		return w.truncate(o.HighWatermark + w.rng.Int64N(o.End-o.HighWatermark+1))
	case n < 97 && !w.config.Compact:
		offset := w.rng.Int64N(o.HighWatermark + 1)
		if err := w.AdvanceStart(offset, w.now); err != nil {
			return err
		}
		w.deleted = max(w.deleted, offset)
	case n < 98 && !w.config.Compact:
		w.durable, w.whole, w.deleted, w.forgot = 0, 0, 0, true
		if err := w.Reset(o.End + 10); err != nil {
			return err
		}
		w.history, w.durable, w.whole = nil, o.End+10, o.End+10
	default:
		if err := w.promise(w.Close(), o.End); err != nil {
			return err
		}
		return w.open()
	}
	return nil
}

func (w *world) promise(err error, offset int64) error {
	if err == nil {
		w.durable = offset
	}
	return err
}

func (w *world) produce() error {
	pairs := make([]string, 1+w.rng.IntN(3))
	for i := range pairs {
		pairs[i] = fmt.Sprintf("k%d=%s", w.rng.IntN(6), strings.Repeat("v", w.rng.IntN(4)*w.rng.IntN(30)))
	}
	// Timestamps do not rise with the offsets.
	b := edited(w.batch(pairs...), func(h *wire.BatchHeader, records []wire.Record) {
		h.Attributes = int16(w.rng.IntN(2)) * int16(wire.CodecSnappy)
		for i := range records {
			records[i].Timestamp -= w.rng.Int64N(1_000_000)
		}
	})
	id, sequence := w.rng.Int64N(4), int32(0)
	for _, p := range w.Producers() {
		if p.ID == id {
			sequence = p.LastSequence + 1
		}
	}
	var err error
	switch {
	case id == 0:
		_, err = w.try(b)
	case id == 1:
		_, err = w.try(stamped(b, id, 0, sequence))
	case w.rng.IntN(2) == 0:
		b = transactional(b, id, 0, sequence)
		_, err = w.try(b)
	default:
		marker := PrepareMarker(Marker{ProducerID: id, Commit: w.rng.IntN(2) == 0}, w.now)
		b = marker.Batch()
		_, err = w.Append(marker, w.epoch, w.now)
	}
	if err == nil {
		w.history, w.whole = append(w.history, b), b.LastOffset()+1
	}
	return err
}

func (w *world) truncate(offset int64) error {
	end := offset
	for _, b := range w.history {
		if b.LastOffset() >= offset {
			end = min(end, b.BaseOffset())
		}
	}
	if end < w.Offsets().HighWatermark {
		return nil // a replica never gives up committed records
	}
	w.durable, w.whole = min(w.durable, end), min(w.whole, end)
	if err := w.Truncate(offset, w.now); err != nil {
		return err
	}
	same(w.t, "the end after a truncation", w.Offsets().End, end)
	w.forget(end)
	return nil
}

func (w *world) forget(from int64) {
	w.history = slices.DeleteFunc(w.history, func(b wire.Batch) bool { return b.BaseOffset() >= from })
}

// recoverFrom opens what a crash left, and checks it against the promises made.
func (w *world) recoverFrom(mem *vfstest.Mem, promised int64) {
	w.mem = mem
	w.ok(w.open())
	o := w.Offsets()
	if o.End < promised || o.Start < w.deleted || o.Start > w.given || w.LostTail() {
		w.t.Fatalf("the log came back as %+v after promising %d to %d\n%s", o, w.deleted, promised, &w.logged)
	}
	w.forget(o.End)
	w.durable, w.whole = min(w.durable, o.End), o.End
	w.check()
}

func (w *world) check() {
	start, held := w.Offsets().Start, w.batches()
	want := slices.DeleteFunc(slices.Clone(w.history), func(b wire.Batch) bool { return b.LastOffset() < start })
	if !w.config.Compact && !slices.EqualFunc(held, want, func(a, b wire.Batch) bool { return bytes.Equal(a, b) }) {
		w.t.Fatalf("the log holds %d batches that are not the %d written\n%s", len(held), len(want), &w.logged)
	}
	for _, b := range held {
		same(w.t, "the epoch of a batch", w.EpochAt(b.LastOffset()), b.LeaderEpoch())
	}
	w.checkTimes(held, start)
	if !w.forgot {
		w.checkProducers()
	}
	w.checkCommitted(start)
}

func (w *world) checkTimes(held []wire.Batch, start int64) {
	target := dawn.UnixMilli() + w.rng.Int64N(w.now.Sub(dawn).Milliseconds()+1)
	want := int64(noOffset)
	for _, b := range held {
		records, _ := b.Records(wire.MaxDecompressed)
		for _, r := range records {
			if offset := b.BaseOffset() + int64(r.OffsetDelta); want == noOffset && r.Timestamp >= target && offset >= start {
				want = offset
			}
		}
	}
	stamp, found, err := w.OffsetForTime(target)
	w.ok(err)
	if found != (want != noOffset) || found && stamp.Offset != want {
		w.t.Fatalf("time %d is at offset %d (%v), want %d", target, stamp.Offset, found, want)
	}
}

// checkProducers compares sequences and open transactions with the history's.
// A producer whose records retention removed may be forgotten on a full disk.
func (w *world) checkProducers() {
	type state struct {
		sequence int32
		txnStart int64
	}
	want := map[int64]state{}
	for _, b := range w.history {
		s, known := want[b.ProducerID()]
		if !known {
			s = state{noSequence, noOffset}
		}
		switch {
		case b.Control():
			s.txnStart = noOffset
		case b.Transactional() && s.txnStart == noOffset:
			s = state{b.LastSequence(), b.BaseOffset()}
		default:
			s.sequence = b.LastSequence()
		}
		want[b.ProducerID()] = s
	}
	delete(want, -1)
	got := map[int64]state{}
	for _, p := range w.Producers() {
		got[p.ID] = state{p.LastSequence, p.TxnStart}
	}
	if w.Offsets().Start == 0 && !maps.Equal(got, want) {
		w.t.Fatalf("the producers are %v, want %v\n%s", got, want, &w.logged)
	}
}

// checkCommitted reads as read_committed. Compaction may drop a record only for
// a later one of its key, or a tombstone when nothing of its key is left before it.
func (w *world) checkCommitted(start int64) {
	stable := w.Offsets().LastStable
	var want []string
	for i, b := range w.history {
		committed := !b.Transactional()
		for _, later := range w.history[i:] {
			if m, ok := ParseMarker(later); ok && !b.Control() && m.ProducerID == b.ProducerID() {
				committed = m.Commit
				break
			}
		}
		if committed && b.LastOffset() < stable {
			want = append(want, describe(b, start)...)
		}
	}
	got := w.consume(ToLastStable)
	latest := func(records []string) map[string]string {
		values := map[string]string{}
		for _, r := range records {
			_, pair, _ := strings.Cut(r, ":")
			key, value, _ := strings.Cut(pair, "=")
			values[key] = r
			if value == "" {
				delete(values, key)
			}
		}
		return values
	}
	invented := slices.ContainsFunc(got, func(r string) bool { return !slices.Contains(want, r) })
	if invented || !maps.Equal(latest(got), latest(want)) || !w.config.Compact && !slices.Equal(got, want) {
		w.t.Fatalf("read_committed sees\n  %v\nof\n  %v\n%s", got, want, &w.logged)
	}
}

func (w *world) run(steps int) error {
	for range steps {
		if err := w.step(); err != nil {
			return err
		}
	}
	return nil
}

// crashAt makes the nth change to the disk fail, and all after it.
func crashAt(mem *vfstest.Mem, n int) {
	mem.SetFault(func(vfstest.Op, string) error {
		n--
		if n < 0 {
			return errCrash
		}
		return nil
	})
}

// TestSimCrashAtEveryWrite repeats one run for each change that it makes to the
// disk, stops the machine there, and checks what comes back and that it works on.
func TestSimCrashAtEveryWrite(t *testing.T) {
	const runsPerSeed = 100 // roughly, so that this takes no longer than the other simulations
	chosen := seeds.Chosen(t, 2*runsPerSeed)
	chosen.Count = max(1, chosen.Count/runsPerSeed)
	for seed := range chosen.All() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			for write, finished := 0, false; !finished; write++ {
				finished = crashOnce(t, seed, write)
			}
		})
	}
}

func crashOnce(t *testing.T, seed uint64, write int) (finished bool) {
	defer func() {
		if t.Failed() {
			t.Logf("seed %d, crash at write %d", seed, write)
		}
	}()
	w := newWorld(t, seed)
	crashAt(w.mem, write)
	err := w.run(40 + 10*int(seed%8))
	if err != nil && !errors.Is(err, errCrash) {
		w.ok(err)
	}
	if write%3 == 0 {
		w.recoverFrom(w.mem.AfterKill(), w.whole)
	} else {
		// Recovery itself is cut short once.
		w.mem = w.mem.AfterPowerLoss(w.rng)
		crashAt(w.mem, w.rng.IntN(8))
		if err := w.open(); err != nil && !errors.Is(err, errCrash) {
			w.ok(err)
		}
		w.recoverFrom(w.mem.AfterPowerLoss(w.rng), w.durable)
	}
	w.ok(w.run(8))
	w.check()
	return err == nil
}

// TestSimLongLife crashes one log again and again, so that faults build on each other.
func TestSimLongLife(t *testing.T) {
	for seed := range seeds.Chosen(t, 4).All() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			w.config.ProducerExpiry = Forever
			w.SetConfig(w.config)
			for range 15 {
				w.ok(w.run(20))
				w.check()
				crashAt(w.mem, w.rng.IntN(60))
				if err := w.run(20); err != nil && !errors.Is(err, errCrash) {
					w.ok(err)
				}
				if w.rng.IntN(3) == 0 {
					w.recoverFrom(w.mem.AfterKill(), w.whole) // what it leaves unsynced, a later power loss may take
				} else {
					w.recoverFrom(w.mem.AfterPowerLoss(w.rng), w.durable)
				}
			}
			w.ok(w.Close())
			same(t, "the number of files left open", w.mem.OpenFiles(), 0)
		})
	}
}

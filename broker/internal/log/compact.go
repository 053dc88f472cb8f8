package log

import (
	"context"
	"crypto/sha256"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// maxCompactionKeys bounds the memory of one pass, at about 50 bytes a key.
// A log with more new keys than this takes several passes.
const maxCompactionKeys = 1 << 19

// compactionBackoff is the pause after a pass that failed.
const compactionBackoff = 30 * time.Second

var errInterrupted = errors.New("the log changed under its compaction")

// cleaning is how far compaction has come.
type cleaning struct {
	// CleanedTo is the offset below which no key appears twice.
	CleanedTo int64
	// Horizon is when the first tombstone or marker that was kept may go; 0 if none.
	Horizon int64
}

// keyHash stands for a key. It is long enough that two keys never share one.
type keyHash [16]byte

func hashKey(key []byte) keyHash {
	sum := sha256.Sum256(key)
	return keyHash(sum[:])
}

// pass is one compaction. It maps each key of the dirty part to its last offset,
// and then rewrites the segments from the log's start without what that outdates.
type pass struct {
	log         *Log
	ctx         context.Context
	config      *Config
	now         int64
	truncations uint64

	sources []source
	dirty   int64 // where the map begins
	end     int64 // where it ends; batches from here on are copied as they are
	maxKeys int
	latest  map[keyHash]int64
	filter  filter
}

// source is a closed segment that a pass reads, as it was when the pass began.
type source struct {
	segment   *segment
	size, end int64
}

// Compact runs one pass if the settings call for it, and reports whether it did.
// Appends and reads go on meanwhile, and a crash at any point loses nothing.
func (l *Log) Compact(ctx context.Context, now time.Time) (bool, error) {
	return l.compact(ctx, now, maxCompactionKeys)
}

func (l *Log) compact(ctx context.Context, now time.Time, maxKeys int) (bool, error) {
	c := l.config.Load()
	if !c.Compact {
		return false, nil
	}
	l.compactMu.Lock()
	defer l.compactMu.Unlock()
	p := &pass{log: l, ctx: ctx, config: c, now: now.UnixMilli(), maxKeys: maxKeys}
	due, err := p.plan(now)
	if due {
		err = p.run()
	}
	if errors.Is(err, errInterrupted) || ctx.Err() != nil {
		return false, nil
	}
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.timers.compactionFailed = now
	}
	return due && err == nil, storageError(err)
}

// plan chooses the segments, and reports whether they are worth a pass. It takes
// only closed ones whose transactions are all decided and replicated.
func (p *pass) plan(now time.Time) (due bool, err error) {
	l, c := p.log, p.config
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.failed != nil || now.Sub(l.timers.compactionFailed) < compactionBackoff {
		return false, nil
	}
	p.truncations, p.dirty = l.truncations.Load(), max(l.cleaning.CleanedTo, l.segments[0].base)
	stable := l.offsets().LastStable
	var total, dirty int64
	for i, s := range l.segments[:len(l.segments)-1] {
		end := l.segmentEnd(i)
		if end > stable {
			break
		}
		if end > p.dirty {
			if err := l.measure(s); err != nil {
				return false, err
			}
			if c.MinCompactionLag > 0 && now.Sub(s.newest()) < c.MinCompactionLag {
				break
			}
			if dirty == 0 && c.MaxCompactionLag != Forever {
				first, err := s.firstTimestamp()
				if err != nil {
					return false, err
				}
				due = now.Sub(time.UnixMilli(first)) > c.MaxCompactionLag
			}
			dirty += s.size
		}
		total += s.size
		p.sources, p.end = append(p.sources, source{s, s.size, end}), end
	}
	due = dirty > 0 && (due || float64(dirty) >= c.MinDirtyRatio*float64(total))
	expiring := !c.ReplicaBehind && l.cleaning.Horizon != 0 && l.cleaning.Horizon <= p.now
	return len(p.sources) > 0 && (due || expiring), nil
}

func (p *pass) run() error {
	l := p.log
	if err := p.secureSources(); err != nil {
		return err
	}
	if err := p.mapKeys(); err != nil {
		return err
	}
	p.filter = newFilter(p)
	rest := slices.DeleteFunc(p.sources, func(s source) bool { return s.segment.base >= p.end })
	for len(rest) > 0 {
		n := groupLength(rest, min(p.config.SegmentBytes, math.MaxInt32/2))
		if err := p.rewrite(rest[:n]); err != nil {
			return err
		}
		rest = rest[n:]
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.truncations.Load() != p.truncations {
		return errInterrupted
	}
	l.cleaning = cleaning{CleanedTo: max(p.end, p.dirty), Horizon: p.filter.nextHorizon}
	return nil
}

// secureSources puts the sources behind the checkpoint, where recovery expects gaps.
// It also makes durable what the pass relies on: the markers and the high watermark.
func (p *pass) secureSources() error {
	p.log.filesMu.Lock()
	defer p.log.filesMu.Unlock()
	return p.log.checkpoint()
}

// groupLength returns how many of the sources become one segment.
func groupLength(sources []source, limit int64) int {
	n, size := 1, sources[0].size
	for ; n < len(sources); n++ {
		size += sources[n].size
		if size > limit || !sources[0].segment.canHold(sources[n].end-1) {
			break
		}
	}
	return n
}

// mapKeys fills latest, and lowers end to where it ran out of room.
func (p *pass) mapKeys() error {
	p.latest = map[keyHash]int64{}
	for _, src := range p.sources {
		if src.end <= p.dirty || src.segment.base >= p.end {
			continue
		}
		err := p.eachBatch(src, func(b wire.Batch, aborted *abortedTxn) error {
			if b.LastOffset() < p.dirty || b.BaseOffset() >= p.end || b.Control() || aborted != nil || b.Count() == 0 {
				return nil
			}
			if len(p.latest) > 0 && len(p.latest)+int(b.Count()) > p.maxKeys {
				p.end = b.BaseOffset()
				return nil
			}
			return b.EachRecord(maxBatchBytes, func(r *wire.Record) error {
				if r.Key != nil {
					p.latest[hashKey(r.Key)] = b.BaseOffset() + int64(r.OffsetDelta)
				}
				return nil
			})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eachBatch visits a source's batches, each with the aborted transaction that it
// belongs to or ends, if any.
func (p *pass) eachBatch(src source, visit func(wire.Batch, *abortedTxn) error) error {
	h, aborted, err := p.openSource(src)
	if err != nil {
		return err
	}
	defer h.release()
	sc := src.segment.scan(h, boundary{src.segment.base, 0}, src.size)
	defer sc.release()
	for err == nil && !p.interrupted() && sc.next() {
		b, ok := sc.batch()
		if !ok {
			break
		}
		txns := aborted[b.ProducerID()]
		for len(txns) > 0 && txns[0].marker < b.BaseOffset() {
			txns = txns[1:]
			aborted[b.ProducerID()] = txns
		}
		if b.Transactional() && len(txns) > 0 && txns[0].first <= b.LastOffset() {
			err = visit(b, &txns[0])
		} else {
			err = visit(b, nil)
		}
	}
	if p.interrupted() {
		return errInterrupted
	}
	return errors.Join(err, sc.err)
}

func (p *pass) openSource(src source) (*handle, map[int64][]abortedTxn, error) {
	l := p.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !p.stillHolds(src) {
		return nil, nil, errInterrupted
	}
	aborted := map[int64][]abortedTxn{}
	faulty, err := eachAborted(l.abortIndexes(src.segment.base), src.segment.base, src.end, func(txn abortedTxn) {
		aborted[txn.producerID] = append(aborted[txn.producerID], txn)
	})
	if err != nil {
		l.report(faulty, err)
		return nil, nil, err
	}
	h, err := src.segment.acquire()
	return h, aborted, err
}

func (p *pass) interrupted() bool {
	return p.ctx.Err() != nil || p.log.closing.Load() || p.log.truncations.Load() != p.truncations
}

// stillHolds reports that neither retention nor truncation has touched src. The caller holds mu.
func (p *pass) stillHolds(src source) bool {
	l := p.log
	return l.failed == nil && !p.interrupted() && l.segments[l.segmentAt(src.segment.base)] == src.segment
}

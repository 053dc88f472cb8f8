package poison

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/store"
	"github.com/weirmq/weir/proxy/internal/produce"
)

const (
	// saveEvery is how often a store that is behind is tried again.
	saveEvery = time.Second
	// maxSaved bounds the copies in one commit, and those whose records are read again at a time.
	maxSaved = 1000
)

// shares does the I/O of deliveries. One goroutine writes the store, so it sees each copy's changes in order, and a
// request that stops waiting for it leaves nothing undone.
type shares struct {
	mu sync.Mutex // never held during I/O
	*deliveries
	groups map[shareGroupKey]*shareGroup
	// failing is set from a write that failed or was late until one succeeds. No request waits meanwhile.
	failing bool
	written chan struct{} // closed and replaced after each write
	kick    chan struct{}
}

func newShares() *shares {
	return &shares{deliveries: newDeliveries(), groups: map[shareGroupKey]*shareGroup{}, written: make(chan struct{}), kick: make(chan struct{}, 1)}
}

func (s *shares) wake() {
	select {
	case s.kick <- struct{}{}:
	default:
	}
}

// saveCopies waits until the store has the copies as they are now, but leaves the member most of its lock.
func (w *Watcher) saveCopies(ctx context.Context, copies []*recordCopy, lockDuration time.Duration) {
	if len(copies) == 0 {
		return
	}
	s := w.shares
	ctx, cancel := context.WithTimeout(ctx, min(lockDuration/4, storeTimeout))
	defer cancel()
	s.mu.Lock()
	failing := s.failing
	s.mu.Unlock()
	if !failing {
		w.readRecords(ctx, copies)
	}
	for {
		s.wake()
		s.mu.Lock()
		waiting := slices.ContainsFunc(copies, s.writable)
		s.failing = s.failing || waiting && ctx.Err() != nil
		failing, written := s.failing, s.written
		s.mu.Unlock()
		if !waiting || failing {
			return
		}
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}

func (s *shares) writable(c *recordCopy) bool {
	_, unsaved := s.unsaved[c]
	return unsaved && !c.needsRecord()
}

// takeRecords gives the copies of one partition their records from a part of its log, and forgets those at whose
// offsets that has none.
func (w *Watcher) takeRecords(copies []*recordCopy, log served) {
	batches := map[int64][]byte{}
	for _, c := range copies {
		batches[c.offset] = nil
	}
	for _, b := range log.batches {
		if b.Control() || !slices.ContainsFunc(copies, func(c *recordCopy) bool { return c.offset >= b.BaseOffset() && c.offset <= b.LastOffset() }) {
			continue
		}
		records, err := decode(b)
		if err != nil {
			c := copies[0]
			w.log.Error("cannot look inside a batch, so its records get no dead letters", "group", c.group, "topic", c.partition.Topic, "partition", c.partition.Index, "offset", b.BaseOffset(), "error", err)
		}
		for _, r := range records {
			offset := b.BaseOffset() + int64(r.OffsetDelta)
			if _, wanted := batches[offset]; wanted {
				found := foundRecord{record: r, batch: b}
				batches[offset] = wire.NewBatch(b.Codec(), []wire.Record{found.asConsumed()})
			}
		}
	}
	end := log.end()
	w.shares.mu.Lock()
	defer w.shares.mu.Unlock()
	for _, c := range copies {
		if batch := batches[c.offset]; batch != nil {
			c.batch = batch
		} else if c.offset < end {
			w.shares.forget(c)
		}
	}
}

// readRecords reads from their topics the records that copies still need. What it cannot read is left for the next time.
func (w *Watcher) readRecords(ctx context.Context, copies []*recordCopy) {
	byHolder := map[holder][]*recordCopy{}
	w.shares.mu.Lock()
	for _, c := range copies {
		if c.needsRecord() {
			byHolder[c.holder] = append(byHolder[c.holder], c)
		}
	}
	w.shares.mu.Unlock()
	for h, copies := range byHolder {
		slices.SortFunc(copies, func(a, b *recordCopy) int { return cmp.Compare(a.offset, b.offset) })
		for len(copies) > 0 {
			log, err := w.readLog(ctx, h, copies[0].offset)
			if err != nil {
				w.unreadable(copies, err)
				break
			}
			w.takeRecords(copies, log)
			end := log.end()
			copies = slices.DeleteFunc(copies, func(c *recordCopy) bool { return c.offset < end })
		}
	}
}

var errTopicGone = errors.New("the topic or the cluster is no longer the one that delivered it")

func (w *Watcher) readLog(ctx context.Context, h holder, offset int64) (served, error) {
	cluster := w.Principals.For(h.client.Principal)
	ctx = upstream.WithClientID(ctx, h.client.ID)
	t, err := cluster.Resolve(ctx, h.partition.Topic, [16]byte{})
	if errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && scopeOf(t) != h.scope {
		return served{}, errTopicGone
	}
	if err != nil {
		return served{}, err
	}
	records, err := produce.ReadLog(ctx, cluster, t, h.partition.Index, offset)
	log := served{bytes: records}
	if err == nil && log.end() <= offset {
		err = errors.New("the leader does not show the record yet")
	}
	return log, err
}

// unreadable gives up the first of the copies if its record is gone for good.
func (w *Watcher) unreadable(copies []*recordCopy, err error) {
	c := copies[0]
	about := []any{"group", c.group, "topic", c.partition.Topic, "partition", c.partition.Index, "offset", c.offset, "error", err}
	switch {
	case errors.Is(err, errTopicGone):
	case errors.Is(err, produce.ErrUnreadable):
		copies = copies[:1]
	default:
		w.log.Warn("cannot read a record that a share group failed on; trying again", about...)
		return
	}
	w.log.Error("a record that a share group failed on can no longer be read, and gets no dead letter", about...)
	w.shares.mu.Lock()
	defer w.shares.mu.Unlock()
	for _, c := range copies {
		w.shares.forget(c)
	}
}

// tendCopies expires what has fallen out of use, and has the copies that are behind written again, until ctx ends.
func (w *Watcher) tendCopies(ctx context.Context) {
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for s := w.shares; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		s.expire(time.Now())
		maps.DeleteFunc(s.groups, func(_ shareGroupKey, g *shareGroup) bool { return time.Since(g.used) > membershipLife })
		var behind []*recordCopy
		for c := range s.unsaved {
			if len(behind) < maxSaved && c.needsRecord() {
				behind = append(behind, c)
			}
		}
		if s.failing {
			behind = behind[:min(len(behind), 1)] // enough to find out whether the store is back
		}
		overflow := s.overflow
		s.overflow = 0
		s.mu.Unlock()
		if overflow > 0 {
			w.log.Error("too many records of share groups wait for the store; further ones get no dead letters", "limit", maxCopies, "records", overflow)
		}
		readCtx, cancel := context.WithTimeout(ctx, storeTimeout)
		w.readRecords(readCtx, behind)
		cancel()
		s.wake()
	}
}

// copyWrite is a copy on its way to the store.
type copyWrite struct {
	copy *recordCopy
	was  recordCopy
}

// writeCopies brings the store in line with the copies, until ctx ends.
func (w *Watcher) writeCopies(ctx context.Context) {
	for s := w.shares; ; {
		select {
		case <-ctx.Done():
			return
		case <-s.kick:
		}
		writes := s.nextWrites()
		if len(writes) == 0 {
			continue
		}
		saved, err := w.commitCopies(ctx, writes)
		if errors.Is(err, store.ErrConflict) { // a copy has just become a dead letter
			err = nil
		}
		s.wrote(writes, saved, err)
		if err == nil {
			s.wake()
		} else if ctx.Err() == nil {
			c := writes[0].was
			w.log.Error("cannot store the copies of records that a share group may give up; its members are served all the same, and the sidecar tries again while it runs",
				"group", c.group, "topic", c.partition.Topic, "partition", c.partition.Index, "offset", c.offset, "error", err)
		}
	}
}

func (s *shares) nextWrites() (writes []*copyWrite) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.unsaved {
		if len(writes) == maxSaved {
			break
		}
		if s.writable(c) {
			writes = append(writes, &copyWrite{c, *c})
		}
	}
	return writes
}

func (s *shares) wrote(writes, saved []*copyWrite, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, write := range writes {
		write.copy.id = write.was.id
	}
	for _, write := range saved {
		s.saved(write.copy, &write.was)
	}
	s.failing = err != nil
	if s.failing { // the topic has the records, so an outage costs little memory
		for c := range s.unsaved {
			c.batch = nil
		}
	}
	close(s.written)
	s.written = make(chan struct{})
}

// commitCopies returns those of the writes that it has made. Additions go by themselves, since a full store takes the rest.
func (w *Watcher) commitCopies(ctx context.Context, writes []*copyWrite) (saved []*copyWrite, err error) {
	entries, err := w.entriesOf(ctx, writes)
	if err != nil {
		return nil, err
	}
	var changes, additions store.Tx
	var changed, added []*copyWrite
	for _, write := range writes {
		c := &write.was
		entry, has := entries[c.id], holdsNothing
		switch {
		case entry.IsShareCopy():
			has = holdsCopy
		case entry.State == store.Dead, entry.State == store.Delayed:
			has = holdsLetter
		}
		switch c.write(has) {
		case writeAdd:
			c.id = store.NewEntryID(time.Now())
			additions.Add = append(additions.Add, w.entryOf(c))
			additions.Notes = append(additions.Notes, c.notes()...)
			added = append(added, write)
			continue
		case writeUpdate:
			entry.Due, entry.Error, entry.Attempts, entry.Changed = c.due, c.explanation(), int32(c.deliveries), time.Now()
			changes.Update = append(changes.Update, entry)
		case writeDelete:
			changes.Delete = append(changes.Delete, entry.Ref())
			for _, note := range c.notes() {
				changes.Notes = append(changes.Notes, store.Note{Key: note.Key})
			}
		case writeNothing:
		}
		changed = append(changed, write)
	}
	if len(changes.Update)+len(changes.Delete) > 0 {
		err = w.Store.Commit(ctx, &changes)
	}
	if err != nil {
		return nil, err
	}
	if len(added) > 0 {
		err = w.Store.Commit(ctx, &additions)
	}
	if err != nil {
		return changed, err
	}
	return writes, nil
}

// entriesOf finds what the store has. A last delivery may have been made before, through any sidecar: a change of leader
// does not count it.
func (w *Watcher) entriesOf(ctx context.Context, writes []*copyWrite) (map[store.EntryID]store.Meta, error) {
	var ids []store.EntryID
	for _, write := range writes {
		c := &write.was
		if c.final() {
			note, _, err := w.note(ctx, c.lastDeliveryKey())
			if err != nil {
				return nil, err
			}
			c.id = store.EntryID{}
			copy(c.id[:], note.Entry)
		}
		if c.id != (store.EntryID{}) {
			ids = append(ids, c.id)
		}
	}
	if len(ids) == 0 {
		return nil, nil
	}
	entries, err := w.Store.Entries(ctx, ids)
	byID := map[store.EntryID]store.Meta{}
	for _, e := range entries {
		byID[e.ID] = e.Meta
	}
	return byID, err
}

func (w *Watcher) entryOf(c *recordCopy) store.Entry {
	client, now := c.holder.client, time.Now()
	entry := store.Entry{Batch: c.batch, Meta: store.Meta{
		ID: c.id, State: store.Delayed, Due: c.due, Partition: c.partition, Records: 1, Bytes: int32(len(c.batch)),
		Consumed: &store.Consumed{Group: c.group, Offset: c.offset},
		Client:   client.ID, Reason: store.ReasonPoison, Error: c.explanation(), Attempts: int32(c.deliveries), Time: now, Changed: now,
	}}
	entry.SetPrincipal(client.Principal, w.Principals.PerPrincipal())
	if rule := w.consumerRule(client, &upstream.Topic{Name: c.partition.Topic}); rule != nil {
		entry.Team = rule.Team
	}
	return entry
}

func (c *recordCopy) explanation() string {
	switch c.ending {
	case rejected:
		return fmt.Sprintf("the share group rejected this record on delivery %d", c.deliveries)
	case released:
		return fmt.Sprintf("the share group released this record on its last delivery, number %d", c.deliveries)
	default:
		return fmt.Sprintf("the share group did not acknowledge this record on its last delivery, number %d", c.deliveries)
	}
}

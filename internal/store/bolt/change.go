package bolt

import (
	"bytes"
	"fmt"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/weirmq/weir/internal/store"
)

// change is one write transaction of the index. Totals are kept here and written once, by finish.
type change struct {
	tx       *bbolt.Tx
	entries  *bbolt.Bucket
	payloads *appender
	hasRoom  bool  // false while the disk is full
	err      error // the first fault, which spoils the transaction

	usage      store.Usage
	diskLimit  int64                 // what usage.Used would be with the disk full
	shares     map[store.Share]int64 // nil until they are needed
	position   uint64
	groups     map[store.GroupKey]*listing
	outboxes   map[store.OutboxKey]*listing
	fileDeltas map[uint64]int64

	recent        *recentClaims
	changedRecent bool // so it is wrong unless the transaction commits

	key    []byte // for set
	values []byte // room for the values of many entries, which one allocation serves
}

// appendFill packs the pages of buckets whose keys mostly ascend.
const appendFill = 0.9

func newChange(tx *bbolt.Tx, payloads *appender, recent *recentClaims, limit int64, hasRoom bool) *change {
	c := &change{
		tx: tx, entries: tx.Bucket(entriesBucket), payloads: payloads, recent: recent, hasRoom: hasRoom,
		usage:      readUsage(tx, limit),
		position:   decodeUint(tx.Bucket(infoBucket).Get(positionKey)),
		groups:     map[store.GroupKey]*listing{},
		outboxes:   map[store.OutboxKey]*listing{},
		fileDeltas: map[uint64]int64{},
	}
	c.entries.FillPercent = appendFill
	return c
}

func readUsage(tx *bbolt.Tx, limit int64) store.Usage {
	info := tx.Bucket(infoBucket)
	return store.Usage{Limit: limit, Used: int64(decodeUint(info.Get(usedKey))), Bad: int64(decodeUint(info.Get(badKey)))}
}

func (c *change) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// set writes a value, or deletes it if it is nil. bbolt keeps value until the commit.
func (c *change) set(b *bbolt.Bucket, key, value []byte) {
	c.key = append(c.key[:0], key...) // a key that reached bbolt would move its whole entry to the heap
	switch {
	case c.err != nil:
	case value == nil:
		c.err = b.Delete(c.key)
	default:
		c.err = b.Put(c.key, value)
	}
}

// put writes an entry's metadata, and nothing that lists it.
func (c *change) put(e *stored) {
	const usualSize, maxChunk = 256, 64 << 10
	if cap(c.values)-len(c.values) < usualSize+len(e.Error) {
		c.values = make([]byte, 0, min(2*cap(c.values), maxChunk)+usualSize+len(e.Error))
	}
	start := len(c.values)
	c.values = e.appendTo(c.values)
	c.set(c.entries, e.ID[:], slices.Clip(c.values[start:]))
}

// present is the value of a key that only has to exist, or nil for one that must go.
func present(sign int64) []byte {
	if sign > 0 {
		return []byte{}
	}
	return nil
}

// apply checks all of tx before it changes anything, so that a refusal leaves the others in the commit whole.
func (c *change) apply(tx *store.Tx, intake store.Intake) error {
	before, changed := storedScratch.take(), len(tx.Update)+len(tx.Rewrite)
	defer storedScratch.give(before)
	*before = slices.Grow(*before, changed+len(tx.Delete))[:changed+len(tx.Delete)]
	updated, deleted := (*before)[:changed], (*before)[changed:]
	if err := c.check(tx, intake, updated, deleted); err != nil {
		return err
	}
	for i := range deleted {
		c.list(&deleted[i].Meta, -1)
		c.fileDeltas[deleted[i].at.file] -= deleted[i].at.frameSize()
		c.name(&deleted[i].Meta, -1)
		c.schedule(&deleted[i].Meta, -1)
		c.set(c.entries, deleted[i].ID[:], nil)
	}
	for i := range updated {
		old := &updated[i]
		if i < len(tx.Update) {
			e := stored{Meta: tx.Update[i], at: old.at}
			e.Records, e.Bytes = old.Records, old.Bytes
			c.update(old, e)
		} else {
			c.fileDeltas[old.at.file] -= old.at.frameSize()
			c.update(old, c.write(&tx.Rewrite[i-len(tx.Update)]))
		}
	}
	for i := range tx.Add {
		c.add(&tx.Add[i])
	}
	for i := range tx.Lanes {
		c.putLane(&tx.Lanes[i])
	}
	for _, lease := range tx.Leases {
		c.takeLease(lease)
	}
	c.claim(tx.Claims)
	for _, note := range tx.Notes {
		c.set(c.tx.Bucket(notesBucket), []byte(note.Key), bytes.Clone(note.Body))
	}
	return nil
}

// check fills in the entries that tx updates (then those that it rewrites) and deletes, as they are now.
func (c *change) check(tx *store.Tx, intake store.Intake, updated, deleted []stored) (err error) {
	entries := newFinder(c.tx)
	for i := range tx.Update {
		updated[i], err = entries.replaced(&tx.Update[i])
		if err != nil {
			return err
		}
		if m := &tx.Update[i]; m.KeyID != updated[i].KeyID || m.EarlierBytes != updated[i].EarlierBytes {
			return fmt.Errorf("%w: %s has another payload", store.ErrConflict, m.ID)
		}
	}
	deletedRecords := int64(0)
	for i := range tx.Rewrite {
		old := &updated[len(tx.Update)+i]
		*old, err = entries.replaced(&tx.Rewrite[i].Meta)
		if err != nil {
			return err
		}
		deletedRecords += int64(old.Records)
	}
	for i, ref := range tx.Delete {
		deleted[i], err = entries.current(ref)
		if err != nil {
			return err
		}
		deletedRecords += int64(deleted[i].Records)
	}
	for i := range tx.Add {
		if id := tx.Add[i].ID; c.entries.Get(id[:]) != nil {
			return fmt.Errorf("%w: %s exists", store.ErrConflict, id)
		}
	}
	for _, note := range tx.Notes {
		if err := checkKey(note.Key); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(tx.Leases, c.heldByAnother) {
		return store.ErrLeaseHeld
	}
	if seen := c.seen(tx); seen != nil {
		return &store.SeenError{IDs: seen}
	}
	switch {
	case !intake.Grows(deletedRecords):
		return nil
	case !c.hasRoom:
		return errDiskFull
	}
	if err := c.usage.CheckRoom(intake); err != nil {
		return err
	}
	return c.checkShares(tx, intake)
}

func (f *finder) current(ref store.Ref) (stored, error) {
	e, found, err := f.find(ref.ID)
	if err == nil && (!found || e.Revision != ref.Revision) {
		err = fmt.Errorf("%w: %s", store.ErrConflict, ref.ID)
	}
	return e, err
}

// replaced returns the entry that m is to replace.
func (f *finder) replaced(m *store.Meta) (stored, error) {
	old, err := f.current(m.Ref())
	if err == nil && old.Source() != m.Source() {
		err = fmt.Errorf("entry %s cannot change its source", m.ID)
	}
	return old, err
}

// write appends an entry's payload to the newest file.
func (c *change) write(entry *store.Entry) stored {
	at, err := c.payloads.append(entry.ID, entry.Payload())
	c.fail(err)
	c.fileDeltas[at.file] += at.frameSize()
	return stored{Meta: entry.Meta, at: at}
}

func (c *change) add(entry *store.Entry) {
	e := c.write(entry)
	e.Revision, e.Position = 1, c.nextPosition(e.State)
	c.list(&e.Meta, +1)
	c.name(&e.Meta, +1)
	c.schedule(&e.Meta, +1)
	c.put(&e)
}

func (c *change) update(old *stored, e stored) {
	e.Revision = old.Revision + 1
	if old.State == store.Outbox && e.State == store.Outbox && old.OutboxKey() == e.OutboxKey() {
		e.Position = old.Position
	} else {
		e.Position = c.nextPosition(e.State)
	}
	if e.at != old.at || e.Position != old.Position || e.Group() != old.Group() || e.Live() != old.Live() || e.Bad() != old.Bad() {
		c.list(&old.Meta, -1)
		c.list(&e.Meta, +1)
	}
	if !e.Due.Equal(old.Due) {
		c.schedule(&old.Meta, -1)
		c.schedule(&e.Meta, +1)
	}
	c.put(&e)
}

func (c *change) nextPosition(state store.State) uint64 {
	if state != store.Outbox {
		return 0
	}
	c.position++
	return c.position
}

// name enters a part in its source's family (+1), or takes it out (-1).
func (c *change) name(m *store.Meta, sign int64) {
	if m.Source() != m.ID {
		place := m.Place()
		c.set(c.tx.Bucket(partsBucket), place[:], present(sign))
	}
}

// schedule enters an entry in the index by due time (+1), or takes it out (-1).
func (c *change) schedule(m *store.Meta, sign int64) {
	if !m.Due.IsZero() {
		c.set(c.tx.Bucket(dueBucket), append(store.AppendDue(nil, m.Due), m.ID[:]...), present(sign))
	}
}

// list enters an entry in its group, its outbox and the usage (+1), or takes it out (-1).
func (c *change) list(m *store.Meta, sign int64) {
	c.usage.Used += sign * m.Cost()
	if m.Bad() {
		c.usage.Bad += sign * m.Cost()
	}
	key := m.Group()
	group := c.groups[key]
	if group == nil {
		group = c.openListing(groupsBucket, store.AppendGroupKey(nil, key))
		c.groups[key] = group
	}
	place := m.Place()
	group.add(m, sign)
	if c.shares != nil {
		c.shares[key.Share()] += sign * (int64(m.Bytes) + store.EntryOverhead)
	}
	group.edit(place[:], present(sign))
	if m.State != store.Outbox {
		return
	}
	outbox := c.outboxes[m.OutboxKey()]
	if outbox == nil {
		outbox = c.openListing(backlogsBucket, store.AppendOutboxKey(nil, m.OutboxKey()))
		c.outboxes[m.OutboxKey()] = outbox
	}
	var id []byte
	if sign > 0 {
		id = bytes.Clone(m.ID[:])
	}
	outbox.add(m, sign)
	outbox.edit(encodeUint(m.Position), id)
}

func (c *change) finish() {
	for _, group := range c.groups {
		c.closeListing(groupsBucket, membersBucket, group)
	}
	for _, outbox := range c.outboxes {
		c.closeListing(backlogsBucket, outboxesBucket, outbox)
	}
	files := c.tx.Bucket(filesBucket)
	for number, delta := range c.fileDeltas {
		var value []byte
		if live := int64(decodeUint(files.Get(encodeUint(number)))) + delta; live > 0 {
			value = encodeUint(uint64(live))
		}
		c.set(files, encodeUint(number), value)
	}
	info := c.tx.Bucket(infoBucket)
	c.set(info, positionKey, encodeUint(c.position))
	c.set(info, usedKey, encodeUint(uint64(c.usage.Used)))
	c.set(info, badKey, encodeUint(uint64(c.usage.Bad)))
}

package redis

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/weirmq/weir/internal/store"
)

// arguments are those of a script: byte slices, strings and numbers.
type arguments struct {
	list  []any
	bytes int
}

func (a *arguments) add(values ...[]byte) {
	for _, v := range values {
		a.list, a.bytes = append(a.list, v), a.bytes+len(v)
	}
}

// A change is a transaction, or one of the changes that no transaction can express.
type change struct {
	*store.Tx
	values  []store.Note
	raiseTo byte // the namespace's format; 0 leaves it
}

// appendTx lays out a transaction as read_tx in commit.lua reads it. It copies the batches, since a round may be sent
// again after its caller has given up.
func (a *arguments) appendTx(tx change, now time.Time) {
	in := tx.Intake()
	var head []byte
	for _, n := range []int64{in.Records, in.Cost, in.Bad} {
		head = binary.BigEndian.AppendUint64(head, uint64(n))
	}
	changes := len(tx.Delete) + len(tx.Update) + len(tx.Rewrite) + len(tx.Add)
	shares := tx.Shares()
	for _, n := range []int{changes, len(tx.Lanes), len(tx.Leases), len(tx.Notes), len(tx.values), len(shares)} {
		head = binary.BigEndian.AppendUint32(head, uint32(n))
	}
	head = append(head, byte(tx.Format()), tx.raiseTo)
	claims := make([]byte, 0, len(tx.Claims)*24)
	for _, claim := range tx.Claims {
		// A lifetime, not a time: only Redis's clock is shared by all sidecars.
		claims = binary.BigEndian.AppendUint64(append(claims, claim.ID[:]...), uint64(max(claim.Expires.Sub(now).Milliseconds(), 0)))
	}
	for _, id := range tx.Unclaimed {
		claims = binary.BigEndian.AppendUint64(append(claims, id[:]...), math.MaxUint64) // the lifetime -1
	}
	a.add(head, claims)
	for _, share := range shares {
		a.add(append([]byte{byte(share.State)}, share.Topic...))
	}

	for _, ref := range tx.Delete {
		a.appendChange('d', ref, store.Format1)
	}
	for i := range tx.Update {
		a.appendEntry('u', &tx.Update[i])
	}
	for i := range tx.Rewrite {
		a.appendEntry('r', &tx.Rewrite[i].Meta)
		a.add(append([]byte{}, tx.Rewrite[i].Payload()...))
	}
	for i := range tx.Add {
		a.appendEntry('a', &tx.Add[i].Meta)
		a.add(append([]byte{}, tx.Add[i].Payload()...))
	}
	for i := range tx.Lanes {
		lane := &tx.Lanes[i]
		a.add(store.AppendLaneKey(nil, lane.Key), store.AppendLane(nil, lane))
		a.list = append(a.list, lane.Changed.UnixMilli())
	}
	for _, lease := range tx.Leases {
		a.add(lease.ID[:], []byte(lease.Holder))
		a.list = append(a.list, max(lease.Expires.Sub(now).Milliseconds(), 0))
	}
	for _, named := range [][]store.Note{tx.Notes, tx.values} {
		for _, note := range named {
			a.add([]byte(note.Key), versioned(note.Body))
		}
	}
}

func (a *arguments) appendChange(kind byte, ref store.Ref, version byte) {
	head := binary.BigEndian.AppendUint32(append([]byte{kind}, ref.ID[:]...), ref.Revision)
	a.add(append(head, version))
}

func (a *arguments) appendEntry(kind byte, m *store.Meta) {
	group, partition, source := store.AppendGroupKey(nil, m.Group()), store.AppendOutboxKey(nil, m.OutboxKey()), m.Source()
	body := append(append(append(make([]byte, 0, 256), hash(group)...), source[:]...), hash(partition)...)
	body = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(body, uint32(m.Records)), uint32(m.Bytes))
	for _, fact := range []bool{m.State == store.Outbox, m.Live(), m.Bad(), m.Identity != nil} {
		if fact {
			body = append(body, 1)
		} else {
			body = append(body, 0)
		}
	}
	version := byte(m.Format())
	if version >= store.Format2 {
		body = binary.BigEndian.AppendUint64(store.AppendDue(body, m.Due), m.KeyID)
		body = binary.BigEndian.AppendUint32(body, uint32(m.EarlierBytes))
	}
	a.appendChange(kind, m.Ref(), version)
	a.add(store.AppendMeta(body, m), group, partition)
}

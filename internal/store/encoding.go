package store

import (
	"encoding/binary"
	"slices"
	"strings"
)

// MaxErrorBytes is how much of an entry's Error is stored.
const MaxErrorBytes = 8 << 10

// AppendMeta encodes an entry's metadata. Its payload is stored beside it.
// What the store sets comes first and at fixed places, so that a script can set it.
//
//	version u8 | revision u32 | position u64 | state u8 | ID 12 | flags u8 |
//	partition | records | bytes | team | client | reason | error | attempts | replays | time | changed |
//	[origin 12] | [count, ordinals] | [scope, producer, sequence, records, from] | [home] | [group, offset] |
//	in format 2: tagged fields (tags.go)
//
// The flags, from the lowest bit: in doubt, replay, drop invalid, copy, keeps newer, superseded,
// rekeyed. A reader ignores bits that it does not know. A second byte of flags,
// before the parts in brackets, says which of them follow.
func AppendMeta(b []byte, m *Meta) []byte {
	b = binary.BigEndian.AppendUint32(append(b, byte(m.Format())), m.Revision)
	b = binary.BigEndian.AppendUint64(b, m.Position)
	b = append(append(b, byte(m.State)), m.ID[:]...)
	b = append(b, flags(m.InDoubt, m.Replay, m.DropInvalid, m.Copy, m.KeepsNewer, m.Superseded, m.Rekeyed))
	b = appendNumbers(appendPartition(b, m.Partition), int64(m.Records), int64(m.Bytes))
	message := m.Error
	if len(message) > MaxErrorBytes {
		message = strings.ToValidUTF8(message[:MaxErrorBytes], "")
	}
	for _, text := range [...]string{m.Team, m.Client, string(m.Reason), message} {
		b = appendText(b, text)
	}
	b = appendTime(appendTime(appendNumbers(b, int64(m.Attempts), int64(m.Replays)), m.Time), m.Changed)

	hasOrigin := m.Origin != EntryID{}
	b = append(b, flags(hasOrigin, m.Ordinals != nil, m.Identity != nil, m.Home != nil, m.Consumed != nil))
	if hasOrigin {
		b = append(b, m.Origin[:]...)
	}
	if m.Ordinals != nil {
		b = appendNumbers(b, int64(len(m.Ordinals)))
		for _, ordinal := range m.Ordinals {
			b = appendNumbers(b, int64(ordinal))
		}
	}
	if id := m.Identity; id != nil {
		b = appendNumbers(appendProducer(appendScope(b, id.Scope), id.Producer), int64(id.Sequence), int64(id.Records), id.From)
	}
	if m.Home != nil {
		b = appendPartition(b, *m.Home)
	}
	if m.Consumed != nil {
		b = appendNumbers(appendText(b, m.Consumed.Group), m.Consumed.Offset)
	}
	return appendMetaTags(b, m)
}

// DecodeMeta reads what AppendMeta wrote, and keeps none of data.
func DecodeMeta(data []byte) (Meta, error) { return new(MetaDecoder).Decode(data) }

// MetaDecoder decodes the metadata of many entries. Neighbours mostly have the same texts, which it then does not allocate again.
type MetaDecoder struct {
	topic, team, client, reason, message string
}

// Decode is DecodeMeta.
func (d *MetaDecoder) Decode(data []byte) (m Meta, err error) {
	f := readFields(data)
	m.Revision, m.Position = binary.BigEndian.Uint32(f.take(4)), binary.BigEndian.Uint64(f.take(8))
	m.State, m.ID = State(f.byte()), EntryID(f.take(len(m.ID)))
	f.flags(&m.InDoubt, &m.Replay, &m.DropInvalid, &m.Copy, &m.KeepsNewer, &m.Superseded, &m.Rekeyed)
	m.Partition, m.Records, m.Bytes = Partition{Topic: f.textLike(&d.topic), Index: f.int32()}, f.int32(), f.int32()
	m.Team, m.Client, m.Reason, m.Error = f.textLike(&d.team), f.textLike(&d.client), Reason(f.textLike(&d.reason)), f.textLike(&d.message)
	m.Attempts, m.Replays, m.Time, m.Changed = f.int32(), f.int32(), f.time(), f.time()

	var origin, ordinals, identity, home, consumed bool
	f.flags(&origin, &ordinals, &identity, &home, &consumed)
	if origin {
		m.Origin = EntryID(f.take(len(m.Origin)))
	}
	if ordinals {
		m.Ordinals = make([]int32, f.count())
		for i := range m.Ordinals {
			m.Ordinals[i] = f.int32()
		}
	}
	if identity {
		m.Identity = &Identity{Scope: f.scope(), Producer: f.producer(), Sequence: f.int32(), Records: f.int32(), From: f.number()}
	}
	if home {
		m.Home = new(f.partition())
	}
	if consumed {
		m.Consumed = &Consumed{Group: f.text(), Offset: f.number()}
	}
	if f.format >= Format2 {
		f.metaTags(&m)
	}
	return m, f.end("entry")
}

// AppendLaneKey encodes a lane's key: version u8 | partition | scope | producer ID | in format 2: principal.
func AppendLaneKey(b []byte, k LaneKey) []byte {
	b = appendScope(appendPartition(append(b, keyFormat(k.Principal)), k.Partition), k.Scope)
	return appendPrincipal(appendNumbers(b, k.ProducerID), k.Principal)
}

// DecodeLaneKey reads what AppendLaneKey wrote.
func DecodeLaneKey(data []byte) (LaneKey, error) {
	f := readFields(data)
	k := f.laneKey()
	return k, f.end("lane's key")
}

func (f *fields) laneKey() LaneKey {
	return LaneKey{Partition: f.partition(), Scope: f.scope(), ProducerID: f.number(), Principal: f.principal()}
}

// AppendLane encodes a lane record.
//
//	key | epoch | floor | mark | retired u8 | bound producer | base | changed |
//	count | (sequence | records | CRC | digest | offset)... | in format 2: tagged fields (tags.go)
func AppendLane(b []byte, l *Lane) []byte {
	start := len(b)
	b = AppendLaneKey(b, l.Key)
	if b[start] < l.format() {
		b[start] = l.format()
		b = appendText(b, l.Key.Principal)
	}
	b = append(appendNumbers(b, int64(l.Epoch), int64(l.Floor), int64(l.Mark)), flags(l.Retired))
	b = appendTime(appendNumbers(appendProducer(b, l.Bound), int64(l.Base)), l.Changed)
	b = appendNumbers(b, int64(len(l.Recent)))
	for _, r := range l.Recent {
		b = appendNumbers(b, int64(r.Sequence), int64(r.Records), int64(r.CRC), int64(r.Digest), r.Offset)
	}
	if l.BoundScope != (Scope{}) {
		b = appendTagged(b, tagBoundScope, appendScope(nil, l.BoundScope))
	}
	if l.Sealed != nil {
		b = appendTagged(b, tagSealedLane, l.Sealed)
	}
	return b
}

// DecodeLane reads what AppendLane wrote.
func DecodeLane(data []byte) (l Lane, err error) {
	f := readFields(data)
	l.Key = f.laneKey()
	l.Epoch, l.Floor, l.Mark = int16(f.number()), f.int32(), f.int32()
	f.flags(&l.Retired)
	l.Bound, l.Base, l.Changed = f.producer(), f.int32(), f.time()
	n := f.count()
	for l.Recent = slices.Grow(l.Recent, n); n > 0 && f.err == nil; n-- {
		l.Recent = append(l.Recent, Fingerprint{
			Sequence: f.int32(), Records: f.int32(), CRC: uint32(f.number()), Digest: uint64(f.number()), Offset: f.number(),
		})
	}
	if f.format >= Format2 {
		f.laneTags(&l)
	}
	return l, f.end("lane")
}

// AppendGroupKey encodes a group's key: version u8 | state u8 | in doubt u8 | topic | team | reason | in format 2: principal.
func AppendGroupKey(b []byte, k GroupKey) []byte {
	b = append(b, keyFormat(k.Principal), byte(k.State), flags(k.InDoubt))
	b = appendText(appendText(appendText(b, k.Topic), k.Team), string(k.Reason))
	return appendPrincipal(b, k.Principal)
}

// DecodeGroupKey reads what AppendGroupKey wrote.
func DecodeGroupKey(data []byte) (k GroupKey, err error) {
	f := readFields(data)
	k.State = State(f.byte())
	f.flags(&k.InDoubt)
	k.Topic, k.Team, k.Reason, k.Principal = f.text(), f.text(), Reason(f.text()), f.principal()
	return k, f.end("group")
}

// AppendOutboxKey encodes an outbox's key: version u8 | topic | index | in format 2: principal.
func AppendOutboxKey(b []byte, k OutboxKey) []byte {
	return appendPrincipal(appendPartition(append(b, keyFormat(k.Principal)), k.Partition), k.Principal)
}

// DecodeOutboxKey reads what AppendOutboxKey wrote.
func DecodeOutboxKey(data []byte) (OutboxKey, error) {
	f := readFields(data)
	k := OutboxKey{Partition: f.partition(), Principal: f.principal()}
	return k, f.end("outbox's key")
}

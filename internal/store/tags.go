package store

import (
	"encoding/binary"
	"fmt"
	"time"
)

// In format 2, an entry's metadata and a lane record end in any number of tagged fields:
//
//	tag | length | value
//
// A new field takes a new tag, and needs no new format. Its tag is even if a release that does not know the field may
// ignore it: that release keeps it in an entry that it changes. It is odd if ignoring it would do harm: that release
// then refuses the one record as newer. A tag is never used for anything else.
const (
	tagCluster      = 1 // text, without a length
	tagReceipt      = 2 // cluster | partition | offset | time | perhaps: count, deltas
	tagPrincipal    = 3 // text, without a length
	tagDue          = 5 // time
	tagKeyID        = 7 // u64
	tagEarlierBytes = 9 // number

	tagSharedCredential = 11 // empty
)

func appendTagged(b []byte, tag int64, value []byte) []byte {
	return append(appendNumbers(b, tag, int64(len(value))), value...)
}

func appendMetaTags(b []byte, m *Meta) []byte {
	if m.Cluster != "" {
		b = appendTagged(b, tagCluster, []byte(m.Cluster))
	}
	if r := m.Receipt; r != nil {
		where := appendPartition(appendText(make([]byte, 0, 128), r.Cluster), r.Partition)
		value := appendTime(appendNumbers(where, r.Offset), r.Time)
		if r.Deltas != nil {
			value = appendNumbers(value, int64(len(r.Deltas)))
			for _, delta := range r.Deltas {
				value = appendNumbers(value, int64(delta))
			}
		}
		b = appendTagged(b, tagReceipt, value)
	}
	if m.Principal != "" {
		b = appendTagged(b, tagPrincipal, []byte(m.Principal))
	}
	if !m.Due.IsZero() {
		b = appendTagged(b, tagDue, appendTime(nil, m.Due))
	}
	if m.KeyID != 0 {
		b = appendTagged(b, tagKeyID, binary.BigEndian.AppendUint64(nil, m.KeyID))
	}
	if m.EarlierBytes != 0 {
		b = appendTagged(b, tagEarlierBytes, appendNumbers(nil, int64(m.EarlierBytes)))
	}
	if m.SharedCredential {
		b = appendTagged(b, tagSharedCredential, nil)
	}
	return append(b, m.unknownFields...)
}

// metaTags reads the rest of f into m.
func (f *fields) metaTags(m *Meta) {
	var unknown []byte
	for len(f.data) > 0 {
		tag, raw := f.tagged()
		value := fields{data: raw}
		switch tag {
		case tagCluster:
			m.Cluster = string(value.take(len(raw)))
		case tagReceipt:
			m.Receipt = value.receipt()
		case tagPrincipal:
			m.Principal = string(value.take(len(raw)))
		case tagDue:
			m.Due = value.time()
		case tagKeyID:
			m.KeyID = binary.BigEndian.Uint64(value.take(8))
		case tagEarlierBytes:
			m.EarlierBytes = value.int32()
		case tagSharedCredential:
			m.SharedCredential = true
		default:
			f.refuseIfOdd(tag)
			unknown = appendTagged(unknown, tag, value.take(len(raw)))
		}
		if value.err != nil || len(value.data) > 0 {
			f.fail(ErrDamaged)
		}
	}
	m.unknownFields = string(unknown)
}

func (f *fields) receipt() *Receipt {
	r := &Receipt{Cluster: f.text(), Partition: f.partition(), Offset: f.number(), Time: f.time()}
	if len(f.data) > 0 {
		r.Deltas = make([]int32, f.count())
		for i := range r.Deltas {
			r.Deltas[i] = f.int32()
		}
	}
	return r
}

// The tags of a lane record.
const (
	tagSealedLane = 21 // Lane.Sealed
	tagBoundScope = 23 // scope
)

// laneTags reads the rest of f into l.
func (f *fields) laneTags(l *Lane) {
	for len(f.data) > 0 {
		switch tag, raw := f.tagged(); tag {
		case tagSealedLane:
			l.Sealed = append([]byte{}, raw...)
		case tagBoundScope:
			value := fields{data: raw}
			l.BoundScope = value.scope()
			if value.err != nil || len(value.data) > 0 {
				f.fail(ErrDamaged)
			}
		default:
			f.refuseIfOdd(tag)
		}
	}
}

func (f *fields) tagged() (tag int64, value []byte) { return f.number(), f.take(f.count()) }

func (f *fields) refuseIfOdd(tag int64) {
	if tag%2 != 0 {
		f.fail(fmt.Errorf("has field %d: it %w", tag, ErrNewerFormat))
	}
}

// AppendDue encodes a due time so that its bytes sort as times do: nanoseconds since 1970, u64. No time is zeros.
func AppendDue(b []byte, due time.Time) []byte {
	if due.IsZero() {
		return binary.BigEndian.AppendUint64(b, 0)
	}
	return binary.BigEndian.AppendUint64(b, uint64(max(due.UnixNano(), 1)))
}

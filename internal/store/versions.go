package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// Version is a record as it was before it was mended.
type Version struct {
	Ordinal  int32      // names the record, as in Meta.Ordinals
	Replaced time.Time  // when it was mended
	Batch    wire.Batch // of that one record
}

// SetEarlier gives the entry these earlier versions of its records, oldest first.
func (e *Entry) SetEarlier(versions []Version) {
	e.Earlier, e.EarlierBytes = versions, int32(len(appendVersions(nil, versions)))
}

// versionsOf returns the earlier versions of some of the entry's records, whose ordinals ascend.
func (e *Entry) versionsOf(ordinals []int32) (versions []Version) {
	for _, v := range e.Earlier {
		if _, found := slices.BinarySearch(ordinals, v.Ordinal); found {
			versions = append(versions, v)
		}
	}
	return versions
}

// Payload is what a store keeps beside the entry's metadata, and writes and erases as one. It may share memory with Batch.
//
//	batch | (ordinal | replaced | length | batch)... | with a KeyID: seal
func (e *Entry) Payload() []byte {
	if n := len(e.Batch); len(e.Earlier) == 0 && len(e.Seal) > 0 && cap(e.Batch) >= n+len(e.Seal) && &e.Batch[:n+1][n] == &e.Seal[0] {
		return e.Batch[:n+len(e.Seal)] // as encryption left them, so nothing is copied
	}
	return append(appendVersions(slices.Clip(e.Batch), e.Earlier), e.Seal...)
}

// SealBytes is what encryption adds to a payload. It is part of EntryOverhead.
const SealBytes = 36

// DamagedEntryError says that an entry's payload cannot be trusted. Err wraps ErrDamaged.
type DamagedEntryError struct {
	Meta Meta
	Err  error
}

func (e *DamagedEntryError) Error() string { return e.Err.Error() }
func (e *DamagedEntryError) Unwrap() error { return e.Err }

func appendVersions(b []byte, versions []Version) []byte {
	for _, v := range versions {
		b = appendTime(appendNumbers(b, int64(v.Ordinal)), v.Replaced)
		b = append(appendNumbers(b, int64(len(v.Batch))), v.Batch...)
	}
	return b
}

// DecodeEntry joins an entry's metadata and its payload, whose memory it keeps.
func DecodeEntry(m Meta, payload []byte) (Entry, error) {
	var seal []byte
	if end := len(payload) - SealBytes; m.KeyID != 0 && end >= 0 && end == int(m.Bytes)+int(m.EarlierBytes) {
		payload, seal = payload[:end], payload[end:]
	}
	if m.Bytes < 0 || m.EarlierBytes < 0 || len(payload) != int(m.Bytes)+int(m.EarlierBytes) {
		return Entry{}, &DamagedEntryError{m, fmt.Errorf("the batch of entry %s %w", m.ID, ErrDamaged)}
	}
	e := Entry{Meta: m, Batch: slices.Clip(payload[:m.Bytes]), Seal: seal}
	f := fields{data: payload[m.Bytes:]}
	for len(f.data) > 0 {
		e.Earlier = append(e.Earlier, Version{Ordinal: f.int32(), Replaced: f.time(), Batch: slices.Clip(f.take(f.count()))})
	}
	if err := f.end("version of a record"); err != nil {
		return Entry{}, &DamagedEntryError{m, err}
	}
	return e, nil
}

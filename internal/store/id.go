package store

import (
	"bytes"
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"time"
)

// EntryID names an entry across a fleet. IDs sort by time, and those of one process strictly.
//
//	7 bytes: microseconds since 1970 | 5 bytes: random for each process
type EntryID [12]byte

// idText keeps the order of the bytes, and has no letters that look like digits.
var idText = base32.NewEncoding("0123456789abcdefghjkmnpqrstvwxyz").WithPadding(base32.NoPadding)

var ids struct {
	sync.Mutex
	last    int64
	process [5]byte
}

// NewEntryID returns an ID that is higher than any this process made before.
func NewEntryID(now time.Time) (id EntryID) {
	ids.Lock()
	defer ids.Unlock()
	if ids.last == 0 {
		_, _ = rand.Read(ids.process[:]) // documented never to fail
	}
	ids.last = max(ids.last+1, now.UnixMicro())
	binary.BigEndian.PutUint64(id[:], uint64(ids.last)<<8)
	copy(id[7:], ids.process[:])
	return id
}

// FirstEntryID is the lowest ID that can be made at t.
func FirstEntryID(t time.Time) (id EntryID) {
	binary.BigEndian.PutUint64(id[:], uint64(min(max(t.UnixMicro(), 0), 1<<56-1))<<8)
	return id
}

// Time is when the ID was made.
func (id EntryID) Time() time.Time { return time.UnixMicro(int64(binary.BigEndian.Uint64(id[:]) >> 8)) }

// Compare orders IDs by time.
func (id EntryID) Compare(other EntryID) int { return bytes.Compare(id[:], other[:]) }

func (id EntryID) String() string { return idText.EncodeToString(id[:]) }

// ParseEntryID reads what String wrote, in either case.
func ParseEntryID(text string) (EntryID, error) {
	raw, err := idText.DecodeString(strings.ToLower(text))
	if err != nil || len(raw) != len(EntryID{}) || !strings.EqualFold(EntryID(raw).String(), text) {
		return EntryID{}, fmt.Errorf("%q is not an entry's ID", text)
	}
	return EntryID(raw), nil
}

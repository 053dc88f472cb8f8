package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"

	"github.com/weirmq/weir/broker/internal/vfs"
)

// The entries of Kafka's three index files, big-endian. A relative offset is
// a batch's last offset less the segment's base.
//
//	.index      int32 relative offset | int32 position of that batch
//	.timeindex  int64 largest timestamp so far | int32 relative offset of the batch that has it
//	.txnindex   int16 version (0) | int64 producer ID | int64 first offset |
//	            int64 offset of the abort marker | int64 first offset undecided after it
type (
	offsetEntry []byte
	timeEntry   []byte
	txnEntry    []byte
)

const (
	offsetEntryBytes = 8
	timeEntryBytes   = 12
	txnEntryBytes    = 34

	spillEntries = 256 // unwritten entries that an index gathers before a write
	keptEntries  = 16  // written ones that it keeps, for readers near the end
)

var be = binary.BigEndian

func (e offsetEntry) relativeOffset() int64 { return int64(be.Uint32(e)) }
func (e offsetEntry) position() int64       { return int64(be.Uint32(e[4:])) }

func appendOffsetEntry(dst []byte, relativeOffset, position int64) []byte {
	return be.AppendUint32(be.AppendUint32(dst, uint32(relativeOffset)), uint32(position))
}

func (e timeEntry) timestamp() int64      { return int64(be.Uint64(e)) }
func (e timeEntry) relativeOffset() int64 { return int64(be.Uint32(e[8:])) }

func appendTimeEntry(dst []byte, timestamp, relativeOffset int64) []byte {
	return be.AppendUint32(be.AppendUint64(dst, uint64(timestamp)), uint32(relativeOffset))
}

// abortedTxn is an entry of the transaction index.
type abortedTxn struct{ producerID, first, marker, stableAfter int64 }

func (e txnEntry) marker() int64 { return int64(be.Uint64(e[18:])) }

func (e txnEntry) decode() (txn abortedTxn, ok bool) {
	field := func(i int) int64 { return int64(be.Uint64(e[2+8*i:])) }
	txn = abortedTxn{field(0), field(1), field(2), field(3)}
	return txn, be.Uint16(e) == 0 && txn.producerID >= 0 && txn.first >= 0 && txn.first < txn.marker && txn.stableAfter <= txn.marker+1
}

func appendTxnEntry(dst []byte, txn abortedTxn) []byte {
	dst = be.AppendUint16(dst, 0)
	for _, field := range [...]int64{txn.producerID, txn.first, txn.marker, txn.stableAfter} {
		dst = be.AppendUint64(dst, uint64(field))
	}
	return dst
}

// errBadIndex means that an offset or time index disagrees with its segment.
var errBadIndex = errors.New("index does not match its segment")

// index is a sorted file of entries of one width. Only the newest are in
// memory, so its cost does not grow with the segment.
type index struct {
	fs    vfs.FS
	path  string
	width int

	stored   int    // entries in the file
	tailFrom int    // the number of the first entry in tail; at most stored
	tail     []byte // entries are added by appending here, and never overwritten: views share it
	exact    bool   // the file exists and ends after the stored entries
	unsynced bool
}

// adopt takes the first count entries of the file as the index.
func (x *index) adopt(count int, exact bool) {
	x.stored, x.tailFrom, x.tail, x.exact = count, count, nil, exact
}

func (x *index) count() int { return x.tailFrom + len(x.tail)/x.width }

// last returns the last entry if it is in memory.
func (x *index) last() []byte {
	if len(x.tail) == 0 {
		return nil
	}
	return x.tail[len(x.tail)-x.width:]
}

// loadLast brings the last entry, if there is one, into memory and returns it.
func (x *index) loadLast() (entry []byte, err error) {
	if len(x.tail) == 0 && x.tailFrom > 0 {
		x.tail, err = x.read(x.tailFrom-1, x.tailFrom)
		if err != nil {
			return nil, err
		}
		x.tailFrom--
	}
	return x.last(), nil
}

// flush makes the file hold exactly the index's entries.
func (x *index) flush() (err error) {
	count := x.count()
	if x.exact && x.stored == count {
		return nil
	}
	open := x.fs.Open
	if x.stored == 0 {
		open = x.fs.Create
	}
	f, err := open(x.path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	x.unsynced = true
	if _, err := f.WriteAt(x.tail[(x.stored-x.tailFrom)*x.width:], int64(x.stored*x.width)); err != nil {
		x.exact = false
		return err
	}
	if !x.exact && x.stored > 0 {
		if err := f.Truncate(int64(count * x.width)); err != nil {
			return err
		}
	}
	from := max(x.tailFrom, count-keptEntries)
	x.tail = slices.Clone(x.tail[(from-x.tailFrom)*x.width:])
	x.stored, x.tailFrom, x.exact = count, from, true
	return nil
}

// keep drops all but the first count entries. The file follows at the next flush.
func (x *index) keep(count int) {
	if count < x.stored {
		x.stored, x.exact = count, false
	}
	x.tailFrom = min(x.tailFrom, count)
	x.tail = slices.Clip(x.tail[:(count-x.tailFrom)*x.width])
}

func (x *index) openStored() (vfs.File, error) {
	f, err := x.fs.Open(x.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: %s is missing", errBadIndex, x.path)
	}
	return f, err
}

func (x *index) readStored(f vfs.File, into []byte, from int) error {
	n, err := f.ReadAt(into, int64(from*x.width))
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return fmt.Errorf("%w: %s is cut short", errBadIndex, x.path)
	}
	return err
}

// read returns a copy of the entries numbered from up to to.
func (x *index) read(from, to int) ([]byte, error) {
	entries := make([]byte, (to-from)*x.width)
	fromFile := max(0, min(to, x.tailFrom)-from) * x.width
	copy(entries[fromFile:], x.tail[max(0, from-x.tailFrom)*x.width:])
	if fromFile == 0 {
		return entries, nil
	}
	f, err := x.openStored()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return entries, x.readStored(f, entries[:fromFile], from)
}

// search returns how many entries, from the first, satisfy before, and the last
// of them. The entry is valid until the index changes.
func (x *index) search(before func(entry []byte) bool) (n int, entry []byte, err error) {
	inTail := sort.Search(len(x.tail)/x.width, func(i int) bool { return !before(x.tail[i*x.width:]) })
	if inTail > 0 {
		return x.tailFrom + inTail, x.tail[(inTail-1)*x.width:], nil
	}
	if x.tailFrom == 0 {
		return 0, nil, nil
	}
	f, err := x.openStored()
	if err != nil {
		return 0, nil, err
	}
	defer f.Close()
	probe := make([]byte, x.width)
	n = sort.Search(x.tailFrom, func(i int) bool {
		if err == nil {
			err = x.readStored(f, probe, i)
		}
		if err != nil || !before(probe) {
			return true
		}
		entry = append(entry[:0], probe...)
		return false
	})
	return n, entry, err
}

package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// The ways in which stored bytes fail to decode.
var (
	ErrNewerFormat = errors.New("was written by a newer release of Weir; run that release or a later one")
	ErrDamaged     = errors.New("is damaged")
)

// Numbers are zigzag varints unless a width is given; fixed widths are big-endian.
// Text is a number of bytes, then the bytes. A time is nanoseconds since 1970, or 0 for none.

func appendText(b []byte, text string) []byte {
	return append(binary.AppendVarint(b, int64(len(text))), text...)
}

func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func appendTime(b []byte, t time.Time) []byte {
	if t.IsZero() {
		return append(b, 0)
	}
	return binary.AppendVarint(b, t.UnixNano())
}

func appendPartition(b []byte, p Partition) []byte {
	return appendNumbers(appendText(b, p.Topic), int64(p.Index))
}

func appendScope(b []byte, s Scope) []byte {
	return append(appendText(b, s.ClusterID), s.TopicID[:]...)
}

func appendProducer(b []byte, p Producer) []byte { return appendNumbers(b, p.ID, int64(p.Epoch)) }

// appendPrincipal ends a key whose format is keyFormat's.
func appendPrincipal(b []byte, principal string) []byte {
	if principal == "" {
		return b
	}
	return appendText(b, principal)
}

// flags packs its arguments, the first into the lowest bit.
func flags(set ...bool) (packed byte) {
	for i, on := range set {
		if on {
			packed |= 1 << i
		}
	}
	return packed
}

// fields reads what the functions above wrote. After a fault err is set and reads give zero values.
type fields struct {
	data   []byte
	err    error
	format byte
}

func readFields(data []byte) fields {
	f := fields{data: data}
	f.format = f.byte()
	switch {
	case f.format > NewestFormat:
		f.fail(fmt.Errorf("has format %d: it %w", f.format, ErrNewerFormat))
	case f.format == 0:
		f.fail(ErrDamaged)
	}
	return f
}

func (f *fields) fail(err error) {
	f.data = nil
	if f.err == nil {
		f.err = err
	}
}

// end reports the first fault, or bytes that are left over.
func (f *fields) end(what string) error {
	if len(f.data) > 0 {
		f.fail(ErrDamaged)
	}
	if f.err != nil {
		return fmt.Errorf("a stored %s %w", what, f.err)
	}
	return nil
}

func (f *fields) take(n int) []byte {
	if n > len(f.data) {
		f.fail(ErrDamaged)
		return make([]byte, n)
	}
	taken := f.data[:n]
	f.data = f.data[n:]
	return taken
}

func (f *fields) byte() byte { return f.take(1)[0] }

func (f *fields) flags(into ...*bool) {
	packed := f.byte()
	for i, flag := range into {
		*flag = packed&(1<<i) != 0
	}
}

func (f *fields) number() int64 {
	v, n := binary.Varint(f.data)
	if n <= 0 {
		f.fail(ErrDamaged)
		return 0
	}
	f.data = f.data[n:]
	return v
}

func (f *fields) int32() int32 { return int32(f.number()) }

// count reads a number of items that take at least one byte each.
func (f *fields) count() int {
	n := f.number()
	if n < 0 || n > int64(len(f.data)) {
		f.fail(ErrDamaged)
		return 0
	}
	return int(n)
}

func (f *fields) text() string { return string(f.take(f.count())) }

// textLike is text, but reuses last if that is equal.
func (f *fields) textLike(last *string) string {
	if text := f.take(f.count()); string(text) != *last {
		*last = string(text)
	}
	return *last
}

func (f *fields) time() time.Time {
	if nanos := f.number(); nanos != 0 {
		return time.Unix(0, nanos)
	}
	return time.Time{}
}

func (f *fields) partition() Partition { return Partition{Topic: f.text(), Index: f.int32()} }
func (f *fields) scope() Scope         { return Scope{ClusterID: f.text(), TopicID: [16]byte(f.take(16))} }
func (f *fields) producer() Producer   { return Producer{ID: f.number(), Epoch: int16(f.number())} }

// principal reads what appendPrincipal wrote.
func (f *fields) principal() string {
	if f.format == Format1 {
		return ""
	}
	return f.text()
}

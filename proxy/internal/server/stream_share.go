package server

import "encoding/binary"

// acquiredRange is a range of offsets that a response to ShareFetch gives its member.
type acquiredRange struct {
	topic       [16]byte
	partition   int32
	first, last int64
}

// field passes the next n bytes, at most 16, and returns them. They are zeros after an error.
func (s *stream) field(n int) (value [16]byte) {
	if s.need(n) {
		s.at += copy(value[:], s.buf[s.at:s.at+n])
	}
	return value
}

// walkShareFetch is walkFetch for a ShareFetch response of version 0 to 2, in which the addresses are no tag. With hide the list
// of them is made empty, and the bytes that this frees become an unknown tag. acquired, if set, is told of each range.
func (s *stream) walkShareFetch(version int16, hide bool, acquired func(acquiredRange)) (endpoints bool) {
	s.pass(4 + 4) // size, correlation ID
	s.passTags()
	s.pass(4 + 2)             // throttle, error
	s.pass(s.compactLength()) // its message
	if version >= 1 {
		s.pass(4) // lock time-out
	}
	for topics := s.compactLength(); topics > 0 && s.err == nil; topics-- {
		topic := s.field(16)
		for partitions := s.compactLength(); partitions > 0 && s.err == nil; partitions-- {
			index := s.field(4)
			for range 2 { // the errors of the fetch and of the acknowledgements
				s.pass(2)
				s.pass(s.compactLength())
			}
			s.pass(4 + 4) // leader and epoch
			s.passTags()
			s.pass(s.compactLength()) // records
			for ranges := s.compactLength(); ranges > 0 && s.err == nil; ranges-- {
				offsets := s.field(8 + 8)
				if acquired != nil && s.err == nil {
					acquired(acquiredRange{topic, int32(binary.BigEndian.Uint32(index[:])), int64(binary.BigEndian.Uint64(offsets[:])), int64(binary.BigEndian.Uint64(offsets[8:]))})
				}
				s.pass(2) // delivery count
				s.passTags()
			}
			s.passTags()
		}
		s.passTags()
	}
	const emptyList = 1
	endpoints = s.need(1) && s.buf[s.at] > emptyList
	if endpoints && hide {
		s.blankEndpoints()
	}
	s.pass(s.remaining())
	return endpoints
}

// blankEndpoints replaces the rest of the frame with an empty list and one tag of zeros.
func (s *stream) blankEndpoints() {
	const head = 3 + 4 // the list, the number of tags, the tag; its size, padded to four bytes so that any rest fits
	size := s.remaining() - head
	if !s.need(head) {
		return
	}
	s.at += copy(s.buf[s.at:], []byte{1, 1, blankTag, byte(size) | 0x80, byte(size>>7) | 0x80, byte(size>>14) | 0x80, byte(size>>21) & 0x7f})
	s.blank(size)
}

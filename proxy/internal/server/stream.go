package server

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
	"github.com/weirmq/weir/internal/sock"
)

const (
	// streamBuffer is all that is held of a response at one time.
	streamBuffer = 32 << 10
	// firstRead holds a small response whole, and copies little of one that can be spliced.
	firstRead = 4 << 10
	// afterSplice is what is read after a splice: enough for the fields before the next records.
	afterSplice = 512

	firstFetchByID = 13
	endpointsTag   = 0
	// blankTag is one that no client knows, and as long as endpointsTag.
	blankTag = 0x7f
)

var (
	errBadResponse = errors.New("the broker's response is malformed")
	// errCutShort says that the client has had part of a response, so that it can be sent no other.
	errCutShort = errors.New("a response was cut short")
)

// streamResponse relays a response without holding it whole, and returns nil once it is sent.
// A small one that names brokers' addresses is returned instead, to have them rewritten.
func (c *conn) streamResponse(r request) (kmsg.Response, error) {
	buf := wire.NewBuffer(streamBuffer)
	defer buf.Release()
	size, n, err := c.forward(r, buf.B[:firstRead])
	if err != nil {
		return nil, err
	}
	s := stream{src: c.link.Socket, dst: c.socket, buf: buf.B, end: n, unread: 4 + size - n}
	if s.unread > 0 {
		c.link.Socket.SetReadDeadline(time.Now().Add(writeTimeout))
	}
	whole := 4+size <= len(s.buf)
	if whole {
		s.need(4 + size)
	} else {
		s.need(8)
	}
	if s.err == nil && int32(binary.BigEndian.Uint32(s.buf[4:])) != r.CorrelationID {
		s.err = errBadResponse
	}
	if s.err != nil {
		return nil, s.err
	}
	mayHaveEndpoints := r.api() == kmsg.ShareFetch || r.api() == kmsg.Fetch && r.Version >= firstFetchWithEndpoints

	if whole {
		if mayHaveEndpoints && (s.walk(r, false) || s.err != nil) {
			return decodeResponse(r.RequestHeader, slices.Clone(s.buf[4:4+size]))
		}
		return nil, c.cutShort(r, c.responses.send(s.buf[:4+size]))
	}

	c.socket.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer c.socket.SetWriteDeadline(time.Time{})
	c.tcp.Cork(true)
	defer c.tcp.Cork(false)
	if mayHaveEndpoints {
		s.walk(r, true)
	} else {
		s.pass(4 + size)
	}
	s.flush()
	return nil, c.cutShort(r, s.err)
}

// cutShort returns errCutShort for an error in sending a response, or nil for none.
func (c *conn) cutShort(r request, err error) error {
	if err == nil {
		return nil
	}
	c.server.noisy.Debug("a response was cut short", "api", r.api().Name(), "error", err)
	return errCutShort
}

// stream copies one frame from src to dst while reading its fields. Long runs of
// bytes go from socket to socket inside the kernel where that is possible.
// After the first error every method does nothing.
type stream struct {
	src io.Reader
	dst io.Writer
	// buf[:at] has been looked at and is yet to be written; buf[at:end] is yet to be looked at.
	buf     []byte
	at, end int
	unread  int // bytes of the frame that are still in src
	spliced bool
	err     error
}

func (s *stream) remaining() int { return s.end - s.at + s.unread }

func (s *stream) flush() {
	if s.err == nil && s.at > 0 {
		_, s.err = s.dst.Write(s.buf[:s.at])
		s.at, s.end = 0, copy(s.buf, s.buf[s.at:s.end])
	}
}

// need makes the next n bytes available at buf[at:]. n must fit the buffer.
func (s *stream) need(n int) bool {
	if s.err == nil && n > s.remaining() {
		s.err = errBadResponse
	}
	if s.err != nil || s.end-s.at >= n {
		return s.err == nil
	}
	s.flush()
	if s.err != nil {
		return false
	}
	room := min(len(s.buf)-s.end, s.unread)
	if s.spliced {
		room, s.spliced = min(room, max(n, afterSplice)), false
	}
	var read int
	read, s.err = io.ReadAtLeast(s.src, s.buf[s.end:s.end+room], n-s.end)
	s.end += read
	s.unread -= read
	return s.err == nil
}

// pass lets n bytes through unseen.
func (s *stream) pass(n int) {
	if s.err == nil && n > s.remaining() {
		s.err = errBadResponse
	}
	src, _ := s.src.(*sock.Conn)
	dst, _ := s.dst.(*sock.Conn)
	for n > 0 && s.err == nil {
		if s.at == s.end && n >= len(s.buf) && src != nil && dst != nil {
			s.flush()
			if s.err == nil {
				s.err = dst.Splice(src, n)
				s.unread -= n
				s.spliced = true
			}
			return
		}
		if s.need(1) {
			step := min(n, s.end-s.at)
			s.at += step
			n -= step
		}
	}
}

// blank lets n bytes through as zeros.
func (s *stream) blank(n int) {
	for n > 0 && s.need(1) {
		step := min(n, s.end-s.at)
		clear(s.buf[s.at : s.at+step])
		s.at += step
		n -= step
	}
}

func (s *stream) uvarint() int {
	value := 0
	for shift := 0; shift < 35 && s.need(1); shift += 7 {
		b := s.buf[s.at]
		s.at++
		value |= int(b&0x7f) << shift
		if b < 0x80 {
			return value
		}
	}
	if s.err == nil {
		s.err = errBadResponse
	}
	return 0
}

// compactLength reads the length of an array or of bytes. Null counts as empty.
func (s *stream) compactLength() int { return max(s.uvarint()-1, 0) }

func (s *stream) passTags() {
	for n := s.uvarint(); n > 0 && s.err == nil; n-- {
		s.uvarint()
		s.pass(s.uvarint())
	}
}

func (s *stream) walk(r request, hide bool) (endpoints bool) {
	if r.api() == kmsg.ShareFetch {
		return s.walkShareFetch(r.Version, hide, r.acquired)
	}
	return s.walkFetch(r.Version, hide)
}

// walkFetch passes a Fetch response of version 12 to 18 and reports whether it names
// brokers' addresses. They come last, when the frame's size is long gone, so they
// cannot be rewritten. With hide they become an unknown tag of zeros, and the
// client asks Metadata for the new leader's address.
func (s *stream) walkFetch(version int16, hide bool) (endpoints bool) {
	s.pass(4 + 4) // size, correlation ID
	s.passTags()
	s.pass(4 + 2 + 4) // throttle, error, session
	for topics := s.compactLength(); topics > 0 && s.err == nil; topics-- {
		if version >= firstFetchByID {
			s.pass(16)
		} else {
			s.pass(s.compactLength()) // name
		}
		for partitions := s.compactLength(); partitions > 0 && s.err == nil; partitions-- {
			s.pass(4 + 2 + 8 + 8 + 8) // index, error, high watermark, last stable and first offset
			for aborted := s.compactLength(); aborted > 0 && s.err == nil; aborted-- {
				s.pass(8 + 8)
				s.passTags()
			}
			s.pass(4)                 // preferred replica
			s.pass(s.compactLength()) // records
			s.passTags()
		}
		s.passTags()
	}
	for n := s.uvarint(); n > 0 && s.need(1); n-- {
		found := s.buf[s.at] == endpointsTag
		endpoints = endpoints || found
		if found && hide {
			s.buf[s.at] = blankTag
			s.uvarint()
			s.blank(s.uvarint())
		} else {
			s.uvarint()
			s.pass(s.uvarint())
		}
	}
	if s.err == nil && s.remaining() > 0 {
		s.err = fmt.Errorf("%w: %d bytes follow its end", errBadResponse, s.remaining())
	}
	return endpoints
}

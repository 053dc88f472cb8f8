// Package sock holds the socket calls that the sidecar needs beyond package net:
// vectored writes that never wait, noticing a peer that left, and what
// transparent redirection asks of a socket.
package sock

import (
	"bufio"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxVectors stays below every system's IOV_MAX.
const maxVectors = 512

// Writer writes groups of buffers to a connection. One goroutine uses it at a time.
type Writer struct {
	conn net.Conn
	raw  syscall.RawConn // nil unless conn is a bare socket

	// The state of one Try. It lives here so that a call allocates no closure.
	writev  func(fd uintptr) bool
	vectors [][]byte
	written int
	err     error
}

// NewWriter returns a Writer for conn.
func NewWriter(conn net.Conn) *Writer {
	w := &Writer{conn: conn, raw: rawConn(conn)}
	w.writev = func(fd uintptr) bool {
		w.written, w.err = unix.Writev(int(fd), w.vectors)
		return true
	}
	return w
}

func rawConn(conn net.Conn) syscall.RawConn {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return nil
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil
	}
	return raw
}

// Try writes as much as the socket takes without waiting and returns the rest,
// which shares bufs. On a TLS connection it writes nothing.
func (w *Writer) Try(bufs [][]byte) ([][]byte, error) {
	if w.raw == nil {
		return bufs, nil
	}
	w.vectors = bufs[:min(len(bufs), maxVectors)]
	err := w.raw.Write(w.writev)
	w.vectors = nil
	switch {
	case err != nil:
		return bufs, err
	case errors.Is(w.err, unix.EAGAIN), errors.Is(w.err, unix.EINTR):
		return bufs, nil
	case w.err != nil:
		return bufs, os.NewSyscallError("writev", w.err)
	}
	n := w.written
	for len(bufs) > 0 && n >= len(bufs[0]) {
		n -= len(bufs[0])
		bufs = bufs[1:]
	}
	if n > 0 {
		bufs[0] = bufs[0][n:]
	}
	return bufs, nil
}

// joiners gather small buffers into full TLS records.
var joiners = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 16<<10) }}

// Write writes all of bufs, waiting as needed. It may change the elements of bufs.
func (w *Writer) Write(bufs [][]byte) error {
	if w.raw != nil {
		all := net.Buffers(bufs)
		_, err := all.WriteTo(w.conn)
		return err
	}
	joiner := joiners.Get().(*bufio.Writer)
	joiner.Reset(w.conn)
	for _, b := range bufs {
		_, _ = joiner.Write(b) // Flush reports the first error
	}
	err := joiner.Flush()
	joiner.Reset(nil)
	joiners.Put(joiner)
	return err
}

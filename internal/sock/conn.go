// Package sock holds the socket calls that the sidecar needs beyond package net:
// cheaper reads and writes, vectored writes that never wait, noticing a peer
// that left, and what transparent redirection asks of a socket.
package sock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
)

// maxVectors stays below every system's IOV_MAX.
const maxVectors = 512

// Conn is a TCP connection whose reads and writes are not announced to Go's scheduler. They
// never block in the kernel, and in a process that rests between requests each announcement
// wakes the runtime's monitor thread, which costs more than the call.
type Conn struct {
	*net.TCPConn
	raw     syscall.RawConn
	reading reading
	writing writing
}

// reading is the state of one Read. It lives in the Conn so that a call allocates no closure.
type reading struct {
	sync.Mutex
	attempt func(fd uintptr) (done bool)
	into    []byte
	n       int
	err     error
}

// writing is the same for one write.
type writing struct {
	sync.Mutex
	attempt func(fd uintptr) (done bool)
	vectors vectors
	one     [1][]byte
	rest    [][]byte
	wait    bool
	err     error
}

// NewConn takes over tcp.
func NewConn(tcp *net.TCPConn) *Conn {
	c := &Conn{TCPConn: tcp, raw: rawConn(tcp)}
	c.reading.attempt, c.writing.attempt = c.reading.try, c.writing.try
	return c
}

func (c *Conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	r := &c.reading
	r.Lock()
	defer r.Unlock()
	r.into, r.err = p, nil
	err := c.raw.Read(r.attempt)
	r.into = nil
	switch {
	case err != nil || r.err != nil:
		return 0, c.failure("read", err, r.err)
	case r.n == 0:
		return 0, io.EOF
	}
	return r.n, nil
}

func (r *reading) try(fd uintptr) (done bool) {
	for {
		n, errno := read(fd, r.into)
		switch errno {
		case syscall.EINTR:
			continue
		case syscall.EAGAIN:
			return false
		case 0:
			r.n = n
		default:
			r.err = errno
		}
		return true
	}
}

func (c *Conn) Write(p []byte) (int, error) {
	w := &c.writing
	w.Lock()
	defer w.Unlock()
	w.one[0] = p
	rest, err := c.write(w.one[:], true)
	n := len(p)
	if len(rest) > 0 {
		n -= len(rest[0])
	}
	w.one[0] = nil
	return n, err
}

// write is called with the writing lock held. What it returns shares bufs.
func (c *Conn) write(bufs [][]byte, wait bool) (rest [][]byte, err error) {
	w := &c.writing
	w.rest, w.wait, w.err = bufs, wait, nil
	err = c.raw.Write(w.attempt)
	rest, w.rest = w.rest, nil
	if err != nil || w.err != nil {
		return rest, c.failure("write", err, w.err)
	}
	return rest, nil
}

func (w *writing) try(fd uintptr) (done bool) {
	for len(w.rest) > 0 {
		n, errno := w.vectors.write(fd, w.rest[:min(len(w.rest), maxVectors)])
		switch errno {
		case syscall.EINTR:
		case syscall.EAGAIN:
			return !w.wait
		case 0:
			w.rest = skip(w.rest, n)
		default:
			w.err = errno
			return true
		}
	}
	return true
}

func skip(bufs [][]byte, n int) [][]byte {
	for len(bufs) > 0 && n >= len(bufs[0]) {
		n -= len(bufs[0])
		bufs = bufs[1:]
	}
	if n > 0 {
		bufs[0] = bufs[0][n:]
	}
	return bufs
}

// failure words an error of waiting, or else of the call itself, as package net does.
func (c *Conn) failure(op string, waiting, calling error) error {
	cause := os.NewSyscallError(op, calling)
	if waiting != nil {
		cause = errors.Unwrap(waiting)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cause}
}

// copyFrom is Splice by way of the process's memory.
func (c *Conn) copyFrom(src *Conn, n int) error {
	_, err := io.CopyN(struct{ io.Writer }{c}, src, int64(n))
	return err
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

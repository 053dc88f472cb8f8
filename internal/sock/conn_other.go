//go:build !linux

package sock

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// Only Linux has a stable interface for raw system calls, so these are the ordinary ones.

func read(fd uintptr, p []byte) (int, syscall.Errno) { return withErrno(unix.Read(int(fd), p)) }

func peek(fd uintptr) (int, syscall.Errno) {
	n, _, err := unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return withErrno(n, err)
}

type vectors struct{}

func (*vectors) write(fd uintptr, bufs [][]byte) (int, syscall.Errno) {
	return withErrno(unix.Writev(int(fd), bufs))
}

func peerClosed(fd uintptr) bool {
	n, errno := peek(fd)
	return n <= 0 && errno != syscall.EAGAIN && errno != syscall.EINTR
}

func withErrno(n int, err error) (int, syscall.Errno) {
	errno, _ := errors.AsType[syscall.Errno](err)
	return n, errno
}

// Splice copies the next n bytes of src to c.
func (c *Conn) Splice(src *Conn, n int) error { return c.copyFrom(src, n) }

// Cork does nothing here.
func (*Conn) Cork(bool) {}

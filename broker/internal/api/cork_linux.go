package api

import (
	"net"

	"golang.org/x/sys/unix"
)

// cork holds back partly filled packets until uncork, so that the pieces of a response wake the reader once.
func (c *connection) cork() (uncork func()) {
	socket, ok := c.socket.(*net.TCPConn)
	if !ok {
		return func() {}
	}
	set := func(on int) {
		if raw, err := socket.SyscallConn(); err == nil {
			// A socket that refuses is closed, which the next write reports.
			_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, on) })
		}
	}
	set(1)
	return func() { set(0) }
}

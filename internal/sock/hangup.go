package sock

import (
	"crypto/tls"
	"net"
	"syscall"
)

// HungUp reports whether conn's peer will send nothing more. On Linux it sees past waiting bytes, such as the alert
// with which TLS closes.
func HungUp(conn net.Conn) (hungUp bool) {
	raw := rawConn(bare(conn))
	if raw == nil {
		return false
	}
	err := raw.Control(func(fd uintptr) { hungUp = peerClosed(fd) })
	return hungUp || err != nil
}

// AwaitHangUp waits until HungUp holds, and reports false if the read deadline comes first. It counts as a read.
func (c *Conn) AwaitHangUp() bool { return c.raw.Read(peerClosed) == nil }

// HangUp makes HungUp hold for conn's peer. What that peer still sends can be read.
func HangUp(conn net.Conn) {
	if raw := rawConn(bare(conn)); raw != nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) }) // it fails only if conn has ended
	}
}

// bare returns the socket beneath TLS.
func bare(conn net.Conn) net.Conn {
	if secured, ok := conn.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return conn
}

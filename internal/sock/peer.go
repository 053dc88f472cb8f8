package sock

import (
	"crypto/tls"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// Peek tells, without waiting or consuming anything, whether bytes are waiting
// on conn and whether its peer has gone. Waiting bytes hide a close behind them.
// No other goroutine may be reading conn.
func Peek(conn net.Conn) (waiting, gone bool) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	raw := rawConn(conn)
	if raw == nil {
		return false, false
	}
	err := raw.Control(func(fd uintptr) {
		var one [1]byte
		n, _, err := unix.Recvfrom(int(fd), one[:], unix.MSG_PEEK|unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) {
			return
		}
		waiting = err == nil && n > 0
		gone = !waiting
	})
	return waiting, gone || err != nil
}

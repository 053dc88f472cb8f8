package sock

import (
	"net"
	"syscall"
)

// Peek tells, without waiting or consuming anything, whether bytes are waiting
// on conn and whether its peer has gone. Waiting bytes hide a close behind them.
// No other goroutine may be reading conn.
func Peek(conn net.Conn) (waiting, gone bool) {
	raw := rawConn(bare(conn))
	if raw == nil {
		return false, false
	}
	err := raw.Control(func(fd uintptr) {
		n, errno := peek(fd)
		if errno == syscall.EAGAIN || errno == syscall.EINTR {
			return
		}
		waiting = errno == 0 && n > 0
		gone = !waiting
	})
	return waiting, gone || err != nil
}

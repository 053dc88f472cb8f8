package sock

import (
	"context"
	"net"
	"syscall"
)

// OwnPriority marks the first packet of the sidecar's own connections, so that
// redirection leaves them alone. Unlike a firewall mark, a socket priority up to 6
// takes no privilege to set, and no type of service maps to this one.
const OwnPriority = 5

// Dial opens a TCP connection that redirection does not bring back to the sidecar.
func Dial(ctx context.Context, addr string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		markOwn(raw, OwnPriority)
		return nil
	}}
	conn, err := dialer.DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	own := NewConn(conn.(*net.TCPConn))
	markOwn(own.raw, 0)
	return own, nil
}

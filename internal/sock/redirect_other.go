//go:build !linux

package sock

import (
	"net"
	"net/netip"
	"syscall"
)

func markOwn(syscall.RawConn, int) {}

// OriginalDestination reports no redirection, which only Linux has.
func OriginalDestination(*net.TCPConn) (meant netip.AddrPort, redirected bool) { return meant, false }

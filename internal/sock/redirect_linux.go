package sock

import (
	"encoding/binary"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// markOwn is best effort: where it fails, such as in a sandbox, there is no redirection either.
func markOwn(raw syscall.RawConn, priority int) {
	_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PRIORITY, priority) })
}

// OriginalDestination returns the address that the peer meant to reach, if a
// redirection in this network namespace brought it here instead.
func OriginalDestination(conn *net.TCPConn) (meant netip.AddrPort, redirected bool) {
	local, raw := conn.LocalAddr().(*net.TCPAddr).AddrPort(), rawConn(conn)
	local = netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
	// Redirected connections arrive on loopback. Others may have passed a service's DNAT.
	if raw == nil || !local.Addr().IsLoopback() {
		return meant, false
	}
	// Package unix has no getter for a socket address. These two fetch structs that begin with room for one.
	_ = raw.Control(func(fd uintptr) {
		if local.Addr().Is4() {
			if got, err := unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				meant = netip.AddrPortFrom(netip.AddrFrom4([4]byte(got.Multiaddr[4:8])), binary.BigEndian.Uint16(got.Multiaddr[2:]))
			}
		} else if got, err := unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.NativeEndian.AppendUint16(nil, got.Addr.Port)
			meant = netip.AddrPortFrom(netip.AddrFrom16(got.Addr.Addr), binary.BigEndian.Uint16(port))
		}
	})
	return meant, meant.IsValid() && meant != local
}

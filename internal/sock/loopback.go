package sock

import (
	"net/netip"
	"strings"
)

// IsLoopback reports whether a host, given without a port, is reachable only from this machine.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.IsLoopback())
}

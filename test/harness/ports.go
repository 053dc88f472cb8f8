package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection takes one while its server is down.
const lowestPort, highestPort = 20000, 32000

// FreeAddr returns a loopback address that stays this test's until it ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	addr, release, err := reserveAddr()
	must(t, err)
	t.Cleanup(release)
	return addr
}

// reserveAddr holds the UDP port of the same number, as a lock that other test
// processes see and that leaves the TCP port free.
func reserveAddr() (addr string, release func(), err error) {
	for range 1000 {
		addr = fmt.Sprintf("127.0.0.1:%d", lowestPort+rand.IntN(highestPort-lowestPort))
		var lock net.PacketConn
		if lock, err = net.ListenPacket("udp", addr); err != nil {
			continue
		}
		if err = probeTCP(addr); err == nil {
			return addr, func() { lock.Close() }, nil
		}
		lock.Close()
	}
	return "", nil, fmt.Errorf("no free port between %d and %d: %w", lowestPort, highestPort, err)
}

// probeTCP checks that addr can be listened on. It keeps forks out meanwhile:
// a child would hold the probe's socket open until it has called exec.
func probeTCP(addr string) error {
	forking.Lock()
	defer forking.Unlock()
	probe, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	return probe.Close()
}

// WaitListening waits until addr accepts a connection.
func WaitListening(t testing.TB, addr string) {
	t.Helper()
	Retry(t, "a listener at "+addr, func() error {
		conn, err := net.DialTimeout("tcp", addr, Patience)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

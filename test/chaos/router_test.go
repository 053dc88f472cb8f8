//go:build chaos && linux

package chaos

import (
	"bytes"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weirmq/weir/test/harness"
)

const (
	// packetBytes is large, since each packet costs the router two system calls.
	packetBytes = 60_000
	// queuedPackets is what one way holds. More are dropped, as by any router.
	queuedPackets = 8192

	firstAddress = 100 // the last byte of the clients' address, which those of the brokers follow
)

func ip(h host) string { return fmt.Sprintf("10.77.0.%d", firstAddress+h) }

// router carries IP packets between the hosts' TUN devices, and delays them.
// Unlike a TCP relay it leaves handshakes, resets and retransmission to the two ends.
type router struct {
	delays
	queues [standbyHost + 1][standbyHost + 1]chan transit // by sender and receiver
}

func newRouter() *router {
	r := &router{}
	for from := range r.queues {
		for to := range r.queues[from] {
			r.queues[from][to] = make(chan transit, queuedPackets)
		}
	}
	return r
}

// attach makes the calling thread's network namespace the host h.
func (r *router) attach(t *testing.T, h host) {
	device, err := openTUN("eth0")
	if err != nil {
		t.Errorf("making the network device of %v: %v", h, err)
		return
	}
	harness.IP(t, "link set lo up", "addr add "+ip(h)+"/24 dev eth0", fmt.Sprintf("link set eth0 mtu %d txqueuelen %d up", packetBytes, queuedPackets))
	go r.collect(h, device)
	for from := range r.queues {
		go deliver(r.queues[from][h], device)
	}
}

// openTUN returns a device that lasts as long as the process, which serves one run.
func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (r *router) collect(from host, device *os.File) {
	const lastOfDestination = 19 // in an IPv4 header
	for packet := make([]byte, packetBytes); ; {
		n, err := device.Read(packet)
		if err != nil {
			return
		}
		to := host(packet[lastOfDestination]) - firstAddress
		if version := packet[0] >> 4; version != 4 || to < clients || to > standbyHost {
			continue
		}
		select {
		case r.queues[from][to] <- transit{bytes.Clone(packet[:n]), r.arrival(way{from, to})}:
		default:
		}
	}
}

func deliver(queue <-chan transit, device *os.File) {
	for packet := range queue {
		packet.await()
		_, _ = device.Write(packet.bytes) // a packet may be lost
	}
}

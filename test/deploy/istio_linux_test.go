//go:build deploy

package deploy

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmq/weir/test/harness"
)

// These do what Istio's rules do to a pod's outgoing TCP, at the priority of iptables' nat table.
const (
	istioSidecarRules = `
		oifname lo ip saddr 127.0.0.6 return
		oifname lo ip daddr != 127.0.0.1 meta skuid 1337 tcp dport != 15008 redirect to :15006
		oifname lo meta skuid != 1337 return
		meta skuid 1337 return
		ip daddr 127.0.0.1 return
		meta l4proto tcp redirect to :15001`
	istioAmbientRules = `
		oifname lo ip daddr != 127.0.0.1 accept
		ip daddr != 127.0.0.1 meta l4proto tcp meta mark & 0xfff != 0x539 redirect to :15001`
)

// loopLimit is more connections than a pod needs. The proxy relays no further ones.
const loopLimit = 100

// The test's own namespace is the pod. The sidecar starts while the mesh's rules are there and its proxy is not.
func TestBesideIstio(t *testing.T) {
	t.Parallel()
	if inside, _ := harness.InNetns(t); !inside {
		return
	}
	const broker = "10.79.0.2:9092"
	remote := harness.NewHost(t)
	harness.IP(t, fmt.Sprint("link add pod type veth peer name brokers netns ", remote.Thread), "address add 10.79.0.1/24 dev pod", "link set pod up")
	remote.Do(func() { harness.IP(t, "link set lo up", "address add 10.79.0.2/24 dev brokers", "link set brokers up") })
	onRemote := []string{"--net", "--target", fmt.Sprint(remote.Thread)}
	harness.Start(t, harness.Command{Name: "broker", Path: "nsenter", Args: append(onRemote, harness.Binary(t),
		"broker", "--id=1", "--listen="+broker, "--data-dir="+t.TempDir(), "--set=allow.unauthenticated=true")}).WaitLog("broker is ready")
	harness.Start(t, harness.Command{Name: "redis", Path: "nsenter", Dir: t.TempDir(), Args: append(onRemote,
		harness.Need(t, "redis-server"), "--protected-mode", "no", "--appendonly", "yes", "--appendfsync", "always")})

	for _, c := range []struct {
		name, rules        string
		ambient, meshFirst bool
	}{
		{"sidecar-before", istioSidecarRules, false, true},
		{"sidecar-after", istioSidecarRules, false, false},
		{"ambient", istioAmbientRules, true, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			config := harness.WriteFile(t, t.TempDir()+"/proxy.yaml", "metrics: 0.0.0.0:9645\nupstream: {brokers: '"+broker+"'}\nstore: {redis: 'redis://10.79.0.2:6379'}\n")
			nft := func(script string) {
				harness.MustRun(t, harness.Command{Path: harness.Need(t, "nft"), Args: []string{"-f", "-"}, Stdin: script})
			}
			mesh := "table ip mesh {\nchain output {\ntype nat hook output priority -100;" + c.rules + "\n}\n}\n"
			nft("flush ruleset\n")
			if c.meshFirst {
				nft(mesh)
			}
			harness.MustWeir(t, "redirect", "install", "--config", config)
			if !c.meshFirst {
				nft(mesh)
			}
			sidecar := harness.StartWeir(t, "proxy", "--config", config)
			sidecar.WaitLog("the sidecar is ready")
			harness.MustWeir(t, "probe", "http://127.0.0.1:9645/readyz")

			relayed := startMeshProxy(t, c.ambient)
			service := harness.Addr(broker)
			admin := harness.NewAdmin(t, service)
			harness.Retry(t, "the service is served", func() error {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				defer cancel()
				cluster, err := admin.BrokerMetadata(ctx)
				if relayed.Load() > loopLimit {
					t.Fatal("connections loop between the sidecar and the mesh's proxy")
				}
				if err == nil && cluster.Brokers[0].Host != "127.0.0.1" {
					t.Fatalf("the service reached %s without the sidecar", cluster.Brokers[0].Host)
				}
				return err
			})
			topic := harness.CreateTopic(t, service, 1)
			harness.MustSend(t, harness.Franz.Producer(t, service, harness.ProducerOptions{}), topic, "through both")
			harness.CheckOnce(t, harness.WaitRecords(t, service, topic, 1), []string{"through both"})
			if n := relayed.Load(); n == 0 || n > loopLimit {
				t.Errorf("the mesh's proxy relayed %d connections", n)
			}
		})
	}
}

// startMeshProxy relays each connection to where it was going, as Envoy does under its user ID or ztunnel under its mark.
func startMeshProxy(t *testing.T, ambient bool) (relayed *atomic.Int32) {
	listener, err := net.Listen("tcp4", "0.0.0.0:15001")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	relayed = new(atomic.Int32)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			if relayed.Add(1) > loopLimit {
				_ = conn.Close()
				continue
			}
			go relay(conn.(*net.TCPConn), ambient)
		}
	}()
	return relayed
}

func relay(from *net.TCPConn, ambient bool) {
	defer from.Close()
	raw, err := from.SyscallConn()
	if err != nil {
		return
	}
	var original *unix.IPv6Mreq // which is as large as a sockaddr_in
	_ = raw.Control(func(fd uintptr) { original, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err != nil {
		return
	}
	var dialer net.Dialer
	if ambient {
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, 0x539) })
		}
	} else {
		runtime.LockOSThread() // for good, so that no other goroutine gets this user
		_ = unix.Setfsuid(1337)
	}
	addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte(original.Multiaddr[4:8])), binary.BigEndian.Uint16(original.Multiaddr[2:]))
	to, err := dialer.Dial("tcp", addr.String())
	if err != nil {
		return
	}
	defer to.Close()
	go func() {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}()
	_, _ = io.Copy(from, to)
}

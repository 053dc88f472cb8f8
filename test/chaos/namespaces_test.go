//go:build chaos && linux

package chaos

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/weirmq/weir/test/harness"
)

const outerNamespace = "WEIR_CHAOS_OUTER"

// unshare runs a program with a network and mounts of its own. A user namespace stands in for root.
func unshare(args ...string) *exec.Cmd {
	return exec.Command("unshare", append([]string{"--net", "--mount", "--map-root-user"}, args...)...)
}

// checkNamespaces tries each thing that the site needs: a system may allow a namespace and forbid what is done in it.
func checkNamespaces() error {
	script := "nsenter --version >/dev/null && ip tuntap add probe mode tun && " +
		"nft add table ip probe && mount -t tmpfs none /tmp"
	if output, err := unshare("sh", "-c", script).CombinedOutput(); err != nil {
		return fmt.Errorf("this user cannot make namespaces with unshare, nsenter, ip, nft and /dev/net/tun (%w: %s)", err, bytes.TrimSpace(output))
	}
	return nil
}

func ownNamespace(t *testing.T) string {
	own, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		t.Fatal(err)
	}
	return own
}

func insideNamespaces(t *testing.T) bool {
	outer := os.Getenv(outerNamespace)
	if outer != "" && outer == ownNamespace(t) {
		t.Fatal("the run is not in a network namespace of its own")
	}
	return outer != ""
}

func runInNamespaces(t *testing.T) {
	harness.Binary(t) // built here, where modules can be fetched
	again := unshare(os.Args[0], "-test.v", "-test.run=^TestChaos$")
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), outerNamespace+"="+ownNamespace(t)), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := again.Run(); err != nil {
		t.Errorf("the run failed: %v", err)
	}
}

// namespaces gives each broker a network of its own, routed to the run's, and disks small enough to fill.
type namespaces struct {
	*router
	t      *testing.T
	enter  map[host]string // the flag that takes nsenter there
	tables int
}

func newNamespaces(t *testing.T) *namespaces {
	n := &namespaces{router: newRouter(), t: t, enter: map[host]string{clients: "--net=/proc/self/ns/net"}}
	n.attach(t, clients)
	return n
}

// place leaves the last broker without a vote.
func (n *namespaces) place(b *broker, args []string) harness.Command {
	own := harness.NewHost(n.t)
	n.enter[b.host] = fmt.Sprintf("--net=/proc/%d/task/%d/ns/net", os.Getpid(), own.Thread)
	own.Do(func() { n.attach(n.t, b.host) })
	b.addr, b.metrics = ip(b.host)+":9092", ip(b.host)+":9645"
	args = append(args, "--listen", b.addr, "--metrics", b.metrics, "--set", "allow.unauthenticated=true")
	if b.host != standbyHost {
		args = append(args, "--peer-listen", ip(b.host)+":9093", "--peers", fmt.Sprintf("1=%s:9093,2=%s:9093,3=%s:9093", ip(1), ip(2), ip(3)))
	}
	return harness.Command{Path: "nsenter", Args: append([]string{n.enter[b.host], b.binary}, args...)}
}

func (n *namespaces) newDisk(size int64) string {
	disk := n.t.TempDir()
	if err := syscall.Mount("none", disk, "tmpfs", 0, fmt.Sprint("size=", size)); err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	return disk
}

func (n *namespaces) silence(ways []way) func() { return n.filter(ways, "drop") }

func (n *namespaces) reset(ways []way) func() {
	return n.filter(ways, "meta l4proto tcp reject with tcp reset")
}

func (n *namespaces) lose(ways []way, percent int) func() {
	return n.filter(ways, fmt.Sprintf("numgen random mod 100 < %d drop", percent))
}

// filter judges packets where they arrive. Each fault has its own table, so that faults can overlap.
func (n *namespaces) filter(ways []way, verdict string) func() {
	n.tables++
	table, senders := fmt.Sprint("table ip fault", n.tables), map[host][]string{}
	for _, w := range ways {
		senders[w.to] = append(senders[w.to], ip(w.from))
	}
	for at, from := range senders {
		n.nft(at, fmt.Sprintf("%s {\nchain in {\ntype filter hook input priority 0;\nip saddr { %s } %s\n}\n}\n", table, strings.Join(from, ", "), verdict))
	}
	return func() {
		for at := range senders {
			n.nft(at, "delete "+table+"\n")
		}
	}
}

func (n *namespaces) nft(at host, script string) {
	harness.MustRun(n.t, harness.Command{Path: "nsenter", Args: []string{n.enter[at], "nft", "-f", "-"}, Stdin: script})
}

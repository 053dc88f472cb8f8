package harness

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
)

const outerNetnsVariable = "WEIR_TEST_OUTER_NETNS"

// InNetns runs the calling top-level test again, in a process with a network namespace
// of its own that has only loopback. There it returns true. In the first process it
// returns false once that run has passed, with its output. It takes root.
func InNetns(t *testing.T) (inside bool, output string) {
	t.Helper()
	own, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	if outer := os.Getenv(outerNetnsVariable); outer != "" {
		if outer == own {
			t.Fatal("the test is not in a network namespace of its own")
		}
		IP(t, "link set lo up")
		return true, ""
	}
	if exec.Command(Need(t, "unshare"), "--net", "true").Run() != nil {
		Unavailable(t, "making a network namespace takes root")
	}
	Need(t, "ip")
	Need(t, "nft")
	Binary(t) // built here, where modules can be fetched
	self, err := os.Executable()
	must(t, err)
	again := Start(t, Command{
		Name: "the test in its namespace", Path: "unshare", Env: []string{outerNetnsVariable + "=" + own},
		Args: []string{"--net", self, "-test.v", "-test.run=^" + t.Name() + "$"},
	})
	if status := again.WaitFor(3 * Patience); status != 0 || !strings.Contains(again.Stdout(), "--- PASS: "+t.Name()) {
		t.Fatalf("the run in a network namespace failed with status %d", status)
	}
	return false, again.Stdout()
}

// IP runs each line as the arguments of the program ip, in the calling thread's network namespace.
func IP(t testing.TB, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if output, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput(); err != nil {
			t.Errorf("ip %s: %v: %s", line, err, output)
		}
	}
}

// Host is a further network namespace, held by one thread until the test ends.
type Host struct {
	Thread int // names the namespace to ip, as in "netns 1234"
	work   chan func()
}

// NewHost makes an empty namespace. It belongs inside [InNetns].
func NewHost(t testing.TB) *Host {
	t.Helper()
	h, ready := &Host{work: make(chan func())}, make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		h.Thread = syscall.Gettid()
		ready <- syscall.Unshare(syscall.CLONE_NEWNET)
		for f := range h.work {
			f()
		}
	}()
	t.Cleanup(func() { close(h.work) })
	must(t, <-ready)
	return h
}

// Do runs f in the namespace. Sockets that it opens stay there.
func (h *Host) Do(f func()) {
	done := make(chan struct{})
	h.work <- func() {
		defer close(done)
		f()
	}
	<-done
}

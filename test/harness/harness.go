// Package harness runs the real weir binary, and the clusters, stores and
// clients around it, for end-to-end tests and benchmarks.
//
// A package that uses it calls [Main] from TestMain. Whatever a test starts
// ends with that test, listens on loopback only, and has its log shown if the
// test fails. Helpers that take a testing.TB fail the test themselves, so they
// belong on the test's own goroutine unless they say otherwise.
//
//	harness.EachUpstream(t, func(t *testing.T, cluster *harness.Cluster) {
//		topic := harness.CreateTopic(t, cluster, 1)
//		relay := harness.StartRelay(t, cluster)
//		sidecar := harness.StartSidecar(t, relay, harness.SidecarOptions{Rule: "acks: all"})
//		producer := harness.Sarama.Producer(t, sidecar, harness.ProducerOptions{})
//		want := harness.Numbered("payment", 20)
//		harness.MustSend(t, producer, topic, want...)
//		harness.CheckInOrder(t, harness.ReadTopic(t, cluster, topic), want)
//	})
package harness

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because a loaded machine is slow, and
// costs nothing unless a test is about to fail.
const Patience = 90 * time.Second

// Endpoint is anything that a Kafka client can bootstrap from.
type Endpoint interface {
	Bootstrap() []string
}

// Addr is one host:port as an [Endpoint].
type Addr string

// Bootstrap returns the address.
func (a Addr) Bootstrap() []string { return []string{string(a)} }

// Context ends after [Patience], or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until holds returns true.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Retry(t, what, func() error {
		if !holds() {
			return errors.New("it never held")
		}
		return nil
	})
}

// Retry waits until try returns nil, and fails the test with its last error otherwise.
func Retry(t testing.TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 100*time.Millisecond) {
		err := try()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %v waiting for %s: %v", Patience, what, err)
		}
		time.Sleep(pause)
	}
}

// Unavailable skips a test that this machine cannot run. In CI it fails the test instead.
func Unavailable(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI may not skip this test: %s", why)
	}
	t.Skip(why)
}

// Need returns the path of a program; without it the test is [Unavailable].
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err != nil {
		Unavailable(t, program+" is not on the PATH")
	}
	return path
}

// WriteFile replaces a private file in one step, making its folder if need be, and returns its path.
func WriteFile(t testing.TB, path, content string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	staged := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".tmp")
	must(t, os.WriteFile(staged, []byte(content), 0o600))
	must(t, os.Rename(staged, path))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

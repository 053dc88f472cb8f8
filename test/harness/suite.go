package harness

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
)

// suite holds what outlives single tests: the shared clusters.
var suite struct {
	mu       sync.Mutex
	running  bool
	failed   bool
	cleanups []func()
}

// Main runs a package's tests, then ends what they shared. TestMain calls it and returns.
func Main(m interface{ Run() int }) {
	suite.running = true
	suite.failed = m.Run() != 0
	for _, cleanup := range slices.Backward(suite.cleanups) {
		cleanup()
	}
	if suite.failed {
		os.Exit(1)
	}
}

// lasting lends a test to something that outlives it. A failure to start still
// fails that test; cleaning up, and failures found then, belong to the suite.
type lasting struct{ testing.TB }

func (l lasting) Cleanup(cleanup func()) {
	if !suite.running {
		l.Fatal("a shared cluster needs harness.Main to be called from TestMain")
	}
	suite.mu.Lock()
	defer suite.mu.Unlock()
	suite.cleanups = append(suite.cleanups, cleanup)
}

func (l lasting) TempDir() string {
	dir, err := os.MkdirTemp("", "weir-shared-")
	must(l, err)
	l.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func (lasting) Failed() bool { return suite.failed }

func (lasting) Logf(format string, args ...any) { fmt.Printf(format+"\n", args...) }

func (l lasting) Errorf(format string, args ...any) {
	suite.failed = true
	l.Logf("FAIL: "+format, args...)
}

// Shared is one cluster for all of a package's tests that ask for it.
type Shared struct {
	once    sync.Once
	cluster *Cluster
}

// Get returns the cluster, which the first caller starts.
func (s *Shared) Get(t testing.TB, start func(testing.TB) *Cluster) *Cluster {
	t.Helper()
	s.once.Do(func() { s.cluster = start(lasting{t}) })
	if s.cluster == nil {
		t.Fatal("the shared cluster did not start; the first test that asked for it says why")
	}
	return s.cluster
}

package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const firstRelease = "bdce0ac25ea2fdb91f8e0db77d7b8c4b02c82d02"

var buildingRelease sync.Mutex

// ReleasedBinary builds the first release from the repository's history, once, and keeps it in .tools.
func ReleasedBinary(t testing.TB) string {
	t.Helper()
	buildingRelease.Lock()
	defer buildingRelease.Unlock()
	root := Path(t)
	binary := filepath.Join(root, ".tools", "releases", firstRelease, "weir")
	if _, err := os.Stat(binary); err == nil {
		return binary
	}
	if exec.Command("git", "-C", root, "cat-file", "-e", firstRelease+"^{commit}").Run() != nil {
		t.Skipf("the first release is built from commit %s, which this checkout lacks; run git fetch --unshallow, or use a clone", firstRelease)
	}
	must(t, os.MkdirAll(filepath.Dir(binary), 0o755))
	source, err := os.MkdirTemp(filepath.Dir(binary), "source")
	must(t, err)
	defer os.RemoveAll(source)
	for _, args := range [][]string{
		{"git", "-C", root, "archive", "--output", filepath.Join(source, "source.tar"), firstRelease},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-buildvcs=false", "-o", "built", "./cmd/weir"},
	} {
		step := exec.Command(args[0], args[1:]...)
		step.Dir = source
		if raceEnabled {
			step.Env = append(os.Environ(), "CGO_ENABLED=0") // so that it shares compiled packages with every other build that has no race detector
		}
		if output, err := step.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
		}
	}
	must(t, os.Rename(filepath.Join(source, "built"), binary))
	return binary
}

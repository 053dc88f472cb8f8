package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var findRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for err == nil {
		if _, missing := os.Stat(filepath.Join(dir, "go.mod")); missing == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			err = errors.New("no go.mod above the working directory")
		}
		dir = filepath.Dir(dir)
	}
	return "", err
})

// Path returns the absolute path of something in the repository.
func Path(t testing.TB, elements ...string) string {
	t.Helper()
	root, err := findRoot()
	must(t, err)
	return filepath.Join(root, filepath.Join(elements...))
}

// Binary returns the path of the weir binary, built from this checkout.
func Binary(t testing.TB) string {
	t.Helper()
	return Build(t, "./cmd/weir")
}

var builds sync.Map // package path → func() (string, error)

// Build compiles a main package, named from the repository's root, once per
// test run. It has the race detector if the test has.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	root := Path(t)
	once, _ := builds.LoadOrStore(pkg, sync.OnceValues(func() (string, error) { return build(root, pkg) }))
	path, err := once.(func() (string, error))()
	must(t, err)
	return path
}

// build keeps its output between runs, since the go command does not link a
// binary again that is up to date.
func build(root, pkg string) (string, error) {
	if err := watchSources(root); err != nil {
		return "", err
	}
	dir, args := filepath.Join(root, ".tools", "build", "plain"), []string{"build"}
	if raceEnabled {
		dir, args = filepath.Join(root, ".tools", "build", "race"), append(args, "-race")
	}
	path := filepath.Join(dir, pkg, filepath.Base(pkg))
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	// The tests of several packages run at once, and may want the same binary.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	cmd := exec.Command("go", append(args, "-o", path, pkg)...)
	cmd.Dir = root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, output)
	}
	return path, nil
}

// watchSources opens every source folder. `go test` cannot see what a child
// process reads, and would otherwise reuse a result after the product changed.
func watchSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || path == root {
			return err
		}
		if strings.HasPrefix(entry.Name(), ".") || path == filepath.Join(root, "data") {
			return filepath.SkipDir
		}
		return nil
	})
}

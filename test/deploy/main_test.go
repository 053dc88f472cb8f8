//go:build deploy

// Package deploy checks deploy/ and the release files as far as that is possible without a container engine.
package deploy

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/weirmq/weir/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read returns a file of the repository.
func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(harness.Path(t, path))
	must(t, err)
	return string(content)
}

// tool runs a program at the repository's root, and returns what it printed.
func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	result := harness.Run(t, harness.Command{Path: harness.Need(t, name), Args: args, Dir: harness.Path(t)})
	if result.Code != 0 {
		t.Fatalf("%s %s: exit status %d\n%s%s", name, strings.Join(args, " "), result.Code, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func documents[T any](t *testing.T, text string) (all []T) {
	t.Helper()
	for decoder := yaml.NewDecoder(bytes.NewBufferString(text)); ; {
		var next T
		err := decoder.Decode(&next)
		if errors.Is(err, io.EOF) {
			return all
		}
		must(t, err)
		all = append(all, next)
	}
}

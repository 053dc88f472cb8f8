//go:build interop

package interop

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weirmq/weir/test/harness"
)

// TestSidecarSuiteAgainstApacheKafka runs each end-to-end test that takes any upstream.
func TestSidecarSuiteAgainstApacheKafka(t *testing.T) {
	tests := testsReaching(t, harness.Path(t, "test", "e2e"), "EachUpstream")
	if len(tests) == 0 {
		t.Fatal("no end-to-end test calls harness.EachUpstream")
	}
	suite := harness.Start(t, harness.Command{
		Name: "the end-to-end suite", Path: "go", Dir: harness.Path(t), Env: []string{"WEIR_TEST_UPSTREAM=kafka"},
		Args: []string{"test", "-v", "-count=1", "-parallel=6", "-timeout=9m", "-run", "^(" + strings.Join(tests, "|") + ")$", "./test/e2e"},
	})
	t.Parallel() // only now, so that the longest test does not wait for its turn
	suite.WaitFor(10 * time.Minute)
	checkPassed(t, suite, tests)
}

var testMessage = regexp.MustCompile(`_test\.go:|--- (FAIL|SKIP)`)

// checkPassed reads the output of a finished `go test -v`, and demands that these tests ran and passed.
func checkPassed(t *testing.T, run *harness.Process, tests []string) {
	t.Helper()
	output := run.Stdout()
	failed := slices.DeleteFunc(slices.Clone(tests), func(test string) bool { return strings.Contains(output, "--- PASS: "+test+" (") })
	if len(failed) == 0 && run.Wait() == 0 {
		t.Logf("%d tests passed", len(tests))
		return
	}
	var relevant []string
	for line := range strings.Lines(output) {
		if testMessage.MatchString(line) && !strings.Contains(line, ": deleting ") { // franz-go's tests log each clean-up
			relevant = append(relevant, line[:min(len(line)-1, 400)])
		}
	}
	t.Errorf("%s: exit status %d, and these did not pass: %v\n%s", run.Name, run.Wait(), failed, strings.Join(relevant[:min(len(relevant), 100)], "\n"))
}

// testsReaching returns the tests in a folder that name one of the targets, themselves or through the folder's other functions.
func testsReaching(t *testing.T, dir string, targets ...string) []string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	if err != nil {
		t.Fatal(err)
	}
	users := map[string][]string{}
	for _, file := range files {
		parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range parsed.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv == nil {
				for node := range ast.Preorder(function.Body) {
					if name, ok := node.(*ast.Ident); ok {
						users[name.Name] = append(users[name.Name], function.Name.Name)
					}
				}
			}
		}
	}
	reached := slices.Clone(targets)
	for i := 0; i < len(reached); i++ {
		for _, user := range users[reached[i]] {
			if !slices.Contains(reached, user) {
				reached = append(reached, user)
			}
		}
	}
	return slices.DeleteFunc(reached, func(name string) bool { return !strings.HasPrefix(name, "Test") })
}

package harness

import (
	"strings"
	"testing"
)

// Result is what a finished command left behind.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Lines returns the lines of standard output.
func (r Result) Lines() []string {
	var lines []string
	for line := range strings.Lines(r.Stdout) {
		lines = append(lines, strings.TrimSuffix(line, "\n"))
	}
	return lines
}

// Run runs a command to its end, whatever its exit status.
func Run(t testing.TB, c Command) Result {
	t.Helper()
	p := Start(t, c)
	code := p.Wait()
	return Result{Stdout: p.Stdout(), Stderr: p.Log(), Code: code}
}

// MustRun is [Run] for a command that has to exit with status 0.
func MustRun(t testing.TB, c Command) Result {
	t.Helper()
	result := Run(t, c)
	if result.Code != 0 {
		t.Fatalf("%s %s: exit status %d\n%s", c.Path, strings.Join(c.Args, " "), result.Code, lastLines(result.Stderr))
	}
	return result
}

// Weir runs a weir command to its end, in an empty folder.
func Weir(t testing.TB, args ...string) Result {
	t.Helper()
	return Run(t, Command{Path: Binary(t), Args: args, Dir: t.TempDir()})
}

// MustWeir is [Weir] for a command that has to exit with status 0.
func MustWeir(t testing.TB, args ...string) Result {
	t.Helper()
	return MustRun(t, Command{Path: Binary(t), Args: args, Dir: t.TempDir()})
}

package harness

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// shownLogLines is how much of each process's log a failed test shows.
const shownLogLines = 60

// crashReport finds what the Go runtime prints for a race, a panic or a fatal error.
var crashReport = regexp.MustCompile(`(?m)^(WARNING: DATA RACE|panic: |fatal error: )`)

// Process is a child process that can be killed and started again. Its output
// accumulates over all runs. A race report or a panic in it fails the test.
type Process struct {
	Command // a change takes effect at the next start

	t              testing.TB
	stdout, stderr *os.File
	ready          func() error // nil once the process serves

	mu     sync.Mutex
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a command in the background until the test ends.
func Start(t testing.TB, c Command) *Process {
	t.Helper()
	p := newProcess(t, c, nil)
	p.Launch()
	return p
}

// StartWeir runs the weir binary in the background, in an empty folder.
func StartWeir(t testing.TB, args ...string) *Process {
	t.Helper()
	return Start(t, Command{Path: Binary(t), Args: args, Dir: t.TempDir()})
}

func newProcess(t testing.TB, c Command, ready func() error) *Process {
	t.Helper()
	c.Name = cmp.Or(c.Name, filepath.Base(c.Path))
	dir := t.TempDir()
	open := func(name string) *os.File {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
		must(t, err)
		return file
	}
	p := &Process{Command: c, t: t, stdout: open("stdout"), stderr: open("stderr"), ready: ready}
	t.Cleanup(p.finish)
	return p
}

// Launch starts a process that is not running, without waiting until it serves.
func (p *Process) Launch() {
	p.t.Helper()
	if p.Running() {
		p.t.Fatalf("%s is already running", p.Name)
	}
	cmd, err := p.spawn(p.stdout, p.stderr)
	must(p.t, err)
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // Wait reads the status from cmd.ProcessState
		close(exited)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cmd, p.exited = cmd, exited
}

// WaitReady waits until a broker, sidecar or Redis answers.
func (p *Process) WaitReady() {
	p.t.Helper()
	if p.ready != nil {
		p.retryWhileRunning("be ready", p.ready)
	}
}

// Restart kills the process if it runs, starts it again and waits until it answers.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Launch()
	p.WaitReady()
}

func (p *Process) current() (*exec.Cmd, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd, p.exited
}

// Running reports whether the process has been started and has not exited.
func (p *Process) Running() bool {
	cmd, exited := p.current()
	select {
	case <-exited:
		return false
	default:
		return cmd != nil
	}
}

// Pid returns the ID of the latest run.
func (p *Process) Pid() int {
	cmd, _ := p.current()
	return cmd.Process.Pid
}

// Signal sends a signal to a running process. It is safe on any goroutine.
func (p *Process) Signal(signal syscall.Signal) {
	cmd, _ := p.current()
	if err := cmd.Process.Signal(signal); err != nil {
		p.t.Errorf("sending %v to %s: %v", signal, p.Name, err)
	}
}

// Pause freezes the process with SIGSTOP. Where there is /proc, it returns once every thread has stopped.
func (p *Process) Pause() {
	p.Signal(syscall.SIGSTOP)
	for deadline := time.Now().Add(Patience); p.anyThreadAwake() && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// Resume wakes a paused process.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill ends the process and its children as kill -9 does, and waits until it
// is gone. It is safe on any goroutine, and on a process that is not running.
func (p *Process) Kill() {
	if p.Running() {
		cmd, exited := p.current()
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have just exited
		<-exited
	}
}

// Terminate sends SIGTERM and returns the exit status.
func (p *Process) Terminate() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit status, which is -1 after a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	return p.WaitFor(Patience)
}

// WaitFor is Wait for a program that may need longer than [Patience].
func (p *Process) WaitFor(limit time.Duration) int {
	p.t.Helper()
	cmd, exited := p.current()
	select {
	case <-exited:
	case <-time.After(limit):
		p.t.Fatalf("%s %s did not exit within %v", p.Name, strings.Join(p.Args, " "), limit)
	}
	return cmd.ProcessState.ExitCode()
}

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.read(p.stdout) }

// Log returns what the process has written to standard error so far.
func (p *Process) Log() string { return p.read(p.stderr) }

func (p *Process) read(file *os.File) string {
	content, err := os.ReadFile(file.Name())
	if err != nil {
		p.t.Errorf("reading the output of %s: %v", p.Name, err)
	}
	return string(content)
}

// LogLines returns the lines of standard error that contain every one of parts.
func (p *Process) LogLines(parts ...string) []string {
	var found []string
	for line := range strings.Lines(p.Log()) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			found = append(found, strings.TrimSuffix(line, "\n"))
		}
	}
	return found
}

// WaitLog waits for a line of standard error that contains every one of parts, and returns it.
func (p *Process) WaitLog(parts ...string) string {
	p.t.Helper()
	p.retryWhileRunning(fmt.Sprintf("log %q", parts), func() error {
		if len(p.LogLines(parts...)) == 0 {
			return errors.New("no such line")
		}
		return nil
	})
	return p.LogLines(parts...)[0]
}

// WaitStdout waits until standard output holds text at least n times.
func (p *Process) WaitStdout(text string, n int) {
	p.t.Helper()
	p.retryWhileRunning(fmt.Sprintf("print %q %d times", text, n), func() error {
		if got := strings.Count(p.Stdout(), text); got < n {
			return fmt.Errorf("it did so %d times", got)
		}
		return nil
	})
}

func (p *Process) retryWhileRunning(what string, try func() error) {
	p.t.Helper()
	Retry(p.t, p.Name+" to "+what, func() error {
		running := p.Running()
		err := try()
		if err != nil && !running {
			p.t.Fatalf("%s exited before it could %s: %v\n%s", p.Name, what, err, lastLines(p.Log()))
		}
		return err
	})
}

// Crashed reports whether any run so far has panicked or raced.
func (p *Process) Crashed() bool { return crashReport.MatchString(p.Log()) }

func (p *Process) finish() {
	p.Kill()
	p.stdout.Close()
	p.stderr.Close()
	log := p.Log()
	if at := crashReport.FindStringIndex(log); at != nil {
		report := log[at[0]:]
		p.t.Errorf("%s crashed or raced:\n%s", p.Name, report[:min(len(report), 8<<10)])
	} else if output := lastLines(p.Stdout()) + lastLines(log); p.t.Failed() && output != "" {
		p.t.Logf("the last output of %s:\n%s", p.Name, output)
	}
}

// lastLines shortens output for a failure message. WEIR_TEST_LOGS=all keeps all of it.
func lastLines(output string) string {
	if os.Getenv("WEIR_TEST_LOGS") == "all" {
		return output
	}
	lines := slices.Collect(strings.Lines(output))
	shown := strings.Join(lines[max(0, len(lines)-shownLogLines):], "")
	return shown[max(0, len(shown)-32<<10):]
}

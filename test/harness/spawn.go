package harness

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Command is a program to run.
type Command struct {
	Name  string // in messages; the program's base name by default
	Path  string
	Args  []string
	Env   []string // added to the test's own
	Dir   string
	Stdin string
	Input *os.File // instead of Stdin, such as a pipe that the test keeps writing to
}

// forking is held from a fork until the child has called exec.
var forking sync.Mutex

// spawner runs functions on a thread that never ends, because Linux ties a
// child's parent-death signal to the thread that forked it.
var spawner = sync.OnceValue(func() chan<- func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for spawn := range work {
			forking.Lock()
			spawn()
			forking.Unlock()
		}
	}()
	return work
})

// spawn starts the command in a process group of its own.
func (c Command) spawn(stdout, stderr *os.File) (*exec.Cmd, error) {
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = c.Dir, stdout, stderr
	if c.Input != nil {
		cmd.Stdin = c.Input
	} else if c.Stdin != "" {
		cmd.Stdin = strings.NewReader(c.Stdin)
	}
	// The race detector otherwise sleeps for a second at every exit.
	cmd.Env = slices.Concat(withoutAWS(os.Environ()), []string{"GORACE=atexit_sleep_ms=0"}, c.Env)
	cmd.SysProcAttr = childAttributes()
	started := make(chan error)
	spawner() <- func() { started <- cmd.Start() }
	return cmd, <-started
}

// withoutAWS keeps a program from the machine's AWS credentials, and from the instance metadata service.
func withoutAWS(environment []string) []string {
	environment = slices.DeleteFunc(environment, func(variable string) bool { return strings.HasPrefix(variable, "AWS_") })
	return append(environment, "AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
}

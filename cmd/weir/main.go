// Command weir is the sidecar, the broker and their tools.
package main

import (
	"os"
	"runtime/debug"
	"syscall"

	"github.com/weirmq/weir/cmd/weir/internal/cli"
)

func main() {
	abortOnCrash()
	keepWithinContainer()
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// abortOnCrash makes a panic or a fatal error end the process by SIGABRT. Go would exit with status 2, which here means
// wrong usage or configuration, and which a supervisor therefore does not restart.
func abortOnCrash() {
	debug.SetTraceback("crash")
	// A core file would hold records and secrets, so there is one only for whoever asks Go for it.
	if os.Getenv("GOTRACEBACK") != "crash" {
		_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}) // lowering a limit is always allowed
	}
}

// Command weir is the sidecar, the broker and their tools.
package main

import (
	"os"

	"github.com/weirmq/weir/internal/cli"
)

func main() {
	os.Exit(cli.Run(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// Package cli holds the commands of the weir binary.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/internal/logx"
)

// Run runs one command line and returns its exit status: 0 done, 1 failed, 2 wrong
// usage or configuration. The first SIGINT or SIGTERM ends the command's context,
// and a second one ends the process.
func Run(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	root := &cobra.Command{
		Use:           "weir",
		Short:         "Weir makes the writes of unchanged Kafka clients safe",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String("log-format", "text", "format of log lines: text or json")
	root.PersistentFlags().String("log-level", "info", "least level to log: debug, info, warn or error")
	root.AddCommand(commands()...)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	started := false
	prepare(root, &started)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	message := printableLines(strings.TrimSpace(err.Error()))
	if !started { // cobra refused the flags or arguments
		fmt.Fprintf(stderr, "weir: %s (see '%s --help')\n", message, cmd.CommandPath())
		return 2
	}
	fmt.Fprintf(stderr, "weir: %s\n", message)
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}

// prepare makes every command report that it started, and every group of commands
// refuse a name that it does not know, where cobra would print help and succeed.
func prepare(cmd *cobra.Command, started *bool) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.HasParent() && cmd.Run == nil {
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	for _, sub := range cmd.Commands() {
		prepare(sub, started)
	}
}

// usageError marks wrong usage or configuration, which exits with status 2.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// newLogger returns the logger that the global flags ask for.
func newLogger(cmd *cobra.Command) (*slog.Logger, error) {
	log, err := logx.New(cmd.ErrOrStderr(), cmd.Flag("log-format").Value.String(), cmd.Flag("log-level").Value.String())
	if err != nil {
		return nil, usageError{err}
	}
	return log, nil
}

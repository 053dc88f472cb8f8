// Package cli is the command line of the weir binary. It holds the commands that run and set up servers; those for stored
// records are in dlqcmd, and those for a cluster in kafkacmd.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/dlqcmd"
	"github.com/weirmq/weir/cmd/weir/internal/cli/kafkacmd"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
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
		Version:       buildIdentity(),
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
	message := ui.PrintableLines(strings.TrimSpace(err.Error()))
	if !started { // cobra refused the flags or arguments
		fmt.Fprintf(stderr, "weir: %s (see '%s --help')\n", message, cmd.CommandPath())
		return 2
	}
	fmt.Fprintf(stderr, "weir: %s\n", message)
	if errors.As(err, new(ui.UsageError)) {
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
			if err := refuseEmptyNames(cmd); err != nil {
				return err
			}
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

// refuseEmptyNames keeps an unset shell variable from widening a command: without its --topic, one resets or deletes all of a group's offsets.
func refuseEmptyNames(cmd *cobra.Command) error {
	for _, name := range []string{"topic", "to-topic", "from-topic", "group", "transactional-id", "upstream-of"} {
		flag := cmd.Flag(name)
		if flag == nil || !flag.Changed {
			continue
		}
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(interface{ GetSlice() []string }); isList {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.Contains(values, "") {
			return ui.Usagef("--%s is empty; give it a value or leave it out", name)
		}
	}
	return nil
}

// commands returns the top-level commands. Help sorts them by name.
func commands() []*cobra.Command {
	return append(slices.Concat(kafkacmd.Commands(), kubernetesCommands()), dlqcmd.Command(), proxyCommand(), devCommand(), brokerCommand(), redirectCommand(),
		consoleCommand(), initCommand(), doctorCommand(), failoverCommand(), policyCommand(), storeCommand(), versionCommand())
}

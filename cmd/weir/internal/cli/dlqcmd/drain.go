package dlqcmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) drainCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Wait until the outbox is empty",
		Long: `Wait until the outbox is empty, for use before a pod goes.

Dead letters are not in the outbox, and stay: replay or export them. With --config
the command delivers a stopped sidecar's outbox itself.`,
		Example: `  weir dlq drain --timeout 5m
  weir dlq drain --config /var/lib/weir/proxy.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if timeout < 0 {
				return ui.Usagef("--timeout must not be negative; 0 waits for ever")
			}
			return f.withClient(cmd, proxy.Delivering, func(client *dlq.Client) error { return f.drain(cmd, client, timeout) })
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "how long to wait; 0 is for ever")
	return cmd
}

func (f *dlqFlags) drain(cmd *cobra.Command, client *dlq.Client, timeout time.Duration) error {
	result, err := client.Drain(cmd.Context(), timeout)
	if f.json && hasResult(err) {
		return errors.Join(jsonl.Write(cmd.OutOrStdout(), result), err)
	}
	if err != nil {
		return err
	}
	if result.DeadLetters > 0 {
		cmd.PrintErrf("warning: the store still holds %s as dead letters; see 'weir dlq stats'\n", ui.CountOf(result.DeadLetters, "record"))
	}
	if result.Delayed > 0 {
		cmd.PrintErrf("warning: the store still holds %s to be retried later; see 'weir dlq list --state delayed'\n", ui.CountOf(result.Delayed, "record"))
	}
	if result.InOtherOutboxes > 0 {
		cmd.PrintErrf("warning: the store still holds %s in outboxes, another sidecar's or new since the drain; keep one sidecar running until 'weir dlq stats' shows none\n",
			ui.CountOf(result.InOtherOutboxes, "record"))
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), "The outbox is empty.")
	return err
}

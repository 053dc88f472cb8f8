package dlqcmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) replayCommand() *cobra.Command {
	var options dlq.ReplayOptions
	a := &action{dlqFlags: f, verb: "replay", past: "replayed", use: proxy.Delivering}
	a.prepare = func(ctx context.Context, client *dlq.Client, filter dlq.Filter) (*dlq.Operation, error) {
		return client.PrepareReplay(ctx, filter, options)
	}
	cmd := &cobra.Command{
		Use:   "replay FILTER | ID... | --all",
		Short: "Send dead letters to their topics, once each",
		Long: `Send dead letters to their topics, once each, with their bytes, timestamps and order.

A record stays if sending it would do harm: if it still breaks its rule, would overwrite
a newer value in a compacted topic, is older than the topic's retention, or has a key
whose partition cannot be told.

The command returns when the chosen records, those already in the outbox too, are
in the topic. It can be interrupted and run again. If any stay pending, it says
why and exits with status 1.`,
		Example: `  weir dlq replay --topic payments.card --since 2h --dry-run
  weir dlq replay --reason exhausted --rate 500
  weir dlq replay 0sf2m8k4xq7c1v9t3b5g-0 --to-topic payments.retry
  weir dlq replay --all --yes`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			filter, err := a.chosen(cmd, ids)
			if err != nil {
				return err
			}
			if err := options.Check(filter); err != nil {
				return ui.UsageError{Err: err}
			}
			return a.perform(cmd, filter)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.ToTopic, "to-topic", "", "send them to this `topic` instead of their own")
	flags.BoolVar(&options.ToSource, "to-source", false, "send records that a consumer failed on to their own topic, where every group sees them again")
	flags.BoolVar(&options.IncludeInDoubt, "include-in-doubt", false, "also send records that may be in the topic already")
	flags.BoolVar(&options.OverwriteNewer, "overwrite-newer", false, "also send records whose key has, or may have, a newer value in a compacted topic")
	flags.BoolVar(&options.SkipChecks, "skip-checks", false, "also send records that still break their rule")
	flags.BoolVar(&options.NewTimestamp, "new-timestamp", false, "give the present time to records that are too old or too new for their topic")
	flags.BoolVar(&options.KeepTimestamp, "keep-timestamp", false, "send such records as they are, although the broker may delete them unread")
	flags.StringVar(&options.Partitioner, "partitioner", "",
		"`name` of what puts the topic's keys on partitions: "+strings.Join(dlq.Partitioners(), ", ")+" (default: told from its records)")
	_ = cmd.RegisterFlagCompletionFunc("partitioner", cobra.FixedCompletions(dlq.Partitioners(), cobra.ShellCompDirectiveNoFileComp))
	flags.Float64Var(&options.Rate, "rate", 0, "most `records` a second, for the whole fleet (default: no limit)")
	flags.DurationVar(&options.Timeout, "timeout", dlq.DefaultReplayTimeout, "give up on a partition that takes nothing for this long")
	return a.register(cmd)
}

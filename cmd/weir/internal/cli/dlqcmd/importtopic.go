package dlqcmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

// checkImportSource demands a file or a topic, and not both.
func checkImportSource(cmd *cobra.Command, args []string) error {
	topic := cmd.Flags().Lookup("from-topic")
	switch {
	case topic.Changed && len(args) > 0, !topic.Changed && len(args) != 1:
		return ui.Usagef("name one FILE, or else a topic with --from-topic")
	case !topic.Changed && cmd.Flags().Changed("principal"):
		return ui.Usagef("--principal goes with --from-topic; a file's lines name their own")
	}
	return nil
}

func (f *dlqFlags) importTopic(cmd *cobra.Command, options dlq.TopicImportOptions) error {
	return f.withClient(cmd, proxy.Planning, func(client *dlq.Client) error {
		result, err := client.ImportTopic(cmd.Context(), options)
		if err != nil {
			return err
		}
		warn := func(records int64, format string) {
			if records > 0 {
				cmd.PrintErrf("warning: "+format+"\n", ui.CountOf(records, "record"))
			}
		}
		warn(result.WithoutOrigin, "no header names the origin of %s; see them under the dead-letter topic's own name, and replay them with --to-topic")
		warn(result.InDoubt, "%s may have been replayed before, from another store or cluster, or may not be what failed; a replay needs --include-in-doubt")
		warn(result.Known, "left out %s that this store holds already, and has copied to the topic")
		warn(result.Gone, "left out %s with no copy of the original, which is no longer in its topic")
		if f.json {
			return jsonl.Write(cmd.OutOrStdout(), result)
		}
		verb := "Imported"
		if options.DryRun {
			verb = "Would import"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: %d added from %s.\n", verb, result.Added, options.Topic)
		return err
	})
}

package dlqcmd

import (
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

const nothingPending = "No records match."

func (f *dlqFlags) statsCommand() *cobra.Command {
	return f.withFilter(&cobra.Command{
		Use:   "stats",
		Short: "Count pending records by topic, team and reason",
		Example: `  weir dlq stats
  weir dlq stats --team payments --since 1h --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := f.filter(cmd, nil)
			if err != nil {
				return err
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error {
				stats, err := client.Stats(cmd.Context(), filter)
				if !hasResult(err) {
					return err
				}
				printWarnings(cmd, stats)
				if f.json {
					return errors.Join(jsonl.Write(cmd.OutOrStdout(), stats), err)
				}
				if len(stats.Rows) == 0 && err == nil {
					cmd.PrintErrln(nothingPending)
				}
				return errors.Join(printStats(cmd.OutOrStdout(), stats), err)
			})
		},
	})
}

func printWarnings(cmd *cobra.Command, stats dlq.Stats) {
	for _, warning := range stats.Warnings {
		cmd.PrintErrln("warning:", ui.Printable(warning))
	}
}

// warnOfUnsearched follows a whole list or export, which has no place for what it has left out.
func warnOfUnsearched(cmd *cobra.Command, client *dlq.Client, filter dlq.Filter) error {
	if !filter.ByContent() {
		return nil
	}
	stats, err := client.Stats(cmd.Context(), filter)
	printWarnings(cmd, stats)
	return err
}

func printStats(w io.Writer, stats dlq.Stats) error {
	if len(stats.Rows) == 0 {
		return nil
	}
	rows := stats.Rows
	stats.Total.Topic = "total"
	if len(rows) > 1 {
		rows = append(slices.Clone(rows), stats.Total)
	}
	columns := []string{"TOPIC", "TEAM", "REASON", "RECORDS", "IN OUTBOX", "IN DOUBT", "SIZE", "OLDEST", "NEWEST"}
	if stats.Total.Delayed > 0 {
		columns = append(columns, "DELAYED")
	}
	t := ui.NewTable(w, columns...)
	for _, r := range rows {
		cells := []any{r.Topic, r.Team, r.Reason, r.Records, r.InOutbox, r.InDoubt, ui.FormatBytes(r.Bytes), ui.FormatAge(r.Oldest), ui.FormatAge(r.Newest), r.Delayed}
		t.Row(cells[:len(columns)]...)
	}
	return t.Flush()
}

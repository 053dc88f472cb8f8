package dlqcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) purgeCommand() *cobra.Command {
	var options dlq.PurgeOptions
	a := &action{dlqFlags: f, verb: "purge", past: "purged", use: proxy.StoreOnly}
	a.prepare = func(ctx context.Context, client *dlq.Client, filter dlq.Filter) (*dlq.Operation, error) {
		return client.PreparePurge(ctx, filter, options)
	}
	cmd := &cobra.Command{
		Use:   "purge FILTER | ID... | --all",
		Short: "Delete dead letters, and erase them from the store's files",
		Long: `Delete dead letters, and erase them from the store's files.

Records in the outbox are delivered by themselves, and stay unless --include-outbox
is given. --key, --header and --where take history too. If records that were asked
for by those, by ID or by state stay, the command names them and exits with status 1.`,
		Example: `  weir dlq purge --topic clicks --until 7d
  weir dlq purge --key customer-7
  weir dlq purge --where customer.id=7
  weir dlq export --reason invalid -o invalid.jsonl && jq -r .id invalid.jsonl | xargs weir dlq purge --yes
  weir dlq purge --state replayed`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			filter, err := a.chosen(cmd, ids)
			if err != nil {
				return err
			}
			return a.perform(cmd, filter)
		},
	}
	cmd.Flags().BoolVar(&options.IncludeOutbox, "include-outbox", false, "also delete records in the outbox, which are then never delivered")
	a.register(cmd)
	cmd.Flags().Lookup("all").Usage = "every dead letter"
	return cmd
}

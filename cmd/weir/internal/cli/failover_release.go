package cli

import (
	"fmt"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
)

func failoverReleaseCommand(admin *adminflag.Flags) *cobra.Command {
	var (
		group, clientID string
		all             bool
	)
	cmd := &cobra.Command{
		Use:   "release",
		Short: "Let held consumers go on from where they are, even if that skips records",
		Long: "Let held consumers go on from where they are, behind every sidecar and until the next switch.\n" +
			"A position from the other cluster may skip records. 'weir failover status' gives each consumer's safer remedy.",
		Example: "  weir failover release --group ledger",
		Args:    cobra.NoArgs,
		RunE: admin.WithClient(func(cmd *cobra.Command, client *httpapi.Client, _ []string) error {
			query := url.Values{}
			if group != "" {
				query.Set("group", group)
			}
			if clientID != "" {
				query.Set("client_id", clientID)
			}
			if all {
				query.Set("all", "true")
			}
			if len(query) == 0 {
				return ui.Usagef("say whom to release: --group, --client or --all")
			}
			var decision httpapi.Decision
			if err := client.Post(cmd.Context(), httpapi.FailoverReleasePath, query, nil, &decision); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Released on the %s, until the next switch.\n", ui.Printable(decision.Active))
			return err
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&group, "group", "", "release this consumer `group`")
	flags.StringVar(&clientID, "client", "", "release the consumers with this client `ID`")
	flags.BoolVar(&all, "all", false, "release every consumer, and end the checking of positions")
	return cmd
}

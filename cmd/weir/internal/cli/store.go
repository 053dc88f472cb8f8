package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
)

func storeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "store", Short: "Look after the format and the keys of a sidecar's store"}
	var admin adminflag.Flags
	admin.Register(cmd)
	cmd.AddCommand(storeFormatCommand(&admin), storeUpgradeCommand(&admin), storeKeysCommand(&admin), storeKeygenCommand())
	return cmd
}

func storeFormatCommand(admin *adminflag.Flags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "format",
		Short:   "Show the store's format, and whether there is a newer one",
		Example: "  weir store format",
		Args:    cobra.NoArgs,
		RunE: admin.WithClient(func(cmd *cobra.Command, client *httpapi.Client, _ []string) error {
			var format httpapi.StoreFormat
			if err := client.Get(cmd.Context(), httpapi.StoreFormatPath, nil, &format); err != nil {
				return err
			}
			if asJSON {
				return ui.PrintJSON(cmd.OutOrStdout(), format)
			}
			return printStoreFormat(cmd, format)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func storeUpgradeCommand(admin *adminflag.Flags) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "upgrade",
		Short: "Raise a Redis namespace to the newest format",
		Long: "Raise a Redis namespace to the newest format, through any one of its sidecars. Nothing stops for it.\n" +
			"It is refused while a sidecar of an older release has a lease there. It cannot be undone, and older releases\n" +
			"cannot use the namespace afterwards. The embedded store is upgraded when its sidecar starts.",
		Example: "  weir store upgrade --yes",
		Args:    cobra.NoArgs,
		RunE: admin.WithClient(func(cmd *cobra.Command, client *httpapi.Client, _ []string) error {
			var format httpapi.StoreFormat
			if err := client.Get(cmd.Context(), httpapi.StoreFormatPath, nil, &format); err != nil {
				return err
			}
			if format.Format == format.Newest {
				return printStoreFormat(cmd, format)
			}
			if !yes {
				err := ui.Confirm(cmd, fmt.Sprintf("Raise the namespace to format %d, which older releases cannot use?", format.Newest))
				if err != nil {
					return err
				}
			}
			if err := client.Post(cmd.Context(), httpapi.StoreUpgradePath, nil, nil, &format); err != nil {
				return err
			}
			return printStoreFormat(cmd, format)
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask for confirmation")
	return cmd
}

func printStoreFormat(cmd *cobra.Command, format httpapi.StoreFormat) error {
	next := "which is the newest"
	if format.Format < format.Newest {
		next = fmt.Sprintf("and 'weir store upgrade' raises it to %d once all of the namespace's sidecars run this release", format.Newest)
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "The store has format %d, %s.\n", format.Format, next)
	return err
}

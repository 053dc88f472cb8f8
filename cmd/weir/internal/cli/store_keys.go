package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
	"github.com/weirmq/weir/internal/store/encrypted"
)

func storeKeygenCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "keygen FILE",
		Short:   "Write a new key for store.key_file, unless the file exists",
		Example: "  weir store keygen store.key",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			created, err := encrypted.CreateKeyFile(args[0])
			if err != nil {
				return err
			}
			message := "%s exists already, and is left as it is.\n"
			if created {
				message = "Wrote a key to %s. Keep a copy: stored records cannot be read without it.\n"
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), message, ui.Printable(args[0]))
			return err
		},
	}
}

func storeKeysCommand(admin *adminflag.Flags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Show which keys the store still needs",
		Long: "Show which keys the store still needs, and how much of it is not encrypted. With Redis it covers the namespace.\n" +
			"A key is named by its place in the sidecar's store.key_file, and by an ID that tells nothing about it.",
		Example: "  weir store keys",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var status encrypted.Status
			if err := getFromSidecar(cmd.Context(), admin, httpapi.StoreKeysPath, nil, &status); err != nil {
				return err
			}
			if asJSON {
				return ui.PrintJSON(cmd.OutOrStdout(), status)
			}
			return printStoreKeys(cmd.OutOrStdout(), status)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printStoreKeys(out io.Writer, status encrypted.Status) error {
	if len(status.Keys) == 0 {
		_, err := fmt.Fprintln(out, "The store is not encrypted; set store.key_file to a file from 'weir store keygen'.")
		return err
	}
	table := ui.NewTable(out, "KEY", "ID", "ENTRIES", "STATE")
	for _, k := range status.Keys {
		number := "-"
		if k.Number > 0 {
			number = fmt.Sprint(k.Number)
		}
		table.Row(number, k.ID, k.Entries, describeKey(k))
	}
	switch {
	case status.KeylessSidecars > 0:
		table.Row("none", "-", status.PlainEntries, fmt.Sprintf("not encrypted; sidecars without a key file: %d", status.KeylessSidecars))
	case status.PlainEntries > 0:
		table.Row("none", "-", status.PlainEntries, "being encrypted")
	}
	return table.Flush()
}

func describeKey(k encrypted.KeyStatus) string {
	state := "not needed"
	switch {
	case k.Number == 1:
		state = "encrypts"
	case k.Encrypting > 0:
		state = fmt.Sprintf("needed; sidecars that encrypt with it: %d", k.Encrypting)
	case k.Needed:
		state = "needed until its entries have the first key"
	}
	if k.Lacking > 0 {
		state += fmt.Sprintf("; sidecars that lack it: %d", k.Lacking)
	}
	return state
}

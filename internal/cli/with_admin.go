package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
)

// withAdmin makes a command's RunE from a function that needs an admin client for at most --timeout.
func (f *clusterFlags) withAdmin(run func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := f.client()
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), f.timeout)
		defer cancel()
		return run(ctx, kadm.NewClient(client), cmd.OutOrStdout(), args)
	}
}

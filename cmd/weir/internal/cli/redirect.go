package cli

import (
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/cmd/weir/internal/redirect"
	"github.com/weirmq/weir/config"
)

func redirectCommand() *cobra.Command {
	var (
		path     string
		ports    []uint
		dryRun   bool
		meshUser uint32
	)
	apply := func(cmd *cobra.Command, script, done string) error {
		if dryRun {
			fmt.Fprint(cmd.OutOrStdout(), script)
			return nil
		}
		if err := redirect.Apply(cmd.Context(), script); err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), done)
		return nil
	}
	cmd := &cobra.Command{
		Use:   "redirect",
		Short: "Bring connections meant for the cluster to the sidecar",
		Long: "Set or remove nftables rules in the current network namespace, so that a service which still\n" +
			"names the real brokers goes through the sidecar. It takes the capability NET_ADMIN and the program nft.",
	}
	cmd.PersistentFlags().StringVar(&path, "config", defaultConfigFile, "the sidecar's configuration")
	cmd.PersistentFlags().UintSliceVar(&ports, "ports", nil, "destination ports to redirect (default: those of upstream.brokers)")
	cmd.PersistentFlags().Uint32Var(&meshUser, "mesh-user", redirect.IstioUser, "user `ID` of a service mesh's proxy, whose connections are not redirected")
	cmd.PersistentFlags().BoolVar(&dryRun, "dry-run", false, "print the rules and change nothing")
	cmd.AddCommand(&cobra.Command{
		Use:     "install",
		Short:   "Set the rules, replacing any set before",
		Example: "  weir redirect install --config proxy.yaml\n  weir redirect install --config proxy.yaml --ports 9092,9093 --dry-run",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			var chosen []uint16
			for _, port := range ports {
				if port == 0 || port > math.MaxUint16 {
					return ui.Usagef("--ports has %d: a port is a number from 1 to 65535", port)
				}
				chosen = append(chosen, uint16(port))
			}
			rules, err := redirect.Rules(cfg, chosen, meshUser)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			return apply(cmd, rules, "New connections to the cluster's ports now go to the sidecar at "+cfg.Listen+".")
		},
	}, &cobra.Command{
		Use:     "remove",
		Short:   "Remove all the rules, whatever configuration and ports they were set with",
		Example: "  weir redirect remove",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return apply(cmd, redirect.Removal, "New connections are no longer redirected.")
		},
	})
	return cmd
}

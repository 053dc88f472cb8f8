package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/report"
)

func policyAuditCommand() *cobra.Command {
	var (
		sidecar                     adminflag.Flags
		configPath, policies, topic string
		asJSON, strict              bool
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show what each topic and client is really guaranteed, why, and what would mend it",
		Long: "Show what each topic and client is really guaranteed: may lose, may duplicate, or neither.\n" +
			"It asks running sidecars, which know the rules, the clients that they have seen and the topics' settings.\n" +
			"Of a fleet it also says who runs an old policy or release.\n" +
			"A client in brackets has not been seen; the row is for the weakest one that the rule lets in.",
		Example: "  weir policy audit\n  weir policy audit --admin 127.0.0.1:9644 --topic payments --strict\n" +
			"  weir policy audit --admin dns:weir-sidecars.shop.svc:9644 --policies deploy/policies",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if configPath != "" {
				cfg, err := config.LoadWithoutUpstream(configPath)
				if err != nil {
					return ui.UsageError{Err: err}
				}
				sidecar.Addresses = []string{cfg.Admin}
			}
			var wanted func(team string) (string, error)
			if policies != "" {
				if _, err := policy.Files(policies); err != nil {
					return ui.Usagef("--policies: %w", err)
				}
				wanted = hashesOfFiles(policies)
			}
			fleet, err := sidecar.Fleet()
			if err != nil {
				return err
			}
			defer fleet.Close()
			audit := auditFleet(cmd.Context(), fleet, topic)
			report.Stale(audit.Sidecars, wanted)
			if only := audit.Sidecars[0]; len(audit.Sidecars) == 1 && only.Error != "" {
				return fmt.Errorf("%s: %s", only.Address, only.Error)
			}
			show := printAudit
			if asJSON {
				show = ui.PrintJSON[*report.FleetAudit]
			}
			if err := show(cmd.OutOrStdout(), audit); err != nil {
				return err
			}
			return auditOutcome(audit, topic, strict)
		},
	}
	sidecar.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&configPath, "config", "", "take the admin address from this proxy.yaml")
	flags.StringVar(&policies, "policies", "", "the folder that every sidecar should run (default: the policy that appeared last)")
	flags.StringVar(&topic, "topic", "", "show only this topic")
	flags.BoolVar(&strict, "strict", false, "exit with status 1 unless every row says neither and no sidecar is old")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("admin", "config")
	return cmd
}

func auditOutcome(audit *report.FleetAudit, topic string, strict bool) error {
	failed, old := 0, 0
	for _, s := range audit.Sidecars {
		if s.Error != "" {
			failed++
		} else if s.Old() {
			old++
		}
	}
	switch {
	case failed > 0:
		return fmt.Errorf("the audit lacks %d of %d sidecars", failed, len(audit.Sidecars))
	case topic != "" && len(audit.Rows) == 0:
		return fmt.Errorf("the sidecar knows no topic %q", topic)
	case audit.ClusterError != "":
		return fmt.Errorf("the cluster did not respond, so this rests on what the sidecar remembers: %s", audit.ClusterError)
	case strict && old > 0:
		return fmt.Errorf("an old policy or release runs on %d of %d sidecars", old, len(audit.Sidecars))
	case strict && slices.ContainsFunc(audit.Rows, func(r report.Row) bool { return len(r.Findings) > 0 }):
		return errors.New("some writes are not fully guaranteed")
	}
	return nil
}

// printAudit ends with the sidecars, where they are not lost above a long table.
func printAudit(w io.Writer, audit *report.FleetAudit) error {
	if err := printGuarantees(w, audit); err != nil {
		return err
	}
	if len(audit.Sidecars) == 1 && !audit.Sidecars[0].Old() {
		return nil
	}
	fmt.Fprintln(w)
	return printSidecars(w, audit.Sidecars)
}

func printGuarantees(w io.Writer, audit *report.FleetAudit) error {
	// Only a fleet has the first column.
	from := 0
	if len(audit.Sidecars) == 1 {
		from = 1
	}
	guarantees := ui.NewTable(w, []string{"ON", "TOPIC", "CLIENT", "TEAM", "GUARANTEE", "WHY", "MEND"}[from:]...)
	var observed []report.Row
	for _, row := range audit.Rows {
		add := func(cells ...any) {
			about := []any{describeSidecars(row.Sidecars, len(audit.Sidecars)), row.Topic, row.Client, cmp.Or(row.Team, "-")}
			guarantees.Row(append(about[from:], cells...)...)
		}
		if len(row.Findings) == 0 {
			add(row.Guarantee, "acks=all on enough replicas, and resends are recognised", "-")
		}
		for _, f := range row.Findings {
			add(f.Risk, f.Why, f.Mend)
		}
		if row.Seen != nil && len(row.Seen.Observed) > 0 {
			observed = append(observed, row)
		}
	}
	if err := guarantees.Flush(); err != nil {
		return err
	}
	if err := printState(w, audit.Rows); err != nil {
		return err
	}
	if audit.UnlistedBatches > 0 {
		fmt.Fprintf(w, "\n%d batches came from clients that the sidecar's table had no room for.\n", audit.UnlistedBatches)
	}
	if observed == nil {
		return nil
	}
	fmt.Fprintln(w, "\nUnder mode: observe, enforcing would have acted on these records:")
	actions := ui.NewTable(w, "TOPIC", "CLIENT", "WOULD", "RECORDS")
	for _, row := range observed {
		for _, action := range slices.Sorted(maps.Keys(row.Seen.Observed)) {
			actions.Row(row.Topic, row.Client, action, fmt.Sprintf("%d of %d", row.Seen.Observed[action], row.Seen.Records))
		}
	}
	return actions.Flush()
}

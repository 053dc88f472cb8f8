package cli

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/cmd/weir/internal/doctor"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/httpapi"
)

func doctorCommand() *cobra.Command {
	var (
		path           string
		options        doctor.Options
		strict, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check a sidecar's set-up, and say how to mend each finding",
		Long: "Check the ports, every broker, TLS and credentials, permissions, the store, the policies against the topics, and any standby.\n" +
			"Run it where the sidecar runs, as the same user. It changes nothing, and exits with status 1 if a check fails.",
		Example: "  weir doctor\n  weir doctor --group ledger --transactional-id checkout-1\n  weir doctor --config /etc/weir/proxy.yaml --strict",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Timeout <= 0 {
				return ui.Usagef("--timeout must be above zero")
			}
			cfg, err := config.Load(path)
			if err != nil {
				return ui.UsageError{Err: err}
			}
			findings := doctor.Examine(cmd.Context(), cfg, options)
			show := printFindings[doctor.Finding]
			if asJSON {
				show = ui.PrintJSON[[]doctor.Finding]
			}
			if err := show(cmd.OutOrStdout(), findings); err != nil {
				return err
			}
			count := map[doctor.Verdict]int{}
			for _, f := range findings {
				count[f.Verdict]++
			}
			if count[doctor.Failure] > 0 || strict && count[doctor.Warning] > 0 {
				return fmt.Errorf("%s and %s", ui.CountOf(count[doctor.Failure], "failure"), ui.CountOf(count[doctor.Warning], "warning"))
			}
			return nil
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&path, "config", defaultConfigFile, "the sidecar's configuration")
	flags.DurationVar(&options.Timeout, "timeout", 30*time.Second, "how long to wait for Redis, and for the brokers")
	flags.StringArrayVar(&options.Topics, "topic", nil, "a `topic` that the service writes to, which the cluster may be hiding; may be repeated")
	flags.StringArrayVar(&options.Groups, "group", nil, "a consumer `group` that the service uses, besides those that rules name; may be repeated")
	flags.StringArrayVar(&options.TransactionalIDs, "transactional-id", nil, "a transactional `ID` that the service uses; may be repeated")
	flags.BoolVar(&strict, "strict", false, "fail on warnings too")
	flags.BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func printFindings[F doctor.Finding | httpapi.Finding](w io.Writer, findings []F) error {
	var out strings.Builder
	for _, finding := range findings {
		f := httpapi.Finding(finding)
		fmt.Fprintf(&out, "%-5s %s: %s\n", f.Verdict, ui.Printable(f.Check), strings.ReplaceAll(ui.PrintableLines(f.Found), "\n", "\n      "))
		if f.Mend != "" {
			fmt.Fprintf(&out, "      mend: %s\n", ui.Printable(f.Mend))
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/config"
	"github.com/weirmq/weir/internal/yamlfile"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/proxy"
)

func policyCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Check, explain and audit teams' policies"}
	cmd.AddCommand(policyCheckCommand(), policyExplainCommand(), policyAuditCommand(), policySchemaCommand())
	return cmd
}

func policyCheckCommand() *cobra.Command {
	var team string
	var strict, asJSON bool
	cmd := &cobra.Command{
		Use:   "check PATH",
		Short: "Report every error and warning in a team's file, a folder of them, or a proxy.yaml and its folder",
		Long: "Report every error and warning in a team's file, a folder of them, or a proxy.yaml and its folder.\n" +
			"It needs no cluster. The exit status is 2 if there is an error.",
		Example: "  weir policy check deploy/policies\n  weir policy check --strict payments.yaml\n  weir policy check proxy.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			set, problems, err := checkPolicies(args[0], team)
			if err != nil {
				return err
			}
			if err := printProblems(cmd.OutOrStdout(), problems, asJSON); err != nil {
				return err
			}
			warnings := 0
			for _, p := range problems {
				if p.Warning {
					warnings++
				}
			}
			if problems.Failed() || strict && warnings > 0 {
				return ui.Usagef("%s has %s and %s", args[0], ui.CountOf(len(problems)-warnings, "error"), ui.CountOf(warnings, "warning"))
			}
			if asJSON {
				return nil
			}
			rules := 0
			for _, t := range set.Teams() {
				rules += len(t.Rules)
			}
			counts := ui.CountOf(len(set.Teams()), "team") + ", " + ui.CountOf(rules, "rule")
			if baselines := len(set.Baselines()); baselines > 0 {
				counts += ", " + ui.CountOf(baselines, "baseline")
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "ok: %s, %s\n", counts, ui.CountOf(warnings, "warning"))
			return err
		},
	}
	cmd.Flags().StringVar(&team, "team", "", "check as a sidecar that belongs to this team, where teams may overlap")
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

// checkPolicies returns what is wrong with path as problems. The Set is nil if it does not load.
func checkPolicies(path, team string) (*policy.Set, policy.Problems, error) {
	problems := policy.Problems{}
	set, err := loadPolicies(path, policy.Options{Team: team})
	if err == nil {
		problems = append(problems, set.Warnings()...)
	} else if !errors.As(err, &problems) {
		return nil, nil, err
	}
	if isSidecarConfig(path) {
		cfg, err := config.LoadWithoutUpstream(path)
		if err == nil && set != nil {
			if err := proxy.CheckSchemas(cfg, set); err != nil {
				problems.Errorf(yamlfile.Position{File: path}, "%v", err)
			}
		}
		if err == nil && len(cfg.Upstream.Brokers) == 0 {
			problems.Warnf(yamlfile.Position{File: path}, "there is no upstream.brokers, so 'weir dev' takes this file and 'weir proxy' does not")
		}
	}
	return set, problems, nil
}

// loadPolicies takes a team's file, a folder of them, or a proxy.yaml that names one.
func loadPolicies(path string, opts policy.Options) (*policy.Set, error) {
	switch {
	case path == "":
		return nil, ui.Usagef("the path is empty")
	case isSidecarConfig(path):
		return loadConfiguredPolicies(path, opts)
	}
	return policy.Load(path, opts)
}

func isSidecarConfig(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	doc, _ := yamlfile.Open(path)
	return doc != nil && !doc.Has("rules") && slices.ContainsFunc([]string{"upstream", "policies", "listen", "admin", "data_dir", "store"}, doc.Has)
}

func loadConfiguredPolicies(configPath string, opts policy.Options) (*policy.Set, error) {
	cfg, err := config.LoadWithoutUpstream(configPath)
	if err != nil {
		return nil, err
	}
	opts.Team = cmp.Or(opts.Team, cfg.Team)
	return policy.Load(cfg.Policies, opts)
}

func printProblems(w io.Writer, problems policy.Problems, asJSON bool) error {
	if asJSON {
		return ui.PrintJSON(w, problems)
	}
	for _, p := range problems {
		if _, err := fmt.Fprintln(w, ui.Printable(p.String())); err != nil {
			return err
		}
	}
	return nil
}

func policySchemaCommand() *cobra.Command {
	schemas := map[string]func() ([]byte, error){"policy": policy.Schema, "proxy": config.Schema}
	return &cobra.Command{
		Use:       "schema policy|proxy",
		Short:     "Print the JSON Schema of a policy file or of proxy.yaml, for editors",
		Example:   "  weir policy schema policy > policy.schema.json",
		ValidArgs: []string{"policy", "proxy"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			schema, err := schemas[args[0]]()
			if err == nil {
				_, err = cmd.OutOrStdout().Write(schema)
			}
			return err
		},
	}
}

package cli

import (
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/policy"
	"github.com/weirmq/weir/policy/report"
)

func policyExplainCommand() *cobra.Command {
	var (
		sidecar                           adminflag.Flags
		client                            policy.Client
		topic, configPath, policies, team string
		asJSON                            bool
	)
	cmd := &cobra.Command{
		Use:   "explain --topic TOPIC",
		Short: "Show the rule that applies to a client and topic, each value, and where it came from",
		Long: "Show the rule that applies to a client and topic, each value, and where it came from.\n" +
			"It reads --policies or --config, or asks the sidecar at --admin. With none of them it reads ./proxy.yaml\n" +
			"if there is one, and otherwise asks the sidecar at the default address.",
		Example: "  weir policy explain --topic payments.card --client-id pay-api\n" +
			"  weir policy explain --topic clicks --policies deploy/policies\n" +
			"  weir policy explain --topic clicks --admin 127.0.0.1:9644",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if topic == "" {
				return ui.Usagef("say which topic with --topic")
			}
			if _, err := os.Stat(defaultConfigFile); err == nil && configPath+policies == "" && !cmd.Flags().Changed("admin") {
				configPath = defaultConfigFile
			}
			var e report.Explanation
			var set *policy.Set
			var err error
			asSidecar := policy.Options{Team: team, SkipBroken: true}
			switch {
			case policies != "":
				set, err = loadPolicies(policies, asSidecar)
			case configPath != "":
				set, err = loadConfiguredPolicies(configPath, asSidecar)
			case team != "":
				return ui.Usagef("--team needs --policies or --config; a running sidecar has its own")
			default:
				query := url.Values{"topic": {topic}, "client_id": {client.ID}, "principal": {client.Principal}}
				if err := getFromSidecar(cmd.Context(), &sidecar, report.ExplainPath, query, &e); err != nil {
					return err
				}
			}
			if err != nil {
				return ui.UsageError{Err: err}
			}
			if set != nil {
				e = report.Explain(set, client, topic, nil)
			}
			if asJSON {
				return ui.PrintJSON(cmd.OutOrStdout(), e)
			}
			return printExplanation(cmd.OutOrStdout(), e)
		},
	}
	sidecar.Register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&topic, "topic", "", "the topic that is written to")
	flags.StringVar(&client.ID, "client-id", "", "the client's ID")
	flags.StringVar(&client.Principal, "principal", "", "the name that the client authenticates as")
	flags.StringVar(&configPath, "config", "", "read the policies that this proxy.yaml names")
	flags.StringVar(&policies, "policies", "", "read this team's file, or folder of them")
	flags.StringVar(&team, "team", "", "explain for a sidecar that belongs to this team")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("admin", "config", "policies")
	return cmd
}

func keepsDenied(s policy.Setting) bool {
	return s.Key == "on_denied" && s.Value == string(policy.DeadLetter)
}

func printSettings(w io.Writer, settings []policy.Setting) error {
	table := ui.NewTable(w, "KEY", "VALUE", "FROM")
	for _, s := range settings {
		if s.Overrides != "" {
			s.Origin += ", over the team's " + s.Overrides
		}
		table.Row(s.Key, s.Value, s.Origin)
	}
	return table.Flush()
}

func printExplanation(w io.Writer, e report.Explanation) error {
	if e.Applies == nil {
		fmt.Fprintf(w, "No rule applies to topic %q for client ID %q: its writes pass through unchanged.\n", e.Topic, e.ClientID)
	} else {
		for _, rule := range e.Applies.Rules {
			if e.BaselineOnly {
				fmt.Fprintf(w, "The baseline at %s applies alone.\n\n", ui.Printable(rule.Source))
			} else {
				fmt.Fprintf(w, "Team %s (%s), rule at %s\n\n", ui.Printable(e.Applies.Name), ui.Printable(e.Applies.Clients), ui.Printable(rule.Source))
			}
			if err := printSettings(w, rule.Settings); err != nil {
				return err
			}
			if slices.ContainsFunc(rule.Settings, keepsDenied) {
				fmt.Fprintln(w, "\nA client that acts as itself gets on_denied: reject. dead_letter applies only under a shared credential.")
			}
		}
		explainState(w, e)
		if e.SpoolsUpgraded {
			fmt.Fprintln(w, "\nA client that asks for less than acks=all gets on_exhausted: spool, if the store is durable and the topic is not compacted.")
		}
		for _, source := range e.RecordsSkipped {
			fmt.Fprintf(w, "\nThe baseline at %s does not check these records, since the topic is named as a framework's own. Name it in that baseline's topics to have them checked.\n",
				ui.Printable(source))
		}
	}
	if e.Observed != nil {
		for _, rule := range e.Observed.Rules {
			fmt.Fprintf(w, "\nBeside that, what stands at %s is only observed:\n\n", ui.Printable(rule.Source))
			if err := printSettings(w, rule.Settings); err != nil {
				return err
			}
		}
	}
	for _, other := range e.Others {
		for _, rule := range other.Rules {
			fmt.Fprintf(w, "\nTeam %s has a rule for this topic at %s, but only for %s.\n", ui.Printable(other.Name), ui.Printable(rule.Source), ui.Printable(other.Clients))
		}
	}
	return nil
}

package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/httpapi"
)

const (
	statusTimeout = 15 * time.Second
	maxHeldShown  = 20
)

func failoverStatusCommand(admin *adminflag.Flags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status",
		Short:   "Show the active cluster, who decided, which sidecars have followed, and what is in doubt or held",
		Example: "  weir failover status",
		Args:    cobra.NoArgs,
		RunE: admin.WithClient(func(cmd *cobra.Command, client *httpapi.Client, _ []string) error {
			status, err := getFailoverStatus(cmd.Context(), client)
			if err != nil {
				return err
			}
			if asJSON {
				return ui.PrintJSON(cmd.OutOrStdout(), status)
			}
			return cmp.Or(printDecision(cmd.OutOrStdout(), status), printFleet(cmd.OutOrStdout(), status))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func getFailoverStatus(ctx context.Context, client *httpapi.Client) (status httpapi.FailoverStatus, err error) {
	err = getWithin(ctx, statusTimeout, client, httpapi.FailoverPath, nil, &status)
	return status, err
}

// paragraph gathers lines, each of which is made printable.
type paragraph struct{ strings.Builder }

func (p *paragraph) line(format string, args ...any) {
	p.WriteString(ui.Printable(fmt.Sprintf(format, args...)) + "\n")
}

func (p *paragraph) print(out io.Writer) error {
	if p.Len() == 0 {
		return nil
	}
	_, err := io.WriteString(out, p.String())
	return err
}

func printDecision(out io.Writer, status httpapi.FailoverStatus) error {
	var p paragraph
	d := status.Decision
	p.line("Active:   %s", d.Active)
	kind := "unplanned"
	if d.Planned {
		kind = "planned"
	}
	if d.Number == 0 {
		p.line("Decision: none yet")
	} else {
		p.line("Decision: %d, %s, at %s (%s ago), by %s", d.Number, kind, d.Time.UTC().Format(time.RFC3339), ui.FormatAge(d.Time), d.By)
	}
	for _, cluster := range status.Clusters {
		health := "responds"
		if cluster.Error != "" {
			health = "cannot be read: " + cluster.Error
		}
		p.line("Cluster:  %s (%s) %s", cluster.Name, cmp.Or(cluster.ID, "never seen"), health)
	}
	if s := status.Switching; s != nil {
		p.line("Switch:   to the %s, by %s: %s", s.To, s.By, s.Step)
	}
	if status.Pause != nil {
		p.line("Paused:   the sidecars have spooled for %s, for a planned switch by %s", ui.FormatAge(status.Pause.Began), status.Pause.By)
	}
	return p.print(out)
}

func printFleet(out io.Writer, status httpapi.FailoverStatus) error {
	fmt.Fprintln(out)
	table := ui.NewTable(out, "SIDECAR", "ADMIN", "STATE", "CLUSTER", "DECISION", "IN DOUBT", "ON BOTH", "HELD", "HEARD")
	var behind, inDoubt, onBoth, held int64
	for _, s := range status.Sidecars {
		table.Row(s.Name, s.Admin, s.State, s.Active, s.Decision, s.InDoubt, s.OnBoth, s.Held, ui.FormatAge(s.Reported)+" ago")
		inDoubt, onBoth, held = inDoubt+s.InDoubt, onBoth+s.OnBoth, held+s.Held
		if s.State == httpapi.NotFollowed {
			behind++
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}

	var p paragraph
	if status.SidecarsError != "" {
		p.line("The other sidecars' reports cannot be read: %s", status.SidecarsError)
	}
	if behind > 0 {
		p.line("Not followed: %s. One that runs may go on writing to the other cluster; let it reach the %s, or stop it.", ui.CountOf(behind, "sidecar"), status.Decision.Active)
	}
	if status.Absent != "" {
		p.line("The switch did not wait for the mirror: %s.", status.Absent)
	}
	if inDoubt > 0 {
		p.line("Records in doubt are looked for when the other cluster returns. 'weir dlq replay --reason in_doubt --include-in-doubt' sends them now, and may double them.")
	}
	if onBoth > 0 {
		p.line("On both clusters, perhaps: %s that could not wait in doubt, such as state. The sidecars' logs name the partitions.", ui.CountOf(onBoth, "record"))
	}
	if status.ChecksConsumers {
		p.line("Consumers' positions are checked. Once each consumer has run on the %s and the mirror to it has stopped, 'weir failover release --all' ends that.", status.Decision.Active)
	}
	for _, h := range status.Held[:min(len(status.Held), maxHeldShown)] {
		where := "at its join"
		if h.Topic != "" {
			where = fmt.Sprintf("at %s/%d", h.Topic, h.Partition)
		}
		p.line("Held for %s: client %s of group %s, %s (%s)", ui.FormatAge(h.Since), h.Client, cmp.Or(h.Group, "-"), where, h.Reason)
		p.line("  mend: %s", h.Mend)
	}
	if shown := int64(min(len(status.Held), maxHeldShown)); held > shown {
		p.line("%d more are held; 'weir failover status --json' at each sidecar lists its own.", held-shown)
	}
	if p.Len() > 0 {
		fmt.Fprintln(out)
	}
	return p.print(out)
}

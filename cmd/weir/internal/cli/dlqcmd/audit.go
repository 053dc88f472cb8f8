package dlqcmd

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) auditCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "audit [ID]",
		Short: "Show who saw or changed which records, newest first",
		Long:  `Show who saw or changed which records, newest first. With an entry's ID, print the IDs of all of its records.`,
		Example: `  weir dlq audit
  weir dlq audit --limit 5000 --json
  weir dlq audit 0sf2m8k4xq7c1v9t3b5g`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return f.auditedRecords(cmd, args[0])
			}
			if limit < 1 {
				return ui.Usagef("--limit must be at least 1")
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error { return f.audit(cmd, client, limit) })
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "most actions to show")
	return cmd
}

func (f *dlqFlags) auditedRecords(cmd *cobra.Command, text string) error {
	var id dlq.SourceID
	if err := id.UnmarshalText([]byte(text)); err != nil {
		return ui.Usagef("%.60q is not the ID of an entry of the audit log; 'weir dlq audit' shows them", text)
	}
	if f.json {
		return ui.Usagef("give an ID or --json, not both")
	}
	return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error { return client.AuditedRecords(cmd.Context(), id, cmd.OutOrStdout()) })
}

func describeAudited(a *dlq.AuditEntry) string {
	const maxShown = 2
	var ids []string
	for _, id := range a.Records[:min(len(a.Records), maxShown)] {
		ids = append(ids, id.String())
	}
	if len(a.Records) > maxShown {
		ids = append(ids, "and more: weir dlq audit "+a.ID.String())
	}
	return strings.Join(ids, " ")
}

func (f *dlqFlags) audit(cmd *cobra.Command, client *dlq.Client, limit int) error {
	entries, err := client.Audit(cmd.Context(), limit)
	if !hasResult(err) {
		return err
	}
	return errors.Join(f.printAudit(cmd, entries), err)
}

func (f *dlqFlags) printAudit(cmd *cobra.Command, entries []dlq.AuditEntry) error {
	if f.json {
		for _, entry := range entries {
			if err := jsonl.Write(cmd.OutOrStdout(), entry); err != nil {
				return err
			}
		}
		return nil
	}
	t := ui.NewTable(cmd.OutOrStdout(), "TIME", "ACTION", "BY", "REQUEST", "OUTCOME", "TOPICS", "RECORDS")
	for _, a := range entries {
		var request []string
		for _, name := range slices.Sorted(maps.Keys(a.Request)) {
			request = append(request, name+"="+strings.Join(a.Request[name], ","))
		}
		outcome := cmp.Or(a.Outcome, "not finished")
		if a.Error != "" {
			outcome += "; " + ui.Shorten(a.Error, 60)
		}
		if a.Sidecar != "" {
			outcome += " (" + a.Sidecar + ")"
		}
		t.Row(a.Time.Local().Format(time.DateTime), a.Action, a.Actor, ui.Shorten(strings.Join(request, " "), 60), outcome,
			ui.Shorten(strings.Join(a.Topics, ","), 60), describeAudited(&a))
	}
	return t.Flush()
}

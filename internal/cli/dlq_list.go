package cli

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/dlq"
)

const nothingPending = "No records match."

func (f *dlqFlags) statsCommand() *cobra.Command {
	return f.withFilter(&cobra.Command{
		Use:   "stats",
		Short: "Count pending records by topic, team and reason",
		Example: `  weir dlq stats
  weir dlq stats --team payments --since 1h --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := f.filter(cmd, nil)
			if err != nil {
				return err
			}
			return f.withFleet(cmd, reading, func(fl *fleet) error {
				stats := fl.stats(cmd.Context(), filter)
				if f.json {
					return dlq.WriteJSONLine(cmd.OutOrStdout(), stats)
				}
				if len(stats.Rows) == 0 && fl.whole() {
					cmd.PrintErrln(nothingPending)
				}
				return printStats(cmd.OutOrStdout(), stats)
			})
		},
	})
}

func printStats(w io.Writer, stats dlq.Stats) error {
	if len(stats.Rows) == 0 {
		return nil
	}
	rows := stats.Rows
	if stats.Total.Topic = "total"; len(rows) > 1 {
		rows = append(slices.Clone(rows), stats.Total)
	}
	t := newTable(w, "TOPIC", "TEAM", "REASON", "RECORDS", "IN OUTBOX", "IN DOUBT", "SIZE", "OLDEST", "NEWEST")
	for _, r := range rows {
		t.row(r.Topic, r.Team, r.Reason, r.Records, r.InOutbox, r.InDoubt, formatBytes(r.Bytes), formatAge(r.Oldest), formatAge(r.Newest))
	}
	return t.flush()
}

func (f *dlqFlags) listCommand() *cobra.Command {
	var limit int
	var after string
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List pending records, oldest first",
		Example: `  weir dlq list --topic payments.card --reason invalid
  weir dlq list --key order-1041
  weir dlq list --json | jq -r .error | sort | uniq -c`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			filter, err := f.filter(cmd, nil)
			if err != nil {
				return err
			}
			var start dlq.RecordID
			if cmd.Flags().Changed("after") {
				if start, err = dlq.ParseRecordID(after); err != nil {
					return usageErrorf("--after: %w", err)
				}
			}
			if limit < 0 {
				return usageErrorf("--limit must not be negative; 0 lists all")
			} else if !f.json && !cmd.Flags().Changed("limit") {
				limit = 50
			}
			return f.withFleet(cmd, reading, func(fl *fleet) error { return f.list(cmd, fl, filter, start, limit) })
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 0, "most records to list; 0 is all (default 50, or all with --json)")
	cmd.Flags().StringVar(&after, "after", "", "start after the record with this `ID`")
	return f.withFilter(cmd)
}

func (f *dlqFlags) list(cmd *cobra.Command, fl *fleet, filter dlq.Filter, after dlq.RecordID, limit int) error {
	out, pageSize := bufio.NewWriter(cmd.OutOrStdout()), dlq.MaxPageSize
	if limit > 0 && limit < pageSize {
		pageSize = limit + 1
	}
	var t table
	listed, more := 0, false
	for r := range fl.records(cmd.Context(), filter, after, pageSize) {
		if more = limit > 0 && listed == limit; more {
			break
		}
		if after, listed = r.ID, listed+1; f.json {
			if err := dlq.WriteJSONLine(out, r); err != nil {
				return err
			}
			continue
		}
		if listed == 1 {
			t = newTable(out, "ID", "AGE", "TOPIC", "PARTITION", "STATE", "REASON", "KEY", "ERROR")
		}
		t.row(r.ID, formatAge(r.Time), r.Topic, r.Partition, describeState(&r.Story), r.Reason, shorten(describeData(r.Key), 24), shorten(r.Error, 60))
		if listed%dlq.MaxPageSize == 0 { // a table holds its rows to align them
			if err := t.flush(); err != nil {
				return err
			}
		}
	}
	if listed > 0 && !f.json {
		_ = t.flush() // out keeps the error
	}
	err := out.Flush()
	if more {
		cmd.PrintErrf("There are more: add --after %s, or --limit 0 for all.\n", after)
	} else if listed == 0 && !f.json && fl.whole() {
		cmd.PrintErrln(nothingPending)
	}
	return err
}

func describeState(s *dlq.Story) string {
	if s.InDoubt && s.State == "dead" {
		return "dead, in doubt"
	}
	return s.State
}

// auditedAction is a line of `weir dlq audit --json`.
type auditedAction struct {
	dlq.AuditEntry
	Sidecar string `json:"sidecar,omitempty"`
}

func (f *dlqFlags) auditCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who replayed, purged, exported and imported what, newest first",
		Example: `  weir dlq audit
  weir dlq audit --limit 5000 --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if limit < 1 {
				return usageErrorf("--limit must be at least 1")
			}
			return f.withFleet(cmd, reading, func(fl *fleet) error { return f.audit(cmd, fl, limit) })
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "most actions to show")
	return cmd
}

func (f *dlqFlags) audit(cmd *cobra.Command, fl *fleet, limit int) error {
	var actions []auditedAction
	for _, m := range fl.stores {
		for left, before := limit, (time.Time{}); left > 0; left -= dlq.MaxPageSize {
			var entries []dlq.AuditEntry
			entries, m.err = m.Audit(cmd.Context(), before, min(left, dlq.MaxPageSize))
			for _, entry := range entries {
				actions, before = append(actions, auditedAction{entry, fl.label(m)}), entry.Time
			}
			if len(entries) < dlq.MaxPageSize {
				break
			}
		}
	}
	slices.SortStableFunc(actions, func(a, b auditedAction) int { return b.Time.Compare(a.Time) })
	if actions = actions[:min(len(actions), limit)]; f.json {
		for _, action := range actions {
			if err := dlq.WriteJSONLine(cmd.OutOrStdout(), action); err != nil {
				return err
			}
		}
		return nil
	}
	t := newTable(cmd.OutOrStdout(), "TIME", "ACTION", "BY", "REQUEST", "OUTCOME")
	for _, a := range actions {
		var request []string
		for _, name := range slices.Sorted(maps.Keys(a.Request)) {
			request = append(request, name+"="+strings.Join(a.Request[name], ","))
		}
		outcome := cmp.Or(a.Outcome, "not finished")
		if a.Error != "" {
			outcome += "; " + shorten(a.Error, 60)
		}
		if a.Sidecar != "" {
			outcome += " (" + a.Sidecar + ")"
		}
		t.row(a.Time.Local().Format(time.DateTime), a.Action, a.Actor, shorten(strings.Join(request, " "), 60), outcome)
	}
	return t.flush()
}

// formatAge spells how long ago t was, in its two largest units.
func formatAge(t time.Time) string {
	switch age := max(time.Since(t), 0); {
	case age < time.Minute:
		return strconv.Itoa(int(age.Seconds())) + "s"
	case age < time.Hour:
		return fmt.Sprintf("%dm%02ds", age/time.Minute, age%time.Minute/time.Second)
	case age < 48*time.Hour:
		return fmt.Sprintf("%dh%02dm", age/time.Hour, age%time.Hour/time.Minute)
	default:
		return fmt.Sprintf("%dd%02dh", age/(24*time.Hour), age%(24*time.Hour)/time.Hour)
	}
}

// shorten cuts text to at most width characters.
func shorten(text string, width int) string {
	if runes := []rune(text); len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return text
}

// formatBytes spells a size with a binary unit.
func formatBytes(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	size, unit := float64(n)/1024, 0
	for ; size >= 1024; size /= 1024 {
		unit++
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGTPE"[unit])
}

package dlqcmd

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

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
				start, err = dlq.ParseRecordID(after)
				if err != nil {
					return ui.Usagef("--after: %w", err)
				}
			}
			if limit < 0 {
				return ui.Usagef("--limit must not be negative; 0 lists all")
			} else if !f.json && !cmd.Flags().Changed("limit") {
				limit = 50
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error { return f.list(cmd, client, filter, start, limit) })
		},
	}
	cmd.Flags().IntVar(&limit, "limit", 0, "most records to list; 0 is all (default 50, or all with --json)")
	cmd.Flags().StringVar(&after, "after", "", "start after the record with this `ID`")
	return f.withFilter(cmd)
}

func (f *dlqFlags) list(cmd *cobra.Command, client *dlq.Client, filter dlq.Filter, after dlq.RecordID, limit int) error {
	out, pageSize := bufio.NewWriter(cmd.OutOrStdout()), dlq.MaxPageSize
	if limit > 0 && limit < pageSize {
		pageSize = limit + 1
	}
	var rows []dlq.Summary
	table := listTable{out: out}
	listed, more := 0, false
	var failures error
	for r, err := range client.List(cmd.Context(), filter, dlq.ListOptions{After: after, PageSize: pageSize}) {
		if err != nil {
			failures = errors.Join(failures, err)
			continue
		}
		more = limit > 0 && listed == limit
		if more {
			break
		}
		after = r.ID
		listed++
		if f.json {
			if err := jsonl.Write(out, r); err != nil {
				return err
			}
			continue
		}
		rows = append(rows, r)
		if len(rows) == dlq.MaxPageSize { // a table holds its rows to align them
			if err := table.print(rows); err != nil {
				return err
			}
			rows = rows[:0]
		}
	}
	if len(rows) > 0 {
		_ = table.print(rows) // out keeps the error
	}
	err := out.Flush()
	if more {
		cmd.PrintErrf("There are more: add --after %s, or --limit 0 for all.\n", after)
	} else if listed == 0 && !f.json && failures == nil {
		cmd.PrintErrln(nothingPending)
	}
	if !more && failures == nil {
		failures = warnOfUnsearched(cmd, client, filter)
	}
	return errors.Join(err, failures)
}

// listTable has a column for values if a schema has decoded any among its first rows.
type listTable struct {
	out           io.Writer
	table         ui.Table
	begun, values bool
}

func (t *listTable) print(rows []dlq.Summary) error {
	if !t.begun {
		t.begun, t.values = true, slices.ContainsFunc(rows, func(r dlq.Summary) bool { return r.Decoded })
		columns := []string{"ID", "AGE", "TOPIC", "PARTITION", "STATE", "REASON", "KEY", "ERROR"}
		if t.values {
			columns = append(columns, "VALUE")
		}
		t.table = ui.NewTable(t.out, columns...)
	}
	for _, r := range rows {
		key := cmp.Or(r.DecodedKey, describeData(r.Key))
		cells := []any{r.ID, ui.FormatAge(r.Time), r.Topic, r.Partition, describeState(&r.Details), r.Reason, ui.Shorten(key, 24), ui.Shorten(r.Error, 60)}
		if t.values {
			cells = append(cells, ui.Shorten(describeData(r.Preview), 60))
		}
		t.table.Row(cells...)
	}
	return t.table.Flush()
}

func describeState(s *dlq.Details) string {
	state := s.State
	if s.InDoubt && s.State == dlq.StateDead {
		state += ", in doubt"
	}
	if s.Superseded {
		state += ", superseded"
	}
	return state
}

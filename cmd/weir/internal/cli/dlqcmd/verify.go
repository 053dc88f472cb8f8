package dlqcmd

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

// maxShownFindings is how many records of each result are printed as text.
const maxShownFindings = 20

func (f *dlqFlags) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [ID...]",
		Short: "Read the topics, and say whether each delivered record is there once",
		Long: `Read the topics, and say whether each delivered record is there once.

Every record that is delivered from a store leaves a receipt. Each chosen one is once,
doubled, missing, removed (by retention or compaction) or unknown. The exit status is 1
if any is doubled, missing or unknown. --json prints every record, and then the counts.`,
		Example: `  weir dlq verify --topic 'payments.*' --since 2h
  weir dlq verify --state replayed --json > proof.jsonl`,
		ValidArgsFunction: f.completeIDs(),
		RunE: func(cmd *cobra.Command, ids []string) error {
			filter, err := f.filter(cmd, ids)
			if err != nil {
				return err
			}
			return f.withClient(cmd, proxy.Planning, func(client *dlq.Client) error { return f.verify(cmd, client, filter) })
		},
	}
	return f.withFilter(cmd)
}

func (f *dlqFlags) verify(cmd *cobra.Command, client *dlq.Client, filter dlq.Filter) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	shown := map[string]int{}
	sum, failures := client.Verify(cmd.Context(), filter, func(finding dlq.Finding) error {
		if f.json {
			return jsonl.Write(out, finding)
		}
		shown[finding.Result]++
		if shown[finding.Result] <= maxShownFindings {
			fmt.Fprintf(out, "%s  %-7s  %s\n", finding.ID, finding.Result, ui.Printable(describeFinding(&finding)))
		}
		return nil
	})
	if !hasResult(failures) {
		return failures
	}
	var err error
	if f.json {
		err = jsonl.Write(out, dlq.VerifyLine{Summary: &sum})
	} else {
		printVerification(out, &sum)
	}
	err = errors.Join(err, out.Flush(), failures)
	if unproven := sum.Doubled + sum.Missing + sum.Unknown; unproven > 0 {
		err = errors.Join(err, fmt.Errorf("%d of the records cannot be shown to be in their topics once", unproven))
	}
	return err
}

func describeFinding(finding *dlq.Finding) string {
	d := finding.Delivered
	if d == nil {
		return finding.Why
	}
	text := describePlace(d)
	if len(finding.Offsets) > 0 {
		text = fmt.Sprintf("%s, partition %d, offset %d", d.Topic, d.Partition, finding.Offsets[0])
		for _, offset := range finding.Offsets[1:] {
			text += fmt.Sprintf(" and %d", offset)
		}
	}
	if finding.Why != "" {
		text += ": " + finding.Why
	}
	return text
}

func describePlace(d *dlq.Receipt) string {
	if d.Offset < 0 {
		return fmt.Sprintf("%s, partition %d, offset unknown", d.Topic, d.Partition)
	}
	return fmt.Sprintf("%s, partition %d, offset %d", d.Topic, d.Partition, d.Offset)
}

func printVerification(out io.Writer, v *dlq.Verification) {
	if max(v.Once, v.Doubled, v.Missing, v.Removed, v.Unknown) > maxShownFindings {
		fmt.Fprintf(out, "These are the first %d of each result; --json prints all.\n", maxShownFindings)
	}
	if v.Once+v.Doubled+v.Missing+v.Removed+v.Unknown == 0 {
		fmt.Fprintln(out, "No receipt matches.")
	} else {
		fmt.Fprintf(out, "%d there once, %d missing, %d doubled, %d removed, %d unknown.\n", v.Once, v.Missing, v.Doubled, v.Removed, v.Unknown)
	}
	if v.Pending > 0 {
		fmt.Fprintf(out, "Not delivered yet: %d.\n", v.Pending)
	}
	for _, warning := range v.Warnings {
		fmt.Fprintf(out, "Warning: %s.\n", ui.Printable(warning))
	}
}

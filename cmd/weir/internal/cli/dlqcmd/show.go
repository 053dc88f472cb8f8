package dlqcmd

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/jsondoc"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) showCommand() *cobra.Command {
	var format string
	formats := []string{"auto", "text", "hex", "raw"}
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show one record, and why it is stored",
		Example: `  weir dlq show 0sf2m8k4xq7c1v9t3b5g-0
  weir dlq show 0sf2m8k4xq7c1v9t3b5g-0 --value raw > value.bin`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: f.completeIDs(),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := dlq.ParseRecordID(args[0])
			switch {
			case err != nil:
				return ui.UsageError{Err: err}
			case !slices.Contains(formats, format):
				return ui.Usagef("--value %q is not one of %s", format, strings.Join(formats, ", "))
			case format != "auto" && f.json:
				return ui.Usagef("give --value or --json, not both")
			case format == "raw" && ui.IsTerminal(cmd.OutOrStdout()):
				return ui.Usagef("--value raw would write the record's bytes to your terminal; redirect it to a file or a pipe")
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error { return f.show(cmd, client, id, format) })
		},
	}
	cmd.Flags().StringVar(&format, "value", "auto", "`format` of the value: auto (pretty JSON, text or hex), text, hex, or raw for its bytes alone")
	_ = cmd.RegisterFlagCompletionFunc("value", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (f *dlqFlags) show(cmd *cobra.Command, client *dlq.Client, id dlq.RecordID, format string) error {
	record, failures := client.Show(cmd.Context(), id)
	var err error
	switch {
	case errors.Is(failures, dlq.ErrNoRecord):
		return fmt.Errorf("there is no record %s here: it was delivered or purged, or another sidecar has it", id)
	case !hasResult(failures):
	case f.json:
		err = jsonl.Write(cmd.OutOrStdout(), record)
	case format == "raw" && record.State == dlq.StateDelivered:
		return fmt.Errorf("record %s was delivered, and only its receipt is kept", id)
	case format == "raw":
		_, err = cmd.OutOrStdout().Write(append(record.Value, record.Batch...))
	default:
		_, err = fmt.Fprint(cmd.OutOrStdout(), describeRecord(&record, format))
	}
	return errors.Join(err, failures)
}

var (
	stateMeanings = map[string]string{
		"dead": "it waits to be replayed or purged", "outbox": "it will be delivered by itself", "replayed": "it was delivered, and is kept as history",
		"delivered": "only its receipt is kept", "delayed": "it waits to be sent to a retry topic",
	}
	reasonMeanings = map[string]string{
		"exhausted": "retries ran out", "in_doubt": "retries ran out, and an attempt may have been written",
		"spooled": "its rule spools while the cluster is away", "invalid": "a rule or a broker refused it",
		"denied": "a permission is missing", "split": "its batch had invalid records", "dedupe": "it was stored with its message ID",
		"poison": "a consumer failed on it", "copy": "it is a dead letter's copy for the rule's dead-letter topic", "imported": "it came from a file",
		"unchecked": "it is checked once the schema registry can be asked",
	}
)

func writeField(out *strings.Builder, name, value string) {
	if value != "" {
		fmt.Fprintf(out, "%-12s%s\n", name, strings.ReplaceAll(ui.PrintableLines(value), "\n", "\n            "))
	}
}

func moment(t time.Time) string {
	return fmt.Sprintf("%s (%s ago)", t.Local().Format("2006-01-02 15:04:05.000 MST"), ui.FormatAge(t))
}

func describeRecord(r *dlq.Record, format string) string {
	var out strings.Builder
	field := func(name, value string) { writeField(&out, name, value) }
	field("ID", r.ID.String())
	field("Sidecar", r.Sidecar)
	field("Topic", fmt.Sprintf("%s, partition %d", ui.Printable(r.Topic), r.Partition))
	field("State", r.State+": "+stateMeanings[r.State])
	if !r.Due.IsZero() {
		field("Due", r.Due.Local().Format("2006-01-02 15:04:05.000 MST"))
	}
	if d := r.Delivered; d != nil {
		field("Delivered", ui.Printable("to "+describePlace(d)+" of cluster "+d.Cluster)+"\nat "+moment(d.Time))
	}
	if r.InDoubt && r.State == dlq.StateDead {
		field("In doubt", "it may be in the topic already; a replay needs --include-in-doubt")
	}
	if r.Masked {
		field("Masked", "the policy hides parts of it from this token; an operator sees all")
	}
	if r.Superseded {
		field("Superseded", "the last replay found another value for its key in a compacted topic; sending it needs --overwrite-newer")
	}
	if r.Rekeyed && r.State == dlq.StateDead {
		field("Rekeyed", "an import changed its key or topic, so a replay finds the key's partition")
	}
	field("Reason", r.Reason+": "+reasonMeanings[r.Reason])
	field("Error", r.Error)
	field("Team", ui.Printable(r.Team))
	field("Client", ui.Printable(r.Client))
	field("Principal", ui.Printable(r.Principal))
	if r.Offset != nil {
		field("Consumer", fmt.Sprintf("group %s, at offset %d", ui.Printable(r.Group), *r.Offset))
	}
	field("Stored", moment(r.Time))
	if r.State == dlq.StateDelivered {
		return out.String()
	}
	field("Attempts", fmt.Sprint(r.Attempts))
	if r.Replays > 0 {
		target := cmp.Or(ui.Printable(r.SentTo), "its own topic")
		if r.SentToPartition != nil {
			target += fmt.Sprintf(", partition %d", *r.SentToPartition)
		}
		field("Replays", fmt.Sprintf("%d, to %s", r.Replays, target))
	}
	if !r.Changed.IsZero() {
		field("Changed", moment(r.Changed))
	}
	out.WriteString(describeContents(r, format))
	for i, v := range slices.Backward(r.Earlier) {
		out.WriteString("\n")
		field("Earlier", fmt.Sprintf("version %d, replaced at %s", i+1, moment(v.Replaced)))
		field("Topic", fmt.Sprintf("%s, partition %d", ui.Printable(v.Topic), v.Partition))
		was := dlq.Record{Timestamp: v.Timestamp, Key: v.Key, Headers: v.Headers, Value: v.Value, Decoded: v.Decoded, Batch: v.Batch}
		if v.Batch != nil {
			was.Undecodable = "it is shown as it came"
		}
		out.WriteString(describeContents(&was, format))
	}
	return out.String()
}

func describeContents(r *dlq.Record, format string) string {
	var out strings.Builder
	field := func(name, value string) { writeField(&out, name, value) }
	if r.Undecodable != "" {
		field("Batch", "cannot be decoded: "+r.Undecodable)
		return out.String() + "\n" + hex.Dump(r.Batch)
	}
	field("Timestamp", time.UnixMilli(r.Timestamp).Local().Format("2006-01-02 15:04:05.000 MST"))
	field("Key", ui.Printable(cmp.Or(string(r.DecodedKey), describeData(r.Key))))
	field("Key schema", describeSchema(r.KeySchema))
	for _, h := range r.Headers {
		field("Header", ui.Printable(describeData(h.Key)+": "+describeData(h.Value)))
	}
	field("Schema", describeSchema(r.ValueSchema))
	if r.DecodedValue != nil && format == "auto" {
		field("Value", ui.FormatBytes(int64(len(r.Value))))
		return out.String() + "\n" + describeValue(dlq.Data(r.DecodedValue), format)
	}
	if len(r.Value) == 0 {
		field("Value", describeData(r.Value))
		return out.String()
	}
	field("Value", ui.FormatBytes(int64(len(r.Value))))
	return out.String() + "\n" + describeValue(r.Value, format)
}

// describeData puts a key or a header on one line, which is not yet printable.
func describeData(d dlq.Data) string {
	switch {
	case d == nil:
		return "(null)"
	case len(d) == 0:
		return "(empty)"
	case d.IsText():
		return string(d)
	}
	return "0x" + hex.EncodeToString(d)
}

// maxPrettyDepth bounds the work of indenting JSON, which grows with the square of its depth.
const maxPrettyDepth = 64

func describeValue(value dlq.Data, format string) string {
	if format == "hex" || format == "auto" && !value.IsText() {
		return hex.Dump(value)
	}
	var pretty bytes.Buffer
	if format == "auto" && jsondoc.Depth(value) <= maxPrettyDepth && json.Indent(&pretty, value, "", "  ") == nil {
		value = pretty.Bytes()
	}
	return ui.PrintableLines(strings.TrimSuffix(string(value), "\n")) + "\n"
}

func describeSchema(s *dlq.Schema) string {
	if s == nil {
		return ""
	}
	return cmp.Or(s.Error, strings.TrimSpace(fmt.Sprintf("%s, %s %s", cmp.Or(s.GUID, fmt.Sprint(s.ID)), s.Type, ui.Printable(s.Name))))
}

package dlqcmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dlq"
	"github.com/weirmq/weir/internal/fsutil"
	"github.com/weirmq/weir/internal/jsonl"
	"github.com/weirmq/weir/proxy"
)

func (f *dlqFlags) exportCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "export [ID...]",
		Short: "Write pending records as JSON Lines, without loss",
		Example: `  weir dlq export --reason invalid -o invalid.jsonl
  weir dlq export --topic payments.card | jq -r .value
  weir dlq export --state delivered --since 1h > receipts.jsonl`,
		ValidArgsFunction: f.completeIDs(),
		RunE: func(cmd *cobra.Command, ids []string) error {
			filter, err := f.filter(cmd, ids)
			if err != nil {
				return err
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error {
				if output == "" || output == "-" {
					err = client.Export(cmd.Context(), filter, cmd.OutOrStdout())
				} else {
					err = exportToFile(cmd.Context(), client, filter, output)
				}
				if err != nil {
					return err
				}
				return warnOfUnsearched(cmd, client, filter)
			})
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to this `file`, which only you can read, instead of standard output")
	return f.withFilter(cmd)
}

// exportToFile replaces the file only with a finished export that is on disk: a purge may follow.
func exportToFile(ctx context.Context, client *dlq.Client, filter dlq.Filter, path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return ui.Usagef("%s is not an ordinary file; name one, or redirect standard output", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	failures := client.Export(ctx, filter, file)
	if err := errors.Join(file.Sync(), file.Close()); err != nil || !hasResult(failures) {
		return errors.Join(err, failures)
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return errors.Join(fsutil.SyncDir(filepath.Dir(path)), failures)
}

func (f *dlqFlags) importCommand() *cobra.Command {
	var dryRun bool
	var from dlq.TopicImportOptions
	cmd := &cobra.Command{
		Use:   "import {FILE | --from-topic TOPIC}",
		Short: "Read exported records back, or take in a dead-letter topic",
		Long: `Read exported records back, mended or new. FILE may be - for standard input.

A changed line replaces the dead letter with its ID, and keeps the fields that it leaves
out. An unchanged one adds nothing, nor does one whose record has been replayed. Any
other becomes a new dead letter. If any line is bad, nothing is imported. Nothing is
sent until you replay it.

--from-topic takes in a dead-letter topic of Spring Kafka, Kafka Connect, Kafka Streams
or a share group. Each record becomes a dead letter of the topic that it came from,
without the error headers. Running it again adds only what is new.`,
		Example: `  weir dlq export --reason invalid -o invalid.jsonl
  $EDITOR invalid.jsonl
  weir dlq import invalid.jsonl
  weir dlq replay --reason invalid

  weir dlq import --from-topic payments.DLT`,
		Args: checkImportSource,
		RunE: func(cmd *cobra.Command, args []string) error {
			if from.Topic != "" {
				from.DryRun = dryRun
				return f.importTopic(cmd, from)
			}
			in := cmd.InOrStdin()
			if args[0] != "-" {
				file, err := os.Open(args[0])
				if err != nil {
					return ui.UsageError{Err: err}
				}
				defer file.Close()
				if info, err := file.Stat(); err == nil && info.IsDir() {
					return ui.Usagef("%s is a folder; name a file that 'weir dlq export' wrote", args[0])
				}
				in = file
			}
			return f.withClient(cmd, proxy.StoreOnly, func(client *dlq.Client) error {
				result, err := client.Import(cmd.Context(), in, dryRun)
				if err != nil {
					return err
				}
				if result.Added+result.Replaced+result.Unchanged == 0 {
					cmd.PrintErrln("warning: the file holds no records")
				}
				if result.Replayed > 0 {
					cmd.PrintErrf("warning: %s of the file had been replayed already, and will not be sent again\n", ui.CountOf(result.Replayed, "record"))
				}
				if result.Overwritten > 0 {
					cmd.PrintErrf("warning: the file overwrites %s mended after its export; 'weir dlq show' has the earlier versions\n", ui.CountOf(result.Overwritten, "record"))
				}
				if result.Unversioned > 0 {
					cmd.PrintErrf("warning: no earlier version is kept of %s, since that needs 'weir store upgrade'\n", ui.CountOf(result.Unversioned, "record"))
				}
				if f.json {
					return jsonl.Write(cmd.OutOrStdout(), result)
				}
				verb := "Imported"
				if dryRun {
					verb = "Would import"
				}
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: %d added, %d replaced, %d unchanged.\n", verb, result.Added, result.Replaced, result.Unchanged)
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check and count the records, and change nothing")
	cmd.Flags().StringVar(&from.Topic, "from-topic", "", "read this dead-letter `topic` instead of a file")
	cmd.Flags().StringVar(&from.Principal, "principal", "", "read the topic, and later replay its records, under this `name`, where clients act as themselves")
	return cmd
}

package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

type groupResetFlags struct {
	topics     []string
	partitions []int32
	to         string
	by         int64
	dryRun     bool
}

func groupResetCommand(cluster *clusterFlags) *cobra.Command {
	var f groupResetFlags
	cmd := &cobra.Command{
		Use:   "reset GROUP",
		Short: "Move the offsets of a group that has no members",
		Long: "Move the offsets of a group that has no members, and print them before and after.\n" +
			"An offset outside what a partition holds becomes the nearest one inside.",
		Example: `  weir group reset ledger --to earliest --dry-run
  weir group reset ledger --topic payments --to 2026-01-31T09:00:00Z
  weir group reset ledger --topic payments --partition 3 --by 1`,
		Args: cobra.ExactArgs(1),
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error {
			return f.run(ctx, admin, out, args[0])
		}),
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.topics, "topic", nil, "topics to reset (default: all that the group has offsets of)")
	flags.Int32SliceVar(&f.partitions, "partition", nil, "only these partitions of one topic")
	flags.StringVar(&f.to, "to", "", positionForms)
	flags.Int64Var(&f.by, "by", 0, "move by this many offsets; back if negative")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the new offsets without committing them")
	cmd.MarkFlagsMutuallyExclusive("to", "by")
	return cmd
}

func (f *groupResetFlags) run(ctx context.Context, admin *kadm.Client, out io.Writer, group string) error {
	switch {
	case f.to == "" && f.by == 0:
		return ui.Usagef("say where to move the offsets, with --to or --by")
	case len(f.partitions) > 0 && len(f.topics) != 1:
		return ui.Usagef("--partition needs exactly one --topic")
	}
	to, err := parsePosition("--to", cmp.Or(f.to, "earliest"))
	if err != nil {
		return err
	}
	offsets := groupOffsets{admin, group, isShareGroup(ctx, admin, group)}
	committed, _, err := offsets.read(ctx)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return explainGroupError(group, err)
	}
	topics := f.topics
	if len(topics) == 0 {
		topics = slices.Sorted(maps.Keys(committed))
		if len(topics) == 0 {
			return fmt.Errorf("group %q has no offsets: check its name, or give --topic to set its first ones", group)
		}
	}
	var next kadm.Offsets
	for _, topic := range topics {
		if err := f.plan(ctx, admin, to, topic, committed, &next); err != nil {
			return err
		}
	}

	if !f.dryRun {
		if err := offsets.set(ctx, next); err != nil {
			return explainGroupError(group, err)
		}
	}
	table := ui.NewTable(out, "TOPIC", "PARTITION", "FROM", "TO")
	for _, offset := range next.Sorted() {
		var from *int64
		if old, ok := committed.Lookup(offset.Topic, offset.Partition); ok && old.At >= 0 {
			from = &old.At
		}
		table.Row(offset.Topic, offset.Partition, orDash(from), offset.At)
	}
	if err := table.Flush(); err != nil || !f.dryRun {
		return err
	}
	_, err = fmt.Fprintln(out, "Dry run: nothing was committed.")
	return err
}

// plan adds one topic's new offsets to next.
func (f *groupResetFlags) plan(ctx context.Context, admin *kadm.Client, to position, topic string, committed kadm.OffsetResponses, next *kadm.Offsets) error {
	spans, err := to.locate(ctx, admin, topic, false)
	if err == nil {
		spans, err = onlyPartitions(spans, topic, f.partitions)
	}
	if err != nil {
		return err
	}
	for _, partition := range slices.Sorted(maps.Keys(spans)) {
		s := spans[partition]
		if f.by != 0 {
			old, ok := committed.Lookup(topic, partition)
			if !ok || old.At < 0 {
				return fmt.Errorf("the group has no offset in partition %d of topic %q to move from: use --to, or leave it out with --partition", partition, topic)
			}
			s.position = s.clamp(old.At + min(f.by, s.end))
		}
		next.AddOffset(topic, partition, s.position, -1)
	}
	return nil
}

package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

func groupCommand() *cobra.Command {
	var cluster clusterFlags
	cmd := &cobra.Command{Use: "group", Short: "List, describe, configure, reset and delete consumer groups and share groups"}
	cluster.register(cmd)
	cmd.AddCommand(groupListCommand(&cluster), groupDescribeCommand(&cluster), groupConfigCommand(&cluster), groupResetCommand(&cluster), groupDeleteCommand(&cluster))
	return cmd
}

type listedGroup struct {
	Group       string `json:"group"`
	Type        string `json:"type"`
	State       string `json:"state"`
	Coordinator int32  `json:"coordinator"`
}

func groupListCommand(cluster *clusterFlags) *cobra.Command {
	var asJSON bool
	var states []string
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List groups with their protocol and state",
		Example: "  weir group list\n  weir group list --state empty --json",
		Args:    cobra.NoArgs,
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, _ []string) error {
			groups, err := admin.ListGroups(ctx, states...)
			if err != nil {
				return fmt.Errorf("cannot list groups: %w", err)
			}
			listed := []listedGroup{}
			for _, g := range groups.Sorted() {
				listed = append(listed, listedGroup{g.Group, g.GroupType, g.State, g.Coordinator})
			}
			if asJSON {
				return ui.PrintJSON(out, listed)
			}
			table := ui.NewTable(out, "GROUP", "TYPE", "STATE", "COORDINATOR")
			for _, g := range listed {
				table.Row(g.Group, g.Type, g.State, g.Coordinator)
			}
			return table.Flush()
		}),
	}
	cmd.Flags().StringSliceVar(&states, "state", nil, "only groups in these states, such as stable or empty")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func groupConfigCommand(cluster *clusterFlags) *cobra.Command {
	return cluster.configCommand(kmsg.ConfigResourceTypeGroupConfig, &cobra.Command{
		Use: "config GROUP [NAME=VALUE]...", Short: "Show or change a group's settings, also before it exists",
		Example: "  weir group config mailers\n  weir group config mailers share.auto.offset.reset=earliest",
	})
}

func groupDeleteCommand(cluster *clusterFlags) *cobra.Command {
	var topics []string
	cmd := &cobra.Command{
		Use:     "delete GROUP...",
		Short:   "Delete groups that have no members, or only their offsets of some topics",
		Example: "  weir group delete old-ledger\n  weir group delete ledger --topic refunds",
		Args:    cobra.MinimumNArgs(1),
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, groups []string) error {
			var failures []error
			for _, group := range groups {
				var err error
				done := "Deleted group " + group
				if len(topics) > 0 {
					done = fmt.Sprintf("Deleted the offsets of group %s in %s", group, strings.Join(topics, ", "))
					err = deleteGroupOffsets(ctx, admin, group, topics)
				} else if deleted, failure := admin.DeleteGroup(ctx, group); failure != nil || deleted.Err != nil {
					err = cmp.Or(failure, deleted.Err)
				}
				if err != nil {
					failures = append(failures, explainGroupError(group, err))
					continue
				}
				fmt.Fprintln(out, ui.Printable(done))
			}
			return errors.Join(failures...)
		}),
	}
	cmd.Flags().StringSliceVar(&topics, "topic", nil, "keep the group, and delete its offsets of these topics")
	return cmd
}

func deleteGroupOffsets(ctx context.Context, admin *kadm.Client, group string, topics []string) error {
	if isShareGroup(ctx, admin, group) {
		return deleteShareGroupOffsets(ctx, admin, group, topics)
	}
	committed, err := admin.FetchOffsets(ctx, group)
	if err != nil {
		return err
	}
	var doomed kadm.TopicsSet
	for _, topic := range topics {
		if len(committed[topic]) == 0 {
			return fmt.Errorf("it has no offsets of topic %q", topic)
		}
		for partition := range committed[topic] {
			doomed.Add(topic, partition)
		}
	}
	deleted, err := admin.DeleteOffsets(ctx, group, doomed)
	deleted.EachError(func(_ string, _ int32, failure error) { err = failure })
	return err
}

// explainGroupError adds the remedy to the refusals that operators meet.
func explainGroupError(group string, err error) error {
	switch {
	case errors.Is(err, kerr.GroupIDNotFound):
		return fmt.Errorf("there is no group %q; 'weir group list' shows those that exist", group)
	case errors.Is(err, kerr.NonEmptyGroup), errors.Is(err, kerr.UnknownMemberID):
		return fmt.Errorf("group %q has members: stop its consumers first, and wait until 'weir group describe' shows it as Empty", group)
	case errors.Is(err, kerr.GroupSubscribedToTopic):
		return fmt.Errorf("a member of group %q still reads that topic: stop it first", group)
	}
	return fmt.Errorf("group %q: %w", group, err)
}

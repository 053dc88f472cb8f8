package kafkacmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

// describedGroup is a group of any protocol.
type describedGroup struct {
	listedGroup
	Assignor   string           `json:"assignor"`
	Members    []groupMember    `json:"members"`
	Partitions []groupPartition `json:"partitions"`
	// Lag is the sum over the partitions whose lag is known.
	Lag int64 `json:"lag"`
}

type groupMember struct {
	ID         string  `json:"id"`
	InstanceID *string `json:"instance_id,omitempty"`
	ClientID   string  `json:"client_id"`
	Host       string  `json:"host"`
	assigned   kadm.TopicsSet
}

// groupPartition has nulls for an offset that was never committed, and for an end that could not be read.
// In a share group, Committed is the start offset, and Member may list several with commas between.
type groupPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Committed *int64 `json:"committed"`
	End       *int64 `json:"end"`
	Lag       *int64 `json:"lag"`
	Member    string `json:"member,omitempty"`
}

func groupDescribeCommand(cluster *clusterFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "describe GROUP",
		Short:   "Show a group's members, and its offset and lag in each partition",
		Example: "  weir group describe ledger\n  weir group describe ledger --json | jq .lag",
		Args:    cobra.ExactArgs(1),
		RunE: cluster.withAdmin(func(ctx context.Context, admin *kadm.Client, out io.Writer, args []string) error {
			group, err := describeGroup(ctx, admin, args[0])
			if err == nil {
				err = group.addPartitions(ctx, admin)
			}
			switch {
			case err != nil:
				return explainGroupError(args[0], err)
			case asJSON:
				return ui.PrintJSON(out, group)
			}
			return group.print(out)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// describeGroup finds a group's state and members. It fails with GROUP_ID_NOT_FOUND if there is no such group.
func describeGroup(ctx context.Context, admin *kadm.Client, name string) (*describedGroup, error) {
	if isShareGroup(ctx, admin, name) {
		return describeShareGroup(ctx, admin, name)
	}
	classics, err := admin.DescribeGroups(ctx, name)
	classic := classics[name]
	err = cmp.Or(err, classic.Err)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	group := &describedGroup{Members: []groupMember{}, Partitions: []groupPartition{}}
	if err == nil && classic.State != "Dead" {
		group.listedGroup, group.Assignor = listedGroup{name, "classic", classic.State, classic.Coordinator.NodeID}, classic.Protocol
		for _, m := range classic.Members {
			member := groupMember{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost}
			if assignment, ok := m.Assigned.AsConsumer(); ok {
				for _, t := range assignment.Topics {
					member.assigned.Add(t.Topic, t.Partitions...)
				}
			}
			group.Members = append(group.Members, member)
		}
		return group, nil
	}

	consumers, err := admin.DescribeConsumerGroups(ctx, name)
	consumer := consumers[name]
	if err != nil && classic.State == "Dead" && classic.Err == nil {
		return nil, kerr.GroupIDNotFound // a cluster too old for the consumer protocol
	}
	err = cmp.Or(err, consumer.Err)
	if err != nil {
		return nil, err
	}
	group.listedGroup, group.Assignor = listedGroup{name, "consumer", consumer.State, consumer.Coordinator.NodeID}, consumer.AssignorName
	for _, m := range consumer.Members {
		group.Members = append(group.Members, groupMember{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost, m.Assignment})
	}
	return group, nil
}

// addPartitions lists each partition that is assigned or has an offset.
func (g *describedGroup) addPartitions(ctx context.Context, admin *kadm.Client) error {
	committed, shared, err := groupOffsets{admin, g.Group, g.Type == shareGroupType}.read(ctx)
	if err != nil {
		return err
	}
	type place struct {
		topic     string
		partition int32
	}
	all, owners := committed.Partitions(), map[place][]string{}
	for _, m := range g.Members {
		m.assigned.Each(func(topic string, partition int32) {
			all.Add(topic, partition)
			owners[place{topic, partition}] = append(owners[place{topic, partition}], m.ID)
		})
	}
	if len(all) == 0 {
		return nil
	}
	ends, err := admin.ListEndOffsets(ctx, all.Topics()...)
	if err != nil && len(ends) == 0 {
		return err
	}
	for _, topic := range slices.Sorted(maps.Keys(all)) {
		for _, partition := range slices.Sorted(maps.Keys(all[topic])) {
			p := groupPartition{Topic: topic, Partition: partition, Member: strings.Join(owners[place{topic, partition}], ",")}
			if offset, ok := committed.Lookup(topic, partition); ok && offset.At >= 0 {
				p.Committed = &offset.At
			}
			if end, ok := ends.Lookup(topic, partition); ok && end.Err == nil {
				p.End = &end.Offset
			}
			if p.Committed != nil && p.End != nil {
				p.Lag = new(max(*p.End-*p.Committed, 0))
				if offset, ok := shared.Lookup(topic, partition); ok && offset.Lag >= 0 {
					p.Lag = &offset.Lag
				}
				g.Lag += *p.Lag
			}
			g.Partitions = append(g.Partitions, p)
		}
	}
	return nil
}

func (g *describedGroup) print(out io.Writer) error {
	fmt.Fprintln(out, ui.Printable(fmt.Sprintf("Group %s: %s, %s protocol, assignor %s, coordinator %d, lag %d",
		g.Group, g.State, g.Type, cmp.Or(g.Assignor, "none"), g.Coordinator, g.Lag)))
	if len(g.Members) > 0 {
		fmt.Fprintln(out)
		table := ui.NewTable(out, "MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS")
		for _, m := range g.Members {
			count := 0
			m.assigned.Each(func(string, int32) { count++ })
			table.Row(m.ID, orDash(m.InstanceID), m.ClientID, m.Host, count)
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	if len(g.Partitions) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	table := ui.NewTable(out, "TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER")
	for _, p := range g.Partitions {
		table.Row(p.Topic, p.Partition, orDash(p.Committed), orDash(p.End), orDash(p.Lag), cmp.Or(p.Member, "-"))
	}
	return table.Flush()
}

func orDash[T string | int64](value *T) string {
	if value == nil {
		return "-"
	}
	return fmt.Sprint(*value)
}

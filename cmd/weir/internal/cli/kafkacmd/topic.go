package kafkacmd

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

func topicCommand() *cobra.Command {
	var cluster clusterFlags
	cmd := &cobra.Command{Use: "topic", Short: "Create, describe, change and delete topics"}
	cluster.register(cmd)
	cmd.AddCommand(topicListCommand(&cluster), topicDescribeCommand(&cluster), topicCreateCommand(&cluster), topicDeleteCommand(&cluster),
		topicConfigCommand(&cluster), topicPartitionsCommand(&cluster), topicReplicasCommand(&cluster), topicMoveCommand(&cluster), topicTrimCommand(&cluster))
	return cmd
}

func topicListCommand(cluster *clusterFlags) *cobra.Command {
	var asJSON, internal bool
	cmd := &cobra.Command{
		Use: "list", Short: "List topics", Example: "  weir topic list\n  weir topic list --internal --json", Args: cobra.NoArgs,
		RunE: cluster.operate(func(o *operator, _ []string) error {
			topics, err := o.topics()
			if err != nil {
				return err
			}
			topics = slices.DeleteFunc(topics, func(t topicLayout) bool { return t.Internal && !internal })
			if asJSON {
				return ui.PrintJSON(o.out, topics)
			}
			table := ui.NewTable(o.out, "TOPIC", "PARTITIONS", "REPLICAS", "UNHEALTHY")
			for _, t := range topics {
				replicas, unhealthy := 0, 0
				for _, p := range t.Partitions {
					replicas = max(replicas, len(p.Replicas))
					if p.problem() != "" {
						unhealthy++
					}
				}
				table.Row(t.Name, len(t.Partitions), replicas, unhealthy)
			}
			return table.Flush()
		}),
	}
	cmd.Flags().BoolVar(&internal, "internal", false, "include the brokers' own topics")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func topicDescribeCommand(cluster *clusterFlags) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "describe TOPIC", Short: "Show a topic's partitions, and the settings that decide its safety or were changed",
		Example: "  weir topic describe payments", Args: cobra.ExactArgs(1),
		RunE: cluster.operate(func(o *operator, args []string) error {
			partitions, err := o.partitions(args[0], nil)
			if err != nil {
				return err
			}
			settings, err := o.settings(topicSettings(args[0]))
			if err != nil {
				return err
			}
			settings = slices.DeleteFunc(settings, func(s shownSetting) bool {
				return s.Source == defaultSource && s.Name != "min.insync.replicas" && s.Name != "unclean.leader.election.enable"
			})
			if asJSON {
				return ui.PrintJSON(o.out, struct {
					topicLayout
					Settings []shownSetting `json:"settings"`
				}{topicLayout{Name: args[0], Partitions: partitions}, settings})
			}
			if err := o.printPartitions(partitions); err != nil {
				return err
			}
			o.say("")
			return o.printSettings(settings)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (o *operator) printPartitions(partitions []partitionLayout) error {
	table := ui.NewTable(o.out, "PARTITION", "LEADER", "REPLICAS", "IN SYNC", "PROBLEM")
	for _, p := range partitions {
		table.Row(p, idList(idsLacking([]int32{p.Leader}, []int32{-1})), idList(p.Replicas), idList(p.ISR), p.problem())
	}
	return table.Flush()
}

func topicCreateCommand(cluster *clusterFlags) *cobra.Command {
	var topic kmsg.CreateTopicsRequestTopic
	var configs []string
	var ifNotExists bool
	cmd := &cobra.Command{
		Use: "create TOPIC", Short: "Create a topic",
		Example: "  weir topic create payments --partitions 6 --replicas 3 --config min.insync.replicas=2", Args: cobra.ExactArgs(1),
		RunE: cluster.operate(func(o *operator, args []string) error {
			edits, err := parseSettingEdits(configs, nil)
			if err != nil {
				return err
			}
			topic.Topic = args[0]
			for _, edit := range edits {
				topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: edit.Name, Value: edit.Value})
			}
			response, err := send[*kmsg.CreateTopicsResponse](o, &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}})
			if err != nil {
				return err
			}
			for _, t := range response.Topics {
				switch err := responseError(t.ErrorCode, t.ErrorMessage); {
				case ifNotExists && errors.Is(err, kerr.TopicAlreadyExists):
					o.say("Topic %s exists already.", t.Topic)
				case err != nil:
					return err
				case t.NumPartitions < 0: // not told, for want of a permission
					o.say("Created topic %s.", t.Topic)
				default:
					o.say("Created topic %s with %s and replication factor %d.", t.Topic, ui.CountOf(int(t.NumPartitions), "partition"), t.ReplicationFactor)
				}
			}
			return nil
		}),
	}
	cmd.Flags().Int32Var(&topic.NumPartitions, "partitions", -1, "number of partitions; -1 for the cluster's default")
	cmd.Flags().Int16Var(&topic.ReplicationFactor, "replicas", -1, "replication factor; -1 for the cluster's default")
	cmd.Flags().Int16Var(&topic.ReplicationFactor, "replication-factor", -1, "the same as --replicas")
	cmd.Flags().StringArrayVar(&configs, "config", nil, "a setting, as NAME=VALUE; may be repeated")
	cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "succeed if the topic exists already")
	return cmd
}

func topicDeleteCommand(cluster *clusterFlags) *cobra.Command {
	return &cobra.Command{
		Use: "delete TOPIC...", Short: "Delete topics with all their records", Example: "  weir topic delete scratch", Args: cobra.MinimumNArgs(1),
		RunE: cluster.operate(func(o *operator, args []string) error {
			request := &kmsg.DeleteTopicsRequest{TopicNames: args}
			for _, name := range args {
				request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
			}
			response, err := send[*kmsg.DeleteTopicsResponse](o, request)
			if err != nil {
				return err
			}
			for _, t := range response.Topics {
				if refusal := responseError(t.ErrorCode, t.ErrorMessage); refusal != nil {
					err = errors.Join(err, refusal)
				} else if t.Topic != nil {
					o.say("Deleted topic %s.", *t.Topic)
				}
			}
			return err
		}),
	}
}

func topicConfigCommand(cluster *clusterFlags) *cobra.Command {
	return cluster.configCommand(kmsg.ConfigResourceTypeTopic, &cobra.Command{
		Use: "config TOPIC [NAME=VALUE]...", Short: "Show or change a topic's settings",
		Example: "  weir topic config payments\n  weir topic config payments min.insync.replicas=2 --unset retention.ms",
	})
}

func topicTrimCommand(cluster *clusterFlags) *cobra.Command {
	var partition kmsg.DeleteRecordsRequestTopicPartition
	cmd := &cobra.Command{
		Use: "trim TOPIC --partition N --before OFFSET", Short: "Delete a partition's records below an offset",
		Example: "  weir topic trim clicks --partition 0 --before 150000", Args: cobra.ExactArgs(1),
		RunE: cluster.operate(func(o *operator, args []string) error {
			if partition.Offset < 0 {
				return ui.Usagef("--before must be an offset, 0 or more")
			}
			if _, err := o.partitions(args[0], []int32{partition.Partition}); err != nil {
				return err
			}
			response, err := send[*kmsg.DeleteRecordsResponse](o, &kmsg.DeleteRecordsRequest{
				Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: args[0], Partitions: []kmsg.DeleteRecordsRequestTopicPartition{partition}}},
			})
			if err != nil {
				return err
			}
			for _, t := range response.Topics {
				for _, p := range t.Partitions {
					if err := responseError(p.ErrorCode, nil); err != nil {
						return fmt.Errorf("cannot trim %s-%d: %w", t.Topic, p.Partition, err)
					}
					o.say("%s-%d now starts at offset %d.", t.Topic, p.Partition, p.LowWatermark)
				}
			}
			return nil
		}),
	}
	cmd.Flags().Int32Var(&partition.Partition, "partition", 0, "the partition")
	cmd.Flags().Int64Var(&partition.Offset, "before", 0, "the first offset to keep")
	cmd.MarkFlagsOneRequired("partition")
	cmd.MarkFlagsOneRequired("before")
	return cmd
}

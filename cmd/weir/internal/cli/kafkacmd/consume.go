package kafkacmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/schema"
)

type consumeFlags struct {
	clusterFlags
	from, group, keySeparator string
	registry, registryOf      string
	partitions                []int32
	max                       int
	exit, json, uncommitted   bool
}

func consumeCommand() *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print the records of a topic, one a line",
		Long: "Print the records of a topic, one a line, and wait for more until interrupted.\n" +
			"On a terminal control characters are spelled out; into a pipe or file the bytes are unchanged.\n" +
			"With --json, bytes that are not UTF-8 go in key_base64 or value_base64.\n" +
			"Given a schema registry, keys and values that name a schema are printed as JSON.",
		Example: `  weir consume greetings
  weir consume payments --from 15m --exit --json
  weir consume payments --group audit --max 100
  weir consume payments --schema-registry-of proxy.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.from, "from", "earliest", "where to start, unless the group has an offset: "+positionForms)
	flags.StringVar(&f.group, "group", "", "consume as a member of this group, and commit what was printed")
	flags.Int32SliceVar(&f.partitions, "partition", nil, "read only these partitions")
	flags.IntVarP(&f.max, "max", "n", 0, "exit after this many records")
	flags.BoolVarP(&f.exit, "exit", "e", false, "exit at the end that the topic had at the start")
	flags.BoolVar(&f.json, "json", false, "print each record as a JSON object, with its key, headers and offset")
	flags.StringVar(&f.keySeparator, "key-separator", "", "print the key and this text before each value")
	flags.BoolVar(&f.uncommitted, "read-uncommitted", false, "also print the records of open and aborted transactions")
	flags.StringVar(&f.registry, "schema-registry", "", "decode records by the registry at this `URL`")
	flags.StringVar(&f.registryOf, "schema-registry-of", "", "decode them by that of this proxy.yaml `file`, with its credentials")
	cmd.MarkFlagsMutuallyExclusive("schema-registry", "schema-registry-of")
	cmd.MarkFlagsMutuallyExclusive("group", "partition")
	cmd.MarkFlagsMutuallyExclusive("json", "key-separator")
	return cmd
}

func (f *consumeFlags) run(cmd *cobra.Command, topic string) error {
	from, err := parsePosition("--from", f.from)
	if err != nil {
		return err
	}
	if f.max < 0 {
		return ui.Usagef("--max is %d: give a number of records, or 0 for no limit", f.max)
	}
	registry, err := f.openRegistry()
	if err != nil {
		return ui.UsageError{Err: err}
	}
	defer registry.Close()
	spans, err := f.locate(cmd.Context(), from, topic)
	if err != nil {
		return err
	}
	client, err := f.client(f.options(topic, spans)...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()

	err = f.print(cmd, client, registry, topic, spans)
	if f.group != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), f.timeout)
		defer cancel()
		if failure := client.CommitMarkedOffsets(ctx); failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot commit, so group %q will read some of these records again: %w", f.group, failure))
		}
	}
	return err
}

// locate finds where each partition that is asked for starts and ends.
func (f *consumeFlags) locate(ctx context.Context, from position, topic string) (map[int32]span, error) {
	client, err := f.client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	spans, err := from.locate(ctx, kadm.NewClient(client), topic, !f.uncommitted)
	if err != nil {
		return nil, err
	}
	return onlyPartitions(spans, topic, f.partitions)
}

// onlyPartitions keeps the partitions given, or all if none is.
func onlyPartitions(spans map[int32]span, topic string, partitions []int32) (map[int32]span, error) {
	if len(partitions) == 0 {
		return spans, nil
	}
	chosen := map[int32]span{}
	for _, partition := range partitions {
		s, ok := spans[partition]
		if !ok {
			return nil, fmt.Errorf("topic %q has no partition %d: it has 0 to %d", topic, partition, len(spans)-1)
		}
		chosen[partition] = s
	}
	return chosen, nil
}

func (f *consumeFlags) options(topic string, spans map[int32]span) []kgo.Opt {
	// Markers are not printed, but a partition may end with one.
	options := []kgo.Opt{kgo.KeepControlRecords(), kgo.FetchMaxWait(500 * time.Millisecond)}
	if !f.uncommitted {
		options = append(options, kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	}
	starts := map[int32]kgo.Offset{}
	for partition, s := range spans {
		starts[partition] = kgo.NewOffset().At(s.position)
	}
	if f.group == "" {
		return append(options, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: starts}))
	}
	return append(options,
		kgo.ConsumerGroup(f.group), kgo.ConsumeTopics(topic), kgo.AutoCommitMarks(), kgo.BlockRebalanceOnPoll(),
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer()),
		kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			for partition, offset := range offsets[topic] {
				if start, ok := starts[partition]; ok && offset.EpochOffset().Offset < 0 {
					offsets[topic][partition] = start
				}
			}
			return offsets, nil
		}))
}

// print writes records until a limit is reached or the command is interrupted.
func (f *consumeFlags) print(cmd *cobra.Command, client *kgo.Client, registry *schema.Registry, topic string, spans map[int32]span) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	write := f.writer(out, ui.IsTerminal(cmd.OutOrStdout()))
	for printed, idle := 0, true; f.max == 0 || printed < f.max; {
		if f.exit && idle && f.group != "" { // other members may read some partitions
			if err := f.followCommits(cmd.Context(), client, topic, spans); err != nil {
				return err
			}
		}
		if f.exit && allRead(spans) {
			return nil
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), time.Second)
		fetches := client.PollRecords(ctx, max(f.max-printed, 0))
		cancel()
		records, decoder := fetches.Records(), newDecoder(cmd.Context(), registry, f.timeout, cmd.ErrOrStderr())
		for _, record := range records {
			if !record.Attrs.IsControl() {
				key, value := decoder.decode(record)
				write(record, key, value)
				printed++
			}
			s := spans[record.Partition]
			s.position = record.Offset + 1
			spans[record.Partition] = s
		}
		if err := out.Flush(); err != nil {
			return err
		}
		client.MarkCommitRecords(records...)
		client.AllowRebalance()
		if err := checkFetchErrors(cmd.ErrOrStderr(), fetches); err != nil || cmd.Context().Err() != nil {
			return err
		}
		idle = len(records) == 0
	}
	return nil
}

func allRead(spans map[int32]span) bool {
	for _, s := range spans {
		if s.position < s.end {
			return false
		}
	}
	return true
}

// followCommits moves each position to the group's committed offset, if that is where reading will go on.
func (f *consumeFlags) followCommits(ctx context.Context, client *kgo.Client, topic string, spans map[int32]span) error {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	committed, err := kadm.NewClient(client).FetchOffsets(ctx, f.group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("cannot fetch the offsets of group %q: %w", f.group, err)
	}
	marked := client.MarkedOffsets()[topic]
	for partition, s := range spans {
		if offset, ok := committed.Lookup(topic, partition); ok && offset.Err == nil && offset.At >= 0 {
			s.position = s.clamp(max(offset.At, marked[partition].Offset))
			spans[partition] = s
		}
	}
	return nil
}

// checkFetchErrors returns an error that waiting will not cure, and reports the others.
func checkFetchErrors(stderr io.Writer, fetches kgo.Fetches) error {
	for _, failure := range fetches.Errors() {
		var refusal *kerr.Error
		switch err := failure.Err; {
		case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		case errors.As(err, &refusal) && !refusal.Retriable && refusal != kerr.UnknownMemberID && refusal != kerr.IllegalGeneration,
			errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.UnknownTopicOrPartition):
			return fmt.Errorf("cannot consume: %w", err)
		default:
			fmt.Fprintf(stderr, "weir: %s\n", ui.Printable(err.Error()))
		}
	}
	return nil
}

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmq/weir/cmd/weir/internal/cli/adminflag"
	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/dev"
	"github.com/weirmq/weir/internal/httpapi"
)

// faultCommands are the commands under weir dev fault.
type faultCommands struct{ target adminflag.Flags }

func devFaultCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "fault", Short: "Inject faults into the brokers of a running weir dev"}
	f := new(faultCommands)
	f.target.Register(cmd)
	cmd.AddCommand(f.stopBroker(), f.startBroker(), f.moveLeader(), f.delay(), f.throttle(), f.loseResponses(), f.refuse(), f.list(), f.clear())
	return cmd
}

// explainDevError words the refusals of the paths that only weir dev has.
func explainDevError(err error) error {
	switch refusal, refused := errors.AsType[*httpapi.Error](err); {
	case refused && refusal.Status == http.StatusNotFound:
		return errors.New("that sidecar has no brokers of its own: point --admin at a running 'weir dev'")
	case refused && refusal.Status == http.StatusBadRequest:
		return ui.UsageError{Err: err}
	}
	return err
}

func postToDev[In, Out any](ctx context.Context, target *adminflag.Flags, path string, in In, out *Out) error {
	client, err := target.Client()
	if err != nil {
		return err
	}
	defer client.Close()
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	return explainDevError(client.Post(ctx, path, nil, bytes.NewReader(body), out))
}

// changeFaults makes a change, and prints what is in force after it.
func changeFaults[In any](cmd *cobra.Command, target *adminflag.Flags, path string, in In) error {
	var faults dev.Faults
	if err := postToDev(cmd.Context(), target, path, in, &faults); err != nil {
		return err
	}
	printFaults(cmd.OutOrStdout(), faults)
	return nil
}

func printFaults(w io.Writer, faults dev.Faults) {
	if len(faults.Stopped)+len(faults.Injected) == 0 {
		fmt.Fprintln(w, "No fault is in force.")
	}
	for _, id := range faults.Stopped {
		fmt.Fprintf(w, "Broker %d is stopped.\n", id)
	}
	for _, fault := range faults.Injected {
		fmt.Fprintf(w, "In force: %s.\n", ui.Printable(fault.String()))
	}
}

func (f *faultCommands) onBroker(cmd *cobra.Command, path, id string) error {
	number, err := strconv.ParseInt(id, 10, 32)
	if err != nil {
		return ui.Usagef("%q is not a broker's ID, such as 1", id)
	}
	return changeFaults(cmd, &f.target, path, dev.Target{Broker: int32(number)})
}

func (f *faultCommands) stopBroker() *cobra.Command {
	var kill bool
	cmd := &cobra.Command{
		Use:     "stop-broker ID",
		Short:   "Stop a broker, which first hands its partitions over",
		Example: "  weir dev fault stop-broker 2\n  weir dev fault stop-broker 2 --kill",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if kill {
				return f.onBroker(cmd, dev.KillBrokerPath, args[0])
			}
			return f.onBroker(cmd, dev.StopBrokerPath, args[0])
		},
	}
	cmd.Flags().BoolVar(&kill, "kill", false, "hand nothing over, so its partitions have no leader until the controller misses it")
	return cmd
}

func (f *faultCommands) startBroker() *cobra.Command {
	return &cobra.Command{
		Use:     "start-broker ID",
		Short:   "Start a stopped broker",
		Example: "  weir dev fault start-broker 2",
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return f.onBroker(cmd, dev.StartBrokerPath, args[0]) },
	}
}

func (f *faultCommands) moveLeader() *cobra.Command {
	var move dev.Target
	cmd := &cobra.Command{
		Use:     "move-leader TOPIC",
		Short:   "Give a partition another leader",
		Example: "  weir dev fault move-leader payments\n  weir dev fault move-leader payments --partition 2 --to 3",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			move.Topic = args[0]
			if err := postToDev(cmd.Context(), &f.target, dev.MoveLeaderPath, move, &move); err != nil {
				return err
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Broker %d leads %s-%d.\n", move.Broker, ui.Printable(move.Topic), move.Partition)
			return err
		},
	}
	cmd.Flags().Int32Var(&move.Partition, "partition", 0, "the partition")
	cmd.Flags().Int32Var(&move.Broker, "to", 0, "the new leader's `ID` (default: any other replica)")
	return cmd
}

// injecting completes a command that injects a fault, which describe fills in from the arguments.
func (f *faultCommands) injecting(cmd *cobra.Command, describe func(fault *dev.Fault, args []string) error) *cobra.Command {
	var fault dev.Fault
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := describe(&fault, args); err != nil {
			return err
		}
		return changeFaults(cmd, &f.target, dev.FaultsPath, fault)
	}
	flags := cmd.Flags()
	flags.StringVar(&fault.Topic, "topic", "", "only for this topic")
	flags.Int32Var(&fault.Broker, "broker", 0, "only at the broker with this `ID`")
	flags.IntVar(&fault.Count, "count", 0, "only for so many requests (default: until cleared)")
	flags.BoolVar(&fault.Fetch, "fetch", false, "for consumers' Fetch requests, and not for writes")
	return cmd
}

func parsePause(text string) (time.Duration, error) {
	pause, err := time.ParseDuration(text)
	if err != nil || pause <= 0 {
		return 0, ui.Usagef("%q is not a duration above zero, such as 200ms; 'weir dev fault clear' ends a fault", text)
	}
	return pause, nil
}

func (f *faultCommands) delay() *cobra.Command {
	return f.injecting(&cobra.Command{
		Use:     "delay DURATION",
		Short:   "Make the brokers' responses late: all of them, unless --topic or --fetch is given",
		Example: "  weir dev fault delay 200ms\n  weir dev fault delay 5s --topic payments --count 1",
		Args:    cobra.ExactArgs(1),
	}, func(fault *dev.Fault, args []string) (err error) {
		fault.Delay, err = parsePause(args[0])
		return err
	})
}

func (f *faultCommands) throttle() *cobra.Command {
	return f.injecting(&cobra.Command{
		Use:     "throttle DURATION",
		Short:   "Respond to writes with a throttle time, and then read nothing from that connection for so long",
		Example: "  weir dev fault throttle 500ms",
		Args:    cobra.ExactArgs(1),
	}, func(fault *dev.Fault, args []string) (err error) {
		fault.Throttle, err = parsePause(args[0])
		return err
	})
}

func (f *faultCommands) loseResponses() *cobra.Command {
	return f.injecting(&cobra.Command{
		Use:     "lose-responses",
		Short:   "Carry writes out, and close the connection in place of the response",
		Example: "  weir dev fault lose-responses --topic payments --count 3",
		Args:    cobra.NoArgs,
	}, func(fault *dev.Fault, _ []string) error {
		fault.LoseResponse = true
		return nil
	})
}

func (f *faultCommands) refuse() *cobra.Command {
	var afterWrite bool
	cmd := f.injecting(&cobra.Command{
		Use:   "error NAME",
		Short: "Respond to writes with one of Kafka's errors, given by its name or number",
		Example: "  weir dev fault error NOT_ENOUGH_REPLICAS --topic payments\n" +
			"  weir dev fault error REQUEST_TIMED_OUT --topic payments --after-write --count 1",
		Args: cobra.ExactArgs(1),
	}, func(fault *dev.Fault, args []string) error {
		fault.Error, fault.AfterWrite = args[0], afterWrite
		return nil
	})
	cmd.Flags().BoolVar(&afterWrite, "after-write", false, "write the records all the same")
	return cmd
}

func (f *faultCommands) list() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "Show the faults in force",
		Example: "  weir dev fault list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var faults dev.Faults
			if err := getFromSidecar(cmd.Context(), &f.target, dev.FaultsPath, nil, &faults); err != nil {
				return explainDevError(err)
			}
			if asJSON {
				return ui.PrintJSON(cmd.OutOrStdout(), faults)
			}
			printFaults(cmd.OutOrStdout(), faults)
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (f *faultCommands) clear() *cobra.Command {
	return &cobra.Command{
		Use:     "clear",
		Short:   "Remove every fault, end an outage, and start the stopped brokers",
		Example: "  weir dev fault clear",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return changeFaults(cmd, &f.target, dev.ClearPath, struct{}{})
		},
	}
}

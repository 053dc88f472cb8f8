package kafkacmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

func clusterCommand() *cobra.Command {
	var cluster clusterFlags
	cmd := &cobra.Command{Use: "cluster", Short: "See a cluster's health, and change its brokers, voters and settings"}
	cluster.register(cmd)
	cmd.AddCommand(clusterStatusCommand(&cluster), clusterConfigCommand(&cluster), clusterElectCommand(&cluster), clusterMovesCommand(&cluster),
		clusterRebalanceCommand(&cluster), clusterEmptyCommand(&cluster), clusterRetireCommand(&cluster), clusterVoterCommand(&cluster),
		clusterUserCommand(&cluster), clusterACLCommand(&cluster), clusterUpgradeCommand(&cluster), clusterRecoverCommand())
	return cmd
}

type clusterStatus struct {
	ID string `json:"cluster_id"`
	// Format is 0 if no broker reports it.
	Format int16 `json:"format,omitempty"`
	// Controller is -1 while there is none.
	Controller int32             `json:"controller"`
	Voters     []int32           `json:"voters"`
	Brokers    []brokerLayout    `json:"brokers"`
	Topics     int               `json:"topics"`
	Partitions int               `json:"partitions"`
	Unhealthy  []partitionLayout `json:"unhealthy_partitions"`
	// Awaited are the brokers for which partitions without a leader wait.
	Awaited []int32 `json:"awaited_brokers,omitempty"`
}

func (o *operator) status() (s clusterStatus, err error) {
	s.ID, s.Brokers, err = o.brokers()
	if err != nil {
		return s, err
	}
	s.Controller, s.Voters, err = o.quorum()
	if err != nil {
		return s, err
	}
	topics, err := o.topics()
	s.Topics, s.Unhealthy = len(topics), []partitionLayout{}
	leaders, replicas := map[int32]int{}, map[int32]int{}
	for _, t := range topics {
		for _, p := range t.Partitions {
			s.Partitions++
			leaders[p.Leader]++
			for _, id := range p.Replicas {
				replicas[id]++
			}
			if p.problem() != "" {
				s.Unhealthy = append(s.Unhealthy, p)
				s.Awaited = append(s.Awaited, idsLacking(p.awaited(), s.Awaited)...)
			}
		}
	}
	slices.Sort(s.Awaited)
	for i := range s.Brokers {
		b := &s.Brokers[i]
		b.Voter, b.Leaders, b.Replicas = slices.Contains(s.Voters, b.ID), leaders[b.ID], replicas[b.ID]
	}
	return s, err
}

// trouble is "" for a healthy cluster.
func (s clusterStatus) trouble() string {
	if s.Controller < 0 {
		return "There is no controller."
	}
	if i := slices.IndexFunc(s.Brokers, func(b brokerLayout) bool { return b.Fenced }); i >= 0 {
		return fmt.Sprintf("Broker %d is down.", s.Brokers[i].ID)
	}
	if len(s.Unhealthy) > 0 {
		return fmt.Sprintf("Short of replicas or without a leader: %s.", ui.CountOf(len(s.Unhealthy), "partition"))
	}
	return ""
}

func clusterStatusCommand(cluster *clusterFlags) *cobra.Command {
	var asJSON, wait bool
	cmd := &cobra.Command{
		Use: "status", Short: "Show the controller, the brokers and their versions, and every partition that is short of replicas or has no leader",
		Example: "  weir cluster status\n  weir cluster status --wait   # between the restarts of two brokers", Args: cobra.NoArgs,
		RunE: cluster.operate(func(o *operator, _ []string) error {
			s, err := o.status()
			if wait && (err != nil || s.trouble() != "") {
				err = o.poll(func() (_ string, err error) {
					s, err = o.status()
					return s.trouble(), err
				})
			}
			if err != nil {
				return err
			}
			s.Format = o.addReleases(s.Brokers)
			if asJSON {
				return ui.PrintJSON(o.out, s)
			}
			return o.printStatus(s)
		}),
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until every broker is up and every replica is in sync")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func (o *operator) printStatus(s clusterStatus) error {
	o.say("Cluster %s: %s, %s", s.ID, ui.CountOf(s.Topics, "topic"), ui.CountOf(s.Partitions, "partition"))
	if s.Controller >= 0 {
		o.say("Controller: broker %d (voters %s)", s.Controller, idList(s.Voters))
	} else {
		o.say("Controller: none. A majority of the voters %s must run; what follows is as of when it was lost.", idList(s.Voters))
	}
	if s.Format > 0 {
		o.say("Format: %s", s.describeFormat())
	}
	o.say("")
	table := ui.NewTable(o.out, "BROKER", "ADDRESS", "RACK", "STATE", "ROLE", "LEADERS", "REPLICAS", "VERSION")
	for _, b := range s.Brokers {
		state, role := "up", "-"
		if b.Fenced {
			state = "down"
		}
		if b.ID == s.Controller {
			role = "controller"
		} else if b.Voter {
			role = "voter"
		}
		table.Row(b.ID, b.Address, cmp.Or(b.Rack, "-"), state, role, b.Leaders, b.Replicas, cmp.Or(b.Version, "-"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if len(s.Unhealthy) > 0 {
		o.say("")
		err := o.printPartitions(s.Unhealthy)
		o.printWayOut(s.Unhealthy)
		return err
	}
	if s.Controller >= 0 {
		o.say("")
		o.say("Every partition has a leader, and all its replicas in sync.")
	}
	return nil
}

func clusterConfigCommand(cluster *clusterFlags) *cobra.Command {
	var broker int32
	var unset []string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "config [NAME=VALUE]...", Short: "Show or change the settings of all brokers, or of one",
		Long: "Show or change the settings of all brokers, or of one. Without --broker it shows only what was changed for all.",
		Example: "  weir cluster config --broker 1\n  weir cluster config min.insync.replicas=2\n" +
			"  weir cluster config --unset unclean.leader.election.enable",
		RunE: cluster.operate(func(o *operator, args []string) error {
			edits, err := parseSettingEdits(args, unset)
			if err != nil {
				return err
			}
			return o.configure(brokerSettings(broker, edits...), asJSON)
		}),
	}
	cmd.Flags().Int32Var(&broker, "broker", -1, "one broker's ID; -1 for all")
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "settings to return to their defaults")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the settings as JSON")
	return cmd
}

func clusterElectCommand(cluster *clusterFlags) *cobra.Command {
	var topic string
	var chosen []int32
	var unclean, all bool
	cmd := &cobra.Command{
		Use: "elect", Short: "Return leadership to the preferred replicas, or force a leader on a partition that has none",
		Example: "  weir cluster elect\n  weir cluster elect --unclean --topic clicks --partition 3", Args: cobra.NoArgs,
		RunE: cluster.operate(func(o *operator, _ []string) error {
			request := kmsg.NewPtrElectLeadersRequest()
			switch {
			case all && topic != "":
				return ui.Usagef("give either --all or --topic")
			case topic == "" && len(chosen) > 0:
				return ui.Usagef("--partition needs --topic")
			case topic == "" && unclean && !all:
				return ui.Usagef("--unclean needs --topic or --all")
			}
			if unclean {
				request.ElectionType = 1
			}
			if topic != "" {
				partitions, err := o.partitions(topic, chosen)
				if err != nil {
					return err
				}
				request.Topics = []kmsg.ElectLeadersRequestTopic{{Topic: topic}}
				for _, p := range partitions {
					request.Topics[0].Partitions = append(request.Topics[0].Partitions, p.Partition)
				}
			}
			return o.elect(request)
		}),
	}
	cmd.Flags().StringVar(&topic, "topic", "", "only this topic (default: all)")
	cmd.Flags().Int32SliceVar(&chosen, "partition", nil, "only these partitions of it")
	cmd.Flags().BoolVar(&all, "all", false, "with --unclean, every partition that has no leader")
	cmd.Flags().BoolVar(&unclean, "unclean", false, "elect the longest live log, giving up whatever acknowledged records it lacks")
	return cmd
}

func (o *operator) elect(request *kmsg.ElectLeadersRequest) error {
	response, err := send[*kmsg.ElectLeadersResponse](o, request)
	if err != nil {
		return err
	}
	if err := responseError(response.ErrorCode, nil); err != nil {
		return err
	}
	var refusals []error
	elected := 0
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if refusal := responseError(p.ErrorCode, p.ErrorMessage); refusal == nil {
				elected++
			} else if !errors.Is(refusal, kerr.ElectionNotNeeded) {
				refusals = append(refusals, refusal)
			}
		}
	}
	o.say("Elected %s.", ui.CountOf(elected, "leader"))
	if len(refusals) > 1 {
		return fmt.Errorf("%w; %d elections failed in all", refusals[0], len(refusals))
	}
	return errors.Join(refusals...)
}

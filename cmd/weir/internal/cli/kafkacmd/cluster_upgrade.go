package kafkacmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
	"github.com/weirmq/weir/internal/kafka/release"
)

// releaseTimeout keeps a frozen broker, which is not fenced yet, from holding up the status.
const releaseTimeout = 2 * time.Second

// addReleases asks each running broker for its release, and returns the cluster's format; 0 if none tells of any.
// One that is down has the release that the others last heard of.
func (o *operator) addReleases(brokers []brokerLayout) (format int16) {
	ctx, cancel := context.WithTimeout(o.ctx, min(o.timeout, releaseTimeout))
	defer cancel()
	responses := make([]*kmsg.DescribeClusterResponse, len(brokers))
	var asking sync.WaitGroup
	for i, b := range brokers {
		if b.Fenced {
			continue
		}
		asking.Go(func() {
			request := kmsg.NewPtrDescribeClusterRequest()
			release.Ask(request)
			responses[i], _ = request.RequestWith(ctx, o.client.Broker(int(b.ID))) // without a response it counts as down
		})
	}
	asking.Wait()
	heard, own := map[int32]release.Broker{}, map[int32]release.Broker{}
	for i, response := range responses {
		if response == nil {
			continue
		}
		report, ok := release.From(response)
		own[brokers[i].ID] = release.Broker{Release: "first", Format: 1}
		if ok {
			own[brokers[i].ID] = report.Brokers[brokers[i].ID]
			format = max(format, report.Format)
			maps.Copy(heard, report.Brokers)
		}
	}
	if format == 0 {
		return 0
	}
	maps.Copy(heard, own)
	for i, b := range brokers {
		brokers[i].Version, brokers[i].Format = heard[b.ID].Release, heard[b.ID].Format
	}
	return format
}

// newestFormat returns the newest format that any of the brokers knows, and those that are down or do not know it.
func newestFormat(brokers []brokerLayout) (format int16, behind []int32) {
	for _, b := range brokers {
		format = max(format, b.Format)
	}
	for _, b := range brokers {
		if b.Format < format || b.Fenced {
			behind = append(behind, b.ID)
		}
	}
	return format, behind
}

func (s clusterStatus) describeFormat() string {
	switch newest, behind := newestFormat(s.Brokers); {
	case newest <= s.Format:
		return fmt.Sprint(s.Format)
	case len(behind) > 0:
		return fmt.Sprintf("%d. Format %d needs broker %s to run a release that knows it, and then 'weir cluster upgrade'.", s.Format, newest, idList(behind))
	default:
		return fmt.Sprintf("%d. Every broker knows format %d: 'weir cluster upgrade' begins to use it.", s.Format, newest)
	}
}

func clusterUpgradeCommand(cluster *clusterFlags) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use: "upgrade --yes", Short: "Raise the cluster's format, once every broker runs the new release",
		Long: "Raise the cluster's format to the newest that its brokers know, which turns on what needs that format.\n" +
			"Every broker must be running and know it. Afterwards no broker can go back to an earlier release.",
		Example: "  weir cluster upgrade --yes", Args: cobra.NoArgs,
		RunE: cluster.operate(func(o *operator, _ []string) error {
			if !yes {
				return ui.Usagef("afterwards no broker can go back to an earlier release: add --yes")
			}
			return o.upgrade()
		}),
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that no broker will go back to an earlier release")
	return cmd
}

func (o *operator) upgrade() error {
	_, brokers, err := o.brokers()
	if err != nil {
		return err
	}
	format := o.addReleases(brokers)
	newest, behind := newestFormat(brokers)
	switch {
	case format == 0:
		return errors.New("no broker reports a format: they run Weir's first release or Apache Kafka, or you may not describe the cluster")
	case format >= newest:
		o.say("The cluster has format %d already.", format)
		return nil
	case len(behind) > 0:
		return fmt.Errorf("broker %s must first run a release that knows format %d, or be retired: see 'weir cluster status'", idList(behind), newest)
	}
	request := kmsg.NewPtrUpdateFeaturesRequest()
	request.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: release.Feature, MaxVersionLevel: newest, UpgradeType: 1}}
	response, err := send[*kmsg.UpdateFeaturesResponse](o, request)
	if err != nil {
		return err
	}
	if err := responseError(response.ErrorCode, response.ErrorMessage); err != nil {
		return err
	}
	o.say("The cluster has format %d.", newest)
	return nil
}

package kafkacmd

import (
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func groupConfigCommand(cluster *clusterFlags) *cobra.Command {
	var unset []string
	var asJSON bool
	cmd := &cobra.Command{
		Use: "config GROUP [NAME=VALUE]...", Short: "Show or change a group's settings, also before it exists",
		Example: "  weir group config mailers\n  weir group config mailers share.auto.offset.reset=earliest", Args: cobra.MinimumNArgs(1),
		RunE: cluster.operate(func(o *operator, args []string) error {
			edits, err := parseSettingEdits(args[1:], unset)
			if err != nil {
				return err
			}
			return o.configure(settingsChange{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: args[0], Configs: edits}, asJSON)
		}),
	}
	cmd.Flags().StringSliceVar(&unset, "unset", nil, "settings to return to their defaults")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the settings as JSON")
	return cmd
}

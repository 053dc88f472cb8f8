package kafkacmd

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/cmd/weir/internal/cli/ui"
)

// The settings of topics, groups and brokers, for `weir topic config`, `weir group config` and `weir cluster config`.

type (
	settingsChange = kmsg.IncrementalAlterConfigsRequestResource
	settingEdit    = kmsg.IncrementalAlterConfigsRequestResourceConfig
)

func topicSettings(name string, edits ...settingEdit) settingsChange {
	return settingsChange{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, Configs: edits}
}

// brokerSettings is about all brokers if id is negative.
func brokerSettings(id int32, edits ...settingEdit) settingsChange {
	change := settingsChange{ResourceType: kmsg.ConfigResourceTypeBroker, Configs: edits}
	if id >= 0 {
		change.ResourceName = strconv.Itoa(int(id))
	}
	return change
}

func setSetting(name, value string) settingEdit {
	return settingEdit{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
}

func unsetSetting(name string) settingEdit {
	return settingEdit{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete}
}

func parseSettingEdits(assignments, unset []string) ([]settingEdit, error) {
	var edits []settingEdit
	for _, item := range assignments {
		name, value, found := strings.Cut(item, "=")
		if !found {
			return nil, ui.Usagef("%q is no setting: write NAME=VALUE, such as min.insync.replicas=2", item)
		}
		edits = append(edits, setSetting(strings.TrimSpace(name), value))
	}
	for _, name := range unset {
		edits = append(edits, unsetSetting(name))
	}
	return edits, nil
}

func (o *operator) changeSettings(changes ...settingsChange) error {
	via, err := o.controller()
	if err != nil {
		return err
	}
	response, err := sendVia[*kmsg.IncrementalAlterConfigsResponse](o, via, &kmsg.IncrementalAlterConfigsRequest{Resources: changes})
	if err != nil {
		return err
	}
	for _, r := range response.Resources {
		err = errors.Join(err, responseError(r.ErrorCode, r.ErrorMessage))
	}
	return err
}

type shownSetting struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source"`
}

var settingSources = map[kmsg.ConfigSource]string{
	kmsg.ConfigSourceDynamicTopicConfig:         "topic",
	kmsg.ConfigSourceGroupConfig:                "group",
	kmsg.ConfigSourceDynamicBrokerConfig:        "broker",
	kmsg.ConfigSourceDynamicDefaultBrokerConfig: "cluster",
	kmsg.ConfigSourceStaticBrokerConfig:         "start",
}

const defaultSource = "default"

func (o *operator) settings(of settingsChange) ([]shownSetting, error) {
	response, err := send[*kmsg.DescribeConfigsResponse](o, &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: of.ResourceType, ResourceName: of.ResourceName}},
	})
	if err != nil {
		return nil, err
	}
	shown := []shownSetting{}
	for _, r := range response.Resources {
		if err := responseError(r.ErrorCode, r.ErrorMessage); err != nil {
			return nil, err
		}
		for _, c := range r.Configs {
			shown = append(shown, shownSetting{c.Name, *cmp.Or(c.Value, new("")), cmp.Or(settingSources[c.Source], defaultSource)})
		}
	}
	slices.SortFunc(shown, func(a, b shownSetting) int { return cmp.Compare(a.Name, b.Name) })
	return shown, nil
}

// configCommand completes the command for a kind of resource whose name is the first argument.
func (f *clusterFlags) configCommand(kind kmsg.ConfigResourceType, cmd *cobra.Command) *cobra.Command {
	unset := cmd.Flags().StringSlice("unset", nil, "settings to return to their defaults")
	asJSON := cmd.Flags().Bool("json", false, "print the settings as JSON")
	cmd.Args = cobra.MinimumNArgs(1)
	cmd.RunE = f.operate(func(o *operator, args []string) error {
		edits, err := parseSettingEdits(args[1:], *unset)
		if err != nil {
			return err
		}
		return o.configure(settingsChange{ResourceType: kind, ResourceName: args[0], Configs: edits}, *asJSON)
	})
	return cmd
}

// configure makes the change if it has edits, and otherwise shows its resource's settings.
func (o *operator) configure(change settingsChange, asJSON bool) error {
	if len(change.Configs) == 0 {
		shown, err := o.settings(change)
		if err != nil {
			return err
		}
		if asJSON {
			return ui.PrintJSON(o.out, shown)
		}
		return o.printSettings(shown)
	}
	if err := o.checkUnset(change); err != nil {
		return err
	}
	if err := o.changeSettings(change); err != nil {
		return err
	}
	for _, edit := range change.Configs {
		if edit.Value == nil {
			o.say("Unset %s.", edit.Name)
		} else {
			o.say("Set %s=%s.", edit.Name, *edit.Value)
		}
	}
	return nil
}

// checkUnset catches a misspelt name, whose deletion a broker would accept.
func (o *operator) checkUnset(change settingsChange) error {
	if !slices.ContainsFunc(change.Configs, func(e settingEdit) bool { return e.Value == nil }) {
		return nil
	}
	subject := change
	if change.ResourceType == kmsg.ConfigResourceTypeBroker { // any running broker knows every name
		_, brokers, err := o.brokers()
		brokers = slices.DeleteFunc(brokers, func(b brokerLayout) bool { return b.Fenced })
		if err != nil || len(brokers) == 0 {
			return err
		}
		subject = brokerSettings(brokers[0].ID)
	}
	known, err := o.settings(subject)
	for _, edit := range change.Configs {
		if err == nil && edit.Value == nil && !slices.ContainsFunc(known, func(s shownSetting) bool { return s.Name == edit.Name }) {
			return ui.Usagef("--unset names %q, which is not a setting", edit.Name)
		}
	}
	return err
}

func (o *operator) printSettings(shown []shownSetting) error {
	table := ui.NewTable(o.out, "SETTING", "VALUE", "SET BY")
	for _, s := range shown {
		table.Row(s.Name, s.Value, s.Source)
	}
	return table.Flush()
}

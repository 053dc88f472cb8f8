package decide

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
)

// ConfigChange changes the settings of one topic, of one group, of one broker or of all brokers.
// Its edits take effect together or not at all.
type ConfigChange struct {
	Topic *string `json:"topic,omitempty"`
	Group *string `json:"group,omitempty"`
	// Broker is nil, like Topic and Group, for all brokers.
	Broker *int32 `json:"broker,omitempty"`
	// Replace drops every setting that Edits do not name.
	Replace bool         `json:"replace,omitempty"`
	Edits   []ConfigEdit `json:"edits"`
}

// ConfigEdit changes one setting.
type ConfigEdit struct {
	Key   string                        `json:"key"`
	Op    kmsg.IncrementalAlterConfigOp `json:"op"`
	Value string                        `json:"value"`
}

// setAll returns the edits that set the given values.
func setAll(values meta.Values) []ConfigEdit {
	var edits []ConfigEdit
	for _, key := range slices.Sorted(maps.Keys(values)) {
		edits = append(edits, ConfigEdit{Key: key, Op: kmsg.IncrementalAlterConfigOpSet, Value: values[key]})
	}
	return edits
}

func (d *Draft) configure(change ConfigChange) *meta.Error {
	if change.Topic != nil {
		return d.configureTopic(*change.Topic, change)
	}
	if change.Group != nil {
		return d.configureGroup(*change.Group, change)
	}
	settings := d.settings()
	current := settings.Cluster
	if change.Broker != nil {
		current = settings.Brokers[*change.Broker]
		if d.img.Brokers[*change.Broker] == nil {
			return notRegistered(*change.Broker)
		}
	}
	if change.Replace {
		current = nil
	}
	values, err := applyEdits(current, change.Edits, func(key string) (*meta.Setting, []meta.Layer, error) {
		switch s := meta.BrokerSettings.Find(key); {
		case s == nil:
			return nil, nil, meta.UnknownBrokerSetting(key)
		case s.Scope == meta.AtStart:
			return nil, nil, meta.Errorf(kerr.InvalidRequest, "%s cannot be changed while running: restart the broker with --set %s=VALUE", key, key)
		case s.Scope == meta.ClusterWide && change.Broker != nil:
			return nil, nil, meta.Errorf(kerr.InvalidRequest, "%s has one value for the whole cluster: set it on the default broker resource", key)
		case s.OneBrokerOnly() && change.Broker == nil:
			return nil, nil, meta.Errorf(kerr.InvalidRequest, "%s must be set on one broker", key)
		default:
			return s, d.img.BrokerLayers(s), d.img.Require(s.Format(), key).Err()
		}
	})
	switch {
	case errors.Is(err, kerr.InvalidRequest):
		return meta.AsError(err)
	case err != nil:
		return meta.Errorf(kerr.InvalidConfig, "%v", err)
	case change.Broker != nil:
		d.putBrokerSettings(*change.Broker, values)
	case !maps.Equal(values, settings.Cluster):
		settings.Cluster = values
		d.delta.Settings = &settings
	}
	return nil
}

// settings returns a shallow copy of the broker settings as drafted so far.
func (d *Draft) settings() meta.Settings {
	if d.delta.Settings != nil {
		return *d.delta.Settings
	}
	return d.img.Settings
}

func (d *Draft) putBrokerSettings(id int32, values meta.Values) {
	settings := d.settings()
	if maps.Equal(values, settings.Brokers[id]) {
		return
	}
	brokers := map[int32]meta.Values{}
	maps.Copy(brokers, settings.Brokers)
	brokers[id] = values
	if len(values) == 0 {
		delete(brokers, id)
	}
	settings.Brokers = brokers
	d.delta.Settings = &settings
}

func (d *Draft) configureTopic(name string, change ConfigChange) *meta.Error {
	t := d.img.Topics[name]
	if t == nil {
		return unknownTopic(name)
	}
	current := t.Overrides
	if change.Replace {
		current = nil
	}
	overrides, refusal := d.topicOverrides(current, change.Edits)
	if refusal != nil || maps.Equal(overrides, t.Overrides) {
		return refusal
	}
	if meta.IsInternal(name) && d.img.ResolveTopic(overrides).CleanupPolicy != t.Config.CleanupPolicy {
		return meta.Errorf(kerr.InvalidConfig, "cleanup.policy of %s cannot change: the coordinators would lose state", name)
	}
	d.topicDelta(t).Overrides = overrides
	return nil
}

func (d *Draft) topicOverrides(current meta.Values, edits []ConfigEdit) (meta.Values, *meta.Error) {
	overrides, err := applyEdits(current, edits, func(key string) (*meta.Setting, []meta.Layer, error) {
		s := meta.TopicSettings.Find(key)
		if s == nil {
			return nil, nil, fmt.Errorf("unknown topic config name %.100q: docs/look-up/broker-settings.md lists those that Weir obeys", key)
		}
		return s, d.img.TopicLayers(s, nil), d.img.Require(s.Format(), key).Err()
	})
	if err != nil {
		return nil, meta.Errorf(kerr.InvalidConfig, "%v", err)
	}
	if config := d.img.ResolveTopic(overrides); config.MinCompactionLag > config.MaxCompactionLag {
		return nil, meta.Errorf(kerr.InvalidConfig, "min.compaction.lag.ms must not be more than max.compaction.lag.ms")
	}
	return overrides, nil
}

// applyEdits returns current after the edits. find gives a key's setting and its defaults.
func applyEdits(current meta.Values, edits []ConfigEdit, find func(key string) (*meta.Setting, []meta.Layer, error)) (meta.Values, error) {
	values := meta.Values{}
	maps.Copy(values, current)
	for _, edit := range edits {
		// Deleting what is not set leaves nothing to ignore, and Kafka's tools do it blindly.
		if edit.Op == kmsg.IncrementalAlterConfigOpDelete {
			delete(values, edit.Key)
			continue
		}
		s, defaults, err := find(edit.Key)
		if err != nil {
			return nil, err
		}
		text := edit.Value
		if edit.Op != kmsg.IncrementalAlterConfigOpSet {
			if s.Type() != kmsg.ConfigTypeList {
				return nil, fmt.Errorf("%s is not a list, so nothing can be appended to it or subtracted from it", s.Key)
			}
			old, ok := values[s.Key]
			if !ok && len(defaults) > 0 {
				old = defaults[0].Value
			}
			text = editList(old, edit)
		}
		values[s.Key], err = s.Check(text)
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

func editList(old string, edit ConfigEdit) string {
	items, given := meta.SplitList(old), meta.SplitList(edit.Value)
	skip := map[string]bool{}
	if edit.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = append(items, given...)
	} else {
		for _, item := range given {
			skip[item] = true
		}
	}
	return strings.Join(slices.DeleteFunc(items, func(item string) bool {
		seen := skip[item]
		skip[item] = true
		return seen
	}), ",")
}

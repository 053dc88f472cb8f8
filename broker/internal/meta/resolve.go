package meta

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Settings are the broker settings that the controller keeps.
type Settings struct {
	// Brokers and Cluster were changed while running, for one broker or for all.
	Brokers map[int32]Values `json:"brokers,omitempty"`
	Cluster Values           `json:"cluster,omitempty"`
	// Controller holds the cluster-wide settings that the active controller was started
	// with. They stand in for each broker's own, because elections are safe only while
	// leaders and controller agree on the minimum ISR.
	Controller Values `json:"controller,omitempty"`
}

// Layer is one place where a setting has a value.
type Layer struct {
	Key    string
	Value  string
	Source kmsg.ConfigSource
}

// BrokerLayers lists the values that a broker setting has here, the one in force first.
func (img *Image) BrokerLayers(s *Setting) []Layer {
	static := img.static
	if s.Scope == ClusterWide && img.Version > 0 {
		static = img.Settings.Controller
	}
	var layers []Layer
	add := func(values Values, source kmsg.ConfigSource) {
		if value, ok := values[s.Key]; ok {
			layers = append(layers, Layer{s.Key, value, source})
		}
	}
	add(img.Settings.Brokers[img.self], kmsg.ConfigSourceDynamicBrokerConfig)
	add(img.Settings.Cluster, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
	add(static, kmsg.ConfigSourceStaticBrokerConfig)
	if s.Default != nil {
		layers = append(layers, Layer{s.Key, *s.Default, kmsg.ConfigSourceDefaultConfig})
	}
	return layers
}

// TopicLayers is BrokerLayers for a setting of a topic with the given overrides.
func (img *Image) TopicLayers(s *Setting, overrides Values) []Layer {
	var layers []Layer
	if value, ok := overrides[s.Key]; ok {
		layers = append(layers, Layer{s.Key, value, kmsg.ConfigSourceDynamicTopicConfig})
	}
	if s.Inherits != nil {
		return append(layers, img.BrokerLayers(s.Inherits)...)
	}
	return append(layers, Layer{s.Key, *s.Default, kmsg.ConfigSourceDefaultConfig})
}

// ResolveTopic returns the settings in force for a topic with the given overrides.
func (img *Image) ResolveTopic(overrides Values) *TopicConfig {
	config := new(TopicConfig)
	for _, s := range TopicSettings {
		s.fill(reflect.ValueOf(config), img.TopicLayers(s, overrides))
	}
	return config
}

func (img *Image) resolveBroker() *BrokerConfig {
	config := new(BrokerConfig)
	for _, s := range BrokerSettings {
		if !s.forTopic {
			s.fill(reflect.ValueOf(config), img.BrokerLayers(s))
		}
	}
	return config
}

// fill takes the first value that parses. All were checked when they were set, but
// perhaps by a later release that allows more.
func (s *Setting) fill(config reflect.Value, layers []Layer) {
	for _, layer := range layers {
		if _, err := s.parse(layer.Value, config.Elem().FieldByIndex(s.field.Index)); err == nil {
			return
		}
	}
}

// DefaultReplicationFactor does not depend on who is alive just now.
func (img *Image) DefaultReplicationFactor() int16 {
	if factor := img.Config.DefaultReplicationFactor; factor > 0 {
		return factor
	}
	return img.BuiltInReplicationFactor()
}

// BuiltInReplicationFactor holds wherever no setting names a factor.
func (img *Image) BuiltInReplicationFactor() int16 { return int16(min(3, len(img.Voters))) }

const cordonedKey = "broker.cordoned"

// Cordoned reports whether new replicas are to be kept off a broker.
func (img *Image) Cordoned(id int32) bool { return img.Settings.Brokers[id][cordonedKey] == "true" }

// OneBrokerOnly reports whether s makes sense only when set on one running broker.
func (s *Setting) OneBrokerOnly() bool { return s.Key == cordonedKey }

// coarseUnits are the settings that Kafka also takes in larger units, finest first.
var coarseUnits = []struct {
	key, means   string
	milliseconds int64
}{
	{"log.retention.minutes", "log.retention.ms", 60_000},
	{"log.retention.hours", "log.retention.ms", 3_600_000},
	{"log.roll.hours", "log.roll.ms", 3_600_000},
	{"log.roll.jitter.hours", "log.roll.jitter.ms", 3_600_000},
}

// ParseStatic checks the settings that a broker is started with.
func ParseStatic(given map[string]string) (Values, error) {
	static := cloned(Values(given))
	var problems []error
	for _, unit := range coarseUnits {
		text, ok := static[unit.key]
		if !ok {
			continue
		}
		delete(static, unit.key)
		if n, err := strconv.ParseInt(text, 10, 32); err != nil {
			problems = append(problems, fmt.Errorf("invalid value %.100q for %s: it must be a whole number", text, unit.key))
		} else if _, twice := static[unit.means]; twice {
			problems = append(problems, fmt.Errorf("%s is given in two units: leave out %s", unit.means, unit.key))
		} else {
			static[unit.means] = strconv.FormatInt(max(-1, n*unit.milliseconds), 10)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(static)) {
		var err error
		switch s := BrokerSettings.Find(key); {
		case s == nil:
			err = UnknownBrokerSetting(key)
		case s.OneBrokerOnly():
			err = fmt.Errorf("%s cannot be set at start: use 'weir cluster empty'", key)
		default:
			static[key], err = s.Check(static[key])
		}
		problems = append(problems, err)
	}
	return static, errors.Join(problems...)
}

// UnknownBrokerSetting words the refusal of a key that BrokerSettings lacks.
func UnknownBrokerSetting(key string) error {
	if i := slices.IndexFunc(IdentitySettings, func(s *Setting) bool { return s.Key == key }); i >= 0 {
		return Errorf(kerr.InvalidRequest, "%s cannot be set by name: start the broker with %s", key, IdentitySettings[i].field.Tag.Get("flag"))
	}
	if s := TopicSettings.Find(key); s != nil && s.Inherits != nil {
		return fmt.Errorf("unknown broker config %q: that is a topic's setting, whose default is set with %s", key, s.Inherits.Key)
	}
	return fmt.Errorf("unknown broker config %.100q: docs/look-up/broker-settings.md lists those that Weir obeys", key)
}

// ClusterWide returns those of a broker's static settings that have one value for all.
func (static Values) ClusterWide() Values {
	shared := cloned(static)
	maps.DeleteFunc(shared, func(key, _ string) bool { return BrokerSettings.Find(key).Scope != ClusterWide })
	return shared
}

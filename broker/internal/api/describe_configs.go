package api

// DescribeConfigs, v1-4, for topics, groups and brokers. Only settings that Weir takes are listed, and what its flags say.

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
)

// layeredSetting is a setting with its values, the one in force first. Without any, its value is null.
type layeredSetting struct {
	*meta.Setting
	layers []meta.Layer
}

func (s *Server) describeConfigs(c *call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	img, resp := s.controller.Image(), kmsg.NewPtrDescribeConfigsResponse()
	// A short request must not buy a response of any size.
	type key struct {
		kind kmsg.ConfigResourceType
		name string
	}
	resources, _ := distinct(req.Resources, func(r kmsg.DescribeConfigsRequestResource) key { return key{r.ResourceType, r.ResourceName} })
	for _, r := range resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		configs, refusal := s.findConfigs(c, img, r.ResourceType, r.ResourceName)
		result.ErrorCode, result.ErrorMessage = refusal.Wire()
		for _, config := range configs {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, config.Key) {
				result.Configs = append(result.Configs, describeConfig(req, config))
			}
		}
		resp.Resources = append(resp.Resources, result)
	}
	return resp
}

func describeConfig(req *kmsg.DescribeConfigsRequest, config layeredSetting) kmsg.DescribeConfigsResponseResourceConfig {
	result := kmsg.DescribeConfigsResponseResourceConfig{
		Name: config.Key, Source: kmsg.ConfigSourceDefaultConfig, ReadOnly: config.Scope == meta.AtStart, ConfigType: config.Type(),
	}
	if len(config.layers) > 0 {
		result.Value, result.Source = &config.layers[0].Value, config.layers[0].Source
	}
	if req.IncludeDocumentation {
		result.Documentation = &config.Doc
	}
	if req.IncludeSynonyms {
		for _, layer := range config.layers {
			result.ConfigSynonyms = append(result.ConfigSynonyms,
				kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: layer.Key, Value: &layer.Value, Source: layer.Source})
		}
	}
	return result
}

func (s *Server) findConfigs(c *call, img *meta.Image, kind kmsg.ConfigResourceType, name string) ([]layeredSetting, *meta.Error) {
	if refusal := c.refuseConfigs(opDescribeConfigs, kind, name); refusal != nil {
		return nil, refusal
	}
	if kind == kmsg.ConfigResourceTypeTopic {
		t := img.Topics[name]
		if t == nil {
			return nil, missingTopic(name)
		}
		return topicConfigs(img, t.Overrides, t.Partitions[0].ReplicationFactor()), nil
	}
	if kind == kmsg.ConfigResourceTypeGroupConfig {
		return groupConfigs(img, name)
	}
	if name != "" && name != strconv.Itoa(int(s.id)) {
		return nil, meta.Errorf(kerr.InvalidRequest, "this is broker %d, which cannot tell the settings of broker %q", s.id, clip(name))
	}
	var configs []layeredSetting
	for _, setting := range meta.BrokerSettings {
		layers := withDefault(img, setting, img.BrokerLayers(setting), int(img.DefaultReplicationFactor()))
		if name == "" { // all brokers: only what was set for all
			layers = slices.DeleteFunc(layers, func(l meta.Layer) bool { return l.Source != kmsg.ConfigSourceDynamicDefaultBrokerConfig })
		}
		if len(layers) > 0 {
			configs = append(configs, layeredSetting{setting, layers})
		}
	}
	if name != "" {
		for _, setting := range meta.IdentitySettings {
			configs = append(configs, layeredSetting{setting, s.identity.Layers(setting)})
		}
	}
	return configs, nil
}

// refuseConfigs refuses a caller without the permission, and a type of resource that has no settings.
func (c *call) refuseConfigs(op kmsg.ACLOperation, kind kmsg.ConfigResourceType, name string) *meta.Error {
	switch kind {
	case kmsg.ConfigResourceTypeTopic:
		return c.refusal(op, onTopic(name))
	case kmsg.ConfigResourceTypeGroupConfig:
		return cmp.Or(c.refusal(op, onGroup(name)), c.conn.server.controller.Image().Require(meta.Format2, "the settings of groups"))
	case kmsg.ConfigResourceTypeBroker:
		return c.refusal(op, onCluster)
	}
	return meta.Errorf(kerr.InvalidRequest, "only topics, groups and brokers have settings; resource type %d has none", kind)
}

func groupConfigs(img *meta.Image, id string) ([]layeredSetting, *meta.Error) {
	if id == "" {
		return nil, meta.Errorf(kerr.InvalidRequest, "the group ID is empty")
	}
	var overrides meta.Values
	if g := img.Groups[id]; g != nil {
		overrides = g.Overrides
	}
	configs := make([]layeredSetting, len(meta.GroupSettings))
	for i, setting := range meta.GroupSettings {
		configs[i] = layeredSetting{setting, img.GroupLayers(setting, overrides)}
	}
	return configs, nil
}

func topicConfigs(img *meta.Image, overrides meta.Values, factor int) []layeredSetting {
	configs := make([]layeredSetting, 0, len(meta.TopicSettings))
	for _, setting := range meta.TopicSettings {
		if _, set := overrides[setting.Key]; setting.ListedIfSet() && !set {
			continue
		}
		layers := withDefault(img, setting, img.TopicLayers(setting, overrides), factor)
		if setting.Key == meta.MinInsyncReplicas && layers[0].Source != kmsg.ConfigSourceDynamicTopicConfig {
			// An inherited minimum bends to a small topic, and clients must be told the one that holds.
			layers[0].Value = strconv.Itoa((&meta.Topic{Config: img.ResolveTopic(nil)}).MinISRAt(factor))
		}
		configs = append(configs, layeredSetting{setting, layers})
	}
	return configs
}

// withDefault adds the defaults that depend on the cluster's size.
func withDefault(img *meta.Image, setting *meta.Setting, layers []meta.Layer, factor int) []meta.Layer {
	value := 0
	switch setting.Key {
	case meta.MinInsyncReplicas:
		value = (&meta.Topic{Config: &meta.TopicConfig{}}).MinISRAt(factor)
	case "default.replication.factor":
		value = int(img.BuiltInReplicationFactor())
	default:
		return layers
	}
	return append(layers, meta.Layer{Key: setting.Key, Value: strconv.Itoa(value), Source: kmsg.ConfigSourceDefaultConfig})
}

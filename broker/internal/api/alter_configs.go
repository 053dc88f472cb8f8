package api

// AlterConfigs, v0-2, and IncrementalAlterConfigs, v0-1, for topics, groups and brokers.
// An unknown broker setting is refused, where Kafka would store it.

import (
	"cmp"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
)

type configResource = kmsg.IncrementalAlterConfigsRequestResource

func (s *Server) alterConfigs(c *call, req *kmsg.AlterConfigsRequest) kmsg.Response {
	resources := make([]configResource, len(req.Resources))
	for i, r := range req.Resources {
		resources[i] = configResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		for _, config := range r.Configs {
			resources[i].Configs = append(resources[i].Configs,
				kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: config.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: config.Value})
		}
	}
	resp := kmsg.NewPtrAlterConfigsResponse()
	for _, result := range changeConfigs(c, resources, true, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
	}
	return resp
}

func (s *Server) incrementalAlterConfigs(c *call, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	return &kmsg.IncrementalAlterConfigsResponse{Resources: changeConfigs(c, req.Resources, false, req.ValidateOnly)}
}

func changeConfigs(c *call, resources []configResource, replace, validateOnly bool) []kmsg.IncrementalAlterConfigsResponseResource {
	key := func(r configResource) string { return r.ResourceType.String() + " " + r.ResourceName }
	_, repeated := distinct(resources, key)
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(resources))
	var batch adminBatch[decide.ConfigChange]
	for i, r := range resources {
		result := &results[i]
		result.ResourceType, result.ResourceName = r.ResourceType, r.ResourceName
		change, refusal := configChange(r)
		change.Replace = replace
		batch.add(change, cmp.Or(refuseRepeat(repeated[key(r)], "resource"), c.refuseConfigs(opAlterConfigs, r.ResourceType, r.ResourceName), refusal),
			func(err *meta.Error) { result.ErrorCode, result.ErrorMessage = err.Wire() })
	}
	batch.send(c, 0, &decide.Command{Configure: batch.items, ValidateOnly: validateOnly})
	return results
}

func configChange(r configResource) (change decide.ConfigChange, _ *meta.Error) {
	if r.ResourceType == kmsg.ConfigResourceTypeTopic {
		change.Topic = &r.ResourceName
	} else if r.ResourceType == kmsg.ConfigResourceTypeGroupConfig {
		change.Group = &r.ResourceName
	} else if r.ResourceName != "" {
		id, err := strconv.ParseInt(r.ResourceName, 10, 32)
		if err != nil {
			return change, meta.Errorf(kerr.InvalidRequest, "%q is not a broker's ID", clip(r.ResourceName))
		}
		change.Broker = new(int32(id))
	}
	seen := map[string]bool{}
	for _, config := range r.Configs {
		edit := decide.ConfigEdit{Key: config.Name, Op: config.Op}
		switch {
		case seen[config.Name]:
			return change, meta.Errorf(kerr.InvalidRequest, "config %q is named more than once", clip(config.Name))
		case config.Op < kmsg.IncrementalAlterConfigOpSet || config.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return change, meta.Errorf(kerr.InvalidRequest, "unknown operation %d on config %q", config.Op, clip(config.Name))
		case config.Value != nil:
			edit.Value = *config.Value
		case config.Op != kmsg.IncrementalAlterConfigOpDelete:
			return change, meta.Errorf(kerr.InvalidRequest, "config %q has a null value", clip(config.Name))
		}
		seen[config.Name], change.Edits = true, append(change.Edits, edit)
	}
	return change, nil
}

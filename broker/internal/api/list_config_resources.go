package api

// ListConfigResources, v0-1. Only topics, groups and brokers have settings; v0 asks for none of them.

import (
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (s *Server) listConfigResources(c *call, req *kmsg.ListConfigResourcesRequest) kmsg.Response {
	resp := &kmsg.ListConfigResourcesResponse{ErrorCode: c.denied(opDescribeConfigs, onCluster)}
	if resp.ErrorCode != 0 || req.Version == 0 {
		return resp
	}
	if slices.ContainsFunc(req.ResourceTypes, func(kind int8) bool {
		return kmsg.ConfigResourceType(kind).String() == kmsg.ConfigResourceTypeUnknown.String()
	}) {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		return resp
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		if len(req.ResourceTypes) == 0 || slices.Contains(req.ResourceTypes, int8(kind)) {
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	img := s.controller.Image()
	for _, b := range img.SortedBrokers() {
		if !b.Fenced {
			add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(b.ID)))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(img.Groups)) {
		add(kmsg.ConfigResourceTypeGroupConfig, id)
	}
	for _, t := range img.SortedTopics() {
		add(kmsg.ConfigResourceTypeTopic, t.Name)
	}
	return resp
}

package api

// UpdateFeatures, v0-2. The only feature that can change is the cluster's format, and it only rises.

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/controller/decide"
	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/kafka/release"
)

func (s *Server) updateFeatures(c *call, req *kmsg.UpdateFeaturesRequest) kmsg.Response {
	resp := kmsg.NewPtrUpdateFeaturesResponse()
	resp.ErrorCode, resp.ErrorMessage = s.raiseFormat(c, req).Wire()
	if resp.ErrorCode == 0 {
		resp.Results = []kmsg.UpdateFeaturesResponseResult{{Feature: release.Feature}}
	}
	return resp
}

func (s *Server) raiseFormat(c *call, req *kmsg.UpdateFeaturesRequest) *meta.Error {
	if refusal := c.refusal(opAlter, onCluster); refusal != nil {
		return refusal
	}
	if len(req.FeatureUpdates) != 1 || req.FeatureUpdates[0].Feature != release.Feature {
		return meta.Errorf(kerr.InvalidUpdateVersion, "only the feature %s can be changed", release.Feature)
	}
	format := meta.Format(req.FeatureUpdates[0].MaxVersionLevel)
	return s.command(c, req.TimeoutMillis, &decide.Command{RaiseFormat: &format, ValidateOnly: req.ValidateOnly}).Refusal
}

// releases does not rely on the controller for this broker's own, since one of the first release does not keep it.
func (s *Server) releases(img *meta.Image) release.Report {
	report := release.Report{Format: int16(img.Format), Brokers: map[int32]release.Broker{}}
	for _, b := range img.Brokers {
		if b.Format != 0 {
			report.Brokers[b.ID] = release.Broker{Release: b.Release, Format: int16(b.Format)}
		}
	}
	id, own := s.controller.Release()
	report.Brokers[id] = release.Broker{Release: own, Format: int16(meta.LatestFormat)}
	return report
}

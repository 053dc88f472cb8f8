package api

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// ApiVersions, versions 0 to 4. Like Kafka 4 it advertises Produce from version 0 while serving it from 3,
// because older librdkafka otherwise does not compress.

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9](?:[a-zA-Z0-9\-.]*[a-zA-Z0-9])?$`)

func (s *Server) apiVersions(_ *call, req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	}
	for _, r := range s.routes {
		if r != nil {
			resp.ApiKeys = append(resp.ApiKeys, r.advertised())
		}
	}
	resp.FinalizedFeaturesEpoch = 0
	for _, f := range features {
		// Clients of version 3 fail on a range that starts at 0, so Kafka hides such features from them.
		if req.Version >= 4 {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MaxVersion: f.level})
		}
		resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level})
	}
	return resp
}

// features are always on, at these levels.
var features = []struct {
	name  string
	level int16
}{
	{"group.version", 1},
	{"share.version", 1},
	{"transaction.version", 2},
}

func (r *route) advertised() kmsg.ApiVersionsResponseApiKey {
	api := kmsg.ApiVersionsResponseApiKey{ApiKey: r.key, MinVersion: r.minVersion, MaxVersion: r.maxVersion}
	if r.key == int16(kmsg.Produce) {
		api.MinVersion = 0
	}
	return api
}

// refuseAPIVersions responds to a version that is too new in version 0, which tells the client what to ask next.
func (c *connection) refuseAPIVersions(h wire.RequestHeader) error {
	c.drain()
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = append(resp.ApiKeys, c.server.routes[kmsg.ApiVersions].advertised())
	return c.write(wire.AppendResponse(nil, h.CorrelationID, resp))
}

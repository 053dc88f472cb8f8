package api

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/wire"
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
	return resp
}

func (r *route) advertised() kmsg.ApiVersionsResponseApiKey {
	api := kmsg.ApiVersionsResponseApiKey{ApiKey: r.key, MinVersion: r.minVersion, MaxVersion: r.maxVersion}
	if r.key == int16(kmsg.Produce) {
		api.MinVersion = 0
	}
	return api
}

// refuseAPIVersions answers a version that is too new in version 0, which tells the client what to ask next.
func (c *connection) refuseAPIVersions(h wire.RequestHeader) error {
	c.drain()
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = append(resp.ApiKeys, c.server.routes[kmsg.ApiVersions].advertised())
	return c.write(wire.AppendResponse(nil, h.CorrelationID, resp))
}

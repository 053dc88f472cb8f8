package api

// DescribeCluster, v0-2. Controllers have no endpoint of their own. Package release adds a tagged field.

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/broker/internal/meta"
	"github.com/weirmq/weir/internal/kafka/release"
)

func (s *Server) describeCluster(c *call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	const brokers, controllers = 1, 2
	resp := kmsg.NewPtrDescribeClusterResponse()
	if req.Version >= 1 && req.EndpointType != brokers {
		kind := kerr.UnsupportedEndpointType
		if req.EndpointType == controllers {
			kind = kerr.MismatchedEndpointType
		}
		resp.ErrorCode, resp.ErrorMessage = meta.Errorf(kind, "this endpoint is a broker's, and takes every admin request: use --bootstrap-server").Wire()
		return resp
	}
	img := s.controller.Image()
	resp.ClusterID, resp.ControllerID = img.ClusterID, s.adminBroker(img)
	for _, b := range img.SortedBrokers() {
		if !b.Fenced || req.IncludeFencedBrokers {
			resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.ID, Host: b.Host, Port: b.Port, Rack: rackOf(b), IsFenced: b.Fenced})
		}
	}
	if release.Asked(req) && c.may(opDescribe, onCluster) {
		s.releases(img).AddTo(resp)
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return resp
}

package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/upstream"
	"github.com/weirmq/weir/proxy/internal/produce"
)

// producerIDStep passes a transactional InitProducerId on. Any other gets a new ID, as it
// would from a broker: the cluster's if it can give one, or else the sidecar's own.
type producerIDStep struct{ engine *produce.Engine }

func (producerIDStep) sees(api kmsg.Key) bool { return api == kmsg.InitProducerID }

func (s producerIDStep) handle(r request) (kmsg.Response, error) {
	c := r.conn
	req, err := r.decode()
	if err != nil {
		return nil, err
	}
	if req.(*kmsg.InitProducerIDRequest).TransactionalID != nil {
		return r.next()
	}
	resp := kmsg.NewPtrInitProducerIDResponse()
	if !c.takesPrimarysIDs() {
		resp.ProducerID, resp.ProducerEpoch = upstream.LocalProducerID(), 0
		s.engine.Issued(resp.ProducerID)
		return resp, nil
	}
	patience := ownResponseAfter
	if c.cluster.Health() != nil {
		patience = outagePace
	}
	ctx, cancel := context.WithTimeout(r.context(), patience)
	defer cancel()
	resp.ProducerID, resp.ProducerEpoch, err = c.cluster.NewProducerID(ctx)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		resp.ErrorCode = kerr.ClusterAuthorizationFailed.Code
	} else if err != nil {
		c.server.metrics.ownResponses.WithLabelValues("producer_id").Inc()
		resp.ProducerID, resp.ProducerEpoch = upstream.LocalProducerID(), 0
	}
	if resp.ErrorCode == 0 {
		s.engine.Issued(resp.ProducerID)
	}
	return resp, nil
}

// takesPrimarysIDs reports whether a client may be given an ID of the active cluster. Producer IDs repeat from one
// cluster to the other, so a lane takes any that the sidecar has not made up to be of the cluster that clients see.
func (c *conn) takesPrimarysIDs() bool {
	return c.state == nil || c.state.Number == 0 || c.server.opts.Standby.ShownClusterID(c.state) == c.cluster.ID()
}

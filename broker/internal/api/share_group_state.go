package api

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ReadShareGroupState and WriteShareGroupState, version 0. They go to the group's coordinator, have fields of Weir's own,
// and are served on the peer port alone.

func (s *Server) readShareGroupState(c *call, req *kmsg.ReadShareGroupStateRequest) kmsg.Response {
	return s.shares.ServeClaim(c.ctx, req, c.refuseClients())
}

func (s *Server) writeShareGroupState(c *call, req *kmsg.WriteShareGroupStateRequest) kmsg.Response {
	return s.shares.ServeWrite(c.ctx, req, c.refuseClients())
}

func (c *call) refuseClients() error {
	if c.conn.peer == noPeer {
		return kerr.ClusterAuthorizationFailed
	}
	return nil
}

package api

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetDelete, version 0.

func (s *Server) offsetDelete(c *call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	return s.groups.DeleteOffsets(c.ctx, req)
}

package api

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetDelete, version 0.

func (s *Server) offsetDelete(c *call, req *kmsg.OffsetDeleteRequest) kmsg.Response {
	if code := c.denied(opDelete, onGroup(req.Group)); code != 0 {
		return &kmsg.OffsetDeleteResponse{ErrorCode: code}
	}
	return s.groups.DeleteOffsets(c.ctx, req, c.deniedReading)
}

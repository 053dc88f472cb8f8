package api

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetCommit, versions 2 to 10. From version 10 topics are named by ID.

func (s *Server) offsetCommit(c *call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	return s.groups.Commit(c.ctx, req)
}

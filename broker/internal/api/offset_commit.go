package api

import "github.com/twmb/franz-go/pkg/kmsg"

// OffsetCommit, versions 2 to 10. From version 10 topics are named by ID.

func (s *Server) offsetCommit(c *call, req *kmsg.OffsetCommitRequest) kmsg.Response {
	code := c.denied(opRead, onGroup(req.Group))
	return s.groups.Commit(c.ctx, req, func(topic string) int16 {
		if code != 0 {
			return code
		}
		return c.deniedReading(topic)
	})
}

func (c *call) deniedReading(topic string) int16 { return c.denied(opRead, onTopic(topic)) }

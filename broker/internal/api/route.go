package api

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/internal/kafka/wire"
)

// call is what a handler knows about a request besides its body.
type call struct {
	ctx      context.Context // ends when the server closes
	conn     *connection
	clientID string
	host     string // the client's IP address

	correlationID int32
	arrived       time.Time
	latency       prometheus.Observer
	meter         *meter // nil unless quotas may bind the request
}

// route is one row of the table.
type route struct {
	key                    int16
	minVersion, maxVersion int16
	// direct marks a handler that writes its own response and keeps no byte of the request.
	direct  bool
	serve   func(*Server, *call, kmsg.Request) error // an error closes the connection
	latency prometheus.Observer
}

// handle makes the row for an ordinary handler. The handler runs once all earlier requests of its connection
// have their responses, may block until c.ctx ends, and may keep the request's byte slices. Its response gets the
// request's version; a nil response closes the connection.
func handle[R kmsg.Request](minVersion, maxVersion int16, handler func(*Server, *call, R) kmsg.Response) route {
	r := handleDirect(minVersion, maxVersion, func(s *Server, c *call, req R) error {
		c.conn.drain()
		resp := handler(s, c, req)
		if resp == nil {
			return errHangUp
		}
		resp.SetVersion(req.GetVersion())
		return c.conn.respond(c, resp)
	})
	r.direct = false
	return r
}

// handleDirect makes the row for a handler on the hot path, which orders and writes its response itself.
// The request's byte slices are reused once it returns.
func handleDirect[R kmsg.Request](minVersion, maxVersion int16, handler func(*Server, *call, R) error) route {
	var kind R // a nil pointer knows its key
	return route{
		key: kind.Key(), minVersion: minVersion, maxVersion: maxVersion, direct: true,
		serve: func(s *Server, c *call, req kmsg.Request) error { return handler(s, c, req.(R)) },
	}
}

// routes holds the table by API key.
type routes [kmsg.MaxKey + 1]*route

func indexRoutes(rows []route, m *metrics) (index routes) {
	for _, row := range rows {
		row.latency = m.latency.WithLabelValues(kmsg.NameForKey(row.key))
		index[row.key] = &row
	}
	return index
}

// find returns the route for a request, or nil if its API or version is not served.
func (rs *routes) find(h wire.RequestHeader) *route {
	if h.Key < 0 || int(h.Key) >= len(rs) {
		return nil
	}
	if r := rs[h.Key]; r != nil && h.Version >= r.minVersion && h.Version <= r.maxVersion {
		return r
	}
	return nil
}

package server

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirmq/weir/proxy/internal/poison"
)

// poisonStep shows the watcher of consumers their groups' requests, and lets it edit the fetches of watched groups.
type poisonStep struct{ watcher *poison.Watcher }

func (poisonStep) sees(api kmsg.Key) bool { return poison.Follows(api) }

func (s poisonStep) handle(r request) (kmsg.Response, error) {
	if !s.watcher.Wants(r.client(), r.api()) {
		return r.next()
	}
	req, err := r.decode()
	if err != nil {
		return r.next() // such as a large group's assignment, which must not fail for being watched
	}
	ctx, cluster := r.conn.server.ctx, r.conn.server.opts.Cluster
	if r.conn.state != nil {
		cluster = r.conn.server.opts.Standby.Cluster(r.conn.side())
	}
	watcher := s.watcher.On(cluster)
	if fetch, ok := req.(*kmsg.FetchRequest); ok {
		return watcher.Fetch(ctx, r.client(), fetch, func() (kmsg.Response, error) { return r.with(fetch).exchange() })
	}
	if r.api() == kmsg.ShareFetch || r.api() == kmsg.ShareAcknowledge {
		if !watcher.WatchesShareGroup(req) {
			return r.next()
		}
		return watcher.Share(ctx, r.client(), req, func() (kmsg.Response, error) { return r.with(req).exchange() })
	}
	watcher.ObserveRequest(ctx, r.client(), req)
	resp, err := r.exchange()
	if err != nil {
		return nil, err
	}
	watcher.ObserveResponse(ctx, r.client(), req, resp)
	return resp, nil
}
